/* Choosing a layout, collecting roles, and sharing the bytes out among them. */
#include "state/finder.h"

#include <stdlib.h>
#include <string.h>

#include "core/walk.h"
#include "util/error.h"

static const ckpt_layout *const layouts[] = {
#define CKPT_LAYOUT(name) &ckpt_layout_##name,
#include "state/layouts/table.h"
#undef CKPT_LAYOUT
};

void ckpt_mark_claimed(ckpt_finder *finder, const ckpt_value *value)
{
    if (value->id < finder->claimed_count && value->kind >= CKPT_LIST) /* scalars are shared */
        finder->claimed[value->id] = true;
}

bool ckpt_is_claimed(const ckpt_finder *finder, const ckpt_value *value)
{
    return value->id < finder->claimed_count && finder->claimed[value->id];
}

ckpt_role *ckpt_role_add(ckpt_finder *finder, ckpt_role_kind kind, ckpt_value *value,
                         const char *path, const char *name)
{
    ckpt_role *list =
        ckpt_arena_grow(&finder->doc->arena, finder->list, finder->found->count, sizeof *list);
    ckpt_role *role = &finder->spare;
    if (list && value && path && name) {
        finder->list = list;
        role = &list[finder->found->count++];
        ckpt_mark_claimed(finder, value);
    }
    *role = (ckpt_role){.kind = kind, .value = value, .path = path, .name = name, .updates = -1};
    return role;
}

ckpt_role *ckpt_role_add_at(ckpt_finder *finder, ckpt_role_kind kind, ckpt_value *value,
                            const ckpt_path *path)
{
    ckpt_path last = path ? *path : (ckpt_path){.part = ""};
    last.parent = NULL;
    return ckpt_role_add(finder, kind, value, ckpt_path_copy(finder->doc, path),
                         ckpt_path_copy(finder->doc, &last));
}

ckpt_role *ckpt_claim(ckpt_finder *finder, ckpt_role_kind kind, const char *path)
{
    ckpt_role role = {.kind = kind,
                      .value = ckpt_value_at(finder->doc->root, path),
                      .path = path,
                      .name = basename(path)};
    if (ckpt_value_kind(role.value) == CKPT_NONE)
        return &finder->spare;
    if (kind != CKPT_ROLE_WEIGHTS && kind != CKPT_ROLE_EMA)
        return ckpt_role_add(finder, kind, role.value, role.path, role.name);
    role.tensors = ckpt_weights_flatten(finder->doc, role.value);
    return ckpt_value_count(role.tensors) > 0 ? ckpt_weights_add(finder, &role) : &finder->spare;
}

void ckpt_claim_each(ckpt_finder *finder, ckpt_role_kind kind, const char *path)
{
    const ckpt_value *map = ckpt_value_at(finder->doc->root, path);
    ckpt_path parent = {.part = path};
    for (size_t i = 0; i < ckpt_value_count(map); i++)
        ckpt_role_add_at(
            finder, kind, ckpt_value_item(map, i),
            &(ckpt_path){.parent = &parent, .key = ckpt_value_key(map, i), .index = i});
}

static const ckpt_layout *choose_layout(const ckpt_doc *doc)
{
    const ckpt_layout *best = &ckpt_layout_generic;
    int highest = 0;
    for (size_t i = 0; i < CKPT_COUNT_OF(layouts); i++) {
        int bid = layouts[i]->bid(doc);
        if (bid > highest) {
            highest = bid;
            best = layouts[i];
        }
    }
    return best;
}

/* Keeps the order within each kind. */
static ckpt_role *sort_by_kind(const ckpt_finder *finder)
{
    ckpt_role *sorted = ckpt_arena_alloc(&finder->doc->arena, finder->found->count, sizeof *sorted),
              *next = sorted;
    for (ckpt_role_kind kind = 0; sorted && kind < CKPT_ROLE_COUNT; kind++)
        for (size_t i = 0; i < finder->found->count; i++)
            if (finder->list[i].kind == kind)
                *next++ = finder->list[i];
    return sorted;
}

typedef struct {
    ckpt_role *roles;
    ckpt_roles *found;
    uint64_t *bytes;  /* of the role being walked */
    uint8_t *counted; /* by storage index */
} accounts;

static ckpt_walk_step charge(void *context, ckpt_value *value, const ckpt_path *path)
{
    accounts *a = context;
    if (path && !path->parent)
        a->bytes =
            path->index < a->found->count ? &a->roles[path->index].bytes : &a->found->other_bytes;
    const ckpt_storage *storage = value->kind == CKPT_TENSOR ? value->tensor->storage : NULL;
    if (storage && !a->counted[storage->index]) {
        a->counted[storage->index] = true;
        *a->bytes += storage->size;
    }
    return CKPT_WALK_INTO;
}

/* One walk over a list of all roles and then the root, so that each storage is charged once. */
static ckpt_status share_bytes(ckpt_doc *doc, ckpt_roles *found, ckpt_role *roles, ckpt_error *err)
{
    ckpt_value *all = ckpt_list_new(doc);
    for (size_t i = 0; i < found->count; i++)
        ckpt_value_append(doc, all, roles[i].tensors ? roles[i].tensors : roles[i].value);
    ckpt_value_append(doc, all, doc->root);
    ckpt_value_append(doc, all, doc->info.constants);
    accounts a = {roles, found, &found->other_bytes,
                  ckpt_arena_alloc(&doc->arena, doc->storage_count, 1)};
    CKPT_TRY(ckpt_doc_check_whole(doc, err));
    return ckpt_walk(doc, all, CKPT_WALK_PARTS | CKPT_WALK_ONCE, charge, &a, err);
}

ckpt_status ckpt_roles_find(const ckpt_roles **out, ckpt_doc *doc, ckpt_error *err)
{
    ckpt_finder finder = {.doc = doc, .claimed_count = doc->value_count};
    ckpt_roles *found = finder.found = ckpt_arena_alloc(&doc->arena, 1, sizeof *found);
    if (!found || !(finder.claimed = ckpt_arena_alloc(&doc->arena, doc->value_count, 1)))
        return ckpt_doc_exhausted(doc, err);
    const ckpt_layout *layout = choose_layout(doc);
    *found =
        (ckpt_roles){.layout = layout->id, .framework = layout->framework, .epoch = -1, .step = -1};
    if (layout->read)
        layout->read(&finder);
    CKPT_TRY(ckpt_find_optimizers(&finder, err));
    CKPT_TRY(ckpt_find_by_structure(&finder, err));

    ckpt_role *roles = sort_by_kind(&finder);
    if (!roles)
        return ckpt_doc_exhausted(doc, err);
    for (size_t i = 0; i < found->count; i++)
        if (roles[i].tensors)
            ckpt_weights_count(doc, &roles[i]);
    found->roles = roles;
    *out = found;
    return share_bytes(doc, found, roles, err);
}
