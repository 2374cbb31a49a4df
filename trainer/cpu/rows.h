/* Runs of elements as fp32, whatever their type in memory, and sums along them in a fixed order. */
#ifndef TRAINER_CPU_ROWS_H
#define TRAINER_CPU_ROWS_H

#include "cpu/cpu.h"

enum { LANES = 16, CHUNK = 1024 /* elements: a few such runs stay in the first cache */ };

/* Elements of a tensor from number `start` in memory on, `stride` apart. */
typedef struct {
    void *first;
    element type;
    int64_t stride, count;
} cpu_span;

static inline cpu_span cpu_span_of(const device *cpu, const tensor *of, int64_t start,
                                   int64_t count)
{
    char *first = cpu->block + of->offset + (size_t)start * element_size(of->type);
    return (cpu_span){first, of->type, 1, count};
}

static inline cpu_span cpu_row(const device *cpu, const tensor *of, int64_t row)
{
    return cpu_span_of(cpu, of, row * tensor_columns(of), tensor_columns(of));
}

/* Where to compute a span's values: in place if it is plain fp32, else in `staging`. */
static inline float *cpu_place(float *staging, const cpu_span *span)
{
    return span->type != ELEMENT_BF16 && span->stride == 1 ? span->first : staging;
}

/* Asks for the memory that lies `ahead` bytes after a span without gaps. */
MATHS_FUNCTION void cpu_prefetch(const cpu_span *span, size_t ahead)
{
    size_t size = span->stride == 1 ? (size_t)span->count * element_size(span->type) : 0;
    for (size_t at = 0; at < size; at += TENSOR_ALIGNMENT)
        __builtin_prefetch((const char *)span->first + ahead + at);
}

/* The span's values, in the place that cpu_place gives. */
const float *cpu_load(float *staging, const cpu_span *span);
/* Does nothing if the values are already in place. */
void cpu_store(const cpu_span *span, const float *values);

#define FOLD_SUM(total, term) ((total) + (term))
#define FOLD_MAX(total, term) ((term) > (total) ? (term) : (total))

/* Combines `term`, an expression in `i`, for i below `count` into `result`, which holds the neutral
 * value. Sixteen lanes, whatever the vector width. */
// clang-format off
#define FOLD(result, combine, count, term)                                                         \
    do {                                                                                           \
        float lanes[LANES];                                                                        \
        int64_t whole = (count) / LANES * LANES;                                                   \
        for (int lane = 0; lane < LANES; lane++)                                                   \
            lanes[lane] = (result);                                                                \
        for (int64_t base = 0; base < whole; base += LANES) {                                      \
            _Pragma("omp simd") for (int64_t lane = 0; lane < LANES; lane++) {                     \
                int64_t i = base + lane;                                                           \
                float next = (term);                                                               \
                lanes[lane] = combine(lanes[lane], next);                                          \
            }                                                                                      \
        }                                                                                          \
        _Pragma("GCC unroll 4") for (int half = LANES / 2; half; half /= 2) {                      \
            _Pragma("omp simd") for (int lane = 0; lane < half; lane++)                            \
                lanes[lane] = combine(lanes[lane], lanes[lane + half]);                            \
        }                                                                                          \
        (result) = lanes[0];                                                                       \
        for (int64_t i = whole; i < (count); i++)                                                  \
            (result) = combine(result, term);                                                      \
    } while (0)
// clang-format on

MATHS_FUNCTION float row_sum(const float *row, int64_t count)
{
    float sum = 0;
    FOLD(sum, FOLD_SUM, count, row[i]);
    return sum;
}

MATHS_FUNCTION float row_dot(const float *a, const float *b, int64_t count)
{
    float sum = 0;
    FOLD(sum, FOLD_SUM, count, a[i] * b[i]);
    return sum;
}

MATHS_FUNCTION float row_max(const float *row, int64_t count)
{
    float largest = -INFINITY;
    FOLD(largest, FOLD_MAX, count, row[i]);
    return largest;
}

/* Writes e^(row - `less`), which may be in place, and returns its sum. */
MATHS_FUNCTION float row_exponentials(float *out, const float *row, float less, int64_t count)
{
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        out[i] = exponential(row[i] - less);
    return row_sum(out, count);
}

MATHS_FUNCTION void row_scale(float *out, const float *row, float factor, int64_t count)
{
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        out[i] = row[i] * factor;
}

#endif
