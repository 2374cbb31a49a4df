/* Moves runs of elements between their type in memory and fp32. Indices move as their bits. */
#include "cpu/rows.h"
#include "cpu/simd/simd.h"

CPU_VECTOR_LOOP static const float *load_span(float *staging, const cpu_span *span)
{
    const int64_t count = span->count, stride = span->stride;
    const uint16_t *halves = span->first;
    const float *floats = span->first;
    if (span->type != ELEMENT_BF16 && stride == 1)
        return floats;
    if (stride == 0) {
        float value = span->type == ELEMENT_BF16 ? bf16_to_float(*halves) : *floats;
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            staging[i] = value;
    } else if (span->type != ELEMENT_BF16) {
        for (int64_t i = 0; i < count; i++)
            staging[i] = floats[i * stride];
    } else if (stride == 1) {
        simd_best()->widen(staging, halves, count);
    } else {
        for (int64_t i = 0; i < count; i++)
            staging[i] = bf16_to_float(halves[i * stride]);
    }
    return staging;
}

CPU_VECTOR_LOOP static void store_span(const cpu_span *span, const float *values)
{
    const int64_t count = span->count, stride = span->stride;
    uint16_t *halves = span->first;
    float *floats = span->first;
    if (span->type != ELEMENT_BF16 && stride == 1) {
        if (floats != values)
            memcpy(floats, values, (size_t)count * sizeof *values);
    } else if (span->type != ELEMENT_BF16) {
        for (int64_t i = 0; i < count; i++)
            floats[i * stride] = values[i];
    } else if (stride == 1) {
        simd_best()->narrow(halves, values, count);
    } else {
        uint16_t rounded[CHUNK];
        for (int64_t first = 0; first < count; first += CHUNK) {
            const int64_t some = smaller(CHUNK, count - first);
            simd_best()->narrow(rounded, values + first, some);
#pragma GCC unroll 8
            for (int64_t i = 0; i < some; i++)
                halves[(first + i) * stride] = rounded[i];
        }
    }
}

const float *cpu_load(float *staging, const cpu_span *span)
{
    return load_span(staging, span);
}

void cpu_store(const cpu_span *span, const float *values)
{
    store_span(span, values);
}
