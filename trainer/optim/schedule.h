/* Learning-rate schedules, with PyTorch's names, settings and state. Each is a closed form of its
 * position, which counts steps or epochs, so it has no other state to lose. */
#ifndef TRAINER_OPTIM_SCHEDULE_H
#define TRAINER_OPTIM_SCHEDULE_H

#include "config/config.h"

#define SCHEDULE_KEYS "type", "warmup", "warmup_factor", "by_epoch" /* that all of them take */

typedef struct schedule schedule;

typedef struct {
    int64_t steps, steps_per_epoch;
} run_length;

/* All after `rate` are optional. */
typedef struct {
    const char *name;
    const setting *settings;
    const char *const *other_keys; /* SCHEDULE_KEYS, and those that `read` takes */
    const char *telling_key;       /* by which PyTorch's state of it is known */
    double (*rate)(const schedule *plan, double base, int64_t position);
    const char *length_key; /* a setting that defaults to the run's length */
    ckpt_status (*read)(schedule *plan, const section *in, size_t groups, ckpt_error *err);
    /* The `initial_lr` of a group whose own rate is `lr`. */
    double (*base)(const schedule *plan, size_t group, double lr);
    void (*momentum)(double *momentum, const schedule *plan, int64_t position);
    /* Adds what PyTorch's scheduler keeps in the optimizer's groups. */
    void (*save_in_group)(ckpt_value *group, ckpt_doc *doc, const schedule *plan, double base);
} schedule_type;

struct schedule {
    const schedule_type *type; /* NULL keeps the rate constant */
    phrase path;               /* in the config */
    settings values;
    const cJSON *numbers; /* a setting that may be a list */
    bool linear;          /* one-cycle's way from rate to rate */
    int64_t warmup;       /* positions before the schedule proper starts */
    double warmup_factor;
    int64_t period; /* steps in one position */
    int64_t length; /* positions in the run, after the warm-up */
    int64_t lead;   /* of a resumed scheduler's position over what the step implies */
};

ckpt_status schedule_configure(schedule *out, const section *in, const run_length *length,
                               size_t groups, ckpt_error *err);

/* PyTorch's `last_epoch`, once `step` steps are done. */
int64_t schedule_position(const schedule *plan, int64_t step);
double schedule_base(const schedule *plan, size_t group, double lr);
double schedule_rate(const schedule *plan, double base, int64_t position);
/* PyTorch's state_dict, for a list of the groups' base rates. With a warm-up it is that of
 * SequentialLR over LinearLR and the schedule proper. */
ckpt_value *schedule_state(ckpt_doc *doc, const schedule *plan, ckpt_value *bases,
                           int64_t position);
/* The name of the schedule that another trainer's state belongs to, or NULL. */
const char *schedule_recognize(const ckpt_value *state);

#endif
