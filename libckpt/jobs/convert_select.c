/* Keeping only the weights, or only their average. */
#include <string.h>

#include "core/walk.h"
#include "jobs/convert.h"
#include "state/roles.h"
#include "util/error.h"
#include "util/text.h"

typedef enum { UNSEEN, UNWANTED, WANTED, HOLDS_WANTED } mark;

typedef struct {
    ckpt_converter *c;
    uint8_t *marks; /* by value id */
} selection;

/* The role's own dict, where that has more to give than its tensors and nothing of another role: a
 * state dict's module versions and extra state, or the nesting of a Flax tree. */
static bool is_usable_whole(const ckpt_converter *c, const ckpt_roles *roles, const ckpt_role *role)
{
    if (role->value->kind != CKPT_MAP)
        return false;
    if (ckpt_roles_follow(roles, &ckpt_layout_flax))
        return c->target.format == CKPT_FORMAT_MSGPACK;
    bool shared = false;
    for (const ckpt_role *other = roles->roles; other < roles->roles + roles->count && !shared;
         other++)
        shared = other != role && other->value == role->value;
    const char *first = ckpt_value_string(ckpt_value_key(role->tensors, 0));
    return !shared && ckpt_value_get(ckpt_value_attributes(role->value), "_metadata") && first &&
           (ckpt_map_slot(role->value, first) || strstr(first, "_packed_params"));
}

/* Once a whole training state has been flattened, nothing says which of its names are the model's.
 */
static ckpt_status check_holds_no_moments(const ckpt_converter *c, const ckpt_role *role)
{
    for (size_t i = 0; ckpt_value_key(role->tensors, i); i++) {
        const char *name = ckpt_value_string(ckpt_value_key(role->tensors, i));
        if (name && strstr(name, "state.") &&
            ckpt_name_matches(name, "?(*.)state.*.@(exp_avg|momentum_buffer|square_avg)"))
            return CKPT_FAIL(c->err, CKPT_MISMATCH, c->doc->info.path,
                             "its weights are mixed with optimizer state, such as %s; convert the "
                             "original, or choose with `ckpt edit --drop` and `--rename`",
                             name);
    }
    return CKPT_OK;
}

static ckpt_status state_dict_of(ckpt_value **out, ckpt_converter *c, const ckpt_roles *roles,
                                 const ckpt_role *role)
{
    CKPT_TRY(check_holds_no_moments(c, role));
    *out = role->tensors;
    if (role->kind == CKPT_ROLE_EMA)
        CKPT_TRY(ckpt_average_as_weights(out, c, roles, role));
    if (*out == role->tensors && *out != role->value && is_usable_whole(c, roles, role))
        *out = role->value;
    return CKPT_OK;
}

/* Several models stay apart, each under its path. */
static ckpt_value *key_for(ckpt_doc *doc, const ckpt_role *role)
{
    const char *path = *role->path ? role->path : ckpt_role_name(role->kind);
    char *name = ckpt_arena_copy(&doc->arena, path, strlen(path));
    return ckpt_text_new(doc, CKPT_STRING, name ? ckpt_path_use_dots(name) : NULL, strlen(path));
}

static ckpt_walk_step mark_wanted(void *marks, ckpt_value *value, const ckpt_path *path)
{
    (void)path;
    if (value->kind >= CKPT_LIST) /* scalars are shared by accident */
        ((uint8_t *)marks)[value->id] = WANTED;
    return CKPT_WALK_INTO;
}

static bool mark_holders(uint8_t *marks, const ckpt_value *value, int depth)
{
    if (value && marks[value->id] == UNSEEN && depth < CKPT_MAX_DEPTH) {
        marks[value->id] = UNWANTED;
        bool holds = mark_holders(marks, value->kind == CKPT_OBJECT ? value->recipe->state : NULL,
                                  depth + 1);
        for (size_t i = 0; i < ckpt_value_count(value); i++)
            holds |= mark_holders(marks, ckpt_value_item(value, i), depth + 1);
        marks[value->id] = holds ? HOLDS_WANTED : UNWANTED;
    }
    return value && marks[value->id] >= WANTED;
}

/* Names the largest parts of which nothing is kept. */
static ckpt_walk_step tell_dropped(void *context, ckpt_value *value, const ckpt_path *path)
{
    selection *s = context;
    mark found = s->marks[value->id];
    if (found == HOLDS_WANTED && value->kind == CKPT_OBJECT)
        ckpt_convert_tell(s->c, path, ckpt_value_class(value),
                          "only the tensors that were asked for", true);
    else if (found < WANTED)
        ckpt_convert_drop(s->c, path, value);
    return found == HOLDS_WANTED && value->kind != CKPT_OBJECT ? CKPT_WALK_INTO : CKPT_WALK_PAST;
}

static ckpt_status replace_root(ckpt_converter *c, ckpt_value *root)
{
    ckpt_doc *doc = c->doc;
    selection s = {c, ckpt_arena_alloc(&doc->arena, doc->value_count, 1)};
    CKPT_TRY(ckpt_doc_check_whole(doc, c->err));
    CKPT_TRY(ckpt_walk(doc, root, CKPT_WALK_ONCE, mark_wanted, s.marks, c->err));
    mark_holders(s.marks, doc->root, 0);
    if (root != doc->root)
        CKPT_TRY(ckpt_walk(doc, doc->root, CKPT_WALK_ONCE, tell_dropped, &s, c->err));
    ckpt_plan_set(c->plan, &doc->root, root);
    return ckpt_plan_commit(c->plan, c->err);
}

ckpt_status ckpt_convert_select(ckpt_converter *c)
{
    const ckpt_roles *roles;
    CKPT_TRY(ckpt_plan_roles(&roles, c->plan, c->err));
    ckpt_value *models = ckpt_map_new(c->doc), *state_dict = NULL;
    const ckpt_role *last = NULL;
    for (const ckpt_role *role = roles->roles; role < roles->roles + roles->count; role++) {
        if (role->kind != c->role)
            continue;
        CKPT_TRY(state_dict_of(&state_dict, c, roles, role));
        ckpt_map_add(c->doc, models, key_for(c->doc, role), state_dict);
        last = role;
    }
    CKPT_TRY(ckpt_doc_check_whole(c->doc, c->err));
    if (!last)
        return CKPT_FAIL(c->err, CKPT_MISMATCH, c->doc->info.path,
                         "no %s found in it; `ckpt inspect` shows what it holds",
                         c->role == CKPT_ROLE_EMA ? "EMA was" : "weights were");
    size_t count = ckpt_value_count(models);
    if (count > 1)
        ckpt_plan_remark(c->plan, false, "it has %zu models, so each is kept under its own path%s",
                         count,
                         c->doc->info.format == CKPT_FORMAT_FILES
                             ? "; for one save of a run, name its file, as `ckpt latest` prints it"
                             : "");
    else if (*last->path || last->remark)
        ckpt_plan_remark(c->plan, false, "%s from %s%s%s%s",
                         c->role == CKPT_ROLE_EMA ? "the EMA comes" : "the weights come",
                         *last->path ? last->path : "the top level", last->remark ? " (" : "",
                         last->remark ? last->remark : "", last->remark ? ")" : "");
    return replace_root(c, count > 1 ? models : state_dict);
}
