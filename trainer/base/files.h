/* Paths, folders and whole files. */
#ifndef TRAINER_BASE_FILES_H
#define TRAINER_BASE_FILES_H

#include "base/base.h"

typedef struct {
    char text[PATH_MAX];
} file_path;

/* With escapes for all that a terminal would act on. */
file_path printable_path(const char *path);
/* Like mkdir -p. A failure sets errno. */
bool make_folders(const char *path);
/* Reads a whole regular file, with a NUL after it. The caller frees `*out`. */
ckpt_status file_read(char **out, size_t *size, const char *path, ckpt_error *err);

#endif
