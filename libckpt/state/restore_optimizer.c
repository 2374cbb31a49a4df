/* Matching a program's optimizer with a file's. */
#include <string.h>

#include "state/restore.h"
#include "state/roles.h"
#include "util/error.h"

/* By name; else by order, if the file has just as many and they are one, or are only numbered. */
static ckpt_status find_role(const ckpt_role **out, const ckpt_restorer *restorer,
                             const ckpt_state *state, size_t index)
{
    const ckpt_role *by_order = NULL;
    size_t count = 0, namesakes = 0;
    for (size_t i = 0; i < restorer->roles->count; i++) {
        const ckpt_role *role = &restorer->roles->roles[i];
        if (role->kind != CKPT_ROLE_OPTIMIZER)
            continue;
        if (strcmp(role->name, state->optimizers[index].name) == 0 && namesakes++ == 0)
            *out = role;
        if (count++ == index)
            by_order = role;
    }
    if (namesakes == 1)
        return CKPT_OK;
    *out = by_order;
    if (by_order && count == state->optimizer_count &&
        (count == 1 || !by_order->name[strspn(by_order->name, "0123456789")]))
        return CKPT_OK;
    if (count == 0)
        return CKPT_FAIL(restorer->err, CKPT_MISMATCH, restorer->doc->info.path,
                         "it holds no optimizer state, so training cannot resume from it; use a "
                         "full checkpoint");
    return CKPT_MISMATCHED(restorer, "of its %zu optimizers, none is clearly '%s'", count,
                           state->optimizers[index].name);
}

static ckpt_status match_entries(const ckpt_optimizer_match *match, const ckpt_restorer *restorer,
                                 const ckpt_optimizer_state *wanted)
{
    const ckpt_optimizer *saved = match->role->optimizer;
    size_t group_count = ckpt_value_count(saved->groups);
    if (group_count != wanted->group_count || saved->entry_count != wanted->parameter_count)
        return CKPT_MISMATCHED(
            restorer, "its optimizer has %zu parameters in %zu groups, where %zu in %zu are needed",
            saved->entry_count, group_count, wanted->parameter_count, wanted->group_count);
    ckpt_table by_name = {.arena = &restorer->doc->arena};
    for (size_t i = 0; i < saved->entry_count; i++)
        ckpt_table_put(&by_name, saved->entries[i].name, &saved->entries[i]);
    CKPT_TRY(ckpt_doc_check_whole(restorer->doc, restorer->err));
    for (size_t i = 0; i < wanted->parameter_count; i++) {
        const ckpt_parameter_state *parameter = &wanted->parameters[i];
        const ckpt_optimizer_entry *entry =
            by_name.count ? ckpt_find_prefixed(&by_name, restorer->prefix, parameter->name)
                          : &saved->entries[i];
        if (!entry)
            entry = ckpt_find_prefixed(&by_name, "", parameter->name);
        if (!entry || entry->group != parameter->group)
            return CKPT_MISMATCHED(restorer, "group %zu of its optimizer does not hold %s",
                                   parameter->group, parameter->name);
        match->entries[i] = entry;
    }
    return CKPT_OK;
}

static bool is_wanted(const ckpt_parameter_state *parameter, const ckpt_value *key)
{
    for (size_t i = 0; i < parameter->slot_count; i++)
        if (ckpt_value_equals(key, parameter->slots[i].name))
            return true;
    return ckpt_value_equals(key, "step");
}

static ckpt_status queue_slots(ckpt_restorer *restorer, const ckpt_parameter_state *parameter,
                               const ckpt_optimizer_entry *entry)
{
    int64_t step;
    if (entry->step && (!ckpt_value_int(&step, entry->step) || step < 0))
        return CKPT_FAIL(restorer->err, CKPT_DAMAGED, restorer->doc->info.path,
                         "the optimizer's step for %s is not a count", parameter->name);
    for (size_t i = 0; i < parameter->slot_count; i++) {
        const ckpt_value *slot = ckpt_value_get(entry->slots, parameter->slots[i].name);
        if (!slot && ckpt_value_count(entry->slots) > 0)
            return CKPT_MISMATCHED(restorer, "its optimizer has no %s for %s",
                                   parameter->slots[i].name, parameter->name);
        CKPT_TRY(ckpt_restore_queue(restorer, &parameter->slots[i],
                                    ckpt_value_kind(slot) == CKPT_NONE ? NULL : slot,
                                    parameter->name));
    }
    /* State that would be dropped means another algorithm, such as NAdam or AMSGrad for Adam. */
    for (size_t i = 0; i < ckpt_value_count(entry->slots); i++) {
        const ckpt_value *key = ckpt_value_key(entry->slots, i);
        const char *name = ckpt_value_string(key);
        if (name && ckpt_value_item(entry->slots, i)->kind != CKPT_NONE &&
            !is_wanted(parameter, key) && !ckpt_slot_is_average(name))
            return CKPT_MISMATCHED(restorer, "its optimizer keeps %s, which this one does not use",
                                   name);
    }
    return CKPT_OK;
}

ckpt_status ckpt_restore_optimizer(ckpt_optimizer_match *out, ckpt_restorer *restorer,
                                   const ckpt_state *state, size_t index)
{
    const ckpt_optimizer_state *wanted = &state->optimizers[index];
    CKPT_TRY(find_role(&out->role, restorer, state, index));
    if (!(out->entries = ckpt_arena_alloc(&restorer->doc->arena, wanted->parameter_count,
                                          sizeof(ckpt_optimizer_entry *))))
        return ckpt_doc_exhausted(restorer->doc, restorer->err);
    CKPT_TRY(match_entries(out, restorer, wanted));
    for (size_t i = 0; i < wanted->parameter_count; i++)
        CKPT_TRY(queue_slots(restorer, &wanted->parameters[i], out->entries[i]));
    return CKPT_OK;
}
