/* The table of optimizers, their choice from the config, and their groups. */
#include "optim/optimizer.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#define EVERY_OPTIMIZER(X) X(adam) X(adamw) X(rmsprop) X(sgd)

#define DECLARE(name) extern const optimizer_type optimizer_##name;
#define LIST(name) &optimizer_##name,
EVERY_OPTIMIZER(DECLARE)
static const optimizer_type *const types[] = {EVERY_OPTIMIZER(LIST)};

enum { LONGEST_NAME = 40 };

static const char *type_name(size_t index)
{
    return index < COUNT_OF(types) ? types[index]->name : NULL;
}

/* A group's own settings, over those of its optimizer. */
static ckpt_status read_group(optimizer *self, const section *in, ckpt_error *err)
{
    parameter_group *group = &self->groups[self->group_count++];
    group->values = self->groups[0].values;
    TRY(section_amend(&group->values, in, self->type->settings, KEYS("parameters"), err));
    return selection_read(&group->members, in, err);
}

static ckpt_status read_limit(double *out, const section *in, const char *key, ckpt_error *err)
{
    const cJSON *item = section_get(in, key);
    *out = item ? cJSON_GetNumberValue(item) : 0;
    if (item && !(*out > 0))
        return section_fail(in, key, err, "must be a number above 0");
    return CKPT_OK;
}

static ckpt_status configure(optimizer *self, const section *in, const char *name, ckpt_error *err)
{
    size_t index;
    section groups, each;
    self->name = name;
    self->config = *in;
    TRY(section_choose(&index, in, "type", type_name, err));
    self->type = types[index];
    self->maximize = setting_find(self->type->settings, "maximize");
    self->momentum = setting_find(self->type->settings, "betas");
    if (self->momentum == NO_SETTING)
        self->momentum = setting_find(self->type->settings, "momentum");
    TRY(section_list(&groups, in, "groups", SECTION_OPTIONAL, err));
    self->groups = calloc((size_t)cJSON_GetArraySize(groups.json) + 1, sizeof *self->groups);
    if (!self->groups)
        return fail_memory(err);
    self->group_count = 1;
    TRY(section_read(
        &self->groups[0].values, in, self->type->settings,
        KEYS("type", "parameters", "groups", "loss", "schedule", "clip_norm", "clip_value"), err));
    for (cJSON *item = cJSON_GetArrayItem(groups.json, 0); item; item = item->next) {
        TRY(section_item(&each, &groups, item, (int)self->group_count - 1, err));
        TRY(read_group(self, &each, err));
    }
    TRY(read_limit(&self->clip_norm, in, "clip_norm", err));
    TRY(read_limit(&self->clip_value, in, "clip_value", err));
    return selection_read(&self->members, in, err);
}

/* Names go into logs and key paths as they are. */
static bool is_plain_name(const char *name)
{
    return *name && strlen(name) <= LONGEST_NAME && fnmatch("*[!A-Za-z0-9_-]*", name, 0) != 0;
}

ckpt_status optimizers_configure(optimizer out[MAX_OPTIMIZERS], size_t *count, const section *root,
                                 ckpt_error *err)
{
    section several, in;
    TRY(section_object(&several, root, "optimizers", SECTION_OPTIONAL, err));
    if (!several.json) {
        TRY(section_object(&in, root, "optimizer", SECTION_REQUIRED, err));
        return configure(&out[(*count)++], &in, SOLE_OPTIMIZER, err);
    }
    if (section_get(root, "optimizer"))
        return section_fail(&several, NULL, err, "is given beside optimizer; remove one");
    int given = cJSON_GetArraySize(several.json);
    if (given < 1 || given > MAX_OPTIMIZERS)
        return section_fail(&several, NULL, err, "must hold 1 to %d optimizers by name",
                            MAX_OPTIMIZERS);
    for (const cJSON *item = several.json->child; item; item = item->next) {
        if (!is_plain_name(item->string) || section_get(&several, item->string) != item)
            return section_fail(&several, item->string, err,
                                "must be a name of its own, of up to %d letters, digits, _ and -",
                                LONGEST_NAME);
        TRY(section_object(&in, &several, item->string, SECTION_REQUIRED, err));
        TRY(configure(&out[(*count)++], &in, item->string, err));
    }
    return CKPT_OK;
}

/* The first group that names it; else the last of those without patterns, which take the rest. */
static size_t group_of(const optimizer *self, const char *name)
{
    size_t rest = 0;
    for (size_t g = 0; g < self->group_count; g++) {
        if (!self->groups[g].members.list.json)
            rest = g;
        else if (selection_has(&self->groups[g].members, name))
            return g;
    }
    return rest;
}

static bool group_is_used(const optimizer *self, size_t group, const char *const *names,
                          size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (group_of(self, names[i]) == group)
            return true;
    return false;
}

ckpt_status optimizer_group(size_t *groups, optimizer *self, const char *const *names, size_t count,
                            ckpt_error *err)
{
    for (size_t g = 1; g < self->group_count; g++) {
        TRY(selection_check(&self->groups[g].members, names, count, err));
        if (!group_is_used(self, g, names, count))
            return section_fail(&self->config, phrase_of("groups.%zu", g - 1).text, err,
                                "other groups take all its parameters; move it up or remove it");
    }
    if (!group_is_used(self, 0, names, count))
        memmove(self->groups, self->groups + 1, --self->group_count * sizeof *self->groups);
    for (size_t i = 0; i < count; i++)
        groups[i] = group_of(self, names[i]);
    return CKPT_OK;
}

ckpt_status optimizer_schedule(optimizer *self, const section *root, const run_length *length,
                               ckpt_error *err)
{
    section in;
    const section *owner = section_get(&self->config, "schedule") ? &self->config : root;
    TRY(section_object(&in, owner, "schedule", SECTION_OPTIONAL, err));
    if (in.json)
        TRY(schedule_configure(&self->schedule, &in, length, self->group_count, err));
    for (size_t g = 0; self->type->objection && g < self->group_count; g++) {
        settings first = optimizer_settings(self, g, 0);
        const char *objection = self->type->objection(&first);
        if (objection)
            return section_fail(&self->config, NULL, err, "%s", objection);
    }
    return CKPT_OK;
}

void optimizer_free(optimizer *self)
{
    free(self->groups);
}

static double base_rate(const optimizer *self, size_t group)
{
    return schedule_base(&self->schedule, group, self->groups[group].values.at[OPTIMIZER_LR].value);
}

settings optimizer_settings(const optimizer *self, size_t group, int64_t step)
{
    const schedule *plan = &self->schedule;
    settings now = self->groups[group].values;
    if (!plan->type)
        return now;
    int64_t position = schedule_position(plan, step);
    now.at[OPTIMIZER_LR].value = schedule_rate(plan, base_rate(self, group), position);
    if (plan->type->momentum && self->momentum != NO_SETTING)
        plan->type->momentum(&now.at[self->momentum].value, plan, position);
    return now;
}

update_coefficients optimizer_gradient_terms(const optimizer *self, const settings *values)
{
    const bool climbs = self->maximize != NO_SETTING && values->at[self->maximize].value != 0;
    return (update_coefficients){
        .gradient_scale = climbs ? -1 : 1,
        .gradient_limit = self->clip_value != 0 ? (float)self->clip_value : INFINITY,
    };
}

ckpt_value *optimizer_group_state(ckpt_doc *doc, const optimizer *self, size_t group, int64_t step)
{
    const schedule *plan = &self->schedule;
    settings now = optimizer_settings(self, group, step);
    ckpt_value *map = settings_to_map(doc, self->type->settings, &now);
    if (!plan->type)
        return map;
    ckpt_value_set(doc, map, "initial_lr", ckpt_float_new(doc, base_rate(self, group)));
    if (plan->type->save_in_group)
        plan->type->save_in_group(map, doc, plan, base_rate(self, group));
    return map;
}

ckpt_value *optimizer_schedule_state(ckpt_doc *doc, const optimizer *self, int64_t step)
{
    if (!self->schedule.type)
        return NULL;
    ckpt_value *bases = ckpt_list_new(doc);
    for (size_t g = 0; g < self->group_count; g++)
        ckpt_value_append(doc, bases, ckpt_float_new(doc, base_rate(self, g)));
    return schedule_state(doc, &self->schedule, bases, schedule_position(&self->schedule, step));
}
