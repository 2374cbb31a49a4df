/* Streaming the elements of strided views. */
#include "scan/elements.h"

#include <stdlib.h>

#include "core/bytes.h"
#include "core/dtype.h"
#include "core/error.h"

enum {
    GATHER_SIZE = 8 << 20,   /* of output made at once from a strided view */
    SPAN_SIZE = 1 << 20,     /* of storage read at once for it */
    CHEAP_SPAN = 16 << 10,   /* no dearer to read whole than in two parts */
    SPARSEST_SPAN = 8,       /* bytes worth reading for each byte wanted */
    MAX_EXPANSION = 1 << 30, /* bytes that a tensor may stand for beyond those it stores */
};

/* Dimensions of the view, or of a block of it. All are in elements. */
typedef struct {
    int rank;
    uint64_t length[CKPT_MAX_RANK], from[CKPT_MAX_RANK], to[CKPT_MAX_RANK]; /* strides in and out */
} box;

typedef struct {
    const ckpt_tensor *tensor;
    ckpt_reader *reader;
    const ckpt_sink *sink;
    ckpt_error *err;
    size_t unit; /* bytes in an element */
    uint8_t *out, *span;
    bool span_is_whole; /* `span` holds everything the view reaches */
} stream;

const ckpt_tensor *ckpt_tensor_payload(const ckpt_tensor *tensor)
{
    return tensor->extras && tensor->extras->packed ? tensor->extras->packed : tensor;
}

ckpt_doc *ckpt_tensor_doc(const ckpt_tensor *tensor)
{
    return tensor->storage ? tensor->storage->doc
                           : ckpt_tensor_doc(ckpt_value_item(tensor->extras->parts, 0)->tensor);
}

/* Drops dimensions of length 1 and joins those that follow each other in memory. */
static void simplify(box *out, const ckpt_tensor *tensor)
{
    out->rank = 0;
    for (int i = 0; i < tensor->rank; i++) {
        uint64_t length = (uint64_t)tensor->shape[i], stride = (uint64_t)tensor->strides[i];
        if (length == 1)
            continue;
        bool joins = out->rank > 0 && out->from[out->rank - 1] == length * stride;
        int at = joins ? out->rank - 1 : out->rank++;
        out->length[at] = joins ? out->length[at] * length : length;
        out->from[at] = stride;
    }
    uint64_t count = 1;
    for (int i = out->rank - 1; i >= 0; count *= out->length[i--])
        out->to[i] = count;
}

static bool is_one_run(const box *view)
{
    return view->rank == 0 || (view->rank == 1 && view->from[0] == 1);
}

bool ckpt_tensor_is_contiguous(const ckpt_tensor *tensor)
{
    if (!tensor->storage)
        return false;
    box view;
    simplify(&view, ckpt_tensor_payload(tensor));
    return is_one_run(&view);
}

bool ckpt_tensor_is_streamable(const ckpt_tensor *tensor)
{
    uint64_t stored = tensor->storage ? tensor->storage->size : 0;
    return ckpt_tensor_has_data(tensor) &&
           ckpt_tensor_payload(tensor)->count * ckpt_dtype_size(tensor->dtype) <=
               stored + MAX_EXPANSION;
}

static void negate(uint8_t *bytes, size_t size, ckpt_dtype dtype, bool imaginary_only)
{
    size_t unit = ckpt_dtype_size(ckpt_dtype_component(dtype));
    ckpt_dtype_class class = ckpt_dtype_classify(dtype);
    for (size_t at = imaginary_only ? unit : 0; at < size; at += imaginary_only ? 2 * unit : unit)
        if (class == CKPT_CLASS_FLOAT || class == CKPT_CLASS_COMPLEX)
            bytes[at + unit - 1] ^= 0x80;
        else
            ckpt_store_le(bytes + at, -ckpt_load_le(bytes + at, unit), unit);
}

static ckpt_status deliver(const stream *s, uint8_t *bytes, size_t size)
{
    const ckpt_tensor *tensor = s->tensor;
    if (tensor->storage->big_endian && tensor->storage->number_size > 1)
        ckpt_swap_bytes(bytes, size, tensor->storage->number_size);
    if (tensor->extras && tensor->extras->conjugate &&
        ckpt_dtype_classify(tensor->dtype) == CKPT_CLASS_COMPLEX)
        negate(bytes, size, tensor->dtype, true);
    if (tensor->extras && tensor->extras->negate)
        negate(bytes, size, tensor->dtype, false);
    return s->sink->take(s->sink->context, bytes, size, s->err);
}

/* `start` counts from the view's first element. */
static ckpt_status fetch(uint8_t *out, const stream *s, uint64_t start, uint64_t count)
{
    return ckpt_reader_read(out, s->reader, s->tensor->storage->extent,
                            ((uint64_t)s->tensor->offset + start) * s->unit, count * s->unit,
                            s->err);
}

static ckpt_status out_of_memory(const stream *s)
{
    return CKPT_FAIL_MEMORY(s->err, s->tensor->storage->doc->info.path);
}

static ckpt_status stream_contiguous(stream *s, uint64_t first, uint64_t count)
{
    uint64_t piece = ckpt_min(count, CKPT_PIECE / s->unit);
    if (!(s->out = malloc(piece * s->unit)))
        return out_of_memory(s);
    for (uint64_t done = 0; done < count; done += piece) {
        piece = ckpt_min(piece, count - done);
        CKPT_TRY(fetch(s->out, s, first + done, piece));
        CKPT_TRY(deliver(s, s->out, piece * s->unit));
    }
    return CKPT_OK;
}

#define COPY_EACH(size)                                                                            \
    for (uint64_t i = 0; i < length; i++)                                                          \
    memcpy(out + i * to, in + i * from, size)

static void copy_box(uint8_t *out, const uint8_t *in, const box *b, int dimension, size_t unit)
{
    uint64_t length = b->length[dimension], from = b->from[dimension] * unit,
             to = b->to[dimension] * unit;
    if (dimension + 1 < b->rank)
        for (uint64_t i = 0; i < length; i++)
            copy_box(out + i * to, in + i * from, b, dimension + 1, unit);
    else if (from == unit)
        memcpy(out, in, length * unit);
    else if (unit == 4)
        COPY_EACH(4);
    else if (unit == 2)
        COPY_EACH(2);
    else
        COPY_EACH(unit);
}

static uint64_t span_of(const box *b)
{
    uint64_t span = 1;
    for (int i = 0; i < b->rank; i++)
        span += (b->length[i] - 1) * b->from[i];
    return span;
}

/* Halves the box along its widest stride until the part of the storage under it is worth reading.
 */
static ckpt_status gather(uint8_t *out, const stream *s, box *b, uint64_t start)
{
    uint64_t span = span_of(b), count = 1;
    int widest = 0;
    for (int i = 0; i < b->rank; i++) {
        count *= b->length[i];
        if (b->length[i] > 1 && (b->length[widest] == 1 || b->from[i] > b->from[widest]))
            widest = i;
    }
    if (s->span_is_whole) {
        copy_box(out, s->span + start * s->unit, b, 0, s->unit);
        return CKPT_OK;
    }
    if (span * s->unit <= CHEAP_SPAN ||
        (span * s->unit <= SPAN_SIZE && span <= SPARSEST_SPAN * count)) {
        CKPT_TRY(fetch(s->span, s, start, span));
        copy_box(out, s->span, b, 0, s->unit);
        return CKPT_OK;
    }
    uint64_t length = b->length[widest], half = length / 2;
    b->length[widest] = half;
    CKPT_TRY(gather(out, s, b, start));
    b->length[widest] = length - half;
    CKPT_TRY(gather(out + half * b->to[widest] * s->unit, s, b, start + half * b->from[widest]));
    b->length[widest] = length;
    return CKPT_OK;
}

/* Makes the output in blocks of whole rows of one dimension, the outermost whose rows fit. */
static ckpt_status stream_strided(stream *s, const box *view, uint64_t first, uint64_t count)
{
    uint64_t capacity = ckpt_min(s->tensor->count, GATHER_SIZE / s->unit), span = span_of(view);
    /* Deflated data cannot be read out of order. */
    s->span_is_whole = span * s->unit <= SPAN_SIZE || s->tensor->storage->extent->deflated;
    s->out = malloc(capacity * s->unit);
    s->span = malloc(s->span_is_whole ? span * s->unit : SPAN_SIZE);
    if (!s->out || !s->span)
        return out_of_memory(s);
    if (s->span_is_whole)
        CKPT_TRY(fetch(s->span, s, 0, span));

    int split = 0;
    while (view->to[split] > capacity)
        split++;
    uint64_t row_size = view->to[split];
    box block = *view;
    for (uint64_t at = first, end = first + count; at < end;) {
        uint64_t start = 0, skipped = at % row_size;
        for (int i = 0; i <= split; i++) {
            start += at / view->to[i] % view->length[i] * view->from[i];
            block.length[i] = 1;
        }
        uint64_t rows_left = view->length[split] - at / row_size % view->length[split];
        uint64_t rows_wanted = (skipped + end - at + row_size - 1) / row_size;
        block.length[split] = ckpt_min(ckpt_min(rows_left, rows_wanted), capacity / row_size);
        CKPT_TRY(gather(s->out, s, &block, start));
        uint64_t made = ckpt_min(block.length[split] * row_size - skipped, end - at);
        CKPT_TRY(deliver(s, s->out + skipped * s->unit, made * s->unit));
        at += made;
    }
    return CKPT_OK;
}

ckpt_status ckpt_elements_stream(const ckpt_tensor *tensor, uint64_t first, uint64_t count,
                                 ckpt_reader *reader, const ckpt_sink *sink, ckpt_error *err)
{
    if (count == 0)
        return CKPT_OK;
    if (tensor->form == CKPT_TENSOR_SPARSE)
        return ckpt_sparse_stream(tensor, first, count, reader, sink, err);
    tensor = ckpt_tensor_payload(tensor);
    stream s = {.tensor = tensor,
                .reader = reader,
                .sink = sink,
                .err = err,
                .unit = ckpt_dtype_size(tensor->dtype)};
    box view;
    simplify(&view, tensor);
    ckpt_status status = is_one_run(&view) ? stream_contiguous(&s, first, count)
                                           : stream_strided(&s, &view, first, count);
    free(s.out);
    free(s.span);
    return status;
}

static ckpt_status append(void *context, const void *elements, size_t size, ckpt_error *err)
{
    (void)err;
    void **next = context;
    *next = mempcpy(*next, elements, size);
    return CKPT_OK;
}

ckpt_status ckpt_elements_copy(void *out, const ckpt_tensor *tensor, uint64_t first, uint64_t count,
                               ckpt_reader *reader, ckpt_error *err)
{
    size_t unit = ckpt_dtype_size(tensor->dtype);
    if (count > 0 && ckpt_tensor_is_contiguous(tensor) && !tensor->extras &&
        !tensor->storage->big_endian)
        return ckpt_reader_read(out, reader, tensor->storage->extent,
                                ((uint64_t)tensor->offset + first) * unit, count * unit, err);
    return ckpt_elements_stream(tensor, first, count, reader, &(ckpt_sink){append, (void *)&out},
                                err);
}

ckpt_status ckpt_tensor_verify(const ckpt_tensor *tensor, ckpt_reader *reader, ckpt_error *err)
{
    if (tensor->storage)
        return ckpt_reader_verify(reader, tensor->storage->extent, err);
    for (size_t i = 0;
         tensor->form == CKPT_TENSOR_SPARSE && i < ckpt_value_count(tensor->extras->parts); i++)
        CKPT_TRY(
            ckpt_tensor_verify(ckpt_value_item(tensor->extras->parts, i)->tensor, reader, err));
    return CKPT_OK;
}
