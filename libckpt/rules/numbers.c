/* Numbers that no healthy run produces, judged by the role of the tensor that holds them. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "core/dtype.h"
#include "core/walk.h"
#include "rules/checker.h"
#include "scan/elements.h"
#include "util/text.h"

enum { JUDGED = 2 * CKPT_HAS_POSITIVE_INFINITY }; /* beside the flags of the scan */

/* A sparse tensor's numbers are its values. Tensors are never made while checking, so each has a
 * flag. */
static uint8_t *flags_of(const ckpt_checker *c, const ckpt_value *value)
{
    if (value->tensor->form == CKPT_TENSOR_SPARSE)
        value = ckpt_value_item(value->tensor->extras->parts,
                                ckpt_value_count(value->tensor->extras->parts) - 1);
    return &c->number_flags[value->id];
}

/* Exact figures, which are slower, for a tensor that the pass has flagged. */
static ckpt_status measure(ckpt_stats *out, ckpt_checker *c, const ckpt_value *tensor)
{
    ckpt_scan scan = {.tensor = tensor};
    ckpt_error ignored;
    if (ckpt_tensor_is_streamable(tensor->tensor))
        ckpt_workload_add(&c->measured, tensor->tensor, ckpt_tensor_bytes(tensor->tensor));
    else if (tensor->tensor->form == CKPT_TENSOR_SPARSE)
        ckpt_workload_add(&c->measured, ckpt_sparse_values(tensor->tensor),
                          ckpt_tensor_bytes(ckpt_sparse_values(tensor->tensor)));
    if (ckpt_workload_check(&c->measured, &ignored) == CKPT_OK)
        CKPT_TRY(ckpt_tensors_scan(&scan, 1, CKPT_SCAN_STATS, c->err));
    /* One too large to expand keeps the pass's word. */
    *out = scan.damaged     ? (ckpt_stats){0}
           : scan.has_stats ? scan.stats
                            : (ckpt_stats){.nan = 1, .min = -1};
    return CKPT_OK;
}

static const char *last_segment(const char *name)
{
    return strrchr(name, '.') ? strrchr(name, '.') + 1 : name;
}

/* Masks and forbidden transitions are -Inf on purpose. So are limits, such as a quantization
 * observer's range or a best score, and those can be +Inf too. */
static int severity_of_infinity(const char *name, const ckpt_tensor *tensor,
                                const ckpt_stats *stats, bool positive)
{
    static const char *const limits[] = {"min",   "max",   "minimum", "maximum",   "best",
                                         "mask",  "bound", "bounds",  "low",       "high",
                                         "lower", "upper", "limit",   "threshold", NULL};
    const char *last = last_segment(name);
    if (tensor->parameter || strstr(last, "weight") || ckpt_name_starts(last, "running_") ||
        (strstr(last, "bias") && tensor->rank == 1))
        return CKPT_ERROR;
    if (ckpt_name_has_any_word(last, limits))
        return CKPT_IRRELEVANT;
    return positive ? CKPT_ERROR : stats->zeros == stats->finite ? CKPT_IRRELEVANT : CKPT_NOTE;
}

/* `name` is NULL where no infinity has an excuse. */
static ckpt_status judge(ckpt_checker *c, const ckpt_value *tensor, const char *name,
                         ckpt_role_kind role)
{
    uint8_t *flags = ckpt_value_is(tensor, CKPT_TENSOR) ? flags_of(c, tensor) : NULL;
    ckpt_stats stats;
    if (!flags || (*flags & (CKPT_HAS_NONFINITE | JUDGED)) != CKPT_HAS_NONFINITE)
        return CKPT_OK;
    *flags |= JUDGED;
    CKPT_TRY(measure(&stats, c, tensor));
    int severity = stats.nan == 0 && name
                       ? severity_of_infinity(name, tensor->tensor, &stats,
                                              *flags & CKPT_HAS_POSITIVE_INFINITY)
                       : CKPT_ERROR;
    if (stats.nan == 0 && (stats.inf == 0 || role == CKPT_ROLE_COUNT))
        return CKPT_OK;
    ckpt_issue error = CKPT_ISSUE(CKPT_ERROR);
    ckpt_place place = ckpt_at(tensor, NULL);
    if (severity != CKPT_ERROR)
        ckpt_found(c, CKPT_ISSUE(severity), place,
                   "it holds %" PRIu64 " -Inf among other numbers, which is right only for a mask",
                   stats.inf);
    else if (role == CKPT_ROLE_WEIGHTS)
        ckpt_found(c, error, place,
                   "the weights hold %" PRIu64 " NaN and %" PRIu64 " Inf: the run had diverged",
                   stats.nan, stats.inf);
    else if (role == CKPT_ROLE_EMA)
        ckpt_found(c, error, place,
                   "the EMA holds %" PRIu64 " NaN and %" PRIu64
                   " Inf, which no later update removes",
                   stats.nan, stats.inf);
    else if (role == CKPT_ROLE_OPTIMIZER)
        ckpt_found(c, error, place,
                   "the optimizer's state holds %" PRIu64 " NaN and %" PRIu64
                   " Inf, which the next step passes on",
                   stats.nan, stats.inf);
    else
        ckpt_found(c, CKPT_ISSUE(tensor == c->doc->root ? CKPT_WARNING : CKPT_NOTE), place,
                   "it holds %" PRIu64 " NaN, though it is neither weights nor optimizer state",
                   stats.nan);
    return CKPT_OK;
}

static ckpt_status judge_optimizer(ckpt_checker *c, const ckpt_optimizer *optimizer)
{
    CKPT_EACH_ENTRY (entry, optimizer) {
        for (size_t i = 0; i < ckpt_value_count(entry->slots); i++)
            CKPT_TRY(judge(c, ckpt_value_item(entry->slots, i), NULL, CKPT_ROLE_OPTIMIZER));
    }
    for (size_t i = 0; i < ckpt_value_count(optimizer->groups); i++) {
        const ckpt_value *group = ckpt_value_item(optimizer->groups, i);
        const ckpt_value *stored = ckpt_value_get(group, "lr");
        double rate;
        if (ckpt_value_tensor(stored))
            *flags_of(c, stored) |= JUDGED;
        if (ckpt_value_float(&rate, stored) && !isfinite(rate))
            ckpt_found(c, CKPT_ISSUE(CKPT_ERROR), ckpt_at(group, "lr"), "the learning rate is %g",
                       rate);
    }
    return CKPT_OK;
}

static ckpt_walk_step judge_other(void *context, ckpt_value *value, const ckpt_path *path)
{
    (void)path;
    bool array = value->kind == CKPT_TENSOR &&
                 value->tensor->form == CKPT_TENSOR_NUMPY; /* logs and data sets */
    return array || judge(context, value, NULL, CKPT_ROLE_COUNT) == CKPT_OK ? CKPT_WALK_INTO
                                                                            : CKPT_WALK_STOP;
}

static ckpt_status detect_non_finite(ckpt_checker *c)
{
    CKPT_TRY(ckpt_scan_numbers(c));
    bool any = c->found_flags & CKPT_HAS_NONFINITE;
    for (const ckpt_role *role = c->roles->roles; role < c->roles->roles + c->roles->count;
         role++) {
        for (size_t i = 0; any && i < ckpt_value_count(role->tensors); i++)
            CKPT_TRY(judge(c, ckpt_value_item(role->tensors, i),
                           ckpt_value_string(ckpt_value_key(role->tensors, i)), role->kind));
        if (role->kind == CKPT_ROLE_OPTIMIZER)
            CKPT_TRY(judge_optimizer(c, role->optimizer));
    }
    c->err->status = CKPT_OK;
    if (any)
        CKPT_TRY(ckpt_walk(c->doc, c->doc->root, CKPT_WALK_ONCE, judge_other, c, c->err));
    return c->err->status;
}

static ckpt_status judge_variances(ckpt_checker *c, const ckpt_value *map)
{
    for (size_t i = 0; i < ckpt_value_count(map); i++) {
        const char *name = ckpt_value_string(ckpt_value_key(map, i));
        const ckpt_value *tensor = ckpt_value_item(map, i);
        ckpt_stats stats;
        if (!name || tensor->kind != CKPT_TENSOR || !(*flags_of(c, tensor) & CKPT_HAS_NEGATIVE) ||
            ckpt_dtype_classify(tensor->tensor->dtype) != CKPT_CLASS_FLOAT ||
            !(ckpt_name_ends(name, "running_var") ||
              ckpt_name_among(name,
                              CKPT_NAMES("exp_avg_sq", "max_exp_avg_sq", "exp_avg_sq_row",
                                         "exp_avg_sq_col", "square_avg", "acc_delta", "exp_inf",
                                         "row_var", "col_var", "variance", "sum"))))
            continue;
        CKPT_TRY(measure(&stats, c, tensor));
        if (stats.min < 0)
            ckpt_found(c, CKPT_ISSUE(CKPT_ERROR), ckpt_at(tensor, NULL),
                       "a mean of squares is negative (%g), and its square root will be NaN",
                       stats.min);
    }
    return CKPT_OK;
}

static ckpt_status detect_negative_variance(ckpt_checker *c)
{
    CKPT_TRY(ckpt_scan_numbers(c));
    for (const ckpt_role *role = c->roles->roles; role < c->roles->roles + c->roles->count;
         role++) {
        CKPT_TRY(judge_variances(c, role->tensors));
        for (size_t i = 0; role->kind == CKPT_ROLE_OPTIMIZER && i < role->optimizer->entry_count;
             i++)
            CKPT_TRY(judge_variances(c, role->optimizer->entries[i].slots));
    }
    return CKPT_OK;
}

static void judge_hollow_weights(ckpt_checker *c, const ckpt_role *role)
{
    size_t count = ckpt_value_count(role->tensors), placeholders = 0, stubs = 0, named = 0,
           meta = 0, matrices = 0, zero_matrices = 0, adapters = 0, zero_adapters = 0;
    for (size_t i = 0; i < count; i++) {
        const ckpt_value *value = ckpt_value_item(role->tensors, i);
        const char *name = ckpt_value_string(ckpt_value_key(role->tensors, i));
        bool zero = *flags_of(c, value) & CKPT_ALL_ZERO,
             weight = name && strcmp(last_segment(name), "weight") == 0;
        bool adapter = name && (strstr(name, "lora_B") || strstr(name, "lora_up"));
        named += weight;
        placeholders += weight && value->tensor->rank == 1 && value->tensor->count == 0;
        stubs += weight && value->tensor->rank == 1 && value->tensor->count == 1;
        meta += value->tensor->form == CKPT_TENSOR_META;
        matrices += weight && value->tensor->rank > 1;
        zero_matrices += weight && value->tensor->rank > 1 && zero;
        adapters += adapter;
        zero_adapters += adapter && zero;
    }
    ckpt_place place = ckpt_at(role->value, NULL);
    placeholders +=
        stubs > 1 && stubs + placeholders == named ? stubs : 0; /* older ones have one element */
    /* ZeRO-3 saves placeholders on purpose, with the data in its optimizer's shards. */
    if (placeholders > 0 && !ckpt_value_get(c->doc->root, "ds_version"))
        ckpt_found(c, CKPT_ISSUE(2 * placeholders >= named ? CKPT_ERROR : CKPT_WARNING), place,
                   "%zu of its %zu weights are placeholders, as when ZeRO-3 or FSDP shards are "
                   "saved without gathering",
                   placeholders, named);
    else if (meta > 0)
        ckpt_found(c, CKPT_ISSUE(meta == count ? CKPT_ERROR : CKPT_WARNING), place,
                   "%zu of its %zu tensors are on the meta device, and were saved without data",
                   meta, count);
    else if (matrices > 1 && zero_matrices == matrices)
        ckpt_found(c, CKPT_ISSUE(CKPT_WARNING), place, "every weight matrix is zero");
    else if (adapters > 0 && zero_adapters == adapters && ckpt_roles_steps(c->roles) != 0)
        ckpt_found(c, CKPT_ISSUE(CKPT_WARNING), place,
                   "every LoRA B matrix is still zero, so the adapter changes nothing");
}

static bool is_empty_map(const ckpt_value *value)
{
    return ckpt_value_is(value, CKPT_MAP) && value->items.used == 0;
}

static ckpt_status detect_empty(ckpt_checker *c)
{
    const ckpt_value *root = c->doc->root;
    CKPT_TRY(ckpt_scan_numbers(c));
    /* A disabled scaler's own file is an empty map. */
    if ((is_empty_map(root) || root->kind == CKPT_NONE) &&
        !ckpt_name_ends(c->doc->info.path, "scaler.pt"))
        ckpt_found(c, CKPT_ISSUE(CKPT_ERROR), CKPT_IN_FILE,
                   "it was saved without error, but holds nothing");
    const char *const *keys = CKPT_NAMES("model", "state_dict", "model_state_dict");
    for (; *keys && !ckpt_nth_role(c, CKPT_ROLE_WEIGHTS, 0); keys++)
        if (is_empty_map(ckpt_value_get(root, *keys)))
            ckpt_found(c, CKPT_ISSUE(CKPT_ERROR), ckpt_at(root, *keys),
                       "the weights are an empty map");
    CKPT_EACH_ROLE (role, c, CKPT_ROLE_WEIGHTS) {
        judge_hollow_weights(c, role);
    }
    return CKPT_OK;
}

static const char roll_back[] = "No edit brings the numbers back. Resume from the last save that "
                                "passes, which `ckpt latest` finds.";

const ckpt_rule ckpt_rule_non_finite = {
    {"non-finite", "Weights, an EMA or optimizer state hold NaN or Inf", roll_back,
     CKPT_SYMPTOMS("loss is nan", "contains either `inf`, `nan`", "returned nan values")},
    detect_non_finite,
    .on_error = CKPT_WILL_NOT_RESUME,
};

const ckpt_rule ckpt_rule_negative_variance = {
    {"negative-variance", "A second moment or a running variance is negative", roll_back,
     CKPT_NO_SYMPTOMS},
    detect_negative_variance,
    .on_error = CKPT_WILL_NOT_RESUME,
};

const ckpt_rule ckpt_rule_empty = {
    {"empty", "The save succeeded, but the weights are not in it",
     "Look for the real weights in a neighbouring save, or in the shards of a ZeRO or FSDP run.",
     CKPT_SYMPTOMS("shape torch.Size([0])", "Cannot copy out of meta tensor")},
    detect_empty,
    .on_error = CKPT_WILL_NOT_RESUME,
};
