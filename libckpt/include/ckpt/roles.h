/* Roles: what the parts of a checkpoint are for. */
#ifndef CKPT_PUBLIC_ROLES_H
#define CKPT_PUBLIC_ROLES_H

#include <ckpt/base.h>

CKPT_BEGIN_API

typedef enum {
    CKPT_ROLE_WEIGHTS,
    CKPT_ROLE_EMA,
    CKPT_ROLE_OPTIMIZER,
    CKPT_ROLE_SCHEDULER,
    CKPT_ROLE_SCALER,
    CKPT_ROLE_RNG,
    CKPT_ROLE_HOOK,
    CKPT_ROLE_PROGRESS,
    CKPT_ROLE_CONFIG,
    CKPT_ROLE_COUNT
} ckpt_role_kind;

typedef struct {
    size_t group;
    const char *name;      /* from `param_names`, or NULL */
    const ckpt_value *key; /* its key in the optimizer's state */
    ckpt_value *slots;     /* its map of state, or NULL if it has none */
    ckpt_value *step;      /* as stored, or NULL */
} ckpt_optimizer_entry;

typedef struct {
    const char *algorithm; /* as far as the file tells, such as "Adam or AdamW"; or NULL */
    ckpt_value *groups;    /* a list of maps of settings */
    /* A parameter each, in the groups' order; then state that no group lists, as one more group. */
    const ckpt_optimizer_entry *entries;
    size_t entry_count;
    size_t number_steps, host_steps, device_steps; /* plain numbers; tensors, by their tag */
    int64_t min_step, max_step;                    /* -1 without steps */
    size_t device_step_groups; /* capturable or fused: they keep steps beside the weights */
} ckpt_optimizer;

typedef struct {
    ckpt_role_kind kind;
    const char *name;   /* what tells it from others of its kind, such as "generator" */
    const char *path;   /* as ckpt_path_format writes it */
    const char *remark; /* something surprising about where it sits, or NULL */
    ckpt_value *value;
    ckpt_value *tensors; /* weights, EMA: a flat map from name, or else position, to tensor */
    ckpt_value *shards;  /* weights in several files: a list of their maps, which `value` unites */
    uint64_t parameters, buffers;    /* weights, EMA: elements, with tied tensors counted once */
    int64_t updates;                 /* EMA, scheduler: its own counter, or -1 */
    const ckpt_optimizer *optimizer; /* an optimizer, or the one that an EMA sits in */
    uint64_t bytes;                  /* in storages that no earlier role has counted */
} ckpt_role;

typedef struct {
    const char *layout;    /* a stable identifier, such as "mmengine" */
    const char *framework; /* its name for people */
    const char *version;   /* of the framework, or NULL */
    int64_t epoch, step;   /* as stored, or -1 */
    const ckpt_role *roles;
    size_t count;
    uint64_t other_bytes; /* in storages that belong to no role */
} ckpt_roles;

ckpt_status ckpt_roles_find(const ckpt_roles **out, ckpt_doc *doc, ckpt_error *err);
/* A stable identifier, such as "optimizer". */
const char *ckpt_role_name(ckpt_role_kind kind);

CKPT_END_API
#endif
