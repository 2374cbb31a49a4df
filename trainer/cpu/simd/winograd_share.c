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

/* Unless inputs are kept, the result at each point takes the slot of the input at the one before.
 */
static void convolve_slice(piece work, int64_t part)
{
    int64_t finished = 0;
    if (!work.plan->keeps_inputs) {
        work.outputs = work.inputs;
        work.inputs += LINE;
    }
    winograd_read_filters(&work);
    for (; take_block(&work, part); finished = work.tiles) {
        winograd_exchange_tiles(&work, finished);
        winograd_convolve(&work);
    }
    winograd_exchange_tiles(&work, finished);
}

static void correlate_slice(piece work, int64_t part)
{
    const winograd_plan *p = work.plan;
    const int64_t outputs = p->output.channels, weights = outputs * p->input.channels * TAPS * TAPS;
    float *of_bias = part && p->of_bias ? p->more_of_bias + (part - 1) * outputs : p->of_bias;
    if (of_bias)
        memset(of_bias + work.first_channel, 0, (size_t)work.channels * sizeof *of_bias);
    for (; take_block(&work, part); work.has_sums = true) {
        winograd_exchange_tiles(&work, 0);
        winograd_read_outputs(&work, of_bias);
        winograd_correlate(&work);
    }
    winograd_write_filters(part ? p->more_of_weight + (part - 1) * weights : p->of_weight, &work);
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
    work.outputs = tile_in(work.inputs, p, round_up(work.depth / LANES, LINE), 0);
    const int64_t end = smaller(work.first_channel + p->part_channels, p->output.channels);
    for (; work.first_channel < end; work.first_channel += p->slice) {
        work.channels = smaller(p->slice, end - work.first_channel);
        work.panels = divide_up(work.channels, LANES);
        (p->kind == KERNEL_FILTER_GRADIENT ? correlate_slice
                                           : convolve_slice)(work, share / p->channel_parts);
        work.has_inputs = p->keeps_inputs;
    }
}
