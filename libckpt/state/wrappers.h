/* Weights and their average can spell one name differently, since DistributedDataParallel or
 * torch.compile often wraps only one of them. */
#ifndef CKPT_WRAPPERS_H
#define CKPT_WRAPPERS_H

#include "state/roles.h"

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
