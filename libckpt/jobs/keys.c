/* Finding and changing places by key. */
#include "jobs/keys.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "ckpt/private/typo.h"
#include "core/walk.h"
#include "util/error.h"

static void restore_positions(const ckpt_outline *outline, const ckpt_plan *plan)
{
    char path[CKPT_NAME_SIZE];
    for (ckpt_node *node = outline->root; node; node = node->next) {
        const ckpt_value *positions = node->parent ? node->parent->positions : NULL;
        if (positions && !node->step.key && !node->step.part)
            node->step.key = ckpt_value_item(positions, node->step.index);
        if (ckpt_value_is_sequence(node->leaf.value)) {
            ckpt_node_dotted_path(path, node);
            node->positions = ckpt_table_find(&plan->positions, path, strlen(path));
        }
    }
}

ckpt_status ckpt_plan_outline(ckpt_outline *out, ckpt_plan *plan, ckpt_error *err)
{
    return ckpt_plan_outline_in(out, &plan->doc->arena, plan, err);
}

ckpt_status ckpt_plan_outline_in(ckpt_outline *out, ckpt_arena *nodes, ckpt_plan *plan,
                                 ckpt_error *err)
{
    CKPT_TRY(ckpt_plan_commit(plan, err));
    CKPT_TRY(ckpt_outline_make(out, nodes, plan->doc, true, err));
    if (plan->positions.count > 0)
        restore_positions(out, plan);
    return CKPT_OK;
}

bool ckpt_key_matches(const char *key, const char *path, bool or_below)
{
    size_t size = strlen(key);
    if (size > 0 && strncmp(path, key, size) == 0 &&
        (!path[size] || (or_below && (path[size] == '.' || key[size - 1] == '.'))))
        return true;
    if (!strpbrk(key, "*?["))
        return false;
    char below[CKPT_NAME_SIZE + sizeof ".*"];
    snprintf(below, sizeof below, "%s.*", key);
    return fnmatch(key, path, FNM_NOESCAPE) == 0 ||
           (or_below && fnmatch(below, path, FNM_NOESCAPE) == 0);
}

static bool holds(const ckpt_value *container, const ckpt_node *node)
{
    return container && container->kind != CKPT_SET &&
           (container->kind != CKPT_MAP ||
            ckpt_value_key(container, node->step.index) == node->step.key) &&
           ckpt_value_item(container, node->step.index) == node->leaf.value;
}

ckpt_value *ckpt_node_container(const ckpt_node *node)
{
    if (!node->parent || !node->leaf.value || node->in_recipe || node->step.part)
        return NULL;
    ckpt_value *owner = node->parent->leaf.value;
    if (ckpt_value_is(owner, CKPT_TUPLE) && owner->recipe)
        return NULL;
    if (holds(owner, node))
        return owner;
    ckpt_value *attributes = ckpt_value_is(owner, CKPT_TENSOR) ? owner->tensor->attributes
                                                               : ckpt_value_attributes(owner);
    return holds(attributes, node) ? attributes : NULL;
}

bool ckpt_node_is_metadata(const ckpt_node *node)
{
    const char *part = node->parent ? node->parent->step.part : NULL;
    return part && strcmp(part, CKPT_METADATA_STEP) == 0;
}

ckpt_value **ckpt_node_slot(ckpt_doc *doc, ckpt_node *node)
{
    ckpt_value *container = ckpt_node_container(node);
    if (container->kind == CKPT_MAP)
        return &container->items.slots[2 * node->step.index + 1];
    if (container->kind == CKPT_TUPLE && !node->parent->is_copy &&
        ckpt_node_container(node->parent)) {
        ckpt_value *copy = ckpt_tuple_new(doc), **slot = ckpt_node_slot(doc, node->parent);
        if (!copy || !slot ||
            !ckpt_value_extend(doc, copy, container->items.slots, container->items.used))
            return NULL;
        container = *slot = node->parent->leaf.value = copy;
        node->parent->is_copy = true;
    }
    return &container->items.slots[node->step.index];
}

ckpt_brief ckpt_value_brief(const ckpt_value *value)
{
    enum { LONGEST = 60 };
    ckpt_brief brief;
    size_t count = ckpt_value_count(value), size = ckpt_value_format(brief.text, LONGEST, value);
    double number;
    if (ckpt_value_is(value, CKPT_TENSOR) && ckpt_value_float(&number, value))
        snprintf(brief.text + size, sizeof brief.text - size, " %.7g", number);
    else if (count > 0 && strstr(brief.text, "..."))
        snprintf(brief.text, sizeof brief.text, "%s of %zu item%s",
                 value->kind == CKPT_MAP ? "a dict" : "a sequence", count, count == 1 ? "" : "s");
    return brief;
}

void ckpt_node_tell(ckpt_plan *plan, const ckpt_node *node, const char *after, bool lossy)
{
    const char *path = ckpt_path_copy(plan->doc, node->leaf.path);
    if (path)
        ckpt_plan_tell_path(plan, path, ckpt_value_brief(node->leaf.value).text, after, lossy);
}

void ckpt_outline_tell_sharing(ckpt_plan *plan, const ckpt_outline *outline)
{
    enum { MOST_REMARKS = 8 };
    ckpt_doc *doc = plan->doc;
    ckpt_table edited = {.arena = &doc->arena};
    for (ckpt_node *node = outline->root; node; node = node->next) {
        void **slot =
            node->edited && !node->dropped
                ? ckpt_table_at(&edited, (const void *)&node->leaf.value, sizeof(ckpt_value *))
                : NULL;
        if (slot)
            *slot = node;
    }
    int told = 0;
    for (const ckpt_node *node = outline->root; node && told < MOST_REMARKS; node = node->next) {
        const ckpt_node *twin =
            ckpt_table_find(&edited, (const void *)&node->leaf.value, sizeof(ckpt_value *));
        if (!twin || node->edited || node->dropped)
            continue;
        char paths[2][400];
        ckpt_path_format(paths[0], sizeof paths[0], node->leaf.path);
        ckpt_path_format(paths[1], sizeof paths[1], twin->leaf.path);
        ckpt_plan_remark(plan, false, "%s is the very same value as %s, so it changes too",
                         paths[0], paths[1]);
        told++;
    }
}

ckpt_status ckpt_fail_no_key(const ckpt_outline *outline, const char *key, ckpt_error *err)
{
    char text[CKPT_NAME_SIZE];
    ckpt_typo typo = {key};
    for (const ckpt_node *node = outline->root; node; node = node->next) {
        if (!ckpt_node_container(node))
            continue;
        ckpt_path_format(text, sizeof text, node->leaf.path);
        const size_t size = strlen(text);
        bool leads_to_it = strncmp(key, text, size) == 0 && strchr("./", key[size]);
        if (!leads_to_it)
            ckpt_typo_offer(&typo, text);
    }
    return CKPT_FAIL(err, CKPT_INVALID, outline->doc->info.path,
                     "it has no key '%s' that can be changed; %sgive the whole path, as `ckpt "
                     "inspect --tree` shows it",
                     key, ckpt_typo_question(&typo));
}
