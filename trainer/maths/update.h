/* What optimizers and the moving average do to one weight, in PyTorch's order of operations. */
#ifndef TRAINER_MATHS_UPDATE_H
#define TRAINER_MATHS_UPDATE_H

#include "maths/portable.h"

#include <math.h>
#include <stdint.h>

enum { MAX_SLOTS = 3, FIRST_SLOT = 1, SECOND_SLOT = 2, THIRD_SLOT = 4, SLOT_SETS = 1 << MAX_SLOTS };

/* A rule is a line here, with its NAME_coefficients and NAME_update below; every backend then has
 * it. The last two columns are the slots that it always keeps, and those that it may. */
#define UPDATE_RULES(X)                                                                            \
    X(UPDATE_ADAM, adam, FIRST_SLOT | SECOND_SLOT, THIRD_SLOT)                                     \
    X(UPDATE_SGD, sgd, 0, FIRST_SLOT)                                                              \
    X(UPDATE_RMSPROP, rmsprop, FIRST_SLOT, SECOND_SLOT | THIRD_SLOT)

#define UPDATE_ENUMERATE(id, ...) id,
typedef enum { UPDATE_RULES(UPDATE_ENUMERATE) } update_rule;

typedef struct {
    float shrink; /* 1 - lr * decay, where decay is decoupled */
    float one_minus_beta1, beta2, one_minus_beta2;
    float step_size;  /* lr over the first moment's bias correction */
    float correction; /* the root of the second moment's bias correction */
    float eps;
} adam_coefficients;

typedef struct {
    float lr;
    float keep, gain;                   /* of the buffer and the gradient, in the new buffer */
    float gradient_share, buffer_share; /* in the step; Nesterov's takes some of both */
} sgd_coefficients;

typedef struct {
    float lr, alpha, one_minus_alpha, eps, momentum;
} rmsprop_coefficients;

#define UPDATE_MEMBER(id, name, ...) name##_coefficients name;

/* All that changes from step to step. It lives in device memory, so a step is always the same list
 * of kernels with the same arguments. */
typedef struct {
    float average_rate;   /* 1 - the moving average's decay */
    float gradient_scale; /* undoes the loss scale, clips the norm, and is negative to maximize */
    float gradient_limit; /* on each element's size, after scaling */
    float penalty;        /* the weight decay, where it is added to the gradient */
    uint32_t skipped;     /* if not 0, the update changes nothing */
    union {
        UPDATE_RULES(UPDATE_MEMBER)
    } rule;
} update_coefficients;

MATHS_FUNCTION float move_towards(float from, float to, float rate)
{
    return from + rate * (to - from);
}

/* The gradient that every rule starts from. A NaN stays one. */
MATHS_FUNCTION float prepared_gradient(float gradient, float weight, const update_coefficients *c)
{
    gradient *= c->gradient_scale;
    float limit = c->gradient_limit;
    gradient = fabsf(gradient) > limit ? copysignf(limit, gradient) : gradient;
    return gradient + c->penalty * weight;
}

/* The arrays that an optimizer keeps beside a weight. */
typedef struct {
    unsigned kept; /* a bit for each that its settings call for */
    float *first, *second, *third;
} update_slots;

/* Each rule advances element `i` of its slots and returns the new weight. */

/* The slots are the mean, the mean square, and AMSGrad's largest mean square. */
MATHS_FUNCTION float adam_update(float weight, float gradient, const update_slots *s, int64_t i,
                                 const adam_coefficients *c)
{
    float mean = s->first[i] = move_towards(s->first[i], gradient, c->one_minus_beta1);
    float square = s->second[i] =
        s->second[i] * c->beta2 + c->one_minus_beta2 * gradient * gradient;
    if (s->kept & THIRD_SLOT) {
        float largest = s->third[i];
        square = s->third[i] = largest > square ? largest : square;
    }
    return weight * c->shrink - c->step_size * mean / (sqrtf(square) / c->correction + c->eps);
}

/* The slot is the momentum buffer. */
MATHS_FUNCTION float sgd_update(float weight, float gradient, const update_slots *s, int64_t i,
                                const sgd_coefficients *c)
{
    if (s->kept & FIRST_SLOT) {
        float velocity = s->first[i] = s->first[i] * c->keep + c->gain * gradient;
        gradient = c->gradient_share * gradient + c->buffer_share * velocity;
    }
    return weight - c->lr * gradient;
}

/* The slots are the mean square, the momentum buffer, and the mean that centres it. */
MATHS_FUNCTION float rmsprop_update(float weight, float gradient, const update_slots *s, int64_t i,
                                    const rmsprop_coefficients *c)
{
    float variance = s->first[i] =
        s->first[i] * c->alpha + c->one_minus_alpha * gradient * gradient;
    if (s->kept & THIRD_SLOT) {
        float mean = s->third[i] = move_towards(s->third[i], gradient, c->one_minus_alpha);
        variance -= mean * mean;
    }
    float step = gradient / (sqrtf(variance) + c->eps);
    if (s->kept & SECOND_SLOT)
        step = s->second[i] = s->second[i] * c->momentum + step;
    return weight - c->lr * step;
}

#define UPDATE_CASE(id, name, ...)                                                                 \
    case id:                                                                                       \
        return name##_update(weight, gradient, s, i, &c->rule.name);

MATHS_FUNCTION float update_weight(update_rule rule, float weight, float gradient,
                                   const update_slots *s, int64_t i, const update_coefficients *c)
{
    gradient = prepared_gradient(gradient, weight, c);
    switch (rule) {
        UPDATE_RULES(UPDATE_CASE)
    }
    return weight;
}

#endif
