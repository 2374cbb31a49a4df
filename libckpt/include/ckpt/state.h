/* Training state: the roles, bound to a program's own memory. */
#ifndef CKPT_PUBLIC_STATE_H
#define CKPT_PUBLIC_STATE_H

#include <ckpt/roles.h>
#include <ckpt/tensor.h>

CKPT_BEGIN_API

/* The newest layout that ckpt_state_build writes and ckpt_state_restore accepts. */
#define CKPT_STATE_SCHEMA 1

typedef struct {
    const char *name; /* of one of the state's weights */
    size_t group;
    int64_t step;            /* updates so far; at 0 the slots are not saved, and restore zeroed */
    const ckpt_array *slots; /* under PyTorch's names, such as "exp_avg" */
    size_t slot_count;
} ckpt_parameter_state;

typedef struct {
    const char *name;
    ckpt_value **groups; /* a map of PyTorch's settings (lr, betas, ...) for each group */
    size_t group_count;
    ckpt_parameter_state *parameters; /* ordered by group, then as PyTorch would list them */
    size_t parameter_count;
} ckpt_optimizer_state;

/* Arrays are the caller's. Restored values belong to the file's document, and building copies them
 * from there. NULL is absent.
 */
typedef struct {
    const ckpt_array *weights;
    size_t weight_count;
    const ckpt_array *ema; /* named as the weights are */
    size_t ema_count;
    int64_t ema_updates;
    ckpt_optimizer_state *optimizers;
    size_t optimizer_count;
    int64_t step, epoch;
    ckpt_value *progress;              /* a map of further counters, saved beside step and epoch */
    ckpt_value *schedulers;            /* a map from name to state */
    ckpt_value *hooks;                 /* a map from name to state */
    ckpt_value *scaler, *rng, *config; /* where a file has several, a map of them by name */
} ckpt_state;

/* Makes the state the root of `doc`, as plain data that torch.load accepts with weights_only. The
 * arrays are borrowed, not copied. Follow it with ckpt_doc_save. */
ckpt_status ckpt_state_build(ckpt_doc *doc, const ckpt_state *state, ckpt_error *err);

/* Fills the state from a checkpoint of any layout. The caller describes its arrays, optimizers and
 * parameters as for saving; this sets the arrays' data, all counters and all values, `groups`
 * included. Names, shapes and checksums are checked before any array is written.
 *
 * Weights and optimizers must match the file, or the call fails with CKPT_MISMATCH. Slots are tied
 * to parameters by `param_names`, else by position, as PyTorch does. Other roles are optional:
 * `found` gets the bit `1u << kind` for each that was restored. Without a counter in the file,
 * `step` is the optimizer's; `epoch` and `ema_updates` are -1 when unknown. */
ckpt_status ckpt_state_restore(ckpt_state *state, unsigned *found, ckpt_doc *doc, ckpt_error *err);

CKPT_END_API
#endif
