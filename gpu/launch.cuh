/* The one way to start a kernel. It is plain C++, so the tests can also build it for the host. */
#ifndef GPU_LAUNCH_CUH
#define GPU_LAUNCH_CUH

#include "gpu.h"

#include <cuda_runtime.h>

/* Within a kernel, names the `shared_bytes` of its launch, which start on 16 bytes. */
#ifndef GPU_DYNAMIC_SHARED
#define GPU_DYNAMIC_SHARED(type, name)                                                             \
    extern __shared__ __align__(16) unsigned char gpu_dynamic_shared[];                            \
    type *const name = reinterpret_cast<type *>(gpu_dynamic_shared)
#endif

/* What a block may have, static and dynamic together, without asking for more. */
constexpr size_t GPU_USUAL_SHARED_LIMIT = 48 << 10;

template <typename Element> Element *address_of(const device *gpu, const tensor *of)
{
    return static_cast<Element *>(gpu_address(gpu, of));
}

template <typename... Parameters, typename... Arguments>
backend_failure gpu_launch(void (*function)(Parameters...), dim3 grid, dim3 block,
                           size_t shared_bytes, cudaStream_t stream, Arguments... arguments)
{
    if (shared_bytes > GPU_USUAL_SHARED_LIMIT / 2) {
        /* The limit belongs to the function, and an earlier launch may need more than this one. */
        cudaFuncAttributes known;
        GPU_TRY(gpu_failure(cudaFuncGetAttributes(&known, function)));
        if (shared_bytes > (size_t)known.maxDynamicSharedSizeBytes)
            GPU_TRY(gpu_failure(cudaFuncSetAttribute(
                function, cudaFuncAttributeMaxDynamicSharedMemorySize, (int)shared_bytes)));
    }
    cudaLaunchConfig_t config = {};
    config.gridDim = grid;
    config.blockDim = block;
    config.dynamicSmemBytes = shared_bytes;
    config.stream = stream;
    return gpu_failure(cudaLaunchKernelEx(&config, function, arguments...));
}

#endif
