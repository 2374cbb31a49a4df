/* Copying a strided block of elements in memory. */
#ifndef CKPT_BOXES_H
#define CKPT_BOXES_H

#include "ckpt.h"

/* Dimensions of a view, or of a block of it. All are in elements. */
typedef struct {
    int rank;
    uint64_t length[CKPT_MAX_RANK], from[CKPT_MAX_RANK], to[CKPT_MAX_RANK]; /* strides in and out */
} ckpt_box;

/* The box has a dimension, and its last is contiguous in `out`. `unit` is an element's size. */
void ckpt_box_copy(uint8_t *out, const uint8_t *in, const ckpt_box *box, size_t unit);

#endif
