/* Optimizers and learning-rate schedules, with PyTorch's names, settings and state. */
#ifndef TRAINER_OPTIM_OPTIMIZER_H
#define TRAINER_OPTIM_OPTIMIZER_H

#include "backend/backend.h"
#include "config/config.h"

enum { MAX_SLOTS = MAX_KERNEL_OUTPUTS - UPDATE_FIRST_SLOT };
enum { OPTIMIZER_LR }; /* every optimizer's first setting */

typedef struct {
    const char *name;
    const setting *settings;
    update_rule rule;
    const char *slots[MAX_SLOTS]; /* tensors kept for each parameter */
    size_t slot_count;
    /* For a parameter's update number `update`, counted from 1. */
    void (*coefficients)(update_coefficients *out, const settings *values, double lr,
                         int64_t update);
} optimizer_type;

typedef struct {
    const optimizer_type *type;
    settings values;
} optimizer;

typedef struct {
    const char *name;
    const setting *settings;
    const char *length_key; /* a setting that defaults to the run's steps, or NULL */
    /* The rate once `step` steps are done. A closed form, so a schedule has no state to lose. */
    double (*rate)(const settings *values, double base, int64_t step);
} schedule_type;

typedef struct {
    const schedule_type *type; /* NULL keeps the rate constant */
    settings values;
    double base;
} schedule;

ckpt_status optimizer_configure(optimizer *out, const section *root, ckpt_error *err);
ckpt_status schedule_configure(schedule *out, const section *root, double base, int64_t steps,
                               ckpt_error *err);
double schedule_rate(const schedule *plan, int64_t step);

#endif
