/* What one line of an image adds to the gradient of a depthwise filter; see ../depthwise.c. */
#include "cpu/simd/vector.h"

enum { MOST_VECTORS = 4 };

/* Some channels of `count` pixels of the result's gradient, and of those that one tap read. */
typedef struct {
    const char *slopes, *source;     /* without a source, the slopes alone are summed */
    int64_t slope_step, source_step; /* in bytes */
    int64_t count, channels;
} pairing;

INLINE void add_vectors(float *sums, pairing p, int wide, bool whole, bool half)
{
    vector totals[MOST_VECTORS];
    lane_set lanes[MOST_VECTORS];
    FOR_EACH (v, wide) {
        lanes[v] = whole ? ALL_LANES : first_lanes(p.channels - v * LANES);
        totals[v] = broadcast(0);
    }
    for (int64_t i = 0; i < p.count; i++) {
        FOR_EACH (v, wide) {
            const vector slope = load(p.slopes + i * p.slope_step, v * LANES, lanes[v], half);
            const vector read = p.source
                                    ? load(p.source + i * p.source_step, v * LANES, lanes[v], half)
                                    : broadcast(1);
            totals[v] = multiply_add(slope, read, totals[v]);
        }
    }
    FOR_EACH (v, wide)
        store(sums, v * LANES, lanes[v], false, load(sums, v * LANES, lanes[v], false) + totals[v]);
}

INLINE void add_pairing(float *sums, pairing p, bool half)
{
    if (p.channels >= MOST_VECTORS * LANES)
        add_vectors(sums, p, MOST_VECTORS, true, half);
    else if (p.channels > MOST_VECTORS / 2 * LANES)
        add_vectors(sums, p, MOST_VECTORS, false, half);
    else
        add_vectors(sums, p, MOST_VECTORS / 2, false, half);
}

INLINE const char *pixel_in(const cpu_image *of, int64_t line, int64_t x, int64_t channel)
{
    return (const char *)of->elements + (pixel_at(of, 0, line, x) + channel) * (of->half ? 2 : 4);
}

/* Takes column `across` of the taps, over the places at which it is not in the padding. */
INLINE void add_taps(float *sums, const cpu_image *g, const cpu_image *x, const window_axis *window,
                     int64_t line, int across, bool half)
{
    const int64_t step = g->channels * (half ? 2 : 4), stride = window[1].stride;
    const int64_t offset = window_position(&window[1], 0, across);
    const int64_t first = divide_up(larger(-offset, 0), stride);
    const int64_t end = smaller(divide_up(larger(x->width - offset, 0), stride), g->width);
    const int64_t top = line / g->height * x->height, place = line % g->height;
    for (int64_t c = 0; first < end && c < g->channels; c += MOST_VECTORS * LANES) {
        for (int down = 0; down < window[0].size; down++) {
            const int64_t y = window_position(&window[0], place, down);
            if (y < 0 || y >= x->height)
                continue;
            const pairing p = {pixel_in(g, line, first, c),
                               pixel_in(x, top + y, first * stride + offset, c),
                               step,
                               step * stride,
                               end - first,
                               g->channels - c};
            add_pairing(sums + ((int64_t)down * window[1].size + across) * g->channels + c, p,
                        half);
        }
    }
}

INLINE void add_line(float *sums, const device *cpu, const kernel *job, int64_t line, bool half)
{
    const cpu_image g = cpu_image_of(cpu, job->inputs);
    const cpu_image x = cpu_image_of(cpu, &job->inputs[GRADIENT_SOURCE]);
    const window_axis *window = job->as.image.window;
    for (int across = 0; across < window[1].size; across++)
        add_taps(sums, &g, &x, window, line, across, half);
    sums += (int64_t)window[0].size * window[1].size * g.channels;
    for (int64_t c = 0; job->outputs[1].type && c < g.channels; c += MOST_VECTORS * LANES)
        add_pairing(sums + c,
                    (pairing){pixel_in(&g, line, 0, c), NULL, g.channels * (half ? 2 : 4), 0,
                              g.width, g.channels - c},
                    half);
}

void simd_depthwise_line(float *sums, const device *cpu, const kernel *job, int64_t line)
{
    if (is_half(job->inputs))
        add_line(sums, cpu, job, line, true);
    else
        add_line(sums, cpu, job, line, false);
}
