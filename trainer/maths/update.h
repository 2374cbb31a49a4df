/* What optimizers and the moving average do to one weight, in PyTorch's order of operations. */
#ifndef TRAINER_MATHS_UPDATE_H
#define TRAINER_MATHS_UPDATE_H

#include "maths/portable.h"

#include <math.h>

typedef enum { UPDATE_ADAM } update_rule;

typedef struct {
    float shrink;  /* 1 - lr * decay, where decay is decoupled */
    float penalty; /* the decay, where it is added to the gradient */
    float one_minus_beta1, beta2, one_minus_beta2;
    float step_size;  /* lr over the first moment's bias correction */
    float correction; /* the root of the second moment's bias correction */
    float eps;
} adam_coefficients;

/* All that changes from step to step. It lives in device memory, so a step is always the same list
 * of kernels with the same arguments. */
typedef struct {
    float average_rate; /* 1 - the moving average's decay */
    union {
        adam_coefficients adam;
    } rule;
} update_coefficients;

MATHS_FUNCTION float move_towards(float from, float to, float rate)
{
    return from + rate * (to - from);
}

/* Advances both moments and returns the new weight. */
MATHS_FUNCTION float adam_update(float weight, float gradient, float *mean, float *square,
                                 const adam_coefficients *c)
{
    gradient += c->penalty * weight;
    *mean = move_towards(*mean, gradient, c->one_minus_beta1);
    *square = *square * c->beta2 + c->one_minus_beta2 * gradient * gradient;
    float denominator = sqrtf(*square) / c->correction + c->eps;
    return weight * c->shrink - c->step_size * *mean / denominator;
}

#endif
