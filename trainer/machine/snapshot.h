/* The saved part of a machine's state at one moment, for another thread to write while runs go on.
 * There is one at a time. */
#ifndef TRAINER_MACHINE_SNAPSHOT_H
#define TRAINER_MACHINE_SNAPSHOT_H

#include "machine/machine.h"

#include <pthread.h>

/* It starts zeroed, and must be closed. */
typedef struct {
    char *bytes;
    bool held; /* on the device, and not yet in `bytes` */
    /* Memory of its own, which a machine that has no separate mirror needs. */
    char *room;
    size_t room_size;
    pthread_t mapper;
    bool mapping;
} snapshot;

/* Has its memory mapped in the background, once. Taking it is then only a copy, and a lack of
 * memory shows early. */
void snapshot_expect(snapshot *self, const machine *on);
ckpt_status snapshot_take(snapshot *self, machine *on, bool runs_go_on, ckpt_error *err);
/* Whether nothing was copied, as no runs go on or memory is short. None may, until it is dropped.
 */
bool snapshot_is_state(const snapshot *self, const machine *on);
/* Makes `bytes` readable. Any thread may do this, and drop it. */
ckpt_status snapshot_complete(snapshot *self, const machine *on, ckpt_error *err);
void snapshot_drop(snapshot *self);
void snapshot_close(snapshot *self);

#endif
