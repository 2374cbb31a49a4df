/* Making tensors and storages, and what can be known of them without reading their bytes. */
#include "core/tensor.h"

#include <inttypes.h>
#include <string.h>

#include "core/doc.h"
#include "core/dtype.h"
#include "util/error.h"

ckpt_storage *ckpt_storage_new(ckpt_doc *doc, ckpt_extent *extent, uint64_t size,
                               const char *device)
{
    ckpt_storage *storage = ckpt_arena_alloc(&doc->arena, 1, sizeof *storage);
    ckpt_storage **list =
        storage && extent ? ckpt_doc_grow_list(doc, doc->storages, doc->storage_count) : NULL;
    if (!list)
        return NULL;
    *storage = (ckpt_storage){
        .doc = doc, .extent = extent, .size = size, .device = device, .index = doc->storage_count};
    doc->storages = list;
    list[doc->storage_count++] = storage;
    return storage;
}

ckpt_storage *ckpt_storage_in_memory(ckpt_doc *doc, const void *data, uint64_t size)
{
    ckpt_source *source = ckpt_source_in_memory(&doc->arena, doc->info.path, data, size);
    return source
               ? ckpt_storage_new(doc, ckpt_extent_new(&doc->arena, source, 0, size), size, "cpu")
               : NULL;
}

ckpt_storage *ckpt_storage_provided(ckpt_doc *doc, const ckpt_provider *provider, uint64_t size)
{
    if (!doc->nowhere)
        doc->nowhere = ckpt_source_in_memory(&doc->arena, doc->info.path, NULL, 0);
    ckpt_extent *extent = doc->nowhere ? ckpt_extent_new(&doc->arena, doc->nowhere, 0, size) : NULL;
    if (extent)
        extent->provider = provider;
    return ckpt_storage_new(doc, extent, size, "cpu");
}

ckpt_storage *ckpt_storage_provided_as(ckpt_doc *doc, const ckpt_provider *provider,
                                       ckpt_dtype dtype, uint64_t count)
{
    ckpt_storage *storage = ckpt_storage_provided(doc, provider, count * ckpt_dtype_size(dtype));
    if (storage)
        storage->number_size = ckpt_dtype_number_size(dtype);
    return storage;
}

typedef struct {
    ckpt_provider provider;
    const char *path;
} loss;

static ckpt_status verify_lost(const ckpt_provider *self, ckpt_reader *reader, ckpt_error *err)
{
    (void)reader;
    return CKPT_FAIL(err, CKPT_DAMAGED, ((const loss *)self)->path,
                     "the bytes of a tensor are lost");
}

static ckpt_status read_lost(void *out, const ckpt_provider *self, ckpt_reader *reader,
                             uint64_t offset, size_t size, ckpt_error *err)
{
    (void)out, (void)offset, (void)size;
    return verify_lost(self, reader, err);
}

void ckpt_storage_lose(ckpt_storage *storage)
{
    ckpt_doc *doc = storage->doc;
    loss *gone = ckpt_arena_alloc(&doc->arena, 1, sizeof *gone);
    ckpt_extent *extent = ckpt_extent_new(&doc->arena, storage->extent->source, 0, storage->size);
    storage->lost = true;
    if (!gone || !extent)
        return;
    *gone = (loss){{read_lost, verify_lost}, extent->source->path};
    extent->provider = &gone->provider;
    storage->extent = extent;
}

ckpt_value *ckpt_storage_value(ckpt_storage *storage, ckpt_dtype dtype, bool untyped)
{
    static const int64_t unit_stride = 1;
    ckpt_value *value = ckpt_value_new_aside(storage->doc, CKPT_TENSOR);
    ckpt_tensor *tensor = ckpt_arena_alloc_aside(&storage->doc->arena, 1, sizeof *tensor);
    if (!value || !tensor)
        return NULL;
    *tensor = (ckpt_tensor){.form = CKPT_TENSOR_STORAGE,
                            .storage = storage,
                            .dtype = dtype,
                            .untyped = untyped,
                            .count = storage->size / ckpt_dtype_size(dtype),
                            .rank = 1,
                            .shape = (const int64_t *)&tensor->count,
                            .strides = &unit_stride};
    value->tensor = tensor;
    storage->number_size = ckpt_dtype_number_size(dtype);
    return value;
}

/* Sets the count, and row-major strides. False if a size is negative or the bytes overflow. */
static bool measure(ckpt_tensor *tensor, int64_t *row_major)
{
    int64_t count = 1, bytes;
    bool empty = false;
    for (int i = tensor->rank - 1; i >= 0; i--) {
        row_major[i] = count;
        empty |= tensor->shape[i] == 0;
        if (tensor->shape[i] < 0 ||
            (tensor->shape[i] > 0 && __builtin_mul_overflow(count, tensor->shape[i], &count)))
            return false;
    }
    tensor->count = empty ? 0 : (uint64_t)count;
    return !__builtin_mul_overflow(count, (int64_t)ckpt_dtype_size(tensor->dtype), &bytes);
}

static bool lies_inside_storage(const ckpt_tensor *tensor)
{
    int64_t last = tensor->offset, reach;
    if (last < 0)
        return false;
    for (int i = 0; i < tensor->rank && tensor->count > 0; i++)
        if (tensor->strides[i] < 0 ||
            __builtin_mul_overflow(tensor->shape[i] - 1, tensor->strides[i], &reach) ||
            __builtin_add_overflow(last, reach, &last))
            return false;
    return tensor->count == 0 ||
           (uint64_t)last < tensor->storage->size / ckpt_dtype_size(tensor->dtype);
}

/* A lasting copy of a shape and the strides that follow it, or NULL. */
static const int64_t *keep_sizes(ckpt_doc *doc, const int64_t *sizes, size_t rank)
{
    const size_t size = 2 * rank * sizeof *sizes;
    uint64_t hash = rank;
    for (size_t i = 0; i < rank; i++)
        hash = 31 * hash + (uint64_t)sizes[i];
    ckpt_recent_sizes *recent = &doc->recent_sizes[hash % CKPT_COUNT_OF(doc->recent_sizes)];
    if (!recent->sizes || recent->rank != rank || memcmp(recent->sizes, sizes, size) != 0) {
        int64_t *copy = ckpt_arena_alloc(&doc->arena, size, 1);
        *recent = (ckpt_recent_sizes){copy ? memcpy(copy, sizes, size) : NULL, rank};
    }
    return recent->sizes;
}

ckpt_status ckpt_tensor_settle(ckpt_doc *doc, ckpt_tensor *view, ckpt_error *err)
{
    size_t rank = view->rank;
    int64_t sizes[2 * UINT8_MAX];
    for (size_t i = 0; i < rank; i++)
        sizes[i] = view->shape[i];
    if (!measure(view, sizes + rank))
        return CKPT_FAIL(err, CKPT_DAMAGED, doc->info.path, "a tensor has an impossible shape");
    for (size_t i = 0; i < rank && view->strides; i++)
        sizes[rank + i] = view->strides[i];
    if (!(view->shape = keep_sizes(doc, sizes, rank)))
        return ckpt_doc_exhausted(doc, err);
    view->strides = view->shape + rank;
    if (view->storage && !lies_inside_storage(view))
        return CKPT_FAIL(err, CKPT_DAMAGED, doc->info.path,
                         "a tensor of %" PRIu64 " elements reaches outside its storage of %" PRIu64
                         " bytes",
                         view->count, view->storage->size);
    return CKPT_OK;
}

ckpt_tensor *ckpt_tensor_snapshot(ckpt_doc *doc, const ckpt_tensor *tensor)
{
    ckpt_tensor *copy = ckpt_arena_alloc(&doc->arena, 1, sizeof *copy);
    if (copy)
        *copy = *tensor;
    return copy;
}

ckpt_status ckpt_tensor_init(ckpt_doc *doc, ckpt_value *value, const ckpt_tensor *view,
                             ckpt_error *err)
{
    ckpt_tensor *tensor = ckpt_tensor_snapshot(doc, view);
    if (!value || !tensor)
        return ckpt_doc_exhausted(doc, err);
    CKPT_TRY(ckpt_tensor_settle(doc, tensor, err));
    value->kind = CKPT_TENSOR;
    value->tensor = tensor;
    return CKPT_OK;
}

ckpt_tensor_extras *ckpt_tensor_need_extras(ckpt_doc *doc, ckpt_tensor *tensor)
{
    if (!tensor->extras)
        tensor->extras = ckpt_arena_alloc(&doc->arena, 1, sizeof *tensor->extras);
    return tensor->extras;
}

static ckpt_storage *borrowed_storage(ckpt_doc *doc, const ckpt_array *array, uint64_t size)
{
    const uint64_t identity[] = {(uintptr_t)array->data, size, array->dtype};
    const char *key = ckpt_arena_copy(&doc->arena, identity, sizeof identity);
    void **known = key ? ckpt_table_at(&doc->borrowed, key, sizeof identity) : NULL;
    if (known && !*known)
        *known = ckpt_storage_in_memory(doc, array->data, size);
    return known ? *known : NULL;
}

ckpt_value *ckpt_tensor_new(ckpt_doc *doc, const ckpt_array *array)
{
    ckpt_error ignored;
    ckpt_value *value = ckpt_value_new(doc, CKPT_NONE);
    ckpt_tensor view = {.dtype = array->dtype, .rank = (uint8_t)array->rank, .shape = array->shape};
    bool valid = array->rank >= 0 && (array->shape || array->rank == 0) &&
                 array->rank <= CKPT_MAX_RANK && array->dtype < CKPT_DTYPE_COUNT &&
                 ckpt_tensor_init(doc, value, &view, &ignored) == CKPT_OK &&
                 (array->data || value->tensor->count == 0);
    if (!valid) {
        doc->has_bad_array = !doc->arena.failed;
        return NULL;
    }
    value->tensor->storage =
        borrowed_storage(doc, array, value->tensor->count * ckpt_dtype_size(array->dtype));
    return value->tensor->storage ? value : NULL;
}

const char *ckpt_tensor_device(const ckpt_tensor *tensor)
{
    if (tensor->extras && tensor->extras->device)
        return tensor->extras->device;
    if (tensor->extras && tensor->form == CKPT_TENSOR_SPARSE)
        return ckpt_tensor_device(ckpt_sparse_values(tensor));
    return tensor->storage ? tensor->storage->device : "meta";
}

bool ckpt_tensor_has_data(const ckpt_tensor *tensor)
{
    return tensor->form != CKPT_TENSOR_META && tensor->form != CKPT_TENSOR_WRAPPER;
}

bool ckpt_tensor_has_shape(const ckpt_tensor *tensor, int rank, const int64_t *shape)
{
    return tensor->rank == rank &&
           (rank == 0 || memcmp(tensor->shape, shape, (size_t)rank * sizeof *shape) == 0);
}

bool ckpt_tensor_same_view(const ckpt_tensor *a, const ckpt_tensor *b)
{
    return a == b || (a->storage && a->storage == b->storage && a->offset == b->offset &&
                      a->dtype == b->dtype && ckpt_tensor_has_shape(a, b->rank, b->shape) &&
                      memcmp(a->strides, b->strides, a->rank * sizeof *a->strides) == 0);
}

static void **hashed_slot(ckpt_table *table, const ckpt_tensor *tensor)
{
    size_t count = 4 + 2 * (size_t)tensor->rank;
    int64_t *key = tensor->storage ? ckpt_arena_alloc(table->arena, count, sizeof *key) : NULL;
    if (!key)
        return NULL;
    key[0] = (intptr_t)tensor->storage;
    key[1] = tensor->offset;
    key[2] = tensor->dtype;
    key[3] = (intptr_t)tensor->extras;
    for (int i = 0; i < tensor->rank; i++) {
        key[4 + 2 * i] = tensor->shape[i];
        key[5 + 2 * i] = tensor->strides[i];
    }
    return ckpt_table_at(table, key, count * sizeof *key);
}

struct ckpt_first_view {
    const ckpt_tensor *tensor;
    void *value;
};

void **ckpt_view_slot(ckpt_views *views, const ckpt_tensor *tensor)
{
    const ckpt_storage *storage = tensor->storage;
    if (storage && !views->firsts) {
        views->first_count = storage->doc->storage_count;
        views->firsts =
            ckpt_arena_alloc(views->others.arena, views->first_count, sizeof *views->firsts);
    }
    if (!storage || !views->firsts)
        return NULL;
    if (storage->index < views->first_count) {
        struct ckpt_first_view *first = &views->firsts[storage->index];
        if (!first->tensor)
            first->tensor = tensor;
        if (first->tensor->extras == tensor->extras && ckpt_tensor_same_view(first->tensor, tensor))
            return &first->value;
    }
    return hashed_slot(&views->others, tensor);
}

void ckpt_views_clear(ckpt_views *views)
{
    if (views->firsts)
        ckpt_arena_abandon(views->firsts, views->first_count * sizeof *views->firsts);
    views->firsts = NULL;
    ckpt_table_clear(&views->others);
}

const void *ckpt_view_first_user(ckpt_table *table, const ckpt_tensor *tensor, const void *user)
{
    enum { LEAST_BYTES = 64 << 10 };
    void **slot = ckpt_tensor_bytes(tensor) >= LEAST_BYTES ? hashed_slot(table, tensor) : NULL;
    const void *first = slot ? *slot : NULL;
    if (slot && !first)
        *slot = (void *)user;
    return first;
}

bool ckpt_tensor_describe(ckpt_tensor_info *out, const ckpt_value *value)
{
    const ckpt_tensor *tensor = ckpt_value_tensor(value);
    if (!tensor)
        return false;
    const ckpt_storage *storage = tensor->storage;
    *out = (ckpt_tensor_info){
        .form = tensor->form,
        .dtype = tensor->dtype,
        .rank = tensor->rank,
        .shape = tensor->shape,
        .strides = storage ? tensor->strides : NULL,
        .offset = tensor->offset,
        .count = tensor->count,
        .device = ckpt_tensor_device(tensor),
        .storage = storage ? (int64_t)storage->index : -1,
        .storage_size = storage ? storage->size : 0,
        .parameter = tensor->parameter,
    };
    return true;
}

bool ckpt_tensor_is_array(const ckpt_tensor *tensor)
{
    return tensor->form == CKPT_TENSOR_DENSE || tensor->form == CKPT_TENSOR_NUMPY ||
           tensor->form == CKPT_TENSOR_STORAGE || tensor->form == CKPT_TENSOR_SPARSE;
}

uint64_t ckpt_tensor_end(const ckpt_tensor *tensor)
{
    uint64_t last = (uint64_t)tensor->offset;
    for (int i = 0; i < tensor->rank; i++)
        last += (uint64_t)(tensor->shape[i] - 1) * (uint64_t)tensor->strides[i];
    return (last + 1) * ckpt_dtype_size(tensor->dtype);
}
