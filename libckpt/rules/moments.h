/* The slots of optimizer state that have their parameter's shape. */
#ifndef CKPT_MOMENTS_H
#define CKPT_MOMENTS_H

#include "ckpt.h"

/* `name` may be NULL. Factored and 8-bit state is not counted. */
bool ckpt_is_moment(const char *name, const ckpt_value *slot);
/* The entry's first, or NULL. */
const ckpt_value *ckpt_moment_of(const ckpt_optimizer_entry *entry);

#endif
