/* Depth-first traversal of the value graph, bounded in depth and in steps. */
#include "core/walk.h"

#include <stdlib.h>
#include <string.h>

#include "core/doc.h"
#include "util/error.h"

enum { SEEN = 1, OPEN = 2, SEEN_AS_STATE = 4, REPEATED_STEPS = 1 << 17 };
enum { LOOK_AHEAD = 12, TENSOR_DISTANCE = 64 };

/* Visitors keep nodes, print paths and search text, so a visit can count as several steps. */
enum { REVISIT_STEPS = 8, LEVEL_SIZE = 8, PATH_BYTES_A_STEP = 64, TEXT_BYTES_A_STEP = 256 };
/* A file with real weights may take memory in proportion, however small its structure is. */
enum { FILE_BYTES_A_STEP = 4 };

typedef struct {
    ckpt_visitor visit;
    void *context;
    unsigned flags;
    uint8_t *marks; /* by value id */
    uint64_t steps_left, path_size;
    bool revisiting; /* the walk is inside a value that it has been through before */
    int depth;
    const char *refusal;   /* the limit that was passed */
    uint64_t repeats_left; /* steps that may still be spent on shared values below objects */
    bool repeating;
} walker;

/* Each returns false to end the walk. */
static bool walk_value(walker *w, ckpt_value *value, const ckpt_path *path);

static bool walk_part(walker *w, ckpt_value *value, const ckpt_path *parent, const char *part)
{
    ckpt_path path = {.parent = parent, .part = part};
    return !value || walk_value(w, value, &path);
}

static bool may_hold_tensors(const ckpt_value *value)
{
    return value->kind >= CKPT_LIST && value->kind != CKPT_GLOBAL;
}

/* Where the items of a small map are, such as the state of one parameter; else NULL. */
static ckpt_value *const *few_entries(const ckpt_value *value)
{
    return value->kind == CKPT_MAP && value->items.used <= 16 ? value->items.slots : NULL;
}

/* Walks wait for memory more than they compute. So each level of what lies ahead is asked for a few
 * items after the level that points to it. A tensor is made right after its value. */
static void prefetch(const ckpt_value *container, size_t at)
{
    size_t step = container->kind == CKPT_MAP ? 2 : 1;
    ckpt_value *const *item = container->items.slots + at * step + step - 1;
    __builtin_prefetch(item[LOOK_AHEAD * step]);
    __builtin_prefetch((const char *)item[LOOK_AHEAD * step] + TENSOR_DISTANCE);
    __builtin_prefetch(item[LOOK_AHEAD * step + 1 - step]);
    __builtin_prefetch(few_entries(item[LOOK_AHEAD * 2 / 3 * step]));
    const ckpt_value *near = item[LOOK_AHEAD / 3 * step];
    for (size_t i = 1; few_entries(near) && i < near->items.used; i += 2) {
        __builtin_prefetch(near->items.slots[i]);
        __builtin_prefetch((const char *)near->items.slots[i] + TENSOR_DISTANCE);
    }
}

static bool walk_items(walker *w, const ckpt_value *container, const ckpt_path *parent, bool plain)
{
    for (size_t i = 0, count = ckpt_value_count(container); i < count; i++) {
        if (i + LOOK_AHEAD < count)
            prefetch(container, i);
        ckpt_value *key = ckpt_value_key(container, i);
        bool plain_step =
            key ? key->kind == CKPT_STRING || key->kind == CKPT_INT : container->kind != CKPT_SET;
        ckpt_path path = {.parent = parent, .key = key, .index = i, .plain = plain && plain_step};
        if (key && may_hold_tensors(key) && !walk_part(w, key, &path, "(key)"))
            return false;
        if (!walk_value(w, ckpt_value_item(container, i), &path))
            return false;
    }
    return true;
}

/* Attributes hang directly below their object, as they do in Python. */
static bool walk_state(walker *w, ckpt_value *state, const ckpt_path *path)
{
    if (!ckpt_value_is(state, CKPT_MAP) || state->recipe)
        return walk_part(w, state, path, "(state)");
    bool was_revisiting = w->revisiting;
    w->revisiting |= (w->marks[state->id] & SEEN_AS_STATE) != 0;
    w->marks[state->id] |= SEEN_AS_STATE;
    bool going = walk_items(w, state, path, false);
    w->revisiting = was_revisiting;
    return going;
}

static bool walk_tensor(walker *w, const ckpt_tensor *tensor, const ckpt_path *path)
{
    if ((w->flags & CKPT_WALK_PARTS) && tensor->extras &&
        !walk_part(w, tensor->extras->parts, path, "(parts)"))
        return false;
    return walk_state(w, tensor->attributes, path);
}

static bool walk_children(walker *w, ckpt_value *value, const ckpt_path *path)
{
    if (value->kind == CKPT_TENSOR && !(w->flags & CKPT_WALK_RECIPES))
        return walk_tensor(w, value->tensor, path);
    if (!walk_items(w, value, path, !path || path->plain))
        return false;
    const ckpt_recipe *recipe = value->recipe;
    if (!recipe)
        return true;
    return (recipe->callable->kind == CKPT_GLOBAL ||
            walk_part(w, recipe->callable, path, "(callable)")) &&
           (ckpt_value_count(recipe->args) == 0 || walk_part(w, recipe->args, path, "(args)")) &&
           walk_part(w, recipe->keywords, path, "(keywords)") && walk_state(w, recipe->state, path);
}

static bool is_bare_tensor(const walker *w, const ckpt_value *value)
{
    return value->kind == CKPT_TENSOR && !(w->flags & CKPT_WALK_RECIPES) &&
           !value->tensor->attributes && !value->tensor->extras;
}

/* Short tuples of scalars are shared by accident, so they count as scalars do. */
static bool is_constant(const ckpt_value *value)
{
    bool constant = value->kind == CKPT_TUPLE && value->items.used <= 4;
    for (size_t i = 0; constant && i < value->items.used; i++)
        constant = !may_hold_tensors(value->items.slots[i]);
    return constant;
}

/* Objects can refer to each other in ever more ways, so a repeat stops at the next object. */
static bool may_repeat(const walker *w, const ckpt_value *value)
{
    return w->repeats_left > 0 && !(w->repeating && value->kind == CKPT_OBJECT);
}

static uint64_t text_size(const ckpt_value *value)
{
    if (!value || value->kind < CKPT_BIGINT || value->kind == CKPT_FLOAT)
        return 0;
    if (value->kind <= CKPT_BYTES)
        return value->text.size;
    /* An object is known by the name of its class. */
    value = value->kind == CKPT_OBJECT ? value->recipe->callable : value;
    return value->kind == CKPT_GLOBAL ? strlen(value->global->name) : 0;
}

static bool take_steps(walker *w, const ckpt_value *value, uint64_t path_size, bool is_entry)
{
    uint64_t steps = 1 + text_size(value) / TEXT_BYTES_A_STEP;
    if (is_entry || may_hold_tensors(value))
        steps += path_size / PATH_BYTES_A_STEP;
    if (w->revisiting &&
        (may_hold_tensors(value) || (is_entry && (w->flags & CKPT_WALK_KEEPS_ENTRIES))))
        steps += REVISIT_STEPS;
    if (!__builtin_sub_overflow(w->steps_left, steps, &w->steps_left))
        return true;
    w->refusal = "its shared values expand to far more paths than any real checkpoint has";
    return false;
}

static bool walk_value(walker *w, ckpt_value *value, const ckpt_path *path)
{
    w->repeats_left -= w->repeating && w->repeats_left > 0;
    const ckpt_value *key = path ? path->key : NULL;
    uint64_t outer_size = w->path_size, path_size = outer_size + LEVEL_SIZE + text_size(key);
    if (!take_steps(w, value, path_size, key != NULL))
        return false;
    if (!may_hold_tensors(value))
        return w->visit(w->context, value, path) != CKPT_WALK_STOP;

    uint8_t *mark = &w->marks[value->id];
    bool repeats = path && path->plain && !(w->flags & CKPT_WALK_ONCE);
    bool extra = (*mark & SEEN) && !repeats && !is_constant(value), was_repeating = w->repeating;
    if ((*mark & OPEN) || (extra && !may_repeat(w, value)))
        return true;
    bool was_revisiting = w->revisiting, seen = *mark & SEEN;
    *mark |= SEEN;
    ckpt_walk_step step = w->visit(w->context, value, path);
    if (step != CKPT_WALK_INTO)
        return step == CKPT_WALK_PAST;
    if (is_bare_tensor(w, value))
        return true;
    if (w->depth == CKPT_MAX_DEPTH) {
        w->refusal = "its values nest more than 2000 deep";
        return false;
    }
    w->depth++;
    *mark |= OPEN;
    w->repeating |= extra;
    w->revisiting |= seen;
    w->path_size = path_size;
    bool going = walk_children(w, value, path);
    w->path_size = outer_size;
    w->revisiting = was_revisiting;
    w->repeating = was_repeating;
    *mark = SEEN;
    w->depth--;
    return going;
}

ckpt_status ckpt_walk(ckpt_doc *doc, ckpt_value *start, unsigned flags, ckpt_visitor visit,
                      void *context, ckpt_error *err)
{
    if (!start)
        return CKPT_OK;
    /* An item takes 8 bytes or more, so this allows everything to be shared several times over. */
    walker w = {.visit = visit,
                .context = context,
                .flags = flags,
                .marks = calloc(doc->value_count, 1),
                .steps_left = (1 << 20) +
                              REPEATED_STEPS * REVISIT_STEPS * !!(flags & CKPT_WALK_REPEATS) +
                              doc->arena.reserved - doc->arena.usual.room +
                              doc->info.file_size / FILE_BYTES_A_STEP,
                .repeats_left = flags & CKPT_WALK_REPEATS ? REPEATED_STEPS : 0};
    if (!w.marks)
        return CKPT_FAIL_MEMORY(err, doc->info.path);
    if (walk_value(&w, start, NULL) && start == doc->root &&
        ckpt_value_count(doc->info.constants) > 0)
        walk_part(&w, doc->info.constants, NULL, "(constants)");
    free(w.marks);
    if (w.refusal)
        return CKPT_FAIL(err, CKPT_LIMIT, doc->info.path, "%s; do not load it", w.refusal);
    return CKPT_OK;
}

ckpt_status ckpt_doc_walk(ckpt_doc *doc, ckpt_visitor visit, void *context, ckpt_error *err)
{
    return ckpt_walk(doc, doc->root, 0, visit, context, err);
}

const char *ckpt_path_name(const ckpt_path *path)
{
    const char *name = path ? ckpt_value_string(path->key) : NULL;
    return name ? name : "";
}

const char *ckpt_path_copy(ckpt_doc *doc, const ckpt_path *path)
{
    char text[1024];
    return ckpt_arena_copy(&doc->arena, text, ckpt_path_format(text, sizeof text, path));
}
