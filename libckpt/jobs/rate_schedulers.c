/* The rates that schedulers hold: PyTorch's, MMEngine's and timm's. */
#include <assert.h>
#include <string.h>

#include "core/walk.h"
#include "jobs/rate.h"
#include "state/pairing.h"
#include "util/error.h"
#include "util/text.h"

enum { MAX_NESTING = 16, MAX_MEMBERS = 4096 };

/* Lists with a rate for each parameter group. */
static const char *const group_lists[] = {"base_lrs",   "_last_lr",    "max_lrs",
                                          "min_lrs",    "base_values", "_last_value",
                                          "min_values", "restore_lr",  NULL};
/* Rates that hold for every group. */
static const char *const shared_rates[] = {"eta_min",        "lr_min",          "default_min_lr",
                                           "warmup_lr_init", "warmup_start_lr", NULL};

typedef struct {
    ckpt_plan *plan;
    const ckpt_rescaling *rescaling;
    ckpt_error *err;
    int members_left; /* shared members could multiply without end */
    bool understood;
} scaling;

bool ckpt_scheduler_sets_rate(const ckpt_value *scheduler)
{
    const ckpt_value *name = ckpt_value_get(scheduler, "param_name");
    if (!name)
        name = ckpt_value_get(scheduler, "param_group_field");
    bool is_state = ckpt_value_count(scheduler) > 0 || ckpt_value_attributes(scheduler);
    return is_state && (!name || ckpt_value_equals(name, "lr"));
}

static bool scale_alike(const ckpt_rescaling *a, const ckpt_rescaling *b)
{
    return a->count == b->count && memcmp(a->scales, b->scales, a->count * sizeof *a->scales) == 0;
}

ckpt_status ckpt_scheduler_find_owner(ckpt_rescaling **out, const ckpt_plan *plan,
                                      const ckpt_roles *roles, const ckpt_role *scheduler,
                                      ckpt_rescaling *optimizers, size_t count, ckpt_error *err)
{
    int best = 0;
    for (size_t i = 0; i < count; i++) {
        int score = ckpt_scheduler_kinship(roles, scheduler, optimizers[i].role, true);
        best = score > best ? score : best;
    }
    *out = NULL;
    for (ckpt_rescaling *r = optimizers; r < optimizers + count; r++) {
        if (ckpt_scheduler_kinship(roles, scheduler, r->role, true) < best)
            continue;
        if (*out && !scale_alike(*out, r))
            return CKPT_FAIL(err, CKPT_UNSUPPORTED, plan->doc->info.path,
                             "nothing tells whether %s drives %s or %s; scale them alike, as with "
                             "--lr x0.5",
                             scheduler->path, (*out)->role->path, r->role->path);
        r->scheduled = true;
        *out = r;
    }
    return CKPT_OK;
}

static ckpt_status refuse(const scaling *s, const char *path, const char *problem)
{
    return CKPT_FAIL(s->err, CKPT_UNSUPPORTED, s->plan->doc->info.path,
                     "a new rate might not last: %s %s", *path ? path : "the scheduler", problem);
}

static ckpt_status scale_list(scaling *s, ckpt_value *list, const char *path)
{
    const ckpt_rescaling *r = s->rescaling;
    bool uniform = ckpt_rescaling_is_uniform(r);
    if (!uniform && ckpt_value_count(list) != r->count)
        return refuse(s, path, "does not have a rate for each group; give one rate for all");
    for (size_t i = 0; i < ckpt_value_count(list); i++) {
        ckpt_rate_scale(s->plan, &list->items.slots[i], r->scales[i < r->count ? i : 0],
                        ckpt_path_below(s->plan->doc, path, "%zu", i));
    }
    s->understood = true;
    return CKPT_OK;
}

/* A float that a scheduler of the user's own calls a rate may be absolute or relative. */
static bool may_be_rate(const char *key, const ckpt_value *value)
{
    const ckpt_value *first = ckpt_value_is_sequence(value) ? ckpt_value_item(value, 0) : value;
    bool named = ckpt_name_has_any_word(key, CKPT_NAMES("lr", "lrs")) &&
                 !ckpt_name_has_any_word(
                     key, CKPT_NAMES("ratio", "factor", "scale", "mult", "decay", "gamma"));
    return named && ckpt_value_is(first, CKPT_FLOAT) && first->real != 0;
}

static ckpt_status scale_state(scaling *s, const ckpt_value *scheduler, const char *path,
                               int depth);

static ckpt_status scale_members(scaling *s, const ckpt_value *value, const char *path, int depth)
{
    if (ckpt_is_scheduler(value))
        return scale_state(s, value, path, depth + 1);
    for (size_t i = 0; ckpt_value_is_sequence(value) && i < value->items.used; i++) {
        if (ckpt_is_scheduler(value->items.slots[i]))
            CKPT_TRY(scale_state(s, value->items.slots[i],
                                 ckpt_path_below(s->plan->doc, path, "%zu", i), depth + 1));
    }
    return CKPT_OK;
}

static ckpt_status scale_entry(scaling *s, const char *key, ckpt_value **slot, const char *path,
                               int depth)
{
    double number;
    assert(*slot);
    if (ckpt_name_among(key, group_lists) && ckpt_value_is_sequence(*slot))
        return scale_list(s, *slot, path);
    /* timm keeps the slope of its warm-up for each group, or 1 if it has none. */
    if (strcmp(key, "warmup_steps") == 0 && ckpt_value_is_sequence(*slot) &&
        ckpt_value_is(ckpt_value_item(*slot, 0), CKPT_FLOAT))
        return scale_list(s, *slot, path);
    if (ckpt_name_among(key, shared_rates) && ckpt_value_float(&number, *slot)) {
        if (number != 0 && !ckpt_rescaling_is_uniform(s->rescaling))
            return refuse(s, path,
                          "holds for all groups, so they must keep their ratios; give one rate");
        ckpt_rate_scale(s->plan, slot, s->rescaling->scales[0], path);
        return CKPT_OK;
    }
    if (may_be_rate(key, *slot))
        return refuse(s, path, "belongs to a scheduler that ckpt does not know; use --set");
    return scale_members(s, *slot, path, depth);
}

static ckpt_status scale_state(scaling *s, const ckpt_value *scheduler, const char *path, int depth)
{
    const ckpt_value *map =
        scheduler->kind == CKPT_MAP ? scheduler : ckpt_value_attributes(scheduler);
    if (depth > MAX_NESTING || s->members_left-- == 0)
        return refuse(s, path, "holds schedulers without end; drop it");
    /* ReduceLROnPlateau works from the optimizer's rate alone; timm saves just two of its keys. */
    s->understood |= ckpt_value_get(map, "best") && ckpt_value_get(map, "last_epoch");
    for (size_t i = 0; i < ckpt_value_count(map); i++) {
        const char *key = ckpt_value_string(ckpt_value_key(map, i));
        char step[200];
        if (!key)
            continue;
        ckpt_text_escape(step, sizeof step, key, strlen(key));
        CKPT_TRY(scale_entry(s, key, &map->items.slots[2 * i + 1],
                             ckpt_path_below(s->plan->doc, path, "%s", step), depth));
    }
    return CKPT_OK;
}

ckpt_status ckpt_scheduler_scale(ckpt_plan *plan, const ckpt_role *scheduler,
                                 const ckpt_rescaling *r, ckpt_error *err)
{
    bool changes = false;
    for (size_t i = 0; i < r->count; i++)
        changes |= r->scales[i].from != r->scales[i].to;
    if (!changes)
        return CKPT_OK;
    scaling s = {plan, r, err, MAX_MEMBERS, false};
    if (r->scales[0].from == 0)
        return refuse(&s, scheduler->path, "has brought the rate to 0; drop it first");
    CKPT_TRY(scale_state(&s, scheduler->value, scheduler->path, 0));
    return s.understood ? CKPT_OK
                        : refuse(&s, scheduler->path,
                                 "saves no rates, so it takes them from the training code or its "
                                 "config; change the rate there");
}
