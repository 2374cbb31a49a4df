/* The one bounded way through an extent's bytes, for parsers. */
#ifndef CKPT_CURSOR_H
#define CKPT_CURSOR_H

#include "io/reader.h"
#include "util/bytes.h"
#include "util/error.h"

enum { CKPT_CURSOR_BUFFER = 16 << 10 };

typedef struct {
    ckpt_reader *reader;
    ckpt_extent *extent;
    const char *what; /* being read, for errors */
    ckpt_error *err;
    uint64_t fetched;        /* bytes of the extent up to `end` */
    const uint8_t *at, *end; /* the unread part of `buffer` */
    uint8_t buffer[CKPT_CURSOR_BUFFER];
} ckpt_cursor;

void ckpt_cursor_start(ckpt_cursor *cursor, ckpt_reader *reader, ckpt_extent *extent,
                       const char *what, ckpt_error *err);

static inline uint64_t ckpt_cursor_position(const ckpt_cursor *cursor)
{
    return cursor->fetched - (uint64_t)(cursor->end - cursor->at);
}

static inline uint64_t ckpt_cursor_left(const ckpt_cursor *cursor)
{
    return cursor->extent->size - ckpt_cursor_position(cursor);
}

/* Buffers at least `size` bytes, which is at most CKPT_CURSOR_BUFFER. */
ckpt_status ckpt_cursor_fill(ckpt_cursor *cursor, size_t size);

/* A little-endian unsigned integer of up to 8 bytes. */
static inline ckpt_status ckpt_cursor_integer(uint64_t *out, ckpt_cursor *cursor, size_t size)
{
    if ((size_t)(cursor->end - cursor->at) < size)
        CKPT_TRY(ckpt_cursor_fill(cursor, size));
    *out = ckpt_load_le(cursor->at, size);
    cursor->at += size;
    return CKPT_OK;
}

ckpt_status ckpt_cursor_read(void *out, ckpt_cursor *cursor, uint64_t size);
ckpt_status ckpt_cursor_skip(ckpt_cursor *cursor, uint64_t size);
/* These two copy into the arena, with a NUL after the text, and set `out` to NULL if it is full. A
 * line loses its newline. */
ckpt_status ckpt_cursor_copy(char **out, ckpt_cursor *cursor, ckpt_arena *arena, uint64_t size);
ckpt_status ckpt_cursor_line(char **out, size_t *size, ckpt_cursor *cursor, ckpt_arena *arena);

#endif
