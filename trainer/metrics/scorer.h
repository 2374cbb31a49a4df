/* Runs a model over held-out data and totals its losses and metrics. The validation hook and
 * `ckpt eval` both score through this. */
#ifndef TRAINER_METRICS_SCORER_H
#define TRAINER_METRICS_SCORER_H

#include "metrics/metric.h"
#include "run/trainer.h"

enum { MAX_PICTURED = 8, MAX_PROBES = MAX_SCORES * METRIC_INPUTS + MAX_PICTURED + 1 };

/* A node whose value is copied to the host after each batch. */
typedef struct {
    int node; /* in the program that ran last */
    int nodes[FEED_SIZES];
    tensor outputs[FEED_SIZES];
    operand current;
} probe;

/* Starts zeroed, is never moved once open, and must be closed even after a failure. */
typedef struct scorer {
    machine *machine;
    uint64_t seed;
    int64_t every;
    bool averaged; /* the config asks for the EMA */
    feed source;
    program *programs[FEED_SIZES];
    probe probes[MAX_PROBES];
    size_t probe_count;
    metric metrics[MAX_SCORES];
    probe *metric_probes[MAX_SCORES][METRIC_INPUTS];
    size_t metric_count;
    phrase loss_names[MAX_SCORES];
    size_t loss_count;

    /* These are set only in a run that just evaluates. */
    probe *pictured[MAX_PICTURED]; /* the layers listed under "images" */
    size_t pictured_count;
    probe *backdrop; /* the first input that is an image, if any */
} scorer;

/* Reads the `validation` section, loads its data and adds programs to the run's machine, which has
 * not started. Names the scores in `results`. */
ckpt_status scorer_open(scorer *self, scores *results, trainer *run, const section *config,
                        ckpt_error *err);
void scorer_close(scorer *self);
/* Scores the first `batches` batches. `out`, which may be NULL, is shown each of them. */
ckpt_status scorer_run(double values[MAX_SCORES], scorer *self, int64_t batches, predictor *out,
                       ckpt_error *err);
/* Runs the current batch again, with other values for one input unless that is NULL. */
ckpt_status scorer_run_with(scorer *self, const program *code, const tensor *input,
                            const void *values, ckpt_error *err);

#endif
