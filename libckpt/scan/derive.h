/* Tensors whose elements are computed from another's as they are read. */
#ifndef CKPT_DERIVE_H
#define CKPT_DERIVE_H

#include "core/doc.h"

/* A dense, row-major tensor in `doc` with the elements of `source`, which has data and may belong
 * to another document. `dtype` is its own; or any float type for a real type; or complex64 for
 * complex32; or int64 for uint16 or uint32. NULL when out of memory.
 *
 * Floats are rounded as PyTorch rounds them. Reading fails with CKPT_MISMATCH at a number that
 * `dtype` cannot reach. */
ckpt_value *ckpt_tensor_derive(ckpt_doc *doc, const ckpt_tensor *source, ckpt_dtype dtype);
/* The same, but like Tensor.to it keeps the strides of a source that has no gaps, which is then
 * read in order. `name` is for errors. It and `source` are borrowed, and stay as they are for as
 * long as the document lasts. A NULL `source` stands for a lack of memory. */
ckpt_value *ckpt_tensor_cast(ckpt_doc *doc, const ckpt_tensor *source, ckpt_dtype dtype,
                             const char *name);

#endif
