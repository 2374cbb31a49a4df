/* Schedulers and counters against the optimizer and each other. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "rules/checker.h"
#include "state/pairing.h"
#include "util/text.h"

/* A scaler skips optimizer steps. Accelerate steps once for each process, and some loops once for
 * each accumulated batch. */
static bool may_lead(const ckpt_checker *c, int64_t scheduled, int64_t taken)
{
    int64_t slack = taken / 50 + (ckpt_nth_role(c, CKPT_ROLE_SCALER, 0) ? 20 : 2);
    if (scheduled - slack <= taken ||
        (c->roles->step > 0 && llabs(scheduled - c->roles->step) <= 1))
        return true;
    int64_t factor = taken > 0 ? scheduled / taken : 0;
    return factor > 1 &&
           (scheduled % taken == 0 || (taken >= 100 && scheduled / factor - taken <= slack));
}

static void compare_rates(ckpt_checker *c, const ckpt_role *scheduler,
                          const ckpt_optimizer *optimizer)
{
    const ckpt_value *rates = ckpt_value_get(scheduler->value, "_last_lr");
    for (size_t i = 0; i < ckpt_value_count(rates) &&
                       ckpt_value_count(rates) == ckpt_value_count(optimizer->groups);
         i++) {
        double scheduled, actual;
        if (ckpt_value_float(&scheduled, ckpt_value_item(rates, i)) &&
            ckpt_value_float(&actual,
                             ckpt_value_get(ckpt_value_item(optimizer->groups, i), "lr")) &&
            fabs(scheduled - actual) > 1e-5 * fabs(actual)) {
            ckpt_found(
                c, CKPT_ISSUE(CKPT_WARNING), ckpt_at(scheduler->value, "_last_lr"),
                "the scheduler, at its step %jd, last set the rate to %g, but the optimizer has %g",
                (intmax_t)scheduler->updates, scheduled, actual);
            return;
        }
    }
}

static void check_scheduler(ckpt_checker *c, const ckpt_role *scheduler,
                            const ckpt_optimizer *optimizer, bool alone)
{
    /* MMEngine's `last_step` counts from the scheduler's own start. */
    const char *key =
        ckpt_value_get(scheduler->value, "_global_step") ? "_global_step" : "last_epoch";
    int64_t scheduled = CKPT_COUNTER(scheduler->value, key),
            taken = optimizer->max_step >= 0 ? optimizer->max_step : c->roles->step;
    bool plateau = ckpt_value_get(scheduler->value, "num_bad_epochs") != NULL;
    bool counts_epochs = c->roles->epoch >= 0 && llabs(scheduled - c->roles->epoch) <= 1;
    ckpt_place place = ckpt_at(scheduler->value, key);
    if (scheduled < 0)
        return;
    if (taken >= 0 && !may_lead(c, scheduled, taken) && !(counts_epochs && optimizer->max_step < 0))
        ckpt_found(c, CKPT_ISSUE(CKPT_WARNING), place,
                   "the scheduler has taken %jd steps, but the optimizer only %jd",
                   (intmax_t)scheduled, (intmax_t)taken);
    else if (scheduled == 0 && alone && !plateau && c->roles->epoch >= 2)
        ckpt_found(c, CKPT_ISSUE(CKPT_WARNING), place,
                   "the scheduler is at its start in epoch %jd, as when an earlier resume did not "
                   "restore it",
                   (intmax_t)c->roles->epoch);
    else if (alone && !plateau)
        compare_rates(c, scheduler, optimizer);
}

static ckpt_status detect_scheduler(ckpt_checker *c)
{
    size_t schedulers = ckpt_roles_count(c->roles, CKPT_ROLE_SCHEDULER);
    CKPT_EACH_ROLE (scheduler, c, CKPT_ROLE_SCHEDULER) {
        const ckpt_role *optimizer = ckpt_scheduler_owner(c->roles, scheduler);
        if (optimizer)
            check_scheduler(c, scheduler, optimizer->optimizer,
                            ckpt_count_schedulers_of(c->roles, optimizer) == 1);
    }
    /* MMCV and timm compute the rate from the epoch. MMEngine adds `initial_lr` with or without
     * one. */
    if (schedulers > 0 || ckpt_layout_is(c, &ckpt_layout_mmcv) ||
        ckpt_layout_is(c, &ckpt_layout_timm) || !ckpt_nth_role(c, CKPT_ROLE_WEIGHTS, 0))
        return CKPT_OK;
    CKPT_EACH_ROLE (role, c, CKPT_ROLE_OPTIMIZER) {
        const ckpt_value *group = ckpt_value_item(role->optimizer->groups, 0);
        double first, now;
        if (!ckpt_value_float(&first, ckpt_value_get(group, "initial_lr")) ||
            !ckpt_value_float(&now, ckpt_value_get(group, "lr")) || first == now)
            continue;
        ckpt_found(c, CKPT_ISSUE(CKPT_NOTE), ckpt_at(group, "lr"),
                   "a scheduler has moved the rate from %g to %g, but its state is not saved",
                   first, now);
        ckpt_approximate(c, "the scheduler's state is not saved, so the code must rebuild it");
    }
    return CKPT_OK;
}

static ckpt_status detect_initial_lr(ckpt_checker *c)
{
    CKPT_EACH_ROLE (scheduler, c, CKPT_ROLE_SCHEDULER) {
        const ckpt_role *role = ckpt_scheduler_owner(c->roles, scheduler);
        const ckpt_value *rates = ckpt_value_get(scheduler->value, "base_lrs");
        for (size_t i = 0; role && i < ckpt_value_count(rates) &&
                           ckpt_value_count(rates) == ckpt_value_count(role->optimizer->groups);
             i++) {
            ckpt_value *group = ckpt_value_item(role->optimizer->groups, i);
            if (group->kind != CKPT_MAP || ckpt_value_get(group, "initial_lr") ||
                !ckpt_found(
                    c, CKPT_ISSUE(CKPT_WARNING, CKPT_FIX_EXACT), ckpt_at(group, NULL),
                    "it has no initial_lr, so a scheduler built with last_epoch raises KeyError"))
                continue;
            ckpt_plan_put(c->plan, group, "initial_lr", ckpt_value_item(rates, i));
            ckpt_plan_tell(c->plan, ckpt_at(group, "initial_lr"), "absent",
                           ckpt_show(c, ckpt_value_item(rates, i)), false);
        }
    }
    CKPT_EACH_ROLE (role, c, CKPT_ROLE_OPTIMIZER) {
        const ckpt_value *group = ckpt_value_item(role->optimizer->groups, 0);
        if (ckpt_layout_is(c, &ckpt_layout_mmcv) && !ckpt_value_get(group, "initial_lr"))
            ckpt_found(c, CKPT_ISSUE(CKPT_WARNING), ckpt_at(group, NULL),
                       "it has no initial_lr, so MMCV decays the already decayed rate again");
    }
    return CKPT_OK;
}

/* Only names that the framework itself gives, and only where they have one meaning. */
static void compare_name(ckpt_checker *c, const ckpt_layout *layout, const char *marker,
                         int64_t stored, const char *what)
{
    const char *name = basename(c->doc->info.path), *found = strstr(name, marker);
    if (!ckpt_layout_is(c, layout) || !found || stored < 0 || (found != name && found[-1] != '-'))
        return;
    char *end;
    long long named = strtoll(found + strlen(marker), &end, 10);
    if (end > found + strlen(marker) && *end == '.' && named >= 0 && llabs(named - stored) > 1)
        ckpt_found(c, CKPT_ISSUE(CKPT_NOTE), CKPT_IN_FILE,
                   "its name says %s %lld, but it holds %jd", what, named, (intmax_t)stored);
}

static const ckpt_value *lightning_progress(const ckpt_checker *c, const char *name)
{
    return ckpt_value_get(ckpt_value_at(c->doc->root, "loops/fit_loop"), name);
}

static ckpt_status detect_counters(ckpt_checker *c)
{
    compare_name(c, &ckpt_layout_mmengine, "iter_", c->roles->step, "step");
    compare_name(c, &ckpt_layout_mmengine, "epoch_", c->roles->epoch, "epoch");
    compare_name(c, &ckpt_layout_lightning, "step=", c->roles->step, "step");
    compare_name(c, &ckpt_layout_own, "step_", c->roles->step, "step");

    bool counts_updates = ckpt_layout_is(c, &ckpt_layout_lightning) ||
                          ckpt_layout_is(c, &ckpt_layout_mmengine) ||
                          ckpt_layout_is(c, &ckpt_layout_own);
    const ckpt_role *only = ckpt_roles_count(c->roles, CKPT_ROLE_OPTIMIZER) == 1
                                ? ckpt_nth_role(c, CKPT_ROLE_OPTIMIZER, 0)
                                : NULL;
    if (only && counts_updates && c->roles->step >= 0 &&
        only->optimizer->max_step - 2 - c->roles->step / 100 > c->roles->step)
        ckpt_found(c, CKPT_ISSUE(CKPT_WARNING), ckpt_at(only->value, NULL),
                   "the optimizer has taken %jd steps, but the run counts only %jd",
                   (intmax_t)only->optimizer->max_step, (intmax_t)c->roles->step);

    const ckpt_value *epochs = ckpt_value_get(lightning_progress(c, "epoch_progress"), "current");
    int64_t processed = CKPT_COUNTER(epochs, "processed");
    if (processed >= 0 && c->roles->epoch >= 0 && llabs(processed - c->roles->epoch) > 1)
        ckpt_found(c, CKPT_ISSUE(CKPT_WARNING), ckpt_at(epochs, NULL),
                   "Lightning resumes from these counters, at epoch %jd, and not from the "
                   "top-level epoch %jd",
                   (intmax_t)processed, (intmax_t)c->roles->epoch);
    return CKPT_OK;
}

static ckpt_status detect_mid_epoch(ckpt_checker *c)
{
    const ckpt_value *batches = lightning_progress(c, "epoch_loop.batch_progress");
    int64_t done = CKPT_COUNTER(ckpt_value_get(batches, "current"), "completed");
    if (done <= 0 || ckpt_flag_is_set(batches, "is_last_batch") ||
        ckpt_value_get(lightning_progress(c, "state_dict"), "combined_loader") ||
        !ckpt_nth_role(c, CKPT_ROLE_OPTIMIZER, 0))
        return CKPT_OK;
    ckpt_found(c, CKPT_ISSUE(CKPT_NOTE), ckpt_at(batches, NULL),
               "it was saved %jd batches into an epoch, without the loader's state; the loader "
               "restarts, so some batches repeat and others are never seen",
               (intmax_t)done);
    ckpt_approximate(c, "it was saved in mid-epoch without the loader's state");
    return CKPT_OK;
}

static void remove_setting(ckpt_checker *c, ckpt_value *state, const char *key)
{
    ckpt_plan_remove_key(c->plan, state, key);
    ckpt_plan_tell(c->plan, ckpt_at(state, key), "a pickled function",
                   "removed; the constructor makes it", false);
}

static void check_leftovers(ckpt_checker *c, ckpt_value *state)
{
    const ckpt_runtime *runtime = &c->runtime;
    const ckpt_value *anneal = ckpt_value_get(state, "anneal_func"),
                     *scale = ckpt_value_get(state, "scale_fn");
    bool refused = ckpt_runtime_has(runtime, CKPT_WEIGHTS_ONLY_DEFAULT);
    if (ckpt_value_kind(anneal) >= CKPT_GLOBAL) {
        /* From 2.1 OneCycleLR's is a static method, which older code calls as if it were bound. */
        bool is_static = anneal->kind == CKPT_GLOBAL ||
                         ckpt_value_is(ckpt_value_item(anneal->recipe->args, 0), CKPT_GLOBAL);
        bool miscalled = is_static && ckpt_value_get(state, "_schedule_phases") &&
                         ckpt_runtime_lacks(runtime, CKPT_STATIC_ANNEAL);
        if (ckpt_found(
                c,
                CKPT_ISSUE(ckpt_if_it_stops(runtime->torch, refused || miscalled), CKPT_FIX_EXACT),
                ckpt_at(state, "anneal_func"),
                "the scheduler pickled one of its own methods, which other releases refuse or call "
                "wrongly"))
            remove_setting(c, state, "anneal_func");
    }
    if (!ckpt_value_get(state, "step_ratio") || ckpt_value_get(state, "_scale_fn_custom"))
        return;
    /* A custom function cannot be told from a built-in mode once it is gone. */
    bool built_in = !scale || ckpt_value_is(scale, CKPT_OBJECT);
    ckpt_issue issue = CKPT_ISSUE(
        ckpt_if_it_stops(runtime->torch, ckpt_runtime_has(runtime, CKPT_CUSTOM_SCALE_KEY)),
        built_in ? CKPT_FIX_EXACT : CKPT_FIX_NONE);
    if (!ckpt_found(
            c, issue, ckpt_at(state, NULL),
            "this CyclicLR state has no _scale_fn_custom, which torch 2.3 and later look for"))
        return;
    if (scale)
        remove_setting(c, state, "scale_fn");
    ckpt_plan_put(c->plan, state, "_scale_fn_custom", ckpt_none_new(c->doc));
    ckpt_plan_tell(c->plan, ckpt_at(state, "_scale_fn_custom"), "absent", "None", false);
}

static void check_chain(ckpt_checker *c, ckpt_value *state, int depth)
{
    const ckpt_value *members = ckpt_value_get(state, "_schedulers");
    if (ckpt_value_is(state, CKPT_MAP))
        check_leftovers(c, state);
    for (size_t i = 0; i < ckpt_value_count(members) && depth < 3; i++)
        check_chain(c, ckpt_value_item(members, i), depth + 1);
}

static ckpt_status detect_leftovers(ckpt_checker *c)
{
    CKPT_EACH_ROLE (role, c, CKPT_ROLE_SCHEDULER) {
        check_chain(c, role->value, 0);
    }
    return CKPT_OK;
}

const ckpt_rule ckpt_rule_scheduler_mismatch = {
    {"scheduler-mismatch", "The scheduler is not where the optimizer is, or was not saved",
     "Restore the scheduler after building it and the optimizer. `ckpt edit` can set its counter "
     "or the rate.",
     CKPT_NO_SYMPTOMS},
    detect_scheduler,
    .approximation = "the schedule does not match the optimizer",
};

const ckpt_rule ckpt_rule_initial_lr = {
    {"initial-lr", "A group lacks the initial_lr that its scheduler needs",
     "It can be copied from the scheduler's base_lrs.",
     CKPT_SYMPTOMS("'initial_lr' is not specified")},
    detect_initial_lr,
    .mends = true,
    .needs_folder = true,
};

const ckpt_rule ckpt_rule_counter_mismatch = {
    {"counter-mismatch", "The run's counters disagree with each other or with the file's name",
     "Decide which is true, and set the other with `ckpt edit`.", CKPT_NO_SYMPTOMS},
    detect_counters,
    .approximation = "its counters disagree",
};

const ckpt_rule ckpt_rule_mid_epoch = {
    {"mid-epoch", "Lightning saved in mid-epoch without the data loader's state",
     "Resume from a save at the end of an epoch, or use a stateful loader.",
     CKPT_SYMPTOMS("ended before the epoch ended", "ended mid-epoch", "Advance dataloader")},
    .detect = detect_mid_epoch,
};

const ckpt_rule ckpt_rule_scheduler_leftover = {
    {"scheduler-leftover", "An old scheduler saved its own functions",
     "Removing them loses nothing, since the constructor makes them again.",
     CKPT_SYMPTOMS("KeyError: '_scale_fn_custom'", "_annealing_cos", "_annealing_linear",
                   "_cosine_anneal")},
    detect_leftovers,
    CKPT_WILL_NOT_RESUME,
    .mends = true,
    .portability = true,
};
