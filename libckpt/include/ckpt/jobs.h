/* Jobs on whole checkpoints: comparing, editing and averaging. */
#ifndef CKPT_PUBLIC_JOBS_H
#define CKPT_PUBLIC_JOBS_H

#include <ckpt/edit.h>
#include <ckpt/roles.h>
#include <ckpt/tensor.h>
#include <ckpt/value.h>

CKPT_BEGIN_API

/* ---- Comparing ------------------------------------------------------------------------------- */

/* The smallest part that is compared: a tensor, a scalar, a set, a sequence of scalars, an empty
 * container, or the class of an object. */
typedef struct {
    const ckpt_path *path;
    ckpt_value *value;
    const ckpt_role *role; /* or NULL */
} ckpt_leaf;

/* The leaves in the order of the file, owned by the document. */
ckpt_status ckpt_doc_leaves(const ckpt_leaf **out, size_t *count, ckpt_doc *doc, ckpt_error *err);

/* How far the numbers `b` lie from the numbers `a`. NaN equals NaN, and 0 equals -0. */
typedef struct {
    uint64_t count;
    uint64_t unequal;
    uint64_t differing; /* the unequal ones that are beyond the tolerance */
    double largest;     /* of |a - b|; infinite if an unequal pair holds a NaN or an infinity */
    double distance;    /* the Euclidean norm of a - b, over the finite pairs */
    double norm;        /* that of a */
} ckpt_gap;

/* The distance divided by the norm: 0 for equal numbers, infinite if they moved away from zero. */
double ckpt_gap_relative(const ckpt_gap *gap);

typedef enum {
    CKPT_DIFF_REMOVED,
    CKPT_DIFF_ADDED,
    CKPT_DIFF_RENAMED,
    CKPT_DIFF_SHAPE,
    CKPT_DIFF_DTYPE,
    CKPT_DIFF_DEVICE,
    CKPT_DIFF_VALUE,
    CKPT_DIFF_STORAGE, /* held in another way, such as an integer for a tensor; not a difference */
    CKPT_DIFF_KIND_COUNT
} ckpt_diff_kind;

/* A stable identifier, such as "renamed". */
const char *ckpt_diff_kind_name(ckpt_diff_kind kind);

typedef struct {
    const ckpt_leaf *a, *b; /* NULL on the side that lacks it */
    const ckpt_role *role;  /* A's, else B's, else NULL */
    unsigned kinds;         /* a bit for each ckpt_diff_kind that applies */
    ckpt_gap gap;           /* its count is 0 unless numbers were compared */
} ckpt_diff_entry;

typedef struct {
    const ckpt_role *role;               /* NULL for all that has no role */
    const ckpt_role *counterpart;        /* in B, or NULL */
    size_t entries;                      /* all of them, equal ones too */
    size_t counts[CKPT_DIFF_KIND_COUNT]; /* of the entries that each kind applies to */
    ckpt_gap gap;                        /* over its floating-point arrays */
} ckpt_diff_part;

/* The weights whose names differ only in their last segment. */
typedef struct {
    const ckpt_role *role;
    const char *name; /* safe text */
    ckpt_gap gap;     /* over its floating-point tensors */
} ckpt_diff_layer;

typedef struct {
    bool equal;
    const ckpt_diff_entry *entries; /* in A's order, then what only B has */
    const ckpt_diff_part *parts;    /* by role */
    const ckpt_diff_layer *layers;  /* those that moved most come first */
    size_t entry_count, part_count, layer_count;
} ckpt_diff;

typedef struct {
    double atol, rtol; /* numbers are equal while |a - b| <= atol + rtol * |b| */
    unsigned roles;    /* a bit for each ckpt_role_kind to compare; 0 for everything */
    bool values_only;  /* other names, dtypes and devices are not differences */
    /* A pair is compared if this accepts either of its paths. May be NULL. */
    bool (*accepts)(void *context, const ckpt_path *path);
    void *context;
} ckpt_diff_options;

/* Lines two checkpoints up by path and by role, and compares them on all cores. A failed checksum
 * is an error. The result belongs to `a`, and points into both documents. */
ckpt_status ckpt_docs_diff(ckpt_diff *out, ckpt_doc *a, ckpt_doc *b,
                           const ckpt_diff_options *options, ckpt_error *err);

CKPT_END_API
#endif
