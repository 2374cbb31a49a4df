/* The stages of a conversion, in their order. Each commits its edits. */
#ifndef CKPT_CONVERT_H
#define CKPT_CONVERT_H

#include "plan/plan.h"

typedef struct {
    ckpt_plan *plan;
    ckpt_doc *doc;
    ckpt_error *err;
    ckpt_conversion target;
    /* Which values the target takes as they are. NULL for one PyTorch file, which takes all. */
    bool (*holds)(const ckpt_value *value);
    bool selects, casts, drops_tied;
    ckpt_role_kind role;
    ckpt_dtype dtype;
} ckpt_converter;

/* Makes the chosen role the root. */
ckpt_status ckpt_convert_select(ckpt_converter *c);
/* Gives the tensors their types and storages. */
ckpt_status ckpt_convert_tensors(ckpt_converter *c);
/* Rebuilds the root from what the target holds: as a tree for msgpack, and otherwise flat. */
ckpt_status ckpt_convert_fit(ckpt_converter *c);

/* An average as a state dict that its model loads: under the weights' names, and complete. */
ckpt_status ckpt_average_as_weights(ckpt_value **out, ckpt_converter *c, const ckpt_roles *roles,
                                    const ckpt_role *average);

void ckpt_convert_tell(ckpt_converter *c, const ckpt_path *path, const char *before,
                       const char *after, bool lossy);
/* Says what kind of value it was, and not what text it held, which may be private. */
void ckpt_convert_drop(ckpt_converter *c, const ckpt_path *path, const ckpt_value *value);

#endif
