/* The nesting that torch.distributed.checkpoint flattens into dotted names. */
#ifndef CKPT_DCP_H
#define CKPT_DCP_H

#include "core/doc.h"

typedef struct {
    ckpt_doc *doc;
    ckpt_value *root;
    ckpt_table children;  /* a map's id and a key -> the value there */
    size_t gaps_left;     /* list items that may yet be filled with None */
    ckpt_value *branches; /* a list of the containers below the root, or NULL */
} ckpt_nest;

/* Puts a value at a path of strings and indexes, which may belong to another document. False if
 * the path is impossible or taken, or memory is short. */
bool ckpt_nest_put(ckpt_nest *nest, const ckpt_value *path, ckpt_value *value);
/* Gives optimizers and schedulers back what flattening took: integer keys, and empty state. */
ckpt_status ckpt_nest_finish(ckpt_nest *nest, ckpt_error *err);

#endif
