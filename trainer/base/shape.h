/* Arithmetic on shapes, and their text. */
#ifndef TRAINER_BASE_SHAPE_H
#define TRAINER_BASE_SHAPE_H

#include "backend/tensor.h"
#include "base/base.h"

bool shape_equal(const shape *a, const shape *b);
/* Neither empty nor beyond what any memory holds. */
bool shape_is_usable(const shape *of);
/* The shape that two broadcast to, if there is one. */
bool shape_broadcast(shape *out, const shape *a, const shape *b);
/* Whether `from` broadcasts to `to` itself. */
bool shape_expands_to(const shape *from, const shape *to);
/* As a matrix with a row for each element of its first `leading` dimensions. */
shape shape_as_matrix(const shape *of, int leading);
shape shape_of_batch(const shape *sample, int64_t rows);
phrase shape_phrase(const shape *of);

#endif
