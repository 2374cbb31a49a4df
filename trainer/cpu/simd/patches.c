/* Gathers the patches of an image, and spreads the results of their product; see ../direct.c. */
#include "cpu/direct.h"
#include "cpu/simd/ending.h"

/* Neighbouring places in one line of one sample. */
typedef struct {
    int64_t sample, y, x, count;
} stretch;

static stretch first_stretch(const patch_plan *p, int64_t row)
{
    const int64_t line = row / p->axes[1].places;
    return (stretch){line / p->axes[0].places, line % p->axes[0].places, row % p->axes[1].places};
}

/* Moves on, and counts the stretch off the rows that are `left`. False if none were. */
INLINE bool next_stretch(stretch *s, const patch_plan *p, int64_t *left)
{
    if ((s->x += s->count) == p->axes[1].places) {
        s->x = 0;
        if (++s->y == p->axes[0].places)
            *s = (stretch){s->sample + 1};
    }
    s->count = smaller(*left, p->axes[1].places - s->x);
    *left -= s->count;
    return s->count > 0;
}

/* Runs of `size` bytes, `step` apart, and where they go. They are zeros if `from` is NULL. */
typedef struct {
    char *to;
    int64_t to_step;
    const char *from;
    int64_t step, count, size;
} runs;

INLINE void move_unit(runs r, int64_t at, int unit)
{
    if (r.from)
        memcpy(r.to + at, r.from + at, unit);
    else
        memset(r.to + at, 0, unit);
}

/* The last unit overlaps the one before, which is quicker than a mask. */
INLINE void fill_in_units(runs r, int unit)
{
    for (; r.count > 0; r.count--, r.to += r.to_step, r.from = r.from ? r.from + r.step : NULL) {
        move_unit(r, 0, unit);
        for (int64_t at = unit; unit == sizeof(vector) && at < r.size - unit; at += unit)
            move_unit(r, at, unit);
        move_unit(r, r.size - unit, unit);
    }
}

/* Sizes are even. */
INLINE void fill_runs(runs r)
{
    if (r.size >= (int)sizeof(vector))
        fill_in_units(r, sizeof(vector));
    else if (r.size >= 32)
        fill_in_units(r, 32);
    else if (r.size >= 16)
        fill_in_units(r, 16);
    else if (r.size >= 8)
        fill_in_units(r, 8);
    else if (r.size >= 4)
        fill_in_units(r, 4);
    else
        fill_in_units(r, 2);
}

/* Columns whose elements follow each other in the image too: those of one tap, or of a line of
 * taps. They are `count` elements from `offset` on, counted from the first tap's first channel. */
typedef struct {
    int64_t tap, taps, offset, count;
    int64_t first_inside, end_inside; /* the places at which none of its taps is in the padding */
} segment;

INLINE void gather_edge(char *to, const patch_plan *p, const char *line, const segment *s,
                        int64_t place, int64_t size)
{
    const patch_axis *across = &p->axes[1];
    const int64_t x = across->first + place * across->stride + s->tap * across->gap;
    const int64_t first = larger(s->offset, -x * p->channels);
    const int64_t end = smaller(s->offset + s->count, (p->input.width - x) * p->channels);
    memset(to, 0, s->count * size);
    if (first < end)
        memcpy(to + (first - s->offset) * size, line + (x * p->input.channels + first) * size,
               (end - first) * size);
}

/* Fills a segment's columns, which belong to line `tap` of the taps. */
static void gather_segment(const patch_plan *plan, matrix to, stretch at, int64_t rows, int64_t tap,
                           segment s)
{
    const patch_plan p = *plan; /* a copy cannot be changed by the stores */
    const patch_axis down = p.axes[0], across = p.axes[1];
    const int64_t size = to.half ? 2 : 4, pitch = to.pitch * size, pixel = p.input.channels * size;
    for (char *out = to.first; next_stretch(&at, &p, &rows); out += at.count * pitch) {
        const int64_t y = down.first + at.y * down.stride + tap * down.gap, end = at.x + at.count;
        if (y < 0 || y >= p.input.height) {
            fill_runs((runs){out, pitch, NULL, 0, at.count, s.count * size});
            continue;
        }
        const char *line = (const char *)p.input.elements +
                           (pixel_at(&p.input, at.sample, y, 0) + p.first_input) * size;
        /* The next line of places reads `stride` new lines. These places ask for their share. */
        const int64_t share = down.stride * across.stride * pixel;
        if (tap == down.taps - 1 && s.tap == 0)
            prefetch(line, p.input.width * pixel + at.x * share, at.count * share);
        const int64_t first = smaller(larger(s.first_inside, at.x), end);
        const int64_t last = larger(smaller(s.end_inside, end), first);
        for (int64_t x = at.x; x < first; x++)
            gather_edge(out + (x - at.x) * pitch, &p, line, &s, x, size);
        const int64_t x = across.first + first * across.stride + s.tap * across.gap;
        fill_runs((runs){out + (first - at.x) * pitch, pitch, line + x * pixel + s.offset * size,
                         across.stride * pixel, last - first, s.count * size});
        for (int64_t place = last; place < end; place++)
            gather_edge(out + (place - at.x) * pitch, &p, line, &s, place, size);
    }
}

/* The first place whose first tap reads `position` or beyond. */
static int64_t place_from(const patch_axis *axis, int64_t position)
{
    return divide_up(larger(position - axis->first, 0), axis->stride);
}

void simd_gather_patches(const void *plan, matrix to, matrix_piece piece)
{
    const patch_plan *p = plan;
    const patch_axis *across = &p->axes[1];
    const stretch start = first_stretch(p, piece.row);
    const int64_t all = p->axes[0].taps * across->taps * p->channels;
    const int64_t end = smaller(piece.column + piece.columns, all);
    segment s = {.taps = across->gap == 1 && p->channels == p->input.channels ? across->taps : 1};
    for (int64_t column = piece.column; column < end; column += s.count) {
        const int64_t tap = column / (s.taps * p->channels) * s.taps;
        s.tap = tap % across->taps;
        s.offset = column - tap * p->channels;
        s.count = smaller(s.taps * p->channels - s.offset, end - column);
        s.first_inside = place_from(across, -s.tap * across->gap);
        s.end_inside = place_from(across, p->input.width - (s.tap + s.taps - 1) * across->gap);
        gather_segment(p, matrix_from(to, 0, column - piece.column), start, piece.rows,
                       tap / across->taps, s);
    }
    for (int64_t row = 0; end < piece.column + piece.columns && row < piece.rows; row++)
        store_element(to.first, row * to.pitch + end - piece.column, to.half, 1);
}

INLINE void spread_as(patch_plan p, matrix sums, matrix_piece piece, bool half)
{
    const patch_axis down = p.axes[0], across = p.axes[1];
    const float *row = sums.first;
    for (stretch s = first_stretch(&p, piece.row); next_stretch(&s, &p, &piece.rows);) {
        int64_t at = pixel_at(&p.output, s.sample, down.first_result + s.y * down.result_stride,
                              across.first_result + s.x * across.result_stride);
        for (int64_t i = 0; i < s.count; i++, row += sums.pitch) {
            for (int64_t c = 0; c < piece.columns; c += LANES) {
                const lane_set lanes = first_lanes(piece.columns - c);
                vector some = load(row, c, lanes, false);
                end_line(&p.ending, &some, 1, at + p.first_output + piece.column + c, 0, &lanes,
                         half);
            }
            at += across.result_stride * p.output.channels;
        }
    }
}

void simd_spread_results(const void *plan, matrix sums, matrix_piece piece)
{
    const patch_plan *p = plan;
    if (p->output.half)
        spread_as(*p, sums, piece, true);
    else
        spread_as(*p, sums, piece, false);
}
