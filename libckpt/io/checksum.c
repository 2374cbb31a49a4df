/* A record's sums are a sorted list of runs that join as they meet. Their lock is not held while
 * summing. */
#include "io/checksum.h"

#include <isa-l/crc.h>
#include <pthread.h>
#include <zlib.h>

#include "util/bytes.h"

enum { FEWEST_RUNS = 3, MOST_RUNS = 64, BYTES_PER_RUN = 1 << 20 };

struct ckpt_sums {
    pthread_mutex_t lock;
    uint64_t size;
    size_t count, capacity;
    ckpt_summed_run runs[]; /* the first starts at 0, even while it is empty */
};

uint32_t ckpt_crc32(uint32_t crc, const void *data, size_t size)
{
    return crc32_gzip_refl(crc, data, size);
}

uint32_t ckpt_crc32_join(uint32_t first, uint32_t second, uint64_t second_size)
{
    return first ? (uint32_t)crc32_combine(first, second, (z_off_t)second_size) : second;
}

ckpt_sums *ckpt_sums_new(ckpt_arena *arena, uint64_t size)
{
    size_t capacity = ckpt_min(FEWEST_RUNS + size / BYTES_PER_RUN, MOST_RUNS);
    ckpt_sums *sums = ckpt_arena_alloc(arena, 1, sizeof *sums + capacity * sizeof *sums->runs);
    if (sums)
        *sums = (ckpt_sums){PTHREAD_MUTEX_INITIALIZER, size, 1, capacity};
    return sums;
}

void ckpt_sums_forget(ckpt_sums *sums)
{
    pthread_mutex_lock(&sums->lock);
    sums->runs[0] = (ckpt_summed_run){0};
    sums->count = 1;
    pthread_mutex_unlock(&sums->lock);
}

/* The last run that starts at or before `offset`. */
static ckpt_summed_run *run_before(ckpt_sums *sums, uint64_t offset)
{
    ckpt_summed_run *run = &sums->runs[sums->count - 1];
    while (run->start > offset)
        run--;
    return run;
}

static uint64_t next_start(const ckpt_sums *sums, const ckpt_summed_run *run)
{
    return run + 1 < sums->runs + sums->count ? run[1].start : sums->size;
}

/* The first unseen bytes from `offset` on, with the checksum of the run that they continue, if any.
 * Empty, and placed at their end, if they could not be kept. */
static ckpt_summed_run find_gap(ckpt_sums *sums, uint64_t offset)
{
    const ckpt_summed_run *run = run_before(sums, offset);
    uint64_t end = next_start(sums, run);
    if (offset <= run->end)
        return (ckpt_summed_run){run->end, end, run->crc};
    return (ckpt_summed_run){sums->count < sums->capacity ? offset : end, end, 0};
}

/* The checksum of `piece` continues `seed`. Since that was looked up, another thread may have added
 * to the run on its left, or have seen some of the same bytes: then this returns false. */
static bool insert(ckpt_sums *sums, ckpt_summed_run piece, uint32_t seed)
{
    ckpt_summed_run *run = run_before(sums, piece.start), *end = sums->runs + sums->count;
    bool continues = run->end == piece.start;
    if (run->end > piece.start || next_start(sums, run) < piece.end ||
        (!continues && sums->count == sums->capacity))
        return false;
    if (!continues) {
        run++;
        memmove(run + 1, run, (size_t)(end++ - run) * sizeof *run);
        *run = (ckpt_summed_run){.start = piece.start};
    }
    /* CRC is linear, so joining the difference of the seeds puts the right one in. */
    run->crc = ckpt_crc32_join(run->crc ^ seed, piece.crc, piece.end - piece.start);
    run->end = piece.end;
    if (run + 1 < end && run[1].start == run->end) {
        run->crc = ckpt_crc32_join(run->crc, run[1].crc, run[1].end - run[1].start);
        run->end = run[1].end;
        memmove(run + 1, run + 2, (size_t)(--end - (run + 1)) * sizeof *run);
    }
    sums->count = (size_t)(end - sums->runs);
    return true;
}

void ckpt_sums_add(ckpt_sums *sums, const uint8_t *bytes, uint64_t offset, size_t size)
{
    uint64_t end = ckpt_min(offset + size, sums->size);
    pthread_mutex_lock(&sums->lock);
    for (uint64_t at = offset; at < end;) {
        ckpt_summed_run piece = find_gap(sums, at);
        uint32_t seed = piece.crc;
        piece.end = ckpt_min(piece.end, end);
        if (piece.start < piece.end) {
            pthread_mutex_unlock(&sums->lock);
            piece.crc = ckpt_crc32(seed, bytes + (piece.start - offset), piece.end - piece.start);
            pthread_mutex_lock(&sums->lock);
            if (!insert(sums, piece, seed))
                continue;
        }
        at = piece.end;
    }
    pthread_mutex_unlock(&sums->lock);
}

ckpt_summed_run ckpt_sums_front(ckpt_sums *sums, uint64_t *gap_end)
{
    pthread_mutex_lock(&sums->lock);
    ckpt_summed_run front = sums->runs[0];
    *gap_end = next_start(sums, sums->runs);
    pthread_mutex_unlock(&sums->lock);
    return front;
}
