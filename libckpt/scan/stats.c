/* Range, mean, deviation and histogram. */
#include "scan/stats.h"

#include <math.h>
#include <string.h>

#include "core/dtype.h"
#include "util/bytes.h"
#include "util/floats.h"

enum {
    BLOCK = 2048, /* numbers widened at a time, within the first-level cache */
    ROW = 32,     /* separate sums, so that no addition waits for the one before */
    LAST_BIN = CKPT_HISTOGRAM_BINS - 1,
    NO_BIN,
};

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

/* Floats order as these integers do, with NaN at either end. The mapping is its own inverse. */
static inline uint32_t reorder(uint32_t bits)
{
    return bits ^ -(bits >> 31) >> 1;
}

static inline double total(const double sums[ROW])
{
    double sum = 0;
    for (size_t i = 0; i < ROW; i++)
        sum += sums[i];
    return sum;
}

/* Of whole rows. Returns false, having counted nothing, if a number is not finite. */
CKPT_VECTORIZED static bool measure_floats(ckpt_tally *tally, const float *numbers, size_t count)
{
    int32_t lowest = INT32_MAX, highest = INT32_MIN;
    uint32_t zeros = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, &numbers[i], sizeof bits);
        int32_t rank = (int32_t)reorder(bits);
        lowest = rank < lowest ? rank : lowest;
        highest = rank > highest ? rank : highest;
        zeros += bits << 1 == 0;
    }
    double min = ckpt_float_from_bits(reorder((uint32_t)lowest)),
           max = ckpt_float_from_bits(reorder((uint32_t)highest)), sums[ROW] = {0};
    if (!isfinite(min) || !isfinite(max))
        return false;
    for (size_t row = 0; row + ROW <= count; row += ROW)
#pragma omp simd
        for (size_t i = 0; i < ROW; i++)
            sums[i] += numbers[row + i];
    ckpt_stats *out = tally->out;
    out->min = min < out->min ? min : out->min;
    out->max = max > out->max ? max : out->max;
    out->finite += count;
    out->zeros += zeros;
    tally->sum += total(sums);
    return true;
}

/* Which bin a finite number is in: its place, rounded down. Halves keep any range finite. */
typedef struct {
    double low, scale;
} binning;

static inline binning binning_of(const ckpt_stats *stats)
{
    return (binning){stats->min / 2, CKPT_HISTOGRAM_BINS / (stats->max / 2 - stats->min / 2)};
}

static inline double place_of(binning bins, double x)
{
    return (x / 2 - bins.low) * bins.scale;
}

/* A vector comparison for each bin is quicker than a scalar increment for each number. */
CKPT_VECTORIZED static void count_bins(ckpt_stats *out, const int32_t *places, size_t count)
{
    enum { WIDTH = 64 };
    _Static_assert(BLOCK % WIDTH == 0 && BLOCK / WIDTH <= UINT8_MAX, "a byte counts a column");
    _Alignas(64) uint8_t bins[BLOCK];
    for (size_t i = 0; i < count; i++)
        bins[i] = (uint8_t)places[i];
    memset(bins + count, NO_BIN, -count % WIDTH);
    for (uint8_t bin = 0; bin < CKPT_HISTOGRAM_BINS; bin++) {
        uint8_t columns[WIDTH] = {0};
        uint16_t members = 0;
        for (size_t row = 0; row < count; row += WIDTH)
#pragma omp simd
            for (size_t i = 0; i < WIDTH; i++)
                columns[i] += bins[row + i] == bin;
        for (size_t i = 0; i < WIDTH; i++)
            members += columns[i];
        out->histogram[bin] += members;
    }
}

CKPT_VECTORIZED static void spread(ckpt_tally *tally, const double *numbers, size_t count)
{
    binning bins = binning_of(tally->out);
    double mean = tally->out->mean, squares = 0;
    _Alignas(64) int32_t places[BLOCK];
#pragma omp simd reduction(+ : squares)
    for (size_t i = 0; i < count; i++) {
        double x = numbers[i], place = place_of(bins, x);
        bool usable = fabs(x) < INFINITY;
        place = place < LAST_BIN ? place : LAST_BIN;
        squares += usable ? (x - mean) * (x - mean) : 0;
        places[i] = (int32_t)(usable ? place : NO_BIN);
    }
    tally->squares += squares;
    count_bins(tally->out, places, count);
}

/* Of whole rows of finite numbers. */
CKPT_VECTORIZED static void spread_floats(ckpt_tally *tally, const float *numbers, size_t count)
{
    binning bins = binning_of(tally->out);
    double mean = tally->out->mean, squares[ROW] = {0};
    _Alignas(64) int32_t places[BLOCK];
    size_t row = 0;
    for (; row + ROW <= count; row += ROW)
#pragma omp simd
        for (size_t i = 0; i < ROW; i++) {
            double x = numbers[row + i], place = place_of(bins, x);
            squares[i] += (x - mean) * (x - mean);
            places[row + i] = (int32_t)(place < LAST_BIN ? place : LAST_BIN);
        }
    tally->squares += total(squares);
    count_bins(tally->out, places, row);
}

CKPT_VECTORIZED static void widen_to_floats(float *out, ckpt_dtype dtype, const uint16_t *bits,
                                            size_t count)
{
    for (size_t i = 0; i < count; i++)
        out[i] = dtype == CKPT_FLOAT16 ? ckpt_half_value(bits[i]) : ckpt_bfloat_value(bits[i]);
}

/* Most weights are finite and fit a float32, which saves half the work. Returns whether it took
 * the block. */
static bool add_as_floats(ckpt_tally *tally, const void *elements, size_t count)
{
    _Alignas(64) float widened[BLOCK];
    if (count % ROW != 0 || tally->out->nan + tally->out->inf > 0)
        return false;
    if (tally->dtype == CKPT_BFLOAT16 || tally->dtype == CKPT_FLOAT16) {
        widen_to_floats(widened, tally->dtype, elements, count);
        elements = widened;
    } else if (tally->dtype != CKPT_FLOAT32) {
        return false;
    }
    if (!tally->second_pass)
        return measure_floats(tally, elements, count);
    spread_floats(tally, elements, count);
    return true;
}

void ckpt_tally_add(ckpt_tally *tally, const void *elements, size_t size)
{
    _Alignas(64) double numbers[BLOCK];
    size_t unit = ckpt_dtype_size(tally->dtype);
    for (size_t done = 0, count; done < size; done += count * unit) {
        const uint8_t *block = (const uint8_t *)elements + done;
        count = ckpt_min(BLOCK, (size - done) / unit);
        if (add_as_floats(tally, block, count))
            continue;
        ckpt_dtype_decode(numbers, tally->dtype, block, count);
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
