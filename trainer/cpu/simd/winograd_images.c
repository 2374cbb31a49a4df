/* Takes the tiles of images to Winograd's points, and back. */
#include "cpu/simd/ending.h"
#include "cpu/simd/winograd_piece.h"
#include "cpu/simd/winograd_tiles.h"

enum { HAS_HALF = LANES == 16 }; /* narrower sets leave bf16 to oneDNN */

/* Transforms a panel of a square of pixels that starts at `row`. Those outside its bounds are
 * zeros, which `columns` leaves out too. */
INLINE void read_panel(vector *to, const cpu_image *from, const char *row, corner at,
                       const lane_set *columns, map which, bool half)
{
    const int side = which == INPUT_TO_POINTS ? SPAN : TILE;
    const int64_t pixel = from->channels * (half ? 2 : 4);
    vector lines[SPAN][SPAN], in[SPAN], out[SPAN];
    FOR_EACH (y, side) {
        if (__builtin_expect((uint64_t)(at.y + y) < (uint64_t)at.bottom, true)) {
            const char *first = hidden(row);
            FOR_EACH (x, side) {
                in[x] = load(first + x % 3 * pixel, 0, columns[x], half);
                first = x == 2 ? hidden(first + 3 * pixel) : first;
            }
            transform_line(out, in, which);
            FOR_EACH (x, SPAN)
                lines[x][y] = out[x];
        } else {
            FOR_EACH (x, SPAN)
                lines[x][y] = broadcast(0);
        }
        row += from->width * pixel;
    }
    to = (vector *)hidden(to);
    FOR_EACH (x, SPAN) {
        transform_line(out, lines[x], which);
        FOR_EACH (y, SPAN)
            to[(y * SPAN + x) * LINE] = out[y];
    }
}

/* Transforms a range of a tile's panels, counted from `channel`, all of which have `lanes`. */
INLINE void read_panels(vector *to, const winograd_plan *p, const cpu_image *from, corner at,
                        int64_t channel, interval range, lane_set lanes, map which, bool half)
{
    const int64_t start = pixel_at(from, at.sample, at.y, at.x) + channel;
    lane_set columns[SPAN];
    FOR_EACH (x, SPAN)
        columns[x] = (uint64_t)(at.x + x) < (uint64_t)at.right ? lanes : 0;
    for (int64_t panel = range.first; panel < range.end; panel++) {
        const char *row = (const char *)from->elements + (start + panel * LANES) * (half ? 2 : 4);
        read_panel(tile_in(to, p, panel, 0), from, row, at, columns, which, half);
    }
}

INLINE void read_tile(vector *to, const winograd_plan *p, const cpu_image *from, corner at,
                      int64_t channel, int64_t count, map which, bool half)
{
    const int64_t whole = smaller((from->channels - channel) / LANES, count);
    read_panels(to, p, from, at, channel, (interval){0, whole}, ALL_LANES, which, half);
    if (whole < count)
        read_panels(to, p, from, at, channel, (interval){whole, count},
                    first_lanes(from->channels % LANES), which, half);
}

/* Where the products make no forecast, each tile asks for the lines of the one after. */
INLINE void fetch_tile(const cpu_image *of, corner at, int side, int64_t channel, int64_t channels,
                       bool half)
{
    const int64_t size = half ? 2 : 4, pixel = of->channels * size;
    for (const int64_t end = channel + channels; channel < end; channel += CACHE_LINE / size) {
        int64_t row = (pixel_at(of, at.sample, at.y, at.x) + channel) * size;
        for (int y = 0; y < side; y++, row += of->width * pixel)
            FOR_EACH (x, side)
                prefetch(of->elements, row + x * pixel, 1);
    }
}

/* `at` is the corner of the result's tile. */
INLINE void read_input(const piece *work, const winograd_plan *p, int64_t row, corner at,
                       corner next, bool half, bool fetches)
{
    at = (corner){at.sample, at.y - p->top, at.x - p->left, p->input.height, p->input.width};
    next = (corner){next.sample, next.y - p->top, next.x - p->left};
    if (fetches)
        fetch_tile(&p->input, next, SPAN, 0, p->input.channels, half);
    read_tile(tile_in(work->inputs, p, 0, row), p, &p->input, at, 0, work->depth / LANES,
              INPUT_TO_POINTS, half);
}

/* Writes the `lanes` of a panel, as far as `width` columns. */
INLINE void write_panel(const piece *work, const winograd_plan *p, int64_t row, corner at,
                        int64_t panel, lane_set lanes, int64_t width, bool half)
{
    const int64_t channel = work->first_channel + panel * LANES;
    const vector *points = hidden(tile_in(work->outputs, p, panel, row));
    vector lines[TILE][SPAN], in[SPAN], out[SPAN];
    FOR_EACH (x, SPAN) {
        FOR_EACH (y, SPAN)
            in[y] = points[(y * SPAN + x) * LINE];
        transform_line(out, in, POINTS_TO_TILE);
        FOR_EACH (y, TILE)
            lines[y][x] = out[y];
    }
    lane_set columns[TILE];
    FOR_EACH (x, TILE)
        columns[x] = x < width ? lanes : 0;
    const vector bias = p->bias ? load(p->bias, channel, lanes, false) : broadcast(0);
    int64_t first = pixel_at(&p->output, at.sample, at.y, at.x) + channel;
#pragma GCC unroll 1
    for (int64_t y = 0; y < smaller(at.bottom - at.y, TILE); y++) {
        transform_line(out, lines[y], POINTS_TO_TILE);
        FOR_EACH (x, TILE)
            out[x] += bias;
        end_line(&p->ending, out, TILE, first, p->output.channels, columns, half);
        first += p->output.width * p->output.channels;
    }
}

/* Narrow vectors have no quick masks, so the usual tiles get code that needs none. */
INLINE void write_output(const piece *work, const winograd_plan *p, int64_t row, corner at,
                         corner next, bool half, bool fetches)
{
    const int64_t width = at.right - at.x, whole = LANES < 16 ? work->channels / LANES : 0;
    int64_t panel = 0;
    if (fetches)
        fetch_tile(&p->output, next, TILE, work->first_channel, work->channels, half);
    for (; width >= TILE && panel < whole; panel++)
        write_panel(work, p, row, at, panel, ALL_LANES, TILE, half);
    for (; width == TILE - 1 && panel < whole; panel++)
        write_panel(work, p, row, at, panel, ALL_LANES, TILE - 1, half);
    for (; panel < work->panels; panel++)
        write_panel(work, p, row, at, panel, first_lanes(work->channels - panel * LANES), width,
                    half);
}

/* As each finished tile leaves, and while its place is in the first cache, one of the block's takes
 * it. The arguments are copies, which the stores cannot change, so they stay in registers. */
INLINE void exchange_as(winograd_plan p, piece work, int64_t finished, bool half, bool sorted)
{
    const bool fetches = p.in_strips || (sorted && p.is_scattered);
    corner from = corner_of(work.plan, work.first_tile),
           to = corner_of(work.plan, work.first_tile - finished);
    for (int64_t row = 0; row < larger(finished, work.tiles); row++) {
        const corner next_to = corner_after(to, work.plan, sorted);
        const corner next_from = corner_after(from, work.plan, sorted);
        if (row < finished)
            write_output(&work, &p, row, to, next_to, half, fetches);
        if (row < work.tiles)
            read_input(&work, &p, row, from, next_from, half, fetches);
        to = next_to;
        from = next_from;
    }
}

void winograd_exchange_tiles(const piece *work, int64_t finished)
{
    const bool half = HAS_HALF && work->plan->input.half, sorted = work->plan->sorted_samples;
    if (half && sorted)
        exchange_as(*work->plan, *work, finished, true, true);
    else if (half)
        exchange_as(*work->plan, *work, finished, true, false);
    else if (sorted)
        exchange_as(*work->plan, *work, finished, false, true);
    else
        exchange_as(*work->plan, *work, finished, false, false);
}

INLINE void read_partners_as(winograd_plan p, piece work, bool half)
{
    corner at = corner_of(work.plan, work.first_tile);
    p.output.elements = (void *)p.partner;
    for (int64_t row = 0; row < work.tiles; row++) {
        read_tile(tile_in(work.partners, &p, 0, row), &p, &p.output, at, work.first_channel,
                  work.panels, TILE_TO_POINTS, half);
        at = corner_after(at, work.plan, p.sorted_samples);
    }
}

void winograd_read_partners(const piece *work)
{
    if (HAS_HALF && work->plan->input.half)
        read_partners_as(*work->plan, *work, true);
    else
        read_partners_as(*work->plan, *work, false);
}

/* Any share of the pixels would do. This one is about that which the block has just read. */
void winograd_sum_pixels(float *of_bias, const piece *work)
{
    enum { CHAINS = 4 }; /* of sums, which do not wait for each other */
    const winograd_plan *p = work->plan;
    const cpu_image g = p->turned ? p->input : p->output;
    const void *elements = p->turned ? g.elements : p->partner;
    const bool half = HAS_HALF && g.half;
    const int64_t pixels = g.height * g.width, tiles = p->across * p->down;
    const int64_t first = work->first_tile * pixels / tiles;
    const int64_t end = (work->first_tile + work->tiles) * pixels / tiles;
    const int64_t last = p->turned ? g.channels : work->first_channel + work->channels;
    for (int64_t channel = work->first_channel; channel < last; channel += LANES) {
        const lane_set lanes = first_lanes(g.channels - channel);
        vector sums[CHAINS] = {0};
        for (int64_t pixel = first; pixel < end; pixel += CHAINS) {
            FOR_EACH (i, CHAINS)
                if (pixel + i < end)
                    sums[i] += load(elements, (pixel + i) * g.channels + channel, lanes, half);
        }
        vector sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
        if (work->follows_block)
            sum += load(of_bias, channel, lanes, false);
        store(of_bias, channel, lanes, false, sum);
    }
}
