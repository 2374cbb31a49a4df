/* Batch and group normalisation of channels-last tensors, and their gradients. Each takes two
 * passes: sums for every channel, then a linear map with coefficients made from those sums.
 *
 * A section is what is normalised apart from the rest: the whole batch, or one sample. Passes walk
 * it in lines of whole pixels, so that few channels still fill the vector registers. Sums are taken
 * over fixed chunks of lines, so the number of threads does not change them. */
#include "cpu/image_norm.h"

#include <omp.h>

enum {
    LINE_ELEMENTS = 256,
    CHUNKS = 64,          /* to aim for, over all sections */
    MIN_CHUNK_LINES = 16, /* so that adding up the chunks stays cheap */
    PIVOT_PIXELS = 16,
};

static norm_tiling tiling_of(const kernel *job)
{
    const shape *of = &job->inputs[IMAGE_INPUT].shape;
    int groups = job->as.image.groups;
    norm_tiling t = {.channels = of->sizes[IMAGE_CHANNELS]};
    t.sections = groups ? of->sizes[IMAGE_BATCH] : 1;
    t.group = groups ? t.channels / groups : 1;
    t.pixels = shape_count(of) / t.channels / t.sections;
    int64_t line_pixels = smaller(divide_up(LINE_ELEMENTS, t.channels), t.pixels);
    int64_t lines = divide_up(t.pixels, line_pixels);
    int64_t wanted = smaller(divide_up(CHUNKS, t.sections), divide_up(lines, MIN_CHUNK_LINES));
    int64_t chunk_lines = divide_up(lines, wanted);
    t.line = line_pixels * t.channels;
    t.chunk = chunk_lines * t.line;
    t.chunks = divide_up(lines, chunk_lines);
    return t;
}

static size_t totals_size(const norm_tiling *t)
{
    return align_up(2 * t->sections * t->channels * sizeof(double), TENSOR_ALIGNMENT);
}

static norm norm_of(const device *cpu, const kernel *job)
{
    norm n = {
        .tiles = tiling_of(job),
        .settings = &job->as.image,
        .half = is_half(&job->inputs[IMAGE_INPUT]),
        .rectifies = job->as.image.rectifies,
        .slope = image_slope(&job->as.image),
        .ceiling = job->as.image.norm.ceiling != 0 ? job->as.image.norm.ceiling : NAN,
        .input = cpu_address(cpu, &job->inputs[IMAGE_INPUT]),
        .addend = cpu_address(cpu, &job->inputs[IMAGE_ADDEND]),
        .weight = cpu_address(cpu, &job->inputs[IMAGE_WEIGHT]),
        .bias = cpu_address(cpu, &job->inputs[IMAGE_BIAS]),
        .output = cpu_address(cpu, &job->outputs[0]),
        .totals = cpu_address(cpu, &job->workspace),
    };
    n.coefficients = (float *)n.totals + totals_size(&n.tiles) / sizeof(float);
    n.sums = n.coefficients + n.tiles.sections * COEFFICIENTS * n.tiles.line;
    return n;
}

static void set_coefficient(const norm *n, int64_t section, int which, int64_t channel, float value)
{
    float *line = coefficients_of(n, section, which);
    for (int64_t i = channel; i < n->tiles.line; i += n->tiles.channels)
        line[i] = value;
}

/* ---- The passes ------------------------------------------------------------------------------ */

/* A thread sums its chunks from the last to the first, and maps them from the first: each pass then
 * starts with what the kernel or pass before left in its cache. */
static void run_pass(const norm *n, norm_pass kind)
{
    const int64_t count = n->tiles.sections * n->tiles.chunks;
    const bool summing = kind == SUM_VALUES || kind == SUM_GRADIENTS;
#pragma omp parallel if (worth_threads(count * n->tiles.chunk))
    {
        const int64_t first = count * omp_get_thread_num() / omp_get_num_threads();
        const int64_t end = count * (omp_get_thread_num() + 1) / omp_get_num_threads();
        for (int64_t i = first; i < end; i++)
            simd_best()->norm_chunk(n, kind, summing ? end - 1 - (i - first) : i);
    }
}

/* Adds up a section's chunks: each channel's sum, then each channel's sum of products. */
static double *total_section(const norm *n, int64_t section)
{
    const norm_tiling *t = &n->tiles;
    double *totals = n->totals + section * 2 * t->channels;
    memset(totals, 0, 2 * t->channels * sizeof *totals);
    for (int64_t chunk = section * t->chunks; chunk < (section + 1) * t->chunks; chunk++) {
        const float *sums = n->sums + chunk * 2 * t->line;
        for (int64_t c = 0; c < t->channels; c++) {
            totals[c] += sums[c];
            totals[t->channels + c] += sums[t->line + c];
        }
    }
    return totals;
}

static float *means_of(const norm *n, int64_t section)
{
    return n->statistics + section * n->tiles.channels;
}

static float *reciprocals_of(const norm *n, int64_t section)
{
    return means_of(n, n->tiles.sections + section);
}

static float weight_of(const norm *n, int64_t channel)
{
    return n->weight ? n->weight[channel] : 1;
}

static void set_channel_map(const norm *n, int64_t section, int64_t c)
{
    set_coefficient(n, section, CENTRE, c, means_of(n, section)[c]);
    set_coefficient(n, section, SCALE, c, reciprocals_of(n, section)[c] * weight_of(n, c));
    set_coefficient(n, section, SHIFT, c, n->bias ? n->bias[c] : 0);
}

/* ---- Forward --------------------------------------------------------------------------------- */

/* Squares are summed around a rough mean, so that a large mean does not swamp the variance. */
static void choose_centres(const norm *n, int64_t section)
{
    const norm_tiling *t = &n->tiles;
    int64_t samples = smaller(PIVOT_PIXELS, t->pixels);
    for (int64_t c = 0; c < t->channels; c++) {
        float sum = 0;
        for (int64_t i = 0; i < samples; i++) {
            int64_t pixel = section * t->pixels + i * (t->pixels - 1) / samples;
            sum += load_element(n->input, pixel * t->channels + c, n->half);
        }
        set_coefficient(n, section, CENTRE, c, sum / (float)samples);
    }
}

typedef struct {
    double mean, variance;
} moments;

static moments group_moments(const norm *n, const double *totals, int64_t section, int64_t first)
{
    const norm_tiling *t = &n->tiles;
    const float *centres = coefficients_of(n, section, CENTRE);
    double pixels = (double)t->pixels, mean = 0, variance = 0;
    for (int64_t c = first; c < first + t->group; c++)
        mean += (centres[c] + totals[c] / pixels) / (double)t->group;
    for (int64_t c = first; c < first + t->group; c++) {
        double gap = centres[c] - mean;
        variance += (totals[t->channels + c] + 2 * gap * totals[c]) / pixels + gap * gap;
    }
    return (moments){mean, variance < 0 ? 0 : variance / (double)t->group};
}

static void set_forward_map(const norm *n, int64_t section, int64_t first, moments of)
{
    float reciprocal = (float)(1 / sqrt(of.variance + n->settings->norm.epsilon));
    for (int64_t c = first; c < first + n->tiles.group; c++) {
        means_of(n, section)[c] = (float)of.mean;
        reciprocals_of(n, section)[c] = reciprocal;
        set_channel_map(n, section, c);
    }
}

/* `means` and `variances`, if any, are the running statistics to update. */
static void measure(const norm *n, float *means, float *variances)
{
    const norm_tiling *t = &n->tiles;
    double rate = n->settings->norm.momentum, pixels = (double)t->pixels;
    for (int64_t section = 0; section < t->sections; section++)
        choose_centres(n, section);
    run_pass(n, SUM_VALUES);
    for (int64_t section = 0; section < t->sections; section++) {
        const double *totals = total_section(n, section);
        for (int64_t c = 0; c < t->channels; c += t->group) {
            moments found = group_moments(n, totals, section, c);
            set_forward_map(n, section, c, found);
            if (!means)
                continue;
            double unbiased = found.variance * pixels / (pixels - 1);
            means[c] = (float)(rate * found.mean + (1 - rate) * means[c]);
            variances[c] = (float)(rate * unbiased + (1 - rate) * variances[c]);
        }
    }
}

static void run_forward(const device *cpu, const kernel *job)
{
    norm n = norm_of(cpu, job);
    n.statistics = cpu_address(cpu, &job->outputs[NORM_STATISTICS]);
    float *means = cpu_address(cpu, &job->outputs[NORM_RUNNING_MEAN]);
    float *variances = cpu_address(cpu, &job->outputs[NORM_RUNNING_VARIANCE]);
    float *batches = cpu_address(cpu, &job->outputs[NORM_BATCHES]);
    if (job->as.image.norm.uses_running) {
        for (int64_t c = 0; c < n.tiles.channels; c++)
            set_forward_map(&n, 0, c, (moments){means[c], variances[c]});
    } else {
        measure(&n, means, variances);
        if (batches)
            ++*batches;
    }
    run_pass(&n, MAP_VALUES);
}

/* ---- Backward -------------------------------------------------------------------------------- */

static void set_backward_map(const norm *n, const double *totals, int64_t section, int64_t first)
{
    const norm_tiling *t = &n->tiles;
    double count = (double)(t->pixels * t->group), level = 0, trend = 0;
    for (int64_t c = first; c < first + t->group && !n->settings->norm.uses_running; c++) {
        level += weight_of(n, c) * totals[c] / count;
        trend += weight_of(n, c) * totals[t->channels + c] / count;
    }
    double reciprocal = reciprocals_of(n, section)[first];
    float tilt = (float)(-trend * reciprocal * reciprocal * reciprocal);
    for (int64_t c = first; c < first + t->group; c++) {
        set_coefficient(n, section, TILT, c, tilt);
        set_coefficient(n, section, LEVEL, c, (float)(-level * reciprocal));
    }
}

static void write_parameter_gradients(const norm *n, float *of_weight, float *of_bias)
{
    const norm_tiling *t = &n->tiles;
    for (int64_t c = 0; c < t->channels; c++) {
        double weight = 0, bias = 0;
        for (int64_t section = 0; section < t->sections; section++) {
            const double *totals = n->totals + section * 2 * t->channels;
            bias += totals[c];
            weight += totals[t->channels + c] * reciprocals_of(n, section)[c];
        }
        if (of_weight)
            of_weight[c] = (float)weight;
        if (of_bias)
            of_bias[c] = (float)bias;
    }
}

static void run_backward(const device *cpu, const kernel *job)
{
    norm n = norm_of(cpu, job);
    const norm_tiling *t = &n.tiles;
    n.source = cpu_address(cpu, &job->inputs[GRADIENT_SOURCE]);
    n.statistics = cpu_address(cpu, &job->inputs[GRADIENT_STATISTICS]);
    n.result = job->as.image.rectifies ? cpu_address(cpu, &job->inputs[GRADIENT_RESULT]) : NULL;
    n.gated = cpu_address(cpu, &job->outputs[GRADIENT_GATED]);
    if (!n.gated && (n.result || n.addend))
        n.gated = n.output;
    for (int64_t section = 0; section < t->sections; section++)
        for (int64_t c = 0; c < t->channels; c++)
            set_channel_map(&n, section, c);
    run_pass(&n, SUM_GRADIENTS);
    for (int64_t section = 0; section < t->sections; section++) {
        const double *totals = total_section(&n, section);
        for (int64_t c = 0; c < t->channels; c += t->group)
            set_backward_map(&n, totals, section, c);
    }
    write_parameter_gradients(&n, cpu_address(cpu, &job->outputs[GRADIENT_OF_WEIGHT]),
                              cpu_address(cpu, &job->outputs[GRADIENT_OF_BIAS]));
    run_pass(&n, MAP_GRADIENTS);
}

static dnnl_status_t workspace_size(size_t *out, const device *cpu, const kernel *job)
{
    (void)cpu;
    norm_tiling t = tiling_of(job);
    *out = totals_size(&t) + t.sections * (COEFFICIENTS + 2 * t.chunks) * t.line * sizeof(float);
    return dnnl_success;
}

static dnnl_status_t run(void *state, const device *cpu, const kernel *job)
{
    (void)state;
    (job->kind == KERNEL_IMAGE_NORM ? run_forward : run_backward)(cpu, job);
    return dnnl_success;
}

const cpu_task cpu_image_norm = {.workspace_size = workspace_size, .run = run};
