/* From a program's training state to a document that PyTorch can resume from. */
#include <string.h>

#include "core/doc.h"
#include "util/error.h"

static ckpt_status invalid(ckpt_error *err, const char *problem, const char *name)
{
    return ckpt_fail(err, CKPT_INVALID, "the training state %s '%s'; correct its description",
                     problem, name ? name : "");
}

/* A plain dict of tensors, entered in `names`. */
static ckpt_status build_arrays(ckpt_value **out, ckpt_table *names, ckpt_doc *doc,
                                const ckpt_array *arrays, size_t count, ckpt_error *err)
{
    *out = ckpt_map_new(doc);
    for (size_t i = 0; i < count; i++) {
        const char *name = arrays[i].name;
        void **known = name ? ckpt_table_at(names, name, strlen(name)) : NULL;
        if (!name || (known && *known))
            return invalid(err, "has a missing or repeated name", name);
        ckpt_value *tensor = ckpt_tensor_new(doc, &arrays[i]);
        if (doc->has_bad_array)
            return invalid(err, "has an invalid type, rank, shape or address for", name);
        if (!known || !ckpt_map_add(doc, *out, ckpt_string_new(doc, name), tensor))
            return ckpt_doc_exhausted(doc, err);
        *known = tensor;
    }
    return CKPT_OK;
}

/* A copy, so that the caller's map is not changed and can serve again. */
static ckpt_value *copy_map(ckpt_doc *doc, ckpt_value *map)
{
    ckpt_value *copy = ckpt_map_new(doc);
    map = ckpt_value_adopt(doc, map);
    if (copy && ckpt_value_is(map, CKPT_MAP))
        ckpt_value_extend(doc, copy, map->items.slots, map->items.used);
    return copy;
}

/* The step is a plain integer, which every release of PyTorch takes and no `map_location` moves. */
static ckpt_value *build_slots(ckpt_doc *doc, const ckpt_parameter_state *parameter)
{
    ckpt_value *slots = ckpt_map_new(doc);
    ckpt_value_set(doc, slots, "step", ckpt_int_new(doc, parameter->step));
    for (size_t i = 0; i < parameter->slot_count; i++)
        ckpt_value_set(doc, slots, parameter->slots[i].name,
                       ckpt_tensor_new(doc, &parameter->slots[i]));
    return slots;
}

static ckpt_status build_optimizer(ckpt_value **out, ckpt_doc *doc,
                                   const ckpt_optimizer_state *optimizer, const ckpt_table *weights,
                                   ckpt_error *err)
{
    ckpt_value *state = ckpt_map_new(doc), *groups = ckpt_list_new(doc);
    size_t next = 0;
    for (size_t g = 0; g < optimizer->group_count; g++) {
        ckpt_value *group = copy_map(doc, optimizer->groups[g]), *params = ckpt_list_new(doc),
                   *names = ckpt_list_new(doc);
        for (; next < optimizer->parameter_count && optimizer->parameters[next].group == g;
             next++) {
            const ckpt_parameter_state *parameter = &optimizer->parameters[next];
            if (!parameter->name ||
                !ckpt_table_find(weights, parameter->name, strlen(parameter->name)))
                return invalid(err, "has no weight for the parameter", parameter->name);
            ckpt_value *position = ckpt_int_new(doc, (int64_t)next);
            ckpt_value_append(doc, params, position);
            ckpt_value_append(doc, names, ckpt_string_new(doc, parameter->name));
            if (parameter->step > 0)
                ckpt_map_add(doc, state, position, build_slots(doc, parameter));
        }
        ckpt_value_set(doc, group, "params", params);
        ckpt_value_set(doc, group, "param_names", names);
        ckpt_value_append(doc, groups, group);
    }
    if (next < optimizer->parameter_count)
        return invalid(err, "is not ordered by group at the parameter",
                       optimizer->parameters[next].name);
    *out = ckpt_map_new(doc);
    ckpt_value_set(doc, *out, "state", state);
    ckpt_value_set(doc, *out, "param_groups", groups);
    return CKPT_OK;
}

static ckpt_status build_optimizers(ckpt_value **out, ckpt_doc *doc, const ckpt_state *state,
                                    const ckpt_table *weights, ckpt_error *err)
{
    *out = ckpt_map_new(doc);
    for (size_t i = 0; i < state->optimizer_count; i++) {
        const char *name = state->optimizers[i].name;
        ckpt_value *optimizer = NULL;
        if (!name || ckpt_value_get(*out, name))
            return invalid(err, "has a missing or repeated optimizer name", name);
        CKPT_TRY(build_optimizer(&optimizer, doc, &state->optimizers[i], weights, err));
        ckpt_value_set(doc, *out, name, optimizer);
    }
    return CKPT_OK;
}

ckpt_status ckpt_state_build(ckpt_doc *doc, const ckpt_state *state, ckpt_error *err)
{
    ckpt_table weight_names = {.arena = &doc->arena}, ema_names = {.arena = &doc->arena};
    ckpt_value *model, *optimizers, *averages, *none = ckpt_none_new(doc), *ema = none;
    CKPT_TRY(build_arrays(&model, &weight_names, doc, state->weights, state->weight_count, err));
    CKPT_TRY(build_optimizers(&optimizers, doc, state, &weight_names, err));
    if (state->ema_count > 0) {
        CKPT_TRY(build_arrays(&averages, &ema_names, doc, state->ema, state->ema_count, err));
        ema = ckpt_map_new(doc);
        ckpt_value_set(doc, ema, "model", averages);
        ckpt_value_set(doc, ema, "updates", ckpt_int_new(doc, state->ema_updates));
    }
    ckpt_value *progress = copy_map(doc, state->progress);
    ckpt_value_set(doc, progress, "step", ckpt_int_new(doc, state->step));
    ckpt_value_set(doc, progress, "epoch", ckpt_int_new(doc, state->epoch));

    const struct {
        const char *key;
        ckpt_value *value;
    } parts[] = {
        {"schema", ckpt_int_new(doc, CKPT_STATE_SCHEMA)},
        {"model", model},
        {"optimizers", optimizers},
        {"schedulers", copy_map(doc, state->schedulers)},
        {"ema", ema},
        {"scaler", state->scaler},
        {"hooks", copy_map(doc, state->hooks)},
        {"progress", progress},
        {"rng", state->rng},
        {"config", state->config},
    };
    doc->root = ckpt_map_new(doc);
    for (size_t i = 0; i < CKPT_COUNT_OF(parts); i++)
        ckpt_value_set(doc, doc->root, parts[i].key, parts[i].value ? parts[i].value : none);
    return ckpt_doc_check_whole(doc, err);
}
