/* Tensors whose elements are the weighted mean of other tensors', worked out as they are read. */
#ifndef CKPT_MEAN_H
#define CKPT_MEAN_H

#include "core/doc.h"

typedef struct {
    const ckpt_tensor *tensor; /* with a storage; may belong to any document */
    double share;              /* not negative */
} ckpt_term;

/* Whether the type holds floating-point numbers of 16 bits or more, real or complex. */
bool ckpt_dtype_can_average(ckpt_dtype dtype);
/* A dense tensor in `doc` on the first term's device, of the narrowest type that holds every term's
 * numbers. With `keeps_order`, it is stored in an order that all terms share, and otherwise
 * row-major. The terms have one shape, are all real or all complex, and last as long as the
 * document. NULL when out of memory. */
ckpt_value *ckpt_tensor_mean(ckpt_doc *doc, const ckpt_term *terms, size_t count, bool keeps_order);

#endif
