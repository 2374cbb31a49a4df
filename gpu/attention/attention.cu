/* Chooses how attention is computed, and brings operands into the form that either way needs. */
#include "attention/heads.cuh"

namespace
{

__global__ void __launch_bounds__(BLOCK_THREADS)
    copy_heads(const __grid_constant__ head_copies copies, int64_t heads)
{
    const by_head &to = copies.all[blockIdx.y].to, &from = copies.all[blockIdx.y].from;
    int64_t head = thread_number();
    const int64_t column = take_digit(head, divide_up(to.width, PACK)) * PACK;
    const int64_t row = take_digit(head, to.length);
    if (head >= heads)
        return;
    const pack values = load(from.elements, head_start(from, head) + row * from.strides[2] + column,
                             pack_count(column, from.width));
    store(to.elements, head_start(to, head) + row * to.strides[2] + column,
          pack_count(column, to.width), values);
}

const gpu_family *way_of(const device *gpu, const kernel *job)
{
    return fused_attention.supports(gpu, job) ? &fused_attention : &unfused_attention;
}

backend_failure workspace_size(size_t *out, device *gpu, const kernel *job)
{
    return way_of(gpu, job)->workspace_size(out, gpu, job);
}

backend_failure prepare(void **state, device *gpu, const kernel *job)
{
    return way_of(gpu, job)->prepare ? way_of(gpu, job)->prepare(state, gpu, job) : nullptr;
}

backend_failure launch(void *state, const device *gpu, const kernel *job, cudaStream_t stream)
{
    return way_of(gpu, job)->launch(state, gpu, job, stream);
}

/* Only the unfused way has a state. */
void release(void *state)
{
    unfused_attention.release(state);
}

} // namespace

backend_failure launch_head_copies(const head_copies &copies, int64_t heads, cudaStream_t stream)
{
    int64_t packs = 0;
    for (int i = 0; i < copies.count; i++)
        packs = larger(packs, copies.all[i].to.length * divide_up(copies.all[i].to.width, PACK));
    const dim3 grid((unsigned)divide_up(heads * packs, BLOCK_THREADS), (unsigned)copies.count);
    return packs ? gpu_launch(copy_heads, grid, BLOCK_THREADS, 0, stream, copies, heads) : nullptr;
}

tensor staged_like(const tensor *like, element type, int64_t width, size_t offset)
{
    tensor staged = {type, 0, like->shape, offset};
    staged.shape.sizes[3] = width;
    return staged;
}

const gpu_family gpu_attention = {nullptr, workspace_size, prepare, launch, release};
