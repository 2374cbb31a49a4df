/* Optimizers: anything with PyTorch's `param_groups`, saved as a state dict or as an object. */
#include <string.h>

#include "core/walk.h"
#include "state/finder.h"
#include "util/error.h"
#include "util/text.h"

bool ckpt_is_optimizer(const ckpt_value *value)
{
    const ckpt_value *groups = ckpt_value_get(value, "param_groups");
    for (size_t i = 0; i < ckpt_value_count(groups); i++)
        if (!ckpt_value_is_sequence(ckpt_value_get(ckpt_value_item(groups, i), "params")))
            return false;
    return ckpt_value_is_sequence(groups) && ckpt_value_count(groups) > 0;
}

bool ckpt_flag_is_set(const ckpt_value *map, const char *flag)
{
    const ckpt_value *value = ckpt_value_get(map, flag);
    return (ckpt_value_is(value, CKPT_BOOL) || ckpt_value_is(value, CKPT_INT)) && value->integer;
}

bool ckpt_group_keeps_steps_on_device(const ckpt_value *group)
{
    return ckpt_flag_is_set(group, "capturable") || ckpt_flag_is_set(group, "fused");
}

static const char *name_algorithm(const ckpt_value *optimizer, const ckpt_value *group,
                                  const ckpt_value *slots)
{
    static const struct {
        const char *setting, *algorithm;
    } telltales[] = {
        {"momentum_decay", "NAdam"},    {"dampening", "SGD"},        {"centered", "RMSprop"},
        {"lr_decay", "Adagrad"},        {"etas", "Rprop"},           {"lambd", "ASGD"},
        {"history_size", "LBFGS"},      {"ns_coefficients", "Muon"}, {"beta2_decay", "Adafactor"},
        {"relative_step", "Adafactor"},
    };
    if (optimizer->kind == CKPT_OBJECT)
        return ckpt_value_class(optimizer);
    if (ckpt_value_get(group, "amsgrad") && (!slots || ckpt_value_get(slots, "exp_avg_sq"))) {
        /* Before torch 2.7 the two save the same keys. */
        if (!ckpt_value_get(group, "decoupled_weight_decay"))
            return "Adam or AdamW";
        return ckpt_flag_is_set(group, "decoupled_weight_decay") ? "AdamW" : "Adam";
    }
    for (size_t i = 0; i < CKPT_COUNT_OF(telltales); i++)
        if (ckpt_value_get(group, telltales[i].setting))
            return telltales[i].algorithm;
    return ckpt_value_get(slots, "acc_delta")    ? "Adadelta"
           : ckpt_value_get(slots, "exp_inf")    ? "Adamax"
           : ckpt_value_get(slots, "exp_avg_sq") ? "Adam-like"
                                                 : NULL;
}

/* State is keyed by position, by name, or in a pickled optimizer by the parameter itself. */
static void **state_slot(ckpt_table *table, ckpt_value *const *key)
{
    if ((*key)->kind == CKPT_STRING)
        return ckpt_table_at(table, (*key)->text.data, (*key)->text.size);
    return (*key)->kind == CKPT_INT ? ckpt_table_at(table, &(*key)->integer, sizeof(int64_t))
                                    : ckpt_table_at(table, (const void *)key, sizeof(ckpt_value *));
}

static void note_step(ckpt_optimizer *optimizer, const ckpt_value *step)
{
    if (ckpt_value_kind(step) == CKPT_NONE)
        return;
    if (step->kind != CKPT_TENSOR || step->tensor->form == CKPT_TENSOR_NUMPY)
        optimizer->number_steps++;
    else if (strcmp(ckpt_tensor_device(step->tensor), "cpu") == 0)
        optimizer->host_steps++;
    else
        optimizer->device_steps++;
    int64_t count;
    if (!ckpt_value_int(&count, step) || count < 0)
        return;
    if (optimizer->min_step < 0 || count < optimizer->min_step)
        optimizer->min_step = count;
    if (count > optimizer->max_step)
        optimizer->max_step = count;
}

typedef struct {
    ckpt_optimizer *optimizer;
    ckpt_optimizer_entry *entries;
    const ckpt_value *state;
    ckpt_table positions; /* key -> its slot in `state` */
    uint8_t *listed;      /* for each entry of `state` */
} reading;

static void add_entry(reading *r, ckpt_optimizer_entry entry)
{
    if (!ckpt_value_is(entry.slots, CKPT_MAP))
        entry.slots = NULL;
    entry.step = ckpt_value_get(entry.slots, "step");
    note_step(r->optimizer, entry.step);
    r->entries[r->optimizer->entry_count++] = entry;
}

static void read_group(reading *r, size_t index)
{
    const ckpt_value *group = ckpt_value_item(r->optimizer->groups, index);
    const ckpt_value *params = ckpt_value_get(group, "params"),
                     *names = ckpt_value_get(group, "param_names");
    r->optimizer->device_step_groups += ckpt_group_keeps_steps_on_device(group);
    for (size_t i = 0; i < params->items.used; i++) {
        ckpt_value **key = &params->items.slots[i];
        void **known = state_slot(&r->positions, key);
        ckpt_value **found = known ? (ckpt_value **)*known : NULL;
        if (found)
            r->listed[(found - r->state->items.slots) / 2] = true;
        const char *name = ckpt_value_string(names ? ckpt_value_item(names, i) : *key);
        add_entry(r,
                  (ckpt_optimizer_entry){
                      .group = index, .name = name, .key = *key, .slots = found ? found[1] : NULL});
    }
}

static ckpt_optimizer *read_optimizer(ckpt_doc *doc, const ckpt_value *value)
{
    ckpt_value *groups = ckpt_value_get(value, "param_groups");
    reading r = {.state = ckpt_value_get(value, "state"), .positions = {.arena = &doc->arena}};
    if (!r.state)
        r.state = ckpt_value_get(value, "fast_state"); /* Lookahead */
    size_t states = ckpt_value_is(r.state, CKPT_MAP) ? ckpt_value_count(r.state) : 0, most = states;
    for (size_t i = 0; i < groups->items.used; i++)
        most += ckpt_value_count(ckpt_value_get(groups->items.slots[i], "params"));
    r.optimizer = ckpt_arena_alloc(&doc->arena, 1, sizeof *r.optimizer);
    r.entries = ckpt_arena_alloc(&doc->arena, most, sizeof *r.entries);
    r.listed = ckpt_arena_alloc(&doc->arena, states, 1);
    if (!r.optimizer || !r.entries || !r.listed || !ckpt_table_reserve(&r.positions, states + 1))
        return NULL;
    *r.optimizer =
        (ckpt_optimizer){.groups = groups, .entries = r.entries, .min_step = -1, .max_step = -1};
    for (size_t i = 0; i < states; i++)
        *state_slot(&r.positions, &r.state->items.slots[2 * i]) =
            (void *)&r.state->items.slots[2 * i];

    for (size_t i = 0; i < groups->items.used; i++)
        read_group(&r, i);
    for (size_t i = 0; i < states; i++)
        if (!r.listed[i] && ckpt_value_item(r.state, i)->kind == CKPT_MAP)
            add_entry(&r, (ckpt_optimizer_entry){.group = groups->items.used,
                                                 .key = ckpt_value_key(r.state, i),
                                                 .slots = ckpt_value_item(r.state, i)});
    bool counted = r.optimizer->max_step >= 0;
    for (size_t i = 0; i < groups->items.used && !counted; i++) /* Apex counts per group */
        note_step(r.optimizer, ckpt_value_get(groups->items.slots[i], "step"));

    const ckpt_value *slots = states ? ckpt_value_item(r.state, 0) : NULL;
    r.optimizer->algorithm =
        name_algorithm(value, groups->items.slots[0], ckpt_value_count(slots) ? slots : NULL);
    return r.optimizer;
}

bool ckpt_slot_is_average(const char *name)
{
    static const char *const names[] = {"ema",           "ema_param",  "ema_params", "param_ema",
                                        "param_exp_avg", "swa_buffer", NULL};
    return ckpt_name_among(name, names);
}

static void add_average_in_slots(ckpt_finder *finder, const ckpt_role *owner)
{
    const ckpt_optimizer *optimizer = owner->optimizer;
    ckpt_doc *doc = finder->doc;
    ckpt_value *tensors = ckpt_map_new(doc);
    const char *slot_name = NULL;
    for (size_t i = 0; i < optimizer->entry_count; i++) {
        const ckpt_optimizer_entry *entry = &optimizer->entries[i];
        for (size_t s = 0; s < ckpt_value_count(entry->slots); s++) {
            const char *name = ckpt_value_string(ckpt_value_key(entry->slots, s));
            if (!name || ckpt_value_item(entry->slots, s)->kind != CKPT_TENSOR ||
                !ckpt_slot_is_average(name))
                continue;
            slot_name = name;
            ckpt_map_add(doc, tensors,
                         entry->name ? ckpt_string_new(doc, entry->name)
                                     : ckpt_int_new(doc, (int64_t)i),
                         ckpt_value_item(entry->slots, s));
            break;
        }
    }
    if (!slot_name)
        return;
    const char *path = ckpt_path_below(doc, owner->path, "state/*/%s", slot_name);
    ckpt_role *average = ckpt_role_add(finder, CKPT_ROLE_EMA, tensors, path, owner->name);
    average->tensors = tensors;
    average->optimizer = optimizer;
    average->remark = "kept inside the optimizer's state";
}

/* With flatten_optimizer_state_dict, as in torchtitan, the keys are "state.WEIGHT.SLOT" and
 * "param_groups.WEIGHT.SETTING". */
static bool is_flattened_optimizer(const ckpt_value *map)
{
    bool has_settings = false;
    for (size_t i = 0; ckpt_value_key(map, i); i++) {
        const char *name = ckpt_value_string(ckpt_value_key(map, i));
        bool setting = name && ckpt_name_starts(name, "param_groups.");
        if (!setting && !(name && ckpt_name_starts(name, "state.")))
            return false;
        has_settings |= setting;
    }
    return has_settings;
}

/* It has no map for a group or a parameter, so only its steps are read. */
static ckpt_walk_step add_flattened(ckpt_finder *finder, ckpt_value *map, const ckpt_path *path)
{
    ckpt_optimizer *optimizer = ckpt_arena_alloc(&finder->doc->arena, 1, sizeof *optimizer);
    if (!optimizer)
        return CKPT_WALK_STOP;
    *optimizer = (ckpt_optimizer){.algorithm = "flattened",
                                  .groups = ckpt_list_new(finder->doc),
                                  .min_step = -1,
                                  .max_step = -1};
    for (size_t i = 0; i < ckpt_value_count(map); i++)
        if (ckpt_name_matches(ckpt_value_key(map, i)->text.data, "state.*.step"))
            note_step(optimizer, ckpt_value_item(map, i));
    ckpt_role_add_at(finder, CKPT_ROLE_OPTIMIZER, map, path)->optimizer = optimizer;
    return CKPT_WALK_PAST;
}

static ckpt_walk_step visit(void *context, ckpt_value *value, const ckpt_path *path)
{
    ckpt_finder *finder = context;
    if (value->kind != CKPT_MAP && value->kind != CKPT_OBJECT)
        return CKPT_WALK_INTO;
    /* Old schedulers drag in a second copy of their optimizer. */
    if (!finder->inside_schedulers && ckpt_is_scheduler(value))
        return CKPT_WALK_PAST;
    if (is_flattened_optimizer(value))
        return add_flattened(finder, value, path);
    if (!ckpt_is_optimizer(value))
        return CKPT_WALK_INTO;
    /* A wrapper object shares its groups with the optimizer inside it. */
    const ckpt_value *groups = ckpt_value_get(value, "param_groups");
    const ckpt_role *previous =
        finder->found->count ? &finder->list[finder->found->count - 1] : NULL;
    if (previous && previous->optimizer && previous->optimizer->groups == groups &&
        previous->optimizer->max_step >= 0)
        return CKPT_WALK_PAST;
    const ckpt_optimizer *optimizer = read_optimizer(finder->doc, value);
    if (!optimizer)
        return CKPT_WALK_STOP;
    ckpt_role *role = ckpt_role_add_at(finder, CKPT_ROLE_OPTIMIZER, value, path);
    role->optimizer = optimizer;
    ckpt_role owner = *role;
    if (owner.path)
        add_average_in_slots(finder, &owner);
    return CKPT_WALK_INTO;
}

ckpt_status ckpt_find_optimizers(ckpt_finder *finder, ckpt_error *err)
{
    size_t before = finder->found->count;
    CKPT_TRY(ckpt_walk(finder->doc, finder->doc->root, CKPT_WALK_ONCE, visit, finder, err));
    /* A pickled scheduler may hold the only copy. */
    finder->inside_schedulers = finder->found->count == before;
    return finder->inside_schedulers
               ? ckpt_walk(finder->doc, finder->doc->root, CKPT_WALK_ONCE, visit, finder, err)
               : CKPT_OK;
}
