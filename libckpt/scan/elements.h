/* A tensor's logical elements as a stream: row-major, little-endian, with lazy flags applied and
 * sparse tensors made dense. Memory stays within a few megabytes, except that a sparse tensor's
 * parts and a strided view of deflated data are read whole. */
#ifndef CKPT_ELEMENTS_H
#define CKPT_ELEMENTS_H

#include "core/doc.h"

/* Takes whole, aligned elements; `size` is in bytes. */
typedef struct {
    ckpt_status (*take)(void *context, const void *elements, size_t size, ckpt_error *err);
    void *context;
} ckpt_sink;

/* The tensor whose elements are streamed: itself, or its packed bytes. */
const ckpt_tensor *ckpt_tensor_payload(const ckpt_tensor *tensor);
/* The tensor has data. */
ckpt_doc *ckpt_tensor_doc(const ckpt_tensor *tensor);
/* Whether it has data, and not far more elements than it stores, as a sparse or broadcast one can.
 */
bool ckpt_tensor_is_streamable(const ckpt_tensor *tensor);
/* Whether one run of its storage holds its elements just as they are streamed. */
bool ckpt_tensor_is_as_stored(const ckpt_tensor *tensor);
/* Whether several threads gain by each taking a share of its elements. */
bool ckpt_tensor_is_divisible(const ckpt_tensor *tensor);
#define CKPT_SHARE ((uint64_t)1 << 20) /* elements */

typedef struct {
    ckpt_tensor tensor;
    int64_t shape[CKPT_MAX_RANK], strides[CKPT_MAX_RANK];
} ckpt_reordered;

/* For work that takes elements in any order: the tensor with its dimensions in the order in which
 * `guide`, of the same shape, is stored. If either is sparse or packed, the tensor as it is. */
const ckpt_tensor *ckpt_tensor_reorder(ckpt_reordered *room, const ckpt_tensor *tensor,
                                       const ckpt_tensor *guide);
/* Its elements as a vector, in the order in which they are stored, which lasts as long as `tensor`.
 * False unless they fill one run of a storage, as those of a transpose do. */
bool ckpt_tensor_flatten(ckpt_tensor *out, const ckpt_tensor *tensor);
/* Whether ckpt_tensor_read can give its elements as `dtype`. */
bool ckpt_tensor_reads_as(const ckpt_tensor *tensor, ckpt_dtype dtype);

/* About how many bytes a reader holds, beyond a piece, to stream a tensor that has data. */
uint64_t ckpt_elements_memory(const ckpt_tensor *tensor);
/* The tensor has data, and the range lies within its payload. Checksums are not enforced. */
ckpt_status ckpt_elements_stream(const ckpt_tensor *tensor, uint64_t first, uint64_t count,
                                 ckpt_reader *reader, const ckpt_sink *sink, ckpt_error *err);
ckpt_status ckpt_elements_copy(void *out, const ckpt_tensor *tensor, uint64_t first, uint64_t count,
                               ckpt_reader *reader, ckpt_error *err);
uint64_t ckpt_sparse_memory(const ckpt_tensor *tensor);
ckpt_status ckpt_sparse_stream(const ckpt_tensor *tensor, uint64_t first, uint64_t count,
                               ckpt_reader *reader, const ckpt_sink *sink, ckpt_error *err);

/* Verifies the storages behind its elements. Costs nothing right after streaming all of them. */
ckpt_status ckpt_tensor_verify(const ckpt_tensor *tensor, ckpt_reader *reader, ckpt_error *err);

#endif
