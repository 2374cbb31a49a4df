/* How a translator sees one node of a torch.export graph, and emits our ops for it. The
 * importer, which calls the translators, provides these calls.
 *
 * Every size is a plain number here. An archive with a dynamic batch is translated once for each
 * batch size that a run needs, so a translator may put any size that it sees into a setting.
 *
 * A failure sticks to the call: after one, getters give zeros and nothing more is emitted. So a
 * translator reads straight through, and checks `aten_failed` only before it divides or indexes.
 *
 * The importer itself deals with these, which need no translator:
 * - in-place ops: `add_` is translated as `add`, and its result replaces `self` in every view of
 *   the same memory, and in the buffer if it is one. `copy`, `fill` and `zero` are translated too;
 * - sym_size and arithmetic on sizes, assertions, getitem, no_grad and autocast regions;
 * - nodes whose results are unused, or have no elements.
 *
 * Integer inputs arrive as indices. All other inputs, and all stored tensors, arrive as fp32
 * whatever their dtype, booleans as 0 and 1. */
#ifndef TRAINER_ATEN_CALL_H
#define TRAINER_ATEN_CALL_H

#include "ops/op.h"

typedef struct aten_call aten_call;

/* A tensor of the exported graph, with the shape and dtype that PyTorch recorded. */
typedef struct {
    int node; /* NO_NODE for None, and for a tensor without elements */
    ckpt_dtype dtype;
    shape shape;
} aten_tensor;

/* What the importer must know of an op besides its translation. */
enum {
    ATEN_VIEW = 1, /* its results always share memory with its first argument */
    /* The rest let it follow x[mask]. */
    ATEN_BY_ROW = 2,    /* if its result has the same rows, each comes from its own alone */
    ATEN_ALONG_DIM = 4, /* likewise, unless its `dim` is the first */
    ATEN_TOTALS = 8,    /* in a sum over the rows, it heeds `aten_kept_rows` */
};

typedef struct {
    const char *name; /* ATen's, without the overload: "add" serves add.Tensor and add.Scalar */
    void (*translate)(aten_call *call);
    const void *variant; /* tells apart entries that share their function */
    unsigned traits;
} aten_op;

/* ---- The node -------------------------------------------------------------------------------- */

const void *aten_variant(const aten_call *call);
/* Such as "Tensor" or "default". */
const char *aten_overload(const aten_call *call);
/* For what the other calls do not cover, such as the kind of a node. */
const graph *aten_graph(const aten_call *call);

/* The recorded shape of a node that some step gave as a result; else one of rank -1. */
shape aten_shape_of(const aten_call *call, int index);

/* For a sum, a mean or a loss over x[mask], whose operands then have a row for each of the mask's
 * elements: 1 for each row that counts. Otherwise it has no node. */
aten_tensor aten_kept_rows(const aten_call *call);

/* Says why this use of the op cannot run, as in "ceil_mode is not supported". */
void aten_refuse(aten_call *call, const char *format, ...) PRINTF_LIKE(2);
bool aten_failed(const aten_call *call);

/* ---- Arguments, by their names in ATen's schema. An argument that is left out or None gives the
 * fallback, and one of another kind fails the call. ---------------------------------------------
 */

bool aten_has(const aten_call *call, const char *name);
/* A number may stand where the schema says Tensor, as in add.Tensor(x, 1). */
bool aten_is_tensor(const aten_call *call, const char *name);

/* Fails if there is none. */
aten_tensor aten_input(aten_call *call, const char *name);
aten_tensor aten_optional(aten_call *call, const char *name);
/* A list of tensors, in which some may be None. */
int aten_input_count(aten_call *call, const char *name);
aten_tensor aten_input_at(aten_call *call, const char *name, int index);

/* An integer, float or boolean. It may be infinite. */
double aten_number(aten_call *call, const char *name, double fallback);
/* The open end of a slice is INT64_MAX. */
int64_t aten_int(aten_call *call, const char *name, int64_t fallback);
bool aten_flag(aten_call *call, const char *name, bool fallback);
const char *aten_text(aten_call *call, const char *name, const char *fallback);
ckpt_dtype aten_dtype(aten_call *call, const char *name, ckpt_dtype fallback);
/* A list of numbers of any length. One number alone is a list of one, and None an empty list. */
int aten_number_count(aten_call *call, const char *name);
double aten_number_at(aten_call *call, const char *name, int index);
/* The same for up to MAX_RANK integers, whose count is then the `rank`. */
shape aten_ints(aten_call *call, const char *name);

/* ---- Results. A list of tensors counts as that many results. --------------------------------- */

int aten_result_count(const aten_call *call);
/* Its recorded shape and dtype; it has no node yet. */
aten_tensor aten_result(const aten_call *call, int index);
/* Whether anything reads it. One that nothing reads need not be given. */
bool aten_result_is_used(const aten_call *call, int index);
/* Any node will do, also an input's. */
void aten_give(aten_call *call, int index, int given);

/* ---- Emitting -------------------------------------------------------------------------------- */

/* A setting of one of our ops: a number, a flag, a list, or one of its words. */
typedef struct {
    const char *key;
    double value;
    const shape *list;
    const char *word;
} aten_setting;

enum { ATEN_END = -2 };
#define ATEN_INPUTS(...) ((const int[]){__VA_ARGS__, ATEN_END})
#define ATEN_SETTINGS(...) ((const aten_setting[]){__VA_ARGS__, {0}})

/* Adds an op and returns its node. The inputs include the op's own tensors, with NO_NODE for those
 * left out. Settings that are not given take their defaults, and one out of range fails the call.
 * Either list may be NULL. */
int aten_emit(aten_call *call, const op *type, const int *inputs, const aten_setting *given);
/* A constant with a copy of these values, which must not depend on the batch size. */
int aten_constant(aten_call *call, shape of, const float *values);

#endif
