/* Renaming weights everywhere that their names appear. */
#include <string.h>

#include "plan/plan.h"
#include "state/wrappers.h"
#include "util/error.h"
#include "util/text.h"

typedef struct {
    ckpt_plan *plan;
    ckpt_renamer rename;
    void *context;
    ckpt_error *err;
    bool proposing;   /* the first pass only looks for collisions */
    ckpt_table twins; /* the address of an average among the weights -> its weight's name */
} renaming;

/* A name with a NUL in it is left alone, since it would be cut there. */
static const char *whole_name(const ckpt_value *key)
{
    const char *name = ckpt_value_string(key);
    return name && strlen(name) == key->text.size ? name : NULL;
}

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
        const char *module = whole_name(ckpt_value_key(metadata, i));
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

/* Checks or proposes one name, which is listed as a change if `role` is given. `taken` holds the
 * names that it must not collide with. */
static ckpt_status rename_slot(const renaming *r, ckpt_table *taken, ckpt_value **slot,
                               const char *renamed, const ckpt_role *role)
{
    ckpt_doc *doc = r->plan->doc;
    const char *name = (*slot)->text.data;
    renamed = renamed ? renamed : name;
    bool changes = strcmp(name, renamed) != 0;
    if (r->proposing && changes) {
        ckpt_plan_set(r->plan, slot, ckpt_text_new(doc, CKPT_STRING, renamed, strlen(renamed)));
        if (role)
            ckpt_plan_tell_path(r->plan, role->path, name, renamed, false);
    }
    if (r->proposing)
        return CKPT_OK;
    if (changes && !*renamed)
        return CKPT_FAIL(r->err, CKPT_MISMATCH, doc->info.path,
                         "nothing would be left of the name %s; keep a part of it", name);
    void **first = ckpt_table_at(taken, renamed, strlen(renamed));
    if (!first)
        return ckpt_doc_exhausted(doc, r->err);
    if (*first && strcmp(*first, name) != 0)
        return CKPT_FAIL(r->err, CKPT_MISMATCH, doc->info.path,
                         "both %s and %s would be named %s; rename or drop one of them first",
                         (const char *)*first, name, renamed);
    *first = (void *)name;
    return CKPT_OK;
}

/* The names in a list, or the keys of a map. */
static ckpt_status rename_all_in(const renaming *r, ckpt_table *taken, ckpt_value *container,
                                 const ckpt_role *role)
{
    size_t stride = ckpt_value_is(container, CKPT_MAP) ? 2 : 1;
    for (size_t i = 0; i < ckpt_value_count(container); i++) {
        ckpt_value **slot = &container->items.slots[stride * i];
        const char *name = whole_name(*slot);
        if (name)
            CKPT_TRY(rename_slot(r, taken, slot, r->rename(r->context, name), role));
    }
    return CKPT_OK;
}

static ckpt_status rename_in_optimizer(const renaming *r, const ckpt_role *role)
{
    ckpt_arena *arena = &r->plan->doc->arena;
    ckpt_table keys = {.arena = arena}, params = {.arena = arena}, names = {.arena = arena};
    CKPT_TRY(rename_all_in(r, &keys, ckpt_value_get(role->value, "state"), NULL));
    for (size_t i = 0; i < ckpt_value_count(role->optimizer->groups); i++) {
        const ckpt_value *group = ckpt_value_item(role->optimizer->groups, i);
        ckpt_value *listed = ckpt_value_get(group, "param_names");
        CKPT_TRY(rename_all_in(r, &params, ckpt_value_get(group, "params"), listed ? NULL : role));
        CKPT_TRY(rename_all_in(r, &names, listed, role));
    }
    return CKPT_OK;
}

/* The name with each '.' replaced by `separator`, which may be empty; NULL when out of memory. */
static const char *respell(ckpt_arena *arena, const char *name, const char *separator)
{
    char *spelled = ckpt_arena_alloc(arena, strlen(name) + 1, 1), *end = spelled;
    for (; spelled && *name; name++)
        if (*name != '.' || *separator)
            *end++ = *name == '.' ? *separator : *name;
    return spelled;
}

/* An average that is kept among the weights ends in its weight's name, perhaps without the first
 * segment: MMCV puts underscores for the dots, and latent diffusion's LitEma leaves them out. */
static const char *rename_like_twin(const renaming *r, const char *name, const char *twin)
{
    static const char *const separators[] = {".", "_", ""};
    ckpt_arena *arena = &r->plan->doc->arena;
    const char *renamed = r->rename(r->context, twin);
    for (int tail = 0; tail < 2 && twin && renamed; tail++) {
        for (size_t i = 0; i < CKPT_COUNT_OF(separators); i++) {
            const char *from = respell(arena, twin + tail, separators[i]),
                       *to = respell(arena, renamed + tail, separators[i]);
            if (from && to && ckpt_name_ends(name, from))
                return ckpt_arena_print(arena, "%.*s%s", (int)(strlen(name) - strlen(from)), name,
                                        to);
        }
        twin = strchr(twin, '.');
        renamed = strchr(renamed, '.');
    }
    return NULL;
}

/* Weights can lie loose among other things, such as an "epoch", whose keys are not names. */
static bool is_weight_entry(const char *name, const ckpt_value *item)
{
    return (item->kind == CKPT_TENSOR && !ckpt_is_rng(item, name)) || strchr(name, '.') ||
           ckpt_name_ends(name, "_extra_state") || ckpt_name_ends(name, "_packed_params");
}

static const char *rename_entry(const renaming *r, const char *name, ckpt_value *const *item)
{
    if (!is_weight_entry(name, *item))
        return NULL;
    const char *twin = ckpt_table_find(&r->twins, (const void *)item, sizeof(ckpt_value *));
    const char *own = r->rename(r->context, name);
    if (!twin || strcmp(twin, name) == 0)
        return own;
    /* A prefix that is put on, or taken off, every name is the average's too. */
    if (own && (ckpt_name_ends(own, name) || ckpt_name_ends(name, own)))
        return own;
    const char *derived = rename_like_twin(r, name, twin);
    return derived ? derived : own;
}

/* MMEngine and AveragedModel keep weights below "module.", beside a counter. That part stays. */
static const char *rename_inside_average(void *context, const char *name)
{
    const renaming *r = context;
    const char *renamed =
        ckpt_below_module(name) ? r->rename(r->context, ckpt_below_module(name)) : NULL;
    return renamed ? ckpt_arena_print(&r->plan->doc->arena, CKPT_MODULE_PREFIX "%s", renamed)
                   : NULL;
}

static ckpt_status rename_entries(const renaming *r, ckpt_value *map, const ckpt_role *role)
{
    ckpt_table taken = {.arena = &r->plan->doc->arena};
    for (size_t i = 0; i < map->items.used; i += 2) {
        ckpt_value **entry = &map->items.slots[i];
        const char *name = whole_name(*entry);
        if (name)
            CKPT_TRY(rename_slot(r, &taken, entry, rename_entry(r, name, entry + 1), role));
    }
    ckpt_table_clear(&taken);
    if (r->proposing)
        rename_metadata(r, ckpt_value_get(ckpt_value_attributes(map), "_metadata"));
    return CKPT_OK;
}

static ckpt_status rename_in_state_dict(const renaming *r, const ckpt_role *role)
{
    renaming inside = {r->plan, rename_inside_average, (void *)r, r->err, r->proposing, r->twins};
    if (ckpt_is_average_container(role->value))
        r = &inside;
    for (size_t i = 0; r->proposing && i < ckpt_value_count(role->shards); i++)
        CKPT_TRY(rename_entries(r, ckpt_value_item(role->shards, i), NULL));
    return rename_entries(r, role->value, role);
}

typedef struct {
    const renaming *plain;
    ckpt_wrappers wrappers;
} respelling;

/* A name follows its counterpart's, unless it is the counterpart's wrapper that is renamed. */
static const char *rename_in_either_spelling(void *context, const char *name)
{
    const respelling *s = context;
    const renaming *r = s->plain;
    const char *renamed = r->rename(r->context, name);
    if (renamed)
        return renamed;
    const char *other = ckpt_wrappers_respell(r->plan->doc, s->wrappers, name);
    renamed = other ? r->rename(r->context, other) : NULL;
    ckpt_wrappers back = {s->wrappers.other, s->wrappers.own};
    return renamed ? ckpt_wrappers_respell(r->plan->doc, back, renamed) : NULL;
}

/* An optimizer's names are spelled as the weights' are. */
static ckpt_status rename_in_role(const renaming *r, const ckpt_roles *roles, const ckpt_role *role)
{
    bool is_optimizer = role->kind == CKPT_ROLE_OPTIMIZER;
    respelling s = {r, ckpt_role_wrappers(r->plan->doc, roles, is_optimizer ? roles->roles : role)};
    renaming either = *r;
    either.rename = rename_in_either_spelling;
    either.context = &s;
    return is_optimizer ? rename_in_optimizer(&either, role) : rename_in_state_dict(&either, role);
}

/* Weights and their average can share a map. */
static bool shares_weights_map(const ckpt_roles *roles, const ckpt_role *role)
{
    bool shares = false;
    for (const ckpt_role *other = roles->roles; other < role && role->kind == CKPT_ROLE_EMA;
         other++)
        shares |= other->value == role->value;
    return shares;
}

static void index_twins(renaming *r, const ckpt_value *averages)
{
    for (size_t i = 0; i < ckpt_value_count(averages); i++) {
        void **twin = ckpt_table_at(&r->twins, (const void *)&averages->items.slots[2 * i + 1],
                                    sizeof(ckpt_value *));
        if (twin)
            *twin = (void *)whole_name(ckpt_value_key(averages, i));
    }
}

ckpt_status ckpt_plan_rename_with(ckpt_plan *plan, ckpt_renamer rename, void *context,
                                  ckpt_error *err)
{
    const ckpt_roles *roles;
    CKPT_TRY(ckpt_plan_roles(&roles, plan, err));
    const ckpt_role *end = roles->roles + roles->count;
    renaming r = {plan, rename, context, err, false, {.arena = &plan->doc->arena}};
    for (const ckpt_role *role = roles->roles; role < end; role++)
        if (shares_weights_map(roles, role))
            index_twins(&r, role->tensors);
    for (int pass = 0; pass < 2; pass++, r.proposing = true)
        for (const ckpt_role *role = roles->roles; role < end; role++)
            if (role->kind == CKPT_ROLE_OPTIMIZER ||
                (role->tensors && !role->optimizer && role->value->kind == CKPT_MAP &&
                 !shares_weights_map(roles, role)))
                CKPT_TRY(rename_in_role(&r, roles, role));
    return ckpt_doc_check_whole(plan->doc, err);
}
