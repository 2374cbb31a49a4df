/* PyTorch's ways of rebuilding a tensor, from 0.1 on. Arguments are as in torch/_utils.py. */
#include <inttypes.h>
#include <string.h>

#include "core/dtype.h"
#include "formats/pickle/meanings.h"
#include "formats/pickle/plain_tensor.h"
#include "formats/torch/torch.h"
#include "util/text.h"

/* A tensor being described, with room for its sizes. */
typedef struct {
    ckpt_tensor view;
    int64_t shape[CKPT_MAX_RANK], strides[CKPT_MAX_RANK];
} sketch;

static bool read_shape(sketch *s, const ckpt_value *shape)
{
    s->view.shape = s->shape;
    return ckpt_read_sizes(s->shape, &s->view.rank, shape);
}

static bool read_dtype(uint8_t *out, const ckpt_value *dtype)
{
    if (!ckpt_value_is(dtype, CKPT_GLOBAL) || !dtype->global->names_dtype)
        return false;
    *out = dtype->global->dtype;
    return true;
}

static ckpt_status garbled(const ckpt_doc *doc, const ckpt_value *object, ckpt_error *err)
{
    return CKPT_FAIL(err, CKPT_DAMAGED, doc->info.path, "%s is given impossible arguments",
                     ckpt_value_class(object));
}

/* No format that we write has storages cut out of others, so the tensor moves to the whole. */
static ckpt_status move_to_base(ckpt_doc *doc, ckpt_value **storage_and_offset, ckpt_error *err)
{
    const ckpt_tensor *part = storage_and_offset[0]->tensor;
    uint64_t offset = (uint64_t)storage_and_offset[1]->integer +
                      part->storage->base_offset / ckpt_dtype_size(part->dtype);
    storage_and_offset[0] = ckpt_storage_value(part->storage->base, part->dtype, part->untyped);
    storage_and_offset[1] = ckpt_int_new(doc, (int64_t)offset);
    return ckpt_doc_check_whole(doc, err);
}

/* Reads (storage, offset, size, stride, ...). */
static ckpt_status read_view(sketch *s, ckpt_doc *doc, const ckpt_value *object, ckpt_value *tuple,
                             ckpt_error *err)
{
    const ckpt_tensor *storage = ckpt_value_tensor(ckpt_value_item(tuple, 0));
    uint8_t stride_count;
    s->view = (ckpt_tensor){.strides = s->strides, .view_arguments = tuple};
    if (!storage || storage->form != CKPT_TENSOR_STORAGE ||
        !ckpt_value_is(ckpt_value_item(tuple, 1), CKPT_INT) ||
        !read_shape(s, ckpt_value_item(tuple, 2)) ||
        !ckpt_read_sizes(s->strides, &stride_count, ckpt_value_item(tuple, 3)) ||
        stride_count != s->view.rank)
        return garbled(doc, object, err);
    ckpt_value **slots = tuple->items.slots;
    if (storage->storage->base)
        CKPT_TRY(move_to_base(doc, slots, err));
    s->view.storage = slots[0]->tensor->storage;
    s->view.dtype = storage->dtype;
    s->view.offset = slots[1]->integer;
    return CKPT_OK;
}

static ckpt_status read_lazy_flags(ckpt_doc *doc, ckpt_tensor *view, const ckpt_value *flags,
                                   ckpt_error *err)
{
    if (ckpt_value_count(flags) == 0)
        return CKPT_OK;
    ckpt_doc_charge(doc, ckpt_value_count(flags) * sizeof(ckpt_value *));
    if (doc->arena.failed || !ckpt_tensor_need_extras(doc, view))
        return ckpt_doc_exhausted(doc, err);
    /* PyTorch sets a flag if its key is there, whatever the value. */
    view->extras->conjugate = ckpt_value_get(flags, "conj") != NULL;
    view->extras->negate = ckpt_value_get(flags, "neg") != NULL;
    return CKPT_OK;
}

static void judge_gradient(ckpt_doc *doc, const ckpt_value *object, ckpt_dtype dtype)
{
    const ckpt_value *required = ckpt_argument(object, 4);
    ckpt_dtype_class class = ckpt_dtype_classify(dtype);
    if (!ckpt_value_is(required, CKPT_BOOL) ||
        (required->integer && (class == CKPT_CLASS_SIGNED || class == CKPT_CLASS_UNSIGNED)))
        ckpt_doc_note_flaw(doc, "a tensor of %s has an impossible requires_grad",
                           ckpt_dtype_name(dtype));
}

static ckpt_status tensor_v2(ckpt_doc *doc, ckpt_value *object, ckpt_error *err)
{
    sketch s;
    CKPT_TRY(read_view(&s, doc, object, object->recipe->args, err));
    judge_gradient(doc, object, s.view.dtype);
    CKPT_TRY(read_lazy_flags(doc, &s.view, ckpt_argument(object, 6), err));
    return ckpt_tensor_init(doc, object, &s.view, err);
}

static ckpt_status tensor_v3(ckpt_doc *doc, ckpt_value *object, ckpt_error *err)
{
    sketch s;
    CKPT_TRY(read_view(&s, doc, object, object->recipe->args, err));
    const ckpt_value *dtype = ckpt_argument(object, 6);
    if (!ckpt_value_is(dtype, CKPT_GLOBAL))
        return garbled(doc, object, err);
    if (!read_dtype(&s.view.dtype, dtype))
        return CKPT_FAIL(err, CKPT_UNSUPPORTED, doc->info.path,
                         "it has tensors of the unknown type %s; a newer ckpt may know it",
                         dtype->global->name);
    judge_gradient(doc, object, s.view.dtype);
    CKPT_TRY(read_lazy_flags(doc, &s.view, ckpt_argument(object, 7), err));
    return ckpt_tensor_init(doc, object, &s.view, err);
}

/* Up to 0.3 there were no scalars: a tensor without dimensions was empty, and might lack a storage.
 */
static ckpt_status early_tensor(ckpt_doc *doc, ckpt_value *object, ckpt_value *tuple,
                                ckpt_error *err)
{
    sketch s;
    if (ckpt_value_is(ckpt_value_item(tuple, 0), CKPT_NONE))
        return CKPT_OK;
    CKPT_TRY(read_view(&s, doc, object, tuple, err));
    if (s.view.rank == 0 && s.view.storage->size == 0) {
        s.view.rank = 1;
        s.shape[0] = 0;
        s.strides[0] = 1;
    }
    return ckpt_tensor_init(doc, object, &s.view, err);
}

static ckpt_status tensor_v1(ckpt_doc *doc, ckpt_value *object, ckpt_error *err)
{
    return early_tensor(doc, object, object->recipe->args, err);
}

/* torch.cuda.FloatTensor() and the like name a device by their class, so their recipe is not kept.
 */
static ckpt_status tensor_from_state(ckpt_doc *doc, ckpt_value *object, ckpt_error *err)
{
    ckpt_value *state = object->recipe->state;
    if (state->kind != CKPT_TUPLE || state->items.used != 4)
        return CKPT_OK;
    CKPT_TRY(early_tensor(doc, object, state, err));
    if (object->kind == CKPT_TENSOR)
        object->recipe = NULL;
    return CKPT_OK;
}

static ckpt_status quantized(ckpt_doc *doc, ckpt_value *object, ckpt_error *err)
{
    sketch s;
    CKPT_TRY(read_view(&s, doc, object, object->recipe->args, err));
    s.view.form = CKPT_TENSOR_QUANTIZED;
    if (!ckpt_tensor_need_extras(doc, &s.view))
        return ckpt_doc_exhausted(doc, err);
    s.view.extras->parts = ckpt_argument(object, 4);
    ckpt_storage *storage = s.view.storage;
    if (ckpt_dtype_classify(s.view.dtype) == CKPT_CLASS_OPAQUE) {
        s.view.extras->packed = ckpt_argument(object, 0)->tensor;
        s.view.storage = NULL; /* its elements outnumber the bytes, which is not an overrun */
    }
    CKPT_TRY(ckpt_tensor_init(doc, object, &s.view, err));
    object->tensor->storage = storage;
    return CKPT_OK;
}

/* Makes `object` another name for the tensor `inner`, if that is one. Edits reach the inner call
 * through its arguments, so it needs its own. */
static ckpt_status wrap(ckpt_doc *doc, ckpt_value *object, ckpt_value *inner,
                        ckpt_value *attributes, ckpt_error *err)
{
    if (!ckpt_value_is(inner, CKPT_TENSOR))
        return CKPT_OK;
    CKPT_TRY(ckpt_plain_tensor_spell_out(doc, inner, err));
    ckpt_tensor *tensor = ckpt_tensor_snapshot(doc, inner->tensor);
    if (!tensor)
        return ckpt_doc_exhausted(doc, err);
    tensor->parameter |= strcasestr(ckpt_value_class(object), "parameter") != NULL;
    if (ckpt_value_kind(attributes) != CKPT_NONE)
        tensor->attributes = attributes;
    object->kind = CKPT_TENSOR;
    object->tensor = tensor;
    return CKPT_OK;
}

static ckpt_status parameter(ckpt_doc *doc, ckpt_value *object, ckpt_error *err)
{
    return wrap(doc, object, ckpt_argument(object, 0), ckpt_argument(object, 3), err);
}

/* Up to 0.3 the state is (data, grad, hooks, requires_grad, volatile). */
static ckpt_status variable_from_state(ckpt_doc *doc, ckpt_value *object, ckpt_error *err)
{
    const ckpt_value *state = object->recipe->state;
    if (state->kind != CKPT_TUPLE || state->items.used != 5)
        return CKPT_OK;
    return wrap(doc, object, ckpt_value_item(state, 0), ckpt_value_item(state, 1), err);
}

/* (function, class, the function's arguments, state) */
static ckpt_status subclass(ckpt_doc *doc, ckpt_value *object, ckpt_error *err)
{
    if (!ckpt_value_is(ckpt_argument(object, 2), CKPT_TUPLE))
        return CKPT_OK;
    ckpt_value *inner =
        ckpt_object_new(doc, CKPT_CALL, ckpt_argument(object, 0), ckpt_argument(object, 2));
    if (!inner)
        return ckpt_doc_exhausted(doc, err);
    CKPT_TRY(ckpt_meaning_nested(ckpt_meaning_of_call, doc, inner, err));
    return wrap(doc, object, inner, ckpt_argument(object, 3), err);
}

static ckpt_status meta(ckpt_doc *doc, ckpt_value *object, ckpt_error *err)
{
    sketch s = {.view.form = CKPT_TENSOR_META};
    if (!read_dtype(&s.view.dtype, ckpt_argument(object, 0)) ||
        !read_shape(&s, ckpt_argument(object, 1)))
        return CKPT_OK;
    return ckpt_tensor_init(doc, object, &s.view, err);
}

/* A string, torch.device("cuda:1") or torch.device("cuda", 1). */
static bool read_device(ckpt_doc *doc, ckpt_tensor *view, const ckpt_value *object, size_t index)
{
    const ckpt_value *device = ckpt_argument(object, index);
    bool called = ckpt_value_is(device, CKPT_OBJECT);
    const char *name = ckpt_value_string(called ? ckpt_argument(device, 0) : device);
    if (name && called && ckpt_value_is(ckpt_argument(device, 1), CKPT_INT))
        name =
            ckpt_arena_print(&doc->arena, "%s:%" PRId64, name, ckpt_argument(device, 1)->integer);
    ckpt_tensor_extras *extras = name ? ckpt_arena_alloc(&doc->arena, 1, sizeof *extras) : NULL;
    if (!extras)
        return false;
    if (view->extras)
        *extras = *view->extras;
    extras->device = name;
    extras->device_arguments = object->recipe->args;
    extras->device_index = index;
    view->extras = extras;
    return true;
}

/* (class, dtype, size, stride, offset, layout, device, requires_grad) */
static ckpt_status wrapper(ckpt_doc *doc, ckpt_value *object, ckpt_error *err)
{
    sketch s = {.view.form = CKPT_TENSOR_WRAPPER};
    if (!read_dtype(&s.view.dtype, ckpt_argument(object, 1)) ||
        !read_shape(&s, ckpt_argument(object, 2)) || !read_device(doc, &s.view, object, 6))
        return CKPT_OK;
    return ckpt_tensor_init(doc, object, &s.view, err);
}

/* (array or CPU tensor, dtype, device, requires_grad), for devices that have no storages. */
static ckpt_status copied_to_device(ckpt_doc *doc, ckpt_value *object, ckpt_error *err)
{
    const ckpt_tensor *data = ckpt_value_tensor(ckpt_argument(object, 0));
    if (!data || !data->storage)
        return CKPT_OK;
    CKPT_TRY(ckpt_plain_tensor_spell_out(doc, ckpt_argument(object, 0), err));
    sketch s = {.view = *data};
    s.view.form = CKPT_TENSOR_DENSE;
    s.view.attributes = NULL;
    if (!read_dtype(&s.view.dtype, ckpt_argument(object, 1)) ||
        !read_device(doc, &s.view, object, 2))
        return CKPT_OK;
    data->storage->host_only = true;
    if (s.view.dtype == CKPT_BFLOAT16 && data->dtype == CKPT_FLOAT32 &&
        !data->storage->big_endian && data->count > 0) {
        /* NumPy has no bfloat16, so it was widened; each number is the upper half of a float32. */
        for (int i = 0; i < data->rank; i++)
            s.strides[i] = data->shape[i] > 1 ? 2 * data->strides[i] : 0;
        s.view.strides = s.strides;
        s.view.offset = 2 * data->offset + 1;
    } else if (s.view.dtype != data->dtype) {
        return CKPT_OK;
    }
    return ckpt_tensor_init(doc, object, &s.view, err);
}

static bool are_dense_tensors(const ckpt_value *tuple, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const ckpt_tensor *tensor = ckpt_value_tensor(ckpt_value_item(tuple, i));
        if (!tensor || tensor->form != CKPT_TENSOR_DENSE)
            return false;
    }
    return ckpt_value_is_sequence(tuple);
}

/* (layout, (indices..., values, size[, coalesced])) */
static ckpt_status sparse(ckpt_doc *doc, ckpt_value *object, ckpt_error *err)
{
    static const struct {
        const char *name;
        ckpt_sparse_layout layout;
    } layouts[] = {
        {"torch.sparse_coo", CKPT_SPARSE_COO},       {"torch.sparse_csr", CKPT_SPARSE_BY_ROW},
        {"torch.sparse_bsr", CKPT_SPARSE_BY_ROW},    {"torch.sparse_csc", CKPT_SPARSE_BY_COLUMN},
        {"torch.sparse_bsc", CKPT_SPARSE_BY_COLUMN},
    };
    const ckpt_value *layout = ckpt_argument(object, 0), *data = ckpt_argument(object, 1);
    for (size_t i = 0; i < CKPT_COUNT_OF(layouts) && ckpt_value_is(layout, CKPT_OBJECT); i++) {
        size_t count = layouts[i].layout == CKPT_SPARSE_COO ? 2 : 3;
        sketch s = {.view.form = CKPT_TENSOR_SPARSE};
        if (!ckpt_value_equals(ckpt_argument(layout, 0), layouts[i].name) ||
            !are_dense_tensors(data, count) || !read_shape(&s, ckpt_value_item(data, count)))
            continue;
        ckpt_value *parts = ckpt_tuple_new(doc);
        if (!parts || !ckpt_value_extend(doc, parts, data->items.slots, count) ||
            !ckpt_tensor_need_extras(doc, &s.view))
            return ckpt_doc_exhausted(doc, err);
        s.view.extras->parts = parts;
        s.view.extras->layout = layouts[i].layout;
        s.view.dtype = ckpt_value_item(parts, count - 1)->tensor->dtype;
        return ckpt_tensor_init(doc, object, &s.view, err);
    }
    return CKPT_OK;
}

/* (buffer, sizes, strides, offsets) */
static ckpt_status nested(ckpt_doc *doc, ckpt_value *object, ckpt_error *err)
{
    if (!are_dense_tensors(object->recipe->args, 4))
        return CKPT_OK;
    CKPT_TRY(ckpt_plain_tensor_spell_out(doc, ckpt_argument(object, 0), err));
    ckpt_tensor view = *ckpt_argument(object, 0)->tensor;
    view.form = CKPT_TENSOR_NESTED;
    view.extras = NULL;
    if (!ckpt_tensor_need_extras(doc, &view))
        return ckpt_doc_exhausted(doc, err);
    view.extras->parts = object->recipe->args;
    for (size_t i = 1; i < 4; i++)
        ckpt_argument(object, i)->tensor->storage->host_only = true;
    return ckpt_tensor_init(doc, object, &view, err);
}

/* Outside torch.save, a storage is pickled as a whole legacy file in a bytes object. */
static ckpt_status read_embedded_file(ckpt_doc *doc, ckpt_value *object, ckpt_error *err)
{
    size_t size;
    const char *bytes = ckpt_value_text(ckpt_argument(object, 0), &size);
    if (!bytes)
        return CKPT_OK;
    ckpt_doc_charge(doc, size); /* many calls can share the bytes */
    const ckpt_source *source = ckpt_source_in_memory(&doc->arena, doc->info.path, bytes, size);
    if (!source || doc->arena.failed)
        return ckpt_doc_exhausted(doc, err);
    ckpt_value *root;
    CKPT_TRY(ckpt_legacy_read_source(&root, doc, source, err));
    if (root->kind != CKPT_TENSOR || root->recipe || root->tensor->form != CKPT_TENSOR_STORAGE)
        return CKPT_OK;
    object->recipe = NULL;
    object->kind = CKPT_TENSOR;
    object->tensor = root->tensor;
    return CKPT_OK;
}

static ckpt_status storage_from_bytes(ckpt_doc *doc, ckpt_value *object, ckpt_error *err)
{
    return ckpt_meaning_nested(read_embedded_file, doc, object, err);
}

const ckpt_meaning ckpt_torch_meanings[] = {
    {"torch._utils._rebuild_tensor_v2", tensor_v2, NULL, 6, 7},
    {"torch._utils._rebuild_tensor_v3", tensor_v3, NULL, 7, 8},
    {"torch._utils._rebuild_tensor", tensor_v1, NULL, 4, 4},
    {"torch._utils._rebuild_qtensor", quantized, NULL, 7, 7},
    {"torch._utils._rebuild_parameter", parameter, NULL, 3, 3},
    {"torch._utils._rebuild_parameter_with_state", parameter, NULL, 4, 4},
    {"torch._utils._rebuild_sparse_tensor", sparse, NULL, 2, 2},
    {"torch._utils._rebuild_sparse_csr_tensor", sparse, NULL},
    {"torch._utils._rebuild_nested_tensor", nested, NULL, 4, 4},
    {"torch._utils._rebuild_meta_tensor_no_storage", meta, NULL, 4, 4},
    {"torch._utils._rebuild_wrapper_subclass", wrapper, NULL},
    {"torch._utils._rebuild_xla_tensor", copied_to_device, NULL},
    {"torch._utils._rebuild_mlc_tensor", copied_to_device, NULL},
    {"torch._utils._rebuild_device_tensor_from_numpy", copied_to_device, NULL},
    {"torch._utils._rebuild_device_tensor_from_cpu_tensor", copied_to_device, NULL},
    {"torch._tensor._rebuild_from_type", subclass, NULL},
    {"torch._tensor._rebuild_from_type_v2", subclass, NULL, 4, 4},
    {"torch.tensor._rebuild_from_type", subclass, NULL},
    {"torch.nn.parameter.Parameter", parameter, variable_from_state},
    {"torch.autograd.variable.Variable", NULL, variable_from_state},
    {"torch.Tensor", NULL, tensor_from_state},
    {"torch.storage._load_from_bytes", storage_from_bytes, NULL, 1, 1},
    {NULL, NULL, NULL},
};

void ckpt_torch_family_find(ckpt_global *global)
{
    static const ckpt_meaning tensor_class = {"torch.*Tensor", NULL, tensor_from_state};
    const char *name = global->name;
    if (!ckpt_name_starts(name, "torch."))
        return;
    name += strlen(ckpt_name_starts(name, "torch.cuda.") ? "torch.cuda." : "torch.");
    const char *last = name + (ckpt_name_starts(name, "storage.") ? strlen("storage.") : 0);
    global->untyped = strcmp(last + (*last == '_'), "UntypedStorage") == 0;
    global->dtype = CKPT_UINT8;
    global->names_storage =
        global->untyped || ckpt_dtype_parse(&global->dtype, name, CKPT_SPELLING_STORAGE);
    global->names_dtype = ckpt_dtype_parse(&global->dtype, name, CKPT_SPELLING_TORCH);
    if (ckpt_name_ends(name, "Tensor") && !strchr(name, '.'))
        global->meaning = &tensor_class;
}
