/* From the name of a device to its backend. */
#ifndef TRAINER_MACHINE_BACKENDS_H
#define TRAINER_MACHINE_BACKENDS_H

#include "backend/backend.h"
#include "base/base.h"

/* `name` is cpu, cuda or cuda:N. `*ordinal` is N, or ANY_ORDINAL. */
ckpt_status backend_find(const backend **out, int *ordinal, const char *name, ckpt_error *err);

#endif
