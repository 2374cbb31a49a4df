/* Optimizers' settings and schedules as components. The config rules, so that it alone says what a
 * run does, and every difference from the file is told. */
#include "run/checkpoint.h"

#include <inttypes.h>
#include <string.h>

/* PyTorch's schedules are recurrences, which drift a little from the closed forms. */
static bool nearly_match(const ckpt_value *a, const ckpt_value *b)
{
    double x, y;
    if (ckpt_value_float(&x, a) && ckpt_value_float(&y, b))
        return fabs(x - y) <= 1e-9 * fabs(y) + 1e-18;
    bool same = ckpt_value_count(a) > 0 && ckpt_value_count(a) == ckpt_value_count(b);
    for (size_t i = 0; same && i < ckpt_value_count(a); i++)
        same = nearly_match(ckpt_value_item(a, i), ckpt_value_item(b, i));
    return same || values_match(a, b);
}

static void note_difference(const trainer *run, const char *place, const char *key,
                            const ckpt_value *theirs, const ckpt_value *ours)
{
    trainer_note(run,
                 "the checkpoint has %s=%s, but the run goes on with the config's %s "
                 "(--set %s.%s=... changes that)",
                 key, value_phrase(theirs).text, value_phrase(ours).text, place, key);
}

/* As in PyTorch, a group holds the rate of the step to come. */
static ckpt_status save_optimizers(ckpt_state *state, ckpt_doc *doc, trainer *run, ckpt_error *err)
{
    (void)err;
    for (size_t i = 0; i < state->optimizer_count; i++)
        for (size_t g = 0; g < state->optimizers[i].group_count; g++)
            state->optimizers[i].groups[g] =
                optimizer_group_state(doc, &run->weights.optimizers[i], g, run->step);
    return CKPT_OK;
}

/* A flag chooses the algorithm, so another trainer's must be the config's. */
static ckpt_status check_flags(const trainer *run, const loading *from, const weight *member,
                               const ckpt_value *group, ckpt_error *err)
{
    const optimizer *owner = member->owner;
    settings now = optimizer_settings(owner, member->group, run->step);
    for (size_t i = 0; owner->type->settings[i].key; i++) {
        const setting *entry = &owner->type->settings[i];
        const ckpt_value *theirs = ckpt_value_get(group, entry->key);
        if (!theirs || ckpt_value_kind(theirs) != CKPT_BOOL || entry->kind == SETTING_HINT)
            continue;
        const ckpt_value *ours = setting_to_value(from->doc, entry, now.at[i]);
        if (!ours)
            return fail_memory(err);
        if (!nearly_match(theirs, ours))
            return ckpt_fail(
                err, CKPT_MISMATCH, "its optimizer has %s=%s, unlike the config's %s; check %s.%s",
                entry->key, value_phrase(theirs).text, owner->type->name, owner->config.path.text,
                entry->kind == SETTING_FIXED ? "type" : entry->key);
    }
    return CKPT_OK;
}

/* `told` has a bit for each setting whose difference is known. */
static ckpt_status compare_group(unsigned *told, const trainer *run, const loading *from,
                                 const weight *member, const ckpt_value *group, ckpt_error *err)
{
    const optimizer *owner = member->owner;
    settings now = optimizer_settings(owner, member->group, run->step);
    if (from->foreign)
        TRY(check_flags(run, from, member, group, err));
    for (size_t i = 0; owner->type->settings[i].key; i++) {
        const setting *entry = &owner->type->settings[i];
        const ckpt_value *theirs = ckpt_value_get(group, entry->key),
                         *ours = setting_to_value(from->doc, entry, now.at[i]);
        if (!ours && entry->kind != SETTING_HINT)
            return fail_memory(err);
        if (!theirs || !ours || *told & (1U << i) || nearly_match(theirs, ours))
            continue;
        *told |= 1U << i;
        const ckpt_value *first = ckpt_value_get(group, "initial_lr");
        if (i == OPTIMIZER_LR && first && owner->schedule.type)
            trainer_note(run,
                         "the checkpoint has lr=%s, scheduled from %s, but the run goes on with "
                         "the config's %s (%s.lr and %s decide that)",
                         value_phrase(theirs).text, value_phrase(first).text,
                         value_phrase(ours).text, owner->config.path.text,
                         owner->schedule.path.text);
        else
            note_difference(run, owner->config.path.text, entry->key, theirs, ours);
    }
    return CKPT_OK;
}

static void note_unknown_settings(const trainer *run, const optimizer *owner,
                                  const ckpt_value *group)
{
    const char *const *bookkeeping = WORDS("params", "param_names", "initial_lr", "max_lr",
                                           "min_lr", "base_momentum", "max_momentum");
    for (size_t i = 0; i < ckpt_value_count(group); i++) {
        const char *key = ckpt_value_text(ckpt_value_key(group, i), NULL);
        if (key && setting_find(owner->type->settings, key) == NO_SETTING &&
            !word_among(key, bookkeeping))
            trainer_note(run, "the checkpoint's optimizer setting %s is not used", key);
    }
}

/* Adam's relatives keep the same moments, but no `amsgrad`. PyTorch's only such is RAdam. */
static ckpt_status check_is_adam(const trainer *run, const optimizer *owner,
                                 const ckpt_value *group, ckpt_error *err)
{
    if (setting_find(owner->type->settings, "amsgrad") == NO_SETTING ||
        ckpt_value_get(group, "amsgrad"))
        return CKPT_OK;
    if (ckpt_value_get(group, "differentiable"))
        return ckpt_fail(err, CKPT_MISMATCH,
                         "its optimizer is a relative of Adam, such as RAdam, and not the config's "
                         "%s; --init takes the weights alone",
                         owner->type->name);
    trainer_note(run,
                 "warning: the checkpoint's optimizer is not PyTorch's own %s, which goes on from "
                 "its moments",
                 owner->type->name);
    return CKPT_OK;
}

/* Later saves list the parameters that nothing trains only if the file does, so that the optimizer
 * that wrote it can load them. */
static void list_as_saved(weights *all, const optimizer *owner, const ckpt_optimizer_state *saved)
{
    bool lists_frozen = false, lists_unused = false;
    for (size_t p = 0; p < saved->parameter_count; p++) {
        const node *declared = weight_node(all, weights_find(all, saved->parameters[p].name));
        lists_unused |= declared->unused;
        lists_frozen |= declared->frozen && !declared->unused;
    }
    for (weight *each = all->entries; each < all->entries + all->count; each++)
        if (each->lister == owner && !each->owner &&
            !(weight_node(all, each)->unused ? lists_unused : lists_frozen))
            each->lister = NULL;
}

static ckpt_status load_optimizers(trainer *run, const loading *from, ckpt_error *err)
{
    weights *all = &run->weights;
    /* In our own file the groups follow the config, unless someone has edited them. */
    bool explained = config_changed(run, "*");
    for (size_t i = 0; i < all->optimizer_count; i++) {
        const ckpt_optimizer_state *saved = &from->state->optimizers[i];
        unsigned told = 0;
        if (from->foreign)
            TRY(check_is_adam(run, &all->optimizers[i], saved->groups[0], err));
        for (size_t p = 0; p < saved->parameter_count; p++) {
            const ckpt_parameter_state *kept = &saved->parameters[p];
            weight *member = &all->entries[weights_find(all, kept->name) - all->entries];
            member->updates = kept->step;
            if (member->owner && !explained)
                TRY(compare_group(&told, run, from, member, saved->groups[kept->group], err));
        }
        note_unknown_settings(run, &all->optimizers[i], saved->groups[0]);
        list_as_saved(all, &all->optimizers[i], saved);
    }
    return CKPT_OK;
}

const component component_optimizers = {save_optimizers, load_optimizers};

static ckpt_status save_schedules(ckpt_state *state, ckpt_doc *doc, trainer *run, ckpt_error *err)
{
    (void)err;
    state->schedulers = ckpt_map_new(doc);
    for (size_t i = 0; i < run->weights.optimizer_count; i++) {
        const optimizer *owner = &run->weights.optimizers[i];
        if (owner->schedule.type)
            ckpt_value_set(doc, state->schedulers, owner->name,
                           optimizer_schedule_state(doc, owner, run->step));
    }
    return CKPT_OK;
}

/* MultiStepLR keeps a Counter from each milestone to how often it is listed. */
static void compare_milestones(const trainer *run, const schedule *plan, const ckpt_value *counter)
{
    if (!ckpt_value_key(counter, 0) || !cJSON_IsArray(plan->numbers))
        return;
    int64_t unmatched = cJSON_GetArraySize(plan->numbers);
    bool same = true;
    phrase theirs = {""};
    for (size_t i = 0; i < ckpt_value_count(counter); i++) {
        double milestone = -1;
        int64_t times = 0, listed = 0;
        ckpt_value_float(&milestone, ckpt_value_key(counter, i));
        ckpt_value_int(&times, ckpt_value_item(counter, i));
        for (const cJSON *ours = plan->numbers->child; ours; ours = ours->next)
            listed += ours->valuedouble == milestone;
        same &= listed == times;
        unmatched -= listed;
        phrase_list(&theirs, value_phrase(ckpt_value_key(counter, i)).text);
    }
    if (!same || unmatched != 0)
        trainer_note(run,
                     "the checkpoint has the milestones %s, but the run goes on with the config's "
                     "(--set %s.milestones=... changes that)",
                     theirs.text, plan->path.text);
}

/* Of SequentialLR's parts, the last is the schedule proper. */
static ckpt_status compare_schedule(const trainer *run, const loading *from, const schedule *plan,
                                    const ckpt_value *state, ckpt_error *err)
{
    const ckpt_value *parts = ckpt_value_get(state, "_schedulers");
    if (ckpt_value_count(parts))
        state = ckpt_value_item(parts, ckpt_value_count(parts) - 1);
    const char *kind = schedule_recognize(state);
    if (!plan->type) {
        trainer_note(run,
                     "the checkpoint has a scheduler%s%s, but the config has no \"schedule\", "
                     "so the rate stays constant",
                     kind ? ", " : "", kind ? kind : "");
    } else if (kind && strcmp(kind, plan->type->name) != 0) {
        trainer_note(run,
                     "the checkpoint's scheduler is %s, but the run goes on with the config's %s",
                     kind, plan->type->name);
    } else {
        if (!kind)
            trainer_note(run,
                         "the checkpoint's scheduler is of a kind that this trainer lacks, so the "
                         "run goes on with the config's %s",
                         plan->type->name);
        compare_milestones(run, plan, ckpt_value_get(state, "milestones"));
        for (size_t i = 0; plan->type->settings[i].key; i++) {
            const setting *entry = &plan->type->settings[i];
            const ckpt_value *theirs = ckpt_value_get(state, entry->key),
                             *ours = setting_to_value(from->doc, entry, plan->values.at[i]);
            if (!ours)
                return fail_memory(err);
            if (theirs && !nearly_match(theirs, ours))
                note_difference(run, plan->path.text, entry->key, theirs, ours);
        }
    }
    return CKPT_OK;
}

/* Like load_state_dict, goes on from the saved position, wherever the step is. */
static void take_position(const trainer *run, const loading *from, schedule *plan,
                          const ckpt_value *state)
{
    int64_t saved = -1, implied = schedule_position(plan, run->step);
    if (!ckpt_value_int(&saved, ckpt_value_get(state, "_global_step"))) /* MMEngine's */
        ckpt_value_int(&saved, ckpt_value_get(state, "last_epoch"));
    if (saved < 0 || (double)saved > LARGEST_COUNT || saved == implied)
        return;
    plan->lead = saved - implied;
    if (from->foreign)
        trainer_note(run,
                     "the checkpoint's scheduler is at %" PRId64 ", where the config's would be at "
                     "%" PRId64 "; it goes on from %" PRId64 ", so check %s.by_epoch",
                     saved, implied, saved, plan->path.text);
}

static ckpt_status load_schedules(trainer *run, const loading *from, ckpt_error *err)
{
    bool other_unit = config_changed(run, "*schedule.by_epoch") || config_changed(run, "*schedule");
    for (size_t i = 0; i < run->weights.optimizer_count; i++) {
        optimizer *owner = &run->weights.optimizers[i];
        schedule *plan = &owner->schedule;
        const ckpt_role *role =
            role_for_optimizer(from->roles, CKPT_ROLE_SCHEDULER, &run->weights, i);
        plan->lead = 0;
        if (role && from->foreign)
            TRY(compare_schedule(run, from, plan, role->value, err));
        if (role && plan->type && !other_unit)
            take_position(run, from, plan, role->value);
        if (!role && plan->type && from->foreign)
            trainer_note(run, "the checkpoint has %s; the config's goes on from step %" PRId64,
                         from->found & (1U << CKPT_ROLE_SCHEDULER) ? "a schedule in several parts"
                                                                   : "no scheduler",
                         run->step);
    }
    return CKPT_OK;
}

const component component_schedules = {save_schedules, load_schedules};
