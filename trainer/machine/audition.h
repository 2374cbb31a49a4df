/* Before a device trains anything, it must agree with the CPU on one small step of every kind. */
#ifndef TRAINER_MACHINE_AUDITION_H
#define TRAINER_MACHINE_AUDITION_H

#include "machine/machine.h"

/* Tries the machine's device in its precision, and leaves the machine as it was. The CPU passes. */
ckpt_status machine_audition(const machine *on, ckpt_error *err);

/* A small model, whose parameters stand in for its inputs too. */
typedef struct {
    const char *subject;
    const char *layers; /* JSON without the brackets around it, and with ' for " */
} audition_piece;

/* Between them, and the update, they use every kind of kernel. The last has no subject. */
extern const audition_piece audition_pieces[];

#endif
