/* 3x3 convolutions of stride 1, and both their gradients, by Winograd's F(4x4, 3x3): a quarter of
 * the direct method's multiplications. It needs AVX2. Images may be bf16, but the arithmetic is
 * always fp32. oneDNN 3 has no such method for x86, and that of 2.6 needs AVX-512 and takes no
 * bf16.
 *
 * Each 4x4 tile of the result comes from a 6x6 tile of the input. Tiles and filters are transformed
 * to 36 points, and at each point the convolution is one small matrix product. A thread takes a
 * block of tiles through all three stages while it is in the cache. It transforms the filters for
 * itself, which is quicker than fetching them from another core. Where both gradients are
 * wanted, one transform of the result's gradient serves them both. */
#include "cpu/winograd.h"

enum {
    MIN_INPUTS = 12,               /* channels */
    MAX_INPUTS = 2048,             /* beyond them, a block's tiles are too large */
    HELD_FILTERS = 1 << 15,        /* input by output channels; more would leave the last cache */
    STRIP = 128,                   /* input channels */
    SLICE = 64,                    /* output channels */
    NEAR_NUMBERS = 6000,           /* at each point; so many stay in the second cache */
    SMALL_BLOCK = 2 * BLOCK_GRAIN, /* tiles */
    USUAL_BLOCK = 3 * BLOCK_GRAIN,
    LARGE_BLOCK = 4 * BLOCK_GRAIN,
    STRIP_BLOCK = 11 * BLOCK_GRAIN,
    LEAST_SAVING = 12,      /* sorting tiles must save one product in so many */
    TRANSFORM_CYCLES = 150, /* roughly, for a vector of tiles or filters */
};

static int64_t part_channels(const winograd_plan *p, int64_t parts)
{
    return round_up(divide_up(p->output.channels, parts), simd_best()->lanes);
}

static bool needs_strips(const winograd_plan *p, int64_t channels)
{
    return p->input.channels * smaller(channels, p->output.channels) > HELD_FILTERS;
}

/* Roughly, the cycles that a thread takes. */
static double cost_of(const winograd_plan *p, int64_t tile_parts, int64_t channel_parts)
{
    const int64_t channels = part_channels(p, channel_parts);
    const double tiles = (double)round_up(divide_up(p->tiles, tile_parts), TILE_HEIGHT);
    const double inputs = (double)p->input.channels, outputs = (double)channels;
    const double rounds = needs_strips(p, channels) ? ceil(tiles / STRIP_BLOCK) : 1;
    const double transforms = inputs * outputs * rounds + tiles * (inputs + outputs);
    double far = tiles * TILE * TILE * (inputs + outputs) * (1 - 1 / (double)channel_parts);
    far += inputs * outputs * TAPS * TAPS * (1 - 1 / (double)tile_parts);
    return (transforms * TRANSFORM_CYCLES + tiles * inputs * outputs * POINTS / 2) /
               simd_best()->lanes +
           far * sizeof(float) * CPU_FAR_BYTE;
}

static void choose_parts(winograd_plan *p, int64_t threads)
{
    double least = INFINITY;
    p->tile_parts = p->channel_parts = 1;
    for (int64_t parts = 1; parts <= threads; parts++) {
        const int64_t tile_parts = smaller(threads / parts, divide_up(p->tiles, BLOCK_GRAIN));
        const double cost = cost_of(p, tile_parts, parts);
        if (cost < least) {
            least = cost;
            p->tile_parts = tile_parts;
            p->channel_parts = parts;
        }
    }
    p->part_channels = part_channels(p, p->channel_parts);
}

/* Sorts the tiles if that saves enough. Where a block can hold whole samples, it sorts its own.
 * Otherwise tiles no longer go through the image in order, which only wide layers can afford. */
static void shorten_tiles(winograd_plan *p)
{
    p->tall = larger(p->output.height - (TILE - 1) * p->down, 0);
    p->wide = larger(p->output.width - (TILE - 1) * p->across, 0);
    const int64_t tiles = p->down * p->across, all = POINTS * tiles;
    const int64_t needed = ((SPAN - 1) * p->down + p->tall) * ((SPAN - 1) * p->across + p->wide);
    if (p->output.batch % p->tile_parts || (all - needed) * LEAST_SAVING < all)
        return;
    const int64_t samples = p->output.batch / p->tile_parts;
    if (p->is_far || p->in_strips) {
        p->sorted_samples = samples;
        p->is_scattered = true;
        return;
    }
    for (int64_t block = BLOCK_GRAIN; block <= LARGE_BLOCK; block += BLOCK_GRAIN) {
        if (block % tiles == 0 && block / tiles <= samples) {
            p->sorted_samples = block / tiles;
            p->block = block;
        }
    }
}

/* Narrow vectors come with a smaller second cache. */
static int64_t near_numbers(void)
{
    return NEAR_NUMBERS * simd_best()->lanes / CPU_LINE_WORDS;
}

/* Blocks of even size, so that the last is no sliver. */
static int64_t even_block(const winograd_plan *p, int64_t most)
{
    const int64_t tiles = divide_up(p->tiles, p->tile_parts);
    return round_up(divide_up(tiles, divide_up(tiles, most)), BLOCK_GRAIN);
}

/* A block and the filters should share the second cache. Filters that overflow it anyway pay for a
 * large block. Returns the numbers that a tile takes at one point, where its outputs take the place
 * of its inputs. */
static int64_t hold_all_filters(winograd_plan *p)
{
    p->strip = round_up(p->input.channels, CPU_LINE_WORDS);
    p->slice = p->part_channels;
    const int64_t filters = p->strip * p->slice, outputs = round_up(p->slice, CPU_LINE_WORDS);
    const int64_t per_tile =
        p->correlates * outputs + (p->convolves ? larger(p->strip, outputs) : p->strip);
    const int64_t fit = (NEAR_NUMBERS - filters) / per_tile / BLOCK_GRAIN * BLOCK_GRAIN;
    p->is_far = fit <= 0;
    /* Sums are read and written for each block, which a shallow one does not pay for. */
    const bool overflows =
        p->is_far || filters > near_numbers() || (!p->convolves && fit < SMALL_BLOCK);
    const int64_t most = p->convolves && p->correlates ? SMALL_BLOCK : USUAL_BLOCK;
    const int64_t large = p->correlates ? LARGE_BLOCK : USUAL_BLOCK;
    p->block = even_block(p, overflows ? large : smaller(fit, most));
    return per_tile;
}

/* Filters are used while they are fresh, and the block is large enough to pay for them. Returns as
 * above, but here the inputs stay, to serve every slice. */
static int64_t hold_strips(winograd_plan *p)
{
    p->strip = STRIP;
    p->slice = SLICE;
    p->block = even_block(p, STRIP_BLOCK);
    return round_up(p->input.channels, CPU_LINE_WORDS) + p->slice;
}

/* The filters' points lie a line further apart than they need to, or they would share sets. */
static void lay_out(winograd_plan *p)
{
    const int64_t sets = p->convolves + p->correlates; /* of filters, or of their sums */
    p->in_strips = needs_strips(p, p->part_channels);
    const int64_t per_tile = p->in_strips ? hold_strips(p) : hold_all_filters(p);
    shorten_tiles(p);
    p->filter_pitch = p->strip * p->slice + CPU_LINE_WORDS;
    p->share_size = sets * POINTS * p->filter_pitch + SLOTS * p->block * per_tile;
}

static winograd_plan geometry_of(const kernel *job)
{
    const bool of_filter = job->kind == KERNEL_FILTER_GRADIENT;
    const bool of_both = job->kind == KERNEL_CONVOLUTION_GRADIENTS;
    const bool of_input = of_both || job->kind == KERNEL_TRANSPOSED_CONVOLUTION;
    const window_axis *window = job->as.image.window;
    winograd_plan p = {
        .convolves = !of_filter,
        .correlates = of_filter || of_both,
        .turned = of_input,
        .input = image_shaped_as(&job->inputs[of_filter ? GRADIENT_SOURCE : IMAGE_INPUT]),
        .output = image_shaped_as(of_filter ? job->inputs : job->outputs),
        .top = of_input ? TAPS - 1 - window[0].padding : window[0].padding,
        .left = of_input ? TAPS - 1 - window[1].padding : window[1].padding,
    };
    p.across = divide_up(p.output.width, TILE);
    p.down = divide_up(p.output.height, TILE);
    p.tiles = p.across * p.down * p.output.batch;
    return p;
}

static winograd_plan plan_of(const device *cpu, const kernel *job)
{
    winograd_plan p = geometry_of(job);
    choose_parts(&p, cpu->threads);
    lay_out(&p);
    return p;
}

static bool supports(const kernel *job)
{
    for (int axis = 0; axis < IMAGE_AXES; axis++) {
        window_axis w = job->as.image.window[axis];
        if (w.size != TAPS || w.stride != 1 || w.dilation != 1 || w.padding >= TAPS)
            return false;
    }
    const winograd_plan p = geometry_of(job);
    if (simd_best()->lanes < (p.input.half ? 16 : 8) || (p.input.half && simd_has_matrix_units()))
        return false;
    /* Both gradients need two sets of filters, which must not be what overflows a cache. */
    const int64_t filters = p.input.channels * p.output.channels;
    const bool two_are_far = filters <= near_numbers() && 2 * filters > near_numbers();
    if (p.convolves && p.correlates && (two_are_far || needs_strips(&p, p.output.channels)))
        return false;
    /* Vectors and tiles that are mostly empty, or filters that serve only a few tiles, would waste
     * what the method saves. */
    const int64_t pixels = p.output.batch * p.output.height * p.output.width;
    return job->as.image.groups == 1 && p.input.channels >= MIN_INPUTS &&
           p.input.channels <= MAX_INPUTS && 2 * pixels >= (p.tiles + BLOCK_GRAIN) * TILE * TILE;
}

static dnnl_status_t workspace_size(size_t *out, const device *cpu, const kernel *job)
{
    const winograd_plan p = plan_of(cpu, job);
    const int64_t more = p.correlates ? p.tile_parts - 1 : 0;
    *out = (size_t)(more * (winograd_weights(&p) + winograd_biases(&p))) * sizeof(float);
    return dnnl_success;
}

static int64_t scratch(const device *cpu, const kernel *job)
{
    return plan_of(cpu, job).share_size;
}

static dnnl_status_t run(void *state, const device *cpu, const kernel *job)
{
    (void)state;
    winograd_plan p = plan_of(cpu, job);
    const int64_t shares = p.tile_parts * p.channel_parts;
    p.input.elements = cpu_address(cpu, &job->inputs[p.convolves ? IMAGE_INPUT : GRADIENT_SOURCE]);
    if (p.correlates) {
        const tensor *gradients = job->outputs + (p.convolves ? GRADIENT_OF_WEIGHT : 0);
        p.partner = cpu_address(cpu, &job->inputs[p.convolves ? GRADIENT_SOURCE : IMAGE_INPUT]);
        p.of_weight = cpu_address(cpu, gradients);
        p.of_bias = cpu_address(cpu, &gradients[1]);
        p.more_of_weight = cpu_address(cpu, &job->workspace);
        p.more_of_bias = p.more_of_weight + (p.tile_parts - 1) * winograd_weights(&p);
    }
    if (p.convolves) {
        p.weight = cpu_address(cpu, &job->inputs[IMAGE_WEIGHT]);
        p.bias = cpu_address(cpu, &job->inputs[IMAGE_BIAS]);
        p.ending = image_ending_of(cpu, job);
        p.output.elements = p.ending.output;
    }
#pragma omp parallel for schedule(static) num_threads(cpu->threads) if (shares > 1)
    for (int64_t share = 0; share < shares; share++)
        simd_best()->winograd_share(&p, share, cpu_scratch(cpu));
    if (p.of_weight)
        cpu_add_parts(p.of_weight, p.more_of_weight, p.tile_parts - 1, winograd_weights(&p));
    if (p.of_bias)
        cpu_add_parts(p.of_bias, p.more_of_bias, p.tile_parts - 1, winograd_biases(&p));
    return dnnl_success;
}

const cpu_task cpu_winograd = {
    .supports = supports, .workspace_size = workspace_size, .run = run, .scratch = scratch};
