/* Takes filters to Winograd's points, and their gradients back. */
#include "cpu/simd/winograd_piece.h"

enum { FILTER = TAPS * TAPS };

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
void winograd_read_filters(const piece *work)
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

void winograd_write_filters(float *gradient, const piece *work)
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
