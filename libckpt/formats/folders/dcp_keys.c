/* From flat entries back to the maps and lists that were saved. */
#include <stdlib.h>
#include <string.h>

#include "formats/folders/dcp.h"
#include "util/error.h"
#include "util/text.h"

static ckpt_value *child_in_list(ckpt_nest *nest, ckpt_value *list, int64_t index)
{
    while (index >= 0 && list->items.used <= (uint64_t)index && nest->gaps_left > 0 &&
           ckpt_value_append(nest->doc, list, ckpt_none_new(nest->doc)))
        nest->gaps_left--;
    return ckpt_value_item(list, (size_t)index);
}

/* The child at a step, which is `leaf`, or else a container of the given kind. */
static ckpt_value *descend(ckpt_nest *nest, ckpt_value *parent, const ckpt_value *step,
                           ckpt_kind kind, ckpt_value *leaf)
{
    ckpt_doc *doc = nest->doc;
    bool listed = step->kind == CKPT_INT;
    if (parent->kind != (listed ? CKPT_LIST : CKPT_MAP) || (!listed && step->kind != CKPT_STRING) ||
        (listed && !child_in_list(nest, parent, step->integer)))
        return NULL;
    size_t size = listed ? sizeof step->integer : step->text.size;
    char *key = ckpt_arena_alloc(nest->children.arena, sizeof parent->id + size, 1);
    if (!key)
        return NULL;
    memcpy(mempcpy(key, &parent->id, sizeof parent->id),
           listed ? (const void *)&step->integer : step->text.data, size);
    void **known = ckpt_table_at(&nest->children, key, sizeof parent->id + size);
    if (!known || *known)
        return known && !leaf && *known != nest ? *known : NULL;
    ckpt_value *child = leaf ? leaf : ckpt_value_new(doc, kind);
    *known = leaf ? (void *)nest : child; /* nothing goes into a leaf */
    if (!leaf)
        ckpt_doc_record(doc, &nest->branches, child);
    if (listed && child)
        parent->items.slots[step->integer] = child;
    else
        ckpt_map_add(doc, parent, ckpt_string_new(doc, listed ? "" : step->text.data), child);
    return child;
}

bool ckpt_nest_put(ckpt_nest *nest, const ckpt_value *path, ckpt_value *value)
{
    size_t depth = ckpt_value_is_sequence(path) ? ckpt_value_count(path) : 0;
    ckpt_value *at = depth > 0 && depth < CKPT_MAX_DEPTH ? nest->root : NULL;
    for (size_t i = 0; at && i < depth; i++) {
        const ckpt_value *next = ckpt_value_item(path, i + 1);
        at = descend(nest, at, ckpt_value_item(path, i),
                     ckpt_value_is(next, CKPT_INT) ? CKPT_LIST : CKPT_MAP, next ? NULL : value);
    }
    return at != NULL;
}

static void make_keys_integers(ckpt_doc *doc, ckpt_value *map)
{
    for (size_t i = 0; ckpt_value_key(map, i); i++) {
        const char *key = ckpt_value_string(ckpt_value_key(map, i));
        ckpt_value *number = key && strlen(key) < 19 && ckpt_name_matches(key, "@(0|[1-9]*([0-9]))")
                                 ? ckpt_int_new(doc, strtoll(key, NULL, 10))
                                 : NULL;
        if (number)
            map->items.slots[2 * i] = number;
    }
}

static bool numbers_its_parameters(const ckpt_value *groups)
{
    for (size_t i = 0; i < ckpt_value_count(groups); i++) {
        const ckpt_value *params = ckpt_value_get(ckpt_value_item(groups, i), "params");
        if (ckpt_value_is(ckpt_value_item(params, 0), CKPT_INT))
            return true;
    }
    return false;
}

/* PyTorch would take state under "0" for no parameter's, and restart the moments in silence. */
static void restore(ckpt_doc *doc, ckpt_value *map)
{
    const ckpt_value *groups = ckpt_value_get(map, "param_groups");
    if (ckpt_value_is_sequence(groups) && !ckpt_value_get(map, "state"))
        ckpt_value_set(doc, map, "state", ckpt_map_new(doc));
    if (numbers_its_parameters(groups))
        make_keys_integers(doc, ckpt_value_get(map, "state"));
    if (ckpt_value_get(map, "last_epoch"))
        make_keys_integers(doc, ckpt_value_get(map, "milestones"));
}

ckpt_status ckpt_nest_finish(ckpt_nest *nest, ckpt_error *err)
{
    restore(nest->doc, nest->root);
    for (size_t i = 0; i < ckpt_value_count(nest->branches); i++)
        restore(nest->doc, ckpt_value_item(nest->branches, i));
    return ckpt_doc_check_whole(nest->doc, err);
}
