/* Moving a run between frameworks: its parts are taken out of any layout, and put into another. */
#ifndef CKPT_ENVELOPE_H
#define CKPT_ENVELOPE_H

#include "rules/checker.h"

typedef struct {
    const char *name;
    ckpt_value *state;          /* a new map, free to change */
    const ckpt_role *scheduler; /* NULL without one, or with several */
    int64_t scheduler_steps;
} ckpt_run_optimizer;

typedef struct {
    ckpt_value *weights, *average; /* state dicts; the average may be NULL */
    int64_t average_updates;
    ckpt_run_optimizer *optimizers;
    size_t optimizer_count;
    ckpt_value *scaler;
    int64_t epochs, batches, updates; /* completed */
} ckpt_run;

/* Each gives the new root. */
ckpt_value *ckpt_lightning_envelope(ckpt_checker *c, const ckpt_run *run);
ckpt_value *ckpt_mmengine_envelope(ckpt_checker *c, const ckpt_run *run);

/* The groups' values of a setting, as a list. Groups that lack `initial_lr` give their rate. */
ckpt_value *ckpt_run_rates(ckpt_doc *doc, const ckpt_run_optimizer *optimizer, const char *setting);

/* An int64 tensor without dimensions, holding an integer value. */
ckpt_value *ckpt_scalar_tensor(ckpt_doc *doc, ckpt_value *integer);

/* A map from pairs of a key and a value, which end with a NULL key. NULL values are left out. */
typedef struct {
    const char *key;
    ckpt_value *value;
} ckpt_pair;
ckpt_value *ckpt_map_of(ckpt_doc *doc, const ckpt_pair *pairs);
#define CKPT_MAP_OF(doc, ...) ckpt_map_of(doc, (const ckpt_pair[]){__VA_ARGS__, {NULL, NULL}})

#endif
