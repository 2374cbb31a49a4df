/* The hooks that every run is offered. */
#ifndef TRAINER_HOOKS_TABLE_H
#define TRAINER_HOOKS_TABLE_H

#include "run/hook.h"

/* Called in this order: a broken step is not logged, and a save follows all that its step did. */
#define EVERY_HOOK(X) X(guard) X(log) X(validation) X(tensorboard) X(early_stopping) X(checkpoint)

#define DECLARE_HOOK(name) extern const hook_type hook_##name;
EVERY_HOOK(DECLARE_HOOK)

/* For a run's `hook_types`. */
extern const hook_type *const all_hooks[];

/* The validation hook's scorer, or NULL if the config has no such section. */
struct scorer *validation_scorer(const trainer *run);

#endif
