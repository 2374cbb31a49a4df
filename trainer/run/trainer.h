/* One training run, from its config to its last save. Nothing here prints or exits. */
#ifndef TRAINER_RUN_TRAINER_H
#define TRAINER_RUN_TRAINER_H

#include "run/feed.h"
#include "run/folder.h"
#include "run/weights.h"

#include <stdatomic.h>

typedef struct trainer trainer;

enum { MAX_SCORES = 8, MAX_HOOKS = 16, NO_STEP = -1 };

/* The results of one validation. */
typedef struct {
    int64_t step; /* NO_STEP before the first */
    size_t count;
    const char *names[MAX_SCORES];
    double values[MAX_SCORES];
} scores;

/* How a run tells its user what is happening. */
typedef struct {
    void *context;
    void (*noted)(void *context, const char *text); /* one line, safe to print */
    void (*stepped)(void *context, const trainer *run);
    void (*validated)(void *context, const scores *results);
} observer;

typedef struct {
    const char *config, *out;
    const char *const *overrides; /* KEY=VALUE */
    size_t override_count;
    const char *device, *precision;
    bool resume;
    const char *resume_path; /* a file or a folder; NULL for `out` */
    int64_t stop_at;         /* or NO_STEP */
    int64_t save_every;      /* 0 leaves it to the config */
    const atomic_bool *interrupted;
    observer observer;
} run_options;

struct trainer {
    run_options options;
    section config;
    int64_t steps;
    uint64_t seed;
    graph graph;
    machine machine;
    weights weights;
    schedule schedule;
    feed training;
    program *programs[FEED_SIZES];
    folder folder;
    void *hooks[MAX_HOOKS]; /* in the order of their table; NULL for one that is off */

    int64_t step;             /* completed so far */
    double loss, lr, step_ms; /* of the last step; the loss is NaN until one has run */
    scores validation;
    int64_t saved_step;     /* of the folder's newest save, or NO_STEP */
    file_path resumed_from; /* or "" */
    cJSON *changes;         /* of the config since the checkpoint, for the log */
};

/* Reads the config and the data and compiles the model, writing nothing. `run` starts zeroed, and
 * must be closed even after a failure. */
ckpt_status trainer_open(trainer *run, const run_options *options, ckpt_error *err);
/* Claims the folder, resumes if asked to, and proves that saving and loading work. */
ckpt_status trainer_begin(trainer *run, ckpt_error *err);
/* Trains until the end, `stop_at` or an interruption, and saves. */
ckpt_status trainer_train(trainer *run, ckpt_error *err);
void trainer_close(trainer *run);

void trainer_note(const trainer *run, const char *format, ...) PRINTF_LIKE(2);
/* Adds each score to a JSON object. */
void scores_to_json(cJSON *object, const scores *results);

#endif
