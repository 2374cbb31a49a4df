/* A stream of bytes into a file. Large buffers go to the disk in the background, past the page
 * cache where the file system allows it. The first failure is kept, and later writes do nothing. */
#ifndef CKPT_OUTPUT_H
#define CKPT_OUTPUT_H

#include "ckpt.h"

typedef struct ckpt_output ckpt_output;

typedef struct {
    ckpt_progress report; /* or NULL */
    void *context;
} ckpt_watcher;

/* Borrows `fd`, an empty file; -1 discards the bytes. NULL when out of memory. */
ckpt_output *ckpt_output_new(int fd);
/* Announces about how large the file will be, so that a full disk shows at once. */
void ckpt_output_expect(ckpt_output *output, uint64_t size);
void ckpt_output_watch(ckpt_output *output, ckpt_watcher watcher);

void ckpt_output_write(ckpt_output *output, const void *data, size_t size);
void ckpt_output_repeat(ckpt_output *output, uint8_t byte, size_t count);
/* Lends between 1 and `*size` bytes to be filled in place, and counts them as written. */
uint8_t *ckpt_output_claim(ckpt_output *output, size_t *size);

uint64_t ckpt_output_position(const ckpt_output *output);
/* The errno value of the first failure so far, or 0. */
int ckpt_output_failure(const ckpt_output *output);
/* Writes what is left, without syncing, and frees the output. Returns an errno value or 0. */
int ckpt_output_finish(ckpt_output *output);

#endif
