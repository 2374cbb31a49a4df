/* Changing learning rates: the factor for each parameter group, and the optimizer's own part. */
#include "jobs/rate.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/walk.h"
#include "jobs/keys.h"
#include "jobs/literal.h"
#include "state/pairing.h"
#include "state/roles.h"
#include "util/error.h"
#include "util/text.h"

/* Below this fraction of its base, a rate is at the very start or end of its schedule. */
#define NEGLIGIBLE 1e-6

/* OneCycleLR and SWALR keep their targets in the groups. */
static const char *const group_rates[] = {"lr", "initial_lr", "max_lr", "min_lr", "swa_lr"};

/* The slot of a map's entry or of an object's attribute, or NULL. */
static ckpt_value **slot_of(const ckpt_value *owner, const char *key)
{
    ckpt_value **slot = ckpt_map_slot(owner, key);
    return slot ? slot : ckpt_map_slot(ckpt_value_attributes(owner), key);
}

void ckpt_rate_scale(ckpt_plan *plan, ckpt_value **slot, ckpt_scale scale, const char *path)
{
    double old;
    if (!slot || !ckpt_value_float(&old, *slot) || scale.from == scale.to ||
        (old == 0 && scale.from != 0))
        return;
    /* Fifteen digits keep 0.1 * 0.003 from becoming 0.00030000000000000003. */
    char digits[32];
    bool is_target = old == scale.from || scale.from == 0;
    snprintf(digits, sizeof digits, "%.*g", is_target ? 17 : 15,
             is_target ? scale.to : old / scale.from * scale.to);
    ckpt_value *value = ckpt_float_like(plan->doc, *slot, strtod(digits, NULL));
    ckpt_plan_tell_path(plan, path, ckpt_value_brief(*slot).text, ckpt_value_brief(value).text,
                        false);
    ckpt_plan_set(plan, slot, value);
}

bool ckpt_rescaling_is_uniform(const ckpt_rescaling *r)
{
    for (size_t i = 1; i < r->count; i++) {
        double a = r->scales[i].to * r->scales[0].from, b = r->scales[0].to * r->scales[i].from;
        if (fabs(a - b) > 1e-9 * fabs(a))
            return false;
    }
    return true;
}

/* Negative if the group has no such number. */
static double rate_in(const ckpt_value *group, const char *key)
{
    double rate;
    return ckpt_value_float(&rate, ckpt_value_get(group, key)) && isfinite(rate) ? rate : -1;
}

static double base_rate(const ckpt_value *group)
{
    const char *key = ckpt_value_get(group, "max_lr") ? "max_lr" : "initial_lr";
    return rate_in(group, ckpt_value_get(group, key) ? key : "lr");
}

static bool list_groups(ckpt_rescaling *out, ckpt_doc *doc, const ckpt_role *role)
{
    size_t count = ckpt_value_count(role->optimizer->groups);
    *out = (ckpt_rescaling){
        role, (ckpt_value **)ckpt_arena_alloc(&doc->arena, count + 1, sizeof(ckpt_value *)),
        ckpt_arena_alloc(&doc->arena, count + 1, sizeof(ckpt_scale)),
        count + (ckpt_scheduled_group(role, count) != NULL), false};
    for (size_t i = 0; i < out->count && out->groups && out->scales; i++) {
        out->groups[i] = ckpt_scheduled_group(role, i);
        out->scales[i] = (ckpt_scale){1, 1};
    }
    return out->groups && out->scales;
}

static size_t own_groups(const ckpt_rescaling *r)
{
    return ckpt_value_count(r->role->optimizer->groups);
}

/* Groups with one base can run at different rates, as under timm's layer decay. */
static bool is_faster(const ckpt_value *a, const ckpt_value *b, ckpt_rate_meaning meaning)
{
    double now = rate_in(a, "lr") - rate_in(b, "lr"), base = base_rate(a) - base_rate(b);
    return now == 0 || (meaning == CKPT_RATE_BASE && base != 0) ? base > 0 : now > 0;
}

/* The group that one rate is meant for. */
static size_t leading_group(const ckpt_rescaling *r, ckpt_rate_meaning meaning)
{
    size_t fastest = 0;
    for (size_t i = 1; i < r->count; i++)
        if (i == own_groups(r) || is_faster(r->groups[i], r->groups[fastest], meaning))
            fastest = i;
    return fastest;
}

static ckpt_status check_has_rates(const ckpt_doc *doc, const ckpt_rescaling *r, ckpt_error *err)
{
    const ckpt_optimizer *optimizer = r->role->optimizer;
    for (size_t i = 0; i < r->count; i++)
        if (rate_in(r->groups[i], "lr") < 0)
            return CKPT_FAIL(err, CKPT_UNSUPPORTED, doc->info.path,
                             "group %zu of %s holds no rate, so the optimizer works out its own; "
                             "change its settings with --set",
                             i, ckpt_optimizer_title(r->role));
    if (optimizer->entry_count > 0 && ckpt_value_get(optimizer->entries[0].slots, "step_size") &&
        ckpt_value_get(r->groups[0], "etas"))
        return CKPT_FAIL(err, CKPT_UNSUPPORTED, doc->info.path,
                         "%s is Rprop, which uses its rate only for its first step; start it "
                         "afresh with --drop-role optimizer",
                         ckpt_optimizer_title(r->role));
    return CKPT_OK;
}

static ckpt_status scale_for(ckpt_scale *out, const ckpt_doc *doc, const ckpt_rescaling *r,
                             size_t group, ckpt_rate_meaning meaning, double value, ckpt_error *err)
{
    double current = rate_in(r->groups[group], "lr"), base = base_rate(r->groups[group]);
    *out = (ckpt_scale){meaning == CKPT_RATE_FACTOR ? 1
                        : meaning == CKPT_RATE_BASE ? base
                                                    : current,
                        value};
    if (out->from == 0 && value == 0) /* a frozen group stays so */
        *out = (ckpt_scale){1, 1};
    bool has_schedule = ckpt_value_get(r->groups[group], "initial_lr") != NULL;
    if (meaning == CKPT_RATE_FACTOR || value == 0 || !has_schedule || out->from > NEGLIGIBLE * base)
        return CKPT_OK;
    return CKPT_FAIL(err, CKPT_UNSUPPORTED, doc->info.path,
                     "the schedule of %s has brought its rate to %g, from a base of %g, which "
                     "leaves nothing to scale; use --base-lr, or drop the scheduler and --set "
                     "the rate",
                     ckpt_optimizer_title(r->role), current, base);
}

static ckpt_status choose_scales(const ckpt_doc *doc, ckpt_rescaling *r,
                                 const ckpt_rate_change *change, ckpt_error *err)
{
    if (own_groups(r) == 0)
        return CKPT_FAIL(err, CKPT_UNSUPPORTED, doc->info.path,
                         "%s has no parameter groups to hold a rate; set it in the training code",
                         ckpt_optimizer_title(r->role));
    CKPT_TRY(check_has_rates(doc, r, err));
    if (change->count != 1 && change->count != own_groups(r))
        return CKPT_FAIL(err, CKPT_INVALID, doc->info.path,
                         "%zu rates are given, but %s has %zu parameter group%s; give one, or one "
                         "for each",
                         change->count, ckpt_optimizer_title(r->role), own_groups(r),
                         own_groups(r) == 1 ? "" : "s");
    size_t leader = leading_group(r, change->meaning);
    for (size_t i = 0; i < change->count; i++)
        CKPT_TRY(scale_for(&r->scales[i], doc, r, change->count == 1 ? leader : i, change->meaning,
                           change->values[i], err));
    for (size_t i = change->count; i < r->count; i++)
        r->scales[i] = r->scales[0];
    return CKPT_OK;
}

/* ASGD takes its next step with a rate that it worked out after the last. */
static void scale_step_sizes(ckpt_plan *plan, const ckpt_rescaling *r)
{
    const ckpt_optimizer *optimizer = r->role->optimizer;
    for (size_t i = 0; i < optimizer->entry_count && ckpt_value_get(r->groups[0], "lambd"); i++) {
        const ckpt_optimizer_entry *entry = &optimizer->entries[i];
        char key[300];
        ckpt_path_format(key, sizeof key, &(ckpt_path){.key = entry->key, .index = i});
        if (entry->group < r->count)
            ckpt_rate_scale(plan, ckpt_map_slot(entry->slots, "eta"), r->scales[entry->group],
                            ckpt_path_below(plan->doc, r->role->path, "state/%s/eta", key));
    }
}

static void scale_groups(ckpt_plan *plan, const ckpt_rescaling *r)
{
    for (size_t i = 0; i < r->count; i++)
        for (size_t k = 0; k < CKPT_COUNT_OF(group_rates); k++) {
            const char *key = group_rates[k], *top = r->role->path;
            ckpt_rate_scale(plan, slot_of(r->groups[i], key), r->scales[i],
                            i < own_groups(r)
                                ? ckpt_path_below(plan->doc, top, "param_groups/%zu/%s", i, key)
                                : ckpt_path_below(plan->doc, top, "%s/%s", CKPT_BASE_GROUP, key));
        }
    scale_step_sizes(plan, r);
}

static void remark_on(ckpt_plan *plan, const ckpt_rescaling *r)
{
    size_t leader = leading_group(r, CKPT_RATE_CURRENT);
    const ckpt_value *group = r->groups[leader];
    ckpt_scale scale = r->scales[leader];
    if (scale.from == scale.to || scale.from == 0)
        return;
    double factor = scale.to / scale.from;
    if (r->scheduled)
        ckpt_plan_remark(plan, false, "%s goes on at %g, and its whole schedule is scaled by %.4g",
                         ckpt_optimizer_title(r->role), rate_in(group, "lr") * factor, factor);
    else if (ckpt_value_get(group, "initial_lr"))
        ckpt_plan_remark(plan, false,
                         "%s has a schedule whose state is not in this file. One that is rebuilt "
                         "from initial_lr, as timm's and MMCV's are, follows, though its floor and "
                         "warm-up start do not; one that is saved elsewhere needs --lr x%.6g too",
                         ckpt_optimizer_title(r->role), factor);
    else
        ckpt_plan_remark(plan, false,
                         "%s has no scheduler; the rate lasts unless the training code sets it",
                         ckpt_optimizer_title(r->role));
}

static ckpt_status check_request(const ckpt_doc *doc, const ckpt_roles *roles,
                                 const ckpt_rate_change *change, ckpt_error *err)
{
    bool any_positive = false, valid = true;
    for (size_t i = 0; i < change->count; i++) {
        any_positive |= change->values[i] > 0;
        valid &= change->values[i] >= 0 && isfinite(change->values[i]);
    }
    if (!any_positive || !valid)
        return ckpt_fail(err, CKPT_INVALID, "a learning rate must be above 0; give another");
    if (ckpt_roles_follow(roles, &ckpt_layout_own))
        return CKPT_FAIL(err, CKPT_UNSUPPORTED, doc->info.path,
                         "`ckpt train` takes the rate from its config, so an edit would not last; "
                         "resume with --set optimizer.lr=RATE");
    if (ckpt_roles_follow(roles, &ckpt_layout_fairseq))
        return CKPT_FAIL(err, CKPT_UNSUPPORTED, doc->info.path,
                         "fairseq takes the rate from its command line, so an edit would not last; "
                         "resume with another --lr there");
    return CKPT_OK;
}

static ckpt_status rescale_optimizers(ckpt_plan *plan, const ckpt_roles *roles,
                                      const ckpt_rate_change *change, ckpt_rescaling *all,
                                      size_t count, ckpt_error *err)
{
    const char *wanted = change->optimizer;
    char names[400];
    ckpt_line known = ckpt_line_start(names, sizeof names);
    bool found = false;
    for (ckpt_rescaling *r = all; r < all + count; r++) {
        ckpt_line_print(&known, "%s%s", known.size ? ", " : "", r->role->path);
        if (wanted && strcmp(wanted, r->role->name) != 0 && strcmp(wanted, r->role->path) != 0)
            continue;
        CKPT_TRY(choose_scales(plan->doc, r, change, err));
        scale_groups(plan, r);
        found = true;
    }
    if (!found)
        return CKPT_FAIL(err, CKPT_INVALID, plan->doc->info.path,
                         "it has no optimizer '%s'; choose from %s", wanted, names);
    for (const ckpt_role *role = roles->roles; role < roles->roles + roles->count; role++) {
        ckpt_rescaling *owner;
        if (role->kind != CKPT_ROLE_SCHEDULER || !ckpt_scheduler_sets_rate(role->value))
            continue;
        CKPT_TRY(ckpt_scheduler_find_owner(&owner, plan, roles, role, all, count, err));
        CKPT_TRY(ckpt_scheduler_scale(plan, role, owner, err));
    }
    for (size_t i = 0; i < count; i++)
        remark_on(plan, &all[i]);
    return CKPT_OK;
}

/* A scheduler that is saved in a file of its own can follow its optimizer by the same factor. */
static ckpt_status rescale_lone_schedulers(ckpt_plan *plan, const ckpt_roles *roles,
                                           const ckpt_rate_change *change, ckpt_error *err)
{
    bool by_factor = change->meaning == CKPT_RATE_FACTOR && change->count == 1, found = false;
    ckpt_rescaling r = {.scales = &(ckpt_scale){1, change->values[0]}, .count = 1};
    for (const ckpt_role *role = roles->roles; role < roles->roles + roles->count; role++)
        if (role->kind == CKPT_ROLE_SCHEDULER && ckpt_scheduler_sets_rate(role->value)) {
            found = true;
            if (by_factor)
                CKPT_TRY(ckpt_scheduler_scale(plan, role, &r, err));
        }
    if (found && by_factor)
        return CKPT_OK;
    return CKPT_FAIL(err, CKPT_INVALID, plan->doc->info.path, "it holds no optimizer; %s",
                     found ? "edit the optimizer's file first, and give this one the factor that "
                             "that prints, as in --lr x0.5"
                           : "set the rate in the training code");
}

ckpt_status ckpt_plan_rate(ckpt_plan *plan, const ckpt_rate_change *change, ckpt_error *err)
{
    ckpt_doc *doc = plan->doc;
    const ckpt_roles *roles;
    CKPT_TRY(ckpt_plan_commit(plan, err));
    CKPT_TRY(ckpt_plan_roles(&roles, plan, err));
    CKPT_TRY(check_request(doc, roles, change, err));
    ckpt_rescaling *all = ckpt_arena_alloc(&doc->arena, roles->count, sizeof *all);
    size_t count = 0;
    for (const ckpt_role *role = roles->roles; role < roles->roles + roles->count; role++)
        if (role->kind == CKPT_ROLE_OPTIMIZER && (!all || !list_groups(&all[count++], doc, role)))
            return ckpt_doc_exhausted(doc, err);
    CKPT_TRY(count > 0 ? rescale_optimizers(plan, roles, change, all, count, err)
                       : rescale_lone_schedulers(plan, roles, change, err));
    return ckpt_plan_commit(plan, err);
}
