/* A model's parameters on a device, with all that is kept for each, and their update. */
#ifndef TRAINER_RUN_WEIGHTS_H
#define TRAINER_RUN_WEIGHTS_H

#include "optim/optimizer.h"
#include "run/machine.h"

typedef struct {
    int node;
    tensor weight, average; /* the average is absent without an EMA */
    tensor slots[MAX_SLOTS];
    int64_t updates; /* a host integer, so no device can ever claim it */
} parameter;

typedef struct {
    const graph *graph;
    parameter *parameters;
    size_t count;
    optimizer optimizer;
    bool averaged;
    double average_decay;
    int64_t average_updates;
    tensor coefficients;         /* for each parameter in turn */
    update_coefficients *staged; /* the host's copy */
} weights;

/* Reserves the state. The caller has set the graph, the optimizer and the average's settings. */
ckpt_status weights_place(weights *all, machine *on, ckpt_error *err);
void weights_free(weights *all);

/* Draws the first weights into the snapshot. */
void weights_initialize(weights *all, const machine *on, uint64_t seed);
/* Starts the moving average again from the weights in the snapshot. */
void weights_restart_average(weights *all, const machine *on);

/* Makes these the values of a program's parameters. */
void weights_bind(const weights *all, program *code);
/* Appends the update of each parameter to a program that has their gradients. */
void weights_emit_updates(const weights *all, program *code);
/* Counts one more update and sends its coefficients to the device. */
ckpt_status weights_advance(weights *all, machine *on, double lr, ckpt_error *err);

#endif
