/* How far each class or function that a pickle names can be trusted. */
#ifndef CKPT_GLOBALS_H
#define CKPT_GLOBALS_H

#include "rules/checker.h"

typedef enum {
    CKPT_GLOBAL_ACCEPTED,  /* by torch.load's `weights_only`, or by the user */
    CKPT_GLOBAL_HARMLESS,  /* only builds data, but `weights_only` refuses it */
    CKPT_GLOBAL_UNKNOWN,   /* its author's code, or anything else outside our lists */
    CKPT_GLOBAL_DANGEROUS, /* reaches the OS, files, the network or an interpreter */
} ckpt_trust;

/* The name that Python 3 knows it by. */
const char *ckpt_global_name(ckpt_doc *doc, const ckpt_global *global);
ckpt_trust ckpt_trust_global(const ckpt_checker *c, const ckpt_global *global);
bool ckpt_is_getattr(const ckpt_value *value);
/* Whether a call of getattr names a class inside a class, as protocol 2 must. */
bool ckpt_fetches_class(const ckpt_value *call);
/* Judges a call of getattr by what it fetches. */
ckpt_trust ckpt_trust_fetch(const ckpt_checker *c, const ckpt_value *call);

#endif
