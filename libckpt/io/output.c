/* A ring of buffers, each written by its own short-lived thread while the next ones fill. */
#include "io/output.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "util/bytes.h"

enum { BUFFER_SIZE = 2 << 20, BUFFER_COUNT = 4 };

typedef struct {
    int fd;
    uint8_t *bytes;
    size_t size;
    uint64_t offset;
    pthread_t thread;
    bool in_flight;
    int failure;
} buffer;

struct ckpt_output {
    int fd, failure;
    uint64_t position, expected;
    ckpt_watcher watcher;
    bool preallocated;
    uint8_t *memory;
    buffer buffers[BUFFER_COUNT], *current;
};

/* Returns whether the setting changed. File systems without direct I/O refuse, which is fine. */
static bool set_direct(int fd, bool direct)
{
    int flags = fcntl(fd, F_GETFL), wanted = direct ? flags | O_DIRECT : flags & ~O_DIRECT;
    return flags >= 0 && flags != wanted && fcntl(fd, F_SETFL, wanted) == 0;
}

static void *write_buffer(void *argument)
{
    buffer *b = argument;
    bool retried = false;
    for (size_t done = 0; done < b->size && !b->failure;) {
        ssize_t wrote = pwrite(b->fd, b->bytes + done, b->size - done, (off_t)(b->offset + done));
        if (wrote > 0) {
            done += (size_t)wrote;
        } else if (wrote < 0 && errno == EINVAL && !retried) {
            /* Direct I/O has alignment rules that a short write or the file system can break. */
            set_direct(b->fd, false);
            retried = true;
        } else if (wrote == 0 || errno != EINTR) {
            b->failure = wrote == 0 ? EIO : errno;
        }
    }
    return NULL;
}

static void wait_for(ckpt_output *output, buffer *b)
{
    if (b->in_flight)
        pthread_join(b->thread, NULL);
    if (!output->failure)
        output->failure = b->failure;
    b->in_flight = false;
}

static void send_current(ckpt_output *output)
{
    buffer *b = output->current;
    if (output->fd >= 0 && !output->failure) {
        if (b->offset == 0)
            set_direct(output->fd, true);
        b->in_flight = pthread_create(&b->thread, NULL, write_buffer, b) == 0;
        if (!b->in_flight)
            write_buffer(b);
        b = output->current = b + 1 < output->buffers + BUFFER_COUNT ? b + 1 : output->buffers;
        wait_for(output, b);
    }
    b->size = 0;
    b->offset = output->position;
    if (output->watcher.report)
        output->watcher.report(output->watcher.context, output->position, output->expected);
}

ckpt_output *ckpt_output_new(int fd)
{
    ckpt_output *output = calloc(1, sizeof *output);
    uint8_t *memory = aligned_alloc(BUFFER_SIZE, (size_t)BUFFER_SIZE * BUFFER_COUNT);
    if (!output || !memory) {
        free(output);
        free(memory);
        return NULL;
    }
    /* Huge pages reach the disk as fewer, larger requests. */
    madvise(memory, (size_t)BUFFER_SIZE * BUFFER_COUNT, MADV_HUGEPAGE);
    *output = (ckpt_output){.fd = fd, .memory = memory, .current = output->buffers};
    for (size_t i = 0; i < BUFFER_COUNT; i++)
        output->buffers[i] = (buffer){.fd = fd, .bytes = memory + i * BUFFER_SIZE};
    return output;
}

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
    if (fallocate(output->fd, 0, 0, (off_t)size) != 0 && (errno == ENOSPC || errno == EDQUOT) &&
        !output->failure)
        output->failure = errno;
}

uint8_t *ckpt_output_claim(ckpt_output *output, size_t *size)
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
        uint8_t *room = ckpt_output_claim(output, &length);
        memcpy(room, (const uint8_t *)data + done, length);
    }
}

void ckpt_output_repeat(ckpt_output *output, uint8_t byte, size_t count)
{
    for (size_t length; count > 0; count -= length) {
        length = count;
        uint8_t *room = ckpt_output_claim(output, &length);
        memset(room, byte, length);
    }
}

uint64_t ckpt_output_position(const ckpt_output *output)
{
    return output->position;
}

int ckpt_output_failure(const ckpt_output *output)
{
    return output->failure;
}

int ckpt_output_finish(ckpt_output *output)
{
    for (size_t i = 0; i < BUFFER_COUNT; i++)
        wait_for(output, &output->buffers[i]);
    if (output->fd >= 0 && !output->failure) {
        set_direct(output->fd, false); /* the last buffer has any length */
        write_buffer(output->current);
        output->failure = output->current->failure;
    }
    if (output->preallocated && !output->failure &&
        ftruncate(output->fd, (off_t)output->position) != 0)
        output->failure = errno;
    int failure = output->failure;
    free(output->memory);
    free(output);
    return failure;
}
