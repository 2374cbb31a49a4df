/* One training step: its programs, and the running of them.
 *
 * Where nothing stands between a gradient and its update, a step is one *fused* program that does
 * every optimizer in turn. Accumulation, clipping by norm, a loss scaler or the skipping of bad
 * steps make it *staged*: each optimizer sums its gradients, the host looks at their norm, and only
 * then are they applied. */
#ifndef TRAINER_RUN_STEP_H
#define TRAINER_RUN_STEP_H

#include "optim/scaler.h"
#include "run/feed.h"
#include "run/weights.h"

typedef struct trainer trainer;

enum { MAX_READINGS = MAX_LOSSES + 2 * MAX_OPTIMIZERS + 2 };

/* A step reports the graph's losses, and after them each optimizer's own. */
enum { OWN_LOSSES = MAX_LOSSES, REPORTED_LOSSES = OWN_LOSSES + MAX_OPTIMIZERS };

/* What a step measured besides its loss and rate. Names need no escaping in JSON. */
typedef struct {
    size_t count;
    struct reading {
        char name[96];
        double value;
    } at[MAX_READINGS];
} readings;

/* A program that reads a batch. */
typedef struct {
    program *code;
    tensor losses[REPORTED_LOSSES]; /* those that it computes */
} batch_pass;

/* One optimizer's part of a step. All but the first two are for staged steps. */
typedef struct {
    int loss;                      /* its place among the graph's */
    batch_pass passes[FEED_SIZES]; /* in a fused step, the first stage's do everything */
    program *clear, *measure, *apply;
    tensor lengths; /* of pieces of the summed gradient */
    double norm;
} stage;

typedef struct {
    int64_t accumulate, steps_per_epoch;
    bool staged;
    bool starved; /* the last step failed for want of a batch, and changed nothing */
    loss_scaler scaler;
    stage stages[MAX_OPTIMIZERS];
    tensor coefficients, factor; /* each entry's update; what a batch's gradient is multiplied by */
    tensor former_buffers;       /* from before the stage */
    program *roll_back;          /* to those; NULL without any */
    update_coefficients *host_coefficients;
    float *host_lengths;
    double losses[REPORTED_LOSSES];
} stepper;

/* Builds the run's training programs. Its `stepper` has `accumulate` and `steps_per_epoch` set. */
ckpt_status step_build(trainer *run, ckpt_error *err);
void step_free(stepper *self);
/* Takes the run's next step, and leaves what it measured in the run. */
ckpt_status step_take(trainer *run, ckpt_error *err);

#endif
