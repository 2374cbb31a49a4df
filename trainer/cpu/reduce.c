/* CPU loops that sum along rows or columns, always in the same order. */
#include "cpu/cpu.h"

CPU_VECTOR_LOOP void cpu_sum_rows(const device *cpu, const kernel *job, int64_t first, int64_t end)
{
    const float *row = cpu_address(cpu, &job->inputs[0]);
    float *sum = cpu_address(cpu, &job->outputs[0]);
    int64_t rows = tensor_rows(&job->inputs[0]), columns = tensor_columns(&job->inputs[0]);
    for (int64_t i = first; i < end; i++)
        sum[i] = 0;
    for (; rows > 0; rows--, row += columns) {
#pragma omp simd
        for (int64_t i = first; i < end; i++)
            sum[i] += row[i];
    }
    for (int64_t i = first; i < end; i++)
        sum[i] *= job->scale;
}

void cpu_softmax_loss(const device *cpu, const kernel *job, int64_t first, int64_t end)
{
    const float *logits = cpu_address(cpu, &job->inputs[0]);
    const int32_t *labels = cpu_address(cpu, &job->inputs[1]);
    float *losses = cpu_address(cpu, &job->outputs[0]);
    float *log_sums = cpu_address(cpu, &job->outputs[1]);
    int64_t classes = tensor_columns(&job->inputs[0]);
    for (int64_t i = first; i < end; i++) {
        const float *row = logits + i * classes;
        float largest = row[0], sum = 0;
        for (int64_t c = 1; c < classes; c++)
            largest = row[c] > largest ? row[c] : largest;
        for (int64_t c = 0; c < classes; c++)
            sum += expf(row[c] - largest);
        float excess = logf(sum);
        log_sums[i] = largest + excess;
        losses[i] = (largest - row[labels[i]]) + excess;
    }
}

void cpu_softmax_loss_gradient(const device *cpu, const kernel *job, int64_t first, int64_t end)
{
    const float *logits = cpu_address(cpu, &job->inputs[0]);
    const int32_t *labels = cpu_address(cpu, &job->inputs[1]);
    const float *log_sums = cpu_address(cpu, &job->inputs[2]);
    float scale = job->scale * *(float *)cpu_address(cpu, &job->inputs[3]);
    float *out = cpu_address(cpu, &job->outputs[0]);
    int64_t classes = tensor_columns(&job->inputs[0]);
    for (int64_t i = first; i < end; i++)
        for (int64_t c = 0; c < classes; c++)
            out[i * classes + c] =
                scale * softmax_loss_slope(logits[i * classes + c], log_sums[i], c == labels[i]);
}
