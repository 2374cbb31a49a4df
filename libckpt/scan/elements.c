/* Streaming the elements of strided views. */
#include "scan/elements.h"

#include <stdlib.h>

#include "core/dtype.h"
#include "scan/boxes.h"
#include "util/bytes.h"
#include "util/error.h"

enum {
    GATHER_SIZE = 8 << 20,   /* of output made at once from a strided view */
    SPAN_SIZE = 1 << 20,     /* of storage read at once for it */
    CHEAP_SPAN = 16 << 10,   /* no dearer to read whole than in two parts */
    SPARSEST_SPAN = 8,       /* bytes worth reading for each byte wanted */
    MAX_EXPANSION = 1 << 30, /* bytes that a tensor may stand for beyond those it stores */
};

typedef struct {
    const ckpt_tensor *tensor;
    ckpt_reader *reader;
    const ckpt_sink *sink;
    ckpt_error *err;
    size_t unit; /* bytes in an element */
    uint8_t *span;
    bool span_is_whole; /* `span` holds everything the view reaches */
} stream;

/* The block of a strided view that a reader made last. Gathering is quick only in large blocks, and
 * with this, callers may still ask for small pieces. */
struct ckpt_gathering {
    const ckpt_extent *extent;
    const ckpt_tensor_extras *extras;
    int64_t offset;
    ckpt_dtype dtype;
    ckpt_box view;
    uint64_t first, count; /* of the elements in the block */
    uint64_t next;         /* the element after those last delivered */
    bool has_whole_span;
    _Alignas(16) uint8_t bytes[]; /* the block, then the span */
};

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
static void simplify(ckpt_box *out, const ckpt_tensor *tensor)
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

static bool is_one_run(const ckpt_box *view)
{
    return view->rank == 0 || (view->rank == 1 && view->from[0] == 1);
}

static bool is_contiguous(const ckpt_tensor *tensor)
{
    if (!tensor->storage)
        return false;
    ckpt_box view;
    simplify(&view, ckpt_tensor_payload(tensor));
    return is_one_run(&view);
}

const ckpt_tensor *ckpt_tensor_reorder(ckpt_reordered *room, const ckpt_tensor *tensor,
                                       const ckpt_tensor *guide)
{
    if (!tensor->storage || !guide->storage || ckpt_tensor_payload(tensor) != tensor ||
        ckpt_tensor_payload(guide) != guide)
        return tensor;
    int order[CKPT_MAX_RANK];
    for (int i = 0; i < guide->rank; i++) {
        int at = i;
        for (; at > 0 && guide->strides[order[at - 1]] < guide->strides[i]; at--)
            order[at] = order[at - 1];
        order[at] = i;
    }
    for (int i = 0; i < guide->rank; i++) {
        room->shape[i] = tensor->shape[order[i]];
        room->strides[i] = tensor->strides[order[i]];
    }
    room->tensor = *tensor;
    room->tensor.shape = room->shape;
    room->tensor.strides = room->strides;
    return &room->tensor;
}

/* Whether some order of its dimensions is row-major. */
static bool has_no_gaps(const ckpt_tensor *tensor)
{
    for (uint64_t covered = 1; covered < tensor->count;) {
        int next = 0;
        while (next < tensor->rank &&
               (tensor->shape[next] == 1 || (uint64_t)tensor->strides[next] != covered))
            next++;
        if (next == tensor->rank)
            return false;
        covered *= (uint64_t)tensor->shape[next];
    }
    return true;
}

bool ckpt_tensor_flatten(ckpt_tensor *out, const ckpt_tensor *tensor)
{
    static const int64_t unit_stride = 1;
    if (!tensor->storage || !has_no_gaps(tensor))
        return false;
    *out = *tensor;
    out->rank = 1;
    out->shape = (const int64_t *)&tensor->count;
    out->strides = &unit_stride;
    return true;
}

bool ckpt_tensor_is_as_stored(const ckpt_tensor *tensor)
{
    return is_contiguous(tensor) && !tensor->extras && !tensor->storage->big_endian;
}

bool ckpt_tensor_is_divisible(const ckpt_tensor *tensor)
{
    return is_contiguous(tensor) && ckpt_extent_is_divisible(tensor->storage->extent);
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

static void apply_flags(const stream *s, uint8_t *bytes, size_t size)
{
    const ckpt_tensor *tensor = s->tensor;
    if (tensor->storage->big_endian && tensor->storage->number_size > 1)
        ckpt_swap_bytes(bytes, size, tensor->storage->number_size);
    if (tensor->extras && tensor->extras->conjugate &&
        ckpt_dtype_classify(tensor->dtype) == CKPT_CLASS_COMPLEX)
        negate(bytes, size, tensor->dtype, true);
    if (tensor->extras && tensor->extras->negate)
        negate(bytes, size, tensor->dtype, false);
}

static ckpt_status deliver(const stream *s, const uint8_t *bytes, uint64_t count)
{
    return s->sink->take(s->sink->context, bytes, count * s->unit, s->err);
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

static ckpt_status stream_contiguous(const stream *s, uint64_t first, uint64_t count)
{
    uint64_t piece = ckpt_min(count, CKPT_PIECE / s->unit);
    uint8_t *bytes = ckpt_piece_take(s->reader, piece * s->unit);
    ckpt_status status = bytes ? CKPT_OK : out_of_memory(s);
    for (uint64_t done = 0; done < count && status == CKPT_OK; done += piece) {
        piece = ckpt_min(piece, count - done);
        if ((status = fetch(bytes, s, first + done, piece)) != CKPT_OK)
            break;
        apply_flags(s, bytes, piece * s->unit);
        status = deliver(s, bytes, piece);
    }
    ckpt_piece_give_back(s->reader, bytes);
    return status;
}

static uint64_t span_of(const ckpt_box *b)
{
    uint64_t span = 1;
    for (int i = 0; i < b->rank; i++)
        span += (b->length[i] - 1) * b->from[i];
    return span;
}

/* Halves the box along its widest stride until the part of the storage under it is worth reading.
 */
static ckpt_status gather(uint8_t *out, const stream *s, ckpt_box *b, uint64_t start)
{
    uint64_t span = span_of(b), count = 1;
    int widest = 0;
    for (int i = 0; i < b->rank; i++) {
        count *= b->length[i];
        if (b->length[i] > 1 && (b->length[widest] == 1 || b->from[i] > b->from[widest]))
            widest = i;
    }
    if (s->span_is_whole) {
        ckpt_box_copy(out, s->span + start * s->unit, b, s->unit);
        return CKPT_OK;
    }
    if (span * s->unit <= CHEAP_SPAN ||
        (span * s->unit <= SPAN_SIZE && span <= SPARSEST_SPAN * count)) {
        CKPT_TRY(fetch(s->span, s, start, span));
        ckpt_box_copy(out, s->span, b, s->unit);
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

static bool is_gathering_of(const struct ckpt_gathering *kept, const stream *s,
                            const ckpt_box *view)
{
    size_t size = (size_t)view->rank * sizeof *view->length;
    return kept && kept->extent == s->tensor->storage->extent &&
           kept->extras == s->tensor->extras && kept->offset == s->tensor->offset &&
           kept->dtype == s->tensor->dtype && kept->view.rank == view->rank &&
           memcmp(kept->view.length, view->length, size) == 0 &&
           memcmp(kept->view.from, view->from, size) == 0;
}

static uint64_t block_room(const ckpt_tensor *tensor)
{
    return ckpt_min(ckpt_tensor_bytes(tensor), GATHER_SIZE);
}

/* Deflated data cannot be read out of order. */
static uint64_t span_room(const ckpt_tensor *tensor, const ckpt_box *view)
{
    uint64_t whole = span_of(view) * ckpt_dtype_size(tensor->dtype);
    return tensor->storage->extent->deflated ? whole : ckpt_min(whole, SPAN_SIZE);
}

uint64_t ckpt_elements_memory(const ckpt_tensor *tensor)
{
    if (tensor->form == CKPT_TENSOR_SPARSE)
        return ckpt_sparse_memory(tensor);
    tensor = ckpt_tensor_payload(tensor);
    ckpt_box view;
    simplify(&view, tensor);
    return is_one_run(&view) || tensor->count == 0 ? 0
                                                   : block_room(tensor) + span_room(tensor, &view);
}

static ckpt_status begin_gathering(stream *s, const ckpt_box *view)
{
    uint64_t span = span_of(view), block_size = block_room(s->tensor),
             span_size = span_room(s->tensor, view);
    s->span_is_whole = span_size == span * s->unit;
    struct ckpt_gathering *kept = s->reader->gathering;
    if (!is_gathering_of(kept, s, view)) {
        free(kept);
        kept = s->reader->gathering = malloc(sizeof *kept + block_size + span_size);
        if (!kept)
            return out_of_memory(s);
        *kept = (struct ckpt_gathering){s->tensor->storage->extent, s->tensor->extras,
                                        s->tensor->offset, s->tensor->dtype, *view};
    }
    s->span = kept->bytes + block_size;
    if (s->span_is_whole && !kept->has_whole_span)
        CKPT_TRY(fetch(s->span, s, 0, span));
    kept->has_whole_span = s->span_is_whole;
    return CKPT_OK;
}

/* A block is whole rows of one dimension, the outermost whose rows fit. It holds element `at`, and
 * up to `wanted` from there on. */
static ckpt_status gather_block(const stream *s, struct ckpt_gathering *kept, uint64_t at,
                                uint64_t wanted)
{
    const ckpt_box *view = &kept->view;
    int split = 0;
    while (view->to[split] > GATHER_SIZE / s->unit)
        split++;
    ckpt_box block = *view;
    uint64_t row_size = view->to[split], start = 0, skipped = at % row_size;
    for (int i = 0; i <= split; i++) {
        start += at / view->to[i] % view->length[i] * view->from[i];
        block.length[i] = 1;
    }
    uint64_t rows_left = view->length[split] - at / row_size % view->length[split];
    uint64_t rows_wanted = (skipped + wanted + row_size - 1) / row_size;
    block.length[split] =
        ckpt_min(ckpt_min(rows_left, rows_wanted), GATHER_SIZE / s->unit / row_size);
    kept->count = 0;
    CKPT_TRY(gather(kept->bytes, s, &block, start));
    kept->first = at - skipped;
    kept->count = block.length[split] * row_size;
    apply_flags(s, kept->bytes, kept->count * s->unit);
    return CKPT_OK;
}

static ckpt_status stream_strided(stream *s, const ckpt_box *view, uint64_t first, uint64_t count)
{
    CKPT_TRY(begin_gathering(s, view));
    struct ckpt_gathering *kept = s->reader->gathering;
    /* A caller that goes on from where it stopped will want the rest too. */
    uint64_t end = first + count,
             horizon = first > 0 && first == kept->next ? s->tensor->count : end;
    for (uint64_t at = first, made; at < end; at += made) {
        if (at < kept->first || at >= kept->first + kept->count)
            CKPT_TRY(gather_block(s, kept, at, horizon - at));
        made = ckpt_min(kept->first + kept->count, end) - at;
        CKPT_TRY(deliver(s, kept->bytes + (at - kept->first) * s->unit, made));
    }
    kept->next = end;
    if (end == s->tensor->count || s->reader->frugal) {
        free(kept);
        s->reader->gathering = NULL;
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
    ckpt_box view;
    simplify(&view, tensor);
    return is_one_run(&view) ? stream_contiguous(&s, first, count)
                             : stream_strided(&s, &view, first, count);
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
    if (count > 0 && ckpt_tensor_is_as_stored(tensor))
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
