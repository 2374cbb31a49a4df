/* Classes that another Python, NumPy or operating system knows by another name. */
#include <string.h>

#include "core/dtype.h"
#include "core/walk.h"
#include "rules/checker.h"
#include "util/bytes.h"
#include "util/text.h"

static void rename_global(ckpt_checker *c, ckpt_value *global, const char *module,
                          const char *attribute)
{
    ckpt_value *renamed = ckpt_global_new(c->doc, module, attribute);
    if (!renamed)
        return;
    ckpt_plan_tell(c->plan, CKPT_IN_FILE, global->global->name, renamed->global->name, false);
    ckpt_plan_become(c->plan, global, renamed);
}

static const char *attribute_of(const ckpt_value *global)
{
    return global->global->name + global->global->module_size + 1;
}

/* Once the data has been made plain, its old globals are no longer used. */
static bool is_moot(const ckpt_checker *c)
{
    return c->mode == CKPT_MIGRATING && ckpt_runtime_has(&c->runtime, CKPT_WEIGHTS_ONLY_DEFAULT) &&
           c->options.check.allowed_count == 0 && !ckpt_is_ignored(c, &ckpt_rule_weights_only);
}

/* NumPy 2.3 added an order of axes to _frombuffer. Row-major bytes need none. */
static ckpt_walk_step unpermute(void *context, ckpt_value *value, const ckpt_path *path)
{
    (void)path;
    ckpt_checker *c = context;
    const ckpt_tensor *array = ckpt_value_tensor(value);
    if (!array || array->form != CKPT_TENSOR_NUMPY ||
        !ckpt_name_ends(ckpt_value_class(value), "._frombuffer") ||
        ckpt_value_count(value->recipe->args) < 5)
        return CKPT_WALK_INTO;
    size_t size = array->count * ckpt_dtype_size(array->dtype);
    char *bytes = ckpt_arena_alloc(&c->doc->arena, size + 1, 1);
    ckpt_value *args = ckpt_tuple_new(c->doc),
               *shape = ckpt_tuple_of_integers(c->doc, array->shape, array->rank),
               *buffer = ckpt_text_new(c->doc, CKPT_BYTES, bytes, size);
    if (!buffer || ckpt_tensor_read(bytes, array->dtype, value, 0, array->count, c->err) != CKPT_OK)
        return CKPT_WALK_STOP;
    if (array->storage->big_endian)
        ckpt_swap_bytes(bytes, size, array->storage->number_size);
    buffer->variant = true;
    ckpt_value *parts[] = {buffer, ckpt_value_item(value->recipe->args, 1), shape,
                           ckpt_string_new(c->doc, "C")};
    for (size_t i = 0; i < CKPT_COUNT_OF(parts); i++)
        ckpt_value_append(c->doc, args, parts[i]);
    ckpt_plan_set(c->plan, &value->recipe->args, args);
    ckpt_plan_tell(c->plan, ckpt_at(value, NULL), "an array with permuted axes", "row-major",
                   false);
    return CKPT_WALK_PAST;
}

static int numpy_severity(const ckpt_runtime *runtime, const char *name)
{
    if (ckpt_runtime_has(runtime, CKPT_ALWAYS_READS_NUMPY_2))
        return CKPT_IRRELEVANT;
    /* NumPy 1.26 knows some of the new modules, but does not exist for the oldest releases. */
    bool hopeless = ckpt_runtime_lacks(runtime, CKPT_TENSOR_STATE) ||
                    (runtime->torch && !ckpt_name_starts(name, "numpy._core.multiarray."));
    return hopeless ? CKPT_ERROR : CKPT_WARNING;
}

static ckpt_status detect_numpy(ckpt_checker *c)
{
    bool renamed = false;
    for (size_t i = 0; i < ckpt_value_count(c->doc->globals) && !is_moot(c); i++) {
        ckpt_value *global = ckpt_value_item(c->doc->globals, i);
        const char *name = global->kind == CKPT_GLOBAL ? global->global->name : "";
        if (!ckpt_name_starts(name, "numpy._core.") ||
            global->global->module_size < strlen("numpy._core") ||
            !ckpt_found(c,
                        CKPT_ISSUE(numpy_severity(&c->runtime, name), CKPT_FIX_EXACT,
                                   c->runtime.torch != 0),
                        ckpt_at(global, NULL),
                        "NumPy 2 wrote it, and NumPy 1 lacks its modules, or in 1.26 some of them"))
            continue;
        const char *module = ckpt_arena_print(
            &c->doc->arena, "numpy.%.*s", (int)(global->global->module_size - strlen("numpy._")),
            name + strlen("numpy._"));
        rename_global(c, global, module ? module : "", attribute_of(global));
        renamed = true;
    }
    return renamed ? ckpt_walk(c->doc, c->doc->root, CKPT_WALK_ONCE, unpermute, c, c->err)
                   : CKPT_OK;
}

static ckpt_status detect_paths(ckpt_checker *c)
{
    const ckpt_runtime *runtime = &c->runtime;
    for (size_t i = 0; i < ckpt_value_count(c->doc->globals) && !is_moot(c); i++) {
        ckpt_value *global = ckpt_value_item(c->doc->globals, i);
        if (global->kind != CKPT_GLOBAL || !ckpt_name_starts(global->global->name, "pathlib."))
            continue;
        ckpt_place place = ckpt_at(global, NULL);
        bool windows = strcmp(attribute_of(global), "WindowsPath") == 0, wanted = false;
        if (windows)
            wanted = ckpt_found(
                c, CKPT_ISSUE(runtime->given ? CKPT_ERROR : CKPT_WARNING, CKPT_FIX_EXACT), place,
                "a WindowsPath can be unpickled only on Windows");
        else if (ckpt_name_starts(global->global->name, "pathlib._local."))
            wanted = ckpt_found(
                c,
                CKPT_ISSUE(ckpt_runtime_lacks(runtime, CKPT_RUNS_ON_PYTHON_313) ? CKPT_ERROR
                                                                                : CKPT_WARNING,
                           CKPT_FIX_EXACT, runtime->torch != 0),
                place, "Python 3.13 wrote it, and earlier Pythons have no module pathlib._local");
        if (wanted)
            rename_global(c, global, "pathlib", windows ? "PureWindowsPath" : attribute_of(global));
    }
    return CKPT_OK;
}

const ckpt_rule ckpt_rule_numpy_version = {
    {"numpy-version", "It names NumPy 2's modules", "NumPy 1 and 2 both know the old names.",
     CKPT_SYMPTOMS("No module named 'numpy._core")},
    detect_numpy,
    CKPT_WILL_NOT_LOAD,
    .mends = true,
    .portability = true,
};

const ckpt_rule ckpt_rule_path_class = {
    {"path-class", "It holds a path that only one operating system or Python can build",
     "Save paths as strings.",
     CKPT_SYMPTOMS("cannot instantiate 'WindowsPath'", "cannot instantiate 'PosixPath'",
                   "pathlib._local")},
    detect_paths,
    CKPT_WILL_NOT_LOAD,
    .mends = true,
    .portability = true,
};
