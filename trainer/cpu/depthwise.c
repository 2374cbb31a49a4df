/* The gradient of a depthwise filter, which has one plane for each channel, where it is dilated or
 * wider than three. oneDNN 2.6 has no vector code for those, and takes four to ten times as long.
 *
 * Each thread sums some lines of the batch, as [tap][channel]; the bias is one tap more. */
#include "cpu/simd/simd.h"

static int64_t taps_of(const kernel *job)
{
    return (int64_t)job->as.image.window[0].size * job->as.image.window[1].size;
}

static int64_t part_size(const kernel *job)
{
    return round_up((taps_of(job) + 1) * job->as.image.groups, CPU_LINE_WORDS);
}

static int64_t lines_of(const kernel *job)
{
    return job->inputs->shape.sizes[IMAGE_BATCH] * job->inputs->shape.sizes[IMAGE_HEIGHT];
}

static int64_t parts_of(const device *cpu, const kernel *job)
{
    const int64_t products = shape_count(&job->inputs->shape) * taps_of(job);
    return worth_threads(products) ? smaller(cpu->threads, lines_of(job)) : 1;
}

static bool supports(const kernel *job)
{
    const int64_t groups = job->as.image.groups;
    const window_axis *window = job->as.image.window;
    return (window[1].size > 3 || window[0].dilation > 1 || window[1].dilation > 1) && groups > 1 &&
           job->inputs->shape.sizes[IMAGE_CHANNELS] == groups &&
           job->inputs[GRADIENT_SOURCE].shape.sizes[IMAGE_CHANNELS] == groups;
}

static dnnl_status_t workspace_size(size_t *out, const device *cpu, const kernel *job)
{
    *out = (size_t)(parts_of(cpu, job) * part_size(job)) * sizeof(float);
    return dnnl_success;
}

static dnnl_status_t run(void *state, const device *cpu, const kernel *job)
{
    (void)state;
    const int64_t parts = parts_of(cpu, job), size = part_size(job), lines = lines_of(job);
    const int64_t taps = taps_of(job), channels = job->as.image.groups;
    float *sums = cpu_address(cpu, &job->workspace), *of_weight = cpu_address(cpu, job->outputs);
#pragma omp parallel for schedule(static) if (parts > 1)
    for (int64_t part = 0; part < parts; part++) {
        memset(sums + part * size, 0, (size_t)size * sizeof *sums);
        for (int64_t line = lines * part / parts; line < lines * (part + 1) / parts; line++)
            simd_best()->depthwise_line(sums + part * size, cpu, job, line);
    }
    cpu_add_parts(sums, sums + size, parts - 1, size);
    for (int64_t c = 0; c < channels; c++)
        for (int64_t tap = 0; tap < taps; tap++)
            of_weight[c * taps + tap] = sums[tap * channels + c];
    float *of_bias = cpu_address(cpu, &job->outputs[1]);
    if (of_bias)
        memcpy(of_bias, sums + taps * channels, (size_t)channels * sizeof *sums);
    return dnnl_success;
}

const cpu_task cpu_depthwise = {.supports = supports, .workspace_size = workspace_size, .run = run};
