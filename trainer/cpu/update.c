/* The optimizer and the moving average on the CPU, in one pass over each weight. */
#include "cpu/cpu.h"

/* Inlined with a constant `averaged`, so that neither loop holds a branch. */
__attribute__((always_inline)) static inline void adam(const device *cpu, const kernel *job,
                                                       int64_t first, int64_t end, bool averaged)
{
    const float *gradient = cpu_address(cpu, &job->inputs[0]);
    const update_coefficients step = *(update_coefficients *)cpu_address(cpu, &job->inputs[1]);
    float *weight = cpu_address(cpu, &job->outputs[UPDATE_WEIGHT]);
    float *average = cpu_address(cpu, &job->outputs[UPDATE_AVERAGE]);
    float *mean = cpu_address(cpu, &job->outputs[UPDATE_FIRST_SLOT]);
    float *square = cpu_address(cpu, &job->outputs[UPDATE_FIRST_SLOT + 1]);
#pragma omp simd
    for (int64_t i = first; i < end; i++) {
        float updated = adam_update(weight[i], gradient[i], &mean[i], &square[i], &step.rule.adam);
        weight[i] = updated;
        if (averaged)
            average[i] = move_towards(average[i], updated, step.average_rate);
    }
}

CPU_VECTOR_LOOP void cpu_update(const device *cpu, const kernel *job, int64_t first, int64_t end)
{
    switch (job->rule) {
    case UPDATE_ADAM:
        if (job->outputs[UPDATE_AVERAGE].type)
            adam(cpu, job, first, end, true);
        else
            adam(cpu, job, first, end, false);
        break;
    }
}
