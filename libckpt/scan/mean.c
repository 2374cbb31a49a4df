/* Weighted means. Sums are kept in doubles and rounded once, so a weight that is the same in every
 * input stays bit for bit what it was, and masks filled with the lowest float32 do not overflow. */
#include "scan/mean.h"

#include <math.h>
#include <stdlib.h>

#include "core/dtype.h"
#include "scan/elements.h"
#include "util/bytes.h"
#include "util/error.h"
#include "util/floats.h"

enum {
    BLOCK = 1024,     /* numbers summed at a time, within the first-level cache */
    PIECE = 32 << 10, /* numbers read at a time from each input */
    GROUP = 4,        /* inputs whose pieces are added together */
};

typedef struct {
    ckpt_provider provider;
    const ckpt_term *terms;
    size_t count;
    double total;   /* of the shares */
    double inverse; /* of that, if it is exact and so spares a division; or 0 */
    ckpt_dtype dtype;
} mean;

bool ckpt_dtype_can_average(ckpt_dtype dtype)
{
    dtype = ckpt_dtype_component(dtype);
    return ckpt_dtype_classify(dtype) == CKPT_CLASS_FLOAT && ckpt_dtype_size(dtype) >= 2;
}

#define ACCUMULATE(type, widen)                                                                    \
    for (size_t i = 0; i < count; i++)                                                             \
    sums[i] = (first ? -0.0 : sums[i]) + share * widen(((const type *)numbers)[i])

/* Sums start at -0, to which adding keeps the sign of a zero. */
CKPT_VECTORIZED static void accumulate(double *sums, bool first, const void *numbers,
                                       ckpt_dtype dtype, size_t count, double share)
{
    if (dtype == CKPT_FLOAT32)
        ACCUMULATE(float, (double));
    else if (dtype == CKPT_BFLOAT16)
        ACCUMULATE(uint16_t, ckpt_bfloat_value);
    else if (dtype == CKPT_FLOAT64)
        ACCUMULATE(double, (double));
    else
        ACCUMULATE(uint16_t, ckpt_half_value);
}

#define STORE(type, out, quotient)                                                                 \
    for (size_t i = 0; i < count; i++)                                                             \
    memcpy((out) + i * sizeof(type), &(type){(type)(quotient)}, sizeof(type))

/* At most a block. `out` may have any alignment. */
CKPT_VECTORIZED static void finish(uint8_t *restrict out, const mean *m, const double *sums,
                                   size_t count)
{
    _Alignas(64) float narrow[BLOCK];
    uint16_t encoded[BLOCK];
    const double total = m->total, inverse = m->inverse;
    ckpt_dtype dtype = ckpt_dtype_component(m->dtype);
    uint8_t *floats = dtype == CKPT_FLOAT32 ? out : (uint8_t *)narrow;
    if (dtype == CKPT_FLOAT64)
        STORE(double, out, sums[i] / total);
    else if (inverse != 0)
        STORE(float, floats, sums[i] * inverse);
    else
        STORE(float, floats, sums[i] / total);
    if (ckpt_dtype_size(dtype) == sizeof *encoded) {
        ckpt_dtype_encode(encoded, dtype, narrow, count);
        memcpy(out, encoded, count * sizeof *encoded);
    }
}

static const char *path_of(const ckpt_term *term)
{
    return ckpt_tensor_doc(term->tensor)->info.path;
}

/* The same range of several inputs, in memory. */
typedef struct {
    const ckpt_term *terms[GROUP];
    uint8_t *pieces;
    size_t piece_size, count;
    size_t next; /* the term after them */
} group;

static ckpt_status read_group(group *g, const mean *m, ckpt_reader *reader, uint64_t first,
                              uint64_t count, ckpt_error *err)
{
    for (g->count = 0; g->count < GROUP && g->next < m->count; g->next++) {
        const ckpt_term *term = &m->terms[g->next];
        ckpt_reader *inner = ckpt_reader_inner(reader, g->next);
        if (!inner)
            return CKPT_FAIL_MEMORY(err, path_of(term));
        if (term->share == 0) /* its NaNs do not count either */
            continue;
        CKPT_TRY(ckpt_elements_copy(g->pieces + g->count * g->piece_size, term->tensor, first,
                                    count, inner, err));
        g->terms[g->count++] = term;
    }
    return CKPT_OK;
}

static bool is_float_pair(const mean *m, const group *g)
{
    return m->count == 2 && g->count == 2 && m->inverse != 0 &&
           g->terms[0]->tensor->dtype == CKPT_FLOAT32 && g->terms[1]->tensor->dtype == CKPT_FLOAT32;
}

/* A float32 sum is rounded just as the exact mean would be, unless it overflows. Then both numbers
 * are large, and halving them is exact. */
static inline float midpoint(float x, float y)
{
    float sum = x + y, of_halves = 0.5F * x + 0.5F * y;
    return fabsf(sum) < INFINITY ? 0.5F * sum : of_halves;
}

/* The commonest mean in one pass, with the same roundings. */
CKPT_VECTORIZED static void mean_of_float_pair(uint8_t *restrict out, const mean *m, const group *g,
                                               size_t count)
{
    const float *x = (const float *)g->pieces, *y = (const float *)(g->pieces + g->piece_size);
    const double x_share = g->terms[0]->share, y_share = g->terms[1]->share, inverse = m->inverse;
    if (x_share == y_share)
        STORE(float, out, midpoint(x[i], y[i]));
    else
        STORE(float, out, (x_share * x[i] + y_share * y[i]) * inverse);
}

static void add_group(double *sums, bool first, const group *g, size_t start, size_t count)
{
    for (size_t i = 0; i < g->count; i++) {
        ckpt_dtype dtype = ckpt_dtype_component(g->terms[i]->tensor->dtype);
        accumulate(sums, first && i == 0,
                   g->pieces + i * g->piece_size + start * ckpt_dtype_size(dtype), dtype, count,
                   g->terms[i]->share);
    }
}

/* `sums` holds them all between groups. With one group, its first block serves for every block. */
static ckpt_status read_piece(uint8_t *out, double *sums, group g, const mean *m,
                              ckpt_reader *reader, uint64_t offset, size_t size, ckpt_error *err)
{
    size_t unit = ckpt_dtype_size(m->dtype),
           number_size = ckpt_dtype_size(ckpt_dtype_component(m->dtype)),
           numbers = size / number_size;
    for (bool first = true; g.next < m->count; first = false) {
        CKPT_TRY(read_group(&g, m, reader, offset / unit, size / unit, err));
        if (is_float_pair(m, &g)) {
            mean_of_float_pair(out, m, &g, numbers);
            break;
        }
        for (size_t at = 0; at < numbers; at += BLOCK) {
            double *block = m->count > GROUP ? sums + at : sums;
            size_t count = ckpt_min(BLOCK, numbers - at);
            add_group(block, first, &g, at, count);
            if (g.next == m->count)
                finish(out + at * number_size, m, block, count);
        }
    }
    return CKPT_OK;
}

static ckpt_status read_mean(void *out, const ckpt_provider *self, ckpt_reader *reader,
                             uint64_t offset, size_t size, ckpt_error *err)
{
    const mean *m = (const mean *)self;
    size_t number_size = ckpt_dtype_size(ckpt_dtype_component(m->dtype)),
           room = ckpt_min((size / number_size / BLOCK + 1) * BLOCK, PIECE),
           most = room * number_size;
    double *sums = ckpt_piece_take(reader, room * sizeof *sums + ckpt_min(m->count, GROUP) * most);
    if (!sums)
        return CKPT_FAIL_MEMORY(err, path_of(m->terms));
    group g = {.pieces = (uint8_t *)(sums + room), .piece_size = most};
    ckpt_status status = CKPT_OK;
    for (size_t done = 0; done < size && status == CKPT_OK; done += most)
        status = read_piece((uint8_t *)out + done, sums, g, m, reader, offset + done,
                            ckpt_min(most, size - done), err);
    ckpt_piece_give_back(reader, sums);
    return status;
}

static ckpt_status verify_mean(const ckpt_provider *self, ckpt_reader *reader, ckpt_error *err)
{
    const mean *m = (const mean *)self;
    for (size_t i = 0; i < m->count; i++) {
        const ckpt_tensor *tensor = m->terms[i].tensor;
        ckpt_reader *inner = ckpt_reader_inner(reader, i);
        if (!inner)
            return CKPT_FAIL_MEMORY(err, path_of(&m->terms[i]));
        ckpt_status status = ckpt_tensor_verify(tensor, inner, err);
        /* The writer watches only its own document's files. */
        const ckpt_source *source = tensor->storage->extent->source;
        if (i > 0 && source->fd >= 0)
            CKPT_TRY(ckpt_source_check_unchanged(source, false, err));
        CKPT_TRY(status);
    }
    return CKPT_OK;
}

static ckpt_dtype common_dtype(ckpt_dtype a, ckpt_dtype b)
{
    if (ckpt_dtype_size(a) != ckpt_dtype_size(b))
        return ckpt_dtype_size(a) > ckpt_dtype_size(b) ? a : b;
    return a == b ? a : CKPT_FLOAT32; /* float16 and bfloat16 */
}

/* Terms that are all permuted alike, as by channels_last, as vectors. Otherwise NULL. */
static const ckpt_term *in_stored_order(ckpt_arena *arena, const ckpt_term *terms, size_t count)
{
    const ckpt_tensor *first = terms[0].tensor;
    if (first->rank < 2 || ckpt_tensor_is_as_stored(first))
        return NULL;
    ckpt_term *flat = ckpt_arena_alloc(arena, count, sizeof *flat);
    ckpt_tensor *vectors = flat ? ckpt_arena_alloc(arena, count, sizeof *vectors) : NULL;
    for (size_t i = 0; vectors && i < count; i++) {
        const ckpt_tensor *tensor = terms[i].tensor;
        if (memcmp(tensor->strides, first->strides, first->rank * sizeof *first->strides) != 0 ||
            !ckpt_tensor_flatten(&vectors[i], tensor))
            return NULL;
        flat[i] = (ckpt_term){&vectors[i], terms[i].share};
    }
    return vectors ? flat : NULL;
}

ckpt_value *ckpt_tensor_mean(ckpt_doc *doc, const ckpt_term *terms, size_t count, bool keeps_order)
{
    mean *m = ckpt_arena_alloc(&doc->arena, 1, sizeof *m);
    if (!m)
        return NULL;
    const ckpt_term *flat = keeps_order ? in_stored_order(&doc->arena, terms, count) : NULL;
    *m = (mean){{read_mean, verify_mean, true}, flat ? flat : terms, count, 0, 0,
                terms[0].tensor->dtype};
    for (size_t i = 0; i < count; i++) {
        m->provider.divisible &= ckpt_tensor_is_divisible(m->terms[i].tensor);
        m->total += terms[i].share;
        m->dtype = common_dtype(m->dtype, terms[i].tensor->dtype);
    }
    if (frexp(m->total, &(int){0}) == 0.5 && isnormal(1 / m->total))
        m->inverse = 1 / m->total;
    const ckpt_tensor *first = terms[0].tensor;
    ckpt_tensor view = {.dtype = m->dtype,
                        .rank = first->rank,
                        .shape = first->shape,
                        .strides = flat ? first->strides : NULL};
    if (!(view.storage = ckpt_storage_provided_as(doc, &m->provider, m->dtype, first->count)))
        return NULL;
    view.storage->device = ckpt_tensor_device(first);
    ckpt_value *value = ckpt_value_new(doc, CKPT_NONE);
    ckpt_error ignored;
    return ckpt_tensor_init(doc, value, &view, &ignored) == CKPT_OK ? value : NULL;
}
