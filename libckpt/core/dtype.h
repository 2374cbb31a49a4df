/* Element types: their names in each format, and their values. */
#ifndef CKPT_DTYPE_H
#define CKPT_DTYPE_H

#include "ckpt.h"

/* Compiles a loop for several instruction sets, of which the loader picks one. Only for static
 * functions, with names unique among those so marked: Clang 14 makes a global symbol of each. */
#ifdef VECTOR_CLONES
#define CKPT_VECTORIZED __attribute__((target_clones(VECTOR_CLONES)))
#else
#define CKPT_VECTORIZED
#endif

typedef enum {
    CKPT_CLASS_FLOAT,
    CKPT_CLASS_COMPLEX,
    CKPT_CLASS_SIGNED,
    CKPT_CLASS_UNSIGNED,
    CKPT_CLASS_OPAQUE, /* packed or raw bits */
} ckpt_dtype_class;

typedef enum {
    CKPT_SPELLING_TORCH,       /* float32 */
    CKPT_SPELLING_STORAGE,     /* FloatStorage */
    CKPT_SPELLING_SAFETENSORS, /* F32 */
    CKPT_SPELLING_NUMPY,       /* f4 */
    CKPT_SPELLING_COUNT
} ckpt_spelling;

ckpt_dtype_class ckpt_dtype_classify(ckpt_dtype dtype);
/* NULL if the type has no name there. */
const char *ckpt_dtype_spell(ckpt_dtype dtype, ckpt_spelling spelling);
bool ckpt_dtype_parse(ckpt_dtype *out, const char *name, ckpt_spelling spelling);
/* The type of each half of a complex number; any other type is its own. */
ckpt_dtype ckpt_dtype_component(ckpt_dtype dtype);
/* The size of that, which is the unit that byte order applies to. */
uint8_t ckpt_dtype_number_size(ckpt_dtype dtype);
/* Converts aligned elements of a float or integer type. */
void ckpt_dtype_decode(double *out, ckpt_dtype dtype, const void *elements, size_t count);
/* Rounds to aligned elements of a type of CKPT_CLASS_FLOAT, bit for bit as PyTorch does. A number
 * beyond the type's range becomes infinite, or NaN in a type that has no infinity. */
void ckpt_dtype_encode(void *out, ckpt_dtype dtype, const float *numbers, size_t count);
/* Converts aligned elements between types that ckpt_tensor_derive accepts. Returns 0, or the
 * magnitude of a number that `to` cannot reach: one that was finite and no longer is, or an
 * infinity where there are none. */
double ckpt_dtype_convert(void *out, ckpt_dtype to, const void *elements, ckpt_dtype from,
                          size_t count);

#endif
