/* DeepSpeed's ZeRO, where each rank keeps a flat partition of each group of parameters. */
#ifndef CKPT_ZERO_H
#define CKPT_ZERO_H

#include "core/doc.h"

typedef struct {
    ckpt_doc *doc;
    ckpt_error *err;
    bool splits_each_parameter; /* stage 3; earlier stages split each group as a whole */
    size_t world;
    ckpt_value **ranks;         /* each one's optimizer_state_dict */
    const ckpt_value *shapes;   /* for each group, a map from name to shape */
    const ckpt_value *paddings; /* for each group, the elements after each parameter; or NULL */
} ckpt_zero;

/* Whether it is a dense, flat tensor, of the same type as `like` unless that is NULL. */
bool ckpt_zero_is_partition(const ckpt_tensor *tensor, const ckpt_tensor *like);
/* A rank's partition of a group's float32 weights, or NULL. */
const ckpt_tensor *ckpt_zero_weights(const ckpt_zero *zero, size_t rank, size_t group);
/* Cuts a group's partitions, one for each rank, into a list with a tensor for each parameter. Keeps
 * `parts`. */
ckpt_status ckpt_zero_split(ckpt_value **out, const ckpt_zero *zero, size_t group,
                            const ckpt_tensor *const *parts);
/* The state dict of an ordinary optimizer, with `param_names`; NULL if the state is not there, or
 * is not element by element. */
ckpt_status ckpt_zero_optimizer(ckpt_value **out, const ckpt_zero *zero);

#endif
