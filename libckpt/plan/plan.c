/* The one engine that collects edits and applies them to a document. */
#include "plan/plan.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "core/walk.h"
#include "util/error.h"

/* In the order they are applied: adding and removing entries moves slots. */
typedef enum { OVERWRITE, REMOVE, COMPACT, PUT, BECOME, KIND_COUNT } edit_kind;

struct ckpt_edit {
    edit_kind kind;
    uint32_t size; /* of the bytes; or an entry's index */
    void *target;
    const void *operand; /* bytes, or a key */
    ckpt_value *value;   /* or the bytes themselves, if they fit */
};

/* An outcome points to the changes and remarks as they were when the plan was tried. */
static void *grow(ckpt_plan *plan, void *list, size_t count, size_t size)
{
    return (plan->has_outcome ? ckpt_arena_grow : ckpt_arena_regrow)(&plan->doc->arena, list, count,
                                                                     size);
}

#define APPEND(plan, list, count, item)                                                            \
    do {                                                                                           \
        void *grown = grow(plan, (plan)->list, (plan)->count, sizeof(item));                       \
        if (grown) {                                                                               \
            (plan)->list = grown;                                                                  \
            (plan)->list[(plan)->count++] = item;                                                  \
        }                                                                                          \
    } while (0)

ckpt_plan *ckpt_plan_new(ckpt_doc *doc)
{
    ckpt_plan *plan = ckpt_arena_alloc(&doc->arena, 1, sizeof *plan);
    if (plan)
        plan->doc = doc;
    return plan;
}

ckpt_status ckpt_plan_roles(const ckpt_roles **out, ckpt_plan *plan, ckpt_error *err)
{
    if (!plan->roles)
        CKPT_TRY(ckpt_roles_find(&plan->roles, plan->doc, err));
    *out = plan->roles;
    return CKPT_OK;
}

static void propose(ckpt_plan *plan, struct ckpt_edit edit)
{
    APPEND(plan, edits, edit_count, edit);
}

void ckpt_plan_overwrite(ckpt_plan *plan, void *part, const void *bytes, size_t size)
{
    struct ckpt_edit edit = {OVERWRITE, (uint32_t)size, part};
    if (size <= sizeof(ckpt_value *))
        memcpy((void *)&edit.value, bytes, size);
    else
        edit.operand = ckpt_arena_copy(&plan->doc->arena, bytes, size);
    propose(plan, edit);
}

void ckpt_plan_set(ckpt_plan *plan, ckpt_value **slot, ckpt_value *value)
{
    CKPT_PLAN_ASSIGN(plan, *slot, value);
}

void ckpt_plan_become(ckpt_plan *plan, ckpt_value *value, const ckpt_value *replacement)
{
    propose(plan, (struct ckpt_edit){BECOME, 0, value, replacement, NULL});
}

void ckpt_plan_put(ckpt_plan *plan, ckpt_value *map, const char *key, ckpt_value *value)
{
    propose(plan, (struct ckpt_edit){PUT, 0, map,
                                     ckpt_arena_copy(&plan->doc->arena, key, strlen(key)), value});
}

void ckpt_plan_remove(ckpt_plan *plan, ckpt_value *map, size_t index)
{
    propose(plan, (struct ckpt_edit){REMOVE, (uint32_t)index, map, NULL, NULL});
}

void ckpt_plan_remove_key(ckpt_plan *plan, ckpt_value *map, const char *key)
{
    ckpt_value **slot = ckpt_map_slot(map, key);
    if (slot)
        ckpt_plan_remove(plan, map, (size_t)(slot - map->items.slots) / 2);
}

void ckpt_plan_move_view(ckpt_plan *plan, ckpt_tensor *tensor, const ckpt_tensor *moved)
{
    ckpt_plan_overwrite(plan, tensor, moved, sizeof *moved);
    if (!tensor->view_arguments)
        return;
    ckpt_value **slots = tensor->view_arguments->items.slots;
    const ckpt_tensor *old = slots[0]->tensor;
    ckpt_dtype dtype = moved->dtype == tensor->dtype ? old->dtype : moved->dtype;
    ckpt_plan_set(plan, &slots[0], ckpt_storage_value(moved->storage, dtype, old->untyped));
    ckpt_plan_set(plan, &slots[1], ckpt_int_new(plan->doc, moved->offset));
    ckpt_plan_set(plan, &slots[3], ckpt_tuple_of_integers(plan->doc, moved->strides, moved->rank));
}

/* A safe copy, or `previous` if that says the same. */
static const char *safe_text(ckpt_plan *plan, const char *text, const char *previous)
{
    char safe[1024];
    if (!text)
        return NULL;
    size_t size = ckpt_text_escape(safe, sizeof safe, text, strlen(text));
    return previous && strcmp(previous, safe) == 0 ? previous
                                                   : ckpt_arena_copy(&plan->doc->arena, safe, size);
}

void ckpt_plan_tell_path(ckpt_plan *plan, const char *path, const char *before, const char *after,
                         bool lossy)
{
    ckpt_change change =
        plan->change_count ? plan->changes[plan->change_count - 1] : (ckpt_change){0};
    change = (ckpt_change){path, safe_text(plan, before, change.before),
                           safe_text(plan, after, change.after), lossy};
    APPEND(plan, changes, change_count, change);
}

void ckpt_plan_tell(ckpt_plan *plan, ckpt_place place, const char *before, const char *after,
                    bool lossy)
{
    ckpt_plan_tell_path(plan, place.value ? NULL : CKPT_WHOLE_FILE, before, after, lossy);
    if (place.value)
        APPEND(plan, places, place_count, place);
}

void ckpt_plan_remark(ckpt_plan *plan, bool unresolved, const char *format, ...)
{
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    ckpt_remark remark = {safe_text(plan, text, NULL), unresolved};
    APPEND(plan, remarks, remark_count, remark);
}

static ckpt_status name_places(ckpt_plan *plan, ckpt_error *err)
{
    if (plan->place_count == 0)
        return CKPT_OK;
    const ckpt_path **paths = (const ckpt_path **)ckpt_arena_alloc(
        &plan->doc->arena, plan->place_count, sizeof(ckpt_path *));
    if (!paths)
        return ckpt_doc_exhausted(plan->doc, err);
    CKPT_TRY(ckpt_locate(paths, plan->doc, plan->places, plan->place_count, err));
    for (size_t i = plan->change_count; plan->place_count > 0; i--)
        if (!plan->changes[i - 1].path)
            plan->changes[i - 1].path = ckpt_path_copy(plan->doc, paths[--plan->place_count]);
    return CKPT_OK;
}

/* Removed entries have NULL keys until then, and `variant` marks the map that has any. */
static void compact(ckpt_value *map)
{
    uint32_t kept = 0;
    for (uint32_t i = 0; map->variant && i < map->items.used; i += 2)
        if (map->items.slots[i]) {
            map->items.slots[kept++] = map->items.slots[i];
            map->items.slots[kept++] = map->items.slots[i + 1];
        }
    if (map->variant)
        map->items.used = kept;
    map->variant = false;
}

static void perform(ckpt_doc *doc, struct ckpt_edit *edit)
{
    ckpt_value *target = edit->target;
    switch (edit->kind) {
    case OVERWRITE:
        memcpy(edit->target, edit->operand ? edit->operand : (void *)&edit->value, edit->size);
        break;
    case REMOVE:
        target->items.slots[2 * edit->size] = NULL;
        target->variant = true;
        edit->kind = COMPACT;
        break;
    case COMPACT:
        compact(target);
        break;
    case PUT:
        ckpt_value_set(doc, target, edit->operand, edit->value);
        break;
    default: {
        uint32_t id = target->id;
        *target = *(const ckpt_value *)edit->operand;
        target->id = id;
    }
    }
}

ckpt_status ckpt_plan_commit(ckpt_plan *plan, ckpt_error *err)
{
    CKPT_TRY(ckpt_doc_check_whole(plan->doc, err));
    CKPT_TRY(name_places(plan, err));
    for (edit_kind kind = 0; kind < KIND_COUNT; kind++)
        for (size_t i = 0; i < plan->edit_count; i++)
            if (plan->edits[i].kind == kind)
                perform(plan->doc, &plan->edits[i]);
    if (plan->edit_count > 0)
        plan->roles = NULL;
    ckpt_arena_abandon(plan->edits, plan->edit_count * sizeof *plan->edits);
    plan->edit_count = 0;
    return ckpt_doc_check_whole(plan->doc, err);
}
