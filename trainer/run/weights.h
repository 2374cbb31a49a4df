/* A model's state dict on a device, with all that optimizers and the moving average keep for it. */
#ifndef TRAINER_RUN_WEIGHTS_H
#define TRAINER_RUN_WEIGHTS_H

#include "machine/machine.h"
#include "optim/optimizer.h"

/* A parameter, a buffer, or a second name for one. */
typedef struct {
    int node;
    const char *name;
    tensor value;
    tensor average;          /* absent if the EMA does not follow it */
    const optimizer *owner;  /* NULL if nothing trains it */
    const optimizer *lister; /* has it in a group: its owner, or one that leaves it alone */
    size_t group;
    const char *slot_names[MAX_SLOTS];
    tensor slots[MAX_SLOTS];
    int64_t updates; /* a host integer, so no device can ever claim it */
} weight;

typedef struct {
    const graph *graph;
    weight *entries; /* in the state dict's order */
    size_t count;
    tensor buffers; /* all of them, as one array; absent without any */
    optimizer optimizers[MAX_OPTIMIZERS];
    size_t optimizer_count;
    bool averaged, average_warms_up;
    double average_decay;
    int64_t average_updates;
} weights;

/* Reads the optimizers and the EMA, shares the parameters among them, and reserves the weights and
 * their averages. `all` starts zeroed, and must be freed even after a failure. */
ckpt_status weights_open(weights *all, const graph *model, const section *root, machine *on,
                         ckpt_error *err);
/* Reads the schedules and reserves the optimizers' slots, which only training needs. */
ckpt_status weights_prepare_training(weights *all, const section *root, const run_length *length,
                                     machine *on, ckpt_error *err);
void weights_free(weights *all);

const node *weight_node(const weights *all, const weight *entry);
/* NULL if there is none. */
const weight *weights_find(const weights *all, const char *name);

/* The length of a prefix that all the model's names have and a state dict's lack, as when that is
 * of the network inside a module that adds the loss; else 0. */
size_t weights_wrapper_length(const weights *all, const ckpt_value *tensors);

/* Draws or reads the first weights into the mirror. */
ckpt_status weights_initialize(weights *all, machine *on, uint64_t seed, ckpt_error *err);
/* Starts the moving average again from the weights in the mirror. */
void weights_restart_average(weights *all, const machine *on);
/* The share of the way to the weights that the average goes in an update, counting from 1. */
float weights_average_rate(const weights *all, int64_t update);

/* The name of an entry with a NaN or an infinity in its part of a mirror or a snapshot, or NULL. */
const char *weights_find_non_finite(const weights *all, const char *image);

/* Makes the weights, or their averages where they have any, the values in a program. */
void weights_bind(const weights *all, program *code, bool averages);

#endif
