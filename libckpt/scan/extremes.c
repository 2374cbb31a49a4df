/* Floats order as their bit patterns do, so two integer maxima answer everything at memory speed.
 */
#include "scan/extremes.h"

#include <math.h>

#include "core/dtype.h"
#include "scan/elements.h"
#include "util/bytes.h"

typedef struct {
    ckpt_extremes *out;
    ckpt_dtype dtype;
} scanner;

#define LARGER(a, b) ((a) > (b) ? (a) : (b))

/* Read as signed, the greatest pattern is the largest positive number; read as unsigned, it is the
 * most negative one, if there is any. Both halves go at once, which hides the wait for each
 * maximum. */
#define DEFINE_SCAN(name, signed_type, type)                                                       \
    CKPT_VECTORIZED static void name(ckpt_extremes *out, const type *bits, size_t count,           \
                                     type infinity)                                                \
    {                                                                                              \
        const type sign = (type) ~((type)-1 >> 1), *second = bits + count / 2;                     \
        signed_type top = 0;                                                                       \
        type bottom = sign;                                                                        \
        for (size_t i = 0; i < (count + 1) / 2; i++) {                                             \
            signed_type higher = LARGER((signed_type)bits[i], (signed_type)second[i]);             \
            type lower = LARGER(bits[i], second[i]);                                               \
            top = LARGER(top, higher);                                                             \
            bottom = LARGER(bottom, lower);                                                        \
        }                                                                                          \
        out->upward |= (type)top >= infinity;                                                      \
        out->nonfinite |= (type)top >= infinity || bottom >= (sign | infinity);                    \
        out->nonzero |= top > 0 || bottom > sign;                                                  \
        out->negative |= bottom > sign;                                                            \
    }

DEFINE_SCAN(scan_8, int8_t, uint8_t)
DEFINE_SCAN(scan_16, int16_t, uint16_t)
DEFINE_SCAN(scan_32, int32_t, uint32_t)
DEFINE_SCAN(scan_64, int64_t, uint64_t)

/* The rarer 8-bit floats each mark NaN in their own way, so find which bytes occur and decode
 * those. */
static void scan_rare(ckpt_extremes *out, ckpt_dtype dtype, const uint8_t *bits, size_t count)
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

void ckpt_extremes_add(ckpt_extremes *out, ckpt_dtype dtype, const void *elements, size_t size)
{
    if (dtype == CKPT_FLOAT32)
        scan_32(out, elements, size / 4, 0x7F800000);
    else if (dtype == CKPT_FLOAT64)
        scan_64(out, elements, size / 8, 0x7FF0000000000000);
    else if (dtype == CKPT_FLOAT16 || dtype == CKPT_BFLOAT16)
        scan_16(out, elements, size / 2, dtype == CKPT_FLOAT16 ? 0x7C00 : 0x7F80);
    else if (dtype == CKPT_FLOAT8_E4M3FN || dtype == CKPT_FLOAT8_E5M2)
        scan_8(out, elements, size, dtype == CKPT_FLOAT8_E5M2 ? 0x7C : 0x7F);
    else
        scan_rare(out, dtype, elements, size);
}

static ckpt_status take(void *context, const void *elements, size_t size, ckpt_error *err)
{
    (void)err;
    const scanner *s = context;
    ckpt_extremes_add(s->out, s->dtype, elements, size);
    return CKPT_OK;
}

/* The order of the elements does not matter, so any view that has as many as its storage, or more,
 * is read as the storage: a transpose or a broadcast costs no gathering. */
static const ckpt_tensor *in_quickest_order(ckpt_reordered *room, const ckpt_tensor *tensor)
{
    uint64_t length = tensor->storage->size / ckpt_dtype_size(tensor->dtype);
    if (tensor->count < length || ckpt_tensor_payload(tensor) != tensor)
        return ckpt_tensor_reorder(room, tensor, tensor);
    room->shape[0] = (int64_t)length;
    room->strides[0] = 1;
    room->tensor = (ckpt_tensor){.storage = tensor->storage,
                                 .shape = room->shape,
                                 .strides = room->strides,
                                 .count = length,
                                 .extras = tensor->extras,
                                 .dtype = tensor->dtype,
                                 .rank = 1};
    return &room->tensor;
}

static uint64_t count_to_scan(const ckpt_tensor *tensor)
{
    return ckpt_min(tensor->count, tensor->storage->size / ckpt_dtype_size(tensor->dtype));
}

size_t ckpt_extremes_parts(const ckpt_tensor *tensor)
{
    ckpt_reordered room;
    uint64_t count = count_to_scan(tensor);
    bool divided = count > CKPT_SHARE && ckpt_tensor_is_divisible(in_quickest_order(&room, tensor));
    return divided ? (count - 1) / CKPT_SHARE + 1 : 1;
}

uint64_t ckpt_extremes_memory(const ckpt_tensor *tensor)
{
    ckpt_reordered room;
    return ckpt_elements_memory(in_quickest_order(&room, tensor));
}

ckpt_status ckpt_extremes_find(ckpt_extremes *out, const ckpt_tensor *tensor, size_t part,
                               ckpt_reader *reader, ckpt_error *err)
{
    *out = (ckpt_extremes){0};
    scanner s = {out, ckpt_dtype_component(tensor->dtype)};
    ckpt_reordered room;
    const ckpt_tensor *quick = in_quickest_order(&room, tensor);
    uint64_t share = ckpt_tensor_is_divisible(quick) ? CKPT_SHARE : UINT64_MAX,
             first = part * share;
    return ckpt_elements_stream(quick, first, ckpt_min(share, count_to_scan(tensor) - first),
                                reader, &(ckpt_sink){take, &s}, err);
}
