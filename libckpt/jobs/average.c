/* Averaging checkpoints: the first is the pattern, and each of its weights becomes a mean. */
#include <math.h>
#include <string.h>

#include "core/dtype.h"
#include "core/walk.h"
#include "jobs/align.h"
#include "jobs/convert.h"
#include "jobs/keys.h"
#include "scan/compare.h"
#include "scan/elements.h"
#include "scan/mean.h"
#include "scan/workload.h"
#include "state/roles.h"
#include "util/error.h"

/* One tensor of the result. */
typedef struct {
    ckpt_node *node;
    ckpt_term *terms; /* one for each input */
    ckpt_value *mean; /* NULL for a tensor that is copied */
} blend;

typedef struct {
    ckpt_plan *plan;
    const ckpt_average_options *options;
    ckpt_convert_options convert;
    ckpt_error *err;
    ckpt_outline sides[2]; /* the first input, and the one being lined up with it */
    unsigned roles;        /* a bit for each kind that is averaged; 0 for every tensor */
    blend *blends;
    size_t blend_count, input_count;
    ckpt_table strays;  /* the nodes that have been listed as copied */
    ckpt_arena scratch; /* what the means do not need, such as the first outline */
} averaging;

static ckpt_doc *input(const averaging *a, size_t index)
{
    return index == 0 ? a->plan->doc : a->options->others[index - 1];
}

static ckpt_status check_inputs(const averaging *a)
{
    double total = 0;
    for (size_t i = 0; i < a->input_count; i++) {
        const ckpt_doc *doc = input(a, i);
        double share = a->options->shares ? a->options->shares[i] : 1;
        total += share >= 0 ? share : NAN;
        if (doc->info.losses)
            return CKPT_FAIL(a->err, CKPT_MISMATCH, doc->info.path,
                             "it was salvaged and lacks some values; leave it out, or run `ckpt "
                             "edit --accept-losses` on it first");
        CKPT_TRY(ckpt_refuse_input_as_output(doc, a->options->convert.output, a->err));
    }
    if (!(total > 0 && isfinite(total)))
        return ckpt_fail(a->err, CKPT_INVALID,
                         "the inputs' weights must be 0 or more, and not all 0; give others");
    return CKPT_OK;
}

/* A flat format or a folder of files has no room for more than one state dict. */
static bool wants_state_dict(const averaging *a)
{
    const ckpt_format_type *format = ckpt_format_asked_by(a->convert.output);
    return !format || format->root != CKPT_ROOT_TREE || a->convert.max_shard_size > 0 ||
           ckpt_doc_is_folder(a->plan->doc);
}

/* An EMA is completed from the weights, so those are averaged with it. */
static void choose_roles(averaging *a)
{
    const char *weights = ckpt_role_name(CKPT_ROLE_WEIGHTS), *ema = ckpt_role_name(CKPT_ROLE_EMA);
    bool has_weights = ckpt_roles_nth(a->sides[0].roles, CKPT_ROLE_WEIGHTS, 0) != NULL,
         has_average = ckpt_roles_nth(a->sides[0].roles, CKPT_ROLE_EMA, 0) != NULL;
    if (!has_weights && !has_average)
        return;
    if (!a->convert.only && wants_state_dict(a)) {
        a->convert.only = has_weights ? weights : ema;
        if (has_weights && has_average)
            ckpt_plan_remark(a->plan, false, "the EMA is left out; --only ema averages that");
    }
    a->roles = 1U << CKPT_ROLE_WEIGHTS;
    if (!a->convert.only || strcmp(a->convert.only, weights) != 0)
        a->roles |= 1U << CKPT_ROLE_EMA;
}

static bool takes_part(const averaging *a, const ckpt_node *node)
{
    if (!ckpt_value_is(node->leaf.value, CKPT_TENSOR))
        return false;
    const ckpt_role *role = node->leaf.role;
    if (!a->roles)
        return !role && !ckpt_value_is(node->parent ? node->parent->leaf.value : NULL, CKPT_TENSOR);
    return role && node->name && (a->roles >> role->kind & 1) &&
           (!role->optimizer || a->convert.only);
}

static ckpt_status list_blends(averaging *a)
{
    ckpt_doc *doc = a->plan->doc;
    for (ckpt_node *node = a->sides[0].root; node; node = node->next) {
        if (!takes_part(a, node))
            continue;
        blend *longer = ckpt_arena_regrow(&a->scratch, a->blends, a->blend_count, sizeof *longer);
        ckpt_term *terms = ckpt_arena_alloc(&doc->arena, a->input_count, sizeof *terms);
        if (!longer || !terms)
            return ckpt_doc_exhausted(doc, a->err);
        for (size_t i = 0; i < a->input_count; i++)
            terms[i].share = a->options->shares ? a->options->shares[i] : 1;
        /* A copy, since the tensor itself is about to become the mean. */
        terms[0].tensor = ckpt_tensor_snapshot(doc, node->leaf.value->tensor);
        a->blends = longer;
        a->blends[a->blend_count++] = (blend){.node = node, .terms = terms};
    }
    CKPT_TRY(ckpt_doc_check_whole(doc, a->err));
    if (a->blend_count == 0)
        return CKPT_FAIL(a->err, CKPT_MISMATCH, doc->info.path,
                         "it has no weights to average; `ckpt inspect` lists its parts");
    return CKPT_OK;
}

static ckpt_status refuse_lack(const averaging *a, const ckpt_node *node, int side)
{
    ckpt_doc *holder = a->sides[side].doc, *other = a->sides[!side].doc;
    bool lacks_average = ckpt_node_has_role(node, CKPT_ROLE_EMA) &&
                         !ckpt_roles_nth(a->sides[!side].roles, CKPT_ROLE_EMA, 0);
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

static ckpt_status take_terms(averaging *a, size_t index, ckpt_arena *nodes)
{
    ckpt_doc *doc = input(a, index);
    CKPT_TRY(ckpt_outline_make(&a->sides[1], nodes, doc, true, a->err));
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

/* A floating-point tensor of no role, such as a loss's class centres, that is in the result. */
static bool is_stray(const averaging *a, const ckpt_node *node)
{
    const ckpt_tensor *tensor = ckpt_value_tensor(node->leaf.value);
    if (!tensor || node->leaf.role || takes_part(a, node) || !ckpt_dtype_can_average(tensor->dtype))
        return false;
    const ckpt_node *head = ckpt_node_head(node);
    return !a->convert.only || (head && head->parent && head->holds_weights);
}

/* They may have been trained, so the user has to know that they are not means. */
static ckpt_status tell_strays(averaging *a)
{
    ckpt_doc *doc = a->plan->doc;
    for (ckpt_node *node = a->sides[0].root; node; node = node->next) {
        if (!is_stray(a, node))
            continue;
        const ckpt_tensor *own = node->leaf.value->tensor,
                          *other =
                              node->partner ? ckpt_value_tensor(node->partner->leaf.value) : NULL;
        void **told = ckpt_table_at(&a->strays, &node->place, sizeof node->place);
        if (!told || *told)
            continue;
        ckpt_gap gap = {.differing = 1};
        if (other && ckpt_tensors_comparable(own, other) && ckpt_tensor_is_streamable(own) &&
            ckpt_tensor_is_streamable(other))
            CKPT_TRY(
                ckpt_tensors_compare(&gap, own, other, (ckpt_tolerance){0}, &doc->reader, a->err));
        if (gap.differing == 0)
            continue;
        *told = node;
        ckpt_plan_tell_path(a->plan, ckpt_path_copy(doc, node->leaf.path),
                            "numbers that differ, outside the weights", "those of the first input",
                            false);
    }
    return CKPT_OK;
}

static ckpt_status take_input(averaging *a, size_t index)
{
    ckpt_arena nodes = {0};
    ckpt_status status = take_terms(a, index, &nodes);
    if (status == CKPT_OK)
        status = tell_strays(a);
    for (ckpt_node *node = a->sides[0].root; node; node = node->next)
        node->partner = NULL;
    ckpt_arena_free(&nodes);
    return status;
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
static ckpt_status keep_first(const averaging *a, const blend *b)
{
    ckpt_doc *doc = a->plan->doc;
    const ckpt_tensor *first = b->terms[0].tensor;
    bool readable = first->form != CKPT_TENSOR_QUANTIZED && ckpt_tensor_is_streamable(first);
    bool differs = false;
    for (size_t i = 1; i < a->input_count && readable && !differs; i++) {
        const ckpt_tensor *other = b->terms[i].tensor;
        ckpt_gap gap = {0};
        if ((readable = ckpt_tensors_comparable(first, other) && ckpt_tensor_is_streamable(other)))
            CKPT_TRY(ckpt_tensors_compare(&gap, first, other, (ckpt_tolerance){0}, &doc->reader,
                                          a->err));
        differs = gap.differing > 0;
    }
    ckpt_dtype_class class = ckpt_dtype_classify(first->dtype);
    bool counts = class == CKPT_CLASS_SIGNED || class == CKPT_CLASS_UNSIGNED;
    if (readable && differs && counts)
        ckpt_plan_tell_path(a->plan, ckpt_path_copy(doc, b->node->leaf.path),
                            "integers that differ", "those of the first input", false);
    if (readable && (!differs || counts))
        return CKPT_OK;
    return CKPT_FAIL(a->err, CKPT_UNSUPPORTED, doc->info.path,
                     "%s, %s, is quantized, sparse or without data, so it has no mean; average the "
                     "dense floating-point originals",
                     ckpt_path_copy(doc, b->node->leaf.path),
                     ckpt_value_brief(b->node->leaf.value).text);
}

static bool are_tied_everywhere(const averaging *a, const blend *x, const blend *y)
{
    bool tied = true;
    for (size_t i = 0; i < a->input_count && tied; i++)
        tied = x->terms[i].tensor->extras == y->terms[i].tensor->extras &&
               ckpt_tensor_same_view(x->terms[i].tensor, y->terms[i].tensor);
    return tied;
}

static bool is_more_than_numbers(const ckpt_value *tensor)
{
    const char *rebuilder = ckpt_value_class(tensor);
    return tensor->tensor->parameter || tensor->tensor->attributes ||
           (rebuilder && strstr(rebuilder, "_rebuild_from_type"));
}

static bool keeps_recipe(const ckpt_value *value)
{
    return is_more_than_numbers(value) && value->tensor->view_arguments && !value->tensor->extras;
}

/* A value that is changed in place has the same mean under all its names. */
static ckpt_status claim_value(const averaging *a, ckpt_table *claimed, blend *b)
{
    ckpt_doc *doc = a->plan->doc;
    if (!keeps_recipe(b->node->leaf.value) && ckpt_value_is(ckpt_node_container(b->node), CKPT_MAP))
        return CKPT_OK;
    void **slot = ckpt_table_at(claimed, (const void *)&b->node->leaf.value, sizeof(ckpt_value *));
    if (!slot)
        return ckpt_doc_exhausted(doc, a->err);
    const blend *earlier = *slot;
    *slot = b;
    if (!earlier || are_tied_everywhere(a, b, earlier))
        return CKPT_OK;
    return CKPT_FAIL(
        a->err, CKPT_MISMATCH, doc->info.path,
        "%s and %s are one parameter here, but two in another input; name that input first",
        ckpt_path_copy(doc, earlier->node->leaf.path), ckpt_path_copy(doc, b->node->leaf.path));
}

static void install(const averaging *a, const blend *b)
{
    ckpt_value *value = b->node->leaf.value;
    ckpt_tensor moved = *value->tensor;
    const ckpt_tensor *mean = b->mean->tensor;
    if (keeps_recipe(value)) {
        /* It keeps its recipe, so that a parameter or a subclass stays one. */
        moved.storage = mean->storage;
        moved.strides = mean->strides;
        moved.dtype = mean->dtype;
        moved.offset = 0;
        ckpt_plan_move_view(a->plan, value->tensor, &moved);
    } else if (ckpt_value_is(ckpt_node_container(b->node), CKPT_MAP)) {
        /* The same value may have another name, and there another mean. */
        ckpt_plan_set(a->plan, ckpt_node_slot(a->plan->doc, b->node), b->mean);
    } else {
        ckpt_plan_become(a->plan, value, b->mean);
    }
}

static ckpt_status blend_all(averaging *a)
{
    ckpt_doc *doc = a->plan->doc;
    ckpt_views views = {.others.arena = &a->scratch}; /* the latest blend of the first input's */
    ckpt_table claimed = {.arena = &a->scratch};
    const ckpt_format_type *format = ckpt_format_asked_by(a->convert.output);
    bool keeps_strides = format && format->keeps_sharing;
    for (blend *b = a->blends; b < a->blends + a->blend_count; b++) {
        if (!can_average(a, b)) {
            CKPT_TRY(keep_first(a, b));
            continue;
        }
        void **latest = ckpt_view_slot(&views, b->terms[0].tensor);
        const blend *tie = latest ? *latest : NULL;
        b->mean = tie && are_tied_everywhere(a, b, tie)
                      ? tie->mean
                      : ckpt_tensor_mean(doc, b->terms, a->input_count, keeps_strides);
        if (!latest || !b->mean)
            return ckpt_doc_exhausted(doc, a->err);
        *latest = b;
        CKPT_TRY(claim_value(a, &claimed, b));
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

static ckpt_status drop_training_state(const averaging *a)
{
    const unsigned unfit = 1U << CKPT_ROLE_OPTIMIZER | 1U << CKPT_ROLE_SCHEDULER |
                           1U << CKPT_ROLE_SCALER | 1U << CKPT_ROLE_RNG;
    const ckpt_role *average = ckpt_roles_nth(a->sides[0].roles, CKPT_ROLE_EMA, 0);
    if (ckpt_roles_nth(a->sides[0].roles, CKPT_ROLE_OPTIMIZER, 0))
        ckpt_plan_remark(a->plan, false,
                         "no optimizer state belongs to a mean, so the result is for evaluation or "
                         "a fresh start; counters and settings are those of %s",
                         a->plan->doc->info.path);
    if (average && average->optimizer)
        ckpt_plan_remark(a->plan, false, "the EMA is kept inside the optimizer, and goes with it");
    return ckpt_outline_drop_roles(a->plan, &a->sides[0], unfit, a->err);
}

static ckpt_status plan_means(averaging *a)
{
    CKPT_TRY(ckpt_plan_outline_in(&a->sides[0], &a->scratch, a->plan, a->err));
    choose_roles(a);
    CKPT_TRY(list_blends(a));
    for (size_t i = 1; i < a->input_count; i++)
        CKPT_TRY(take_input(a, i));
    CKPT_TRY(blend_all(a));
    tell_means(a);
    CKPT_TRY(ckpt_plan_commit(a->plan, a->err));
    return a->convert.only ? CKPT_OK : drop_training_state(a);
}

ckpt_status ckpt_plan_average(ckpt_plan *plan, const ckpt_average_options *options, ckpt_error *err)
{
    averaging a = {.plan = plan,
                   .options = options,
                   .convert = options->convert,
                   .err = err,
                   .input_count = options->other_count + 1,
                   .strays = {.arena = &plan->doc->arena}};
    if (!a.convert.output)
        return ckpt_fail(err, CKPT_INVALID, "an average needs an output; name one");
    CKPT_TRY(check_inputs(&a));
    CKPT_TRY(ckpt_workload_check_reading(plan->doc, err));
    ckpt_status status = plan_means(&a);
    plan->doc->arena.failed |= a.scratch.failed;
    ckpt_arena_free(&a.scratch);
    return status == CKPT_OK ? ckpt_plan_convert(plan, &a.convert, err) : status;
}
