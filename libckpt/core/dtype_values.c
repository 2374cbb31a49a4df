/* The values of elements: decoding, rounding and converting them as PyTorch does. */
#include <math.h>
#include <string.h>

#include "core/dtype.h"
#include "util/bytes.h"
#include "util/floats.h"

static inline float scale_value(uint32_t bits)
{
    return bits == 0xFF ? NAN : bits == 0 ? 0x1p-127F : ckpt_float_from_bits(bits << 23);
}

#define DECODE(type, expression)                                                                   \
    for (size_t i = 0; i < count; i++) {                                                           \
        type x = ((const type *)elements)[i];                                                      \
        out[i] = (double)(expression);                                                             \
    }                                                                                              \
    return

CKPT_VECTORIZED static void decode(double *out, ckpt_dtype dtype, const void *elements,
                                   size_t count)
{
    switch (dtype) {
    case CKPT_FLOAT32:
        DECODE(float, x);
    case CKPT_FLOAT64:
        DECODE(double, x);
    case CKPT_FLOAT16:
        DECODE(uint16_t, ckpt_half_value(x));
    case CKPT_BFLOAT16:
        DECODE(uint16_t, ckpt_bfloat_value(x));
    case CKPT_FLOAT8_E4M3FN:
        DECODE(uint8_t, (x & 0x7F) == 0x7F ? NAN : ckpt_widen(x, 8, 3, 7));
    case CKPT_FLOAT8_E5M2:
        DECODE(uint8_t, ckpt_half_value((uint32_t)x << 8));
    case CKPT_FLOAT8_E4M3FNUZ:
        DECODE(uint8_t, x == 0x80 ? NAN : ckpt_widen(x, 8, 3, 8));
    case CKPT_FLOAT8_E5M2FNUZ:
        DECODE(uint8_t, x == 0x80 ? NAN : ckpt_widen(x, 8, 2, 16));
    case CKPT_FLOAT8_E8M0FNU:
        DECODE(uint8_t, scale_value(x));
    case CKPT_INT64:
        DECODE(int64_t, x);
    case CKPT_INT32:
    case CKPT_QINT32:
        DECODE(int32_t, x);
    case CKPT_INT16:
        DECODE(int16_t, x);
    case CKPT_INT8:
    case CKPT_QINT8:
        DECODE(int8_t, x);
    case CKPT_UINT64:
        DECODE(uint64_t, x);
    case CKPT_UINT32:
        DECODE(uint32_t, x);
    case CKPT_UINT16:
        DECODE(uint16_t, x);
    default:
        DECODE(uint8_t, x);
    }
}

void ckpt_dtype_decode(double *out, ckpt_dtype dtype, const void *elements, size_t count)
{
    decode(out, dtype, elements, count);
}

static inline uint32_t float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline bool is_nan(uint32_t bits)
{
    return (bits & 0x7FFFFFFF) > 0x7F800000;
}

/* Drops the lowest bits, rounding to the nearest, and a tie to even. */
static inline uint32_t round_off(uint32_t bits, int dropped)
{
    return (bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
}

/* The exponent and mantissa fields of the nearest narrow float, but at most `ceiling`. */
static inline uint32_t narrow(uint32_t bits, int mantissa, int bias, uint32_t ceiling)
{
    uint32_t magnitude = bits & 0x7FFFFFFF, rebias = (uint32_t)(127 - bias) << 23;
    /* This number's last place is worth one subnormal step, so an addition does the rounding. */
    uint32_t anchor = rebias + ((uint32_t)(24 - mantissa) << 23);
    uint32_t subnormal =
        float_bits(ckpt_float_from_bits(magnitude) + ckpt_float_from_bits(anchor)) - anchor;
    uint32_t normal = round_off(magnitude - rebias, 23 - mantissa);
    uint32_t fields = magnitude < rebias + (1U << 23) ? subnormal : normal;
    return fields < ceiling ? fields : ceiling;
}

static inline uint32_t half_bits(uint32_t bits)
{
    uint32_t quiet = 0x7E00 | (bits >> 13 & 0x3FF), number = narrow(bits, 10, 15, 0x7C00);
    return bits >> 31 << 15 | (is_nan(bits) ? quiet : number);
}

/* These types have no negative zero: that pattern is their NaN. */
static inline uint32_t unsigned_zero_bits(uint32_t bits, int mantissa, int bias)
{
    uint32_t fields = narrow(bits, mantissa, bias, 0x80);
    return fields == 0 ? 0 : bits >> 31 << 7 | fields;
}

/* A power of two with no sign. A tie rounds up, except that of the smallest. */
static inline uint32_t scale_bits(uint32_t bits)
{
    uint32_t magnitude = bits & 0x7FFFFFFF;
    uint32_t exponent = (magnitude + 0x400000 - (magnitude == 0x400000)) >> 23;
    return exponent < 0xFF ? exponent : 0xFF;
}

#define ENCODE(type, expression)                                                                   \
    for (size_t i = 0; i < count; i++) {                                                           \
        uint32_t x = float_bits(numbers[i]);                                                       \
        top = (x & 0x7FFFFFFF) > top ? x & 0x7FFFFFFF : top;                                       \
        ((type *)out)[i] = (type)(expression);                                                     \
    }                                                                                              \
    return top

/* Returns the bits of the largest magnitude, which order as the numbers do, with NaN on top. */
CKPT_VECTORIZED static uint32_t encode(void *out, ckpt_dtype dtype, const float *numbers,
                                       size_t count)
{
    uint32_t top = 0;
    switch (dtype) {
    case CKPT_FLOAT64:
        ENCODE(double, ckpt_float_from_bits(x));
    case CKPT_FLOAT16:
        ENCODE(uint16_t, half_bits(x));
    case CKPT_BFLOAT16:
        ENCODE(uint16_t, is_nan(x) ? 0xFFFF : round_off(x, 16));
    case CKPT_FLOAT8_E4M3FN:
        /* As PyTorch 2.6, where an overflow shows. 2.13 saturates at 448. */
        ENCODE(uint8_t, x >> 31 << 7 | narrow(x, 3, 7, 0x7F));
    case CKPT_FLOAT8_E5M2:
        ENCODE(uint8_t, x >> 31 << 7 | narrow(x, 2, 15, is_nan(x) ? 0x7F : 0x7C));
    case CKPT_FLOAT8_E4M3FNUZ:
        ENCODE(uint8_t, unsigned_zero_bits(x, 3, 8));
    case CKPT_FLOAT8_E5M2FNUZ:
        ENCODE(uint8_t, unsigned_zero_bits(x, 2, 16));
    case CKPT_FLOAT8_E8M0FNU:
        ENCODE(uint8_t, scale_bits(x));
    default:
        ENCODE(uint32_t, x);
    }
}

void ckpt_dtype_encode(void *out, ckpt_dtype dtype, const float *numbers, size_t count)
{
    encode(out, dtype, numbers, count);
}

/* The bits of magnitudes order as the numbers do. Those above `highest` are passed over. */
#define PEAK(type, highest)                                                                        \
    type peak = 0;                                                                                 \
    for (size_t i = 0; i < count; i++) {                                                           \
        type magnitude;                                                                            \
        memcpy(&magnitude, &numbers[i], sizeof magnitude);                                         \
        magnitude &= (type)-1 >> 1;                                                                \
        magnitude &= -(type)(magnitude <= (highest));                                              \
        peak = magnitude > peak ? magnitude : peak;                                                \
    }

/* `top` is what `encode` found, and stands unless it is to be passed over. */
CKPT_VECTORIZED static double float_peak(const float *numbers, size_t count, uint32_t top,
                                         bool with_infinity)
{
    const uint32_t highest = 0x7F7FFFFFU + with_infinity;
    if (top <= highest)
        return ckpt_float_from_bits(top);
    PEAK(uint32_t, highest)
    return ckpt_float_from_bits(peak);
}

CKPT_VECTORIZED static double narrow_doubles(float *out, const double *numbers, size_t count,
                                             bool with_infinity)
{
    for (size_t i = 0; i < count; i++)
        out[i] = (float)numbers[i];
    PEAK(uint64_t, 0x7FEFFFFFFFFFFFFFU + with_infinity)
    double value;
    memcpy(&value, &peak, sizeof value);
    return value;
}

CKPT_VECTORIZED static void widen_bfloats(float *out, const uint16_t *numbers, size_t count)
{
    for (size_t i = 0; i < count; i++)
        out[i] = ckpt_bfloat_value(numbers[i]);
}

static double rounded(float number, ckpt_dtype dtype)
{
    union {
        uint8_t byte;
        uint16_t half;
        uint32_t word;
        float single;
    } element;
    double value;
    ckpt_dtype_encode(&element, dtype, &number, 1);
    ckpt_dtype_decode(&value, dtype, &element, 1);
    return value;
}

enum { BATCH = 1024 };

/* PyTorch too goes from float64 to the narrow types through float32, and so rounds twice. */
static double convert_to_narrow(uint8_t *out, ckpt_dtype to, const uint8_t *elements,
                                ckpt_dtype from, size_t count)
{
    double wide[BATCH], peak = 0;
    float single[BATCH];
    bool lacks_infinity = !isinf(rounded(INFINITY, to));
    bool fits_single = from == CKPT_FLOAT32 || from == CKPT_BFLOAT16;
    for (size_t done = 0, size; done < count; done += size) {
        size = from == CKPT_FLOAT32 ? count : ckpt_min(BATCH, count - done);
        const void *batch = elements + done * ckpt_dtype_size(from);
        const float *floats = from == CKPT_FLOAT32 ? batch : single;
        if (from == CKPT_BFLOAT16)
            widen_bfloats(single, batch, size);
        if (!fits_single) {
            ckpt_dtype_decode(wide, from, batch, size);
            peak = fmax(peak, narrow_doubles(single, wide, size, lacks_infinity));
        }
        uint32_t top = encode(out + done * ckpt_dtype_size(to), to, floats, size);
        if (fits_single)
            peak = fmax(peak, float_peak(floats, size, top, lacks_infinity));
    }
    return isfinite(rounded((float)peak, to)) ? 0 : peak;
}

double ckpt_dtype_convert(void *out, ckpt_dtype to, const void *elements, ckpt_dtype from,
                          size_t count)
{
    if (to == from) {
        memcpy(out, elements, count * ckpt_dtype_size(to));
    } else if (ckpt_dtype_classify(to) == CKPT_CLASS_COMPLEX) {
        return ckpt_dtype_convert(out, ckpt_dtype_component(to), elements,
                                  ckpt_dtype_component(from), 2 * count);
    } else if (to == CKPT_FLOAT64) {
        ckpt_dtype_decode(out, from, elements, count);
    } else if (to == CKPT_INT64) {
        for (size_t i = 0; i < count; i++)
            ((uint64_t *)out)[i] = ckpt_load_le(
                (const uint8_t *)elements + i * ckpt_dtype_size(from), ckpt_dtype_size(from));
    } else {
        return convert_to_narrow(out, to, elements, from, count);
    }
    return 0;
}
