/* Suggesting the name that a mistyped one was meant to be, so that the library, the command and
 * the trainer suggest alike. */
#ifndef CKPT_PRIVATE_TYPO_H
#define CKPT_PRIVATE_TYPO_H

#include <ckpt/base.h>

CKPT_BEGIN_API

/* Set `given` and zero the rest, then offer each valid name. */
typedef struct {
    const char *given;
    char nearest[256]; /* "" while none is near */
    size_t distance;
    char question[288];
} ckpt_typo;

/* Of names that are equally near, the first is kept. */
void ckpt_typo_offer(ckpt_typo *typo, const char *valid);
/* Goes before other advice: "did you mean 'NEAREST'? If not, ", or "" if none is near. */
const char *ckpt_typo_question(ckpt_typo *typo);

CKPT_END_API
#endif
