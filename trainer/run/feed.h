/* Runs a model on a data set's batches. A short last batch gets a program of its own size, so it is
 * neither padded nor dropped. */
#ifndef TRAINER_RUN_FEED_H
#define TRAINER_RUN_FEED_H

#include "data/dataset.h"
#include "run/weights.h"

typedef struct {
    program *program;
    int64_t rows;
    tensor *inputs; /* where each array's rows go */
} feed_variant;

typedef struct {
    dataset data;
    feed_variant variants[2]; /* the first batch's size, then the last's if that differs */
    size_t variant_count;
    int64_t *samples;
    void *staging;
} feed;

typedef struct {
    const program *program;
    int64_t rows;
    float loss;
} batch_result;

/* Loads `out->data`, which the caller has configured, and emits the forward pass of each variant.
 * The caller may add to the programs before the machine starts. `config` names the model's file. */
ckpt_status feed_open(feed *out, machine *on, const weights *model, const char *config,
                      ckpt_error *err);
void feed_close(feed *source);

ckpt_status feed_run(batch_result *out, feed *source, machine *on, int64_t batch, ckpt_error *err);

#endif
