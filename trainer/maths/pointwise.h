/* Functions of one or two elements: activations, their gradients, and arithmetic. */
#ifndef TRAINER_MATHS_POINTWISE_H
#define TRAINER_MATHS_POINTWISE_H

#include "maths/portable.h"

#include <math.h>

/* Each line becomes an enum value and, in every backend, a loop. `b` is the second operand, or the
 * first again when there is only one. */
#define POINTWISE_FUNCTIONS(X)                                                                     \
    X(POINTWISE_ADD, a + b)                                                                        \
    X(POINTWISE_RELU, a < 0.0f ? 0.0f : a)                                                         \
    X(POINTWISE_RELU_GRADIENT, b <= 0.0f ? 0.0f : a)

#define POINTWISE_ENUMERATE(name, formula) name,
typedef enum { POINTWISE_NONE, POINTWISE_FUNCTIONS(POINTWISE_ENUMERATE) } pointwise;

/* The derivative of a row's cross-entropy with respect to one of its logits. */
MATHS_FUNCTION float softmax_loss_slope(float logit, float log_sum, int is_label)
{
    return expf(logit - log_sum) - (is_label ? 1.0f : 0.0f);
}

#endif
