/* Which optimizer a scheduler drives. A file does not say, so it goes by places, rates and names.
 */
#ifndef CKPT_PAIRING_H
#define CKPT_PAIRING_H

#include "state/roles.h"

/* MMEngine's extra group, which stands for the rate in the config. */
#define CKPT_BASE_GROUP "base_param_settings"

/* An optimizer's parameter groups, and after them the one that MMEngine keeps apart; then NULL. */
ckpt_value *ckpt_scheduled_group(const ckpt_role *optimizer, size_t index);

/* The optimizer with the highest number is the likeliest. If the file is taken to be `sound`, a
 * current rate that differs or a missing initial one speaks against it; otherwise they may be the
 * very faults that are looked for. */
int ckpt_scheduler_kinship(const ckpt_roles *roles, const ckpt_role *scheduler,
                           const ckpt_role *optimizer, bool sound);
/* In a file that may have faults. NULL if that is not clear. */
const ckpt_role *ckpt_scheduler_owner(const ckpt_roles *roles, const ckpt_role *scheduler);
size_t ckpt_count_schedulers_of(const ckpt_roles *roles, const ckpt_role *optimizer);

#endif
