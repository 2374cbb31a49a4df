/* Renaming weights everywhere that their names appear. */
#include <string.h>

#include "core/error.h"
#include "core/text.h"
#include "rules/plan.h"
#include "state/roles.h"

typedef struct {
    ckpt_plan *plan;
    ckpt_renamer rename;
    void *context;
    ckpt_error *err;
    bool proposing; /* the first pass only looks for collisions */
} renaming;

/* `_metadata` is keyed by module, so its keys are renamed as the start of a weight's name. */
static const char *rename_module(const renaming *r, const char *module)
{
    ckpt_arena *arena = &r->plan->doc->arena;
    const char *start = *module ? ckpt_arena_print(arena, "%s.", module) : "";
    const char *renamed = start ? r->rename(r->context, start) : NULL;
    return renamed ? ckpt_arena_copy(arena, renamed, strlen(renamed) - ckpt_name_ends(renamed, "."))
                   : NULL;
}

/* A wrapper's own entry gives way to that of the module inside it, which comes later. */
static void rename_metadata(const renaming *r, ckpt_value *metadata)
{
    ckpt_doc *doc = r->plan->doc;
    ckpt_table taken = {.arena = &doc->arena};
    for (size_t i = ckpt_value_is(metadata, CKPT_MAP) ? ckpt_value_count(metadata) : 0; i-- > 0;) {
        const char *module = ckpt_value_string(ckpt_value_key(metadata, i));
        const char *renamed = module ? rename_module(r, module) : NULL,
                   *name = renamed ? renamed : module;
        void **seen = name ? ckpt_table_at(&taken, name, strlen(name)) : NULL;
        if (seen && *seen)
            ckpt_plan_remove(r->plan, metadata, i);
        else if (seen && renamed)
            ckpt_plan_set(r->plan, &metadata->items.slots[2 * i], ckpt_string_new(doc, renamed));
        if (seen)
            *seen = metadata;
    }
}

/* The names in a list, or the keys of a map. They are listed as changes if `role` is given. */
static ckpt_status rename_slots(const renaming *r, ckpt_value *container, const ckpt_role *role)
{
    ckpt_doc *doc = r->plan->doc;
    ckpt_table taken = {.arena = &doc->arena};
    size_t stride = ckpt_value_is(container, CKPT_MAP) ? 2 : 1;
    for (size_t i = 0; i < ckpt_value_count(container); i++) {
        ckpt_value **slot = &container->items.slots[stride * i];
        const char *name = ckpt_value_string(*slot),
                   *renamed = name ? r->rename(r->context, name) : NULL;
        if (r->proposing && renamed && strcmp(name, renamed) != 0) {
            ckpt_plan_set(r->plan, slot, ckpt_string_new(doc, renamed));
            if (role)
                ckpt_plan_tell_path(r->plan, role->path, name, renamed, false);
        }
        if (r->proposing || !name)
            continue;
        renamed = renamed ? renamed : name;
        void **first = ckpt_table_at(&taken, renamed, strlen(renamed));
        if (!first)
            return ckpt_doc_exhausted(doc, r->err);
        if (*first && strcmp(*first, name) != 0)
            return CKPT_FAIL(r->err, CKPT_MISMATCH, doc->info.path,
                             "both %s and %s would be named %s; rename or drop one of them first",
                             (const char *)*first, name, renamed);
        *first = (void *)name;
    }
    return CKPT_OK;
}

/* MMEngine and AveragedModel keep weights below "module.", beside a counter. That part stays. */
static const char *rename_inside_average(void *context, const char *name)
{
    const renaming *r = context;
    const char *renamed =
        ckpt_name_starts(name, "module.") ? r->rename(r->context, name + strlen("module.")) : NULL;
    return renamed ? ckpt_arena_print(&r->plan->doc->arena, "module.%s", renamed) : NULL;
}

static ckpt_status rename_in_role(const renaming *r, const ckpt_role *role)
{
    if (role->kind == CKPT_ROLE_OPTIMIZER) {
        CKPT_TRY(rename_slots(r, ckpt_value_get(role->value, "state"), NULL));
        for (size_t i = 0; i < ckpt_value_count(role->optimizer->groups); i++) {
            const ckpt_value *group = ckpt_value_item(role->optimizer->groups, i);
            CKPT_TRY(rename_slots(r, ckpt_value_get(group, "params"), role));
            CKPT_TRY(rename_slots(r, ckpt_value_get(group, "param_names"), role));
        }
    }
    if (!role->tensors || role->optimizer || role->value->kind != CKPT_MAP)
        return CKPT_OK;
    renaming inside = {r->plan, rename_inside_average, (void *)r, r->err, r->proposing};
    if (ckpt_is_average_container(role->value))
        r = &inside;
    CKPT_TRY(rename_slots(r, role->value, role));
    for (size_t i = 0; r->proposing && i < ckpt_value_count(role->shards); i++)
        CKPT_TRY(rename_slots(r, ckpt_value_item(role->shards, i), NULL));
    if (r->proposing)
        rename_metadata(r, ckpt_value_get(ckpt_value_attributes(role->value), "_metadata"));
    return CKPT_OK;
}

ckpt_status ckpt_plan_rename_with(ckpt_plan *plan, ckpt_renamer rename, void *context,
                                  ckpt_error *err)
{
    const ckpt_roles *roles;
    CKPT_TRY(ckpt_plan_roles(&roles, plan, err));
    for (int proposing = 0; proposing < 2; proposing++)
        for (size_t i = 0; i < roles->count; i++) {
            bool repeated = false; /* weights and their average can share a map */
            for (size_t j = 0; j < i && roles->roles[i].kind == CKPT_ROLE_EMA; j++)
                repeated |= roles->roles[j].value == roles->roles[i].value;
            if (!repeated)
                CKPT_TRY(rename_in_role(&(renaming){plan, rename, context, err, proposing},
                                        &roles->roles[i]));
        }
    return ckpt_doc_check_whole(plan->doc, err);
}
