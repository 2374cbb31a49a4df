/* The order in which a backend visits the elements of a pointwise kernel. */
#ifndef TRAINER_BACKEND_WALK_H
#define TRAINER_BACKEND_WALK_H

#include "backend/tensor.h"

enum { WALK_RESULT, WALK_LEFT, WALK_RIGHT, WALKED };

typedef struct {
    int64_t size, strides[WALKED];
} walk_axis;

static inline bool walk_continues(const walk_axis *inner, const walk_axis *outer)
{
    for (int n = 0; n < WALKED; n++)
        if (outer->strides[n] != inner->strides[n] * inner->size)
            return false;
    return true;
}

/* Lists the result's dimensions, the closest in memory first, merged wherever all operands allow.
 * Returns how many remain, which is at least one. */
static inline int walk_axes(walk_axis axes[MAX_RANK], const tensor *const operands[WALKED])
{
    const shape *whole = &operands[WALK_RESULT]->shape;
    const walk_axis flat = {shape_count(whole), {1, 1, 1}};
    axes[0] = flat;
    /* Row-major operands need only agree in their number of elements. */
    if (!operands[WALK_RESULT]->strided && !operands[WALK_LEFT]->strided &&
        !operands[WALK_RIGHT]->strided)
        return 1;

    int count = 0;
    for (int i = 0; i < whole->rank; i++) {
        walk_axis next = {whole->sizes[i]};
        if (next.size == 1)
            continue;
        for (int n = 0; n < WALKED; n++)
            next.strides[n] = tensor_stride(operands[n], i);
        int at = count++;
        for (; at > 0 && axes[at - 1].strides[WALK_RESULT] > next.strides[WALK_RESULT]; at--)
            axes[at] = axes[at - 1];
        axes[at] = next;
    }

    int rank = 1;
    for (int i = 1; i < count; i++) {
        if (walk_continues(&axes[rank - 1], &axes[i]))
            axes[rank - 1].size *= axes[i].size;
        else
            axes[rank++] = axes[i];
    }
    return rank;
}

#endif
