/* Weighted means. Sums are kept in doubles and rounded once, so a weight that is the same in every
 * input stays bit for bit what it was, and masks filled with the lowest float32 do not overflow. */
#include "scan/mean.h"

#include <stdlib.h>

#include "core/dtype.h"
#include "scan/elements.h"
#include "util/bytes.h"
#include "util/error.h"
#include "util/floats.h"

enum {
    BLOCK = 1024,     /* numbers narrowed at a time, within the first-level cache */
    PIECE = 32 << 10, /* numbers summed at a time, within the second */
};

typedef struct {
    ckpt_provider provider;
    const ckpt_term *terms;
    size_t count;
    double total; /* of the shares */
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

#define DIVIDE(type, out, sums, count)                                                             \
    for (size_t i = 0; i < (count); i++)                                                           \
    memcpy((out) + i * sizeof(type), &(type){(type)((sums)[i] / total)}, sizeof(type))

/* `out` may have any alignment. */
CKPT_VECTORIZED static void finish(uint8_t *restrict out, ckpt_dtype dtype, const double *sums,
                                   size_t count, double total)
{
    _Alignas(64) float narrow[BLOCK];
    uint16_t encoded[BLOCK];
    if (dtype == CKPT_FLOAT64)
        DIVIDE(double, out, sums, count);
    else if (dtype == CKPT_FLOAT32)
        DIVIDE(float, out, sums, count);
    else
        for (size_t done = 0, length; done < count; done += length) {
            length = ckpt_min(BLOCK, count - done);
            DIVIDE(float, (uint8_t *)narrow, sums + done, length);
            ckpt_dtype_encode(encoded, dtype, narrow, length);
            memcpy(out + done * sizeof *encoded, encoded, length * sizeof *encoded);
        }
}

static const char *path_of(const ckpt_term *term)
{
    return ckpt_tensor_doc(term->tensor)->info.path;
}

/* `sums` and `piece` have room for a double for each number. */
static ckpt_status add_terms(double *sums, void *piece, const mean *m, ckpt_reader *reader,
                             uint64_t first, uint64_t count, ckpt_error *err)
{
    size_t numbers = ckpt_dtype_is_real(m->dtype) ? count : 2 * count;
    for (size_t i = 0, added = 0; i < m->count; i++) {
        const ckpt_term *term = &m->terms[i];
        ckpt_reader *inner = ckpt_reader_inner(reader, i);
        if (!inner)
            return CKPT_FAIL_MEMORY(err, path_of(term));
        if (term->share == 0) /* its NaNs do not count either */
            continue;
        CKPT_TRY(ckpt_elements_copy(piece, term->tensor, first, count, inner, err));
        accumulate(sums, added++ == 0, piece, ckpt_dtype_component(term->tensor->dtype), numbers,
                   term->share);
    }
    return CKPT_OK;
}

static ckpt_status read_mean(void *out, const ckpt_provider *self, ckpt_reader *reader,
                             uint64_t offset, size_t size, ckpt_error *err)
{
    const mean *m = (const mean *)self;
    ckpt_dtype component = ckpt_dtype_component(m->dtype);
    size_t unit = ckpt_dtype_size(m->dtype),
           room = ckpt_min(size / ckpt_dtype_size(component) + 1, PIECE);
    size_t most = PIECE * ckpt_dtype_size(component);
    double *sums = ckpt_piece_take(reader, 2 * room * sizeof *sums);
    if (!sums)
        return CKPT_FAIL_MEMORY(err, path_of(m->terms));
    ckpt_status status = CKPT_OK;
    for (size_t done = 0, length; done < size && status == CKPT_OK; done += length) {
        length = ckpt_min(most, size - done);
        size_t numbers = length / ckpt_dtype_size(component);
        status =
            add_terms(sums, sums + room, m, reader, (offset + done) / unit, length / unit, err);
        if (status == CKPT_OK)
            finish((uint8_t *)out + done, component, sums, numbers, m->total);
    }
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

ckpt_value *ckpt_tensor_mean(ckpt_doc *doc, const ckpt_term *terms, size_t count)
{
    mean *m = ckpt_arena_alloc(&doc->arena, 1, sizeof *m);
    if (!m)
        return NULL;
    *m = (mean){{read_mean, verify_mean, true}, terms, count, 0, terms[0].tensor->dtype};
    for (size_t i = 0; i < count; i++) {
        m->provider.divisible &= ckpt_tensor_is_divisible(terms[i].tensor);
        m->total += terms[i].share;
        m->dtype = common_dtype(m->dtype, terms[i].tensor->dtype);
    }
    const ckpt_tensor *first = terms[0].tensor;
    ckpt_tensor view = {.dtype = m->dtype, .rank = first->rank, .shape = first->shape};
    if (!(view.storage = ckpt_storage_provided_as(doc, &m->provider, m->dtype, first->count)))
        return NULL;
    view.storage->device = ckpt_tensor_device(first);
    ckpt_value *value = ckpt_value_new(doc, CKPT_NONE);
    ckpt_error ignored;
    return ckpt_tensor_init(doc, value, &view, &ignored) == CKPT_OK ? value : NULL;
}
