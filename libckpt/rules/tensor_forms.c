/* Kinds of tensor that some releases cannot rebuild. */
#include <string.h>

#include "core/dtype.h"
#include "core/walk.h"
#include "formats/pickle/meanings.h"
#include "rules/plain.h"
#include "scan/derive.h"
#include "util/text.h"

static bool lacks(const ckpt_checker *c, ckpt_trait trait)
{
    return ckpt_runtime_lacks(&c->runtime, trait);
}

static bool stops(ckpt_checker *c, ckpt_fix_grade fix, const ckpt_value *value, const char *what)
{
    /* One format for each kind, so that only like kinds fold together. */
    return ckpt_found_as(c, what, CKPT_ISSUE(CKPT_ERROR, fix), ckpt_at(value, NULL),
                         "this release cannot load %s", what);
}

static void replace(ckpt_checker *c, ckpt_value *value, const ckpt_value *replacement,
                    ckpt_fix_grade fix, const char *before, const char *after)
{
    ckpt_plan_become(c->plan, value, replacement);
    ckpt_plan_tell(c->plan, ckpt_at(value, NULL), before, after, fix == CKPT_FIX_LOSSY);
}

static bool simplify(ckpt_checker *c, ckpt_value *value, const char *what)
{
    const ckpt_tensor *tensor = value->tensor;
    bool simple = (tensor->form == CKPT_TENSOR_DENSE || tensor->form == CKPT_TENSOR_STORAGE) &&
                  !tensor->parameter && !tensor->attributes;
    ckpt_fix_grade fix = tensor->form == CKPT_TENSOR_DENSE && simple ? CKPT_FIX_EXACT
                         : ckpt_tensor_has_data(tensor) && tensor->form != CKPT_TENSOR_NESTED &&
                                 tensor->form != CKPT_TENSOR_QUANTIZED
                             ? CKPT_FIX_LOSSY
                             : CKPT_FIX_NONE;
    if (stops(c, fix, value, what))
        replace(c, value, ckpt_plain_tensor(c->doc, value), fix, what, "a plain, dense tensor");
    return true;
}

/* The narrowest type that old releases store and that holds every value; else the type itself. */
static ckpt_dtype widened(ckpt_dtype dtype)
{
    if (dtype == CKPT_UINT16 || dtype == CKPT_UINT32)
        return CKPT_INT64;
    if (dtype == CKPT_COMPLEX32)
        return CKPT_COMPLEX64;
    return ckpt_dtype_classify(dtype) == CKPT_CLASS_FLOAT ? CKPT_FLOAT32 : dtype;
}

static bool check_dtype(ckpt_checker *c, ckpt_value *value)
{
    const ckpt_tensor *tensor = value->tensor;
    ckpt_dtype dtype = tensor->dtype, wide = widened(dtype);
    ckpt_trait trait = dtype == CKPT_FLOAT8_E8M0FNU     ? CKPT_E8M0
                       : dtype == CKPT_FLOAT4_E2M1FN_X2 ? CKPT_FLOAT4
                                                        : CKPT_NEW_DTYPES;
    if (ckpt_dtype_spell(dtype, CKPT_SPELLING_STORAGE) || tensor->form == CKPT_TENSOR_NUMPY ||
        !lacks(c, trait))
        return false;
    if (stops(c,
              wide != dtype && tensor->form == CKPT_TENSOR_DENSE ? CKPT_FIX_LOSSY : CKPT_FIX_NONE,
              value, ckpt_dtype_name(dtype)))
        replace(c, value, ckpt_tensor_derive(c->doc, tensor, wide), CKPT_FIX_LOSSY,
                ckpt_dtype_name(dtype), ckpt_dtype_name(wide));
    return true;
}

static void check_sparse(ckpt_checker *c, ckpt_value *value)
{
    const ckpt_tensor *tensor = value->tensor;
    const char *class = ckpt_value_class(value);
    if (!tensor->extras || !ckpt_name_starts(class, "torch._utils._rebuild_sparse"))
        return; /* a parameter; the call inside it is visited too */
    ckpt_value *data = ckpt_argument(value, 1);
    bool csr = ckpt_value_equals(ckpt_argument(ckpt_argument(value, 0), 0), "torch.sparse_csr"),
         own_call = ckpt_runtime_has(&c->runtime, CKPT_CSR_OWN_CALL);
    if (tensor->extras->layout == CKPT_SPARSE_COO) {
        if (ckpt_value_count(data) > 3 && lacks(c, CKPT_COALESCED_FIELD) &&
            stops(c, CKPT_FIX_EXACT, value, "a sparse tensor that says if it is coalesced")) {
            CKPT_PLAN_ASSIGN(c->plan, data->items.used, 3);
            ckpt_plan_tell(c->plan, ckpt_at(value, NULL), "sparse, with a field for coalescing",
                           "without it", false);
        }
    } else if (lacks(c, CKPT_COMPRESSED_LAYOUTS) && !(csr && own_call)) {
        simplify(c, value, "this sparse layout");
    } else if (own_call != ckpt_name_ends(class, "_csr_tensor") &&
               stops(c, CKPT_FIX_EXACT, value,
                     "a CSR tensor as the other major release saves it")) {
        ckpt_value *call =
            ckpt_global_new(c->doc, "torch._utils",
                            own_call ? "_rebuild_sparse_csr_tensor" : "_rebuild_sparse_tensor");
        ckpt_plan_set(c->plan, &value->recipe->callable, call);
        ckpt_plan_tell(c->plan, ckpt_at(value, NULL), class, call ? call->global->name : "", false);
    }
}

static void drop_parameter_state(ckpt_checker *c, ckpt_value *value)
{
    if (!stops(c, CKPT_FIX_LOSSY, value, "a Parameter with attributes"))
        return;
    ckpt_plan_set(c->plan, &value->recipe->callable,
                  ckpt_global_new(c->doc, "torch._utils", "_rebuild_parameter"));
    CKPT_PLAN_ASSIGN(c->plan, value->recipe->args->items.used, 3);
    CKPT_PLAN_ASSIGN(c->plan, value->tensor->attributes, NULL);
    ckpt_plan_tell(c->plan, ckpt_at(value, NULL), "a Parameter with attributes", "without them",
                   true);
}

/* Returns whether the tensor as a whole is the problem, so that its parts need no look. */
static bool check_tensor(ckpt_checker *c, ckpt_value *value)
{
    const ckpt_tensor *tensor = value->tensor;
    const char *class = value->recipe ? ckpt_value_class(value) : "";
    if (check_dtype(c, value))
        return true;
    if (tensor->extras && (tensor->extras->conjugate || tensor->extras->negate) &&
        lacks(c, CKPT_TENSOR_FLAGS))
        return simplify(c, value, "a lazily conjugated or negated tensor");
    if (tensor->form == CKPT_TENSOR_STORAGE && tensor->untyped && lacks(c, CKPT_UNTYPED_STORAGE))
        return simplify(c, value, "an untyped storage");
    if (ckpt_name_starts(class, "torch._tensor.") && lacks(c, CKPT_TENSOR_STATE))
        return simplify(c, value, "a tensor subclass, or a tensor with attributes");
    if ((ckpt_name_ends(class, "_from_cpu_tensor") && lacks(c, CKPT_DEVICE_COPIES)) ||
        (ckpt_name_ends(class, "_from_numpy") && lacks(c, CKPT_WRAPPER_TENSORS)))
        return simplify(c, value, "a tensor saved as a copy from its device");
    if ((tensor->form == CKPT_TENSOR_META && lacks(c, CKPT_TENSOR_STATE)) ||
        (tensor->form == CKPT_TENSOR_WRAPPER && lacks(c, CKPT_WRAPPER_TENSORS)) ||
        (tensor->form == CKPT_TENSOR_NESTED && lacks(c, CKPT_NESTED_TENSORS)))
        return simplify(c, value, "meta, nested or wrapper tensors");
    if (ckpt_name_ends(class, "_parameter_with_state") && lacks(c, CKPT_TENSOR_FLAGS))
        drop_parameter_state(c, value);
    else if (tensor->form == CKPT_TENSOR_SPARSE)
        check_sparse(c, value);
    return false;
}

static ckpt_walk_step visit(void *context, ckpt_value *value, const ckpt_path *path)
{
    ckpt_checker *c = context;
    bool is_argument = path && path->parent && path->parent->part;
    if (value->kind == CKPT_TENSOR && !(is_argument && value->tensor->form == CKPT_TENSOR_STORAGE))
        return check_tensor(c, value) || (!value->tensor->extras && !value->tensor->attributes)
                   ? CKPT_WALK_PAST
                   : CKPT_WALK_INTO;
    if (value->kind == CKPT_OBJECT && ckpt_name_ends(ckpt_value_class(value), ".TorchVersion") &&
        ckpt_value_string(ckpt_argument(value, 0)) && lacks(c, CKPT_TENSOR_STATE) &&
        stops(c, CKPT_FIX_EXACT, value, "a TorchVersion"))
        replace(c, value, ckpt_argument(value, 0), CKPT_FIX_EXACT, "a TorchVersion", "a string");
    return CKPT_WALK_INTO;
}

static ckpt_status detect(ckpt_checker *c)
{
    bool pickled = c->doc->info.pickle_protocol >= 0 && !c->doc->info.constants;
    return c->runtime.torch && pickled
               ? ckpt_walk(c->doc, c->doc->root, CKPT_WALK_RECIPES | CKPT_WALK_ONCE, visit, c,
                           c->err)
               : CKPT_OK;
}

const ckpt_rule ckpt_rule_tensor_form = {
    {"tensor-form", "It holds a dtype or a kind of tensor that this release cannot rebuild",
     "A migration rewrites what it can; the rest needs a newer release.",
     CKPT_SYMPTOMS("Can't get attribute '_rebuild_",
                   "_rebuild_tensor_v2() takes 6 positional arguments",
                   "rebuilding sparse tensor for layout", "too many values to unpack",
                   "has no attribute 'float8", "torch.torch_version")},
    detect,
    CKPT_WILL_NOT_LOAD,
    .mends = true,
    .portability = true,
};
