/* Differences between streams of numbers. A block is taken in single precision where that settles
 * it, and else in double. 64-bit integers, complex numbers and blocks with a NaN or an infinity are
 * taken one pair at a time. */
#include "scan/compare.h"

#include <float.h>
#include <math.h>

#include "core/dtype.h"
#include "scan/elements.h"
#include "util/bytes.h"
#include "util/error.h"
#include "util/floats.h"

enum {
    BLOCK = 2048,            /* numbers widened at a time, within the first-level cache */
    PLAIN_PIECE = 128 << 10, /* bytes of each side, which together stay in the second */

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

#define EACH_WITH_SUMS                                                                             \
    _Pragma("omp simd reduction(max : largest) reduction(+ : distance, norm, unequal)")

/* Returns false, having counted nothing, if a number or a sum is not finite. */
CKPT_VECTORIZED static bool measure_doubles(meter *m, const double *a, const double *b,
                                            size_t count)
{
    double absolute = m->tolerance.absolute, relative = m->tolerance.relative;
    double largest = 0, distance = 0, norm = 0;
    uint64_t unequal = 0, tolerated = 0;
    EACH_WITH_SUMS
    for (size_t i = 0; i < count; i++) {
        double size = fabs(a[i] - b[i]);
        largest = largest > size ? largest : size;
        distance += size * size;
        norm += a[i] * a[i];
        unequal += a[i] != b[i];
    }
    if (!isfinite(distance + norm))
        return false;
    for (size_t i = 0; i < (unequal > 0 && absolute + relative > 0 ? count : 0); i++)
        tolerated += (a[i] != b[i]) & !(fabs(a[i] - b[i]) > absolute + relative * fabs(b[i]));
    m->gap.unequal += unequal;
    m->gap.differing += unequal - tolerated;
    m->gap.largest = fmax(m->gap.largest, largest);
    m->distance_squared += distance;
    m->norm_squared += norm;
    return true;
}

/* Of a block, in single precision. All but the count is of numbers multiplied by SKETCH_SCALE,
 * which keeps the squares of an optimizer's tiny moments from being subnormal, and so slow. */
typedef struct {
    float largest, distance_squared, norm_squared;
    uint32_t unequal;
} sketch;

#define SKETCH_SCALE 0x1p32F

/* Order does not matter, so narrow numbers stay two to a word, and fill whole vectors. */
#define EACH_PAIR(bits, widen, statements)                                                         \
    for (size_t i = 0; i < words; i++)                                                             \
        for (int shift = 0; shift < 32; shift += (bits)) {                                         \
            float x = widen(a[i] >> shift & UINT32_MAX >> (32 - (bits))) * SKETCH_SCALE;           \
            float y = widen(b[i] >> shift & UINT32_MAX >> (32 - (bits))) * SKETCH_SCALE;           \
            float size = fabsf(x - y);                                                             \
            statements                                                                             \
        }

/* How many pairs are surely beyond a tolerance, and how many may be, for all that rounding tells.
 */
typedef struct {
    uint32_t surely, possibly;
} excess;

/* A difference and its bound are rounded four times between them, each by half an epsilon. */
#define ROUNDING_MARGIN (8 * FLT_EPSILON)

#define DEFINE_PASSES(name, bits, widen)                                                           \
    CKPT_VECTORIZED static sketch sketch_##name(const uint32_t *a, const uint32_t *b,              \
                                                size_t words)                                      \
    {                                                                                              \
        float largest = 0, distance = 0, norm = 0;                                                 \
        uint32_t unequal = 0;                                                                      \
        EACH_WITH_SUMS                                                                             \
        EACH_PAIR(bits, widen, {                                                                   \
            largest = largest > size ? largest : size;                                             \
            distance += size * size;                                                               \
            norm += x * x;                                                                         \
            unequal += x != y;                                                                     \
        })                                                                                         \
        return (sketch){largest, distance, norm, unequal};                                         \
    }                                                                                              \
                                                                                                   \
    CKPT_VECTORIZED static excess excess_of_##name(const uint32_t *a, const uint32_t *b,           \
                                                   size_t words, float absolute, float relative)   \
    {                                                                                              \
        uint32_t surely = 0, within = 0;                                                           \
        EACH_PAIR(bits, widen, {                                                                   \
            float bound = absolute + relative * fabsf(y);                                          \
            surely += size * (1 - ROUNDING_MARGIN) > bound;                                        \
            within += size * (1 + ROUNDING_MARGIN) <= bound;                                       \
        })                                                                                         \
        return (excess){surely, (uint32_t)(words * (32 / (bits))) - within};                       \
    }

DEFINE_PASSES(floats, 32, ckpt_float_from_bits)
DEFINE_PASSES(bfloats, 16, ckpt_bfloat_value)
DEFINE_PASSES(halves, 16, ckpt_half_value)

static const struct passes {
    ckpt_dtype dtype;
    size_t per_word;
    sketch (*sketch)(const uint32_t *a, const uint32_t *b, size_t words);
    excess (*excess)(const uint32_t *a, const uint32_t *b, size_t words, float absolute,
                     float relative);
} quick_types[] = {
    {CKPT_FLOAT32, 1, sketch_floats, excess_of_floats},
    {CKPT_BFLOAT16, 2, sketch_bfloats, excess_of_bfloats},
    {CKPT_FLOAT16, 2, sketch_halves, excess_of_halves},
};

/* Returns false, having counted nothing, if the block's sums left their range, if it holds the
 * largest difference so far, or if one of its differences lies on the edge of the tolerance. */
static bool measure_singles(meter *m, const struct passes *passes, const void *a, const void *b,
                            size_t words)
{
    const float faintest = 0x1p-100F; /* of a sum that has lost nothing to underflow */
    const sketch s = passes->sketch(a, b, words);
    double largest = (double)s.largest / SKETCH_SCALE, square = (double)SKETCH_SCALE * SKETCH_SCALE;
    double absolute = m->tolerance.absolute * SKETCH_SCALE, relative = m->tolerance.relative;
    if (!isfinite(s.distance_squared + s.norm_squared) || s.norm_squared < faintest)
        return false;
    if (s.unequal > 0 && (s.distance_squared < faintest || largest > m->gap.largest))
        return false;
    excess beyond = {s.unequal, s.unequal};
    if (s.largest * (1 + ROUNDING_MARGIN) <= absolute)
        beyond = (excess){0, 0};
    else if (relative > FLT_MAX) /* no float holds it */
        return false;
    else if (absolute + relative > 0)
        beyond = passes->excess(a, b, words, (float)absolute, (float)relative);
    if (beyond.surely != beyond.possibly)
        return false;
    m->gap.unequal += s.unequal;
    m->gap.differing += beyond.surely;
    m->distance_squared += s.distance_squared / square;
    m->norm_squared += s.norm_squared / square;
    return true;
}

static bool measure_quickly(meter *m, ckpt_dtype dtype, const void *a, const void *b, size_t count)
{
    for (const struct passes *each = quick_types; each < quick_types + CKPT_COUNT_OF(quick_types);
         each++)
        if (each->dtype == dtype && count % each->per_word == 0)
            return measure_singles(m, each, a, b, count / each->per_word);
    return false;
}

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
    const void *stored[] = {element_at(a, first), element_at(b, first)};
    if (a_type == b_type && measure_quickly(m, a_type, stored[0], stored[1], count))
        return;
    _Alignas(64) double x[BLOCK], y[BLOCK];
    ckpt_dtype_decode(x, a_type, stored[0], count);
    ckpt_dtype_decode(y, b_type, stored[1], count);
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

/* Each piece of a sparse tensor costs a pass over all of it. */
static uint64_t piece_length(const ckpt_tensor *tensor)
{
    return (tensor->storage ? PLAIN_PIECE : EXPANDED_PIECE) / ckpt_dtype_size(tensor->dtype);
}

static uint64_t common_length(const ckpt_tensor *a, const ckpt_tensor *b, uint64_t count)
{
    uint64_t length = piece_length(a);
    return ckpt_min(length > piece_length(b) ? length : piece_length(b), count + 1);
}

static ckpt_status measure_sides(meter *m, const side sides[2], uint64_t first, uint64_t end,
                                 uint64_t length, ckpt_error *err)
{
    for (; first < end; first += length) {
        length = ckpt_min(length, end - first);
        for (const side *s = sides; s < sides + 2; s++)
            CKPT_TRY(ckpt_elements_copy(s->piece, s->tensor, first, length, s->reader, err));
        for (size_t at = 0; at < length; at += BLOCK)
            measure_block(m, &sides[0], &sides[1], at, ckpt_min(BLOCK, length - at));
    }
    return CKPT_OK;
}

/* Both, with their dimensions in the order in which the first is stored. */
static void reorder(ckpt_reordered room[2], const ckpt_tensor **a, const ckpt_tensor **b)
{
    if ((*a)->rank < 2 || !ckpt_tensor_has_shape(*a, (*b)->rank, (*b)->shape) || !(*b)->storage ||
        ckpt_tensor_payload(*b) != *b)
        return;
    *b = ckpt_tensor_reorder(&room[1], *b, *a);
    *a = ckpt_tensor_reorder(&room[0], *a, *a);
}

bool ckpt_tensors_comparable(const ckpt_tensor *a, const ckpt_tensor *b)
{
    return ckpt_tensor_has_data(a) && ckpt_tensor_has_data(b) &&
           ckpt_tensor_payload(a)->count == ckpt_tensor_payload(b)->count &&
           (a->dtype == b->dtype || (!is_opaque(a->dtype) && !is_opaque(b->dtype)));
}

bool ckpt_tensors_are_divisible(const ckpt_tensor *a, const ckpt_tensor *b)
{
    ckpt_reordered room[2];
    reorder(room, &a, &b);
    return ckpt_tensor_is_divisible(a) && ckpt_tensor_is_divisible(b);
}

uint64_t ckpt_tensors_compare_memory(const ckpt_tensor *a, const ckpt_tensor *b)
{
    ckpt_reordered room[2];
    reorder(room, &a, &b);
    uint64_t length = common_length(a, b, ckpt_tensor_payload(a)->count);
    return length * (ckpt_dtype_size(a->dtype) + ckpt_dtype_size(b->dtype)) +
           ckpt_elements_memory(a) + ckpt_elements_memory(b);
}

ckpt_status ckpt_tensors_compare_part(ckpt_gap *out, const ckpt_tensor *a, const ckpt_tensor *b,
                                      uint64_t first, uint64_t count, ckpt_tolerance tolerance,
                                      ckpt_reader *reader, ckpt_error *err)
{
    ckpt_reordered room[2];
    reorder(room, &a, &b);
    uint64_t length = common_length(a, b, count);
    side sides[2] = {{a, ckpt_reader_inner(reader, 0)}, {b, ckpt_reader_inner(reader, 1)}};
    size_t a_size = (length * ckpt_dtype_size(a->dtype) + BLOCK - 1) / BLOCK * BLOCK;
    uint8_t *pieces = ckpt_piece_take(reader, a_size + length * ckpt_dtype_size(b->dtype));
    meter m = {.tolerance = tolerance};
    ckpt_status status;
    if (pieces && sides[0].reader && sides[1].reader) {
        sides[0].piece = pieces;
        sides[1].piece = pieces + a_size;
        status = measure_sides(&m, sides, first, first + count, length, err);
    } else {
        status = CKPT_FAIL_MEMORY(err, ckpt_tensor_doc(a)->info.path);
    }
    ckpt_piece_give_back(reader, pieces);
    *out = read_meter(&m, count);
    return status;
}

ckpt_status ckpt_tensors_compare(ckpt_gap *out, const ckpt_tensor *a, const ckpt_tensor *b,
                                 ckpt_tolerance tolerance, ckpt_reader *reader, ckpt_error *err)
{
    CKPT_TRY(ckpt_tensors_compare_part(out, a, b, 0, ckpt_tensor_payload(a)->count, tolerance,
                                       reader, err));
    CKPT_TRY(ckpt_tensor_verify(a, ckpt_reader_inner(reader, 0), err));
    return ckpt_tensor_verify(b, ckpt_reader_inner(reader, 1), err);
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
