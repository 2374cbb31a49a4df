/* One training run, from its config to its last save. Nothing here prints or exits. */
#ifndef TRAINER_RUN_TRAINER_H
#define TRAINER_RUN_TRAINER_H

#include "base/files.h"
#include "machine/snapshot.h"
#include "run/folder.h"
#include "run/step.h"

#include <stdatomic.h>

typedef struct hook_type hook_type;
typedef struct save_job save_job;

enum { MAX_SCORES = 8, MAX_HOOKS = 32 };

/* The results of one validation. */
typedef struct {
    int64_t step; /* NO_STEP before the first */
    size_t count;
    const char *names[MAX_SCORES];
    bool lower_is_better[MAX_SCORES];
    double values[MAX_SCORES];
} scores;

/* How a run tells its user what is happening. */
typedef struct {
    void *context;
    void (*noted)(void *context, const char *text); /* one line, safe to print */
    void (*stepped)(void *context, const trainer *run);
    void (*validated)(void *context, const scores *results);
} observer;

extern const observer silent_observer;

typedef struct {
    const hook_type *type;
    void *self;
    bool owned; /* by the run, which frees it */
} hook;

typedef struct {
    const char *config, *out;
    const cJSON *config_json;     /* used instead of the file, which then only names it; or NULL */
    const char *const *overrides; /* KEY=VALUE */
    size_t override_count;
    const char *device;
    const char *precision; /* NULL leaves it to the config */
    bool evaluate_only;    /* the training data is not loaded, and there is no step to take */
    bool resume;
    const char *resume_path; /* a file or a folder; NULL for `out` */
    const char *init;        /* the same, for the weights of a run that starts afresh; or NULL */
    int64_t stop_at;         /* or NO_STEP */
    int64_t save_every;      /* 0 leaves it to the config */
    const hook_type *const
        *hook_types;   /* the config's, in order: the one that saves, then NULL, come last */
    const hook *hooks; /* the caller's own */
    size_t hook_count;
    const atomic_bool *interrupted;
    observer observer; /* hears nothing but on rank 0 */
    team *team;
} run_options;

struct trainer {
    run_options options;
    section config;
    int64_t steps;
    uint64_t seed;
    graph graph;
    machine machine;
    weights weights;
    feed training;
    stepper stepper;
    folder folder;
    hook hooks[MAX_HOOKS];
    size_t hook_count;

    int64_t step;             /* completed so far */
    double loss, lr, step_ms; /* of the last step, as are the next three; NaN before the first */
    readings readings;
    int64_t samples;
    bool skipped; /* an optimizer made no update, as its gradient was not finite */
    scores validation;
    bool converged;   /* early stopping has ended the run */
    bool interrupted; /* on any rank */

    retention keep;
    int64_t longest_save_gap; /* in steps, by the config or the options */
    save_job *saving;         /* in the background, or NULL */
    snapshot snapshot;        /* the saving thread's, while there is one */
    int64_t saved_step;       /* of the folder's newest save, or NO_STEP */
    file_path resumed_from;   /* or "" */
    cJSON *changes;           /* of the config since the checkpoint, for the log */
};

/* With a team, every rank makes the next three calls, and each call fails on all or on none. */

/* Reads the config and the data and compiles the model, writing nothing. `run` starts zeroed, and
 * must be closed even after a failure. */
ckpt_status trainer_open(trainer *run, const run_options *options, ckpt_error *err);
/* Claims the folder, resumes if asked to, and proves that saving and loading work. */
ckpt_status trainer_begin(trainer *run, ckpt_error *err);
/* Trains until the end, `stop_at` or an interruption, and saves. */
ckpt_status trainer_train(trainer *run, ckpt_error *err);
void trainer_close(trainer *run);

bool trainer_has_finished(const trainer *run);
/* Unless it is interrupted. */
bool trainer_has_steps_after(const trainer *run, int64_t step);
void trainer_note(const trainer *run, const char *format, ...) PRINTF_LIKE(2);
/* Adds each score to a JSON object, and gives it. When out of memory, deletes it and gives NULL. */
cJSON *scores_to_json(cJSON *object, const scores *results);

#endif
