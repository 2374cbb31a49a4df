/* The least that a job on files can take: its reading and writing on all cores, and nothing else.
 *
 * usage: floor read FILE...                            read every byte
 *        floor sum FILE...                             and take the CRC-32 of each piece
 *        floor copy OUT READ WRITTEN FILE...           read so many bytes, write so many, and sync
 *        floor sum-copy OUT READ WRITTEN FILE...       and take the CRC-32 of what is read
 *        floor sum-both-copy OUT READ WRITTEN FILE...  and of what is written */
#include <err.h>
#include <fcntl.h>
#include <isa-l/crc.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "clock.h"

enum { PIECE = 256 << 10, BLOCK = 2 << 20, MAX_FILES = 64, MAX_THREADS = 64 };
enum { WRITES_IN_FLIGHT = 4 };

static struct {
    int fd;
    uint64_t blocks;
} files[MAX_FILES];
static int out = -1;
static uint64_t blocks_to_read, blocks_to_write;
static atomic_uint_fast64_t next_block;
static bool summing, summing_output;
static _Atomic uint32_t sums;

/* Without writing, each piece goes to the same place, which stays in cache. */
static void read_block(uint8_t *buffer, uint64_t block)
{
    int file = 0;
    while (block >= files[file].blocks)
        block -= files[file++].blocks;
    for (size_t at = 0; at < BLOCK; at += PIECE) {
        uint8_t *piece = out < 0 ? buffer : buffer + at;
        ssize_t got = pread(files[file].fd, piece, PIECE, (off_t)(block * BLOCK + at));
        if (got < 0)
            err(1, "read");
        if (summing)
            sums ^= crc32_gzip_refl(0, piece, (uint64_t)got);
    }
}

static void *work(void *unused)
{
    uint8_t *buffer = aligned_alloc(BLOCK, BLOCK);
    if (!buffer)
        err(1, "memory");
    madvise(buffer, BLOCK, MADV_HUGEPAGE);
    for (uint64_t block; (block = next_block++) < blocks_to_read;) {
        read_block(buffer, block);
        uint64_t place = block * blocks_to_write / blocks_to_read;
        if (place == (block + 1) * blocks_to_write / blocks_to_read)
            continue;
        if (summing_output)
            sums ^= crc32_gzip_refl(0, buffer, BLOCK);
        if (pwrite(out, buffer, BLOCK, (off_t)(place * BLOCK)) != BLOCK)
            err(1, "write");
    }
    free(buffer);
    return unused;
}

static void open_inputs(char **paths, int count)
{
    if (count > MAX_FILES)
        errx(2, "more than %d files", MAX_FILES);
    for (int i = 0; i < count; i++) {
        if ((files[i].fd = open(paths[i], O_RDONLY)) < 0)
            err(1, "%s", paths[i]);
        files[i].blocks = ((uint64_t)lseek(files[i].fd, 0, SEEK_END) + BLOCK - 1) / BLOCK;
        blocks_to_read += files[i].blocks;
    }
}

static void open_output(const char *path, const char *read_size, const char *written_size)
{
    uint64_t wanted = strtoull(read_size, NULL, 10) / BLOCK;
    blocks_to_read = wanted < blocks_to_read ? wanted : blocks_to_read;
    blocks_to_write = strtoull(written_size, NULL, 10) / BLOCK;
    if ((out = open(path, O_WRONLY | O_CREAT | O_EXCL | O_DIRECT, 0644)) < 0 ||
        fallocate(out, 0, 0, (off_t)(blocks_to_write * BLOCK)) != 0)
        err(1, "%s", path);
}

int main(int argc, char **argv)
{
    bool copying = argc > 1 && strstr(argv[1], "copy");
    int first = copying ? 5 : 2;
    if (argc <= first)
        errx(2, "name a mode and files");
    summing = strstr(argv[1], "sum");
    summing_output = strstr(argv[1], "both");
    double start = seconds();
    open_inputs(argv + first, argc - first);
    if (copying)
        open_output(argv[2], argv[3], argv[4]);

    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores) != 0)
        err(1, "cores");
    int count = CPU_COUNT(&cores) + (copying ? WRITES_IN_FLIGHT : 0), started = 0;
    pthread_t threads[MAX_THREADS];
    for (; started < count && started < MAX_THREADS; started++)
        if (pthread_create(&threads[started], NULL, work, NULL) != 0)
            errx(1, "cannot start a thread");
    while (started > 0)
        pthread_join(threads[--started], NULL);
    if (copying && fsync(out) != 0)
        err(1, "sync");
    report_since(start);
    return 0;
}
