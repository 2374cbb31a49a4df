/* Optimizers, the moving average and gradient norms, in one pass over each weight. */
#include "kernels/teams.cuh"

namespace
{

/* All is fp32, so a thread takes 16 bytes of each array and a warp's stores leave no gaps. */
constexpr int QUAD = 4;

struct alignas(16) quad {
    float at[QUAD];
};

struct step {
    const float *gradients;
    const update_coefficients *coefficients;
    float *weights, *averages, *slots[MAX_SLOTS];
    int64_t count;
    update_rule rule;
    unsigned kept;
};

DEVICE_FUNCTION quad load_quad(const float *from, int64_t at, int count)
{
    quad values = {};
    if (!from)
        return values;
    if (count == QUAD && is_aligned(from))
        return *reinterpret_cast<const quad *>(from + at);
#pragma unroll
    for (int i = 0; i < QUAD; i++)
        values.at[i] = i < count ? from[at + i] : 0;
    return values;
}

DEVICE_FUNCTION void store_quad(float *to, int64_t at, int count, const quad &values)
{
    if (to && count == QUAD && is_aligned(to)) {
        *reinterpret_cast<quad *>(to + at) = values;
    } else if (to) {
#pragma unroll
        for (int i = 0; i < QUAD; i++)
            if (i < count)
                to[at + i] = values.at[i];
    }
}

__global__ void __launch_bounds__(BLOCK_THREADS) update(const step work)
{
    const int64_t at = thread_number() * QUAD;
    if (at >= work.count)
        return;
    const int count = (int)smaller(QUAD, work.count - at);
    const update_coefficients coefficients = *work.coefficients;
    if (coefficients.skipped)
        return;
    const quad gradients = load_quad(work.gradients, at, count);
    quad weights = load_quad(work.weights, at, count);
    quad averages = load_quad(work.averages, at, count), held[MAX_SLOTS];
#pragma unroll
    for (int slot = 0; slot < MAX_SLOTS; slot++)
        held[slot] = load_quad(work.slots[slot], at, count);
    const update_slots slots = {work.kept, held[0].at, held[1].at, held[2].at};
#pragma unroll
    for (int i = 0; i < QUAD; i++) {
        weights.at[i] =
            update_weight(work.rule, weights.at[i], gradients.at[i], &slots, i, &coefficients);
        averages.at[i] = move_towards(averages.at[i], weights.at[i], coefficients.average_rate);
    }
    store_quad(work.weights, at, count, weights);
    store_quad(work.averages, at, count, averages);
#pragma unroll
    for (int slot = 0; slot < MAX_SLOTS; slot++)
        store_quad(work.slots[slot], at, count, held[slot]);
}

backend_failure launch_update(void *, const device *gpu, const kernel *job, cudaStream_t stream)
{
    step work = {address_of<float>(gpu, &job->inputs[0]),
                 address_of<update_coefficients>(gpu, &job->inputs[1]),
                 address_of<float>(gpu, &job->outputs[UPDATE_WEIGHT]),
                 address_of<float>(gpu, &job->outputs[UPDATE_AVERAGE])};
    for (int slot = 0; slot < MAX_SLOTS; slot++) {
        work.slots[slot] = address_of<float>(gpu, &job->outputs[UPDATE_FIRST_SLOT + slot]);
        work.kept |= work.slots[slot] ? 1U << slot : 0;
    }
    work.count = shape_count(&job->outputs[UPDATE_WEIGHT].shape);
    work.rule = job->rule;
    return launch_threads(update, divide_up(work.count, QUAD), stream, work);
}

struct measurement {
    row_layout layout;
    const float *values;
    float *lengths;
};

/* In double, where the square of a finite float cannot overflow. */
__global__ void __launch_bounds__(MAX_TEAM) measure_rows(const measurement work)
{
    const team us = team_of(work.layout);
    double squares = 0;
    for_packs(us, [&](int64_t column, int count) {
        const pack x = load(floats_at(work.values), us.start + column, count);
        EACH_OF_PACK (i)
            squares = fma((double)x.at[i], (double)x.at[i], squares);
    });
    squares = team_sum(us, squares);
    if (us.leads)
        work.lengths[us.row] = (float)sqrt(squares);
}

backend_failure launch_lengths(void *, const device *gpu, const kernel *job, cudaStream_t stream)
{
    const measurement work = {
        layout_of(tensor_rows(job->inputs), tensor_columns(job->inputs), 4 * PACK),
        address_of<float>(gpu, job->inputs), address_of<float>(gpu, job->outputs)};
    return launch_teams(measure_rows, work.layout, stream, work);
}

} // namespace

const gpu_family gpu_update = {nullptr, nullptr, nullptr, launch_update};
const gpu_family gpu_row_lengths = {nullptr, nullptr, nullptr, launch_lengths};
