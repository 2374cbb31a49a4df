/* Range, mean, deviation and histogram. */
#include "scan/stats.h"

#include <math.h>

#include "core/dtype.h"
#include "util/bytes.h"

enum { BLOCK = 2048 }; /* numbers widened at a time, within the first-level cache */

ckpt_tally ckpt_tally_start(ckpt_stats *out, ckpt_dtype dtype)
{
    *out = (ckpt_stats){.min = INFINITY, .max = -INFINITY};
    return (ckpt_tally){.out = out, .dtype = dtype};
}

CKPT_VECTORIZED static void measure(ckpt_tally *tally, const double *numbers, size_t count)
{
    ckpt_stats *out = tally->out;
    double min = out->min, max = out->max, sum = 0;
    uint64_t finite = 0, nan = 0, zeros = 0;
#pragma omp simd reduction(min : min) reduction(max : max) reduction(+ : sum, finite, nan, zeros)
    for (size_t i = 0; i < count; i++) {
        double x = numbers[i];
        bool usable = fabs(x) < INFINITY;
        double low = usable ? x : INFINITY, high = usable ? x : -INFINITY;
        min = low < min ? low : min;
        max = high > max ? high : max;
        sum += usable ? x : 0;
        finite += usable;
        nan += x != x;
        zeros += x == 0;
    }
    out->min = min;
    out->max = max;
    out->finite += finite;
    out->nan += nan;
    out->inf += count - finite - nan;
    out->zeros += zeros;
    tally->sum += sum;
}

CKPT_VECTORIZED static void spread(ckpt_tally *tally, const double *numbers, size_t count)
{
    ckpt_stats *out = tally->out;
    /* Halves, so that the range of any two doubles is finite. */
    double low = out->min / 2, scale = CKPT_HISTOGRAM_BINS / (out->max / 2 - low), mean = out->mean,
           squares = 0;
    _Alignas(64) int32_t places[BLOCK];
    _Alignas(64) uint8_t bins[BLOCK];
#pragma omp simd reduction(+ : squares)
    for (size_t i = 0; i < count; i++) {
        double x = numbers[i], place = (x / 2 - low) * scale;
        bool usable = fabs(x) < INFINITY;
        place = place < CKPT_HISTOGRAM_BINS - 1 ? place : CKPT_HISTOGRAM_BINS - 1;
        squares += usable ? (x - mean) * (x - mean) : 0;
        places[i] = (int32_t)(usable ? place : CKPT_HISTOGRAM_BINS);
    }
    tally->squares += squares;
    for (size_t i = 0; i < count; i++)
        bins[i] = (uint8_t)places[i];
    /* A vector comparison for each bin is quicker than a scalar increment for each number. */
    for (uint8_t bin = 0; bin < CKPT_HISTOGRAM_BINS; bin++) {
        uint16_t members = 0;
        for (size_t i = 0; i < count; i++)
            members += bins[i] == bin;
        out->histogram[bin] += members;
    }
}

void ckpt_tally_add(ckpt_tally *tally, const void *elements, size_t size)
{
    _Alignas(64) double numbers[BLOCK];
    size_t unit = ckpt_dtype_size(tally->dtype);
    for (size_t done = 0, count; done < size; done += count * unit) {
        count = ckpt_min(BLOCK, (size - done) / unit);
        ckpt_dtype_decode(numbers, tally->dtype, (const uint8_t *)elements + done, count);
        if (tally->second_pass)
            spread(tally, numbers, count);
        else
            measure(tally, numbers, count);
    }
}

bool ckpt_tally_end_pass(ckpt_tally *tally)
{
    ckpt_stats *out = tally->out;
    if (tally->second_pass) {
        out->deviation = sqrt(tally->squares / (double)out->finite);
        return false;
    }
    if (out->finite == 0) {
        out->min = out->max = out->mean = out->deviation = NAN;
        return false;
    }
    tally->second_pass = out->min < out->max;
    out->mean = tally->second_pass ? tally->sum / (double)out->finite : out->min;
    out->histogram[0] = tally->second_pass ? 0 : out->finite;
    return tally->second_pass;
}
