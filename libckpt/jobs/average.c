/* Averaging checkpoints: the first is the pattern, and each of its weights becomes a mean. */
#include <math.h>
#include <string.h>

#include "core/dtype.h"
#include "core/error.h"
#include "core/text.h"
#include "core/walk.h"
#include "jobs/align.h"
#include "jobs/keys.h"
#include "scan/compare.h"
#include "scan/elements.h"
#include "scan/mean.h"
#include "state/roles.h"

/* One tensor of the result. */
typedef struct blend {
    ckpt_node *node;
    ckpt_term *terms;       /* one for each input */
    ckpt_value *mean;       /* NULL for a tensor that is copied */
    struct blend *previous; /* the latest one before it on the same storage */
} blend;

typedef struct {
    ckpt_plan *plan;
    const ckpt_average_options *options;
    ckpt_error *err;
    ckpt_outline sides[2]; /* the first input, and the one being lined up with it */
    unsigned roles;        /* a bit for each kind that is averaged; 0 for every tensor */
    blend *blends;
    size_t blend_count, input_count;
} averaging;

static ckpt_doc *input(const averaging *a, size_t index)
{
    return index == 0 ? a->plan->doc : a->options->others[index - 1];
}

static ckpt_status check_inputs(const averaging *a)
{
    const char *output = a->options->output;
    struct stat target;
    bool exists = stat(output, &target) == 0;
    double total = 0;
    for (size_t i = 0; i < a->input_count; i++) {
        const ckpt_doc *doc = input(a, i);
        double share = a->options->shares ? a->options->shares[i] : 1;
        total += share >= 0 ? share : NAN;
        if (doc->info.losses)
            return CKPT_FAIL(a->err, CKPT_MISMATCH, doc->info.path,
                             "it was salvaged and lacks some values; leave it out, or run `ckpt "
                             "edit --accept-losses` on it first");
        for (const ckpt_source *file = doc->files; file && exists; file = file->next)
            if (file->found->st_dev == target.st_dev && file->found->st_ino == target.st_ino)
                return CKPT_FAIL(a->err, CKPT_INVALID, output,
                                 "it is one of the inputs; name another output");
    }
    if (!(total > 0 && isfinite(total)))
        return ckpt_fail(a->err, CKPT_INVALID,
                         "the inputs' weights must be 0 or more, and not all 0; give others");
    return CKPT_OK;
}

static bool takes_part(const averaging *a, const ckpt_node *node)
{
    if (!ckpt_value_is(node->leaf.value, CKPT_TENSOR))
        return false;
    const ckpt_role *role = node->leaf.role;
    if (!a->roles)
        return !role && !ckpt_value_is(node->parent ? node->parent->leaf.value : NULL, CKPT_TENSOR);
    return node->name && (a->roles >> role->kind & 1) && (!role->optimizer || a->options->only);
}

static ckpt_status list_blends(averaging *a)
{
    ckpt_doc *doc = a->plan->doc;
    const ckpt_role_kind *only = a->options->only;
    CKPT_TRY(ckpt_plan_outline(&a->sides[0], a->plan, a->err));
    if (only || ckpt_outline_role(&a->sides[0], CKPT_ROLE_WEIGHTS) ||
        ckpt_outline_role(&a->sides[0], CKPT_ROLE_EMA))
        a->roles = only ? 1U << *only : 1U << CKPT_ROLE_WEIGHTS | 1U << CKPT_ROLE_EMA;
    for (ckpt_node *node = a->sides[0].root; node; node = node->next) {
        if (!takes_part(a, node))
            continue;
        blend *longer = ckpt_arena_grow(&doc->arena, a->blends, a->blend_count, sizeof *longer);
        ckpt_term *terms = ckpt_arena_alloc(&doc->arena, a->input_count, sizeof *terms);
        if (!longer || !terms)
            return ckpt_doc_exhausted(doc, a->err);
        for (size_t i = 0; i < a->input_count; i++)
            terms[i].share = a->options->shares ? a->options->shares[i] : 1;
        /* A copy, since the tensor itself is about to become the mean. */
        terms[0].tensor = (const ckpt_tensor *)ckpt_arena_copy(
            &doc->arena, node->leaf.value->tensor, sizeof(ckpt_tensor));
        a->blends = longer;
        a->blends[a->blend_count++] = (blend){.node = node, .terms = terms};
    }
    CKPT_TRY(ckpt_doc_check_whole(doc, a->err));
    if (a->blend_count == 0)
        return CKPT_FAIL(a->err, CKPT_MISMATCH, doc->info.path,
                         "it has no %s to average; `ckpt inspect` lists its parts",
                         only && *only == CKPT_ROLE_EMA ? "EMA" : "weights");
    return CKPT_OK;
}

static ckpt_status refuse_lack(const averaging *a, const ckpt_node *node, int side)
{
    ckpt_doc *holder = a->sides[side].doc, *other = a->sides[!side].doc;
    bool lacks_average = ckpt_node_has_role(node, CKPT_ROLE_EMA) &&
                         !ckpt_outline_role(&a->sides[!side], CKPT_ROLE_EMA);
    if (lacks_average)
        return CKPT_FAIL(a->err, CKPT_MISMATCH, other->info.path,
                         "it has no EMA, but %s has; average with --only weights",
                         holder->info.path);
    char path[400];
    ckpt_path_format(path, sizeof path, node->leaf.path);
    return CKPT_FAIL(a->err, CKPT_MISMATCH, other->info.path,
                     "it lacks %s, which %s has; `ckpt diff` shows how they differ",
                     *path ? path : "the tensor", holder->info.path);
}

static bool are_alike(const ckpt_tensor *x, const ckpt_tensor *y)
{
    bool both_averaged = ckpt_dtype_can_average(x->dtype) && ckpt_dtype_can_average(y->dtype) &&
                         ckpt_dtype_is_real(x->dtype) == ckpt_dtype_is_real(y->dtype);
    bool both_integers = ckpt_dtype_is_real(x->dtype) && ckpt_dtype_is_real(y->dtype) &&
                         ckpt_dtype_classify(x->dtype) != CKPT_CLASS_FLOAT &&
                         ckpt_dtype_classify(y->dtype) != CKPT_CLASS_FLOAT;
    return ckpt_tensor_has_shape(x, y->rank, y->shape) &&
           (x->dtype == y->dtype || both_averaged || both_integers);
}

static ckpt_status take_terms(averaging *a, size_t index)
{
    ckpt_doc *doc = input(a, index);
    for (ckpt_node *node = a->sides[0].root; node; node = node->next)
        node->partner = NULL;
    CKPT_TRY(ckpt_outline_make(&a->sides[1], doc, true, a->err));
    CKPT_TRY(ckpt_align_by_name(a->sides, false, a->err));
    for (blend *b = a->blends; b < a->blends + a->blend_count; b++) {
        const ckpt_node *partner = b->node->partner;
        if (!partner || !takes_part(a, partner) ||
            (a->roles && partner->leaf.role->kind != b->node->leaf.role->kind))
            return refuse_lack(a, b->node, 0);
        b->terms[index].tensor = partner->leaf.value->tensor;
        if (!are_alike(b->terms[0].tensor, b->terms[index].tensor))
            return CKPT_FAIL(a->err, CKPT_MISMATCH, doc->info.path,
                             "%s is %s here, but %s in %s; average checkpoints of one model",
                             ckpt_path_copy(doc, partner->leaf.path),
                             ckpt_value_brief(partner->leaf.value).text,
                             ckpt_value_brief(b->node->leaf.value).text, a->plan->doc->info.path);
    }
    for (const ckpt_node *node = a->sides[1].root; node; node = node->next)
        if (takes_part(a, node) && !(node->partner && takes_part(a, node->partner)))
            return refuse_lack(a, node, 1);
    return CKPT_OK;
}

static bool can_average(const averaging *a, const blend *b)
{
    for (size_t i = 0; i < a->input_count; i++) {
        const ckpt_tensor *tensor = b->terms[i].tensor;
        if (!ckpt_dtype_can_average(tensor->dtype) || !tensor->storage ||
            tensor->form == CKPT_TENSOR_NESTED || !ckpt_tensor_is_streamable(tensor))
            return false;
    }
    return true;
}

/* Integers are counters and indexes, for which the first input's will do. Anything else that has no
 * mean can be copied only if the inputs agree on it. */
static ckpt_status check_copy(bool *differs, const averaging *a, const blend *b)
{
    ckpt_doc *doc = a->plan->doc;
    const ckpt_tensor *first = b->terms[0].tensor;
    bool readable = first->form != CKPT_TENSOR_QUANTIZED && ckpt_tensor_is_streamable(first);
    *differs = false;
    for (size_t i = 1; i < a->input_count && readable && !*differs; i++) {
        const ckpt_tensor *other = b->terms[i].tensor;
        ckpt_gap gap = {0};
        if ((readable = ckpt_tensors_comparable(first, other) && ckpt_tensor_is_streamable(other)))
            CKPT_TRY(ckpt_tensors_compare(&gap, first, other, (ckpt_tolerance){0}, &doc->reader,
                                          a->err));
        *differs = gap.differing > 0;
    }
    ckpt_dtype_class class = ckpt_dtype_classify(first->dtype);
    if (readable && (!*differs || class == CKPT_CLASS_SIGNED || class == CKPT_CLASS_UNSIGNED))
        return CKPT_OK;
    return CKPT_FAIL(a->err, CKPT_UNSUPPORTED, doc->info.path,
                     "%s, %s, is quantized, sparse or without data, so it has no mean; average the "
                     "dense floating-point originals",
                     ckpt_path_copy(doc, b->node->leaf.path),
                     ckpt_value_brief(b->node->leaf.value).text);
}

static bool has_lazy_flags(const ckpt_tensor *tensor)
{
    return tensor->extras && (tensor->extras->conjugate || tensor->extras->negate);
}

/* An earlier blend that is tied to this one in every input, or NULL. Views of one flat buffer are
 * many and never tied, so only the nearest few are asked. */
static const blend *find_tie(const averaging *a, const blend *b)
{
    enum { NEAREST = 64 };
    const blend *earlier = b->previous;
    for (int asked = 0; earlier && asked < NEAREST; asked++, earlier = earlier->previous) {
        bool tied = true;
        for (size_t i = 0; i < a->input_count && tied; i++) {
            const ckpt_tensor *x = b->terms[i].tensor, *y = earlier->terms[i].tensor;
            tied =
                x == y || (ckpt_tensor_same_view(x, y) && !has_lazy_flags(x) && !has_lazy_flags(y));
        }
        if (tied)
            return earlier;
    }
    return NULL;
}

static ckpt_value *strides_of(ckpt_doc *doc, const ckpt_tensor *tensor)
{
    ckpt_value *strides = ckpt_tuple_new(doc);
    for (int i = 0; i < tensor->rank; i++)
        ckpt_value_append(doc, strides, ckpt_int_new(doc, tensor->strides[i]));
    return strides;
}

/* Points the tensor's own recipe at the mean, so that a parameter stays one, with its attributes.
 */
static void repoint(ckpt_plan *plan, ckpt_tensor *tensor, const ckpt_tensor *mean)
{
    ckpt_doc *doc = plan->doc;
    ckpt_value **arguments = tensor->view_arguments->items.slots;
    ckpt_plan_set(plan, &arguments[0],
                  ckpt_storage_value(mean->storage, mean->dtype, arguments[0]->tensor->untyped));
    ckpt_plan_set(plan, &arguments[1], ckpt_int_new(doc, 0));
    ckpt_plan_set(plan, &arguments[3], strides_of(doc, mean));
    ckpt_tensor moved = *tensor;
    moved.storage = mean->storage;
    moved.strides = mean->strides;
    moved.offset = 0;
    ckpt_plan_overwrite(plan, tensor, &moved, sizeof moved);
}

static void install(const averaging *a, const blend *b)
{
    ckpt_value *value = b->node->leaf.value, *container = ckpt_node_container(b->node);
    const ckpt_tensor *mean = b->mean->tensor;
    bool keeps_recipe = value->tensor->view_arguments && !value->tensor->extras &&
                        value->tensor->dtype == mean->dtype;
    if (value->tensor->parameter && keeps_recipe)
        repoint(a->plan, value->tensor, mean);
    else if (ckpt_value_is(container, CKPT_MAP)) /* it may have other names, with other means */
        ckpt_plan_set(a->plan, ckpt_node_slot(a->plan->doc, b->node), b->mean);
    else
        ckpt_plan_become(a->plan, value, b->mean);
}

static ckpt_status blend_all(averaging *a)
{
    ckpt_doc *doc = a->plan->doc;
    blend **latest = (blend **)ckpt_arena_alloc(&doc->arena, doc->storage_count, sizeof(blend *));
    if (!latest)
        return ckpt_doc_exhausted(doc, a->err);
    for (blend *b = a->blends; b < a->blends + a->blend_count; b++) {
        bool differs = false;
        if (!can_average(a, b))
            CKPT_TRY(check_copy(&differs, a, b));
        if (differs)
            ckpt_plan_tell_path(a->plan, ckpt_path_copy(doc, b->node->leaf.path),
                                "integers that differ", "those of the first input", false);
        if (!can_average(a, b))
            continue;
        b->previous = latest[b->terms[0].tensor->storage->index];
        latest[b->terms[0].tensor->storage->index] = b;
        const blend *tie = find_tie(a, b);
        if (!(b->mean = tie ? tie->mean : ckpt_tensor_mean(doc, b->terms, a->input_count)))
            return ckpt_doc_exhausted(doc, a->err);
        install(a, b);
    }
    return CKPT_OK;
}

static void tell_means(const averaging *a)
{
    ckpt_doc *doc = a->plan->doc;
    for (const blend *first = a->blends, *b = first; first < a->blends + a->blend_count;
         first = b) {
        const ckpt_role *role = first->node->leaf.role;
        size_t means = 0;
        bool widened = false;
        for (; b < a->blends + a->blend_count && b->node->leaf.role == role; b++) {
            means += b->mean != NULL;
            widened |= b->mean && b->mean->tensor->dtype != b->terms[0].tensor->dtype;
        }
        if (means > 0)
            ckpt_plan_tell_path(a->plan, role ? role->path : "",
                                !role                         ? "tensors"
                                : role->kind == CKPT_ROLE_EMA ? "EMA"
                                                              : "weights",
                                ckpt_arena_print(&doc->arena, "the mean of %zu inputs%s",
                                                 a->input_count,
                                                 widened ? ", in the widest of their dtypes" : ""),
                                false);
    }
}

/* Makes the root a state dict of what was averaged. Several models go by their names. */
static ckpt_status keep_only_blends(const averaging *a)
{
    ckpt_doc *doc = a->plan->doc;
    const ckpt_role *role = a->blends[0].node->leaf.role;
    bool several = role != a->blends[a->blend_count - 1].node->leaf.role;
    ckpt_value *flat = ckpt_map_new(doc);
    for (const blend *b = a->blends; b < a->blends + a->blend_count; b++) {
        const char *name = ckpt_value_string(b->node->name);
        if (!name)
            return CKPT_FAIL(a->err, CKPT_UNSUPPORTED, doc->info.path,
                             "the tensors to average have no names, so they make no state dict; "
                             "write a PyTorch file, without --only");
        if (several)
            name = ckpt_arena_print(&doc->arena, "%s.%s", b->node->leaf.role->name, name);
        ckpt_map_add(doc, flat, name ? ckpt_string_new(doc, name) : NULL,
                     b->mean ? b->mean : b->node->leaf.value);
    }
    if (several || role->value != doc->root || ckpt_value_count(doc->root) != a->blend_count)
        ckpt_plan_tell_path(a->plan, CKPT_WHOLE_FILE,
                            role->kind == CKPT_ROLE_EMA ? "all but the EMA" : "all but the weights",
                            "dropped", true);
    if (role->kind == CKPT_ROLE_WEIGHTS && ckpt_outline_role(&a->sides[0], CKPT_ROLE_EMA))
        ckpt_plan_remark(a->plan, false,
                         "these are the weights being trained; --only ema averages their EMA");
    ckpt_plan_set(a->plan, &doc->root, flat);
    return ckpt_plan_commit(a->plan, a->err);
}

static ckpt_status drop_training_state(const averaging *a)
{
    const unsigned unfit = 1U << CKPT_ROLE_OPTIMIZER | 1U << CKPT_ROLE_SCHEDULER |
                           1U << CKPT_ROLE_SCALER | 1U << CKPT_ROLE_RNG;
    const ckpt_role *average = ckpt_outline_role(&a->sides[0], CKPT_ROLE_EMA);
    CKPT_TRY(ckpt_plan_commit(a->plan, a->err));
    if (ckpt_outline_role(&a->sides[0], CKPT_ROLE_OPTIMIZER))
        ckpt_plan_remark(a->plan, false,
                         "no optimizer state belongs to a mean, so the result is for evaluation or "
                         "a fresh start; counters and settings are those of %s",
                         a->plan->doc->info.path);
    if (average && average->optimizer)
        ckpt_plan_remark(a->plan, false, "the EMA is kept inside the optimizer, and goes with it");
    return ckpt_outline_drop_roles(a->plan, &a->sides[0], unfit, a->err);
}

ckpt_status ckpt_plan_average(ckpt_plan *plan, const ckpt_average_options *options, ckpt_error *err)
{
    averaging a = {
        .plan = plan, .options = options, .err = err, .input_count = options->other_count + 1};
    CKPT_TRY(check_inputs(&a));
    CKPT_TRY(list_blends(&a));
    for (size_t i = 1; i < a.input_count; i++)
        CKPT_TRY(take_terms(&a, i));
    CKPT_TRY(blend_all(&a));
    tell_means(&a);
    return options->only ? keep_only_blends(&a) : drop_training_state(&a);
}
