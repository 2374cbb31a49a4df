/* Batch and group normalisation of channels-last tensors, and their gradients. Each takes three
 * kernels: sums for every channel over slices of the pixels, a small one that turns those into
 * coefficients, and a linear map. A section is what is normalised apart from the rest: the whole
 * batch, or one sample. */
#include "kernels/columns.cuh"
#include "kernels/teams.cuh"

namespace
{

constexpr int TURNS = 4, MOST_SLICES = 1024;

struct norm {
    column_layout layout;
    row_layout groups; /* a row for each group of each section, of all its channels' slices */
    int64_t group;     /* the channels that share statistics */
    array input, addend, result, source, output;
    array gated; /* where the gradient lies once it is added and gated; may be the input */
    const float *weight, *bias;
    float *means, *reciprocals; /* [sections, channels] */
    float *sums, *products;     /* [sections, slices, channels] */
    float *tilts, *shifts;      /* of a gradient's map, [sections, channels] */
    float *running_means, *running_variances, *batches;
    float *of_weight, *of_bias;
    float slope, epsilon, momentum;
    int uses_running;
};

DEVICE_FUNCTION pack of_channels(const float *all, const norm &work, const strip &mine)
{
    return load(floats_at(all), mine.section * work.layout.width + mine.column, mine.count);
}

DEVICE_FUNCTION pack scales_of(const norm &work, const strip &mine)
{
    pack scales = of_channels(work.reciprocals, work, mine);
    const pack weights = load_or(work.weight, mine.column, mine.count, 1);
    EACH_OF_PACK (i)
        scales.at[i] *= weights.at[i];
    return scales;
}

DEVICE_FUNCTION void store_sums(const norm &work, const strip &mine, pack sums, pack products)
{
    const auto add = [](float a, float b) { return a + b; };
    strip_fold(sums, work.layout, add);
    strip_fold(products, work.layout, add);
    const int count = mine.leads ? mine.count : 0;
    store(floats_at(work.sums), result_place(mine, work.layout), count, sums);
    store(floats_at(work.products), result_place(mine, work.layout), count, products);
}

/* The channels of one team, and the slices of each. */
struct channel_group {
    team us;
    int64_t section, first;
};

DEVICE_FUNCTION channel_group group_of(const norm &work, const row_layout &groups)
{
    channel_group mine = {team_of(groups)};
    mine.section = mine.us.row;
    mine.first = take_digit(mine.section, work.layout.width / work.group) * work.group;
    return mine;
}

/* Calls `visit`(slice, channel, place of their sums) for this thread's share of a group. */
template <typename Visitor>
DEVICE_FUNCTION void for_sums(const norm &work, const channel_group &mine, Visitor visit)
{
    for (int64_t item = mine.us.member; item < mine.us.width; item += mine.us.size) {
        int64_t slice = item;
        const int64_t channel = mine.first + take_digit(slice, work.group);
        visit(slice, channel,
              (mine.section * work.layout.slices + slice) * work.layout.width + channel);
    }
}

/* Calls `visit`(channel, its place among all sections') for this thread's share of a group. */
template <typename Visitor>
DEVICE_FUNCTION void for_channels(const norm &work, const channel_group &mine, Visitor visit)
{
    for (int64_t i = mine.us.member; mine.us.width && i < work.group; i += mine.us.size)
        visit(mine.first + i, mine.section * work.layout.width + mine.first + i);
}

/* ---- Forward --------------------------------------------------------------------------------- */

/* Sums are taken around a slice's first pixel, so that a large mean does not swamp the variance. */
__global__ void __launch_bounds__(BLOCK_THREADS) sum_values(const norm work)
{
    const strip mine = strip_of(work.layout);
    const pack pivot = load(work.input, mine.top, mine.count);
    pack sums = {}, squares = {};
    for_rows(mine, work.input, [&](const pack &x) {
        EACH_OF_PACK (i) {
            const float offset = x.at[i] - pivot.at[i];
            sums.at[i] += offset;
            squares.at[i] = fmaf(offset, offset, squares.at[i]);
        }
    });
    store_sums(work, mine, sums, squares);
}

struct moments {
    double mean, variance;
};

DEVICE_FUNCTION moments measure(const norm &work, const channel_group &mine)
{
    const column_layout &of = work.layout;
    const auto pivot_of = [&](int64_t slice, int64_t channel) {
        const int64_t pixel = mine.section * of.length + slice * of.slice_rows;
        return (double)load_one(work.input, pixel * of.width + channel);
    };
    const double origin = mine.us.width ? pivot_of(0, mine.first) : 0;
    const double count = (double)(of.length * work.group);
    double sum = 0, squares = 0;
    for_sums(work, mine, [&](int64_t slice, int64_t channel, int64_t at) {
        const double pixels = (double)smaller(of.slice_rows, of.length - slice * of.slice_rows);
        const double gap = pivot_of(slice, channel) - origin;
        sum += work.sums[at] + pixels * gap;
        squares += work.products[at] + gap * (2.0 * work.sums[at] + pixels * gap);
    });
    const double mean = team_sum(mine.us, sum) / count;
    const double variance = team_sum(mine.us, squares) / count - mean * mean;
    return {origin + mean, variance < 0 ? 0 : variance};
}

__global__ void __launch_bounds__(MAX_TEAM) find_statistics(const norm work)
{
    const channel_group mine = group_of(work, work.groups);
    const moments batch = work.uses_running ? moments{} : measure(work, mine);
    for_channels(work, mine, [&](int64_t channel, int64_t at) {
        moments used = batch;
        if (work.running_means) {
            float &mean = work.running_means[channel], &variance = work.running_variances[channel];
            const double rate = work.momentum, pixels = (double)work.layout.length;
            if (work.uses_running) {
                used = {mean, variance};
            } else {
                const double unbiased = batch.variance * pixels / (pixels - 1);
                mean = (float)(rate * batch.mean + (1 - rate) * mean);
                variance = (float)(rate * unbiased + (1 - rate) * variance);
            }
        }
        work.means[at] = (float)used.mean;
        work.reciprocals[at] = (float)(1 / sqrt(used.variance + work.epsilon));
    });
    if (work.batches && !work.uses_running && thread_number() == 0)
        ++*work.batches;
}

__global__ void __launch_bounds__(BLOCK_THREADS, 3) map_values(const norm work)
{
    const strip mine = strip_of(work.layout);
    const pack means = of_channels(work.means, work, mine), scales = scales_of(work, mine);
    const pack biases = load_or(work.bias, mine.column, mine.count, 0);
    for (int64_t at = mine.first; at < mine.end; at += mine.step) {
        const raw_pack raw = fetch(work.addend, at, work.addend.first ? mine.count : 0);
        pack x = load(work.input, at, mine.count);
        const pack addend = decode(raw, work.addend);
        EACH_OF_PACK (i) {
            const float normal = fmaf(x.at[i] - means.at[i], scales.at[i], biases.at[i]);
            x.at[i] = image_rectify(normal + addend.at[i], work.slope);
        }
        store(work.output, at, mine.count, x);
    }
}

/* ---- Backward -------------------------------------------------------------------------------- */

__global__ void __launch_bounds__(BLOCK_THREADS, 3) sum_gradients(const norm work)
{
    const strip mine = strip_of(work.layout);
    const pack means = of_channels(work.means, work, mine);
    pack sums = {}, products = {};
    for (int64_t at = mine.first; at < mine.end; at += mine.step) {
        const raw_pack addend = fetch(work.addend, at, work.addend.first ? mine.count : 0);
        const raw_pack result = fetch(work.result, at, work.result.first ? mine.count : 0);
        const raw_pack source = fetch(work.source, at, mine.count);
        pack g = load(work.input, at, mine.count);
        add_to(g, decode(addend, work.input));
        const pack y = decode(result, work.input);
        EACH_OF_PACK (i)
            g.at[i] = image_gate(g.at[i], y.at[i], work.slope);
        const pack x = decode(source, work.input);
        EACH_OF_PACK (i) {
            sums.at[i] += g.at[i];
            products.at[i] = fmaf(g.at[i], x.at[i] - means.at[i], products.at[i]);
        }
        store(work.gated, at, work.gated.first == work.input.first ? 0 : mine.count, g);
    }
    store_sums(work, mine, sums, products);
}

DEVICE_FUNCTION void store_parameter_gradients(const norm &work, int64_t channel, double of_weight,
                                               double of_bias)
{
    if (work.of_weight)
        work.of_weight[channel] = (float)of_weight;
    if (work.of_bias)
        work.of_bias[channel] = (float)of_bias;
}

/* Whether a team has all sums of exactly one channel, as in a batch norm. */
MATHS_FUNCTION bool teams_own_channels(const norm &work)
{
    return work.group == 1 && work.layout.sections == 1;
}

__global__ void __launch_bounds__(MAX_TEAM) find_coefficients(const norm work)
{
    const channel_group mine = group_of(work, work.groups);
    const bool owns = teams_own_channels(work);
    double level = 0, trend = 0;
    for_sums(work, mine, [&](int64_t, int64_t channel, int64_t at) {
        const double weight = work.weight && !owns ? work.weight[channel] : 1;
        level += weight * work.sums[at];
        trend += weight * work.products[at];
    });
    level = team_sum(mine.us, level);
    trend = team_sum(mine.us, trend);
    for_channels(work, mine, [&](int64_t channel, int64_t at) {
        const double reciprocal = work.reciprocals[at];
        double factor =
            work.uses_running ? 0 : -reciprocal / (double)(work.layout.length * work.group);
        if (owns) {
            store_parameter_gradients(work, channel, trend * reciprocal, level);
            factor *= work.weight ? work.weight[channel] : 1;
        }
        work.tilts[at] = work.uses_running ? 0 : (float)(trend * factor * reciprocal * reciprocal);
        work.shifts[at] = work.uses_running ? 0 : (float)(level * factor);
    });
}

/* Here a row of `groups` is one channel, with its slices of all sections. */
__global__ void __launch_bounds__(MAX_TEAM) sum_sections(const norm work)
{
    const team us = team_of(work.groups);
    const int64_t channels = work.layout.width;
    double of_weight = 0, of_bias = 0;
    for (int64_t item = us.member; item < us.width; item += us.size) {
        const double reciprocal = work.reciprocals[item / work.layout.slices * channels + us.row];
        of_weight += work.products[item * channels + us.row] * reciprocal;
        of_bias += work.sums[item * channels + us.row];
    }
    of_weight = team_sum(us, of_weight);
    of_bias = team_sum(us, of_bias);
    if (us.leads)
        store_parameter_gradients(work, us.row, of_weight, of_bias);
}

__global__ void __launch_bounds__(BLOCK_THREADS, 3) map_gradients(const norm work)
{
    const strip mine = strip_of(work.layout);
    const pack means = of_channels(work.means, work, mine), scales = scales_of(work, mine);
    const pack tilts = of_channels(work.tilts, work, mine);
    const pack shifts = of_channels(work.shifts, work, mine);
    for (int64_t at = mine.first; at < mine.end; at += mine.step) {
        const raw_pack source = fetch(work.source, at, mine.count);
        pack g = load(work.gated, at, mine.count);
        const pack x = decode(source, work.source);
        EACH_OF_PACK (i)
            g.at[i] =
                fmaf(g.at[i], scales.at[i], fmaf(x.at[i] - means.at[i], tilts.at[i], shifts.at[i]));
        store(work.output, at, mine.count, g);
    }
}

/* ---- Launching ------------------------------------------------------------------------------- */

norm plan(const kernel *job)
{
    const shape *of = &job->inputs[IMAGE_INPUT].shape;
    const int64_t groups = job->as.image.groups, channels = of->sizes[IMAGE_CHANNELS];
    const int64_t sections = groups ? of->sizes[IMAGE_BATCH] : 1;
    norm work = {
        columns_of(sections, shape_count(of) / channels / sections, channels, TURNS, MOST_SLICES)};
    work.group = groups ? channels / groups : 1;
    work.groups = layout_of(sections * channels / work.group, work.layout.slices * work.group, 2);
    return work;
}

/* Its rectifier has no ceiling, and its gate reads the forward result. */
bool supports(const device *, const kernel *job)
{
    const bool gates = job->kind == KERNEL_IMAGE_NORM_GRADIENT && job->as.image.rectifies;
    return job->as.image.norm.ceiling == 0 && (!gates || job->inputs[GRADIENT_RESULT].type);
}

backend_failure workspace_size(size_t *out, device *, const kernel *job)
{
    const column_layout of = plan(job).layout;
    *out = (size_t)(2 * of.sections * of.width * (of.slices + 1)) * sizeof(float);
    return nullptr;
}

backend_failure launch_forward(norm &work, const device *gpu, const kernel *job,
                               cudaStream_t stream)
{
    work.bias = address_of<float>(gpu, &job->inputs[IMAGE_BIAS]);
    work.running_means = address_of<float>(gpu, &job->outputs[NORM_RUNNING_MEAN]);
    work.running_variances = address_of<float>(gpu, &job->outputs[NORM_RUNNING_VARIANCE]);
    work.batches = address_of<float>(gpu, &job->outputs[NORM_BATCHES]);
    if (!work.uses_running)
        GPU_TRY(launch_columns(sum_values, work.layout, stream, work));
    GPU_TRY(launch_teams(find_statistics, work.groups, stream, work));
    return launch_columns(map_values, work.layout, stream, work);
}

backend_failure launch_backward(norm &work, const device *gpu, const kernel *job,
                                cudaStream_t stream)
{
    work.source = array_of(gpu, &job->inputs[GRADIENT_SOURCE]);
    if (job->as.image.rectifies)
        work.result = array_of(gpu, &job->inputs[GRADIENT_RESULT]);
    work.gated = array_of(gpu, &job->outputs[GRADIENT_GATED]);
    if (!work.gated.first)
        work.gated = work.addend.first || work.result.first ? work.output : work.input;
    work.of_weight = address_of<float>(gpu, &job->outputs[GRADIENT_OF_WEIGHT]);
    work.of_bias = address_of<float>(gpu, &job->outputs[GRADIENT_OF_BIAS]);
    GPU_TRY(launch_columns(sum_gradients, work.layout, stream, work));
    GPU_TRY(launch_teams(find_coefficients, work.groups, stream, work));
    GPU_TRY(launch_columns(map_gradients, work.layout, stream, work));
    if (teams_own_channels(work) || !(work.of_weight || work.of_bias))
        return nullptr;
    work.groups = layout_of(work.layout.width, work.layout.sections * work.layout.slices, 2);
    return launch_teams(sum_sections, work.groups, stream, work);
}

backend_failure launch(void *, const device *gpu, const kernel *job, cudaStream_t stream)
{
    const bool forward = job->kind == KERNEL_IMAGE_NORM;
    norm work = plan(job);
    const int64_t each = work.layout.sections * work.layout.width;
    work.input = array_of(gpu, &job->inputs[IMAGE_INPUT]);
    work.addend = array_of(gpu, &job->inputs[IMAGE_ADDEND]);
    work.output = array_of(gpu, job->outputs);
    work.weight = address_of<float>(gpu, &job->inputs[IMAGE_WEIGHT]);
    work.means = address_of<float>(gpu, forward ? &job->outputs[NORM_STATISTICS]
                                                : &job->inputs[GRADIENT_STATISTICS]);
    work.reciprocals = work.means + each;
    work.tilts = static_cast<float *>(gpu_workspace(gpu, job));
    work.shifts = work.tilts + each;
    work.sums = work.shifts + each;
    work.products = work.sums + each * work.layout.slices;
    work.slope = image_slope(&job->as.image);
    work.epsilon = job->as.image.norm.epsilon;
    work.momentum = job->as.image.norm.momentum;
    work.uses_running = job->as.image.norm.uses_running;
    return (forward ? launch_forward : launch_backward)(work, gpu, job, stream);
}

} // namespace

const gpu_family gpu_image_norm = {supports, workspace_size, nullptr, launch};
