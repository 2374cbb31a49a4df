/* Listing folders. */
#ifndef CKPT_FOLDER_H
#define CKPT_FOLDER_H

#include <sys/stat.h>

#include "ckpt.h"
#include "util/arena.h"

typedef struct {
    const char *name, *path;
    bool is_folder, is_link; /* a link to a folder is both */
} ckpt_folder_entry;

typedef struct {
    ckpt_folder_entry *entries;
    size_t count;
} ckpt_folder;

/* Everything but "." and "..", ordered by name, with numbers in names compared as numbers. "" is
 * the working folder. */
ckpt_status ckpt_folder_list(ckpt_folder *out, ckpt_arena *arena, const char *path,
                             ckpt_error *err);
/* These questions get "no" when they fail, and note a mishap; see util/mishap.h. */
bool ckpt_path_stat(struct stat *out, const char *path);
bool ckpt_path_is_folder(const char *path);
bool ckpt_folder_has(const char *folder, const char *name);
/* Whether some name in it, even a hidden one, fits a pattern for ckpt_name_matches. */
bool ckpt_folder_has_match(const char *folder, const char *pattern);
/* The folder that holds a path, in a form for ckpt_folder_join. NULL when out of memory. */
const char *ckpt_folder_of(ckpt_arena *arena, const char *path);
/* The path of a name in a folder, where "" is the working folder. NULL when out of memory. */
const char *ckpt_folder_join(ckpt_arena *arena, const char *folder, const char *name);

#endif
