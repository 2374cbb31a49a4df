/* Arithmetic on a model's variables, wherever its JSON wants a number. */
#ifndef TRAINER_MODEL_EXPRESSION_H
#define TRAINER_MODEL_EXPRESSION_H

#include "config/config.h"

enum { MAX_VARIABLES = 32 };

/* Names are borrowed. One hides an equal name further out. */
typedef struct variables {
    const struct variables *outer;
    int count;
    const char *names[MAX_VARIABLES];
    double values[MAX_VARIABLES];
} variables;

/* The value of a number, true, false or an expression in quotes, found under `key` of a section. */
ckpt_status expression_value(double *out, const cJSON *item, const variables *known,
                             const section *in, const char *key, ckpt_error *err);

#endif
