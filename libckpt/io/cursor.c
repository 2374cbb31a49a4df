/* Buffered, bounded reading for parsers. */
#include "io/cursor.h"

void ckpt_cursor_start(ckpt_cursor *cursor, ckpt_reader *reader, ckpt_extent *extent,
                       const char *what, ckpt_error *err)
{
    cursor->reader = reader;
    cursor->extent = extent;
    cursor->what = what;
    cursor->err = err;
    cursor->fetched = 0;
    cursor->at = cursor->end = cursor->buffer;
}

static ckpt_status require(const ckpt_cursor *cursor, uint64_t size)
{
    if (size <= ckpt_cursor_left(cursor))
        return CKPT_OK;
    const ckpt_extent *extent = cursor->extent;
    if (extent->source->fd >= 0 && !extent->record &&
        extent->offset + extent->size == extent->source->size)
        return CKPT_FAIL(cursor->err, CKPT_TRUNCATED, extent->source->path, "it ends inside %s",
                         cursor->what);
    return CKPT_FAIL(cursor->err, CKPT_DAMAGED, extent->source->path, "%s ends early",
                     cursor->what);
}

ckpt_status ckpt_cursor_fill(ckpt_cursor *cursor, size_t size)
{
    CKPT_TRY(require(cursor, size));
    size_t kept = (size_t)(cursor->end - cursor->at);
    size_t more = ckpt_min(sizeof cursor->buffer - kept, cursor->extent->size - cursor->fetched);
    memmove(cursor->buffer, cursor->at, kept);
    cursor->at = cursor->buffer;
    cursor->end = cursor->buffer + kept;
    CKPT_TRY(ckpt_reader_read(cursor->buffer + kept, cursor->reader, cursor->extent,
                              cursor->fetched, more, cursor->err));
    cursor->fetched += more;
    cursor->end += more;
    return CKPT_OK;
}

ckpt_status ckpt_cursor_skip(ckpt_cursor *cursor, uint64_t size)
{
    CKPT_TRY(require(cursor, size));
    size_t buffered = ckpt_min(size, (uint64_t)(cursor->end - cursor->at));
    cursor->at += buffered;
    cursor->fetched += size - buffered;
    return CKPT_OK;
}

ckpt_status ckpt_cursor_read(void *out, ckpt_cursor *cursor, uint64_t size)
{
    size_t buffered = ckpt_min(size, (uint64_t)(cursor->end - cursor->at));
    uint64_t rest = cursor->fetched;
    memcpy(out, cursor->at, buffered);
    CKPT_TRY(ckpt_cursor_skip(cursor, size));
    if (buffered == size)
        return CKPT_OK;
    return ckpt_reader_read((uint8_t *)out + buffered, cursor->reader, cursor->extent, rest,
                            size - buffered, cursor->err);
}

ckpt_status ckpt_cursor_copy(char **out, ckpt_cursor *cursor, ckpt_arena *arena, uint64_t size)
{
    CKPT_TRY(require(cursor, size));
    *out = ckpt_arena_alloc(arena, size + 1, 1);
    return *out ? ckpt_cursor_read(*out, cursor, size) : CKPT_OK;
}

ckpt_status ckpt_cursor_line(char **out, size_t *size, ckpt_cursor *cursor, ckpt_arena *arena)
{
    size_t capacity = 0;
    *size = 0;
    for (const uint8_t *newline = NULL; !newline;) {
        if (cursor->at == cursor->end)
            CKPT_TRY(ckpt_cursor_fill(cursor, 1));
        newline = memchr(cursor->at, '\n', (size_t)(cursor->end - cursor->at));
        size_t length = (size_t)((newline ? newline : cursor->end) - cursor->at);
        if (*size + length >= capacity) {
            capacity = 2 * *size + length + 1;
            char *larger = ckpt_arena_alloc(arena, capacity, 1);
            *out = larger && *size ? memcpy(larger, *out, *size) : larger;
            if (!*out)
                return CKPT_OK;
        }
        memcpy(*out + *size, cursor->at, length);
        *size += length;
        cursor->at += length + (newline != NULL);
    }
    return CKPT_OK;
}
