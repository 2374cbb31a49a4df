/* One thread's share of a convolution by Winograd's method; see ../winograd.c. */
#include "cpu/simd/winograd_piece.h"

/* Moves on to the block after the one in hand. */
static bool take_block(piece *work, int64_t part)
{
    const winograd_plan *p = work->plan;
    work->first_tile += work->tiles;
    work->tiles = smaller(p->block, p->tiles * (part + 1) / p->tile_parts - work->first_tile);
    return work->tiles > 0;
}

static void run_slice(piece work, int64_t part)
{
    const winograd_plan *p = work.plan;
    const int64_t before = part - 1;
    /* Every slice of a turned convolution reads all of g. */
    const bool sums_bias = p->of_bias && !(p->turned && work.first_channel > 0);
    int64_t finished = 0;
    if (p->convolves)
        winograd_read_filters(&work);
    for (; take_block(&work, part); work.has_sums = true) {
        winograd_exchange_tiles(&work, finished);
        if (p->correlates)
            winograd_read_partners(&work);
        if (sums_bias)
            winograd_sum_pixels(part ? p->more_of_bias + before * winograd_biases(p) : p->of_bias,
                                &work);
        if (p->correlates)
            winograd_correlate(&work);
        if (p->convolves) {
            winograd_convolve(&work);
            finished = work.tiles;
        }
    }
    winograd_exchange_tiles(&work, finished);
    if (p->correlates)
        winograd_write_filters(
            part ? p->more_of_weight + before * winograd_weights(p) : p->of_weight, &work);
}

/* The vectors that a block of tiles takes. */
static int64_t block_size(const winograd_plan *p, int64_t channels)
{
    return divide_up(channels, CPU_LINE_WORDS) * p->block * TILE_SIZE;
}

/* Unless inputs are kept, the result at each point takes the slot of the input at the one before.
 */
static void divide_scratch(piece *work, vector *room)
{
    const winograd_plan *p = work->plan;
    const int64_t filters = POINTS * p->filter_pitch / LANES;
    work->filters = room;
    work->sums = work->filters + p->convolves * filters;
    work->partners = work->sums + p->correlates * filters;
    room = work->partners + p->correlates * block_size(p, p->slice);
    work->inputs = room + (p->keeps_inputs ? 0 : LINE);
    work->outputs = room + (p->keeps_inputs ? block_size(p, work->depth) : 0);
}

void simd_winograd_share(const winograd_plan *p, int64_t share, float *scratch)
{
    piece work = {
        .plan = p,
        .depth = round_up(p->input.channels, LANES),
        .first_tile = p->tiles * (share / p->channel_parts) / p->tile_parts,
        .first_channel = share % p->channel_parts * p->part_channels,
    };
    divide_scratch(&work, (vector *)scratch);
    const int64_t end = smaller(work.first_channel + p->part_channels, p->output.channels);
    for (; work.first_channel < end; work.first_channel += p->slice) {
        work.channels = smaller(p->slice, end - work.first_channel);
        work.panels = divide_up(work.channels, LANES);
        run_slice(work, share / p->channel_parts);
        work.has_inputs = p->keeps_inputs;
    }
}
