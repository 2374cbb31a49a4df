/* Layer and RMS norm on the CPU, a row at a time. */
#include "cpu/rows.h"

/* A weight or bias, or `staging` filled with what its absence means. */
static const float *or_else(float *staging, const device *cpu, const tensor *given, float neutral,
                            int64_t width)
{
    for (int64_t i = 0; !given->type && i < width; i++)
        staging[i] = neutral;
    return given->type ? cpu_address(cpu, given) : staging;
}

CPU_VECTOR_KERNEL(cpu_row_norm)
{
    const int64_t width = tensor_columns(job->inputs);
    float *staging = cpu_scratch(cpu), *statistics = cpu_address(cpu, &job->outputs[1]);
    const float *weight = or_else(staging + width, cpu, &job->inputs[1], 1, width);
    const float *bias = or_else(staging + 2 * width, cpu, &job->inputs[2], 0, width);
    for (int64_t row = first; row < end; row++) {
        cpu_span from = cpu_row(cpu, job->inputs, row), to = cpu_row(cpu, job->outputs, row);
        const float *x = cpu_load(staging, &from);
        float mean = job->as.row_norm.centred ? row_sum(x, width) / (float)width : 0, squares = 0;
        FOLD(squares, FOLD_SUM, width, (x[i] - mean) * (x[i] - mean));
        float scale = 1 / sqrtf(squares / (float)width + job->as.row_norm.eps);
        float *y = cpu_place(staging, &to);
#pragma omp simd
        for (int64_t i = 0; i < width; i++)
            y[i] = fmaf((x[i] - mean) * scale, weight[i], bias[i]);
        cpu_store(&to, y);
        statistics[2 * row] = mean;
        statistics[2 * row + 1] = scale;
    }
}

/* A unit is one of the equal parts into which the rows are divided. */
CPU_VECTOR_KERNEL(cpu_row_norm_gradient)
{
    const int64_t width = tensor_columns(job->inputs), rows = tensor_rows(job->inputs);
    const int64_t parts = tensor_rows(&job->outputs[1]);
    float *staging = cpu_scratch(cpu);
    const float *weight = or_else(staging + 2 * width, cpu, &job->inputs[2], 1, width);
    const float *statistics = cpu_address(cpu, &job->inputs[3]);
    for (int64_t part = first; part < end; part++) {
        float *d_weight = cpu_row(cpu, &job->outputs[1], part).first;
        float *d_bias = cpu_row(cpu, &job->outputs[2], part).first;
        memset(d_weight, 0, (size_t)width * sizeof *d_weight);
        memset(d_bias, 0, (size_t)width * sizeof *d_bias);
        for (int64_t row = rows * part / parts; row < rows * (part + 1) / parts; row++) {
            cpu_span from[] = {cpu_row(cpu, job->inputs, row), cpu_row(cpu, &job->inputs[1], row)};
            cpu_span to = cpu_row(cpu, job->outputs, row);
            const float *g = cpu_load(staging, &from[0]), *x = cpu_load(staging + width, &from[1]);
            const float mean = statistics[2 * row], scale = statistics[2 * row + 1];
            float level = job->as.row_norm.centred ? row_dot(g, weight, width) / (float)width : 0;
            float tilt = 0, *dx = cpu_place(staging, &to);
            FOLD(tilt, FOLD_SUM, width, g[i] * weight[i] * (x[i] - mean));
            tilt *= scale / (float)width;
#pragma omp simd
            for (int64_t i = 0; i < width; i++) {
                float normal = (x[i] - mean) * scale, upstream = g[i];
                d_weight[i] = fmaf(upstream, normal, d_weight[i]);
                d_bias[i] += upstream;
                dx[i] = scale * (upstream * weight[i] - level - normal * tilt);
            }
            cpu_store(&to, dx);
        }
    }
}
