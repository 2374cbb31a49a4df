/* Giving an entry another key within its map. */
#include "core/walk.h"
#include "jobs/keys.h"
#include "util/error.h"

ckpt_status ckpt_plan_rename_key(ckpt_plan *plan, const char *key, const char *name,
                                 ckpt_error *err)
{
    ckpt_doc *doc = plan->doc;
    char wanted[CKPT_NAME_SIZE], path[CKPT_NAME_SIZE];
    ckpt_outline outline;
    CKPT_TRY(ckpt_plan_outline(&outline, plan, err));
    ckpt_dotted_text(wanted, key);
    size_t earlier = plan->change_count;
    for (ckpt_node *node = outline.root; node; node = node->next) {
        ckpt_value *map = ckpt_value_string(node->step.key) ? ckpt_node_container(node) : NULL;
        if (!map || !ckpt_key_matches(wanted, ckpt_node_dotted_path(path, node), false))
            continue;
        if (ckpt_map_slot(map, name))
            return CKPT_FAIL(err, CKPT_MISMATCH, doc->info.path,
                             "%s cannot be named %s, which is taken; rename or drop that first",
                             path, name);
        ckpt_plan_set(plan, &map->items.slots[2 * node->step.index], ckpt_string_new(doc, name));
        ckpt_plan_tell_path(plan, ckpt_path_copy(doc, node->parent->leaf.path),
                            node->step.key->text.data, name, false);
        CKPT_TRY(ckpt_plan_commit(plan, err)); /* so that a second match finds the name taken */
        node->parent->edited = true;
    }
    ckpt_outline_tell_sharing(plan, &outline);
    return plan->change_count > earlier ? CKPT_OK : ckpt_fail_no_key(&outline, key, err);
}
