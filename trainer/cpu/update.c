/* Optimizers, the moving average and gradient norms on the CPU, in one pass over each weight. */
#include "cpu/cpu.h"

#include <math.h>
#include <string.h>

enum { LANES = 16 };

/* Only those that are kept are followed. */
static inline void *slot_at(const device *cpu, const kernel *job, int slot)
{
    return cpu->block + job->outputs[UPDATE_FIRST_SLOT + slot].offset;
}

/* Inlined with a constant rule and set of slots, so that the loop holds no branch. */
__attribute__((always_inline)) static inline void update(const device *cpu, const kernel *job,
                                                         int64_t first, int64_t end,
                                                         update_rule rule, unsigned kept)
{
    const float *gradients = cpu_address(cpu, &job->inputs[0]);
    const update_coefficients step = *(update_coefficients *)cpu_address(cpu, &job->inputs[1]);
    float *weights = cpu_address(cpu, &job->outputs[UPDATE_WEIGHT]);
    float *averages = cpu_address(cpu, &job->outputs[UPDATE_AVERAGE]);
    const update_slots slots = {kept, slot_at(cpu, job, 0), slot_at(cpu, job, 1),
                                slot_at(cpu, job, 2)};
    if (averages) {
#pragma omp simd
        for (int64_t i = first; i < end; i++) {
            float updated = weights[i] =
                update_weight(rule, weights[i], gradients[i], &slots, i, &step);
            averages[i] = move_towards(averages[i], updated, step.average_rate);
        }
    } else {
#pragma omp simd
        for (int64_t i = first; i < end; i++)
            weights[i] = update_weight(rule, weights[i], gradients[i], &slots, i, &step);
    }
}

/* The compiler drops the loops for sets of slots that a rule never has. */
#define WITH_SLOTS(id, always, optional, set)                                                      \
    if (((set) & ~(optional)) == (always) && job->rule == (id) && kept == (set))                   \
        update(cpu, job, first, end, id, set);
#define WITH_EACH_SET(id, name, always, optional)                                                  \
    WITH_SLOTS(id, always, optional, 0)                                                            \
    WITH_SLOTS(id, always, optional, 1)                                                            \
    WITH_SLOTS(id, always, optional, 2)                                                            \
    WITH_SLOTS(id, always, optional, 3)                                                            \
    WITH_SLOTS(id, always, optional, 4)                                                            \
    WITH_SLOTS(id, always, optional, 5)                                                            \
    WITH_SLOTS(id, always, optional, 6)                                                            \
    WITH_SLOTS(id, always, optional, 7)
_Static_assert(SLOT_SETS == 8, "WITH_EACH_SET lists them all");

CPU_VECTOR_KERNEL(cpu_update)
{
    if (((const update_coefficients *)cpu_address(cpu, &job->inputs[1]))->skipped)
        return;
    unsigned kept = 0;
    for (int slot = 0; slot < MAX_SLOTS; slot++)
        kept |= job->outputs[UPDATE_FIRST_SLOT + slot].type ? 1U << slot : 0;
    UPDATE_RULES(WITH_EACH_SET)
}

/* In double, where the square of a finite float cannot overflow. */
CPU_VECTOR_KERNEL(cpu_row_lengths)
{
    const float *x = cpu_address(cpu, &job->inputs[0]);
    float *lengths = cpu_address(cpu, &job->outputs[0]);
    int64_t columns = tensor_columns(&job->inputs[0]);
    for (int64_t row = first; row < end; row++) {
        double sums[LANES] = {0}, total = 0;
        for (const float *at = x + row * columns; at < x + (row + 1) * columns; at += LANES)
            for (int lane = 0; lane < LANES; lane++)
                sums[lane] += (double)at[lane] * at[lane];
        for (int lane = 0; lane < LANES; lane++)
            total += sums[lane];
        lengths[row] = (float)sqrt(total);
    }
}

static dnnl_status_t judge(void *state, const device *cpu, const kernel *job)
{
    (void)state;
    const tensor *in = job->inputs, *out = job->outputs;
    const float *lengths = cpu_address(cpu, &in[JUDGE_LENGTHS]);
    const float *loss = cpu_address(cpu, &in[JUDGE_LOSS]);
    verdict *reached = cpu_address(cpu, &out[JUDGE_VERDICT]);
    update_coefficients *coefficients = cpu_address(cpu, &out[JUDGE_COEFFICIENTS]);
    double squares = 0;
    for (int64_t i = 0, count = shape_count(&in[JUDGE_LENGTHS].shape); i < count; i++)
        squares += (double)lengths[i] * lengths[i];
    verdict_reach(reached, squares, *loss, cpu_address(cpu, &in[JUDGE_TERMS]));
    for (int64_t i = 0; i < tensor_rows(&out[JUDGE_COEFFICIENTS]); i++)
        verdict_apply(&coefficients[i], reached);
    if (reached->skipped && out[JUDGE_BUFFERS].type)
        memcpy(cpu->block + out[JUDGE_BUFFERS].offset, cpu->block + in[JUDGE_FORMER_BUFFERS].offset,
               tensor_size(&out[JUDGE_BUFFERS]));
    return dnnl_success;
}

const cpu_task cpu_judge = {.run = judge};
