/* Plain data in place of pickled objects, so that loading runs no code. */
#ifndef CKPT_PLAIN_H
#define CKPT_PLAIN_H

#include "rules/checker.h"

/* The tensor with nothing but its elements and its device, or NULL if it has no data. */
ckpt_value *ckpt_plain_tensor(ckpt_doc *doc, const ckpt_value *value);
/* What stands for the value, one level deep: its parts may be objects still. `description` says
 * what it has become. */
ckpt_value *ckpt_plain_value(const char **description, ckpt_checker *c, ckpt_value *value);
/* An optimizer's state dict, whether it was saved as one or as an object. The map is new, and so
 * are its groups. */
ckpt_value *ckpt_plain_optimizer(ckpt_doc *doc, const ckpt_role *role);
/* A new OrderedDict, which is what a state dict is, with the entries of a map. */
ckpt_value *ckpt_plain_state_dict(ckpt_doc *doc, const ckpt_value *tensors);

#endif
