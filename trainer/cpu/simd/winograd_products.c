/* The small matrix products at each of Winograd's points. */
#include "cpu/simd/winograd_piece.h"
#include "cpu/simd/winograd_tiles.h"

enum { MOST_SUMS = TILE_HEIGHT * WIDEST_TILE, MAX_STREAMS = 5 };

/* Memory that the next stages will touch. Tiles walk it in an order that the processor does not
 * foresee, so the products, which need no memory themselves, fetch it bit by bit. */
typedef struct {
    struct {
        const char *at;
        int64_t step;
    } streams[MAX_STREAMS];
    int count; /* if the filters are far, the last is theirs */
} forecast;

/* Adds as much of an image as a block covers, from about `lead` tiles on, to fetch in `steps`. */
static void foresee(forecast *all, const piece *work, const cpu_image *like, const void *elements,
                    int64_t lead, int64_t steps)
{
    const winograd_plan *p = work->plan;
    if (!elements || p->is_scattered || work->first_tile + lead >= p->tiles)
        return;
    const int64_t bytes = pixel_at(like, 1, 0, 0) * (like->half ? 2 : 4),
                  tiles = p->across * p->down;
    all->streams[all->count].at =
        (const char *)elements + (work->first_tile + lead) * bytes / tiles;
    all->streams[all->count++].step = divide_up(work->tiles * bytes, tiles * steps);
}

/* For the convolution or else the correlation. Where there are both, they share the fetching. */
static forecast forecast_for(const piece *work, bool convolving, int64_t steps)
{
    const winograd_plan *p = work->plan;
    const bool whole = work->channels == p->output.channels;
    forecast next = {0};
    if (p->in_strips)
        return next; /* a block takes too long: what was fetched would be gone again */
    if (convolving != p->correlates)
        foresee(&next, work, &p->input, p->input.elements, p->block + p->across * 5 / 4, steps);
    if (whole && convolving) {
        foresee(&next, work, &p->output, p->ending.output, p->across, steps);
        foresee(&next, work, &p->output, p->ending.addend, p->across, steps);
        foresee(&next, work, &p->output, p->ending.result, p->across, steps);
    } else if (whole) {
        foresee(&next, work, &p->output, p->partner, p->across + p->block, steps);
    }
    next.count += p->is_far;
    return next;
}

/* The rows of the block that need a point. */
INLINE interval rows_at(const piece *work, int64_t point)
{
    return tiles_needing(work->plan, point, work->first_tile, work->tiles);
}

/* Aims at the `wide` panels of filters that follow those in hand, to fetch in `steps`. */
INLINE void foresee_filters(forecast *all, vector *filters, const piece *work, int64_t point,
                            int64_t panel, int wide, int64_t steps)
{
    if (!work->plan->is_far)
        return;
    if ((panel += wide) == work->panels) {
        panel = 0;
        do
            point = (point + 1) % POINTS;
        while (rows_at(work, point).end == 0);
    }
    all->streams[all->count - 1].at = (const char *)filter_in(filters, work, point, panel, 0).at;
    all->streams[all->count - 1].step = wide * work->depth * (int64_t)sizeof(vector) / steps;
}

INLINE void fetch_some(forecast *next)
{
    for (int i = 0; i < next->count; i++) {
        prefetch(next->streams[i].at, 0, next->streams[i].step);
        next->streams[i].at += next->streams[i].step;
    }
}

/* How far apart the panels of one product are. Where a line holds several, they are all in it. */
INLINE int64_t panel_step(int64_t line_pitch)
{
    return LINE > 1 ? 1 : line_pitch;
}

/* `height` tiles by `wide` panels of out = a b, or += if it `adds`. Lines of tiles are `pitch`
 * apart. */
INLINE void convolve_tile(vector *out, const vector *a, int64_t pitch, const vector *b,
                          int64_t depth, int height, int wide, bool adds)
{
    vector sums[MOST_SUMS];
    FOR_EACH (i, height * wide)
        sums[i] = broadcast(0);
    for (const vector *end = b + depth; b < end; a += pitch) {
        FOR_EACH (i, (wide == WIDEST_TILE) * height)
            prefetch(a + i * TILE_SIZE, CACHE_LINE, 1);
        const int64_t inputs = LINE > 1 && end - b == LANES ? LANES : CPU_LINE_WORDS;
#pragma GCC unroll 2
        for (int64_t lane = 0; lane < inputs; lane++, b++) {
            FOR_EACH (i, height * wide)
                sums[i] = add_times(sums[i], ((const float *)(a + i / wide * TILE_SIZE))[lane],
                                    b[i % wide * depth]);
        }
    }
    FOR_EACH (j, wide) {
        vector *panel = (vector *)hidden(out + j * panel_step(pitch));
        if (adds) {
            FOR_EACH (i, height)
                sums[i * wide + j] += panel[i * TILE_SIZE];
        }
        FOR_EACH (i, height)
            panel[i * TILE_SIZE] = sums[i * wide + j];
    }
}

/* Rows past the last tile, and points that a tile does not need, hold whatever was there. What
 * comes of them is not used. */
INLINE void convolve_points(piece work, int height, int wide)
{
    const winograd_plan p = *work.plan;
    const int64_t pitch = p.block * TILE_SIZE;
    forecast next =
        forecast_for(&work, true, POINTS * work.panels / wide * divide_up(work.tiles, height));
    for (int64_t point = 0; point < POINTS; point++) {
        const interval rows = rows_at(&work, point);
        /* From an even row with room for a short tile, no tile passes the end of the block. */
        const int64_t first = height == TILE_HEIGHT
                                  ? smaller(rows.first / 2 * 2, p.block - SHORT_TILE)
                                  : rows.first / height * height;
        for (int64_t panel = 0; rows.end && panel < work.panels; panel += wide) {
            const vector *filters = filter_in(work.filters, &work, point, panel, 0).at;
            foresee_filters(&next, work.filters, &work, point, panel, wide,
                            divide_up(rows.end - first, height));
            for (int64_t row = first; row < rows.end;) {
                vector *out = tile_in(work.outputs, &p, panel, row) + point * LINE;
                const vector *in = tile_in(work.inputs, &p, 0, row) + point * LINE;
                fetch_some(&next);
                if (height == TILE_HEIGHT && wants_short_tile(rows.end - row)) {
                    convolve_tile(out, in, pitch, filters, work.depth, SHORT_TILE, wide,
                                  work.has_outputs);
                    row += SHORT_TILE;
                } else {
                    convolve_tile(out, in, pitch, filters, work.depth, height, wide,
                                  work.has_outputs);
                    row += height;
                }
            }
        }
    }
}

void winograd_convolve(const piece *work)
{
    if (work->panels % WIDEST_TILE == 0)
        convolve_points(*work, TILE_HEIGHT, WIDEST_TILE);
    else if (work->panels % (WIDEST_TILE / 2) == 0)
        convolve_points(*work, BLOCK_GRAIN, WIDEST_TILE / 2);
    else
        convolve_points(*work, BLOCK_GRAIN, 1);
}

/* `height` inputs from `first` on, by `wide` panels, of out += aᵀ b. If it `fetches`, it asks on
 * the way for the next point of the tiles at `wanted`. */
INLINE void correlate_tile(vector *out, const piece *work, const vector *a, const vector *b,
                           int64_t tiles, int first, int height, int wide, bool fetches,
                           const vector *wanted)
{
    const int64_t step = panel_step(work->plan->block * TILE_SIZE);
    vector sums[MOST_SUMS];
    FOR_EACH (i, height * wide)
        sums[i] = broadcast(0);
    for (int64_t at = 0; at < tiles * TILE_SIZE; at += TILE_SIZE) {
        if (fetches)
            prefetch(wanted + at, CACHE_LINE, 1);
        FOR_EACH (i, height * wide)
            sums[i] = add_times(sums[i], ((const float *)(a + at))[first + i / wide],
                                b[at + i % wide * step]);
    }
    FOR_EACH (j, wide) {
        vector *panel = (vector *)hidden(out + j * work->depth + first);
        if (work->has_sums) {
            FOR_EACH (i, height)
                sums[i * wide + j] += panel[i];
        }
        FOR_EACH (i, height)
            panel[i] = sums[i * wide + j];
    }
}

/* Takes so many `inputs` of a line, in even cuts whose sums fit the registers. The first cut
 * fetches for `a`, and the second for one `panel` of b. With wide vectors, only the widest tiles
 * have loads to spare for that. */
INLINE void correlate_line(vector *out, const piece *work, const vector *a, const vector *b,
                           int64_t tiles, int inputs, int wide, const vector *panel)
{
    const int cuts = (inputs * wide + MOST_SUMS - 1) / MOST_SUMS;
    const bool fetches = LINE > 1 || wide == WIDEST_TILE;
    FOR_EACH (cut, cuts) {
        const int first = inputs * cut / cuts, height = inputs * (cut + 1) / cuts - first;
        correlate_tile(out, work, a, b, tiles, first, height, wide, fetches && cut < 2,
                       cut ? panel : a);
    }
}

INLINE void correlate_points(piece work, int wide)
{
    const winograd_plan p = *work.plan;
    const int64_t lines = divide_up(work.depth, CPU_LINE_WORDS);
    forecast next = forecast_for(&work, false, POINTS * work.panels / wide * lines);
    for (int64_t point = 0; point < POINTS; point++) {
        const interval rows = rows_at(&work, point);
        const int64_t tiles = rows.end - rows.first;
        for (int64_t panel = 0; (tiles || !work.has_sums) && panel < work.panels; panel += wide) {
            const vector *right = tile_in(work.partners, &p, panel, rows.first) + point * LINE;
            const vector *left = tile_in(work.inputs, &p, 0, rows.first) + point * LINE;
            vector *sums = filter_in(work.sums, &work, point, panel, 0).at;
            foresee_filters(&next, work.sums, &work, point, panel, wide, lines);
            for (int64_t first = 0; first < work.depth; first += CPU_LINE_WORDS) {
                fetch_some(&next);
                const vector *turn =
                    right + first / CPU_LINE_WORDS % wide * panel_step(p.block * TILE_SIZE);
                if (LINE == 1 || first + CPU_LINE_WORDS <= work.depth)
                    correlate_line(sums + first, &work, left, right, tiles, CPU_LINE_WORDS, wide,
                                   turn);
                else
                    correlate_line(sums + first, &work, left, right, tiles, LANES, wide, turn);
                left += p.block * TILE_SIZE;
            }
        }
    }
}

void winograd_correlate(const piece *work)
{
    if (work->panels % WIDEST_TILE == 0)
        correlate_points(*work, WIDEST_TILE);
    else if (work->panels % (WIDEST_TILE / 2) == 0)
        correlate_points(*work, WIDEST_TILE / 2);
    else
        correlate_points(*work, 1);
}
