/* CPU loops in which each result depends on one element of each operand. */
#include "cpu/cpu.h"

void cpu_fill(const device *cpu, const kernel *job, int64_t first, int64_t end)
{
    float *out = cpu_address(cpu, &job->outputs[0]);
    for (int64_t i = first; i < end; i++)
        out[i] = job->shift;
}

CPU_VECTOR_LOOP void cpu_widen(const device *cpu, const kernel *job, int64_t first, int64_t end)
{
    const uint8_t *bytes = cpu_address(cpu, &job->inputs[0]);
    float *out = cpu_address(cpu, &job->outputs[0]);
    float scale = job->scale, shift = job->shift;
#pragma omp simd
    for (int64_t i = first; i < end; i++)
        out[i] = (float)bytes[i] * scale + shift;
}

#define POINTWISE_LOOP(name, formula)                                                              \
    case name:                                                                                     \
        _Pragma("omp simd") for (int64_t i = first; i < end; i++)                                  \
        {                                                                                          \
            float a = left[i], b = right[i];                                                       \
            (void)b;                                                                               \
            out[i] = (formula);                                                                    \
        }                                                                                          \
        break;

CPU_VECTOR_LOOP void cpu_pointwise(const device *cpu, const kernel *job, int64_t first, int64_t end)
{
    const float *left = cpu_address(cpu, &job->inputs[0]);
    const float *right = job->inputs[1].type ? cpu_address(cpu, &job->inputs[1]) : left;
    float *out = cpu_address(cpu, &job->outputs[0]);
    switch (job->function) {
        POINTWISE_FUNCTIONS(POINTWISE_LOOP) /* NOLINT(bugprone-branch-clone): formulas differ */
    case POINTWISE_NONE:
        break;
    }
}
