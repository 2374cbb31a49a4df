/* Takes a ring of slots through two crews of threads: one that computes, with a thread for each
 * core, and one that waits for the disk. Neither then idles while the other works. */
#ifndef CKPT_RELAY_H
#define CKPT_RELAY_H

#include <pthread.h>
#include <semaphore.h>

#include "io/reader.h"

enum { CKPT_RELAY_MOST_THREADS = 8, CKPT_RELAY_MOST_SLOTS = 16 };

/* What happens to each slot that is sent, in this order. */
typedef struct {
    void (*fill)(void *context, size_t slot, ckpt_reader *reader);
    void (*close)(void *context, size_t slot); /* one at a time, in the order of sending */
    void (*write)(void *context, size_t slot);
    void *context;
} ckpt_relay_stages;

typedef struct {
    pthread_t threads[CKPT_RELAY_MOST_THREADS];
    size_t size, limit;
} ckpt_crew;

typedef struct {
    ckpt_relay_stages stages;
    size_t slot_count;
    ckpt_crew fillers, writers;
    sem_t unfilled;
    struct {
        sem_t filled, written;
        bool in_flight;
    } slots[CKPT_RELAY_MOST_SLOTS];
    size_t next_to_send;
    atomic_size_t taken_to_fill;
    pthread_mutex_t turn; /* guards `next_to_close`, and the closing of that slot */
    size_t next_to_close;
    atomic_bool stopping;
} ckpt_relay;

/* How many slots keep this machine's cores and a disk busy. */
size_t ckpt_relay_slot_count(void);
/* `slot_count` must come from ckpt_relay_slot_count. Threads start as they are needed; if none can,
 * the caller does the work. */
void ckpt_relay_init(ckpt_relay *relay, size_t slot_count, ckpt_relay_stages stages);
/* Sends the slots in turn, from 0. Each must have been awaited since it was last sent. */
void ckpt_relay_send(ckpt_relay *relay, ckpt_reader *callers_reader);
/* Returns once the slot is written, or at once if it is not under way. */
void ckpt_relay_await(ckpt_relay *relay, size_t slot);
/* After every slot has been awaited. */
void ckpt_relay_free(ckpt_relay *relay);

#endif
