/* The tensors of a conversion: casting them, and freeing them from storages larger than they are.
 */
#include "core/dtype.h"
#include "core/walk.h"
#include "jobs/convert.h"
#include "scan/derive.h"
#include "scan/workload.h"
#include "util/error.h"

typedef enum { UNCLAIMED, TRAINING_STATE, MODEL } purpose;

typedef struct {
    ckpt_converter *c;
    uint8_t *purposes; /* by value id; NULL if everything is the model */
    purpose marking;
    ckpt_views remade; /* so that ties hold */
    ckpt_workload load;
    size_t spared, uncastable;
} caster;

static ckpt_walk_step mark(void *context, ckpt_value *value, const ckpt_path *path)
{
    caster *k = context;
    if (path && !path->parent)
        k->marking = path->index == 0 ? MODEL : TRAINING_STATE;
    if (value->kind == CKPT_TENSOR)
        k->purposes[value->id] = k->marking;
    return CKPT_WALK_INTO;
}

/* A tensor that both have, such as a pickled optimizer's parameter, is the model's. */
static ckpt_status find_purposes(caster *k)
{
    ckpt_doc *doc = k->c->doc;
    const ckpt_roles *roles;
    CKPT_TRY(ckpt_plan_roles(&roles, k->c->plan, k->c->err));
    if (roles->count == 0)
        return CKPT_OK;
    ckpt_value *both = ckpt_list_new(doc), *model = ckpt_list_new(doc), *state = ckpt_list_new(doc);
    for (const ckpt_role *role = roles->roles; role < roles->roles + roles->count; role++)
        ckpt_value_append(doc, role->tensors ? model : state,
                          role->tensors ? role->tensors : role->value);
    ckpt_value_append(doc, both, model);
    ckpt_value_append(doc, both, state);
    k->purposes = ckpt_arena_alloc(&doc->arena, doc->value_count, 1);
    CKPT_TRY(ckpt_doc_check_whole(doc, k->c->err));
    return ckpt_walk(doc, both, CKPT_WALK_ONCE, mark, k, k->c->err);
}

/* Counters, scores and moments would not survive rounding: 1001 steps become 1000 in bfloat16. */
static bool is_spared(const caster *k, const ckpt_value *value)
{
    purpose p = k->purposes ? k->purposes[value->id] : MODEL;
    return p == TRAINING_STATE || (p == UNCLAIMED && (value->tensor->rank == 0 ||
                                                      value->tensor->form == CKPT_TENSOR_NUMPY));
}

static bool target_holds(const ckpt_converter *c, const ckpt_tensor *tensor, ckpt_dtype dtype)
{
    ckpt_tensor changed = *tensor;
    changed.dtype = dtype;
    return !c->holds || c->holds(&(ckpt_value){CKPT_TENSOR, .tensor = &changed});
}

static ckpt_dtype choose_dtype(caster *k, const ckpt_value *value)
{
    const ckpt_tensor *tensor = value->tensor;
    bool is_float = ckpt_dtype_classify(tensor->dtype) == CKPT_CLASS_FLOAT;
    bool asked = k->c->casts && is_float && tensor->dtype != k->c->dtype;
    bool can_change =
        ckpt_tensor_is_array(tensor) && (k->c->holds || tensor->form != CKPT_TENSOR_STORAGE);
    if (asked && is_spared(k, value))
        k->spared++;
    else if (asked && can_change)
        return k->c->dtype;
    else if (asked && tensor->form != CKPT_TENSOR_META)
        k->uncastable++;
    /* A type that the target lacks gives way to a wider one, which has the same numbers. */
    ckpt_dtype wider = is_float                          ? CKPT_FLOAT32
                       : tensor->dtype == CKPT_COMPLEX32 ? CKPT_COMPLEX64
                                                         : tensor->dtype;
    return can_change && !target_holds(k->c, tensor, tensor->dtype) ? wider : tensor->dtype;
}

static bool is_exact(ckpt_dtype from, ckpt_dtype to)
{
    return ckpt_dtype_size(to) > ckpt_dtype_size(from) &&
           (to != CKPT_FLOAT16 || from != CKPT_FLOAT8_E8M0FNU);
}

/* PyTorch's writer saves a view's whole storage. That is right for an untouched checkpoint, but the
 * rest may be what was dropped, another shard's, or the header of a NumPy record. */
static bool wastes_storage(const ckpt_converter *c, const ckpt_value *value)
{
    const ckpt_tensor *tensor = value->tensor;
    return c->target.format == CKPT_FORMAT_TORCH_ZIP && tensor->form == CKPT_TENSOR_DENSE &&
           (c->selects || c->holds || c->doc->info.format == CKPT_FORMAT_NPZ) &&
           ckpt_tensor_bytes(tensor) < tensor->storage->size;
}

/* As in Module.state_dict(), selected weights are plain tensors. */
static bool needs_unwrapping(const ckpt_converter *c, const ckpt_tensor *tensor)
{
    return c->selects && c->target.format == CKPT_FORMAT_TORCH_ZIP && !tensor->attributes &&
           (tensor->form == CKPT_TENSOR_NUMPY ||
            (tensor->form == CKPT_TENSOR_DENSE && tensor->parameter));
}

/* Types without a storage class are rebuilt by another call, and lazy flags are applied by now. */
static bool recipe_can_follow(const ckpt_tensor *tensor, ckpt_dtype dtype)
{
    return tensor->form == CKPT_TENSOR_DENSE && !tensor->extras && tensor->view_arguments &&
           !ckpt_value_item(tensor->view_arguments, 0)->tensor->untyped &&
           ckpt_value_item(tensor->view_arguments, 0)->tensor->dtype == tensor->dtype &&
           ckpt_dtype_spell(dtype, CKPT_SPELLING_STORAGE);
}

/* `name` is its path. */
static void remake(caster *k, ckpt_value *value, ckpt_dtype dtype, const char *name)
{
    ckpt_converter *c = k->c;
    const ckpt_tensor *tensor = value->tensor;
    if (tensor->form == CKPT_TENSOR_SPARSE) {
        const ckpt_value *parts = tensor->extras->parts;
        CKPT_PLAN_ASSIGN(c->plan, value->tensor->dtype, (uint8_t)dtype);
        remake(k, ckpt_value_item(parts, ckpt_value_count(parts) - 1), dtype, name);
        return;
    }
    bool unwraps = needs_unwrapping(c, tensor),
         moves = !unwraps && recipe_can_follow(tensor, dtype);
    void **known = ckpt_view_slot(&k->remade, tensor);
    ckpt_value *made = known ? *known : NULL;
    if (!made || made->tensor->dtype != dtype) {
        made = ckpt_tensor_cast(c->doc, moves ? ckpt_tensor_snapshot(c->doc, tensor) : tensor,
                                dtype, *name ? name : "its tensor");
        ckpt_workload_add(&k->load, tensor, ckpt_tensor_bytes(tensor));
    }
    if (!made || !known)
        return;
    *known = made;
    if (moves) {
        ckpt_tensor moved = *tensor;
        moved.storage = made->tensor->storage;
        moved.strides = made->tensor->strides;
        moved.offset = 0;
        moved.dtype = dtype;
        ckpt_plan_move_view(c->plan, value->tensor, &moved);
        return;
    }
    if (!unwraps && (tensor->attributes || (tensor->parameter && !c->holds)))
        ckpt_plan_tell_path(c->plan, name, "a Parameter, or a tensor with attributes",
                            "a plain tensor", true);
    ckpt_plan_become(c->plan, value, made);
}

static ckpt_walk_step visit(void *context, ckpt_value *value, const ckpt_path *path)
{
    caster *k = context;
    ckpt_converter *c = k->c;
    if (value->kind != CKPT_TENSOR)
        return value == c->doc->info.constants ? CKPT_WALK_PAST : CKPT_WALK_INTO;
    ckpt_dtype from = value->tensor->dtype, to = choose_dtype(k, value);
    if (to == from && !wastes_storage(c, value) && !needs_unwrapping(c, value->tensor))
        return CKPT_WALK_PAST;
    const char *name = ckpt_path_copy(c->doc, path);
    if (!name)
        return CKPT_WALK_PAST;
    if (to != from)
        ckpt_plan_tell_path(c->plan, name, ckpt_dtype_name(from), ckpt_dtype_name(to),
                            !is_exact(from, to));
    remake(k, value, to, name);
    return CKPT_WALK_PAST;
}

ckpt_status ckpt_convert_tensors(ckpt_converter *c)
{
    caster k = {.c = c, .remade.others.arena = &c->doc->arena};
    if (c->casts && !c->selects)
        CKPT_TRY(find_purposes(&k));
    CKPT_TRY(ckpt_walk(c->doc, c->doc->root, CKPT_WALK_ONCE, visit, &k, c->err));
    ckpt_views_clear(&k.remade);
    CKPT_TRY(ckpt_workload_check(&k.load, c->err));
    if (k.spared > 0)
        ckpt_plan_remark(c->plan, false,
                         "training state keeps its types (%zu tensors), since rounding it would "
                         "change how the run resumes",
                         k.spared);
    if (k.uncastable > 0)
        ckpt_plan_remark(c->plan, true,
                         "nested tensors, tensor subclasses and bare storages cannot be cast, and "
                         "keep their types (%zu tensors)",
                         k.uncastable);
    return ckpt_plan_commit(c->plan, c->err);
}
