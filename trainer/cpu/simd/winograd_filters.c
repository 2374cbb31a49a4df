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

INLINE void scatter_taps(float *filter, int64_t step, int64_t count, const vector *taps, bool adds)
{
    FOR_EACH (part, (FILTER + LANES - 1) / LANES) {
        vector lines[LANES];
        FOR_EACH (i, LANES)
            lines[i] = part * LANES + i < FILTER ? taps[part * LANES + i] : broadcast(0);
        transpose(lines);
        const lane_set lanes = first_lanes(FILTER - part * LANES);
        FOR_EACH (i, LANES)
            if (adds && i < count)
                lines[i] += load(filter, i * step + part * LANES, lanes, false);
        FOR_EACH (i, LANES)
            if (i < count)
                store(filter, i * step + part * LANES, lanes, false, lines[i]);
    }
}

/* Goes through a weight as it lies in memory, and fetches what comes a row or a panel on. The
 * input's gradient uses each filter in the other direction, and turned half a circle. */
INLINE void move_filters(const piece *work, float *weight, map which, bool adds)
{
    const winograd_plan *p = work->plan;
    const bool turned = p->turned;
    const int64_t input_step = FILTER * (turned ? p->output.channels : 1);
    const int64_t output_step = FILTER * (turned ? 1 : p->input.channels);
    for (int64_t n = 0; n < work->panels * work->depth; n++) {
        const int64_t panel = turned ? n % work->panels : n / work->depth;
        const int64_t held = turned ? n / work->panels : n % work->depth;
        const int64_t input = work->first_input + held;
        const int64_t count = input < p->input.channels ? work->channels - panel * LANES : 0;
        float *first = weight + (work->first_channel + panel * LANES) * output_step;
        const int64_t row = LANES + held * LANES / work->depth;
        const int64_t along = work->first_input + held * LANES % work->depth;
        const int64_t ahead =
            turned ? (input + 2) * input_step : row * output_step + along * FILTER;
        vector stored[FILTER], used[FILTER];
        prefetch(first, ahead * (int64_t)sizeof(float), FILTER * sizeof(vector));
        if (which == TAPS_TO_POINTS) {
            gather_taps(stored, first + input * input_step, output_step, count);
            FOR_EACH (i, FILTER)
                used[i] = stored[turned ? FILTER - 1 - i : i];
            transform(filter_in(work->filters, work, 0, panel, held), (square){used, TAPS, 1},
                      which);
        } else {
            transform((square){used, TAPS, 1}, filter_in(work->sums, work, 0, panel, held), which);
            FOR_EACH (i, FILTER)
                stored[i] = used[turned ? FILTER - 1 - i : i];
            scatter_taps(first + input * input_step, output_step, count, stored, adds);
        }
    }
}

void winograd_read_filters(const piece *work)
{
    move_filters(work, (float *)work->plan->weight, TAPS_TO_POINTS, false);
}

void winograd_write_filters(float *gradient, bool adds, const piece *work)
{
    move_filters(work, gradient, POINTS_TO_TAPS, adds);
}
