/* Advice on a name that is not valid. */
#ifndef TRAINER_BASE_HINT_H
#define TRAINER_BASE_HINT_H

#include <ckpt/private/typo.h>

/* Set `given`, offer each valid name, then advise. */
typedef struct {
    const char *given;
    ckpt_typo typo;
    char valid[640], advice[960];
} name_hint;

void name_hint_offer(name_hint *hint, const char *valid);
/* Names the nearest valid name, if one is near, and lists them all. */
const char *name_hint_advice(name_hint *hint);

#endif
