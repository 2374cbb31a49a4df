/* Restoring in two stages: every array is first matched with a tensor, and only then written. */
#ifndef CKPT_RESTORE_H
#define CKPT_RESTORE_H

#include "core/doc.h"

typedef struct {
    const ckpt_array *array;
    const ckpt_value *tensor; /* NULL to zero the array */
} ckpt_transfer;

typedef struct {
    ckpt_doc *doc;
    const ckpt_roles *roles;
    ckpt_error *err;
    const char *prefix; /* before the names of the file's weights, such as "module." */
    ckpt_transfer *transfers;
    size_t transfer_count;
} ckpt_restorer;

/* How one of the caller's optimizers lines up with the file's. */
typedef struct {
    const ckpt_role *role;
    const ckpt_optimizer_entry **entries; /* for each of the caller's parameters */
} ckpt_optimizer_match;

void ckpt_restore_set_mismatch(const ckpt_restorer *restorer, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
#define CKPT_MISMATCHED(...) (ckpt_restore_set_mismatch(__VA_ARGS__), CKPT_MISMATCH)

/* Checks shape and type. `owner` says in messages whose array it is. */
ckpt_status ckpt_restore_queue(ckpt_restorer *restorer, const ckpt_array *array,
                               const ckpt_value *tensor, const char *owner);
/* Looks up prefix + name. */
void *ckpt_find_prefixed(const ckpt_table *table, const char *prefix, const char *name);

ckpt_status ckpt_restore_weights(ckpt_restorer *restorer, const ckpt_state *state);
ckpt_status ckpt_restore_optimizer(ckpt_optimizer_match *out, ckpt_restorer *restorer,
                                   const ckpt_state *state, size_t index);
/* Sets `out` to NULL if the file has no average. */
ckpt_status ckpt_restore_ema(const ckpt_role **out, ckpt_restorer *restorer,
                             const ckpt_state *state, const ckpt_optimizer_match *matches);

#endif
