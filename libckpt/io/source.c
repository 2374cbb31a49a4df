/* Opening and reading input files. */
#include "io/source.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "util/error.h"

ckpt_status ckpt_source_open(ckpt_source **out, ckpt_arena *arena, const char *path,
                             ckpt_error *err)
{
    ckpt_source *source = ckpt_arena_alloc(arena, 1, sizeof *source);
    struct stat *found = ckpt_arena_alloc(arena, 1, sizeof *found);
    const char *name = ckpt_arena_copy(arena, path, strlen(path));
    if (!source || !found || !name)
        return CKPT_FAIL_MEMORY(err, path);
    /* Without O_NONBLOCK, opening a pipe would wait for a writer. */
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return CKPT_FAIL_ERRNO(err, path, "open it", errno);
    *source = (ckpt_source){.path = name, .fd = fd, .found = found};
    *out = source;
    if (fstat(fd, found) != 0)
        return CKPT_FAIL_ERRNO(err, path, "open it", errno);
    if (S_ISDIR(found->st_mode))
        return CKPT_FAIL(err, CKPT_IO, path, "this is a folder; name a checkpoint file in it");
    if (!S_ISREG(found->st_mode))
        return CKPT_FAIL(err, CKPT_IO, path,
                         "this is a pipe or a device; save its bytes to a file first");
    source->size = (uint64_t)found->st_size;
    return CKPT_OK;
}

ckpt_source *ckpt_source_in_memory(ckpt_arena *arena, const char *path, const void *data,
                                   uint64_t size)
{
    ckpt_source *source = ckpt_arena_alloc(arena, 1, sizeof *source);
    if (source)
        *source = (ckpt_source){.path = path, .size = size, .memory = data, .fd = -1};
    return source;
}

ckpt_source *ckpt_source_slice(ckpt_arena *arena, const ckpt_source *whole, uint64_t offset,
                               uint64_t size)
{
    ckpt_source *slice = ckpt_arena_alloc(arena, 1, sizeof *slice);
    if (slice) {
        *slice = *whole;
        slice->start += offset;
        slice->size = size;
    }
    return slice;
}

void ckpt_source_close(ckpt_source *source)
{
    if (source && source->fd >= 0)
        close(source->fd);
}

static ckpt_status changed(const ckpt_source *source, ckpt_error *err)
{
    return CKPT_FAIL(err, CKPT_IO, source->path,
                     "the file changed while it was being read; wait for its writer and try again");
}

ckpt_status ckpt_source_read(void *out, const ckpt_source *source, uint64_t offset, size_t size,
                             ckpt_error *err)
{
    if (offset > source->size || size > source->size - offset)
        return CKPT_FAIL(err, CKPT_TRUNCATED, source->path,
                         "it ends at byte %" PRIu64 ", before data that it declares", source->size);
    if (source->fd < 0 && size > 0) {
        memcpy(out, source->memory + source->start + offset, size);
        return CKPT_OK;
    }
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(source->fd, (uint8_t *)out + done, size - done,
                            (off_t)(source->start + offset + done));
        if (got == 0)
            return changed(source, err);
        if (got < 0 && errno != EINTR)
            return CKPT_FAIL_ERRNO(err, source->path, "read it", errno);
        done += got > 0 ? (size_t)got : 0;
    }
    return CKPT_OK;
}

ckpt_status ckpt_source_check_unchanged(const ckpt_source *source, bool by_name, ckpt_error *err)
{
    struct stat now;
    const struct stat *then = source->found;
    bool same = (by_name ? stat(source->path, &now) : fstat(source->fd, &now)) == 0 &&
                now.st_dev == then->st_dev && now.st_ino == then->st_ino &&
                now.st_size == then->st_size && now.st_mtim.tv_sec == then->st_mtim.tv_sec &&
                now.st_mtim.tv_nsec == then->st_mtim.tv_nsec;
    return same ? CKPT_OK : changed(source, err);
}

ckpt_extent *ckpt_extent_new(ckpt_arena *arena, const ckpt_source *source, uint64_t offset,
                             uint64_t size)
{
    ckpt_extent *extent = ckpt_arena_alloc(arena, 1, sizeof *extent);
    if (extent)
        *extent =
            (ckpt_extent){.source = source, .offset = offset, .stored_size = size, .size = size};
    return extent;
}
