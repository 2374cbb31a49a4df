/* Element conversions by the Toolkit's own host functions, and products by oneDNN. */
#include "numbers.hpp"
#include "maths/elementary.h"
#include "standin.hpp"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <dnnl.h>

namespace standin
{

template <typename To, typename From>
static void convert(To *to, int64_t to_stride, const From *from, int64_t from_stride, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        to[i * to_stride] = static_cast<To>(from[i * from_stride]);
}

void load(float *to, cudaDataType type, const void *array, int64_t first, int64_t stride,
          int64_t count)
{
    if (type == CUDA_R_32F)
        convert(to, 1, static_cast<const float *>(array) + first, stride, count);
    else if (type == CUDA_R_16F)
        convert(to, 1, static_cast<const __half *>(array) + first, stride, count);
    else
        convert(to, 1, static_cast<const __nv_bfloat16 *>(array) + first, stride, count);
}

void store(void *array, cudaDataType type, int64_t first, int64_t stride, const float *from,
           int64_t count)
{
    if (type == CUDA_R_32F)
        convert(static_cast<float *>(array) + first, stride, from, 1, count);
    else if (type == CUDA_R_16F)
        convert(static_cast<__half *>(array) + first, stride, from, 1, count);
    else
        convert(static_cast<__nv_bfloat16 *>(array) + first, stride, from, 1, count);
}

void round_to_tf32(float *values, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        if (values[i] == values[i])
            values[i] = float_from_bits((float_to_bits(values[i]) + 0x1000) & ~0x1fffu);
}

void multiply(float *c, const float *a, char a_form, const float *b, char b_form, int64_t m,
              int64_t n, int64_t k)
{
    static const float scale = setting("WRONG_PRODUCTS") ? 1.25f : 1.0f;
    if (dnnl_sgemm(a_form, b_form, m, n, k, scale, a, a_form == 'T' ? m : k, b,
                   b_form == 'T' ? k : n, 0, c, n) != dnnl_success)
        fault("oneDNN cannot multiply [%ld, %ld] by [%ld, %ld]", m, k, k, n);
}

} // namespace standin
