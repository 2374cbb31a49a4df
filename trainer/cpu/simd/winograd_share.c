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

/* Where a part of the tiles leaves its gradients. */
typedef struct {
    float *of_weight, *of_bias;
} gradients;

static gradients gradients_of(const winograd_plan *p, int64_t part)
{
    if (part == 0 || !p->correlates)
        return (gradients){p->of_weight, p->of_bias};
    return (gradients){p->more_of_weight + (part - 1) * winograd_weights(p),
                       p->of_bias ? p->more_of_bias + (part - 1) * winograd_biases(p) : NULL};
}

/* Takes the slice that starts at `first_channel`. */
static void take_slice(piece *work, int64_t end)
{
    work->channels = smaller(work->plan->slice, end - work->first_channel);
    work->panels = divide_up(work->channels, LANES);
}

static void read_partners(const piece *work, float *of_bias)
{
    winograd_read_partners(work);
    /* Every slice of a turned convolution reads all of g. */
    if (of_bias && !(work->plan->turned && work->first_channel > 0))
        winograd_sum_pixels(of_bias, work);
}

static void run_with_all_filters(piece work, int64_t part, int64_t end)
{
    const winograd_plan *p = work.plan;
    const gradients to = gradients_of(p, part);
    int64_t finished = 0;
    take_slice(&work, end);
    if (p->convolves)
        winograd_read_filters(&work);
    for (; take_block(&work, part); work.has_sums = work.follows_block = true) {
        winograd_exchange_tiles(&work, finished);
        if (p->correlates) {
            read_partners(&work, to.of_bias);
            winograd_correlate(&work);
        }
        if (p->convolves) {
            winograd_convolve(&work);
            finished = work.tiles;
        }
    }
    winograd_exchange_tiles(&work, finished);
    if (p->correlates)
        winograd_write_filters(to.of_weight, false, &work);
}

/* One slice of one block, which either convolves or correlates. */
static void run_strips(piece work, gradients to)
{
    const winograd_plan *p = work.plan;
    if (p->correlates)
        read_partners(&work, to.of_bias);
    for (piece strip = work; strip.first_input < work.depth; strip.first_input += p->strip) {
        strip.depth = smaller(p->strip, work.depth - strip.first_input);
        strip.inputs = tile_in(work.inputs, p, strip.first_input / LANES, 0);
        strip.has_outputs = strip.first_input > 0;
        if (p->convolves) {
            winograd_read_filters(&strip);
            winograd_convolve(&strip);
        } else {
            winograd_correlate(&strip);
            winograd_write_filters(to.of_weight, work.follows_block, &strip);
        }
    }
    if (p->convolves) {
        const int64_t finished = work.tiles;
        work.first_tile += finished;
        work.tiles = 0;
        winograd_exchange_tiles(&work, finished);
    }
}

static void run_in_strips(piece work, int64_t part, int64_t end)
{
    for (; take_block(&work, part); work.follows_block = true) {
        winograd_exchange_tiles(&work, 0);
        for (piece slice = work; slice.first_channel < end; slice.first_channel += slice.channels) {
            take_slice(&slice, end);
            run_strips(slice, gradients_of(work.plan, part));
        }
    }
}

/* The vectors that a block of tiles takes. */
static int64_t block_size(const winograd_plan *p, int64_t channels)
{
    return divide_up(channels, CPU_LINE_WORDS) * p->block * TILE_SIZE;
}

/* Except in strips, the result at each point takes the slot of the input at the one before. */
static void divide_scratch(piece *work, vector *room)
{
    const winograd_plan *p = work->plan;
    const int64_t filters = POINTS * p->filter_pitch / LANES;
    work->filters = room;
    work->sums = work->filters + p->convolves * filters;
    work->partners = work->sums + p->correlates * filters;
    room = work->partners + p->correlates * block_size(p, p->slice);
    work->inputs = room + (p->in_strips ? 0 : LINE);
    work->outputs = room + (p->in_strips ? block_size(p, work->depth) : 0);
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
    if (work.first_channel < end)
        (p->in_strips ? run_in_strips : run_with_all_filters)(work, share / p->channel_parts, end);
}
