/* Where bytes come from: a file opened for reading, or memory. Files are read with pread and never
 * mapped, so one that shrinks under us gives an error instead of a signal. */
#ifndef CKPT_SOURCE_H
#define CKPT_SOURCE_H

#include <stdatomic.h>
#include <sys/stat.h>

#include "ckpt.h"
#include "util/arena.h"

typedef struct ckpt_source {
    struct ckpt_source *next; /* among a document's open files */
    const char *path;
    uint64_t start; /* in the file, for a slice of one */
    uint64_t size;
    const uint8_t *memory;
    int fd;                   /* -1 for memory */
    const struct stat *found; /* the file as it was when opened */
} ckpt_source;

enum { CKPT_CRC_ABSENT, CKPT_CRC_UNCHECKED, CKPT_CRC_SOUND, CKPT_CRC_WRONG };

struct ckpt_reader;

/* Makes bytes that are stored nowhere: a cast, an average, a tensor assembled from shards. Embed it
 * first in a struct with the inputs. Several threads may call it at once, each with its own reader,
 * of which it uses only the inner readers. Ranges are whole elements. */
typedef struct ckpt_provider {
    ckpt_status (*read)(void *out, const struct ckpt_provider *self, struct ckpt_reader *reader,
                        uint64_t offset, size_t size, ckpt_error *err);
    /* Verifies the checksums of its inputs. */
    ckpt_status (*verify)(const struct ckpt_provider *self, struct ckpt_reader *reader,
                          ckpt_error *err);
    bool divisible; /* all its inputs are, and none is a strided view */
} ckpt_provider;

/* A run of bytes in a source, or from a provider. */
typedef struct {
    const ckpt_source *source;
    const ckpt_provider *provider; /* or NULL */
    const char *record;            /* its name in an archive, or NULL */
    uint64_t offset, stored_size;
    uint64_t size;          /* after inflating */
    struct ckpt_sums *sums; /* the checksums of its parts, as they become known; or NULL */
    uint32_t crc;
    _Atomic uint8_t crc_state;
    bool deflated : 1;
    bool behind_header : 1; /* `offset` is that of a ZIP local header */
    bool renamed : 1;       /* `record` is a name for people, and not the one in that header */
    bool unbounded : 1;     /* its end was not found, so its sizes reach to the end of the file */
    bool dropped : 1;       /* not to be carried into a rewrite */
} ckpt_extent;

ckpt_status ckpt_source_open(ckpt_source **out, ckpt_arena *arena, const char *path,
                             ckpt_error *err);
ckpt_source *ckpt_source_in_memory(ckpt_arena *arena, const char *path, const void *data,
                                   uint64_t size);
/* A part of a source that is a file in its own right. The range lies within the whole. */
ckpt_source *ckpt_source_slice(ckpt_arena *arena, const ckpt_source *whole, uint64_t offset,
                               uint64_t size);
void ckpt_source_close(ckpt_source *source);
ckpt_status ckpt_source_read(void *out, const ckpt_source *source, uint64_t offset, size_t size,
                             ckpt_error *err);
/* Fails if the open file has been written to, or with `by_name`, if its path now names another. */
ckpt_status ckpt_source_check_unchanged(const ckpt_source *source, bool by_name, ckpt_error *err);

/* Plain bytes without a checksum. */
ckpt_extent *ckpt_extent_new(ckpt_arena *arena, const ckpt_source *source, uint64_t offset,
                             uint64_t size);

#endif
