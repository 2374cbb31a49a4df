/* Classes that another Python, NumPy or operating system knows by another name. */
#include <string.h>

#include "core/text.h"
#include "rules/checker.h"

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
           c->options.check.allowed_count == 0;
}

static ckpt_status detect_numpy(ckpt_checker *c)
{
    const ckpt_runtime *runtime = &c->runtime;
    /* No NumPy that reads it exists for the Python of the oldest releases. */
    int severity = ckpt_runtime_has(runtime, CKPT_ALWAYS_READS_NUMPY_2) ? CKPT_IRRELEVANT
                   : ckpt_runtime_lacks(runtime, CKPT_TENSOR_STATE)     ? CKPT_ERROR
                                                                        : CKPT_WARNING;
    for (size_t i = 0; i < ckpt_value_count(c->doc->globals) && !is_moot(c); i++) {
        ckpt_value *global = ckpt_value_item(c->doc->globals, i);
        if (global->kind != CKPT_GLOBAL ||
            !ckpt_name_starts(global->global->name, "numpy._core.") ||
            global->global->module_size < strlen("numpy._core") ||
            !ckpt_found(c, CKPT_ISSUE(severity, CKPT_FIX_EXACT, runtime->torch != 0),
                        ckpt_at(global, NULL),
                        "NumPy 2 wrote it, and NumPy before 1.26 has no module numpy._core"))
            continue;
        const char *name = global->global->name;
        const char *module = ckpt_arena_print(
            &c->doc->arena, "numpy.%.*s", (int)(global->global->module_size - strlen("numpy._")),
            name + strlen("numpy._"));
        rename_global(c, global, module ? module : "", attribute_of(global));
    }
    return CKPT_OK;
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
