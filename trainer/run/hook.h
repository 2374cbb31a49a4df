/* Hooks: everything that happens between steps. */
#ifndef TRAINER_RUN_HOOK_H
#define TRAINER_RUN_HOOK_H

#include "run/trainer.h"

/* All but `name` and `after_step` are optional. */
struct hook_type {
    const char *name;  /* in the config, if it has settings, and in checkpoints, if it has state */
    section_need need; /* without its SECTION_OPTIONAL section, a hook is off */
    bool writes;       /* to the run's folder, so only rank 0 starts it and calls it after steps */
    size_t size;       /* of `self`, which starts zeroed */
    /* Whether the config has it let bad steps pass, which must then be staged. */
    bool (*skips_steps)(const section *root);
    /* Reads the hook's section. It may add programs to the machine, which has not started. */
    ckpt_status (*create)(void *self, trainer *run, const section *config, ckpt_error *err);
    void (*destroy)(void *self);
    /* Tries its work once before the first step, leaving no trace. */
    ckpt_status (*rehearse)(void *self, trainer *run, ckpt_error *err);
    /* Called once the run has its folder and its step, and has proved that it can save. */
    ckpt_status (*start)(void *self, trainer *run, ckpt_error *err);
    ckpt_status (*after_step)(void *self, trainer *run, ckpt_error *err);
    /* Whether, at that step, `after_step` may use the device, save, or end the run without an
     * error. At other steps the device may already be at work on the next. */
    bool (*pauses_at)(const void *self, const trainer *run, int64_t step);
    /* The samples that it reads, which must be the same on all ranks. */
    const dataset *(*data)(const void *self);

    int version; /* of the saved state; a newer one is refused */
    ckpt_status (*save)(ckpt_value *map, ckpt_doc *doc, void *self, const trainer *run,
                        ckpt_error *err);
    /* `map` is NULL if the checkpoint has no state for the hook. */
    ckpt_status (*load)(void *self, trainer *run, const ckpt_value *map, ckpt_error *err);
};

/* Writes the top-level config keys that belong to hooks: at most MAX_HOOKS. */
void hooks_list_keys(const char **keys, const trainer *run);
/* May be asked before they are created. */
bool hooks_skip_steps(const trainer *run);
/* Creates the config's hooks and adds the caller's, which come just before the save. */
ckpt_status hooks_create(trainer *run, ckpt_error *err);
ckpt_status hooks_rehearse(trainer *run, ckpt_error *err);
ckpt_status hooks_start(trainer *run, ckpt_error *err);
ckpt_status hooks_after_step(trainer *run, ckpt_error *err);
bool hooks_pause_at(const trainer *run, int64_t step);
void hooks_destroy(trainer *run);

#endif
