/* The CUDA device, and how a family of kernels plugs into it. Compiles as C and as C++. */
#ifndef GPU_GPU_H
#define GPU_GPU_H

#include "backend/backend.h"

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { GPU_WORKSPACE_ALIGNMENT = 256, GPU_LANES = 8 };
/* The inputs that hold a convolution's weight and bias. The first is also a product's bias. */
enum { GPU_FIRST_PACKED = IMAGE_WEIGHT, GPU_LAST_PACKED = IMAGE_BIAS };

/* Returns a failed call's cause from the calling function. */
#define GPU_TRY(call)                                                                              \
    do {                                                                                           \
        backend_failure tried = (call);                                                            \
        if (tried)                                                                                 \
            return tried;                                                                          \
    } while (0)

#define GPU_NO_HOST_MEMORY "out of host memory"

struct device {
    int ordinal;
    int capability; /* 80 for sm_80 */
    int multiprocessors;
    bool tf32;   /* whether fp32 convolutions may round their inputs to TF32, as PyTorch's do */
    char *block; /* device memory, which the host never follows; NULL until reserved */
    cudaStream_t stream; /* runs and copies are ordered on it */
    /* Graphs are captured on these. They last, as the libraries remember a stream they have used.
     */
    cudaStream_t lanes[GPU_LANES];
    struct cublasLtContext *blas;
    struct gpu_convolver *convolver; /* NULL until there is a convolution */
    struct gpu_slow_work *slow;      /* what the libraries have declined */
    struct gpu_transfers *transfers;
    struct gpu_links *links; /* NULL for a process alone */
};

static inline backend_failure gpu_failure(cudaError_t status)
{
    return status == cudaSuccess ? NULL : cudaGetErrorString(status);
}

/* The current device belongs to a thread, and a library's caller may have several of both. */
static inline backend_failure gpu_select(const device *gpu)
{
    return gpu_failure(cudaSetDevice(gpu->ordinal));
}

/* NULL for an absent operand. A buffer starts on TENSOR_ALIGNMENT, but a view anywhere in it. */
static inline void *gpu_address(const device *gpu, const tensor *of)
{
    return of->type == ELEMENT_NONE ? NULL : gpu->block + of->offset;
}

/* As many bytes as the family asked for, which hold nothing known when its launch starts. */
static inline size_t gpu_workspace_offset(const kernel *job)
{
    return align_up(job->workspace.offset, GPU_WORKSPACE_ALIGNMENT);
}

static inline void *gpu_workspace(const device *gpu, const kernel *job)
{
    return job->workspace.type == ELEMENT_NONE ? NULL : gpu->block + gpu_workspace_offset(job);
}

/* How some kinds of kernel run. Only `launch` is required. */
typedef struct {
    /* Asked about fusions. A kernel that an op emits unfused must always run. */
    bool (*supports)(const device *gpu, const kernel *job);
    /* Asked before planning, so offsets are still within buffers and nothing has an address. */
    backend_failure (*workspace_size)(size_t *out, device *gpu, const kernel *job);
    /* Makes every choice and host allocation. It leaves the block alone, and allocates no device
     * memory. `job` outlives the state. */
    backend_failure (*prepare)(void **state, device *gpu, const kernel *job);
    /* Called once, while `stream` is being captured into the graph that every run replays. So it
     * only enqueues on `stream`: it never waits, allocates on the device or copies from the host.
     */
    backend_failure (*launch)(void *state, const device *gpu, const kernel *job,
                              cudaStream_t stream);
    /* Called on any state that `prepare` left, even after a failure. */
    void (*release)(void *state);
    /* Brings the packed inputs into the workspace, and reads no other, so it need not wait for
     * them. Called before `launch` and under its rules, if there is a workspace and such an input.
     */
    backend_failure (*pack)(void *state, const device *gpu, const kernel *job, cudaStream_t stream);
    /* Kernels that share no memory may run side by side, unless both are of such a family. */
    bool one_at_a_time;
} gpu_family;

/* NULL for a kind that has none. */
const gpu_family *gpu_family_of(kernel_kind kind);

/* Records that a slow kernel of ours stands in for a library. `format` names the work. */
void gpu_note_slow(const device *gpu, const char *library, double multiplications,
                   const char *format, ...) __attribute__((format(printf, 4, 5)));

/* KERNEL_MATMUL and KERNEL_BATCH_MATMUL. Another family may call it with a kernel of its own
 * making, which has no bias, and whose operands and workspace lie anywhere in the block. */
extern const gpu_family gpu_products;
extern const gpu_family gpu_judge;

/* Between ranks. A device leaves only once its graphs are released. */
extern const gpu_family gpu_all_reduce, gpu_await_sum;
backend_failure gpu_join(device *gpu, const peers *team);
void gpu_leave(device *gpu);

#ifdef __cplusplus
}
#endif

#endif
