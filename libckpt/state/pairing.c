/* Pairing schedulers with optimizers. */
#include "state/pairing.h"

#include <ctype.h>
#include <math.h>
#include <string.h>
#include <strings.h>

#include "util/error.h"

enum { MAX_TAG = 128, MAX_PAIRED = 64, MAX_COMPARED_GROUPS = 64 };

/* What is left of a path without the words for its kind: "optimizer_G" and "schedulers/g" give "g".
 */
static void tag_of(char *out, const char *path)
{
    static const char *const words[] = {"param_schedulers", "schedulers", "scheduler", "sched",
                                        "optimizers",       "optimizer",  "optim",     "opt",
                                        "states",           "state",      "dict",      "lr"};
    char *end = out;
    while (*path && end < out + MAX_TAG - 1) {
        size_t skipped = 0;
        for (size_t i = 0; i < CKPT_COUNT_OF(words) && !skipped; i++)
            skipped = strncasecmp(path, words[i], strlen(words[i])) == 0 ? strlen(words[i]) : 0;
        if (!skipped && isalnum((unsigned char)*path))
            *end++ = (char)tolower((unsigned char)*path);
        path += skipped ? skipped : 1;
    }
    *end = '\0';
}

static bool have_same_tag(const ckpt_roles *roles, const ckpt_role *scheduler,
                          const ckpt_role *optimizer)
{
    char wanted[MAX_TAG], tag[MAX_TAG];
    tag_of(wanted, scheduler->path);
    tag_of(tag, optimizer->path);
    size_t size = strlen(tag);
    /* Positions in two lists line up only if the lists are equally long. */
    if (size > 0 && !tag[strspn(tag, "0123456789")])
        return strcmp(tag, wanted) == 0 && ckpt_roles_count(roles, CKPT_ROLE_OPTIMIZER) ==
                                               ckpt_roles_count(roles, CKPT_ROLE_SCHEDULER);
    /* MMEngine adds a position to the optimizer's name. */
    return strncmp(tag, wanted, size) == 0 &&
           !wanted[size + (size ? strspn(wanted + size, "0123456789") : 0)];
}

static bool has_step(const char *path, const char *name)
{
    size_t size = strlen(name);
    for (const char *at = path; size > 0 && (at = strstr(at, name)); at++)
        if ((at == path || at[-1] == '/') && (!at[size] || at[size] == '/'))
            return true;
    return false;
}

/* Whether the names share their first or last word, as optimizer_g and cosine_g do. */
static bool have_same_label(const char *optimizer, const char *scheduler)
{
    const char *ends[] = {strrchr(optimizer, '_'), strrchr(scheduler, '_')};
    size_t start = strcspn(optimizer, "_");
    return ends[0] && ends[1] &&
           (strcmp(ends[0], ends[1]) == 0 || strncmp(optimizer, scheduler, start + 1) == 0);
}

ckpt_value *ckpt_scheduled_group(const ckpt_role *optimizer, size_t index)
{
    const ckpt_value *groups = optimizer->optimizer->groups;
    if (index != ckpt_value_count(groups))
        return ckpt_value_item(groups, index);
    ckpt_value *base = ckpt_value_get(optimizer->value, CKPT_BASE_GROUP);
    return ckpt_value_is(base, CKPT_MAP) ? base : NULL;
}

/* Whether the scheduler's list, if it has one, holds what the groups hold under `group_key`. */
static bool agrees(const ckpt_value *list, const ckpt_role *optimizer, const char *group_key)
{
    if (!ckpt_value_is_sequence(list))
        return true;
    size_t count = ckpt_value_count(list);
    bool same = count > 0 && ckpt_scheduled_group(optimizer, count - 1) &&
                !ckpt_scheduled_group(optimizer, count);
    for (size_t i = 0; same && i < count && i < MAX_COMPARED_GROUPS; i++) {
        double own, group;
        same = ckpt_value_float(&own, ckpt_value_item(list, i)) &&
               ckpt_value_float(&group,
                                ckpt_value_get(ckpt_scheduled_group(optimizer, i), group_key)) &&
               fabs(own - group) <= 1e-6 * fabs(group);
    }
    return same;
}

/* The numbers are the better evidence; names decide between optimizers with equal numbers. */
int ckpt_scheduler_kinship(const ckpt_roles *roles, const ckpt_role *scheduler,
                           const ckpt_role *optimizer, bool sound)
{
    const ckpt_value *s = scheduler->value;
    /* A folder, or a map of whole training states, keeps each scheduler beside its optimizer. */
    size_t top = strcspn(scheduler->path, "/");
    bool same_holder =
        scheduler->path[top] && strncmp(scheduler->path, optimizer->path, top + 1) == 0;
    bool same_tag = have_same_tag(roles, scheduler, optimizer);
    bool lost_base =
        !sound && same_tag && !ckpt_value_get(ckpt_scheduled_group(optimizer, 0), "initial_lr");
    bool same_base =
        lost_base || (agrees(ckpt_value_get(s, "base_lrs"), optimizer, "initial_lr") &&
                      agrees(ckpt_value_get(s, "base_values"), optimizer, "initial_lr"));
    bool same_rate = sound && agrees(ckpt_value_get(s, "_last_lr"), optimizer, "lr") &&
                     agrees(ckpt_value_get(s, "_last_value"), optimizer, "lr");
    /* In lists, the name is a position, which the tag has judged. */
    bool named = optimizer->name[strspn(optimizer->name, "0123456789")];
    bool like_name = named && (has_step(scheduler->path, optimizer->name) ||
                               have_same_label(optimizer->name, scheduler->name));
    return 16 * same_holder + 8 * same_base + 4 * same_rate + 2 * same_tag + like_name;
}

const ckpt_role *ckpt_scheduler_owner(const ckpt_roles *roles, const ckpt_role *scheduler)
{
    size_t count = ckpt_roles_count(roles, CKPT_ROLE_OPTIMIZER);
    const ckpt_role *optimizers = ckpt_roles_nth(roles, CKPT_ROLE_OPTIMIZER, 0), *owner = NULL;
    if (count == 1)
        return optimizers;
    int best = 0;
    for (size_t i = 0; i < count && count <= MAX_PAIRED; i++) {
        int score = ckpt_scheduler_kinship(roles, scheduler, &optimizers[i], false);
        if (score >= best)
            owner = score > best ? &optimizers[i] : NULL;
        best = score > best ? score : best;
    }
    return owner;
}

size_t ckpt_count_schedulers_of(const ckpt_roles *roles, const ckpt_role *optimizer)
{
    size_t count = 0, all = ckpt_roles_count(roles, CKPT_ROLE_SCHEDULER);
    const ckpt_role *schedulers = ckpt_roles_nth(roles, CKPT_ROLE_SCHEDULER, 0);
    for (size_t i = 0; i < all; i++)
        count += i >= MAX_PAIRED || ckpt_scheduler_owner(roles, &schedulers[i]) == optimizer;
    return count;
}
