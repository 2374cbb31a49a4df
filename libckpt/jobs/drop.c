/* Dropping keys, roles, and the record of a salvaged file's losses. */
#include <stdio.h>
#include <string.h>

#include "core/walk.h"
#include "jobs/keys.h"
#include "state/wrappers.h"
#include "util/error.h"
#include "util/text.h"

static void drop(ckpt_node *node)
{
    node->dropped = true;
    node->parent->edited = true;
    node->parent->dropped_children++;
}

/* The engine takes entries out of maps. A sequence is left with a gap, for close_gaps. */
static void propose_removal(ckpt_plan *plan, ckpt_node *node)
{
    ckpt_value *container = ckpt_node_container(node);
    if (container->kind == CKPT_MAP) {
        ckpt_plan_remove(plan, container, node->step.index);
        return;
    }
    ckpt_value **slot = ckpt_node_slot(plan->doc, node);
    if (slot)
        *slot = NULL;
}

/* Records where the remaining items were, since later keys still count as the input does. */
static void close_gaps(ckpt_plan *plan, const ckpt_node *node)
{
    ckpt_doc *doc = plan->doc;
    ckpt_value *sequence = node->leaf.value, *positions = ckpt_list_new(doc);
    uint32_t kept = 0;
    for (uint32_t i = 0; i < sequence->items.used; i++)
        if (sequence->items.slots[i]) {
            sequence->items.slots[kept++] = sequence->items.slots[i];
            ckpt_value *earlier = ckpt_value_item(node->positions, i);
            ckpt_value_append(doc, positions, earlier ? earlier : ckpt_int_new(doc, i));
        }
    sequence->items.used = kept;
    char path[CKPT_NAME_SIZE];
    size_t size = strlen(ckpt_node_dotted_path(path, node));
    const char *key = ckpt_arena_copy(&doc->arena, path, size);
    plan->positions.arena = &doc->arena;
    void **slot = key ? ckpt_table_at(&plan->positions, key, size) : NULL;
    if (slot)
        *slot = positions;
}

static void remark_on_optimizers(ckpt_plan *plan, const ckpt_outline *outline)
{
    bool lost_weights = false, kept_optimizer = false;
    for (const ckpt_node *node = outline->root; node; node = node->next) {
        lost_weights |= node->dropped && ckpt_node_has_role(node, CKPT_ROLE_WEIGHTS);
        kept_optimizer |= !node->dropped && ckpt_node_has_role(node, CKPT_ROLE_OPTIMIZER);
    }
    if (lost_weights && kept_optimizer)
        ckpt_plan_remark(plan, false,
                         "the optimizer's state is still that of the whole model; it will not load "
                         "into a smaller one, so consider --drop-role optimizer");
}

/* Takes out the nodes that are marked, and marks all below them. */
static ckpt_status remove_marked(ckpt_plan *plan, const ckpt_outline *outline, ckpt_error *err)
{
    for (ckpt_node *node = outline->root->next; node; node = node->next)
        if (node->parent->dropped)
            node->dropped = true;
        else if (node->dropped)
            ckpt_node_tell(plan, node, "dropped", true);
    for (ckpt_node *node = outline->root->next; node; node = node->next)
        if (node->dropped && !node->parent->dropped && ckpt_node_container(node))
            propose_removal(plan, node);
    for (const ckpt_node *node = outline->root; node; node = node->next)
        if (node->dropped_children > 0 && ckpt_value_is_sequence(node->leaf.value))
            close_gaps(plan, node);
    ckpt_outline_tell_sharing(plan, outline);
    remark_on_optimizers(plan, outline);
    return ckpt_plan_commit(plan, err);
}

/* Whether the key names an entry of a state dict, in its own spelling or its counterpart's. */
static bool names_entry(ckpt_doc *doc, const char *wanted, const ckpt_node *node,
                        ckpt_wrappers wrappers)
{
    char text[CKPT_NAME_SIZE];
    if (ckpt_key_matches(wanted, ckpt_node_dotted_name(text, node), true))
        return true;
    const char *name = ckpt_value_string(node->step.key);
    if (!name || !node->leaf.role || node->parent->leaf.value != node->leaf.role->value)
        return false;
    if (ckpt_below_module(name) && ckpt_is_average_container(node->leaf.role->value)) {
        name = ckpt_below_module(name);
        if (ckpt_key_matches(wanted, ckpt_dotted_text(text, name), true))
            return true;
    }
    name = ckpt_wrappers_respell(doc, wrappers, name);
    return name && ckpt_key_matches(wanted, ckpt_dotted_text(text, name), true);
}

static size_t mark_key(const ckpt_outline *outline, const char *key)
{
    char wanted[CKPT_NAME_SIZE], text[CKPT_NAME_SIZE];
    size_t marked = 0;
    const ckpt_role *role = NULL; /* that the wrappers are those of */
    ckpt_wrappers wrappers = {"", ""};
    ckpt_dotted_text(wanted, key);
    for (ckpt_node *node = outline->root; node; node = node->next) {
        if (!ckpt_node_container(node))
            continue;
        if (node->name && node->leaf.role != role) {
            role = node->leaf.role;
            wrappers = ckpt_role_wrappers(outline->doc, outline->roles, role);
        }
        if (ckpt_key_matches(wanted, ckpt_node_dotted_path(text, node), true) ||
            (node->name && names_entry(outline->doc, wanted, node, wrappers))) {
            drop(node);
            marked++;
        }
    }
    return marked;
}

/* An average can be a list without names, or be passed over by a whole path. */
static void remark_on_average(ckpt_plan *plan, const ckpt_outline *outline)
{
    const ckpt_role *average = ckpt_roles_nth(outline->roles, CKPT_ROLE_EMA, 0);
    bool lost_weights = false, lost_averages = false;
    for (const ckpt_node *node = outline->root; node; node = node->next) {
        lost_weights |= node->dropped && ckpt_node_has_role(node, CKPT_ROLE_WEIGHTS);
        lost_averages |= node->dropped && ckpt_node_has_role(node, CKPT_ROLE_EMA);
    }
    if (average && lost_weights && !lost_averages)
        ckpt_plan_remark(plan, false,
                         "nothing was dropped from the EMA, %s; if it has these weights too, drop "
                         "them by their paths, or all of it with --drop-role ema",
                         average->path);
}

/* A pickled layer without its tensors still loads, and fails only when it is called. */
static ckpt_status refuse_hollow_modules(const ckpt_outline *outline, ckpt_error *err)
{
    for (const ckpt_node *node = outline->root->next; node; node = node->next)
        if (node->dropped && !node->parent->dropped && node->name &&
            ckpt_is_module(node->leaf.role->value))
            return CKPT_FAIL(
                err, CKPT_UNSUPPORTED, outline->doc->info.path,
                "%s belongs to a whole module, whose code relies on it; make a state dict with "
                "`ckpt convert --only weights`, and drop it from that",
                ckpt_path_copy(outline->doc, node->leaf.path));
    return CKPT_OK;
}

ckpt_status ckpt_plan_drop(ckpt_plan *plan, const char *key, ckpt_error *err)
{
    ckpt_outline outline;
    CKPT_TRY(ckpt_plan_outline(&outline, plan, err));
    if (mark_key(&outline, key) > 0) {
        CKPT_TRY(refuse_hollow_modules(&outline, err));
        remark_on_average(plan, &outline);
        return remove_marked(plan, &outline, err);
    }
    for (ckpt_role_kind kind = 0; kind < CKPT_ROLE_COUNT; kind++)
        if (strcmp(key, ckpt_role_name(kind)) == 0)
            return ckpt_plan_drop_role(plan, kind, err);
    return ckpt_fail_no_key(&outline, key, err);
}

/* Whether the value is all of a role with tensors, rather than a map that it shares. */
static bool is_whole_role(const ckpt_roles *roles, const ckpt_value *value, ckpt_role_kind kind)
{
    bool found = false;
    for (const ckpt_role *role = roles->roles; role < roles->roles + roles->count; role++) {
        if (role->value == value && role->tensors && role->kind != kind)
            return false;
        found |= role->value == value && role->tensors &&
                 (ckpt_is_module(value) || ckpt_is_average_container(value) ||
                  ckpt_value_count(role->tensors) == ckpt_value_count(value));
    }
    return found;
}

/* A list of no optimizers makes Lightning resume without one, silently, so it goes too. */
static void drop_with_emptied_parents(ckpt_node *node)
{
    drop(node);
    ckpt_node *parent = node->parent;
    if (ckpt_node_container(parent) && !parent->dropped && !parent->leaf.role &&
        parent->dropped_children == ckpt_value_count(parent->leaf.value))
        drop_with_emptied_parents(parent);
}

static size_t mark_role(const ckpt_outline *outline, ckpt_role_kind kind)
{
    bool has_tensors = kind == CKPT_ROLE_WEIGHTS || kind == CKPT_ROLE_EMA;
    size_t marked = 0;
    for (ckpt_node *node = outline->root; node; node = node->next) {
        if (node->dropped || !ckpt_node_container(node))
            continue;
        bool own = ckpt_node_has_role(node, kind) && (node->heads_role || node->name);
        if (own || (has_tensors && node->holds_weights &&
                    is_whole_role(outline->roles, node->leaf.value, kind))) {
            drop_with_emptied_parents(node);
            marked++;
        }
    }
    return marked;
}

ckpt_status ckpt_outline_drop_roles(ckpt_plan *plan, const ckpt_outline *outline, unsigned kinds,
                                    ckpt_error *err)
{
    for (ckpt_role_kind kind = 0; kind < CKPT_ROLE_COUNT; kind++)
        if (kinds >> kind & 1)
            mark_role(outline, kind);
    return remove_marked(plan, outline, err);
}

/* MMEngine and Lightning save the average where loaders look for the weights, and the weights
 * beside it. Without the average, the weights have to move back. */
static ckpt_status unswap_weights(ckpt_plan *plan, const ckpt_role *weights,
                                  const ckpt_role *average, ckpt_error *err)
{
    ckpt_doc *doc = plan->doc;
    ckpt_value moved = *average->value;
    moved.items = weights->tensors->items;
    ckpt_plan_become(plan, average->value,
                     (const ckpt_value *)ckpt_arena_copy(&doc->arena, &moved, sizeof moved));
    ckpt_plan_remove_key(plan, doc->root, weights->path);
    ckpt_plan_tell_path(plan, average->path, "the average", "the weights being trained", true);
    ckpt_plan_tell_path(plan, weights->path, "the weights being trained", "moved", false);
    return ckpt_plan_commit(plan, err);
}

ckpt_status ckpt_plan_drop_role(ckpt_plan *plan, ckpt_role_kind kind, ckpt_error *err)
{
    ckpt_doc *doc = plan->doc;
    ckpt_outline outline;
    CKPT_TRY(ckpt_plan_outline(&outline, plan, err));
    const ckpt_role *role = ckpt_roles_nth(outline.roles, kind, 0),
                    *weights = ckpt_roles_nth(outline.roles, CKPT_ROLE_WEIGHTS, 0);
    if (kind == CKPT_ROLE_EMA && role && weights && role->value != weights->value &&
        role->value->kind == CKPT_MAP && strcmp(role->path, "state_dict") == 0 &&
        ckpt_map_slot(doc->root, weights->path))
        return unswap_weights(plan, weights, role, err);
    if (mark_role(&outline, kind) == 0)
        return CKPT_FAIL(err, CKPT_INVALID, doc->info.path,
                         "it has no %s part that can be dropped; `ckpt inspect` lists its parts",
                         ckpt_role_name(kind));
    return remove_marked(plan, &outline, err);
}

ckpt_status ckpt_plan_accept_losses(ckpt_plan *plan, ckpt_error *err)
{
    ckpt_doc *doc = plan->doc;
    size_t count = ckpt_value_count(doc->info.losses);
    if (!doc->info.losses) {
        ckpt_plan_remark(plan, false, "it records no losses");
        return ckpt_doc_check_whole(doc, err);
    }
    char before[80];
    snprintf(before, sizeof before, "a record of %zu lost value%s", count, count == 1 ? "" : "s");
    ckpt_plan_set(plan, &doc->info.losses, NULL);
    ckpt_plan_tell_path(plan, CKPT_WHOLE_FILE, before, "accepted, and removed", false);
    return ckpt_plan_commit(plan, err);
}
