/* Follows one validation score, for the hooks that act on its best value. */
#ifndef TRAINER_HOOKS_MONITOR_H
#define TRAINER_HOOKS_MONITOR_H

#include "run/trainer.h"

typedef struct {
    const char *name;
    size_t index;
    bool lower_is_better;
    double best;
    int64_t best_step; /* NO_STEP before any */
} monitor;

/* Reads the score's name under `key`, and the section's "mode". */
ckpt_status monitor_configure(monitor *out, const trainer *run, const section *in, const char *key,
                              ckpt_error *err);
/* Whether this step's validation beats the best by more than `margin`, which it then replaces. */
bool monitor_improves(monitor *self, const trainer *run, double margin);
void monitor_save(ckpt_value *map, ckpt_doc *doc, const monitor *self);
/* Returns false, and starts over, unless `map` holds the best of the same score. */
bool monitor_load(monitor *self, const trainer *run, const ckpt_value *map);

#endif
