/* Copies and functions of one or two elements, between tensors of any strides and types. */
#include "backend/walk.h"
#include "kernels/packs.cuh"

#include <algorithm>

namespace
{

/* Packs run along `inner`, the result's closest dimension. A thread's number is made of one digit
 * for each of `axes`, of which number `packed` counts those packs. */
struct walk {
    array operands[WALKED];
    walk_axis inner, axes[MAX_RANK];
    int64_t threads;
    int rank, packed;
    float scale, shift;
    int64_t function;
};

#define POINTWISE_CASE(name, formula)                                                              \
    case name:                                                                                     \
        EACH_OF_PACK (i) {                                                                         \
            [[maybe_unused]] const float a = left.at[i], b = right.at[i];                          \
            left.at[i] = (formula);                                                                \
        }                                                                                          \
        break;

DEVICE_FUNCTION void apply(pointwise function, pack &left, const pack &right, float s, float t)
{
    switch (function) {
        POINTWISE_FUNCTIONS(POINTWISE_CASE)
    case POINTWISE_NONE:
        break;
    }
}

__global__ void __launch_bounds__(BLOCK_THREADS, 5) map(const __grid_constant__ walk work)
{
    int64_t rest = thread_number(), starts[WALKED] = {};
    if (rest >= work.threads)
        return;
    int count = 0;
    for (int i = 0; i < work.rank; i++) {
        const int64_t digit = i + 1 < work.rank ? take_digit(rest, work.axes[i].size) : rest;
#pragma unroll
        for (int n = 0; n < WALKED; n++)
            starts[n] += digit * work.axes[i].strides[n];
        count = i == work.packed ? pack_count(digit * PACK, work.inner.size) : count;
    }
    const array &left = work.operands[WALK_LEFT], &right = work.operands[WALK_RIGHT];
    const int64_t *steps = work.inner.strides;
    const raw_pack raw_left = fetch(left, starts[WALK_LEFT], count, steps[WALK_LEFT]);
    const raw_pack raw_right =
        fetch(right, starts[WALK_RIGHT], right.first ? count : 0, steps[WALK_RIGHT]);
    pack values = decode(raw_left, left);
    const pack others = right.first ? decode(raw_right, right) : values;
    apply((pointwise)work.function, values, others, work.scale, work.shift);
    store(work.operands[WALK_RESULT], starts[WALK_RESULT], count, values, steps[WALK_RESULT]);
}

void divide_into_packs(walk &work)
{
    work.inner = work.axes[0];
    work.axes[0].size = divide_up(work.inner.size, PACK);
    for (int64_t &stride : work.axes[0].strides)
        stride *= PACK;
    /* In a transposition, neighbouring threads read neighbouring elements, and each then writes a
     * whole pack. */
    for (int i = 1; i < work.rank && !work.packed && work.inner.strides[WALK_LEFT] > 1; i++)
        work.packed = work.axes[i].strides[WALK_LEFT] == 1 ? i : 0;
    std::rotate(work.axes, work.axes + work.packed, work.axes + work.packed + 1);
    work.packed = work.packed != 0;
    work.threads = 1;
    for (int i = 0; i < work.rank; i++)
        work.threads *= work.axes[i].size;
}

backend_failure launch(void *, const device *gpu, const kernel *job, cudaStream_t stream)
{
    const bool binary = job->inputs[1].type != ELEMENT_NONE;
    const tensor *const operands[WALKED] = {job->outputs, job->inputs, &job->inputs[binary]};
    walk work = {
        {array_of(gpu, job->outputs), array_of(gpu, job->inputs), array_of(gpu, &job->inputs[1])}};
    work.rank = walk_axes(work.axes, operands);
    divide_into_packs(work);
    work.function = job->function;
    work.scale = job->scale;
    work.shift = job->shift;
    return launch_threads(map, work.threads, stream, work);
}

} // namespace

const gpu_family gpu_pointwise = {nullptr, nullptr, nullptr, launch};
