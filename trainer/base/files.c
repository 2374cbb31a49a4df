/* Paths, folders and whole files. */
#include "base/files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

file_path printable_path(const char *path)
{
    file_path safe;
    ckpt_text_escape(safe.text, sizeof safe.text, path, strlen(path));
    return safe;
}

bool make_folders(const char *path)
{
    enum { LONGEST_NAME = 64 }; /* of the files to come */
    file_path whole;
    if (snprintf(whole.text, sizeof whole.text, "%s/", path) > PATH_MAX - LONGEST_NAME) {
        errno = ENAMETOOLONG;
        return false;
    }
    for (char *slash = whole.text; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        if (mkdir(whole.text, ACCESSPERMS) != 0 && errno != EEXIST)
            return false;
        *slash = '/';
    }
    return true;
}

static ckpt_status read_descriptor(char **out, size_t *size, int fd, const char *path,
                                   ckpt_error *err)
{
    struct stat info;
    if (fstat(fd, &info) != 0)
        return fail_system(err, path, "read it");
    if (!S_ISREG(info.st_mode))
        return ckpt_fail(err, CKPT_IO, "%s: is not a regular file", path);
    char *bytes = malloc((size_t)info.st_size + 1);
    if (!bytes)
        return fail_memory(err);
    size_t done = 0;
    ssize_t got;
    while ((got = read(fd, bytes + done, (size_t)info.st_size - done)) > 0)
        done += (size_t)got;
    if (got < 0) {
        ckpt_status status = fail_system(err, path, "read it");
        free(bytes);
        return status;
    }
    bytes[done] = '\0';
    *out = bytes;
    *size = done;
    return CKPT_OK;
}

ckpt_status file_read(char **out, size_t *size, const char *path, ckpt_error *err)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* never wait for a pipe's writer */
    if (fd < 0)
        return fail_system(err, path, "open it");
    ckpt_status status = read_descriptor(out, size, fd, path, err);
    close(fd);
    return status;
}
