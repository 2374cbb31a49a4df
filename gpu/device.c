/* The plug-in's table: opening a GPU, and its one allocation. */
#include "backend_build.h"
#include "graph.h"
#include "kernels/kernels.h"
#include "transfers.h"

#include <cublasLt.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OLDEST_CAPABILITY = 80 };

/* What graphs and the libraries' own code may yet need, once the block is allocated. */
static const size_t headroom = (size_t)1 << 30;

/* It outlives a device that could not be opened. */
static _Thread_local char explanation[320];

#define EXPLAIN(...) (snprintf(explanation, sizeof explanation, __VA_ARGS__), explanation)

static backend_failure find(int *ordinal, int local_rank)
{
    int count = 0, driver = 0;
    cudaError_t status = cudaGetDeviceCount(&count);
    if (status == cudaErrorInsufficientDriver || status == cudaErrorStubLibrary) {
        if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0)
            return "no NVIDIA driver is installed; install one, or use --device cpu";
        return EXPLAIN("the NVIDIA driver is for CUDA %d.%d; install one for CUDA %d or later",
                       driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
    }
    if (status == cudaErrorNoDevice || (status == cudaSuccess && count == 0))
        return "no GPU is visible; check nvidia-smi and CUDA_VISIBLE_DEVICES, or use --device cpu";
    if (status != cudaSuccess)
        return EXPLAIN("%s; check nvidia-smi, or use --device cpu", gpu_failure(status));
    if (*ordinal == ANY_ORDINAL)
        *ordinal = local_rank % count;
    if (*ordinal >= count)
        return EXPLAIN("there is no GPU %d, and the last is cuda:%d; choose another", *ordinal,
                       count - 1);
    return NULL;
}

static backend_failure ask(int *out, const device *gpu, enum cudaDeviceAttr attribute)
{
    return gpu_failure(cudaDeviceGetAttribute(out, attribute, gpu->ordinal));
}

static backend_failure describe(device *gpu)
{
    int major, minor;
    GPU_TRY(ask(&major, gpu, cudaDevAttrComputeCapabilityMajor));
    GPU_TRY(ask(&minor, gpu, cudaDevAttrComputeCapabilityMinor));
    GPU_TRY(ask(&gpu->multiprocessors, gpu, cudaDevAttrMultiProcessorCount));
    gpu->capability = 10 * major + minor;
    if (gpu->capability < OLDEST_CAPABILITY)
        return EXPLAIN("its compute capability is %d.%d; use a GPU of 8.0 (Ampere) or later", major,
                       minor);
    /* NVIDIA's own switch, which cuDNN obeys too. */
    const char *tf32 = getenv("NVIDIA_TF32_OVERRIDE");
    gpu->tf32 = !tf32 || strcmp(tf32, "0") != 0;
    return NULL;
}

struct gpu_slow_work {
    size_t count;
    double largest; /* in multiplications */
    const char *library;
    char work[128];
};

void gpu_note_slow(const device *gpu, const char *library, double multiplications,
                   const char *format, ...)
{
    struct gpu_slow_work *slow = gpu->slow;
    if (slow->count++ > 0 && multiplications <= slow->largest)
        return;
    slow->largest = multiplications;
    slow->library = library;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(slow->work, sizeof slow->work, format, arguments);
    va_end(arguments);
}

static const char *slowdown(const device *gpu)
{
    const struct gpu_slow_work *slow = gpu->slow;
    if (slow->count == 0)
        return NULL;
    return EXPLAIN(
        "%s has nothing deterministic for %s, so a much slower kernel runs it (the largest of "
        "%zu); try a newer %s, another --precision, or sizes that are multiples of 8",
        slow->library, slow->work, slow->count, slow->library);
}

static backend_failure start(device *gpu)
{
    if (!(gpu->slow = calloc(1, sizeof *gpu->slow)))
        return GPU_NO_HOST_MEMORY;
    GPU_TRY(describe(gpu));
    backend_failure failure = gpu_select(gpu);
    if (failure)
        return EXPLAIN("%s; see with nvidia-smi what else uses the GPU", failure);
    GPU_TRY(gpu_failure(cudaStreamCreateWithFlags(&gpu->stream, cudaStreamNonBlocking)));
    for (int i = 0; i < GPU_LANES; i++)
        GPU_TRY(gpu_failure(cudaStreamCreateWithFlags(&gpu->lanes[i], cudaStreamNonBlocking)));
    cublasStatus_t status = cublasLtCreate(&gpu->blas);
    return status ? cublasLtGetStatusString(status) : NULL;
}

static void close_gpu(device *gpu)
{
    if (gpu->stream) {
        /* A GPU that has failed still has host memory to free, but could keep NCCL waiting. */
        const bool works = !gpu_select(gpu);
        cudaStreamSynchronize(gpu->stream);
        if (works)
            gpu_leave(gpu);
        gpu_transfers_close(gpu);
        gpu_convolver_close(gpu);
        if (gpu->blas)
            cublasLtDestroy(gpu->blas);
        cudaFree(gpu->block);
        for (int i = 0; i < GPU_LANES && gpu->lanes[i]; i++)
            cudaStreamDestroy(gpu->lanes[i]);
        cudaStreamDestroy(gpu->stream);
    }
    free(gpu->slow);
    free(gpu);
}

static backend_failure open_gpu(device **out, int ordinal, int local_rank)
{
    GPU_TRY(find(&ordinal, local_rank));
    device *gpu = calloc(1, sizeof *gpu);
    if (!gpu)
        return GPU_NO_HOST_MEMORY;
    gpu->ordinal = ordinal;
    backend_failure failure = start(gpu);
    if (failure)
        close_gpu(gpu);
    else
        *out = gpu;
    return failure;
}

static bool supports_precision(const device *gpu, precision wanted)
{
    (void)gpu;
    return wanted == PRECISION_FP32 || wanted == PRECISION_BF16 || wanted == PRECISION_FP16;
}

static bool supports_kernel(const device *gpu, const kernel *job)
{
    const gpu_family *family = gpu_family_of(job->kind);
    return family && (!family->supports || family->supports(gpu, job));
}

static backend_failure workspace_size(size_t *out, device *gpu, const kernel *job)
{
    const gpu_family *family = gpu_family_of(job->kind);
    *out = 0;
    if (!family)
        return EXPLAIN("it has no kernel of kind %d; use --device cpu", (int)job->kind);
    GPU_TRY(gpu_select(gpu));
    if (family->workspace_size)
        GPU_TRY(family->workspace_size(out, gpu, job));
    *out += *out ? GPU_WORKSPACE_ALIGNMENT : 0;
    return NULL;
}

/* The allocation is the block, then where inputs arrive, then a snapshot if there is room. */
static backend_failure reserve(device *gpu, size_t size, size_t snapshot_size)
{
    size_t available, total;
    GPU_TRY(gpu_select(gpu));
    GPU_TRY(gpu_failure(cudaMemGetInfo(&available, &total)));
    size = align_up(size + 1, GPU_WORKSPACE_ALIGNMENT);
    size_t needed = size + gpu_staging_size(size);
    if (needed + snapshot_size + headroom > available)
        snapshot_size = 0;
    void *memory = NULL;
    cudaError_t status = cudaMalloc(&memory, needed + snapshot_size);
    if (status == cudaErrorMemoryAllocation) {
        cudaGetLastError();
        return EXPLAIN("only %zu of the GPU's %zu MiB are free", available >> 20, total >> 20);
    }
    GPU_TRY(gpu_failure(status));
    gpu->block = memory;
    return gpu_transfers_open(gpu, size, snapshot_size);
}

static const backend table = {
    .name = "cuda",
    .open = open_gpu,
    .close = close_gpu,
    .join = gpu_join,
    .supports_precision = supports_precision,
    .supports_kernel = supports_kernel,
    .workspace_size = workspace_size,
    .reserve = reserve,
    .write = gpu_write,
    .read = gpu_read,
    .compile = gpu_compile,
    .run = gpu_run,
    .release = gpu_release,
    .slowdown = slowdown,
    .read_later = gpu_read_later,
    .await = gpu_await,
    .hold = gpu_hold,
    .read_held = gpu_read_held,
};

__attribute__((visibility("default")))
const backend_plugin ckpt_cuda_plugin = {BACKEND_BUILD, &table};
