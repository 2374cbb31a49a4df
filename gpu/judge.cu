/* KERNEL_JUDGE, in one block: it has a few numbers for each thousand weights to add up. */
#include "launch.cuh"

namespace
{

constexpr int THREADS = 512;

struct judge_work {
    const float *lengths, *loss;
    const verdict_terms *terms;
    const uint32_t *former;
    verdict *reached;
    update_coefficients *coefficients;
    uint32_t *buffers;
    int64_t length_count, coefficient_count, buffer_count;
};

__global__ void judge(judge_work work)
{
    __shared__ double sums[THREADS];
    const int thread = (int)threadIdx.x;
    double squares = 0;
    for (int64_t i = thread; i < work.length_count; i += THREADS)
        squares += (double)work.lengths[i] * work.lengths[i];
    sums[thread] = squares;
    for (int half = THREADS / 2; half; half /= 2) {
        __syncthreads();
        if (thread < half)
            sums[thread] += sums[thread + half];
    }
    if (thread == 0)
        verdict_reach(work.reached, sums[0], *work.loss, work.terms);
    __syncthreads();
    const verdict reached = *work.reached;
    for (int64_t i = thread; i < work.coefficient_count; i += THREADS)
        verdict_apply(&work.coefficients[i], &reached);
    for (int64_t i = thread; reached.skipped && i < work.buffer_count; i += THREADS)
        work.buffers[i] = work.former[i];
}

backend_failure launch(void *, const device *gpu, const kernel *job, cudaStream_t stream)
{
    const tensor *in = job->inputs, *out = job->outputs;
    const judge_work work = {
        address_of<const float>(gpu, &in[JUDGE_LENGTHS]),
        address_of<const float>(gpu, &in[JUDGE_LOSS]),
        address_of<const verdict_terms>(gpu, &in[JUDGE_TERMS]),
        address_of<const uint32_t>(gpu, &in[JUDGE_FORMER_BUFFERS]),
        address_of<verdict>(gpu, &out[JUDGE_VERDICT]),
        address_of<update_coefficients>(gpu, &out[JUDGE_COEFFICIENTS]),
        address_of<uint32_t>(gpu, &out[JUDGE_BUFFERS]),
        shape_count(&in[JUDGE_LENGTHS].shape),
        tensor_rows(&out[JUDGE_COEFFICIENTS]),
        out[JUDGE_BUFFERS].type ? shape_count(&out[JUDGE_BUFFERS].shape) : 0,
    };
    return gpu_launch(judge, 1, THREADS, 0, stream, work);
}

} // namespace

const gpu_family gpu_judge = {nullptr, nullptr, nullptr, launch, nullptr};
