/* Taking lost tensors from another copy of a checkpoint. */
#ifndef CKPT_DONOR_H
#define CKPT_DONOR_H

#include "rules/checker.h"

/* Restores the storages that the donor provably has, and leaves the others lost. Fails if it is
 * another checkpoint altogether. */
ckpt_status ckpt_restore_from_donor(ckpt_checker *c);

#endif
