/* A stream of bytes into a file. Large buffers are filled from their sources and go to the disk in
 * the background, past the page cache where the file system allows it. The first failure is kept,
 * and later writes do nothing. */
#ifndef CKPT_OUTPUT_H
#define CKPT_OUTPUT_H

#include "io/source.h"

typedef struct ckpt_output ckpt_output;

typedef struct {
    ckpt_progress report; /* or NULL */
    void *context;
} ckpt_watcher;

/* Is shown bytes of an extent as they are copied: each once, in any order, from any threads. */
typedef struct ckpt_onlooker {
    void (*see)(const struct ckpt_onlooker *self, const ckpt_extent *extent, const void *bytes,
                size_t size);
} ckpt_onlooker;

/* A range of an extent. For a provider, a swap or an onlooker, it must go where its elements are
 * aligned. */
typedef struct {
    ckpt_extent *extent;
    uint64_t offset, size;
    uint32_t *crc;                 /* is continued over the bytes as written; or NULL */
    size_t swap_unit;              /* above 1, the size of the numbers whose bytes are reversed */
    const ckpt_onlooker *onlooker; /* or NULL; it sees them before any swap */
} ckpt_copy;

/* Borrows `fd`, an empty file; -1 discards the bytes. Errors say that `path` could not undergo
 * `action`. NULL when out of memory. */
ckpt_output *ckpt_output_new(int fd, const char *path, const char *action);
/* Announces about how large the file will be, so that a full disk shows at once. */
void ckpt_output_expect(ckpt_output *output, uint64_t size);
void ckpt_output_watch(ckpt_output *output, ckpt_watcher watcher);

void ckpt_output_write(ckpt_output *output, const void *data, size_t size);
void ckpt_output_repeat(ckpt_output *output, uint8_t byte, size_t count);

/* Other threads may do the work later, so its `crc` is theirs until ckpt_output_wait. The extent is
 * borrowed until ckpt_output_finish, which verifies its checksums. */
void ckpt_output_copy(ckpt_output *output, ckpt_copy copy);
/* Writes the four bytes that `*crc` will hold once the last copy is made. */
void ckpt_output_put_crc(ckpt_output *output, uint32_t *crc);
/* Returns when every copy so far has been made or given up. */
void ckpt_output_wait(ckpt_output *output);

uint64_t ckpt_output_position(const ckpt_output *output);
bool ckpt_output_has_failed(const ckpt_output *output);
/* Writes what is left, without syncing, and frees the output. `status` is that of whatever wrote to
 * it, and is passed on unless the output itself has failed. */
ckpt_status ckpt_output_finish(ckpt_output *output, ckpt_status status, ckpt_error *err);

#endif
