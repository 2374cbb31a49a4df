/* Integer steps for one optimizer, for the rules that need them. */
#ifndef CKPT_STEPS_H
#define CKPT_STEPS_H

#include "ckpt.h"

/* Converts all of its steps, or leaves it alone with a remark. */
ckpt_status ckpt_plan_integer_steps(ckpt_plan *plan, const ckpt_role *role, ckpt_error *err);

#endif
