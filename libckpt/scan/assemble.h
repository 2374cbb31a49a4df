/* Whole tensors whose elements stay in the pieces that ranks saved, until they are read. */
#ifndef CKPT_ASSEMBLE_H
#define CKPT_ASSEMBLE_H

#include "core/doc.h"

/* A box of a tensor. It is dense, not empty, and has the whole's type and rank. */
typedef struct {
    const ckpt_tensor *tensor;
    const int64_t *origin;
    uint64_t first, last; /* its ends in the whole's row-major order; set by assembling */
} ckpt_chunk;

/* A dense tensor with the type and shape of `view`. Keeps and reorders `chunks`. Fails with
 * CKPT_INCOMPLETE, giving `name`, unless they cover every element exactly once. */
ckpt_status ckpt_tensor_assemble(ckpt_value **out, ckpt_doc *doc, const ckpt_tensor *view,
                                 ckpt_chunk *chunks, size_t count, const char *name,
                                 ckpt_error *err);

/* The same window of each of several dense tensors of one type, laid end to end. */
typedef struct {
    const ckpt_tensor *const *parts;
    size_t count;
    uint64_t start, length; /* of the window, in elements; it ends early where a part does */
    uint64_t skipped;       /* elements to leave out at the front of the joined windows */
} ckpt_windows;

/* A dense tensor with the shape of `view` and the parts' type. Keeps `windows->parts`. Fails with
 * CKPT_INCOMPLETE, giving `name`, if there are too few elements. */
ckpt_status ckpt_tensor_join(ckpt_value **out, ckpt_doc *doc, const ckpt_tensor *view,
                             const ckpt_windows *windows, const char *name, ckpt_error *err);

#endif
