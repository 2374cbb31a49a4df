/* Each crew takes the slots in the order of the ring. */
#include "io/relay.h"

#include <sched.h>

#include "io/pool.h"
#include "util/bytes.h"

enum { SPARE_SLOTS = 6 }; /* beyond those that the cores are filling */

_Static_assert(CKPT_RELAY_MOST_THREADS + SPARE_SLOTS <= CKPT_RELAY_MOST_SLOTS, "the ring fits");

static void await(sem_t *event)
{
    while (sem_wait(event) != 0) /* a signal interrupted it */
        continue;
}

/* This and the next return false once the relay stops. */
static bool fill_next(ckpt_relay *relay, ckpt_reader *reader)
{
    await(&relay->unfilled);
    if (relay->stopping)
        return false;
    size_t slot = relay->taken_to_fill++ % relay->slot_count;
    relay->stages.fill(relay->stages.context, slot, reader);
    sem_post(&relay->slots[slot].filled);
    return true;
}

static bool write_next(ckpt_relay *relay)
{
    pthread_mutex_lock(&relay->turn);
    size_t slot = relay->next_to_close;
    await(&relay->slots[slot].filled); /* with the lock held, so that no later slot overtakes it */
    bool goes_on = !relay->stopping;
    if (goes_on) {
        relay->stages.close(relay->stages.context, slot);
        relay->next_to_close = (slot + 1) % relay->slot_count;
    }
    pthread_mutex_unlock(&relay->turn);
    if (goes_on) {
        relay->stages.write(relay->stages.context, slot);
        sem_post(&relay->slots[slot].written);
    }
    return goes_on;
}

static void *keep_filling(void *relay)
{
    ckpt_reader reader = {0};
    while (fill_next(relay, &reader))
        sched_yield(); /* else a writer waits for the end of our time slice, and the disk idles */
    ckpt_reader_free(&reader);
    return NULL;
}

static void *keep_writing(void *relay)
{
    while (write_next(relay))
        continue;
    return NULL;
}

/* Returns whether the crew has a thread. */
static bool reinforce(ckpt_crew *crew, void *(*work)(void *), ckpt_relay *relay)
{
    if (crew->size < crew->limit)
        crew->size += pthread_create(&crew->threads[crew->size], NULL, work, relay) == 0;
    return crew->size > 0;
}

static void dismiss(const ckpt_crew *crew, sem_t *awaited)
{
    for (size_t i = 0; i < crew->size; i++)
        sem_post(awaited);
    for (size_t i = 0; i < crew->size; i++)
        pthread_join(crew->threads[i], NULL);
}

size_t ckpt_relay_slot_count(void)
{
    return ckpt_min(ckpt_core_count(), CKPT_RELAY_MOST_THREADS) + SPARE_SLOTS;
}

void ckpt_relay_init(ckpt_relay *relay, size_t slot_count, ckpt_relay_stages stages)
{
    /* Writers take only half of the slots, so that the rest are full if all writes end at once. */
    *relay = (ckpt_relay){.stages = stages,
                          .slot_count = slot_count,
                          .fillers.limit = slot_count - SPARE_SLOTS,
                          .writers.limit = slot_count / 2,
                          .turn = PTHREAD_MUTEX_INITIALIZER};
    sem_init(&relay->unfilled, 0, 0);
    for (size_t i = 0; i < relay->slot_count; i++) {
        sem_init(&relay->slots[i].filled, 0, 0);
        sem_init(&relay->slots[i].written, 0, 0);
    }
}

void ckpt_relay_send(ckpt_relay *relay, ckpt_reader *callers_reader)
{
    relay->slots[relay->next_to_send].in_flight = true;
    relay->next_to_send = (relay->next_to_send + 1) % relay->slot_count;
    sem_post(&relay->unfilled);
    if (!reinforce(&relay->fillers, keep_filling, relay))
        fill_next(relay, callers_reader);
    if (!reinforce(&relay->writers, keep_writing, relay))
        write_next(relay);
}

void ckpt_relay_await(ckpt_relay *relay, size_t slot)
{
    if (relay->slots[slot].in_flight)
        await(&relay->slots[slot].written);
    relay->slots[slot].in_flight = false;
}

void ckpt_relay_free(ckpt_relay *relay)
{
    relay->stopping = true;
    dismiss(&relay->fillers, &relay->unfilled);
    /* Every slot is closed, so the writers wait for the one that would be sent next. */
    dismiss(&relay->writers, &relay->slots[relay->next_to_send].filled);
    sem_destroy(&relay->unfilled);
    for (size_t i = 0; i < relay->slot_count; i++) {
        sem_destroy(&relay->slots[i].filled);
        sem_destroy(&relay->slots[i].written);
    }
}
