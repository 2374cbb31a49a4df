/* Hooks: everything that happens between steps. */
#ifndef TRAINER_HOOKS_HOOK_H
#define TRAINER_HOOKS_HOOK_H

#include "run/trainer.h"

/* All but `name` and `after_step` are optional. */
typedef struct {
    const char *name;  /* in the config, if it has settings, and in checkpoints, if it has state */
    section_need need; /* without its SECTION_OPTIONAL section, a hook is off */
    size_t size;       /* of `self`, which starts zeroed */
    /* Reads the hook's section. It may add programs to the machine, which has not started. */
    ckpt_status (*create)(void *self, trainer *run, const section *config, ckpt_error *err);
    void (*destroy)(void *self);
    /* Tries its work once before the first step, leaving no trace. */
    ckpt_status (*rehearse)(void *self, trainer *run, ckpt_error *err);
    ckpt_status (*after_step)(void *self, trainer *run, ckpt_error *err);

    int version; /* of the saved state; a newer one is refused */
    void (*save)(ckpt_value *map, ckpt_doc *doc, const void *self, const trainer *run);
    /* `map` is NULL if the checkpoint has no state for the hook. */
    void (*load)(void *self, trainer *run, const ckpt_value *map);
} hook_type;

/* Writes the top-level config keys that belong to hooks: at most MAX_HOOKS. */
void hooks_list_keys(const char **keys);
ckpt_status hooks_create(trainer *run, ckpt_error *err);
ckpt_status hooks_rehearse(trainer *run, ckpt_error *err);
ckpt_status hooks_after_step(trainer *run, ckpt_error *err);
void hooks_destroy(trainer *run);

#endif
