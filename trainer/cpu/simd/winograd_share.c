/* One thread's share of a convolution by Winograd's method; see ../winograd.c.
 *
 * Channels come in panels of LANES. Transformed tiles lie as [panel][tile][SLOTS], so that the
 * transforms reach every point at a constant distance, and filters as [point][panel][input]. */
#include "cpu/simd/ending.h"
#include "cpu/simd/winograd_tiles.h"
#include "cpu/simd/winograd_transform.h"

enum { MOST_SUMS = TILE_HEIGHT * WIDEST_TILE, MAX_STREAMS = 5, FILTER = TAPS * TAPS };
enum { HAS_HALF = LANES == 16 }; /* narrower sets leave bf16 to oneDNN */

/* The part of the work in hand. */
typedef struct {
    const winograd_plan *plan;
    vector *filters, *inputs, *outputs;
    int64_t depth;                           /* the input's channels, in whole panels */
    int64_t first_channel, channels, panels; /* of the output */
    int64_t first_tile, tiles;
    bool has_sums;   /* from the block before */
    bool has_inputs; /* from the slice before */
} piece;

INLINE vector *tile_in(vector *tiles, const winograd_plan *p, int64_t panel, int64_t row)
{
    return tiles + (panel * p->block + row) * SLOTS;
}

INLINE square filter_in(const piece *work, int64_t point, int64_t panel, int64_t input)
{
    const int64_t pitch = work->plan->filter_pitch / LANES;
    return (square){work->filters + point * pitch + panel * work->depth + input, SPAN * pitch,
                    pitch};
}

/* ---- Tiles ----------------------------------------------------------------------------------- */

/* Transforms a square of pixels, of which those outside its bounds are zeros. Gives their sum. */
INLINE vector read_tile(vector *to, const cpu_image *from, corner at, int64_t channel, map which,
                        bool half)
{
    static const vector zeros;
    const int side = which == INPUT_TO_POINTS ? SPAN : TILE;
    const int64_t size = half ? 2 : 4, pixel = from->channels * size;
    const char *row =
        (const char *)from->elements + (pixel_at(from, at.sample, at.y, at.x) + channel) * size;
    const lane_set lanes = first_lanes(from->channels - channel);
    lane_set columns[SPAN];
    FOR_EACH (x, side)
        columns[x] = (uint64_t)(at.x + x) < (uint64_t)at.right ? lanes : 0;
    vector lines[SPAN][SPAN], in[SPAN], out[SPAN], sum = broadcast(0);
    FOR_EACH (y, side) {
        const bool real = (uint64_t)(at.y + y) < (uint64_t)at.bottom;
        const char *first = hidden(real ? row : (const char *)&zeros);
        const int64_t step = real ? pixel : 0;
        FOR_EACH (x, side) {
            in[x] = load(first + x % 3 * step, 0, columns[x], half);
            first = x == 2 ? hidden(first + 3 * step) : first;
        }
        sum += (in[0] + in[1]) + (in[2] + in[3]);
        transform_line(out, in, which);
        FOR_EACH (x, SPAN)
            lines[x][y] = out[x];
        row += from->width * pixel;
    }
    FOR_EACH (x, SPAN) {
        transform_line(out, lines[x], which);
        FOR_EACH (y, SPAN)
            to[y * SPAN + x] = out[y];
    }
    return sum;
}

/* Sorted tiles lie too far apart for a forecast, so each asks for the lines of the one after. */
INLINE void fetch_tile(const cpu_image *of, corner at, int side, int64_t channel, bool half)
{
    const int64_t size = half ? 2 : 4, pixel = of->channels * size;
    int64_t row = (pixel_at(of, at.sample, at.y, at.x) + channel) * size;
    for (int y = 0; y < side && channel * size % CACHE_LINE == 0; y++, row += of->width * pixel)
        FOR_EACH (x, side)
            prefetch(of->elements, row + x * pixel, 1);
}

/* `at` is the corner of the result's tile. */
INLINE void read_input(const piece *work, const winograd_plan *p, int64_t row, corner at,
                       corner next, bool half, bool sorted)
{
    at = (corner){at.sample, at.y - p->top, at.x - p->left, p->input.height, p->input.width};
    next = (corner){next.sample, next.y - p->top, next.x - p->left};
    for (int64_t panel = 0; panel * LANES < p->input.channels; panel++) {
        if (sorted)
            fetch_tile(&p->input, next, SPAN, panel * LANES, half);
        read_tile(tile_in(work->inputs, p, panel, row), &p->input, at, panel * LANES,
                  INPUT_TO_POINTS, half);
    }
}

INLINE void write_output(const piece *work, const winograd_plan *p, int64_t row, corner at,
                         corner next, bool half, bool sorted)
{
    for (int64_t panel = 0; panel < work->panels; panel++) {
        const int64_t channel = work->first_channel + panel * LANES;
        if (sorted)
            fetch_tile(&p->output, next, TILE, channel, half);
        const lane_set lanes = first_lanes(p->output.channels - channel);
        lane_set columns[TILE];
        FOR_EACH (x, TILE)
            columns[x] = at.x + x < at.right ? lanes : 0;
        vector tile[TILE * TILE];
        transform((square){tile, TILE, 1}, (square){tile_in(work->outputs, p, panel, row), SPAN, 1},
                  POINTS_TO_TILE);
        if (p->bias) {
            const vector bias = load(p->bias, channel, lanes, false);
            FOR_EACH (i, TILE * TILE)
                tile[i] += bias;
        }
        int64_t first = pixel_at(&p->output, at.sample, at.y, at.x) + channel;
        FOR_EACH (y, TILE) {
            if (at.y + y < at.bottom)
                end_line(&p->ending, tile + y * TILE, TILE, first, p->output.channels, columns,
                         half);
            first += p->output.width * p->output.channels;
        }
    }
}

/* The arguments are copies, which the stores cannot change, so they stay in registers. */
INLINE void exchange_as(winograd_plan p, piece work, int64_t finished, bool half, bool sorted)
{
    corner from = corner_of(work.plan, work.first_tile),
           to = corner_of(work.plan, work.first_tile - finished);
    for (int64_t row = 0; row < larger(finished, work.tiles); row++) {
        const corner next_to = corner_after(to, work.plan, sorted);
        const corner next_from = corner_after(from, work.plan, sorted);
        if (row < finished)
            write_output(&work, &p, row, to, next_to, half, sorted);
        if (row < work.tiles && !work.has_inputs)
            read_input(&work, &p, row, from, next_from, half, sorted);
        to = next_to;
        from = next_from;
    }
}

/* Writes the `finished` tiles before the block in hand. As each leaves, and while its place is in
 * the first cache, one of the block's takes it. */
__attribute__((noinline)) static void exchange_tiles(const piece *work, int64_t finished)
{
    const bool half = HAS_HALF && work->plan->input.half, sorted = work->plan->sorted;
    if (half && sorted)
        exchange_as(*work->plan, *work, finished, true, true);
    else if (half)
        exchange_as(*work->plan, *work, finished, true, false);
    else if (sorted)
        exchange_as(*work->plan, *work, finished, false, true);
    else
        exchange_as(*work->plan, *work, finished, false, false);
}

/* Also adds the pixels to `sums`, the gradient of the bias, if there is one. */
INLINE void read_outputs_as(winograd_plan p, piece work, float *sums, bool half)
{
    const corner first = corner_of(work.plan, work.first_tile);
    for (int64_t panel = 0; panel < work.panels; panel++) {
        const int64_t channel = work.first_channel + panel * LANES;
        const lane_set lanes = first_lanes(p.output.channels - channel);
        vector sum = broadcast(0);
        corner at = first;
        for (int64_t row = 0; row < work.tiles; row++, at = corner_after(at, work.plan, p.sorted))
            sum += read_tile(tile_in(work.outputs, &p, panel, row), &p.output, at, channel,
                             TILE_TO_POINTS, half);
        if (sums)
            store(sums, channel, lanes, false, load(sums, channel, lanes, false) + sum);
    }
}

__attribute__((noinline)) static void read_outputs(const piece *work, float *sums)
{
    if (HAS_HALF && work->plan->input.half)
        read_outputs_as(*work->plan, *work, sums, true);
    else
        read_outputs_as(*work->plan, *work, sums, false);
}

/* ---- Filters --------------------------------------------------------------------------------- */

/* Gives a vector for each tap, from `count` filters that are `step` apart. */
INLINE void gather_taps(vector *taps, const float *filter, int64_t step, int64_t count)
{
    FOR_EACH (part, (FILTER + LANES - 1) / LANES) {
        const lane_set lanes = first_lanes(FILTER - part * LANES);
        vector lines[LANES];
        FOR_EACH (i, LANES)
            lines[i] =
                i < count ? load(filter, i * step + part * LANES, lanes, false) : broadcast(0);
        transpose(lines);
        FOR_EACH (i, LANES)
            if (part * LANES + i < FILTER)
                taps[part * LANES + i] = lines[i];
    }
}

INLINE void scatter_taps(float *filter, int64_t step, int64_t count, const vector *taps)
{
    FOR_EACH (part, (FILTER + LANES - 1) / LANES) {
        vector lines[LANES];
        FOR_EACH (i, LANES)
            lines[i] = part * LANES + i < FILTER ? taps[part * LANES + i] : broadcast(0);
        transpose(lines);
        FOR_EACH (i, LANES)
            if (i < count)
                store(filter, i * step + part * LANES, first_lanes(FILTER - part * LANES), false,
                      lines[i]);
    }
}

/* The input's gradient uses each filter in the other direction, and turned half a circle. */
__attribute__((noinline)) static void read_filters(const piece *work)
{
    const winograd_plan *p = work->plan;
    const bool turned = p->kind == KERNEL_TRANSPOSED_CONVOLUTION;
    const int64_t input_step = FILTER * (turned ? p->output.channels : 1);
    const int64_t output_step = FILTER * (turned ? 1 : p->input.channels);
    /* Goes through the weight as it lies in memory, and fetches what comes a row or a panel on. */
    for (int64_t n = 0; n < work->panels * work->depth; n++) {
        const int64_t panel = turned ? n % work->panels : n / work->depth;
        const int64_t input = turned ? n / work->panels : n % work->depth;
        const float *first = p->weight + (work->first_channel + panel * LANES) * output_step;
        const int64_t ahead =
            turned ? (input + 2) * input_step : (p->input.channels + input) * FILTER * LANES;
        vector taps[FILTER], used[FILTER];
        prefetch(first, ahead * (int64_t)sizeof(float), FILTER * sizeof(vector));
        gather_taps(taps, first + input * input_step, output_step,
                    input < p->input.channels ? work->channels - panel * LANES : 0);
        FOR_EACH (i, FILTER)
            used[i] = taps[turned ? FILTER - 1 - i : i];
        transform(filter_in(work, 0, panel, input), (square){used, TAPS, 1}, TAPS_TO_POINTS);
    }
}

__attribute__((noinline)) static void write_filters(float *gradient, const piece *work)
{
    const int64_t inputs = work->plan->input.channels;
    for (int64_t panel = 0; panel < work->panels; panel++) {
        float *first = gradient + (work->first_channel + panel * LANES) * inputs * FILTER;
        for (int64_t input = 0; input < inputs; input++) {
            vector taps[FILTER];
            prefetch(first, (inputs + input) * FILTER * sizeof(vector), FILTER * sizeof(vector));
            transform((square){taps, TAPS, 1}, filter_in(work, 0, panel, input), POINTS_TO_TAPS);
            scatter_taps(first + input * FILTER, inputs * FILTER, work->channels - panel * LANES,
                         taps);
        }
    }
}

/* ---- Products -------------------------------------------------------------------------------- */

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
    if (!elements || p->sorted || work->first_tile + lead >= p->tiles)
        return;
    const int64_t bytes = pixel_at(like, 1, 0, 0) * (like->half ? 2 : 4),
                  tiles = p->across * p->down;
    all->streams[all->count].at =
        (const char *)elements + (work->first_tile + lead) * bytes / tiles;
    all->streams[all->count++].step = divide_up(work->tiles * bytes, tiles * steps);
}

static forecast forecast_for(const piece *work, int64_t steps)
{
    const winograd_plan *p = work->plan;
    const int64_t ahead = p->across + (p->kind == KERNEL_FILTER_GRADIENT ? p->block : 0);
    forecast next = {0};
    foresee(&next, work, &p->input, p->input.elements, p->block + p->across * 5 / 4, steps);
    if (work->channels == p->output.channels) {
        foresee(&next, work, &p->output, p->output.elements, ahead, steps);
        foresee(&next, work, &p->output, p->ending.addend, ahead, steps);
        foresee(&next, work, &p->output, p->ending.result, ahead, steps);
    }
    next.count += p->is_far;
    return next;
}

/* The rows of the block that need a point. */
INLINE tile_range rows_at(const piece *work, int64_t point)
{
    return tiles_needing(work->plan, point, work->first_tile, work->tiles);
}

/* Aims at the `wide` panels of filters that follow those in hand, to fetch in `steps`. */
INLINE void foresee_filters(forecast *all, const piece *work, int64_t point, int64_t panel,
                            int wide, int64_t steps)
{
    if (!work->plan->is_far)
        return;
    if ((panel += wide) == work->panels) {
        panel = 0;
        do
            point = (point + 1) % POINTS;
        while (rows_at(work, point).end == 0);
    }
    all->streams[all->count - 1].at = (const char *)filter_in(work, point, panel, 0).at;
    all->streams[all->count - 1].step = wide * work->depth * (int64_t)sizeof(vector) / steps;
}

INLINE void fetch_some(forecast *next)
{
    for (int i = 0; i < next->count; i++) {
        prefetch(next->streams[i].at, 0, next->streams[i].step);
        next->streams[i].at += next->streams[i].step;
    }
}

/* `height` tiles by `wide` panels of out = a b. Panels of tiles are `pitch` apart. */
INLINE void convolve_tile(vector *out, const vector *a, int64_t pitch, const vector *b,
                          int64_t depth, int height, int wide)
{
    vector sums[MOST_SUMS];
    FOR_EACH (i, height * wide)
        sums[i] = broadcast(0);
    for (const vector *end = b + depth; b < end; a += pitch) {
        FOR_EACH (i, (wide == WIDEST_TILE) * height)
            prefetch(a + i * SLOTS, CACHE_LINE, 1);
        _Pragma("GCC unroll 2") for (int lane = 0; lane < LANES; lane++, b++)
        {
            FOR_EACH (i, height * wide)
                sums[i] = add_times(sums[i], ((const float *)(a + i / wide * SLOTS))[lane],
                                    b[i % wide * depth]);
        }
    }
    FOR_EACH (j, wide) {
        vector *panel = (vector *)hidden(out + j * pitch);
        FOR_EACH (i, height)
            panel[i * SLOTS] = sums[i * wide + j];
    }
}

/* Rows past the last tile, and points that a tile does not need, hold whatever was there. What
 * comes of them is not used. */
INLINE void convolve_points(piece work, int height, int wide)
{
    const winograd_plan p = *work.plan;
    forecast next =
        forecast_for(&work, POINTS * work.panels / wide * divide_up(work.tiles, height));
    for (int64_t point = 0; point < POINTS; point++) {
        const tile_range rows = rows_at(&work, point);
        const int64_t first = rows.first / height * height;
        for (int64_t panel = 0; rows.end && panel < work.panels; panel += wide) {
            const vector *filters = filter_in(&work, point, panel, 0).at;
            foresee_filters(&next, &work, point, panel, wide, divide_up(rows.end - first, height));
            for (int64_t row = first; row < rows.end; row += height) {
                fetch_some(&next);
                convolve_tile(tile_in(work.outputs, &p, panel, row) + point,
                              tile_in(work.inputs, &p, 0, row) + point, p.block * SLOTS, filters,
                              work.depth, height, wide);
            }
        }
    }
}

__attribute__((noinline)) static void convolve_block(const piece *work)
{
    if (work->panels % WIDEST_TILE == 0)
        convolve_points(*work, TILE_HEIGHT, WIDEST_TILE);
    else if (work->panels % (WIDEST_TILE / 2) == 0)
        convolve_points(*work, BLOCK_GRAIN, WIDEST_TILE / 2);
    else
        convolve_points(*work, BLOCK_GRAIN, 1);
}

/* LANES / `wide` inputs by `wide` panels of out += aᵀ b. */
INLINE void correlate_tile(vector *out, int64_t depth, const float *a, const vector *b,
                           int64_t pitch, int64_t tiles, int wide, bool adds)
{
    vector sums[LANES];
    FOR_EACH (i, LANES)
        sums[i] = broadcast(0);
    for (const vector *end = b + tiles * SLOTS; b < end; a += LANES * SLOTS, b += SLOTS) {
        FOR_EACH (i, LANES)
            sums[i] = add_times(sums[i], a[i / wide], b[i % wide * pitch]);
    }
    FOR_EACH (j, wide) {
        vector *panel = (vector *)hidden(out + j * depth);
        if (adds) {
            FOR_EACH (i, LANES / wide)
                sums[i * wide + j] += panel[i];
        }
        FOR_EACH (i, LANES / wide)
            panel[i] = sums[i * wide + j];
    }
}

INLINE void correlate_points(piece work, int wide)
{
    const winograd_plan p = *work.plan;
    forecast next = forecast_for(&work, POINTS * work.panels / wide * work.depth / LANES);
    for (int64_t point = 0; point < POINTS; point++) {
        const tile_range rows = rows_at(&work, point);
        const int64_t tiles = rows.end - rows.first;
        for (int64_t panel = 0; (tiles || !work.has_sums) && panel < work.panels; panel += wide) {
            const vector *right = tile_in(work.outputs, &p, panel, rows.first) + point;
            foresee_filters(&next, &work, point, panel, wide, work.depth / LANES);
            vector *sums = filter_in(&work, point, panel, 0).at;
            for (int64_t first = 0; first < work.depth; first += LANES) {
                const vector *left = tile_in(work.inputs, &p, first / LANES, rows.first) + point;
                fetch_some(&next);
                for (int64_t i = 0; p.is_far && panel == 0 && i < tiles; i++)
                    prefetch(left + i * SLOTS, CACHE_LINE, 1);
                for (int64_t row = 0; row < LANES; row += LANES / wide)
                    correlate_tile(sums + first + row, work.depth, (const float *)left + row, right,
                                   p.block * SLOTS, tiles, wide, work.has_sums);
            }
        }
    }
}

__attribute__((noinline)) static void correlate_block(const piece *work)
{
    if (work->panels % WIDEST_TILE == 0)
        correlate_points(*work, WIDEST_TILE);
    else if (work->panels % (WIDEST_TILE / 2) == 0)
        correlate_points(*work, WIDEST_TILE / 2);
    else
        correlate_points(*work, 1);
}

/* ---- The share ------------------------------------------------------------------------------- */

/* Moves on to the block after the one in hand. */
static bool take_block(piece *work, int64_t part)
{
    const winograd_plan *p = work->plan;
    work->first_tile += work->tiles;
    work->tiles = smaller(p->block, p->tiles * (part + 1) / p->tile_parts - work->first_tile);
    return work->tiles > 0;
}

/* Unless inputs are kept, the result at each point takes the slot of the input at the one before.
 */
static void convolve_slice(piece work, int64_t part)
{
    int64_t finished = 0;
    if (!work.plan->keeps_inputs)
        work.outputs = work.inputs++;
    read_filters(&work);
    for (; take_block(&work, part); finished = work.tiles) {
        exchange_tiles(&work, finished);
        convolve_block(&work);
    }
    exchange_tiles(&work, finished);
}

static void correlate_slice(piece work, int64_t part)
{
    const winograd_plan *p = work.plan;
    const int64_t outputs = p->output.channels, weights = outputs * p->input.channels * FILTER;
    float *of_bias = part && p->of_bias ? p->more_of_bias + (part - 1) * outputs : p->of_bias;
    if (of_bias)
        memset(of_bias + work.first_channel, 0, (size_t)work.channels * sizeof *of_bias);
    for (; take_block(&work, part); work.has_sums = true) {
        exchange_tiles(&work, 0);
        read_outputs(&work, of_bias);
        correlate_block(&work);
    }
    write_filters(part ? p->more_of_weight + (part - 1) * weights : p->of_weight, &work);
}

void simd_winograd_share(const winograd_plan *p, int64_t share, float *scratch)
{
    vector *room = (vector *)scratch;
    piece work = {
        .plan = p,
        .filters = room,
        .inputs = room + POINTS * p->filter_pitch / LANES,
        .depth = round_up(p->input.channels, LANES),
        .first_tile = p->tiles * (share / p->channel_parts) / p->tile_parts,
        .first_channel = share % p->channel_parts * p->part_channels,
    };
    work.outputs = tile_in(work.inputs, p, work.depth / LANES, 0);
    const int64_t end = smaller(work.first_channel + p->part_channels, p->output.channels);
    for (; work.first_channel < end; work.first_channel += p->slice) {
        work.channels = smaller(p->slice, end - work.first_channel);
        work.panels = divide_up(work.channels, LANES);
        (p->kind == KERNEL_FILTER_GRADIENT ? correlate_slice
                                           : convolve_slice)(work, share / p->channel_parts);
        work.has_inputs = p->keeps_inputs;
    }
}
