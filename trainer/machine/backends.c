/* Finds a device's backend. CUDA's is a plug-in, so that a run on the CPU loads none of NVIDIA's
 * libraries, and one build serves machines with and without them. */
#include "machine/backends.h"

#include "backend_build.h"
#include "base/plugin.h"

#include <dlfcn.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define PLUGIN_FILE "ckpt-cuda.so"

extern const backend cpu_backend;

static bool find_plugin(char *path, size_t size)
{
    const char *chosen = secure_getenv("CKPT_CUDA_PLUGIN");
    if (chosen && *chosen) {
        snprintf(path, size, "%s%s", strchr(chosen, '/') ? "" : "./", chosen);
        return true;
    }
    return plugin_find(path, size, PLUGIN_FILE);
}

/* It is never unloaded, as the CUDA runtime keeps threads and exit handlers. */
static ckpt_status load_cuda(const backend **out, ckpt_error *err)
{
    char path[2 * PATH_MAX];
    if (!find_plugin(path, sizeof path))
        return ckpt_fail(err, CKPT_UNSUPPORTED,
                         "--device cuda needs the plug-in " PLUGIN_FILE ", which this build lacks; "
                         "build with the CUDA Toolkit and -Dcuda=enabled, or use --device cpu");
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return ckpt_fail(err, CKPT_UNSUPPORTED,
                         "the CUDA plug-in cannot be loaded: %s; check that it exists, and that "
                         "cuBLAS and cuDNN are on LD_LIBRARY_PATH",
                         dlerror());
    const backend_plugin *plugin = dlsym(library, "ckpt_cuda_plugin");
    if (!plugin || strcmp(plugin->build, BACKEND_BUILD) != 0)
        return ckpt_fail(err, CKPT_UNSUPPORTED,
                         "%s: is not the CUDA plug-in of this build, " BACKEND_BUILD
                         "; build and install the two together",
                         path);
    *out = plugin->table;
    return CKPT_OK;
}

ckpt_status backend_find(const backend **out, int *ordinal, const char *name, ckpt_error *err)
{
    *ordinal = ANY_ORDINAL;
    if (strcmp(name, cpu_backend.name) == 0) {
        *out = &cpu_backend;
        return CKPT_OK;
    }
    if (fnmatch("cuda?(:[0-9]?([0-9])?([0-9]))", name, FNM_EXTMATCH) != 0)
        return ckpt_fail(err, CKPT_UNSUPPORTED,
                         "--device %s is not available; use: cpu, cuda, or cuda:N for GPU N", name);
    if (strchr(name, ':'))
        *ordinal = (int)strtol(strchr(name, ':') + 1, NULL, 10);
    return load_cuda(out, err);
}
