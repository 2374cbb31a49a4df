/* Saving and loading a run. Tensors travel through libckpt's training state; everything else that a
 * run remembers is a component with one way to save and one to load. */
#ifndef TRAINER_RUN_CHECKPOINT_H
#define TRAINER_RUN_CHECKPOINT_H

#include "run/trainer.h"

#define OPTIMIZER_NAME "main"

/* Writes the current step's file, unless the folder has it. Non-finite state is never saved. */
ckpt_status checkpoint_save(trainer *run, ckpt_error *err);
/* After a failure the run's state is undefined until another load succeeds. */
ckpt_status checkpoint_load(trainer *run, const char *path, ckpt_error *err);
/* Saves to a temporary file and loads it, so that a fault shows now and not hours into the run. */
ckpt_status checkpoint_rehearse(trainer *run, ckpt_error *err);

/* A checkpoint being loaded, whose tensors are already in the snapshot. */
typedef struct {
    ckpt_doc *doc;
    const char *path;
    const ckpt_state *state;
    unsigned found; /* a bit for each kind of role */
    bool foreign;   /* written by another trainer */
} loading;

typedef struct {
    void (*save)(ckpt_state *state, ckpt_doc *doc, trainer *run);
    ckpt_status (*load)(trainer *run, const loading *from, ckpt_error *err);
} component;

extern const component component_config, component_progress, component_optimizer,
    component_schedule, component_average, component_hooks;

/* Compares numbers, flags and text by value, and sequences of those item by item. */
bool values_match(const ckpt_value *a, const ckpt_value *b);
phrase value_phrase(const ckpt_value *value);

#endif
