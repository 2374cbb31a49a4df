/* The dense form of a sparse tensor. Every layout comes down to runs of equal length, each copied
 * from the values to some place in the dense tensor. */
#include <stdlib.h>

#include "core/dtype.h"
#include "scan/elements.h"
#include "util/bytes.h"
#include "util/error.h"

typedef struct {
    uint64_t place, value; /* first elements, in the dense form and in the values */
} run;

typedef struct {
    const ckpt_tensor *tensor, *values;
    ckpt_reader *reader;
    ckpt_error *err;
    ckpt_arena arena;
    run *runs;
    uint64_t run_count, run_length;
} expansion;

static const char *path_of(const expansion *e)
{
    return ckpt_tensor_doc(e->tensor)->info.path;
}

static ckpt_status garbled(const expansion *e)
{
    return CKPT_FAIL(e->err, CKPT_DAMAGED, path_of(e),
                     "the indices of a sparse tensor do not fit its shape");
}

static ckpt_status load(void **out, expansion *e, const ckpt_tensor *part)
{
    /* Values may be a broadcast, with one for each index that is stored. */
    enum { ALLOWANCE = 1 << 20 };
    const ckpt_tensor *first = ckpt_value_item(e->tensor->extras->parts, 0)->tensor;
    if (ckpt_tensor_bytes(part) > ALLOWANCE + part->storage->size + 2 * first->storage->size)
        return CKPT_FAIL(e->err, CKPT_LIMIT, path_of(e),
                         "a sparse tensor has far more entries than it stores; do not load it");
    if (!(*out = ckpt_arena_alloc(&e->arena, part->count, ckpt_dtype_size(part->dtype))))
        return CKPT_FAIL_MEMORY(e->err, path_of(e));
    return ckpt_elements_copy(*out, part, 0, part->count, e->reader, e->err);
}

typedef struct {
    const ckpt_tensor *tensor;
    void *data;
} indices;

static ckpt_status load_indices(indices *out, expansion *e, size_t part)
{
    out->tensor = ckpt_value_item(e->tensor->extras->parts, part)->tensor;
    if (out->tensor->dtype != CKPT_INT64 && out->tensor->dtype != CKPT_INT32)
        return garbled(e);
    return load(&out->data, e, out->tensor);
}

/* A negative index comes back huge, and fails the range checks. */
static uint64_t index_at(const indices *list, uint64_t i)
{
    return (uint64_t)(list->tensor->dtype == CKPT_INT64 ? ((const int64_t *)list->data)[i]
                                                        : ((const int32_t *)list->data)[i]);
}

static uint64_t product(const ckpt_tensor *tensor, int from, int to)
{
    uint64_t count = 1;
    for (int i = from; i < to; i++)
        count *= (uint64_t)tensor->shape[i];
    return count;
}

static ckpt_status allocate_runs(expansion *e)
{
    if (e->run_length == 0 || e->values->count % e->run_length != 0)
        return garbled(e);
    e->runs = ckpt_arena_alloc(&e->arena, e->values->count / e->run_length, sizeof *e->runs);
    return e->runs ? CKPT_OK : CKPT_FAIL_MEMORY(e->err, path_of(e));
}

static void add_run(expansion *e, uint64_t place, uint64_t value)
{
    e->runs[e->run_count++] = (run){place, value};
}

/* Indices are [sparse dimensions, entries]. */
static ckpt_status list_coordinates(expansion *e)
{
    indices coordinates;
    CKPT_TRY(load_indices(&coordinates, e, 0));
    if (coordinates.tensor->rank != 2 || coordinates.tensor->shape[0] > e->tensor->rank)
        return garbled(e);
    int dimensions = (int)coordinates.tensor->shape[0];
    uint64_t entries = (uint64_t)coordinates.tensor->shape[1];
    e->run_length = product(e->tensor, dimensions, e->tensor->rank);
    CKPT_TRY(allocate_runs(e));
    if (e->values->count / e->run_length != entries)
        return garbled(e);
    for (uint64_t entry = 0; entry < entries; entry++) {
        uint64_t place = 0;
        for (int i = 0; i < dimensions; i++) {
            uint64_t index = index_at(&coordinates, (uint64_t)i * entries + entry);
            if (index >= (uint64_t)e->tensor->shape[i])
                return garbled(e);
            place = place * (uint64_t)e->tensor->shape[i] + index;
        }
        add_run(e, place * e->run_length, entry * e->run_length);
    }
    return CKPT_OK;
}

/* The tensor is [batch..., rows, columns, dense...]; its values are [batch..., entries, (block
 * rows, block columns,) dense...]. */
static ckpt_status list_compressed(expansion *e)
{
    indices starts, others;
    CKPT_TRY(load_indices(&starts, e, 0));
    CKPT_TRY(load_indices(&others, e, 1));
    const ckpt_tensor *tensor = e->tensor;
    int batch_rank = starts.tensor->rank - 1;
    bool blocked = e->values->rank == tensor->rank + 1,
         by_row = tensor->extras->layout == CKPT_SPARSE_BY_ROW;
    if (batch_rank < 0 || batch_rank + 2 > tensor->rank)
        return garbled(e);
    uint64_t batches = product(tensor, 0, batch_rank),
             dense = product(tensor, batch_rank + 2, tensor->rank);
    uint64_t rows = (uint64_t)tensor->shape[batch_rank],
             columns = (uint64_t)tensor->shape[batch_rank + 1];
    uint64_t height = blocked ? (uint64_t)e->values->shape[batch_rank + 1] : 1,
             width = blocked ? (uint64_t)e->values->shape[batch_rank + 2] : 1;
    if (height == 0 || width == 0 || height > rows || width > columns)
        return garbled(e);
    uint64_t lines = by_row ? rows / height : columns / width,
             across = by_row ? columns / width : rows / height;
    uint64_t entries = others.tensor->count / batches;
    e->run_length = width * dense;
    CKPT_TRY(allocate_runs(e));
    if (starts.tensor->count != batches * (lines + 1) ||
        e->values->count / e->run_length / height != batches * entries)
        return garbled(e);

    for (uint64_t batch = 0; batch < batches; batch++)
        for (uint64_t line = 0, entry = 0; line < lines; line++) {
            uint64_t end = index_at(&starts, batch * (lines + 1) + line + 1);
            if (end < entry || end > entries)
                return garbled(e);
            for (; entry < end; entry++) {
                uint64_t at = batch * entries + entry, other = index_at(&others, at);
                if (other >= across)
                    return garbled(e);
                uint64_t row = (by_row ? line : other) * height,
                         column = (by_row ? other : line) * width;
                for (uint64_t i = 0; i < height; i++)
                    add_run(e, ((batch * rows + row + i) * columns + column) * dense,
                            (at * height + i) * e->run_length);
            }
        }
    return CKPT_OK;
}

static int by_place(const void *left, const void *right)
{
    const run *a = left, *b = right;
    return a->place != b->place ? (a->place > b->place) - (a->place < b->place)
                                : (a->value > b->value) - (a->value < b->value);
}

/* PyTorch adds narrow floats in float32, and rounds each sum. */
static void add_narrow(uint8_t *sum, const uint8_t *value, ckpt_dtype dtype)
{
    double terms[2];
    ckpt_dtype_decode(&terms[0], dtype, sum, 1);
    ckpt_dtype_decode(&terms[1], dtype, value, 1);
    ckpt_dtype_encode(sum, dtype, &(float){(float)terms[0] + (float)terms[1]}, 1);
}

/* Entries at one place add up. */
static void accumulate(uint8_t *sums, const uint8_t *values, size_t size, ckpt_dtype dtype)
{
    dtype = ckpt_dtype_component(dtype);
    size_t unit = ckpt_dtype_size(dtype);
    for (size_t at = 0; at < size; at += unit) {
        uint64_t sum = ckpt_load_le(sums + at, unit), value = ckpt_load_le(values + at, unit);
        if (dtype == CKPT_FLOAT32)
            *(float *)(sums + at) += *(const float *)(values + at);
        else if (dtype == CKPT_FLOAT64)
            *(double *)(sums + at) += *(const double *)(values + at);
        else if (ckpt_dtype_classify(dtype) == CKPT_CLASS_FLOAT && sum != 0)
            add_narrow(sums + at, values + at, dtype);
        else
            ckpt_store_le(sums + at, dtype == CKPT_BOOL8 ? sum | value : sum + value, unit);
    }
}

static ckpt_status expand(expansion *e, uint64_t first, uint64_t count, const ckpt_sink *sink)
{
    void *values;
    size_t unit = ckpt_dtype_size(e->tensor->dtype);
    CKPT_TRY(load(&values, e, e->values));
    CKPT_TRY(e->tensor->extras->layout == CKPT_SPARSE_COO ? list_coordinates(e)
                                                          : list_compressed(e));
    qsort(e->runs, e->run_count, sizeof *e->runs, by_place);
    uint8_t *piece = ckpt_arena_alloc(&e->arena, CKPT_PIECE, 1);
    if (!piece)
        return CKPT_FAIL_MEMORY(e->err, path_of(e));

    for (uint64_t start = first, next = 0, end; start < first + count; start = end) {
        end = ckpt_min(start + CKPT_PIECE / unit, first + count);
        memset(piece, 0, (end - start) * unit);
        while (next < e->run_count && e->runs[next].place + e->run_length <= start)
            next++;
        for (const run *r = e->runs + next; r < e->runs + e->run_count && r->place < end; r++) {
            uint64_t from = r->place > start ? r->place : start,
                     to = ckpt_min(r->place + e->run_length, end);
            const uint8_t *addends = (const uint8_t *)values + (r->value + from - r->place) * unit;
            accumulate(piece + (from - start) * unit, addends, (to - from) * unit,
                       e->tensor->dtype);
        }
        CKPT_TRY(sink->take(sink->context, piece, (end - start) * unit, e->err));
    }
    return CKPT_OK;
}

/* Its parts, and at most a run for each value, twice over while they are sorted. */
uint64_t ckpt_sparse_memory(const ckpt_tensor *tensor)
{
    const ckpt_value *parts = tensor->extras->parts;
    uint64_t size = 2 * sizeof(run) * ckpt_sparse_values(tensor)->count;
    for (size_t i = 0; i < ckpt_value_count(parts); i++)
        size += ckpt_tensor_bytes(ckpt_value_item(parts, i)->tensor);
    return size;
}

ckpt_status ckpt_sparse_stream(const ckpt_tensor *tensor, uint64_t first, uint64_t count,
                               ckpt_reader *reader, const ckpt_sink *sink, ckpt_error *err)
{
    expansion e = {
        .tensor = tensor, .values = ckpt_sparse_values(tensor), .reader = reader, .err = err};
    ckpt_status status = expand(&e, first, count, sink);
    ckpt_arena_free(&e.arena);
    return status;
}
