/* The wrappers' prefixes, and those that the names of a state dict have in common. */
#include "state/wrappers.h"

#include <string.h>

#include "util/error.h"
#include "util/text.h"

size_t ckpt_wrapper_size(const char *name)
{
    /* Then those of torch.compile, FSDP and activation checkpointing. */
    static const char *const segments[] = {CKPT_MODULE_PREFIX, "_orig_mod.",
                                           "_fsdp_wrapped_module.", "_checkpoint_wrapped_module."};
    for (size_t i = 0; i < CKPT_COUNT_OF(segments); i++)
        if (*name == *segments[i] && ckpt_name_starts(name, segments[i]))
            return strlen(segments[i]);
    return 0;
}

const char *ckpt_past_wrappers(const char *name)
{
    for (size_t size; (size = ckpt_wrapper_size(name));)
        name += size;
    return name;
}

const char *ckpt_below_module(const char *name)
{
    return name && ckpt_name_starts(name, CKPT_MODULE_PREFIX) ? name + strlen(CKPT_MODULE_PREFIX)
                                                              : NULL;
}

/* The size of the wrappers' segments at the start of the name that also start `limit`. */
static size_t common_wrappers(const char *name, const char *limit, size_t most)
{
    size_t size = 0, next;
    while (size < most && (next = ckpt_wrapper_size(name + size)) &&
           strncmp(name + size, limit + size, next) == 0)
        size += next;
    return size;
}

static const char *prefix_of(ckpt_doc *doc, const ckpt_value *map)
{
    const char *outer = ckpt_is_average_container(map) ? CKPT_MODULE_PREFIX : "", *first = NULL;
    size_t size = SIZE_MAX;
    for (size_t i = 0; i < ckpt_value_count(map) && size > 0; i++) {
        const char *name = ckpt_value_string(ckpt_value_key(map, i));
        if (!name || !ckpt_name_starts(name, outer) || !ckpt_value_tensor(ckpt_value_item(map, i)))
            continue;
        name += strlen(outer);
        first = first ? first : name;
        size = common_wrappers(name, first, size);
    }
    const char *prefix = first && size > 0 ? ckpt_arena_copy(&doc->arena, first, size) : NULL;
    return prefix ? prefix : "";
}

/* Roles are sorted by kind, with the weights first. With several models, nothing is certain. */
static const ckpt_role *counterpart_of(const ckpt_roles *roles, const ckpt_role *role)
{
    const ckpt_role *weights = roles->roles, *average = weights + 1;
    if (roles->count < 2 || weights->kind != CKPT_ROLE_WEIGHTS || average->kind != CKPT_ROLE_EMA)
        return NULL;
    const ckpt_role *other = role == weights               ? average
                             : role->kind == CKPT_ROLE_EMA ? weights
                                                           : NULL;
    return other && role->value->kind == CKPT_MAP && other->value->kind == CKPT_MAP &&
                   !role->optimizer && !other->optimizer
               ? other
               : NULL;
}

ckpt_wrappers ckpt_role_wrappers(ckpt_doc *doc, const ckpt_roles *roles, const ckpt_role *role)
{
    const ckpt_role *other = counterpart_of(roles, role);
    if (!other || other->value == role->value)
        return (ckpt_wrappers){"", ""};
    return (ckpt_wrappers){prefix_of(doc, role->value), prefix_of(doc, other->value)};
}

const char *ckpt_wrappers_respell(ckpt_doc *doc, ckpt_wrappers wrappers, const char *name)
{
    if (strcmp(wrappers.own, wrappers.other) == 0 || !ckpt_name_starts(name, wrappers.own))
        return NULL;
    return ckpt_arena_print(&doc->arena, "%s%s", wrappers.other, name + strlen(wrappers.own));
}
