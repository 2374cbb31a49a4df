/* Lining up two outlines: finding each node's partner in the other. */
#ifndef CKPT_ALIGN_H
#define CKPT_ALIGN_H

#include "jobs/outline.h"

/* Pairs by path and by name within a role, also across the prefixes that wrappers add. A tied
 * weight whose other name alone is in a flat file gets that name's partner, which does not point
 * back. With `average_as_weights`, an EMA is paired with the weights of a file that has no EMA. */
ckpt_status ckpt_align_by_name(ckpt_outline sides[2], bool average_as_weights, ckpt_error *err);
/* Pairs tensors that are still single as renamed: by a prefix that one of them has, or by having
 * the same content, which is read for that. */
ckpt_status ckpt_align_renamed(ckpt_outline sides[2], ckpt_error *err);

#endif
