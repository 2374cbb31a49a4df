/* Setting a value by its key. */
#include <string.h>

#include "ckpt/private/typo.h"
#include "core/walk.h"
#include "jobs/keys.h"
#include "jobs/literal.h"
#include "util/error.h"

typedef struct {
    ckpt_plan *plan;
    const char *key, *text;
    ckpt_error *err;
    bool sets_rate;
} assignment;

static ckpt_status read_value(ckpt_value **out, const assignment *a, const ckpt_value *old,
                              bool must_be_text)
{
    ckpt_doc *doc = a->plan->doc;
    *out = must_be_text ? ckpt_string_new(doc, a->text) : ckpt_literal_like(doc, old, a->text);
    CKPT_TRY(ckpt_doc_check_whole(doc, a->err));
    if (!*out)
        return CKPT_FAIL(a->err, CKPT_INVALID, doc->info.path,
                         "%s is %s, and cannot become '%s'; give a number that fits, or JSON",
                         a->key, old ? ckpt_value_brief(old).text : "new", a->text);
    return CKPT_OK;
}

/* The list of changes keeps a record of an old value that is short. */
static bool is_recorded_whole(const ckpt_value *old)
{
    double number;
    char text[60];
    for (size_t i = 0; i < ckpt_value_count(old); i++)
        if (!ckpt_value_is_scalar(ckpt_value_item(old, i)))
            return false;
    if (old->kind == CKPT_TENSOR)
        return ckpt_value_float(&number, old);
    return old->kind != CKPT_OBJECT && ckpt_value_format(text, sizeof text, old) < sizeof text - 4;
}

/* No loader takes a Python number or list for an array, though NumPy's scalars stand for numbers.
 */
static bool would_unmake_tensor(const ckpt_node *node, const ckpt_value *value)
{
    const ckpt_tensor *old = ckpt_value_tensor(node->leaf.value);
    if (!old || value->kind == CKPT_TENSOR || (value->kind == CKPT_NONE && !node->name))
        return false;
    return old->rank > 0 || node->name || !ckpt_value_is_scalar(value);
}

static ckpt_status replace(assignment *a, ckpt_node *node)
{
    const ckpt_value *old = node->leaf.value;
    ckpt_value *value;
    CKPT_TRY(read_value(&value, a, old, ckpt_node_is_metadata(node)));
    if (would_unmake_tensor(node, value))
        return CKPT_FAIL(a->err, CKPT_INVALID, a->plan->doc->info.path,
                         "%s is %s, and would be no tensor as '%s'; only a tensor of one element "
                         "can be set, to a number",
                         ckpt_path_copy(a->plan->doc, node->leaf.path), ckpt_value_brief(old).text,
                         a->text);
    if (ckpt_value_is_scalar(old) && old->kind == value->kind &&
        ckpt_value_hash(old) == ckpt_value_hash(value))
        return CKPT_OK;
    ckpt_value **slot = ckpt_node_slot(a->plan->doc, node);
    if (!slot)
        return ckpt_doc_exhausted(a->plan->doc, a->err);
    ckpt_plan_set(a->plan, slot, value);
    node->parent->edited = true;
    ckpt_node_tell(a->plan, node, ckpt_value_brief(value).text, !is_recorded_whole(old));
    a->sets_rate |=
        ckpt_node_has_role(node, CKPT_ROLE_OPTIMIZER) && ckpt_value_equals(node->step.key, "lr");
    return CKPT_OK;
}

static void remark_on_likeness(ckpt_plan *plan, const ckpt_value *map, const char *name)
{
    ckpt_typo typo = {name};
    for (size_t i = 0; i < ckpt_value_count(map); i++)
        if (ckpt_value_string(ckpt_value_key(map, i)))
            ckpt_typo_offer(&typo, ckpt_value_key(map, i)->text.data);
    if (*typo.nearest && typo.distance <= 2)
        ckpt_plan_remark(plan, false, "'%s' is a new key, beside '%s'; did you mean that one?",
                         name, typo.nearest);
}

static ckpt_status add_to(const assignment *a, ckpt_node *owner, ckpt_value *map, const char *name)
{
    ckpt_doc *doc = a->plan->doc;
    ckpt_value *value;
    CKPT_TRY(read_value(&value, a, NULL, map == doc->info.metadata));
    remark_on_likeness(a->plan, map, name);
    ckpt_plan_put(a->plan, map, name, value);
    owner->edited = true;
    const char *path = ckpt_path_copy(doc, &(ckpt_path){.parent = owner->leaf.path, .part = name});
    if (path)
        ckpt_plan_tell_path(a->plan, path, "absent", ckpt_value_brief(value).text, false);
    return CKPT_OK;
}

/* The new key is what follows the last '/', or without one, the last '.'. */
static ckpt_status add(const assignment *a, const ckpt_outline *outline)
{
    ckpt_doc *doc = a->plan->doc;
    const char *last = strrchr(a->key, strchr(a->key, '/') ? '/' : '.');
    const char *name = last ? last + 1 : a->key,
               *start = ckpt_arena_copy(&doc->arena, a->key, last ? (size_t)(last - a->key) : 0);
    if (!start)
        return ckpt_doc_exhausted(doc, a->err);
    char wanted[CKPT_NAME_SIZE], path[CKPT_NAME_SIZE];
    ckpt_dotted_text(wanted, start);
    for (ckpt_node *node = outline->root; node && *name && !strpbrk(name, "*?[");
         node = node->next) {
        ckpt_value *owner = node->leaf.value,
                   *map = ckpt_value_is(owner, CKPT_OBJECT) ? ckpt_value_attributes(owner) : owner;
        if (ckpt_value_is(map, CKPT_MAP) && !node->in_model_config &&
            strcmp(wanted, ckpt_node_dotted_path(path, node)) == 0)
            return add_to(a, node, map, name);
    }
    if (*name && strcmp(wanted, CKPT_METADATA_STEP) == 0 &&
        doc->info.format == CKPT_FORMAT_SAFETENSORS && (doc->info.metadata = ckpt_map_new(doc)))
        return add_to(a, &(ckpt_node){.leaf.path = &(ckpt_path){.part = CKPT_METADATA_STEP}},
                      doc->info.metadata, name);
    return ckpt_fail_no_key(outline, a->key, a->err);
}

ckpt_status ckpt_plan_assign(ckpt_plan *plan, const char *key, const char *text, ckpt_error *err)
{
    assignment a = {plan, key, text, err, false};
    char wanted[CKPT_NAME_SIZE], path[CKPT_NAME_SIZE];
    ckpt_outline outline;
    CKPT_TRY(ckpt_plan_outline(&outline, plan, err));
    ckpt_dotted_text(wanted, key);
    bool found = false;
    for (ckpt_node *node = outline.root->next; node; node = node->next) {
        node->dropped = node->parent->dropped;
        if (node->dropped || !ckpt_node_container(node) ||
            !ckpt_key_matches(wanted, ckpt_node_dotted_path(path, node), false))
            continue;
        CKPT_TRY(replace(&a, node));
        found = node->dropped = true;
    }
    if (!found)
        CKPT_TRY(add(&a, &outline));
    ckpt_outline_tell_sharing(plan, &outline);
    if (a.sets_rate)
        ckpt_plan_remark(plan, false,
                         "a scheduler may put the old rate back at its next step; --lr changes "
                         "the schedule too");
    return ckpt_plan_commit(plan, err);
}
