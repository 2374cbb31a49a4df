/* Ties a data set's arrays to a model's inputs, and moves batches to the device. A short last batch
 * gets programs of its own size, so it is neither padded nor dropped.
 * With several ranks, each moves only its part, though sizes here are those of whole batches.
 *
 * Configure `data`, open the feed, bind each program before its forward pass, and start the feed.
 * Then fetch a batch, and send it before each run of a program. */
#ifndef TRAINER_RUN_FEED_H
#define TRAINER_RUN_FEED_H

#include "data/batch.h"
#include "machine/machine.h"
#include "team/team.h"

enum { FEED_SIZES = 2 };

typedef struct {
    const program *program;
    tensor *inputs; /* where each column goes */
} feed_binding;

/* Starts zeroed, is never moved once open, and must be closed even after a failure. */
typedef struct {
    dataset data;
    const graph *model;
    team *team;               /* whose ranks share each batch, or NULL; set it before opening */
    int64_t rows[FEED_SIZES]; /* of the first batch, then of the last if that differs */
    size_t size_count;
    batch_layout layout;
    feed_binding *bindings;
    size_t binding_count;
    prefetcher *ahead;
    const char *block; /* the batch that was fetched last */
} feed;

/* Loads the arrays that the model reads, and any others that the caller has marked as used. */
ckpt_status feed_open(feed *source, const graph *model, ckpt_error *err);
/* The graph to make a program of, for batches of one of the feed's sizes. */
ckpt_status feed_model(const graph **out, const feed *source, int64_t rows, ckpt_error *err);
/* Gives a program's inputs their values, for batches of one of the feed's sizes. Its stored tensors
 * already have theirs. */
ckpt_status feed_bind(feed *source, program *code, int64_t rows, ckpt_error *err);
/* Checks every index against what the bound programs accept, as kernels trust theirs, and starts
 * the thread that makes batches. */
ckpt_status feed_start(feed *source, ckpt_error *err);
void feed_close(feed *source);

/* Makes a batch, numbered from the start of the run, the one to be sent. Fails on all ranks or
 * on none. */
ckpt_status feed_fetch(int64_t *rows, feed *source, int64_t batch, ckpt_error *err);
/* Copies that batch to a program bound for its size. */
ckpt_status feed_send(const feed *source, machine *on, const program *code, ckpt_error *err);

#endif
