/* Listing folders. */
#include "io/folder.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/error.h"
#include "core/text.h"

static int is_child(const struct dirent *entry)
{
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

ckpt_status ckpt_folder_list(ckpt_folder *out, ckpt_arena *arena, const char *path, ckpt_error *err)
{
    struct dirent **found;
    int count = scandir(path, &found, is_child, versionsort);
    if (count < 0)
        return CKPT_FAIL_ERRNO(err, path, "list it", errno);
    *out = (ckpt_folder){ckpt_arena_alloc(arena, (size_t)count, sizeof *out->entries), 0};
    for (int i = 0; i < count; i++) {
        const char *child = ckpt_folder_join(arena, path, found[i]->d_name);
        struct stat own, target;
        if (out->entries && child)
            out->entries[out->count++] = (ckpt_folder_entry){
                .name = strrchr(child, '/') + 1,
                .path = child,
                .is_folder = stat(child, &target) == 0 && S_ISDIR(target.st_mode),
                .is_link = lstat(child, &own) == 0 && S_ISLNK(own.st_mode),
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
           lstat(path, &found) == 0;
}

bool ckpt_folder_has_match(const char *folder, const char *pattern)
{
    DIR *listing = opendir(folder);
    bool found = false;
    for (const struct dirent *entry; listing && !found && (entry = readdir(listing));)
        found = is_child(entry) && ckpt_name_matches(entry->d_name, pattern);
    if (listing)
        closedir(listing);
    return found;
}

const char *ckpt_folder_join(ckpt_arena *arena, const char *folder, const char *name)
{
    return ckpt_arena_print(arena, "%s%s%s", folder,
                            !*folder || ckpt_name_ends(folder, "/") ? "" : "/", name);
}
