/* Tensors whose elements are computed from another's as they are read. */
#ifndef CKPT_DERIVE_H
#define CKPT_DERIVE_H

#include "core/doc.h"

/* A dense, row-major tensor in `doc` with the elements of `source`, which has data and may belong
 * to another document. `dtype` is its own; or float32 or float64 for a real type; or complex64 for
 * complex32; or int64 for uint16 or uint32. NULL when out of memory. */
ckpt_value *ckpt_tensor_derive(ckpt_doc *doc, const ckpt_tensor *source, ckpt_dtype dtype);

#endif
