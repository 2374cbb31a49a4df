/* A bound on the bytes that one job passes over. Views, ties and broadcasts let a small file stand
 * for any amount, so a job adds up its tensors before it reads the first. */
#ifndef CKPT_WORKLOAD_H
#define CKPT_WORKLOAD_H

#include "core/doc.h"

/* Zero is an empty one. */
typedef struct {
    uint64_t bytes;
    const ckpt_doc *doc;         /* of those met, the one that is allowed most */
    const ckpt_storage *storage; /* the last deflated one, and how far it had been read */
    uint64_t reached;
} ckpt_workload;

/* Adds a pass over `size` bytes of a tensor that has data. */
void ckpt_workload_add(ckpt_workload *load, const ckpt_tensor *tensor, uint64_t size);
/* Fails with CKPT_LIMIT if it is out of all proportion to the files behind it. */
ckpt_status ckpt_workload_check(const ckpt_workload *load, ckpt_error *err);
/* The same for a pass over each of a document's tensors that can be streamed. */
ckpt_status ckpt_workload_check_reading(ckpt_doc *doc, ckpt_error *err);
/* The same for writing a document. A format that keeps sharing writes only the storages. */
ckpt_status ckpt_workload_check_writing(ckpt_doc *doc, bool keeps_sharing, ckpt_error *err);

#endif
