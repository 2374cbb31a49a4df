/* Floats order as their bit patterns do, so three integer maxima answer everything at memory speed.
 */
#include "scan/extremes.h"

#include <math.h>

#include "core/bytes.h"
#include "core/dtype.h"
#include "scan/elements.h"

typedef struct {
    ckpt_extremes *out;
    ckpt_dtype dtype;
} scanner;

#define DEFINE_SCAN(name, type)                                                                    \
    CKPT_VECTORIZED static void name(ckpt_extremes *out, const type *bits, size_t count,           \
                                     type infinity)                                                \
    {                                                                                              \
        const type magnitude_mask = (type)-1 >> 1;                                                 \
        type largest = 0, highest = 0, topmost = 0;                                                \
        _Pragma("omp simd reduction(max : largest, highest, topmost)") for (size_t i = 0;          \
                                                                            i < count; i++)        \
        {                                                                                          \
            type magnitude = bits[i] & magnitude_mask;                                             \
            largest = magnitude > largest ? magnitude : largest;                                   \
            highest = bits[i] > highest ? bits[i] : highest;                                       \
            type flipped = bits[i] ^ (type)~magnitude_mask;                                        \
            topmost = flipped > topmost ? flipped : topmost;                                       \
        }                                                                                          \
        out->nonfinite |= largest >= infinity;                                                     \
        out->nonzero |= largest > 0;                                                               \
        out->upward |= topmost >= (type)(infinity | ~magnitude_mask);                              \
        out->negative |= highest > magnitude_mask + 1;                                             \
    }

DEFINE_SCAN(scan_16, uint16_t)
DEFINE_SCAN(scan_32, uint32_t)
DEFINE_SCAN(scan_64, uint64_t)

/* The 8-bit floats each mark NaN in their own way, so find which bytes occur and decode those. */
static void scan_8(ckpt_extremes *out, ckpt_dtype dtype, const uint8_t *bits, size_t count)
{
    bool occurs[256] = {0};
    for (size_t i = 0; i < count; i++)
        occurs[bits[i]] = true;
    for (size_t i = 0; i < sizeof occurs; i++) {
        double value = 0;
        if (occurs[i])
            ckpt_dtype_decode(&value, dtype, &(uint8_t){(uint8_t)i}, 1);
        out->nonfinite |= !isfinite(value);
        out->upward |= value == INFINITY;
        out->nonzero |= value != 0;
        out->negative |= value < 0;
    }
}

static ckpt_status take(void *context, const void *elements, size_t size, ckpt_error *err)
{
    (void)err;
    const scanner *s = context;
    if (s->dtype == CKPT_FLOAT32)
        scan_32(s->out, elements, size / 4, 0x7F800000);
    else if (s->dtype == CKPT_FLOAT64)
        scan_64(s->out, elements, size / 8, 0x7FF0000000000000);
    else if (s->dtype == CKPT_FLOAT16 || s->dtype == CKPT_BFLOAT16)
        scan_16(s->out, elements, size / 2, s->dtype == CKPT_FLOAT16 ? 0x7C00 : 0x7F80);
    else
        scan_8(s->out, s->dtype, elements, size);
    return CKPT_OK;
}

ckpt_status ckpt_extremes_find(ckpt_extremes *out, const ckpt_tensor *tensor, ckpt_reader *reader,
                               ckpt_error *err)
{
    *out = (ckpt_extremes){0};
    scanner s = {out, ckpt_dtype_component(tensor->dtype)};
    /* The order of the elements does not matter, so any view that has as many as its storage, or
     * more, is read as the storage: a transpose or a broadcast costs no gathering. */
    ckpt_tensor flat = *tensor;
    int64_t length = (int64_t)(tensor->storage->size / ckpt_dtype_size(tensor->dtype)),
            unit_stride = 1;
    if (tensor->count >= (uint64_t)length && !tensor->extras)
        flat = (ckpt_tensor){.storage = tensor->storage,
                             .shape = &length,
                             .strides = &unit_stride,
                             .count = (uint64_t)length,
                             .dtype = tensor->dtype,
                             .rank = 1};
    return ckpt_elements_stream(&flat, 0, ckpt_min(flat.count, (uint64_t)length), reader,
                                &(ckpt_sink){take, &s}, err);
}
