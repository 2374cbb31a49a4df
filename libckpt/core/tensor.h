/* Tensors are views on storages; storages are bytes that stay where they are until read. */
#ifndef CKPT_TENSOR_H
#define CKPT_TENSOR_H

#include "core/value.h"
#include "io/source.h"

typedef struct ckpt_storage {
    ckpt_doc *doc;
    ckpt_extent *extent;       /* at least `size` bytes */
    const ckpt_extent *record; /* that it came from, whose name and place it keeps; or NULL */
    uint64_t size;
    const char *device;
    /* Old files can cut a storage out of another. Tensors on it are moved to the base. */
    struct ckpt_storage *base;
    uint64_t base_offset;
    uint32_t index;      /* in the document's list */
    uint8_t number_size; /* the unit that byte order applies to */
    bool big_endian;
    bool lost;      /* salvaging did not find its bytes */
    bool host_only; /* its loader needs it on the CPU, or does not tag it at all */
} ckpt_storage;

typedef enum { CKPT_SPARSE_COO, CKPT_SPARSE_BY_ROW, CKPT_SPARSE_BY_COLUMN } ckpt_sparse_layout;

/* What few tensors have. Copies of a tensor share it. */
typedef struct {
    /* A tuple of the tensors that it is made of. Sparse: indices, then values. */
    ckpt_value *parts;
    ckpt_sparse_layout layout;
    /* A device that its recipe names, in place of the storage's tag, and where it does. */
    const char *device;
    ckpt_value *device_arguments;
    size_t device_index;
    const struct ckpt_tensor *packed; /* the bytes of a quantized type narrower than a byte */
    bool conjugate, negate;           /* still to be applied to the stored numbers */
} ckpt_tensor_extras;

typedef struct ckpt_tensor {
    ckpt_value *attributes; /* Python state attached to it, or NULL */
    ckpt_tensor_extras *extras;
    ckpt_storage *storage; /* NULL for sparse, meta and wrapper tensors */
    const int64_t *shape, *strides;
    int64_t offset;
    uint64_t count;
    ckpt_value
        *view_arguments; /* its recipe's tuple (storage, offset, size, stride, ...), or NULL */
    uint8_t form;        /* ckpt_tensor_form */
    uint8_t dtype;       /* ckpt_dtype */
    uint8_t rank;
    bool parameter;
    bool untyped; /* a storage that counts bytes */
} ckpt_tensor;

ckpt_storage *ckpt_storage_new(ckpt_doc *doc, ckpt_extent *extent, uint64_t size,
                               const char *device);
/* A host storage that borrows `data`. */
ckpt_storage *ckpt_storage_in_memory(ckpt_doc *doc, const void *data, uint64_t size);
/* A host storage whose bytes are made on demand. */
ckpt_storage *ckpt_storage_provided(ckpt_doc *doc, const ckpt_provider *provider, uint64_t size);
/* The same, for `count` elements of one type. */
ckpt_storage *ckpt_storage_provided_as(ckpt_doc *doc, const ckpt_provider *provider,
                                       ckpt_dtype dtype, uint64_t count);
/* From now on, reading it fails. */
void ckpt_storage_lose(ckpt_storage *storage);
/* The storage as a value, such as a pickle's persistent id stands for. */
ckpt_value *ckpt_storage_value(ckpt_storage *storage, ckpt_dtype dtype, bool untyped);

/* Gives `view` its count, and lasting copies of its shape and strides; NULL strides mean row-major.
 * Fails if it is too large or reaches outside its storage. */
ckpt_status ckpt_tensor_settle(ckpt_doc *doc, ckpt_tensor *view, ckpt_error *err);
/* Turns `value` into a settled copy of `view`. */
ckpt_status ckpt_tensor_init(ckpt_doc *doc, ckpt_value *value, const ckpt_tensor *view,
                             ckpt_error *err);
/* A copy that later edits do not reach, or NULL. */
ckpt_tensor *ckpt_tensor_snapshot(ckpt_doc *doc, const ckpt_tensor *tensor);
/* Creates them on first use. */
ckpt_tensor_extras *ckpt_tensor_need_extras(ckpt_doc *doc, ckpt_tensor *tensor);

static inline ckpt_tensor *ckpt_value_tensor(const ckpt_value *value)
{
    return ckpt_value_is(value, CKPT_TENSOR) ? value->tensor : NULL;
}

static inline const ckpt_tensor *ckpt_sparse_values(const ckpt_tensor *sparse)
{
    const ckpt_value *parts = sparse->extras->parts;
    return parts->items.slots[parts->items.used - 1]->tensor;
}

/* Of its elements, were they row-major. */
static inline uint64_t ckpt_tensor_bytes(const ckpt_tensor *tensor)
{
    return tensor->count * ckpt_dtype_size(tensor->dtype);
}

const char *ckpt_tensor_device(const ckpt_tensor *tensor);
bool ckpt_tensor_has_data(const ckpt_tensor *tensor);
/* Whether its type, shape and elements tell all of its value. */
bool ckpt_tensor_is_array(const ckpt_tensor *tensor);
/* The byte of its storage after its last element, for one that has elements. */
uint64_t ckpt_tensor_end(const ckpt_tensor *tensor);
bool ckpt_tensor_has_shape(const ckpt_tensor *tensor, int rank, const int64_t *shape);
/* Whether the two show the same elements of the same memory, as tied weights do. */
bool ckpt_tensor_same_view(const ckpt_tensor *a, const ckpt_tensor *b);

/* A pointer for each distinct view. Valid and empty with only `others.arena` set. Most storages
 * have one view, so the first on each is kept by the storage's index, and only the others are
 * hashed. */
typedef struct {
    ckpt_table others;
    struct ckpt_first_view *firsts;
    uint32_t first_count;
} ckpt_views;

/* The slot for every tensor that shows the same elements of the same memory, valid until the next
 * call. The tensor must not change while `views` is in use. NULL for a tensor without a storage,
 * and when out of memory. */
void **ckpt_view_slot(ckpt_views *views, const ckpt_tensor *tensor);
/* Empties it, and lets the memory of a large one go. */
void ckpt_views_clear(ckpt_views *views);
/* For passes that would read tied weights twice: the `user` that this view was first entered with,
 * or NULL if it is entered now. Also NULL when out of memory, and for tensors too small to matter.
 */
const void *ckpt_view_first_user(ckpt_table *table, const ckpt_tensor *tensor, const void *user);

#endif
