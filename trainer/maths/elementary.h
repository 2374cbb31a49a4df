/* bf16 conversion and a few elementary functions. They have no branches or calls, so loops over
 * them vectorise, and they give the same bits on every device. */
#ifndef TRAINER_MATHS_ELEMENTARY_H
#define TRAINER_MATHS_ELEMENTARY_H

#include "maths/portable.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

MATHS_FUNCTION float float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

MATHS_FUNCTION uint32_t float_to_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

MATHS_FUNCTION float bf16_to_float(uint16_t value)
{
    return float_from_bits((uint32_t)value << 16);
}

/* Rounds to the nearest, and ties to even. */
MATHS_FUNCTION uint16_t bf16_from_float(float value)
{
    uint32_t bits = float_to_bits(value);
    return (uint16_t)((value != value ? 0x7fc00000u : bits + 0x7fffu + (bits >> 16 & 1)) >> 16);
}

/* e^x to about one unit in the last place. Results below 1e-38 are 0, and above 2e38 infinite. */
MATHS_FUNCTION float exponential(float x)
{
    const float rounder = 0x1.8p23f + 127; /* adding it leaves a biased exponent in the low bits */
    x = x < -88.0f ? -88.0f : x;
    x = x > 89.0f ? 89.0f : x;
    float shifted = fmaf(x, 1.44269504f, rounder), twos = shifted - rounder;
    float r = fmaf(twos, -1.42860682e-6f, fmaf(twos, -0.693145752f, x));
    float series = fmaf(r, 1.0f / 720 + 4.5e-6f, 1.0f / 120 + 3.6e-5f);
    series = fmaf(r, fmaf(r, fmaf(r, series, 1.0f / 24), 1.0f / 6 - 1.5e-6f), 0.5f);
    return fmaf(r, fmaf(r, series, 1.0f), 1.0f) * float_from_bits(float_to_bits(shifted) << 23);
}

MATHS_FUNCTION float logistic(float x)
{
    return 1.0f / (1.0f + exponential(-x));
}

MATHS_FUNCTION float hyperbolic_tangent(float x)
{
    float square = x * x; /* near 0 the second form cancels, so Taylor's series stands in */
    float series = fmaf(square, fmaf(square, 62.0f / 2835, -17.0f / 315), 2.0f / 15);
    float small = fmaf(x * square, fmaf(square, series, -1.0f / 3), x);
    return square < 0.0625f ? small : 2.0f * logistic(2.0f * x) - 1.0f;
}

/* The chance that a standard normal is below x, to 1e-7: Abramowitz and Stegun's 7.1.26. */
MATHS_FUNCTION float normal_below(float x)
{
    float t = 1.0f / fmaf(fabsf(x), 0.3275911f * 0.70710678f, 1.0f);
    float series = fmaf(t, fmaf(t, 1.061405429f, -1.453152027f), 1.421413741f);
    series = t * fmaf(t, fmaf(t, series, -0.284496736f), 0.254829592f);
    float tail = 0.5f * series * exponential(-0.5f * x * x);
    return x < 0.0f ? tail : 1.0f - tail;
}

#endif
