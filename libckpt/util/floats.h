/* The values of narrow floats, inline so that the loops around them vectorise. */
#ifndef CKPT_FLOATS_H
#define CKPT_FLOATS_H

#include <stdint.h>
#include <string.h>

static inline float ckpt_float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float ckpt_bfloat_value(uint32_t bits)
{
    return ckpt_float_from_bits(bits << 16);
}

/* Moves a narrow float's fields to a float32's places and corrects the bias, which also gives
 * subnormals their value. Infinities and NaNs are the caller's. */
static inline float ckpt_widen(uint32_t bits, int width, int mantissa, int bias)
{
    uint32_t sign = bits >> (width - 1) << 31, magnitude = bits & ((1U << (width - 1)) - 1);
    return ckpt_float_from_bits(sign | magnitude << (23 - mantissa)) *
           ckpt_float_from_bits((uint32_t)(254 - bias) << 23);
}

static inline float ckpt_half_value(uint32_t bits)
{
    float special = ckpt_float_from_bits(bits >> 15 << 31 | 0x7F800000 | (bits & 0x3FF) << 13);
    float finite = ckpt_widen(bits, 16, 10, 15);
    return (bits & 0x7C00) == 0x7C00 ? special : finite;
}

#endif
