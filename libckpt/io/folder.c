/* Listing folders. */
#include "io/folder.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/error.h"
#include "util/text.h"

/* The question gets "no", and whoever watches for mishaps learns why. */
static bool cannot_tell(const char *path)
{
    ckpt_error noted;
    if (errno != ENOENT)
        ckpt_error_set_errno(&noted, path, "look at it", errno);
    return false;
}

bool ckpt_path_stat(struct stat *out, const char *path)
{
    return stat(path, out) == 0 || cannot_tell(path);
}

bool ckpt_path_is_folder(const char *path)
{
    struct stat found;
    return ckpt_path_stat(&found, path) && S_ISDIR(found.st_mode);
}

static int is_child(const struct dirent *entry)
{
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

ckpt_status ckpt_folder_list(ckpt_folder *out, ckpt_arena *arena, const char *path, ckpt_error *err)
{
    struct dirent **found;
    path = *path ? path : ".";
    int count = scandir(path, &found, is_child, versionsort);
    if (count < 0)
        return CKPT_FAIL_ERRNO(err, path, "list it", errno);
    *out = (ckpt_folder){ckpt_arena_alloc(arena, (size_t)count, sizeof *out->entries), 0};
    for (int i = 0; i < count; i++) {
        const char *child = ckpt_folder_join(arena, path, found[i]->d_name);
        unsigned char type = found[i]->d_type;
        struct stat own;
        if (child && type == DT_UNKNOWN && (lstat(child, &own) == 0 || cannot_tell(child)))
            type = (unsigned char)IFTODT(own.st_mode);
        if (out->entries && child)
            out->entries[out->count++] = (ckpt_folder_entry){
                .name = basename(child),
                .path = child,
                .is_folder = type == DT_DIR || (type == DT_LNK && ckpt_path_is_folder(child)),
                .is_link = type == DT_LNK,
            };
        free(found[i]);
    }
    free((void *)found);
    return out->entries && out->count == (size_t)count ? CKPT_OK : CKPT_FAIL_MEMORY(err, path);
}

bool ckpt_folder_has(const char *folder, const char *name)
{
    char path[PATH_MAX];
    struct stat found;
    return snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_MAX &&
           (lstat(path, &found) == 0 || cannot_tell(path));
}

bool ckpt_folder_has_match(const char *folder, const char *pattern)
{
    DIR *listing = opendir(folder);
    if (!listing)
        return cannot_tell(folder);
    const struct dirent *entry;
    do {
        errno = 0;
        entry = readdir(listing);
    } while (entry && !(is_child(entry) && ckpt_name_matches(entry->d_name, pattern)));
    bool found = entry || (errno != 0 && cannot_tell(folder));
    closedir(listing);
    return found;
}

const char *ckpt_folder_join(ckpt_arena *arena, const char *folder, const char *name)
{
    return ckpt_arena_print(arena, "%s%s%s", folder,
                            !*folder || ckpt_name_ends(folder, "/") ? "" : "/", name);
}

const char *ckpt_folder_of(ckpt_arena *arena, const char *path)
{
    return ckpt_arena_copy(arena, path, (size_t)(basename(path) - path));
}
