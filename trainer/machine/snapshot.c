/* Takes snapshots with as short a pause as each device allows. A GPU copies within its own memory
 * if it has room. The CPU copies on all threads, into memory that between saves the system may take
 * back. */
#include "machine/snapshot.h"

#include <string.h>
#include <sys/mman.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

enum { PAGE = 4 << 10, HUGE_PAGE = 2 << 20, WORTH_THREADS = 16 << 20 };

static bool make_room(snapshot *self, const machine *on)
{
    if (self->room)
        return true;
    size_t size = align_up(on->saved_size, on->saved_size < WORTH_THREADS ? PAGE : HUGE_PAGE);
    void *room = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED)
        return false;
    madvise(room, size, MADV_HUGEPAGE); /* only advice: small pages work too */
    self->room = room;
    self->room_size = size;
    return true;
}

/* Its pages stay mapped, which saves the next snapshot most of its time, unless they are needed. */
static void offer_back(const snapshot *self)
{
    if (self->room_size >= WORTH_THREADS)
        madvise(self->room, self->room_size, MADV_FREE);
}

static void *map_pages(void *argument)
{
    const snapshot *self = argument;
    for (size_t at = 0; at < self->room_size; at += PAGE)
        self->room[at] = 0;
    offer_back(self);
    return NULL;
}

static void await_pages(snapshot *self)
{
    if (self->mapping)
        pthread_join(self->mapper, NULL);
    self->mapping = false;
}

void snapshot_expect(snapshot *self, const machine *on)
{
    if (!on->mirrored && !self->room && on->saved_size >= WORTH_THREADS && make_room(self, on))
        self->mapping = pthread_create(&self->mapper, NULL, map_pages, self) == 0;
}

/* Stores that go past the cache need not first read what they replace, which nearly halves the
 * time. memcpy makes them only for sizes that a thread's share may not reach. `to` starts a page.
 */
static void copy_past_cache(char *to, const char *from, size_t size)
{
    size_t done = 0;
#ifdef __SSE2__
    for (; done + sizeof(__m128i) <= size; done += sizeof(__m128i))
        _mm_stream_si128((__m128i *)(to + done), _mm_loadu_si128((const __m128i *)(from + done)));
    _mm_sfence();
#endif
    memcpy(to + done, from + done, size - done);
}

static void copy_state(snapshot *self, const machine *on)
{
    await_pages(self);
#pragma omp parallel for schedule(dynamic) if (on->saved_size >= WORTH_THREADS)
    for (size_t at = 0; at < on->saved_size; at += WORTH_THREADS)
        copy_past_cache(self->room + at, on->mirror + at,
                        (size_t)smaller(WORTH_THREADS, on->saved_size - at));
    self->bytes = self->room;
}

static ckpt_status download(snapshot *self, machine *on, bool runs_go_on, ckpt_error *err)
{
    if (on->upload_due) /* the mirror is ahead of the device */
        return CKPT_OK;
    if (runs_go_on)
        TRY(machine_check(on, on->backend->hold(&self->held, on->device, on->saved_size),
                          "copy its state", err));
    const tensor saved = {.type = ELEMENT_BYTE, .shape = {1, {(int64_t)on->saved_size}}};
    return self->held ? CKPT_OK : machine_read(on->mirror, on, NULL, &saved, err);
}

ckpt_status snapshot_take(snapshot *self, machine *on, bool runs_go_on, ckpt_error *err)
{
    self->bytes = on->mirror;
    if (on->mirrored)
        return download(self, on, runs_go_on, err);
    if (runs_go_on && make_room(self, on))
        copy_state(self, on);
    return CKPT_OK;
}

bool snapshot_is_state(const snapshot *self, const machine *on)
{
    return !on->mirrored && self->bytes == on->mirror;
}

ckpt_status snapshot_complete(snapshot *self, const machine *on, ckpt_error *err)
{
    if (!self->held)
        return CKPT_OK;
    self->held = false;
    /* Not machine_check, which belongs to the thread that runs the device. */
    backend_failure failure = on->backend->read_held(self->bytes, on->device, on->saved_size);
    return failure ? ckpt_fail(err, CKPT_UNSUPPORTED, "device %s cannot return its state: %s",
                               on->backend->name, failure)
                   : CKPT_OK;
}

void snapshot_drop(snapshot *self)
{
    if (self->bytes == self->room)
        offer_back(self);
    self->bytes = NULL;
    self->held = false;
}

void snapshot_close(snapshot *self)
{
    await_pages(self);
    if (self->room)
        munmap(self->room, self->room_size);
}
