/* An optimizer's state against itself. */
#include <string.h>

#include "rules/checker.h"
#include "rules/moments.h"
#include "util/text.h"

/* NovoGrad borrows Adam's names for a second moment of one number. */
static bool is_torch_adam(const ckpt_optimizer *optimizer)
{
    const ckpt_value *group = ckpt_value_item(optimizer->groups, 0);
    return optimizer->algorithm && ckpt_name_starts(optimizer->algorithm, "Adam") &&
           ckpt_value_get(group, "amsgrad") && !ckpt_value_get(group, "grad_averaging");
}

/* The moments tell which algorithm it is, so where a cut has taken them, only its group can. Each
 * of torch.optim's that counts steps keeps more than that, and each with betas keeps two moments.
 */
static void check_remnant(ckpt_checker *c, const ckpt_value *group,
                          const ckpt_optimizer_entry *entry)
{
    size_t moments = ckpt_value_count(entry->slots) - 1;
    if (!entry->step || !ckpt_value_get(entry->slots, "step") || c->doc->info.losses ||
        !(ckpt_value_get(group, "foreach") || ckpt_value_get(group, "amsgrad")))
        return;
    if (moments == 0 || (moments == 1 && ckpt_value_get(entry->slots, "exp_avg") &&
                         ckpt_value_get(group, "betas") && ckpt_value_get(group, "eps")))
        ckpt_found(c, CKPT_ISSUE(CKPT_ERROR), ckpt_at(entry->slots, NULL),
                   "it has a step but lacks its moments, which the first step needs");
}

static void check_slots(ckpt_checker *c, const ckpt_optimizer *optimizer,
                        const ckpt_optimizer_entry *entry)
{
    static const char *const adam_slots[] = {"step", "exp_avg", "exp_avg_sq", "max_exp_avg_sq"};
    const ckpt_value *group = ckpt_value_item(optimizer->groups, entry->group);
    size_t needed = !is_torch_adam(optimizer) ? 0 : ckpt_flag_is_set(group, "amsgrad") ? 4 : 3;
    bool has_any = entry->step || ckpt_value_get(entry->slots, "exp_avg") ||
                   ckpt_value_get(entry->slots, "exp_avg_sq");
    for (size_t i = ckpt_value_get(group, "step") ? 1 : 0;
         i < needed && has_any && !c->doc->info.losses; i++)
        if (!ckpt_value_get(entry->slots, adam_slots[i]))
            ckpt_found(c, CKPT_ISSUE(CKPT_ERROR), ckpt_at(entry->slots, NULL),
                       "it lacks %s, which the first step needs", adam_slots[i]);
    if (needed == 0)
        check_remnant(c, group, entry);

    const ckpt_value *first = ckpt_moment_of(entry);
    for (size_t i = 0; i < ckpt_value_count(entry->slots); i++) {
        const char *name = ckpt_value_string(ckpt_value_key(entry->slots, i));
        const ckpt_value *slot = ckpt_value_item(entry->slots, i);
        if (first && ckpt_is_moment(name, slot) &&
            !ckpt_tensor_has_shape(slot->tensor, first->tensor->rank, first->tensor->shape))
            ckpt_found(c, CKPT_ISSUE(is_torch_adam(optimizer) ? CKPT_ERROR : CKPT_IRRELEVANT),
                       ckpt_at(slot, NULL), "it is %s, beside a moment of %s", ckpt_show(c, slot),
                       ckpt_show(c, first));
        if (name && slot->kind == CKPT_STRING)
            ckpt_found(
                c, CKPT_ISSUE(CKPT_WARNING), ckpt_at(entry->slots, name),
                "load_state_dict silently turns a string in a parameter's state into other text");
    }
    int64_t step;
    const ckpt_tensor *stored = ckpt_value_tensor(entry->step);
    bool readable = !stored || (stored->count == 1 && stored->storage && !stored->storage->lost &&
                                stored->storage->extent->crc_state != CKPT_CRC_WRONG);
    if (ckpt_value_kind(entry->step) != CKPT_NONE && readable &&
        (!ckpt_value_int(&step, entry->step) || step < 0))
        ckpt_found(c, CKPT_ISSUE(CKPT_ERROR), ckpt_at(entry->slots, "step"),
                   "the step is not a count");
}

/* The first use of an empty entry fills it, but 1.12 to 2.1 look for its step while loading. */
static void check_empty_entries(ckpt_checker *c, const ckpt_role *role)
{
    ckpt_value *state = ckpt_value_get(role->value, "state");
    bool adagrad = role->optimizer->algorithm && strcmp(role->optimizer->algorithm, "Adagrad") == 0;
    int severity =
        adagrad ? CKPT_ERROR
                : ckpt_if_it_stops(c->runtime.torch,
                                   ckpt_runtime_has(&c->runtime, CKPT_JUDGES_STEPS_BY_FIRST));
    for (size_t i = 0; i < ckpt_value_count(state) && state->kind == CKPT_MAP &&
                       role->optimizer->max_step >= 0 && !c->doc->info.losses;
         i++) {
        const ckpt_value *slots = ckpt_value_item(state, i);
        if (slots->kind != CKPT_MAP || slots->items.used > 0 ||
            !ckpt_found(c, CKPT_ISSUE(severity, adagrad ? CKPT_FIX_NONE : CKPT_FIX_EXACT),
                        ckpt_at(slots, NULL),
                        "an empty entry raises KeyError: 'step' in torch 1.12 to 2.1, and with "
                        "Adagrad in all releases"))
            continue;
        ckpt_plan_remove(c->plan, state, i);
        ckpt_plan_tell(c->plan, ckpt_at(slots, NULL), "{}", "removed", false);
    }
}

static void check_groups(ckpt_checker *c, const ckpt_optimizer *optimizer)
{
    static const char *const adam_settings[] = {"lr", "betas", "eps", "weight_decay", NULL};
    static const char *const sgd_settings[] = {"lr", "momentum", "dampening", "weight_decay", NULL};
    bool sgd = optimizer->algorithm && strcmp(optimizer->algorithm, "SGD") == 0;
    for (size_t i = 0; i < ckpt_value_count(optimizer->groups) && (sgd || is_torch_adam(optimizer));
         i++) {
        const ckpt_value *group = ckpt_value_item(optimizer->groups, i);
        for (const char *const *key = sgd ? sgd_settings : adam_settings; *key; key++)
            if (!ckpt_value_get(group, *key))
                ckpt_found(
                    c, CKPT_ISSUE(CKPT_ERROR), ckpt_at(group, NULL),
                    "it lacks %s; saved groups replace the constructor's, so the first step fails",
                    *key);
    }
}

static ckpt_status detect_state(ckpt_checker *c)
{
    CKPT_EACH_ROLE (role, c, CKPT_ROLE_OPTIMIZER) {
        const ckpt_optimizer *optimizer = role->optimizer;
        CKPT_EACH_ENTRY (entry, optimizer) {
            if (entry->group < ckpt_value_count(optimizer->groups))
                check_slots(c, optimizer, entry);
            else if (ckpt_moment_of(entry))
                ckpt_found(c, CKPT_ISSUE(CKPT_WARNING), ckpt_at(entry->slots, NULL),
                           "no group lists this state, so it is loaded and never used");
        }
        if (!ckpt_value_get(role->value, "state") && !ckpt_value_get(role->value, "fast_state") &&
            role->value->kind == CKPT_MAP && optimizer->algorithm &&
            ckpt_value_count(role->value) == 1)
            ckpt_found(c, CKPT_ISSUE(CKPT_ERROR), ckpt_at(role->value, NULL),
                       "it has groups but no `state`, so load_state_dict raises KeyError");
        check_empty_entries(c, role);
        check_groups(c, optimizer);
    }
    return CKPT_OK;
}

static bool keeps_state(const ckpt_optimizer *optimizer)
{
    double momentum;
    const ckpt_value *group = ckpt_value_item(optimizer->groups, 0);
    return ckpt_value_get(group, "betas") ||
           (ckpt_value_float(&momentum, ckpt_value_get(group, "momentum")) && momentum > 0);
}

/* Accumulation divides the count by a small number, and a scaler skips a few steps. */
static bool explains_ratio(int64_t global, int64_t own)
{
    for (int64_t factor = 1; factor <= 256; factor++) {
        bool usual = factor <= 16 || factor % 8 == 0 || factor % 10 == 0;
        int64_t expected = global / factor,
                slack = expected / 20 + (factor == 1 ? 20 : expected >= 20);
        if (usual && own >= expected - slack &&
            own <= expected + slack + (factor == 1 ? INT32_MAX : 0))
            return true;
    }
    return false;
}

static ckpt_status detect_reset(ckpt_checker *c)
{
    /* A second optimizer, such as a discriminator's, may start late. */
    int severity = ckpt_roles_count(c->roles, CKPT_ROLE_OPTIMIZER) > 1 ? CKPT_NOTE : CKPT_WARNING;
    int64_t global = c->roles->step;
    CKPT_EACH_ROLE (role, c, CKPT_ROLE_OPTIMIZER) {
        const ckpt_optimizer *optimizer = role->optimizer;
        bool has_state = false;
        CKPT_EACH_ENTRY (entry, optimizer) {
            has_state |= ckpt_value_count(entry->slots) > 0;
        }
        if (!has_state && keeps_state(optimizer) && ckpt_value_get(role->value, "state") &&
            (global > 0 || (global < 0 && c->roles->epoch > 0)))
            ckpt_found(
                c, CKPT_ISSUE(severity), ckpt_at(role->value, NULL),
                "it has no state though the run has begun, so its moments restart from zero");
        else if (optimizer->max_step >= 0 && global > optimizer->max_step &&
                 !explains_ratio(global, optimizer->max_step))
            ckpt_found(c, CKPT_ISSUE(severity), ckpt_at(role->value, NULL),
                       "it has taken %jd steps of the run's %jd, as when an earlier resume did not "
                       "restore it",
                       (intmax_t)optimizer->max_step, (intmax_t)global);
        else if (optimizer->min_step < optimizer->max_step)
            ckpt_found(c, CKPT_ISSUE(CKPT_NOTE), ckpt_at(role->value, NULL),
                       "its steps range from %jd to %jd, which is right only if some weights were "
                       "frozen or unused at times",
                       (intmax_t)optimizer->min_step, (intmax_t)optimizer->max_step);
    }
    return CKPT_OK;
}

static ckpt_status detect_precision(ckpt_checker *c)
{
    CKPT_EACH_ROLE (role, c, CKPT_ROLE_OPTIMIZER) {
        CKPT_EACH_ENTRY (entry, role->optimizer) {
            const ckpt_value *squares = ckpt_value_get(entry->slots, "exp_avg_sq");
            if (ckpt_value_tensor(squares) && squares->tensor->dtype == CKPT_FLOAT16)
                ckpt_found(
                    c, CKPT_ISSUE(CKPT_WARNING), ckpt_at(squares, NULL),
                    "second moments in float16 round to zero below 3e-8, as does the usual eps");
        }
    }
    return CKPT_OK;
}

static ckpt_status detect_scaler(ckpt_checker *c)
{
    CKPT_EACH_ROLE (role, c, CKPT_ROLE_SCALER) {
        double scale;
        ckpt_place place = ckpt_at(role->value, "scale");
        if (role->value->kind == CKPT_MAP && role->value->items.used == 0)
            ckpt_found(c, CKPT_ISSUE(CKPT_NOTE), ckpt_at(role->value, NULL),
                       "it was saved while disabled; an enabled scaler refuses an empty state");
        else if (!ckpt_value_float(&scale, ckpt_value_get(role->value, "scale")))
            continue;
        else if (!(scale > 0 && scale < 0x1p128))
            ckpt_found(c, CKPT_ISSUE(CKPT_ERROR), place,
                       "the loss scale is %g, so no step will be taken", scale);
        else if (scale < 1)
            ckpt_found(
                c, CKPT_ISSUE(CKPT_WARNING), place,
                "the loss scale has collapsed to %g: gradients were overflowing step after step",
                scale);
    }
    return CKPT_OK;
}

const ckpt_rule ckpt_rule_optimizer_state = {
    {"optimizer-state", "The optimizer's state or groups lack something that it needs",
     "Use a save with the whole state, or start a fresh optimizer from these weights.",
     CKPT_SYMPTOMS("KeyError: 'step'", "KeyError: 'exp_avg", "KeyError: 'max_exp_avg_sq'",
                   "KeyError: 'betas'", "doesn't match the size of optimizer's group")},
    detect_state,
    CKPT_WILL_NOT_RESUME,
    .mends = true,
};

const ckpt_rule ckpt_rule_optimizer_reset = {
    {"optimizer-reset", "The optimizer's state is empty, or far behind the run",
     "Expect a jump in the loss. Use an earlier full save, or warm the rate up again.",
     CKPT_SYMPTOMS("KeyError: 'optimizer'", "nothing to resume")},
    detect_reset,
    .approximation = "the optimizer's state was lost",
};

const ckpt_rule ckpt_rule_optimizer_precision = {
    {"optimizer-precision", "Second moments are stored in float16",
     "Keep float32 master weights, so that the moments are float32 too.",
     CKPT_SYMPTOMS("Attempting to unscale FP16 gradients")},
    .detect = detect_precision,
};

const ckpt_rule ckpt_rule_scaler = {
    {"scaler", "The loss scaler's state is empty, collapsed or unusable",
     "Start a fresh scaler, and find what overflows. bfloat16 needs no scaler.",
     CKPT_SYMPTOMS("source state dict is empty")},
    detect_scaler,
    .on_error = CKPT_WILL_NOT_RESUME,
};
