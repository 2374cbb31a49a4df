/* Optimizers, with PyTorch's names, settings and state, and their groups of parameters. */
#ifndef TRAINER_OPTIM_OPTIMIZER_H
#define TRAINER_OPTIM_OPTIMIZER_H

#include "backend/backend.h"
#include "optim/schedule.h"

#define SOLE_OPTIMIZER "main" /* the name of the config's "optimizer" */

enum { MAX_OPTIMIZERS = 8 };
/* Every optimizer's first setting. Two others count wherever they stand: "maximize", and
 * "momentum" or the first of "betas", which a schedule may cycle. */
enum { OPTIMIZER_LR };

#define OPTIMIZER_HINTS                                                                            \
    {.key = "foreach", .kind = SETTING_HINT}, {.key = "fused", .kind = SETTING_HINT},              \
        {.key = "capturable", .kind = SETTING_HINT},                                               \
    {                                                                                              \
        .key = "differentiable", .kind = SETTING_HINT                                              \
    }

typedef struct {
    const char *name;
    const setting *settings;
    update_rule rule;
    /* Names the tensors kept for each parameter, leaving NULL those that are not needed. */
    void (*slots)(const char *names[MAX_SLOTS], const settings *values);
    /* Sets `rule` and `penalty` for a parameter's update number `update`, counted from 1. Like
     * PyTorch, works in double and rounds each coefficient once. */
    void (*coefficients)(update_coefficients *out, const settings *values, int64_t update);
    /* Optional: what is wrong with the combination of settings, or NULL. */
    const char *(*objection)(const settings *values);
} optimizer_type;

/* A "parameters" key: patterns for names, as the shell matches them. */
typedef struct {
    section list; /* its `json` is NULL without the key, which selects everything */
} selection;

typedef struct {
    selection members;
    settings values;
} parameter_group;

typedef struct {
    const char *name;
    section config;
    const optimizer_type *type;
    int momentum, maximize; /* their places among its settings, or NO_SETTING */
    selection members;
    parameter_group *groups; /* the config's, after one for the rest, if any are left */
    size_t group_count;
    double clip_norm, clip_value; /* 0 for none */
    schedule schedule;
} optimizer;

/* Reads "optimizer" or "optimizers". `out` starts zeroed, and must be freed even after a failure.
 */
ckpt_status optimizers_configure(optimizer out[MAX_OPTIMIZERS], size_t *count, const section *root,
                                 ckpt_error *err);
/* Settles the groups for the names of the parameters that it trains, and gives each one's. */
ckpt_status optimizer_group(size_t *groups, optimizer *self, const char *const *names, size_t count,
                            ckpt_error *err);
/* Reads its own schedule or else the config's, once the groups are settled. */
ckpt_status optimizer_schedule(optimizer *self, const section *root, const run_length *length,
                               ckpt_error *err);
void optimizer_free(optimizer *self);

/* A group's settings, as the schedule has them once `step` steps are done. */
settings optimizer_settings(const optimizer *self, size_t group, int64_t step);
/* What every rule starts from, with those settings: how gradients are turned and limited. */
update_coefficients optimizer_gradient_terms(const optimizer *self, const settings *values);
/* A group's settings as an entry of PyTorch's `param_groups`. */
ckpt_value *optimizer_group_state(ckpt_doc *doc, const optimizer *self, size_t group, int64_t step);
/* The state_dict of PyTorch's scheduler, or NULL without a schedule. */
ckpt_value *optimizer_schedule_state(ckpt_doc *doc, const optimizer *self, int64_t step);

ckpt_status selection_read(selection *out, const section *in, ckpt_error *err);
bool selection_has(const selection *chosen, const char *name);
/* Refuses a pattern that matches none of the names. */
ckpt_status selection_check(const selection *chosen, const char *const *names, size_t count,
                            ckpt_error *err);

#endif
