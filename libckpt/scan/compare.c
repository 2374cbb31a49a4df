/* Differences between streams of numbers. Blocks of finite floats take a vector loop; 64-bit
 * integers, complex numbers and blocks with a NaN or an infinity are taken one pair at a time. */
#include "scan/compare.h"

#include <math.h>
#include <stdlib.h>

#include "core/bytes.h"
#include "core/dtype.h"
#include "core/error.h"
#include "scan/elements.h"

enum {
    BLOCK = 1024,            /* numbers widened at a time, within the first-level cache */
    PLAIN_PIECE = 128 << 10, /* bytes of each side, which together stay in the second */
    GATHERED_PIECE = 1 << 20,
    EXPANDED_PIECE = 16 << 20,
};

/* A long double holds any 64-bit integer exactly, and the square of any double. */
typedef struct {
    ckpt_tolerance tolerance;
    ckpt_gap gap;
    long double distance_squared, norm_squared;
} meter;

typedef struct {
    long double real, imaginary;
} number;

static bool same_component(long double a, long double b)
{
    return a == b || (isnan(a) && isnan(b));
}

static long double squared(number x)
{
    return x.real * x.real + x.imaginary * x.imaginary;
}

static long double magnitude(number x)
{
    return x.imaginary == 0 ? fabsl(x.real) : sqrtl(squared(x));
}

static void measure_pair(meter *m, number a, number b)
{
    bool finite = isfinite(squared(a)) && isfinite(squared(b));
    m->norm_squared += finite ? squared(a) : 0;
    if (same_component(a.real, b.real) && same_component(a.imaginary, b.imaginary))
        return;
    number step = {a.real - b.real, a.imaginary - b.imaginary};
    long double size = finite ? magnitude(step) : INFINITY;
    m->gap.unequal++;
    m->gap.differing +=
        !finite || size > m->tolerance.absolute + m->tolerance.relative * magnitude(b);
    m->gap.largest = fmax(m->gap.largest, (double)size);
    m->distance_squared += finite ? squared(step) : 0;
}

// clang-format off
#define EACH_WITH_SUMS \
    _Pragma("omp simd reduction(max : largest) reduction(+ : distance, norm, unequal, differing)")
// clang-format on

/* Returns false, having counted nothing, if a number or a sum is not finite. */
#define DEFINE_VECTOR_MEASURE(name, type)                                                          \
    CKPT_VECTORIZED static bool name(meter *m, const type *a, const type *b, size_t count)         \
    {                                                                                              \
        double absolute = m->tolerance.absolute, relative = m->tolerance.relative;                 \
        double largest = 0, distance = 0, norm = 0;                                                \
        uint64_t unequal = 0, differing = 0;                                                       \
        EACH_WITH_SUMS                                                                             \
        for (size_t i = 0; i < count; i++) {                                                       \
            double x = a[i], y = b[i], size = fabs(x - y);                                         \
            largest = size > largest ? size : largest;                                             \
            distance += size * size;                                                               \
            norm += x * x;                                                                         \
            unequal += size > 0;                                                                   \
            differing += size > absolute + relative * fabs(y);                                     \
        }                                                                                          \
        if (!isfinite(distance + norm))                                                            \
            return false;                                                                          \
        m->gap.unequal += unequal;                                                                 \
        m->gap.differing += differing;                                                             \
        m->gap.largest = fmax(m->gap.largest, largest);                                            \
        m->distance_squared += distance;                                                           \
        m->norm_squared += norm;                                                                   \
        return true;                                                                               \
    }

DEFINE_VECTOR_MEASURE(measure_floats, float)
DEFINE_VECTOR_MEASURE(measure_doubles, double)

static bool is_opaque(ckpt_dtype dtype)
{
    return ckpt_dtype_classify(dtype) == CKPT_CLASS_OPAQUE;
}

static bool fits_double(ckpt_dtype dtype)
{
    return ckpt_dtype_is_real(dtype) && dtype != CKPT_INT64 && dtype != CKPT_UINT64;
}

/* Packed and raw bits count as the unsigned integer that they spell. */
static number number_at(const uint8_t *elements, size_t index, ckpt_dtype dtype)
{
    size_t unit = ckpt_dtype_size(dtype);
    const uint8_t *element = elements + index * unit;
    if (dtype == CKPT_INT64)
        return (number){(long double)(int64_t)ckpt_load_le(element, unit), 0};
    if (dtype == CKPT_UINT64 || is_opaque(dtype))
        return (number){(long double)ckpt_load_le(element, unit), 0};
    double parts[2] = {0};
    ckpt_dtype_decode(parts, ckpt_dtype_component(dtype), element,
                      ckpt_dtype_is_real(dtype) ? 1 : 2);
    return (number){parts[0], parts[1]};
}

typedef struct {
    const ckpt_tensor *tensor;
    ckpt_reader *reader;
    uint8_t *piece;
} side;

static const uint8_t *element_at(const side *s, size_t index)
{
    return s->piece + index * ckpt_dtype_size(s->tensor->dtype);
}

static void measure_block(meter *m, const side *a, const side *b, size_t first, size_t count)
{
    ckpt_dtype a_type = a->tensor->dtype, b_type = b->tensor->dtype;
    if (!fits_double(a_type) || !fits_double(b_type)) {
        for (size_t i = first; i < first + count; i++)
            measure_pair(m, number_at(a->piece, i, a_type), number_at(b->piece, i, b_type));
        return;
    }
    if (a_type == CKPT_FLOAT32 && b_type == CKPT_FLOAT32 &&
        measure_floats(m, (const float *)a->piece + first, (const float *)b->piece + first, count))
        return;
    double x[BLOCK], y[BLOCK];
    ckpt_dtype_decode(x, a_type, element_at(a, first), count);
    ckpt_dtype_decode(y, b_type, element_at(b, first), count);
    if (!measure_doubles(m, x, y, count))
        for (size_t i = 0; i < count; i++)
            measure_pair(m, (number){x[i], 0}, (number){y[i], 0});
}

static ckpt_gap read_meter(const meter *m, uint64_t count)
{
    ckpt_gap gap = m->gap;
    gap.count = count;
    gap.distance = (double)sqrtl(m->distance_squared);
    gap.norm = (double)sqrtl(m->norm_squared);
    return gap;
}

/* Each piece of a sparse tensor, or of a strided view of deflated data, costs a pass over all. */
static uint64_t piece_length(const ckpt_tensor *tensor)
{
    uint64_t bytes = ckpt_tensor_is_contiguous(tensor)                       ? PLAIN_PIECE
                     : tensor->storage && !tensor->storage->extent->deflated ? GATHERED_PIECE
                                                                             : EXPANDED_PIECE;
    return bytes / ckpt_dtype_size(tensor->dtype);
}

static ckpt_status measure_sides(meter *m, const side sides[2], uint64_t length, ckpt_error *err)
{
    uint64_t count = ckpt_tensor_payload(sides[0].tensor)->count;
    for (uint64_t first = 0; first < count; first += length) {
        length = ckpt_min(length, count - first);
        for (const side *s = sides; s < sides + 2; s++)
            CKPT_TRY(ckpt_elements_copy(s->piece, s->tensor, first, length, s->reader, err));
        for (size_t at = 0; at < length; at += BLOCK)
            measure_block(m, &sides[0], &sides[1], at, ckpt_min(BLOCK, length - at));
    }
    CKPT_TRY(ckpt_tensor_verify(sides[0].tensor, sides[0].reader, err));
    return ckpt_tensor_verify(sides[1].tensor, sides[1].reader, err);
}

bool ckpt_tensors_comparable(const ckpt_tensor *a, const ckpt_tensor *b)
{
    return ckpt_tensor_has_data(a) && ckpt_tensor_has_data(b) &&
           ckpt_tensor_payload(a)->count == ckpt_tensor_payload(b)->count &&
           (a->dtype == b->dtype || (!is_opaque(a->dtype) && !is_opaque(b->dtype)));
}

ckpt_status ckpt_tensors_compare(ckpt_gap *out, const ckpt_tensor *a, const ckpt_tensor *b,
                                 ckpt_tolerance tolerance, ckpt_reader *reader, ckpt_error *err)
{
    uint64_t count = ckpt_tensor_payload(a)->count, length = piece_length(a);
    length = ckpt_min(length > piece_length(b) ? length : piece_length(b), count + 1);
    side sides[2] = {
        {a, ckpt_reader_inner(reader, 0), malloc(length * ckpt_dtype_size(a->dtype))},
        {b, ckpt_reader_inner(reader, 1), malloc(length * ckpt_dtype_size(b->dtype))},
    };
    meter m = {.tolerance = tolerance};
    ckpt_status status = sides[0].reader && sides[0].piece && sides[1].reader && sides[1].piece
                             ? measure_sides(&m, sides, length, err)
                             : CKPT_FAIL_MEMORY(err, ckpt_tensor_doc(a)->info.path);
    free(sides[0].piece);
    free(sides[1].piece);
    *out = read_meter(&m, count);
    return status;
}

static bool read_number(number *out, const ckpt_value *value)
{
    const ckpt_tensor *tensor = ckpt_value_tensor(value);
    _Alignas(double) uint8_t element[2 * sizeof(double)];
    ckpt_error ignored;
    if (value->kind == CKPT_INT || value->kind == CKPT_BOOL)
        *out = (number){(long double)value->integer, 0};
    else if (value->kind == CKPT_FLOAT)
        *out = (number){value->real, 0};
    else if (tensor && tensor->count == 1 && tensor->form != CKPT_TENSOR_QUANTIZED &&
             !is_opaque(tensor->dtype) &&
             ckpt_tensor_read(element, tensor->dtype, value, 0, 1, &ignored) == CKPT_OK)
        *out = number_at(element, 0, tensor->dtype);
    else
        return false;
    return true;
}

bool ckpt_numbers_compare(ckpt_gap *gap, const ckpt_value *a, const ckpt_value *b,
                          ckpt_tolerance tolerance)
{
    number x, y;
    if (!read_number(&x, a) || !read_number(&y, b))
        return false;
    meter m = {.tolerance = tolerance};
    measure_pair(&m, x, y);
    ckpt_gap pair = read_meter(&m, 1);
    ckpt_gap_add(gap, &pair);
    return true;
}

void ckpt_gap_add(ckpt_gap *total, const ckpt_gap *part)
{
    total->count += part->count;
    total->unequal += part->unequal;
    total->differing += part->differing;
    total->largest = fmax(total->largest, part->largest);
    total->distance = hypot(total->distance, part->distance);
    total->norm = hypot(total->norm, part->norm);
}

double ckpt_gap_relative(const ckpt_gap *gap)
{
    if (isinf(gap->largest))
        return INFINITY;
    return gap->distance == 0 ? 0 : gap->distance / gap->norm;
}
