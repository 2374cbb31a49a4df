/* The quickest question about a tensor's numbers: is anything unusual there at all? */
#ifndef CKPT_EXTREMES_H
#define CKPT_EXTREMES_H

#include "core/doc.h"

typedef struct {
    bool upward;                       /* +Inf, or NaN without a sign */
    bool nonfinite, negative, nonzero; /* NaN may count as negative; -0 does not */
} ckpt_extremes;

/* Takes in `size` bytes of little-endian floats. */
void ckpt_extremes_add(ckpt_extremes *out, ckpt_dtype dtype, const void *elements, size_t size);
/* Into how many parts the search divides, for threads to take. */
size_t ckpt_extremes_parts(const ckpt_tensor *tensor);
/* About how many bytes the search of a part takes, beyond a piece. */
uint64_t ckpt_extremes_memory(const ckpt_tensor *tensor);
/* For a tensor of floats or complex numbers that has a storage. It may also see numbers of that
 * storage outside the view, so confirm what it reports. */
ckpt_status ckpt_extremes_find(ckpt_extremes *out, const ckpt_tensor *tensor, size_t part,
                               ckpt_reader *reader, ckpt_error *err);

#endif
