/* Tensors that share their recipe. */
#include "formats/pickle/plain_tensor.h"

#include <string.h>

#include "formats/pickle/meanings.h"

static bool names(const ckpt_value *value, const char *name)
{
    return ckpt_value_is(value, CKPT_GLOBAL) && strcmp(value->global->name, name) == 0;
}

static bool is_bare_tuple(const ckpt_value *value)
{
    return ckpt_value_is(value, CKPT_TUPLE) && !value->recipe;
}

/* Untyped storages are rebuilt by another call, and those cut out of others are moved. */
static bool is_typed_storage(const ckpt_tensor *tensor)
{
    return tensor && tensor->form == CKPT_TENSOR_STORAGE && !tensor->untyped &&
           !tensor->storage->base;
}

static bool has_plain_arguments(ckpt_value *const *slots)
{
    return !slots[CKPT_PLAIN_MARK] &&
           is_typed_storage(ckpt_value_tensor(slots[CKPT_PLAIN_STORAGE])) &&
           !slots[CKPT_PLAIN_STORAGE]->recipe &&
           ckpt_value_is(slots[CKPT_PLAIN_OFFSET], CKPT_INT) &&
           is_bare_tuple(slots[CKPT_PLAIN_SIZE]) && is_bare_tuple(slots[CKPT_PLAIN_STRIDE]) &&
           ckpt_value_is(slots[CKPT_PLAIN_REQUIRES_GRAD], CKPT_BOOL) &&
           !slots[CKPT_PLAIN_REQUIRES_GRAD]->integer &&
           is_bare_tuple(slots[CKPT_PLAIN_HOOKS_ARGUMENTS]) &&
           ckpt_value_count(slots[CKPT_PLAIN_HOOKS_ARGUMENTS]) == 0;
}

static ckpt_value *hooks_class_of(const ckpt_recipe *shared)
{
    return ckpt_value_item(shared->args, 0)->recipe->callable;
}

/* A tuple of `slots` and empty hooks, or NULL. */
static ckpt_value *with_hooks(ckpt_doc *doc, ckpt_value **slots, size_t count, ckpt_value *class)
{
    ckpt_value *tuple = ckpt_tuple_new(doc);
    slots[count] = ckpt_object_new(doc, CKPT_CALL, class, ckpt_tuple_new(doc));
    if (doc->arena.failed)
        return NULL;
    slots[count]->kind = CKPT_MAP;
    return ckpt_value_extend(doc, tuple, slots, count + 1) ? tuple : NULL;
}

static ckpt_recipe *new_recipe(ckpt_doc *doc, ckpt_value *callable, ckpt_value *args)
{
    ckpt_value *call = ckpt_object_new(doc, CKPT_CALL, callable, args);
    return call ? call->recipe : NULL;
}

/* NULL for other globals, and when out of memory. */
static ckpt_recipe *share_recipe(ckpt_plain_tensors *plain, ckpt_doc *doc, ckpt_value *rebuilder,
                                 ckpt_value *hooks_class)
{
    if (plain->recipe && plain->recipe->callable == rebuilder &&
        hooks_class_of(plain->recipe) == hooks_class)
        return plain->recipe;
    if (!names(rebuilder, "torch._utils._rebuild_tensor_v2") ||
        !names(hooks_class, "collections.OrderedDict"))
        return NULL;
    ckpt_value *hooks;
    return plain->recipe = new_recipe(doc, rebuilder, with_hooks(doc, &hooks, 0, hooks_class));
}

ckpt_status ckpt_plain_tensor_read(ckpt_value **out, ckpt_plain_tensors *plain, ckpt_doc *doc,
                                   ckpt_value *const *slots, ckpt_error *err)
{
    int64_t shape[CKPT_MAX_RANK], strides[CKPT_MAX_RANK];
    uint8_t rank, stride_count;
    *out = NULL;
    if (!has_plain_arguments(slots) || !ckpt_read_sizes(shape, &rank, slots[CKPT_PLAIN_SIZE]) ||
        !ckpt_read_sizes(strides, &stride_count, slots[CKPT_PLAIN_STRIDE]) || stride_count != rank)
        return CKPT_OK;
    ckpt_recipe *recipe =
        share_recipe(plain, doc, slots[CKPT_PLAIN_REBUILDER], slots[CKPT_PLAIN_HOOKS_CLASS]);
    if (!recipe)
        return CKPT_OK;
    const ckpt_tensor *whole = slots[CKPT_PLAIN_STORAGE]->tensor;
    ckpt_tensor view = {.storage = whole->storage,
                        .shape = shape,
                        .strides = strides,
                        .offset = slots[CKPT_PLAIN_OFFSET]->integer,
                        .dtype = whole->dtype,
                        .rank = rank};
    CKPT_TRY(ckpt_tensor_settle(doc, &view, err));
    ckpt_value *value = slots[CKPT_PLAIN_STORAGE] == plain->spare
                            ? plain->spare
                            : ckpt_storage_value(view.storage, view.dtype, false);
    if (!value)
        return ckpt_doc_exhausted(doc, err);
    plain->spare = NULL;
    *value->tensor = view;
    value->recipe = recipe;
    value->call_style = CKPT_CALL_ON_VIEW;
    *out = value;
    return CKPT_OK;
}

ckpt_status ckpt_plain_tensor_spell_out(ckpt_doc *doc, ckpt_value *value, ckpt_error *err)
{
    if (value->call_style != CKPT_CALL_ON_VIEW)
        return CKPT_OK;
    ckpt_tensor *tensor = value->tensor;
    ckpt_value *slots[] = {ckpt_storage_value(tensor->storage, tensor->dtype, false),
                           ckpt_int_new(doc, tensor->offset),
                           ckpt_tuple_of_integers(doc, tensor->shape, tensor->rank),
                           ckpt_tuple_of_integers(doc, tensor->strides, tensor->rank),
                           ckpt_bool_new(doc, false),
                           NULL};
    ckpt_value *args =
        with_hooks(doc, slots, CKPT_COUNT_OF(slots) - 1, hooks_class_of(value->recipe));
    ckpt_recipe *recipe = new_recipe(doc, value->recipe->callable, args);
    if (!recipe)
        return ckpt_doc_exhausted(doc, err);
    value->recipe = recipe;
    value->call_style = CKPT_CALL;
    tensor->view_arguments = args;
    return CKPT_OK;
}
