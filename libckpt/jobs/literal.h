/* New values that take an old one's place, and keep its type where they can. */
#ifndef CKPT_LITERAL_H
#define CKPT_LITERAL_H

#include "core/doc.h"

/* Reads text as ckpt_plan_assign describes. `old` is NULL for a new key. Returns NULL if the text
 * cannot stand in for `old`, or when out of memory, which the document remembers. */
ckpt_value *ckpt_literal_like(ckpt_doc *doc, const ckpt_value *old, const char *text);
/* A float; or in place of a PyTorch tensor of floats, one of its dtype, shape and device. */
ckpt_value *ckpt_float_like(ckpt_doc *doc, const ckpt_value *old, double number);

#endif
