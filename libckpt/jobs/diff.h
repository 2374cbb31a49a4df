/* What the two halves of comparing share. */
#ifndef CKPT_DIFF_H
#define CKPT_DIFF_H

#include "jobs/outline.h"

#define CKPT_BIT(kind) (1U << (kind))

/* Every leaf of an entry is the first member of a node. */
static inline const ckpt_node *ckpt_leaf_node(const ckpt_leaf *leaf)
{
    return (const ckpt_node *)leaf;
}

/* Fills in the parts and the layers from the entries. */
ckpt_status ckpt_diff_summarise(ckpt_diff *diff, const ckpt_outline sides[2], ckpt_error *err);

#endif
