/* Flax: a TrainState, a dict of variables, or a bare tree of parameters, at any depth. */
#include <string.h>

#include "core/walk.h"
#include "state/finder.h"
#include "util/text.h"

enum { MAX_NESTING = 64, MAX_NAME = 1024 };

typedef struct {
    ckpt_finder *finder;
    uint64_t steps_left; /* shared values could multiply without end */
    char name[MAX_NAME];
} search;

static bool is_train_state(const ckpt_value *value)
{
    return ckpt_value_is(ckpt_value_get(value, "params"), CKPT_MAP) &&
           ckpt_value_get(value, "opt_state");
}

/* Enters the arrays under their keys joined by dots. False if the tree holds anything else. */
static bool flatten(search *s, ckpt_value *flat, ckpt_value *tree, size_t size, int depth)
{
    ckpt_doc *doc = s->finder->doc;
    if (s->steps_left == 0 || depth > MAX_NESTING)
        return false;
    s->steps_left--;
    if (tree->kind == CKPT_TENSOR)
        return size > 0 && ckpt_map_add(doc, flat, ckpt_string_new(doc, s->name), tree);
    for (size_t i = 0; i < ckpt_value_count(tree); i++) {
        size_t start = size + (size > 0);
        s->name[size] = '.';
        size_t end =
            start + ckpt_path_format(s->name + start, MAX_NAME - start,
                                     &(ckpt_path){.key = ckpt_value_key(tree, i), .index = i});
        if (end + 8 > MAX_NAME || !flatten(s, flat, ckpt_value_item(tree, i), end, depth + 1))
            return false;
    }
    return ckpt_value_has_items(tree) || tree->kind == CKPT_NONE;
}

/* NULL unless it is a tree of one or more arrays. */
static ckpt_value *arrays_of(search *s, ckpt_value *tree)
{
    ckpt_value *flat = ckpt_value_has_items(tree) ? ckpt_map_new(s->finder->doc) : NULL;
    return flat && flatten(s, flat, tree, 0, 0) && flat->items.used > 0 ? flat : NULL;
}

static ckpt_role *claim_tree(search *s, ckpt_role_kind kind, ckpt_value *tree,
                             const ckpt_path *path)
{
    ckpt_value *tensors = arrays_of(s, tree);
    ckpt_role *role = tensors ? ckpt_role_add_at(s->finder, kind, tree, path) : NULL;
    if (role)
        role->tensors = tensors;
    return role;
}

/* With running statistics, the weights are the dict of variables that Module.apply takes. */
static ckpt_value *variables_of(search *s, const ckpt_value *state, ckpt_value *params)
{
    ckpt_value *statistics = ckpt_value_get(state, "batch_stats");
    if (ckpt_value_count(statistics) == 0 || ckpt_value_get(params, "params"))
        return params;
    ckpt_value *variables = ckpt_map_new(s->finder->doc);
    ckpt_value_set(s->finder->doc, variables, "params", params);
    ckpt_value_set(s->finder->doc, variables, "batch_stats", statistics);
    ckpt_mark_claimed(s->finder, params);
    ckpt_mark_claimed(s->finder, statistics);
    return variables;
}

/* Optax nests one state for each transformation. This gives the first that has the key. */
static const ckpt_value *state_with(search *s, const ckpt_value *state, const char *key, int depth)
{
    const ckpt_value *found = ckpt_value_get(state, key) ? state : NULL;
    for (size_t i = 0;
         !found && depth < MAX_NESTING && i < ckpt_value_count(state) && s->steps_left > 0; i++) {
        s->steps_left--;
        found = state_with(s, ckpt_value_item(state, i), key, depth + 1);
    }
    return found;
}

/* Its state is a tree for each slot, with no groups and no settings. */
static void claim_optimizer(search *s, ckpt_value *state, const ckpt_path *path)
{
    ckpt_doc *doc = s->finder->doc;
    ckpt_optimizer *optimizer = ckpt_arena_alloc(&doc->arena, 1, sizeof *optimizer);
    if (!optimizer)
        return;
    const ckpt_value *adam = state_with(s, state, "nu", 0),
                     *counted = state_with(s, state, "count", 0);
    int64_t step = CKPT_COUNTER(counted, "count");
    *optimizer = (ckpt_optimizer){
        .algorithm = ckpt_value_get(adam, "mu") ? "Optax, with two moments" : "Optax",
        .groups = ckpt_list_new(doc),
        .host_steps = step >= 0,
        .min_step = step,
        .max_step = step};
    ckpt_role_add_at(s->finder, CKPT_ROLE_OPTIMIZER, state, path)->optimizer = optimizer;
}

static void search_map(search *s, ckpt_value *map, const ckpt_path *path, int depth)
{
    /* flax.optim, until 0.6, called the parameters "target". */
    const char *weights =
        ckpt_value_get(map, "target") && ckpt_value_get(map, "state") ? "target" : "params";
    ckpt_value *params = ckpt_value_get(map, weights);
    bool holds_model = arrays_of(s, params) != NULL;
    for (size_t i = 0; map->kind == CKPT_MAP && i < ckpt_value_count(map) && s->steps_left > 0;
         i++) {
        s->steps_left--;
        ckpt_path step = {.parent = path, .key = ckpt_value_key(map, i), .index = i};
        ckpt_value *item = ckpt_value_item(map, i);
        const char *name = ckpt_path_name(&step);
        if (holds_model && strcmp(name, weights) == 0)
            claim_tree(s,
                       path && ckpt_name_says_average(ckpt_path_name(path)) ? CKPT_ROLE_EMA
                                                                            : CKPT_ROLE_WEIGHTS,
                       variables_of(s, map, item), &step);
        else if (holds_model && item->kind == CKPT_MAP && ckpt_name_says_average(name))
            claim_tree(s, CKPT_ROLE_EMA, variables_of(s, map, item), &step);
        else if (holds_model && item->kind >= CKPT_LIST &&
                 strcmp(name, *weights == 't' ? "state" : "opt_state") == 0)
            claim_optimizer(s, item, &step);
        else if (!holds_model && depth < MAX_NESTING)
            search_map(s, item, &step, depth + 1);
    }
    if (holds_model && s->finder->found->step < 0)
        s->finder->found->step = CKPT_COUNTER(map, "step");
}

/* Optax's state, or that of NNX's Optimizer, which keeps it beside a step. */
static bool is_optimizer_entry(const ckpt_value *map, size_t index)
{
    const ckpt_value *item = ckpt_value_item(map, index);
    return ckpt_value_has_items(item) &&
           (ckpt_value_equals(ckpt_value_key(map, index), "opt_state") ||
            ckpt_value_get(item, "opt_state"));
}

/* One tree of parameters; or several, beside an average or an optimizer. */
static void claim_bare_trees(search *s, ckpt_value *root)
{
    bool several = false;
    for (size_t i = 0; i < ckpt_value_count(root); i++)
        several |=
            is_optimizer_entry(root, i) ||
            ckpt_name_says_average(ckpt_path_name(&(ckpt_path){.key = ckpt_value_key(root, i)}));
    if (!several)
        claim_tree(s, CKPT_ROLE_WEIGHTS, root, NULL);
    for (size_t i = 0; several && i < ckpt_value_count(root); i++) {
        ckpt_path step = {.key = ckpt_value_key(root, i), .index = i};
        ckpt_value *item = ckpt_value_item(root, i), *model = ckpt_value_get(item, "model");
        const char *name = ckpt_path_name(&step);
        if (is_optimizer_entry(root, i)) {
            /* Up to Flax 0.10, the Optimizer holds the model too. */
            if (model && !ckpt_value_get(root, "model"))
                claim_tree(
                    s, CKPT_ROLE_WEIGHTS, model,
                    &(ckpt_path){.parent = &step, .key = ckpt_string_new(s->finder->doc, "model")});
            claim_optimizer(s, item, &step);
            if (s->finder->found->step < 0)
                s->finder->found->step = CKPT_COUNTER(item, "step");
        } else if (!ckpt_is_rng(item, name)) {
            claim_tree(s, ckpt_name_says_average(name) ? CKPT_ROLE_EMA : CKPT_ROLE_WEIGHTS, item,
                       &step);
        }
    }
}

/* PyTorch's state dicts in this container have dots in their names. */
static bool has_dotted_names(const ckpt_value *map, int depth)
{
    for (size_t i = 0; i < ckpt_value_count(map); i++) {
        const char *name = ckpt_value_string(ckpt_value_key(map, i));
        if ((name && strchr(name, '.')) ||
            (depth > 0 && has_dotted_names(ckpt_value_item(map, i), depth - 1)))
            return true;
    }
    return false;
}

static int bid(const ckpt_doc *doc)
{
    if (is_train_state(doc->root))
        return CKPT_BID_STRUCTURE;
    return doc->info.format == CKPT_FORMAT_MSGPACK && !has_dotted_names(doc->root, 1)
               ? CKPT_BID_FORMAT
               : 0;
}

static void read_roles(ckpt_finder *finder)
{
    ckpt_value *root = finder->doc->root;
    search s = {.finder = finder, .steps_left = 16 * (uint64_t)finder->doc->value_count};
    search_map(&s, root, NULL, 0);
    if (finder->found->count == 0)
        claim_bare_trees(&s, root);
}

const ckpt_layout ckpt_layout_flax = {"flax", "Flax", bid, read_roles};
