/* Finds a plug-in from where the trainer's own code lies, so that an installation may be moved. */
#include "base/plugin.h"

#include "backend_build.h"
#include "base/base.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* From the folder of the program or library that holds this code, unless they are absolute. */
static const char *const places[] = {
    ".",                           /* built */
    "ckpt",                        /* installed, for the library */
    ("../" BACKEND_PLUGIN_FOLDER), /* installed, for the command */
    BACKEND_PLUGIN_FOLDER,         /* with an absolute libdir */
};

static bool find_own_folder(char folder[PATH_MAX])
{
    Dl_info info;
    struct link_map *own = NULL;
    char file[2 * PATH_MAX] = "/proc/self/exe";
    if (dladdr1(places, &info, (void **)&own, RTLD_DL_LINKMAP) && *own->l_name) {
        /* A library's name may be relative to a folder that the program has since left. */
        if (dlinfo(own, RTLD_DI_ORIGIN, folder) != 0)
            return false;
        snprintf(file, sizeof file, "%s/%s", folder, basename(own->l_name));
    }
    if (!realpath(file, folder))
        return false;
    *strrchr(folder, '/') = '\0';
    return true;
}

bool plugin_find(char *path, size_t size, const char *file)
{
    char folder[PATH_MAX];
    if (!find_own_folder(folder))
        return false;
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        snprintf(path, size, "%s/%s/%s", *places[i] == '/' ? "" : folder, places[i], file);
        if (access(path, F_OK) == 0)
            return true;
    }
    return false;
}
