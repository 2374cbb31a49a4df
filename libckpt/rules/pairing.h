/* Which optimizer a scheduler belongs to. A file does not say, so it goes by names. */
#ifndef CKPT_PAIRING_H
#define CKPT_PAIRING_H

#include "rules/checker.h"

/* NULL if that is not clear. */
const ckpt_role *ckpt_scheduler_owner(const ckpt_checker *c, const ckpt_role *scheduler);
size_t ckpt_count_schedulers_of(const ckpt_checker *c, const ckpt_role *optimizer);

#endif
