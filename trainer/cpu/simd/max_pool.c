/* Max pooling and its gradient. As in ATen, the first of equal values wins, and a NaN beats all. */
#include "cpu/simd/vector.h"

typedef struct {
    cpu_image large, small; /* the pool's input and result, or their gradients */
    void *winners;          /* indices, which move as the bits of floats */
    window_axis rows, columns;
} pool;

typedef struct {
    int first, end;
} range;

/* The positions that a place's window reads, in steps of its dilation. */
INLINE range window_at(window_axis w, int place, int64_t length)
{
    int first = place * w.stride - w.padding;
    const int end = (int)smaller(first + (w.size - 1) * w.dilation + 1, length);
    while (first < 0)
        first += w.dilation;
    return (range){first, end};
}

/* The places whose windows span a position. */
INLINE range places_over(window_axis w, int position, int64_t places)
{
    const int before = position + w.padding - (w.size - 1) * w.dilation;
    return (range){before > 0 ? (before + w.stride - 1) / w.stride : 0,
                   (int)smaller((position + w.padding) / w.stride + 1, places)};
}

INLINE vector index_of(int64_t pixel)
{
    return (vector)((vector_integers){0} + (int32_t)pixel);
}

/* A pixel of the result, and the pixels that it is made from. */
typedef struct {
    int64_t sample;
    int y, x;
    range rows, columns;
} spot;

/* Takes `wide` vectors of channels from `c` on, of which `lanes` exist in each. */
INLINE void pool_channels(const pool *p, spot s, int64_t c, int wide, lane_set lanes, bool half)
{
    const bool empty = s.rows.first >= s.rows.end || s.columns.first >= s.columns.end;
    vector best[WIDEST_TILE], winner[WIDEST_TILE];
    FOR_EACH (v, wide) {
        best[v] = broadcast(-INFINITY);
        winner[v] = index_of(empty ? -1 : s.rows.first * p->large.width + s.columns.first);
    }
    for (int i = s.rows.first; i < s.rows.end; i += p->rows.dilation) {
        for (int j = s.columns.first; j < s.columns.end; j += p->columns.dilation) {
            const int64_t at = pixel_at(&p->large, s.sample, i, j) + c;
            FOR_EACH (v, wide) {
                const vector value = load(p->large.elements, at + v * LANES, lanes, half);
                const condition wins = is_above(value, best[v]) | is_nan(value);
                best[v] = choose(wins, value, best[v]);
                winner[v] = choose(wins, index_of(i * p->large.width + j), winner[v]);
            }
        }
    }
    const int64_t at = pixel_at(&p->small, s.sample, s.y, s.x) + c;
    FOR_EACH (v, wide) {
        store(p->small.elements, at + v * LANES, lanes, half, best[v]);
        store(p->winners, at + v * LANES, lanes, false, winner[v]);
    }
}

/* Each pixel collects from the windows that it won, so no two threads write to one. */
INLINE void unpool_channels(const pool *p, spot s, int64_t c, int wide, lane_set lanes, bool half)
{
    const vector own = index_of(s.y * p->large.width + s.x);
    vector sums[WIDEST_TILE];
    FOR_EACH (v, wide)
        sums[v] = broadcast(0);
    for (int i = s.rows.first; i < s.rows.end; i++) {
        for (int j = s.columns.first; j < s.columns.end; j++) {
            const int64_t at = pixel_at(&p->small, s.sample, i, j) + c;
            FOR_EACH (v, wide)
                sums[v] +=
                    choose(has_bits_of(load(p->winners, at + v * LANES, lanes, false), own),
                           load(p->small.elements, at + v * LANES, lanes, half), broadcast(0));
        }
    }
    FOR_EACH (v, wide)
        store(p->large.elements, pixel_at(&p->large, s.sample, s.y, s.x) + c + v * LANES, lanes,
              half, sums[v]);
}

INLINE void pool_row(pool p, int64_t sample, int y, bool half)
{
    spot s = {sample, y, .rows = window_at(p.rows, y, p.large.height)};
    const int64_t size = half ? 2 : 4, channels = p.small.channels;
    for (; s.x < p.small.width; s.x++) {
        s.columns = window_at(p.columns, s.x, p.large.width);
        /* The next line of windows reads so many new rows. */
        for (int i = s.rows.end; i < s.rows.end + p.rows.stride; i++)
            prefetch(p.large.elements, pixel_at(&p.large, sample, i, s.columns.first) * size,
                     p.columns.stride * channels * size);
        int64_t c = 0;
        for (; c + PANEL_WIDTH <= channels; c += PANEL_WIDTH)
            pool_channels(&p, s, c, WIDEST_TILE, ALL_LANES, half);
        for (; c < channels; c += LANES)
            pool_channels(&p, s, c, 1, first_lanes(channels - c), half);
    }
}

INLINE void unpool_row(pool p, int64_t sample, int y, bool half)
{
    spot s = {sample, y, .rows = places_over(p.rows, y, p.small.height)};
    const int64_t size = half ? 2 : 4, channels = p.small.channels;
    for (; s.x < p.large.width; s.x++) {
        s.columns = places_over(p.columns, s.x, p.small.width);
        const int64_t below = pixel_at(&p.small, sample, s.rows.end, s.columns.first);
        prefetch(p.winners, below * 4, channels * 4);
        prefetch(p.small.elements, below * size, channels * size);
        int64_t c = 0;
        for (; c + PANEL_WIDTH <= channels; c += PANEL_WIDTH)
            unpool_channels(&p, s, c, WIDEST_TILE, ALL_LANES, half);
        for (; c < channels; c += LANES)
            unpool_channels(&p, s, c, 1, first_lanes(channels - c), half);
    }
}

void simd_max_pool(const device *cpu, const kernel *job, int64_t first, int64_t end)
{
    const bool forward = job->kind == KERNEL_MAX_POOL;
    const tensor *large = forward ? job->inputs : job->outputs;
    const tensor *small = forward ? job->outputs : job->inputs;
    const pool p = {cpu_image_of(cpu, large), cpu_image_of(cpu, small),
                    cpu_image_of(cpu, &small[1]).elements, job->as.image.window[0],
                    job->as.image.window[1]};
    const int64_t height = job->outputs->shape.sizes[IMAGE_HEIGHT];
    for (int64_t row = first; row < end; row++) {
        const int y = (int)(row % height);
        if (forward && p.large.half)
            pool_row(p, row / height, y, true);
        else if (forward)
            pool_row(p, row / height, y, false);
        else if (p.large.half)
            unpool_row(p, row / height, y, true);
        else
            unpool_row(p, row / height, y, false);
    }
}
