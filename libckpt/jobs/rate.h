/* Changing a learning rate so that it lasts. Every scheduler in use is homogeneous in its rates:
 * multiply all that it and its optimizer hold by one factor, and every later rate is multiplied by
 * that factor too. */
#ifndef CKPT_RATE_H
#define CKPT_RATE_H

#include "plan/plan.h"

/* A ratio, kept in two parts so that `from` becomes exactly `to`. */
typedef struct {
    double from, to;
} ckpt_scale;

/* One optimizer's parameter groups, and what each one's rates are multiplied by. */
typedef struct {
    const ckpt_role *role;
    ckpt_value **groups;
    ckpt_scale *scales;
    size_t count;
    bool scheduled; /* a scheduler in the file drives it */
} ckpt_rescaling;

/* Proposes to scale the number in the slot, if there is one, and lists that at `path`. */
void ckpt_rate_scale(ckpt_plan *plan, ckpt_value **slot, ckpt_scale scale, const char *path);
bool ckpt_rescaling_is_uniform(const ckpt_rescaling *r);

/* False for a scheduler of momentum or weight decay. */
bool ckpt_scheduler_sets_rate(const ckpt_value *scheduler);
/* Finds which of the optimizers the scheduler drives. */
ckpt_status ckpt_scheduler_find_owner(ckpt_rescaling **out, const ckpt_plan *plan,
                                      const ckpt_roles *roles, const ckpt_role *scheduler,
                                      ckpt_rescaling *optimizers, size_t count, ckpt_error *err);
/* Scales the scheduler and those inside it. */
ckpt_status ckpt_scheduler_scale(ckpt_plan *plan, const ckpt_role *scheduler,
                                 const ckpt_rescaling *r, ckpt_error *err);

#endif
