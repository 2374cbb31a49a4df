/* Runs of bytes from several places, seen as one. */
#ifndef CKPT_JOIN_H
#define CKPT_JOIN_H

#include "core/doc.h"

typedef struct {
    ckpt_extent *extent;
    uint64_t offset, size; /* within the extent */
} ckpt_join_part;

/* A storage with the parts end to end. There is at least one, and they last as long as the
 * document. NULL when out of memory. */
ckpt_storage *ckpt_storage_joined(ckpt_doc *doc, const ckpt_join_part *parts, size_t count);

#endif
