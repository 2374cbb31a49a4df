/* Compares, checks and prints shapes. */
#ifndef TRAINER_BASE_SHAPE_H
#define TRAINER_BASE_SHAPE_H

#include "backend/tensor.h"
#include "base/base.h"

bool shape_equal(const shape *a, const shape *b);
/* Neither empty nor beyond what any memory holds. */
bool shape_is_usable(const shape *of);
/* The shape that two broadcast to, if there is one. */
bool shape_broadcast(shape *out, const shape *a, const shape *b);
phrase shape_phrase(const shape *of);

#endif
