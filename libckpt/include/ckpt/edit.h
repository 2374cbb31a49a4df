/* Edits: rules propose them, and one engine applies them. */
#ifndef CKPT_PUBLIC_EDIT_H
#define CKPT_PUBLIC_EDIT_H

#include <ckpt/base.h>

CKPT_BEGIN_API

typedef struct ckpt_plan ckpt_plan;

/* The path of a change to the container, rather than to a value. */
#define CKPT_WHOLE_FILE "(file)"

typedef struct {
    const char *path, *before, *after; /* safe text */
    bool lossy;
} ckpt_change;

typedef struct {
    const char *text;
    bool unresolved; /* part of the request could not be met */
} ckpt_remark;

typedef struct {
    const char *output; /* NULL replaces the input, which is kept as FILE.bak, .bak.1, ... */
    bool force;         /* allow replacing an existing output */
    bool dry_run;       /* make every check, and write nothing */
} ckpt_apply_options;

typedef struct {
    const ckpt_change *changes;
    size_t change_count;
    const ckpt_remark *remarks;
    size_t remark_count;
    const char *output; /* the file written, or that a dry run would write; NULL if none */
    const char *backup; /* where the original now is, or NULL */
} ckpt_outcome;

/* An empty plan, owned by the document; NULL when out of memory. */
ckpt_plan *ckpt_plan_new(ckpt_doc *doc);

/* Proposes plain integers for optimizer steps, which no `map_location` can move to a GPU. An
 * optimizer is converted whole, or left alone with a remark. */
ckpt_status ckpt_plan_steps_to_cpu(ckpt_plan *plan, ckpt_error *err);

typedef struct {
    const char *from; /* a device such as "cuda:0", a type such as "cuda", or NULL for all */
    const char *to;
} ckpt_device_move;

/* Proposes new device tags; the most specific move wins. RNG state and step counters stay on the
 * host. */
ckpt_status ckpt_plan_redevice(ckpt_plan *plan, const ckpt_device_move *moves, size_t count,
                               ckpt_error *err);

/* Applies the edits to the document and writes it. A lossy change or a change of container needs
 * `output`. Without `output`, an empty plan writes nothing. A plan can be applied once. */
ckpt_status ckpt_plan_apply(ckpt_outcome *out, ckpt_plan *plan, const ckpt_apply_options *options,
                            ckpt_error *err);

CKPT_END_API
#endif
