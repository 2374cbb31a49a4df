/* Asking about the roles that have been found, and looking up what layouts and rules read. */
#include "state/roles.h"

#include <string.h>

const char *ckpt_role_name(ckpt_role_kind kind)
{
    static const char *const names[CKPT_ROLE_COUNT] = {
        "weights", "ema", "optimizer", "scheduler", "scaler", "rng", "hook", "progress", "config"};
    return names[kind];
}

ckpt_value *ckpt_value_at(const ckpt_value *root, const char *path)
{
    char key[64] = {0};
    size_t size = strcspn(path, "/");
    if (!path[size])
        return ckpt_value_get(root, path);
    memcpy(key, path, size < sizeof key ? size : sizeof key - 1);
    return ckpt_value_at(ckpt_value_get(root, key), path + size + 1);
}

int64_t ckpt_counter_among(const ckpt_value *map, const char *const *keys)
{
    int64_t count;
    for (; *keys; keys++)
        if (ckpt_value_int(&count, ckpt_value_get(map, *keys)) && count >= 0)
            return count;
    return -1;
}

const ckpt_role *ckpt_roles_nth(const ckpt_roles *roles, ckpt_role_kind kind, size_t index)
{
    /* Roles are sorted by kind. */
    size_t first = 0;
    while (first < roles->count && roles->roles[first].kind < kind)
        first++;
    return index < roles->count - first && roles->roles[first + index].kind == kind
               ? &roles->roles[first + index]
               : NULL;
}

size_t ckpt_roles_count(const ckpt_roles *roles, ckpt_role_kind kind)
{
    size_t count = 0;
    for (size_t i = 0; i < roles->count; i++)
        count += roles->roles[i].kind == kind;
    return count;
}

int64_t ckpt_roles_steps(const ckpt_roles *roles)
{
    int64_t steps = roles->step;
    for (const ckpt_role *role = roles->roles;
         roles->step < 0 && role < roles->roles + roles->count; role++)
        if (role->kind == CKPT_ROLE_OPTIMIZER && role->optimizer->max_step > steps)
            steps = role->optimizer->max_step;
    return steps;
}
