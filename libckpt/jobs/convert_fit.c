/* Rebuilding a checkpoint from what a format of plain arrays can hold. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "core/walk.h"
#include "formats/numpy/numpy.h"
#include "jobs/convert.h"
#include "state/roles.h"
#include "util/error.h"
#include "util/text.h"

enum { MAX_NAME = 4000 };
/* Shared values are written once for each place, and could multiply without end. */
enum { EXPANSION_ALLOWANCE = 96 << 20, EXPANSION_GROWTH = 16 };
enum { OPEN = 1, SEARCHED = 2, HAS_ARRAYS = 4 };

typedef struct {
    ckpt_converter *c;
    const ckpt_format_type *format;
    ckpt_doc *doc;
    uint8_t *marks; /* by value id */
    uint32_t mark_count;
    uint8_t spare_mark; /* for the state dicts of modules, which are newer */
    int depth;
    ckpt_value *flat; /* NULL when building a tree */
    ckpt_table names;
    ckpt_views views;
    bool has_devices, has_nesting;
    size_t refused;
    ckpt_line refusals;
    char name[MAX_NAME], refusal_text[500];
} fitter;

/* `out` gets the value for a tree, or NULL. `size` is that of the flat name so far. */
static ckpt_status fit(ckpt_value **out, fitter *f, ckpt_value *value, const ckpt_path *path,
                       size_t size);

static uint8_t *mark_of(fitter *f, const ckpt_value *value)
{
    f->spare_mark = 0;
    return value->id < f->mark_count ? &f->marks[value->id] : &f->spare_mark;
}

/* What is worth keeping of an object that the target cannot hold, or NULL. */
static ckpt_value *contents_of(fitter *f, ckpt_value *object)
{
    if (object->kind != CKPT_OBJECT)
        return NULL;
    if (ckpt_is_module(object))
        return ckpt_weights_flatten(f->doc, object);
    return ckpt_npy_objects(object) ? ckpt_npy_objects(object) : ckpt_value_attributes(object);
}

static bool is_container(const ckpt_value *value)
{
    return ckpt_value_has_items(value) && value->kind != CKPT_SET;
}

static bool has_arrays(fitter *f, ckpt_value *value, int depth)
{
    if (!value || value->kind == CKPT_TENSOR || f->c->holds(value) || ckpt_npy_odd_numbers(value) ||
        depth > CKPT_MAX_DEPTH)
        return value != NULL;
    if (!(*mark_of(f, value) & SEARCHED)) {
        *mark_of(f, value) |= SEARCHED;
        bool found = has_arrays(f, contents_of(f, value), depth + 1);
        for (size_t i = 0; !found && is_container(value) && i < ckpt_value_count(value); i++)
            found = has_arrays(f, ckpt_value_item(value, i), depth + 1);
        *mark_of(f, value) |= found ? HAS_ARRAYS : 0;
        return found;
    }
    return *mark_of(f, value) & HAS_ARRAYS;
}

static void refuse(fitter *f, const ckpt_value *array, const ckpt_path *path)
{
    char name[200];
    ckpt_path_format(name, sizeof name, path);
    const ckpt_tensor *tensor = ckpt_value_tensor(array);
    const char *what = !tensor                                 ? ckpt_npy_odd_numbers(array)
                       : tensor->form == CKPT_TENSOR_QUANTIZED ? "quantized"
                       : tensor->form == CKPT_TENSOR_NESTED    ? "nested"
                       : tensor->form == CKPT_TENSOR_WRAPPER   ? "a subclass"
                                                               : ckpt_dtype_name(tensor->dtype);
    ckpt_line_print(&f->refusals, "%s%s (%s)", f->refused++ ? ", " : "",
                    path ? name : "the only one", what);
}

/* `name` is its flat one, if it has one. Returns whether the tensor is to be written. */
static bool settle_tie(fitter *f, const ckpt_tensor *tensor, const ckpt_path *path,
                       const char *name)
{
    ckpt_doc *doc = f->doc;
    void **first = tensor->count > 0 ? ckpt_view_slot(&f->views, tensor) : NULL;
    if (first && !*first) {
        *first = (void *)(name ? name : ckpt_path_copy(doc, path));
        return true;
    }
    if (!first)
        return true;
    ckpt_convert_tell(f->c, path, ckpt_arena_print(&doc->arena, "tied to %s", (const char *)*first),
                      f->c->drops_tied ? "named in the metadata" : "a copy", false);
    if (f->c->drops_tied)
        ckpt_map_add(doc, doc->info.metadata, ckpt_string_new(doc, f->name),
                     ckpt_string_new(doc, *first));
    return !f->c->drops_tied;
}

/* Tells what a tensor loses outside PyTorch's format. Returns whether it is to be written. */
static bool settle_tensor(fitter *f, const ckpt_tensor *tensor, const ckpt_path *path,
                          const char *name)
{
    if (!f->format->bare_arrays)
        return true;
    f->has_devices |= strcmp(ckpt_tensor_device(tensor), "cpu") != 0;
    if (tensor->form == CKPT_TENSOR_SPARSE)
        ckpt_convert_tell(f->c, path, "sparse", "dense", false);
    if (tensor->attributes)
        ckpt_convert_tell(f->c, path, "its Python attributes", "dropped", true);
    return settle_tie(f, tensor, path, name);
}

/* The flat name as a key. An entry at the top level has that one already. */
static ckpt_value *flat_key(fitter *f, const ckpt_path *path, size_t size)
{
    if (!path)
        size = (size_t)(stpcpy(f->name, "tensor") - f->name);
    f->name[size] = '\0';
    if (path && ckpt_value_equals(path->key, f->name) && !path->key->variant && !path->key->recipe)
        return (ckpt_value *)path->key;
    return ckpt_string_new(f->doc, f->name);
}

static ckpt_status keep(ckpt_value **out, fitter *f, ckpt_value *value, const ckpt_path *path,
                        size_t size)
{
    ckpt_value *key = f->flat ? flat_key(f, path, size) : NULL;
    const char *name = key ? key->text.data : NULL;
    if (value->kind == CKPT_TENSOR && !settle_tensor(f, value->tensor, path, name))
        return CKPT_OK;
    *out = value;
    if (!key)
        return CKPT_OK;
    void **known = ckpt_table_at(&f->names, name, key->text.size);
    if (known && *known)
        return CKPT_FAIL(f->c->err, CKPT_MISMATCH, f->doc->info.path,
                         "two of its tensors would both be named %s; rename one with `ckpt edit`, "
                         "or write a PyTorch file",
                         name);
    if (known)
        *known = value;
    f->has_nesting |= path && path->parent;
    ckpt_map_add(f->doc, f->flat, key, value);
    return CKPT_OK;
}

/* Adds a step to the flat name. */
static ckpt_status extend_name(size_t *size, fitter *f, const ckpt_path *step)
{
    const char *text = ckpt_value_string(step->key), *dot = step->parent ? "." : "";
    size_t room = MAX_NAME - *size;
    *size += (size_t)(text ? snprintf(f->name + *size, room, "%s%s", dot, text)
                           : snprintf(f->name + *size, room, "%s%" PRId64, dot,
                                      step->key ? step->key->integer : (int64_t)step->index));
    if (*size >= MAX_NAME)
        return CKPT_FAIL(f->c->err, CKPT_LIMIT, f->doc->info.path,
                         "a tensor's name would pass %d bytes; write a PyTorch file instead",
                         MAX_NAME);
    return CKPT_OK;
}

static void tell_class(fitter *f, const ckpt_value *container, const ckpt_path *path)
{
    const char *class = ckpt_value_class(container);
    const ckpt_value *attributes = ckpt_value_attributes(container);
    for (size_t i = 0; i < ckpt_value_count(attributes); i++)
        ckpt_convert_drop(f->c, &(ckpt_path){.parent = path, .key = ckpt_value_key(attributes, i)},
                          ckpt_value_item(attributes, i));
    if (class && !f->flat && strcmp(class, "collections.OrderedDict") != 0)
        ckpt_convert_tell(f->c, path, class, container->kind == CKPT_MAP ? "a dict" : "a list",
                          true);
}

/* In a tree, None takes the place of a list's dropped item, so that the others keep theirs. */
static ckpt_status fit_items(ckpt_value **out, fitter *f, ckpt_value *container,
                             const ckpt_path *path, size_t size)
{
    tell_class(f, container, path);
    if (!f->flat && (*out = ckpt_value_new(f->doc, container->kind)))
        (*out)->variant = container->variant;
    for (size_t i = 0; i < ckpt_value_count(container); i++) {
        ckpt_value *key = ckpt_value_key(container, i), *item = ckpt_value_item(container, i),
                   *kept;
        ckpt_path step = {.parent = path, .key = key, .index = i};
        size_t longer = size;
        if (key && key->kind != CKPT_INT && !ckpt_is_clean_string(key)) {
            ckpt_convert_tell(f->c, &step, "a key that is not text or an integer", "dropped", true);
            continue;
        }
        if (f->flat && has_arrays(f, item, 0))
            CKPT_TRY(extend_name(&longer, f, &step));
        CKPT_TRY(fit(&kept, f, item, &step, longer));
        if (key)
            ckpt_map_add(f->doc, *out, key, kept);
        else if (*out)
            ckpt_value_extend(f->doc, *out, (ckpt_value *[]){kept ? kept : ckpt_none_new(f->doc)},
                              1);
    }
    return CKPT_OK;
}

static ckpt_status fit_unopened(ckpt_value **out, fitter *f, ckpt_value *value,
                                const ckpt_path *path, size_t size)
{
    bool wanted = !f->flat || has_arrays(f, value, 0);
    if (wanted && is_container(value))
        return fit_items(out, f, value, path, size);
    if (f->c->holds(value))
        return keep(out, f, value, path, size);
    ckpt_value *contents = wanted ? contents_of(f, value) : NULL;
    if (contents) {
        ckpt_convert_tell(f->c, path, ckpt_value_class(value),
                          ckpt_is_module(value) ? "its state dict" : "what it holds", true);
        return fit(out, f, contents, path, size);
    }
    if (value->kind == CKPT_TENSOR ? value->tensor->form != CKPT_TENSOR_META
                                   : ckpt_npy_odd_numbers(value) != NULL)
        refuse(f, value, path);
    else
        ckpt_convert_drop(f->c, path, value);
    return CKPT_OK;
}

static ckpt_status fit(ckpt_value **out, fitter *f, ckpt_value *value, const ckpt_path *path,
                       size_t size)
{
    *out = NULL;
    CKPT_TRY(ckpt_doc_check_whole(f->doc, f->c->err));
    if (*mark_of(f, value) & OPEN) {
        ckpt_convert_tell(f->c, path, "a reference to what contains it", "dropped", true);
        return CKPT_OK;
    }
    if (++f->depth > CKPT_MAX_DEPTH)
        return CKPT_FAIL(f->c->err, CKPT_LIMIT, f->doc->info.path,
                         "its values nest more than %d deep; do not load it", CKPT_MAX_DEPTH);
    *mark_of(f, value) |= OPEN;
    CKPT_TRY(fit_unopened(out, f, value, path, size));
    *mark_of(f, value) &= ~OPEN;
    f->depth--;
    return CKPT_OK;
}

static ckpt_status check_result(const fitter *f, const ckpt_value *root)
{
    const char *path = f->doc->info.path, *format = f->format->name;
    size_t count = ckpt_value_count(f->flat);
    if (f->refused > 0)
        return CKPT_FAIL(f->c->err, CKPT_UNSUPPORTED, path,
                         "%s cannot hold %zu of its tensors: %s; write a PyTorch file, or drop "
                         "them with `ckpt edit`",
                         format, f->refused, f->refusal_text);
    if (f->flat ? count == 0 : !ckpt_value_tensor(root) && ckpt_value_count(root) == 0)
        return CKPT_FAIL(
            f->c->err, CKPT_UNSUPPORTED, path,
            "it has no tensors that %s can hold; `ckpt inspect --tree` shows what it has", format);
    if (f->format->root == CKPT_ROOT_ARRAY && count > 1)
        return CKPT_FAIL(f->c->err, CKPT_UNSUPPORTED, path,
                         "it has %zu tensors, and %s holds one; write .npz instead", count, format);
    return CKPT_OK;
}

static ckpt_walk_step enter(void *context, ckpt_value *value, const ckpt_path *path)
{
    (void)context, (void)value, (void)path;
    return CKPT_WALK_INTO;
}

ckpt_status ckpt_convert_fit(ckpt_converter *c)
{
    ckpt_doc *doc = c->doc;
    ckpt_arena *arena = &doc->arena;
    CKPT_TRY(ckpt_doc_walk(doc, enter, NULL, c->err)); /* which refuses too many paths quickly */
    fitter f = {.c = c,
                .format = ckpt_format_of(c->target.format),
                .doc = doc,
                .marks = ckpt_arena_alloc(arena, doc->value_count, 1),
                .mark_count = doc->value_count,
                .names = {.arena = arena},
                .views.others.arena = arena};
    f.refusals = ckpt_line_start(f.refusal_text, sizeof f.refusal_text);
    /* A format that holds everything is fitted only for its shards, which are flat. */
    f.flat = f.format->root == CKPT_ROOT_TREE && f.format->holds ? NULL : ckpt_map_new(doc);
    ckpt_value *root;
    arena->limit = EXPANSION_ALLOWANCE + EXPANSION_GROWTH * arena->reserved;
    ckpt_status status = fit(&root, &f, doc->root, NULL, 0);
    arena->limit = 0;
    ckpt_table_clear(&f.names);
    ckpt_views_clear(&f.views);
    CKPT_TRY(status);
    CKPT_TRY(ckpt_doc_check_whole(doc, c->err));
    CKPT_TRY(check_result(&f, root));
    if (f.has_devices)
        ckpt_plan_tell_path(c->plan, CKPT_WHOLE_FILE, "device tags", "dropped", true);
    if (f.format->root == CKPT_ROOT_ARRAY)
        root = ckpt_value_item(f.flat, 0);
    else if (f.flat)
        root = f.flat;
    if (f.has_nesting && root == f.flat)
        ckpt_plan_remark(c->plan, false, "nested keys are joined by dots%s",
                         c->selects ? "" : "; for a file that a model loads, add --only weights");
    ckpt_plan_set(c->plan, &doc->root, root);
    return ckpt_plan_commit(c->plan, c->err);
}
