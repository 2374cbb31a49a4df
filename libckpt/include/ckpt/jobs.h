/* Jobs on whole checkpoints: comparing, editing and averaging. */
#ifndef CKPT_PUBLIC_JOBS_H
#define CKPT_PUBLIC_JOBS_H

#include <ckpt/convert.h>
#include <ckpt/roles.h>
#include <ckpt/tensor.h>
#include <ckpt/value.h>

CKPT_BEGIN_API

/* ckpt_doc_open for each path, on all cores. After a failure, all of `out` is NULL. */
ckpt_status ckpt_docs_open(ckpt_doc **out, const char *const *paths, size_t count, ckpt_error *err);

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
 * is an error. The result belongs to `a`, and points into both documents. Progress goes to the
 * watcher of `a`. */
ckpt_status ckpt_docs_diff(ckpt_diff *out, ckpt_doc *a, ckpt_doc *b,
                           const ckpt_diff_options *options, ckpt_error *err);

/* ---- Editing --------------------------------------------------------------------------------- */

/* Each of these changes the document as it goes, so that the next sees its work; the file is
 * untouched until ckpt_plan_apply. A request that applies to nothing fails with CKPT_INVALID.
 *
 * A `key` is a whole path, in which '.' and '/' are the same, or a glob for such paths. */

typedef struct {
    const char *from, *to;
    /* `from` is a POSIX extended regular expression, and `to` may hold \0 to \9. Otherwise `from`
     * is the leading segments of a name. */
    bool is_pattern;
} ckpt_rename;

/* Passes each weight's name through the renames in turn, in weights, averages, `_metadata` and
 * named optimizer state alike. Fails with CKPT_MISMATCH if two names would become one. */
ckpt_status ckpt_plan_rename(ckpt_plan *plan, const ckpt_rename *renames, size_t count,
                             ckpt_error *err);
/* Gives the entries at `key` another name within their maps. */
ckpt_status ckpt_plan_rename_key(ckpt_plan *plan, const char *key, const char *name,
                                 ckpt_error *err);

/* Drops what is at or below `key`, which may also be the name of a weight or layer, in weights and
 * averages alike. The name of a role, if nothing has that key, stands for the role. */
ckpt_status ckpt_plan_drop(ckpt_plan *plan, const char *key, ckpt_error *err);
ckpt_status ckpt_plan_drop_role(ckpt_plan *plan, ckpt_role_kind kind, ckpt_error *err);

/* Sets the values at `key`, or adds one to a map. `text` is JSON, one of True, False and None, or
 * bare text. A float, string, tuple or one-element tensor keeps its type. */
ckpt_status ckpt_plan_assign(ckpt_plan *plan, const char *key, const char *text, ckpt_error *err);

/* Removes the record of what salvaging lost, which `check` reports as an error. */
ckpt_status ckpt_plan_accept_losses(ckpt_plan *plan, ckpt_error *err);

typedef enum {
    CKPT_RATE_CURRENT, /* the rate of the next step */
    CKPT_RATE_BASE,    /* the rate that the schedule is built on */
    CKPT_RATE_FACTOR,  /* a multiple of the present rates */
} ckpt_rate_meaning;

typedef struct {
    const char *optimizer; /* its name or path; NULL for every optimizer */
    ckpt_rate_meaning meaning;
    /* One for each parameter group; or one for the fastest, which the others follow in ratio. */
    const double *values;
    size_t count;
} ckpt_rate_change;

/* Scales optimizers' rates together with their schedules, so that every later rate is scaled too.
 * Fails with CKPT_UNSUPPORTED where a resumed run would not keep the new rate. */
ckpt_status ckpt_plan_rate(ckpt_plan *plan, const ckpt_rate_change *change, ckpt_error *err);

/* ---- Averaging ------------------------------------------------------------------------------- */

typedef struct {
    ckpt_doc *const *others; /* they stay open until the plan is applied */
    size_t other_count;
    const double *shares; /* the plan's own document first; any positive sum. NULL for equal ones */
    /* The form of the result. Flat formats get the weights alone unless `only` says otherwise. */
    ckpt_convert_options convert;
} ckpt_average_options;

/* Replaces the weights and the EMA of the plan's document by their means over all the documents,
 * which are worked out while it is written. Integer tensors and everything else stay as they are,
 * but optimizers, schedulers, scalers and RNG state, which fit no mean, are dropped. Fails with
 * CKPT_MISMATCH unless all have the same weights in the same shapes. */
ckpt_status ckpt_plan_average(ckpt_plan *plan, const ckpt_average_options *options,
                              ckpt_error *err);

CKPT_END_API
#endif
