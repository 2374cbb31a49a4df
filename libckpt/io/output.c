/* A ring of buffers. The caller puts small things in the current one, and leaves room for large
 * copies. A relay's threads then make those, and write each full buffer. */
#include "io/output.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "io/pool.h"
#include "io/relay.h"
#include "util/bytes.h"
#include "util/error.h"
#include "util/mishap.h"

enum {
    BUFFER_SIZE = 2 << 20,
    SMALL_COPY = 16 << 10, /* is made at once */
    /* Each copy may be followed by its checksum, and those at both ends are cut. */
    MOST_GAPS = 2 * (BUFFER_SIZE / SMALL_COPY + 2),
};

/* Room in a buffer for a copy or, if that has no extent, for bytes of its checksum. */
typedef struct {
    ckpt_copy copy;
    uint8_t *place;
    uint32_t crc; /* of these bytes alone */
} gap;

typedef struct buffer {
    struct buffer *next;
    uint8_t *bytes;
    size_t size, gap_count;
    uint64_t offset;
    ckpt_error err;
    gap gaps[MOST_GAPS];
} buffer;

struct ckpt_output {
    int fd;
    const char *path, *action;
    uint64_t position, expected;
    ckpt_watcher watcher;
    bool preallocated, buffer_failed;
    ckpt_worker own;         /* the caller's reader, and the first failure */
    const uint32_t *awaited; /* the checksum of the last copy that was left for later */
    ckpt_arena arena;
    ckpt_extent **copied;
    size_t copied_count;
    ckpt_relay relay;
    buffer *current, buffers[];
};

/* ---- The work on a buffer ---- */

/* `crc` is continued if the copy wants a checksum. A buffer is out of the cache, where only bulk
 * stores are quick. So the place for what is computed is first cleared, which brings it in. */
static void fill(uint8_t *place, uint32_t *crc, const ckpt_copy *copy, ckpt_reader *reader,
                 ckpt_error *err)
{
    for (size_t done = 0, size; done < copy->size && err->status == CKPT_OK; done += size) {
        size = ckpt_min(CKPT_PIECE, copy->size - done);
        uint8_t *bytes = place + done;
        if (copy->extent->provider)
            memset(bytes, 0, size);
        err->status = ckpt_reader_read(bytes, reader, copy->extent, copy->offset + done, size, err);
        if (copy->onlooker && err->status == CKPT_OK)
            copy->onlooker->see(copy->onlooker, copy->extent, bytes, size);
        if (copy->swap_unit > 1)
            ckpt_swap_bytes(bytes, size, copy->swap_unit);
        if (copy->crc)
            *crc = ckpt_crc32(*crc, bytes, size);
    }
}

static void fill_gaps(buffer *b, ckpt_reader *reader)
{
    for (gap *g = b->gaps; g < b->gaps + b->gap_count; g++)
        if (g->copy.extent)
            fill(g->place, &g->crc, &g->copy, reader, &b->err);
}

/* Buffers do this in turn, so the checksums cover all earlier ones. */
static void close_gaps(buffer *b)
{
    for (const gap *g = b->gaps; g < b->gaps + b->gap_count; g++)
        if (!g->copy.extent)
            memcpy(g->place, (const uint8_t *)g->copy.crc + g->copy.offset, g->copy.size);
        else if (g->copy.crc)
            *g->copy.crc = ckpt_crc32_join(*g->copy.crc, g->crc, g->copy.size);
    b->gap_count = 0;
}

/* File systems without direct I/O refuse, which is fine. */
static void set_direct(int fd, bool direct)
{
    int flags = fcntl(fd, F_GETFL), wanted = direct ? flags | O_DIRECT : flags & ~O_DIRECT;
    if (flags >= 0 && flags != wanted)
        fcntl(fd, F_SETFL, wanted);
}

static void fail(const ckpt_output *output, ckpt_error *err, int code)
{
    if (err->status == CKPT_OK)
        ckpt_error_set_errno(err, output->path, output->action, code);
}

static void write_buffer(const ckpt_output *output, const buffer *b, ckpt_error *err)
{
    int fd = output->fd;
    bool retried = false;
    for (size_t done = 0; fd >= 0 && done < b->size && err->status == CKPT_OK;) {
        ssize_t wrote = pwrite(fd, b->bytes + done, b->size - done, (off_t)(b->offset + done));
        if (wrote > 0) {
            done += (size_t)wrote;
        } else if (wrote < 0 && errno == EINVAL && !retried) {
            /* Direct I/O has alignment rules that a short write or the file system can break. */
            set_direct(fd, false);
            retried = true;
        } else if (wrote == 0 || errno != EINTR) {
            fail(output, err, wrote == 0 ? EIO : errno);
        }
    }
}

static void fill_slot(void *output, size_t slot, ckpt_reader *reader)
{
    fill_gaps(&((ckpt_output *)output)->buffers[slot], reader);
}

static void close_slot(void *output, size_t slot)
{
    close_gaps(&((ckpt_output *)output)->buffers[slot]);
}

static void write_slot(void *context, size_t slot)
{
    ckpt_output *output = context;
    write_buffer(output, &output->buffers[slot], &output->buffers[slot].err);
}

/* ---- The ring ---- */

/* How far the caller has run ahead depends on the number of cores, so the failure of a buffer
 * replaces any that it has met since. */
static void wait_for(ckpt_output *output, const buffer *b)
{
    ckpt_relay_await(&output->relay, (size_t)(b - output->buffers));
    if (b->err.status == CKPT_OK || output->buffer_failed)
        return;
    output->own.err = b->err;
    output->buffer_failed = true;
}

static void send_current(ckpt_output *output)
{
    buffer *b = output->current;
    if (!ckpt_output_has_failed(output)) {
        if (b->offset == 0 && output->fd >= 0)
            set_direct(output->fd, true);
        ckpt_relay_send(&output->relay, &output->own.reader);
        b = output->current = b->next;
        wait_for(output, b);
    }
    b->size = b->gap_count = 0;
    b->offset = output->position;
    if (output->watcher.report)
        output->watcher.report(output->watcher.context, output->position, output->expected);
}

void ckpt_output_wait(ckpt_output *output)
{
    buffer *last = output->current;
    if (!ckpt_output_has_failed(output))
        fill_gaps(last, &output->own.reader);
    for (buffer *b = last->next; b != last; b = b->next)
        wait_for(output, b);
    wait_for(output, last);
    close_gaps(last);
    output->awaited = NULL;
}

ckpt_output *ckpt_output_new(int fd, const char *path, const char *action)
{
    size_t count = ckpt_relay_slot_count();
    ckpt_output *output = calloc(1, sizeof *output + count * sizeof(buffer));
    uint8_t *memory = aligned_alloc(BUFFER_SIZE, BUFFER_SIZE * count);
    if (!output || !memory) {
        free(output);
        free(memory);
        return NULL;
    }
    /* Huge pages reach the disk as fewer, larger requests. */
    madvise(memory, BUFFER_SIZE * count, MADV_HUGEPAGE);
    *output = (ckpt_output){fd, path, action, .current = output->buffers};
    ckpt_relay_init(&output->relay, count,
                    (ckpt_relay_stages){fill_slot, close_slot, write_slot, output});
    for (size_t i = 0; i < count; i++) {
        output->buffers[i].next = &output->buffers[(i + 1) % count];
        output->buffers[i].bytes = memory + i * BUFFER_SIZE;
    }
    return output;
}

static ckpt_status verify_copied(void *context, size_t index, ckpt_worker *worker)
{
    const ckpt_output *output = context;
    return ckpt_reader_verify(&worker->reader, output->copied[index], &worker->err);
}

static void write_end(ckpt_output *output)
{
    ckpt_error *err = &output->own.err;
    err->status = ckpt_pool_run(output->copied_count, output->position, verify_copied, output, err);
    if (output->fd >= 0)
        set_direct(output->fd, false); /* the last buffer has any length */
    write_buffer(output, output->current, err);
    if (output->preallocated && ftruncate(output->fd, (off_t)output->position) != 0)
        fail(output, err, errno);
}

ckpt_status ckpt_output_finish(ckpt_output *output, ckpt_status status, ckpt_error *err)
{
    ckpt_output_wait(output);
    if (status == CKPT_OK && !ckpt_output_has_failed(output))
        write_end(output);
    if (ckpt_output_has_failed(output)) {
        *err = output->own.err;
        status = err->status;
    }
    if (status == CKPT_IO || status == CKPT_NO_MEMORY) /* perhaps on a thread that is not watched */
        ckpt_mishap_note(err);
    ckpt_relay_free(&output->relay);
    ckpt_reader_free(&output->own.reader);
    ckpt_arena_free(&output->arena);
    free(output->buffers[0].bytes);
    free(output);
    return status;
}

/* ---- Writing ---- */

void ckpt_output_watch(ckpt_output *output, ckpt_watcher watcher)
{
    output->watcher = watcher;
}

void ckpt_output_expect(ckpt_output *output, uint64_t size)
{
    output->expected = size;
    /* Writes within the file's size can also run side by side, which appends cannot. */
    if (output->fd < 0 || size < BUFFER_SIZE)
        return;
    output->preallocated = true;
    if (fallocate(output->fd, 0, 0, (off_t)size) != 0 && (errno == ENOSPC || errno == EDQUOT))
        fail(output, &output->own.err, errno);
}

/* Lends between 1 and `*size` bytes to be filled in place, and counts them as written. */
static uint8_t *claim(ckpt_output *output, size_t *size)
{
    if (output->current->size == BUFFER_SIZE)
        send_current(output);
    buffer *b = output->current;
    *size = ckpt_min(*size, BUFFER_SIZE - b->size);
    b->size += *size;
    output->position += *size;
    return b->bytes + b->size - *size;
}

void ckpt_output_write(ckpt_output *output, const void *data, size_t size)
{
    for (size_t done = 0, length; done < size; done += length) {
        length = size - done;
        uint8_t *room = claim(output, &length);
        memcpy(room, (const uint8_t *)data + done, length);
    }
}

void ckpt_output_repeat(ckpt_output *output, uint8_t byte, size_t count)
{
    for (size_t length; count > 0; count -= length) {
        length = count;
        uint8_t *room = claim(output, &length);
        memset(room, byte, length);
    }
}

/* Cuts a copy at the ends of buffers. */
static void place_copy(ckpt_output *output, ckpt_copy rest, bool later)
{
    while (rest.size > 0 && !ckpt_output_has_failed(output)) {
        ckpt_copy part = rest;
        uint8_t *place = claim(output, &part.size);
        if (later)
            output->current->gaps[output->current->gap_count++] = (gap){part, place};
        else
            fill(place, part.crc, &part, &output->own.reader, &output->own.err);
        rest.offset += part.size;
        rest.size -= part.size;
    }
}

void ckpt_output_copy(ckpt_output *output, ckpt_copy copy)
{
    ckpt_extent **copied = ckpt_arena_regrow(&output->arena, output->copied, output->copied_count,
                                             sizeof(ckpt_extent *));
    if (!copied) {
        fail(output, &output->own.err, ENOMEM);
        return;
    }
    output->copied = copied;
    copied[output->copied_count++] = copy.extent;
    bool later = copy.size >= SMALL_COPY && ckpt_extent_is_divisible(copy.extent);
    output->awaited = later ? copy.crc : NULL;
    place_copy(output, copy, later);
}

void ckpt_output_put_crc(ckpt_output *output, uint32_t *crc)
{
    if (crc == output->awaited)
        place_copy(output, (ckpt_copy){.size = sizeof *crc, .crc = crc}, true);
    else
        ckpt_output_write(output, crc, sizeof *crc);
}

uint64_t ckpt_output_position(const ckpt_output *output)
{
    return output->position;
}

bool ckpt_output_has_failed(const ckpt_output *output)
{
    return output->own.err.status != CKPT_OK;
}
