/* What wrappers put before the names of weights. Weights and their average can spell one name
 * differently, since DistributedDataParallel or torch.compile often wraps only one of them. */
#ifndef CKPT_WRAPPERS_H
#define CKPT_WRAPPERS_H

#include "state/roles.h"

/* DataParallel's, and that of averaging wrappers. Unlike the others it can be a layer's own name.
 */
#define CKPT_MODULE_PREFIX "module."

/* The size of the wrapper's segment that the name starts with, with its dot; or 0. */
size_t ckpt_wrapper_size(const char *name);
/* The name after all of those. */
const char *ckpt_past_wrappers(const char *name);
/* The name after CKPT_MODULE_PREFIX, or NULL if it has none. `name` may be NULL. */
const char *ckpt_below_module(const char *name);

/* Prefixes such as "module.", or "". */
typedef struct {
    const char *own;   /* that all names of a state dict have */
    const char *other; /* that of its weights, for an average, and the reverse */
} ckpt_wrappers;

/* The "module." that an AveragedModel puts before its own copy is no part of either. The two are
 * the same for a role without a certain counterpart. */
ckpt_wrappers ckpt_role_wrappers(ckpt_doc *doc, const ckpt_roles *roles, const ckpt_role *role);

/* The name as the counterpart spells it, or NULL where that is no different. */
const char *ckpt_wrappers_respell(ckpt_doc *doc, ckpt_wrappers wrappers, const char *name);

#endif
