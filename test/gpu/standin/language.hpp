/* CUDA's additions to C++, for the host. translate.py puts this before each .cu file, and rewrites
 * what macros cannot express. Floating-point atomics are left out, as their sums vary. */
#ifndef TEST_GPU_STANDIN_LANGUAGE_HPP
#define TEST_GPU_STANDIN_LANGUAGE_HPP

#include "maths/elementary.h"
#include "threads.hpp"

#include <cuda_runtime.h>

#include <math.h>
#include <string.h>
#include <type_traits>
#include <utility>

#undef __shared__
#undef __launch_bounds__
#undef __grid_constant__
#define __grid_constant__

constexpr int warpSize = standin::WARP_LANES;

namespace standin
{

template <typename Declaration> Declaration &shared()
{
    static shared_variable variable;
    return *static_cast<Declaration *>(
        shared_memory(variable, sizeof(Declaration), alignof(Declaration)));
}

/* ---- Launching ---- */

template <size_t Position, typename Type> struct argument {
    std::remove_cv_t<Type> value;
};

template <typename Positions, typename... Parameters> struct invocation;

template <size_t... Positions, typename... Parameters>
struct invocation<std::index_sequence<Positions...>, Parameters...>
    : argument<sizeof...(Positions), void (*)(Parameters...)>, argument<Positions, Parameters>... {
    static void invoke(const void *frozen)
    {
        const invocation &self = *static_cast<const invocation *>(frozen);
        self.argument<sizeof...(Positions), void (*)(Parameters...)>::value(
            self.argument<Positions, Parameters>::value...);
    }
};

template <typename Type> struct exactly {
    using type = Type;
};

template <typename... Parameters>
cudaError_t launch(const launch_shape &shape, void (*kernel)(Parameters...),
                   typename exactly<Parameters>::type... arguments)
{
    invocation<std::index_sequence_for<Parameters...>, Parameters...> packed{{kernel},
                                                                             {arguments}...};
#if __has_builtin(__builtin_clear_padding)
    __builtin_clear_padding(&packed);
#endif
    return launch(shape, reinterpret_cast<const void *>(kernel), packed.invoke, &packed,
                  sizeof packed);
}

template <typename... Parameters, typename... Arguments>
cudaError_t launch_configured(const cudaLaunchConfig_t *config, void (*kernel)(Parameters...),
                              const Arguments &...arguments)
{
    launch_shape shape = {config->gridDim, config->blockDim, config->dynamicSmemBytes,
                          config->stream};
    return config->numAttrs ? cudaErrorNotSupported : launch(shape, kernel, arguments...);
}

/* `kernel<<<shape>>>(arguments)` becomes `kernel->*chevrons(shape)(arguments)`. */
template <typename Launcher> struct pending_launch : Launcher {
};

inline auto chevrons(dim3 grid, dim3 block, size_t shared = 0, cudaStream_t stream = nullptr)
{
    return [=](const auto &...arguments) {
        auto launcher = [=](auto kernel) {
            launch({grid, block, shared, stream}, kernel, arguments...);
        };
        return pending_launch<decltype(launcher)>{launcher};
    };
}

template <typename Launcher, typename... Parameters>
void operator->*(void (*kernel)(Parameters...), const pending_launch<Launcher> &pending)
{
    pending(kernel);
}

/* ---- Within a kernel ---- */

template <typename Value> Value shuffle(unsigned mask, Value value, int source)
{
    static_assert(std::is_arithmetic_v<Value> && sizeof value <= sizeof(uint64_t));
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof value);
    bits = warp_exchange(warp_operation::shuffle, mask, bits, source);
    memcpy(&value, &bits, sizeof value);
    return value;
}

} // namespace standin

/* cuda_runtime.h offers these forms to nvcc alone. */
template <typename Kernel>
cudaError_t cudaFuncSetAttribute(Kernel *kernel, cudaFuncAttribute attribute, int value)
{
    return cudaFuncSetAttribute(reinterpret_cast<const void *>(kernel), attribute, value);
}

template <typename Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *out, Kernel *kernel)
{
    return cudaFuncGetAttributes(out, reinterpret_cast<const void *>(kernel));
}

#define cudaLaunchKernelEx standin::launch_configured
#define __syncthreads() ((void)standin::block_barrier(__FILE__, __LINE__, false))
#define __syncthreads_count(vote) standin::block_barrier(__FILE__, __LINE__, vote)
#define __syncthreads_or(vote) int(__syncthreads_count(vote) != 0)

inline void __syncwarp(unsigned mask = ~0u)
{
    standin::warp_exchange(standin::warp_operation::barrier, mask, 0, 0);
}

inline unsigned __ballot_sync(unsigned mask, int vote)
{
    return standin::warp_exchange(standin::warp_operation::ballot, mask, vote != 0, 0);
}

inline int __any_sync(unsigned mask, int vote)
{
    return __ballot_sync(mask, vote) != 0;
}

inline int __all_sync(unsigned mask, int vote)
{
    return __ballot_sync(mask, !vote) == 0;
}

template <typename T> T __shfl_sync(unsigned mask, T value, int source, int width = warpSize)
{
    return standin::shuffle(mask, value, (standin::lane() & -width) | (source & (width - 1)));
}

template <typename T> T __shfl_up_sync(unsigned mask, T value, unsigned by, int width = warpSize)
{
    int lane = standin::lane();
    return standin::shuffle(mask, value, unsigned(lane % width) >= by ? lane - by : lane);
}

template <typename T> T __shfl_down_sync(unsigned mask, T value, unsigned by, int width = warpSize)
{
    int lane = standin::lane();
    return standin::shuffle(mask, value, lane % width + by < unsigned(width) ? lane + by : lane);
}

template <typename T> T __shfl_xor_sync(unsigned mask, T value, int flips, int width = warpSize)
{
    int lane = standin::lane(), source = lane ^ (flips & (warpSize - 1));
    return standin::shuffle(mask, value, source <= (lane | (width - 1)) ? source : lane);
}

template <typename T> std::enable_if_t<std::is_integral_v<T>, T> atomicAdd(T *at, T amount)
{
    return std::exchange(*at, *at + amount);
}

template <typename T> T __ldg(const T *at)
{
    return *at;
}

template <typename A, typename B> std::common_type_t<A, B> min(A a, B b)
{
    return b < a || a != a ? b : a;
}

template <typename A, typename B> std::common_type_t<A, B> max(A a, B b)
{
    return b > a || a != a ? b : a;
}

inline int __popc(unsigned bits)
{
    return __builtin_popcount(bits);
}

inline int __ffs(int bits)
{
    return __builtin_ffs(bits);
}

inline int __clz(int bits)
{
    return bits ? __builtin_clz(bits) : 32;
}

inline unsigned __umulhi(unsigned a, unsigned b)
{
    return uint64_t{a} * b >> 32;
}

inline float rsqrtf(float x)
{
    return 1 / sqrtf(x);
}

#define __float_as_uint float_to_bits
#define __uint_as_float float_from_bits
#define __expf expf
#define __logf logf

#endif
