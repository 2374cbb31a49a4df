/* A graph at one batch size, as a list of kernels, and the passes that make it:
 * forward, backward, fuse, overwrite and plan, in that order. */
#ifndef TRAINER_GRAPH_PROGRAM_H
#define TRAINER_GRAPH_PROGRAM_H

#include "graph/share.h"

enum { MAX_SAVED = 4, CONVERSION_CHAINS = 1021 };

/* Where in the list of kernels some memory is used, so that no search need go through them all.
 * Exact after `program_trace`; fusion may leave it wider than need be. */
typedef struct {
    size_t first, end;  /* no kernel outside these uses it, and none at all if `end` is 0 */
    size_t written_end; /* no kernel from here on writes it */
    size_t count;       /* of operands */
} usage;

/* Memory that the planner places. Views of a tensor share its buffer. */
typedef struct {
    size_t size, offset;
    bool exposed;     /* the host writes it before a run or reads it afterwards */
    bool fills_early; /* like state, as soon as what goes into it is ready */
    usage used;
    int earlier_conversion; /* the next buffer in its chain of conversions, or 0 */
} buffer;

/* What a program knows about one node. */
typedef struct {
    tensor value, gradient;
    tensor saved[MAX_SAVED]; /* kept by the forward pass for the backward one */
    int64_t index_limit;     /* what an input's indices must stay below; 0 if nothing */
    bool ignores_index;      /* whether they may also be `ignored_index` */
    int64_t ignored_index;
    bool limits_parts;  /* only parts of it were read as indices, so the limit is their widest */
    bool owns_gradient; /* nothing else sees its gradient's memory */
    bool holds_chances; /* some op reads it as values where it could read indices */
    bool wanted;        /* a mark of the pass in progress */
    pool_rule pooling;  /* set by an op whose result may be a sum or a mean over the samples */
    /* Set by an op whose kernels do not show it: a bit for each dimension of its first input
     * along which it combines or moves elements. */
    unsigned works_along;
    node_spread spread;
} lowered;

struct program {
    const graph *graph;
    bool training;   /* nn.Module.training; set it before the forward pass */
    bool rehearsal;  /* never runs, and only finds out which inputs hold chances */
    bool overlapped; /* the device runs kernels side by side unless they share memory */
    element compute; /* what products and convolutions work in; stored tensors are always fp32 */
    tensor random_key;
    batch_share share;
    lowered *nodes;
    kernel *kernels;
    size_t kernel_count;
    buffer *buffers; /* number n is at n - 1 */
    size_t buffer_count;
    usage state_used;                   /* of all tensors without a buffer, taken together */
    int conversions[CONVERSION_CHAINS]; /* the newest converted copy for each hash of a source */
    bool exhausted; /* an allocation failed; planning reports it, so ops need not check */
    executable *executable;
};

/* NULL when out of memory. */
program *program_new(const graph *model);
void program_free(program *code);

/* ---- Emitting kernels ------------------------------------------------------------------------ */

tensor program_tensor(program *code, element type, shape of);
/* Keeps a tensor whole from the start of a run to its end. */
void program_expose(program *code, const tensor *kept);
void program_emit(program *code, const kernel *job);
/* Each emits a kernel with a new row-major first output, and returns that. The first is fp32. */
tensor program_compute(program *code, kernel job, shape of);
tensor program_compute_as(program *code, kernel job, element type, shape of);
/* Where a tensor lies in the device's block, once the program is planned. */
size_t program_offset(const program *code, const tensor *of);

/* ---- Types and layouts ----------------------------------------------------------------------- */

typedef enum { LAYOUT_ROW_MAJOR, LAYOUT_CHANNELS_LAST /* dimension 1 varies fastest */ } layout;

tensor program_tensor_in(program *code, element type, shape of, layout order);
/* A new tensor without gaps, whose dimensions lie in memory in the same order as `like`'s. */
tensor program_tensor_like(program *code, element type, const tensor *like);
/* Each gives `x` itself if it already fits, else an earlier copy that is still valid, else a new
 * copy. So a backward pass may simply ask again. An absent tensor stays absent. */
tensor program_convert(program *code, const tensor *x, element type, layout order);
tensor program_convert_like(program *code, const tensor *x, element type, const tensor *like);
tensor program_row_major(program *code, const tensor *x);
void program_copy(program *code, const tensor *to, const tensor *from);

/* Emits `function`(a, b), where `b` may be NULL. The shapes must broadcast. The result has the
 * wider of their types, and the layout of the first that is not broadcast. */
tensor program_pointwise(program *code, pointwise function, const tensor *a, const tensor *b);
/* The same for a function that has constants. */
tensor program_pointwise_with(program *code, pointwise function, const tensor *a, const tensor *b,
                              float scale, float shift);
/* `x` itself for a factor of 1. */
tensor program_scaled(program *code, const tensor *x, float factor);
/* Emits `total` += `x`, in place. */
void program_accumulate(program *code, const tensor *total, const tensor *x);

/* Whether two tensors of one shape lie alike in memory. */
bool tensor_same_strides(const tensor *a, const tensor *b);
/* Whether a tensor is all that its buffer holds, each element once. */
bool program_fills_buffer(const program *code, const tensor *x);

/* Views, which emit nothing. */
tensor tensor_with_strides(const tensor *x, shape of, const int64_t *strides);
tensor tensor_permuted(const tensor *x, const int *order);
tensor tensor_narrowed(const tensor *x, int dimension, int64_t start, int64_t length);
tensor tensor_expanded(const tensor *x, shape to);
/* A view where the strides allow one, else a copy. */
tensor program_reshape(program *code, const tensor *x, shape to);

/* ---- Finding and changing kernels ------------------------------------------------------------ */

/* Works out every usage afresh, once the kernels that were dropped are taken out. */
void program_trace(program *code);
const usage *program_usage(const program *code, const tensor *memory);
void program_replace(program *code, size_t position, const kernel *job);
/* Makes every operand in the buffer of `from` lie in buffer `number` instead. */
void program_move_to_buffer(program *code, const tensor *from, int number);
/* Leaves a kernel without operands, so that the others keep their positions until a trace. */
void program_drop(program *code, size_t position);
/* The first kernel from `from` on that reads or writes `memory`, or the number of kernels. */
size_t program_next_use(const program *code, const tensor *memory, size_t from);
bool program_uses_after(const program *code, const tensor *memory, size_t position);
bool program_writes_between(const program *code, const tensor *memory, size_t from, size_t end);

/* ---- Passes ---------------------------------------------------------------------------------- */

/* Emits every op, and exposes each loss as one fp32 number. The caller has set the values of
 * inputs, parameters and buffers. */
ckpt_status program_forward(program *code, ckpt_error *err);
/* Forgets the value of every op that depends on these parameters, so that a later forward pass sees
 * their update. Noise and dropout that are emitted again draw the same numbers. */
void program_forget(program *code, const int *parameters, size_t count);
/* A node's value as the host reads it: row-major, fp32 or indices, and exposed. */
tensor program_output(program *code, int index);

/* Emits the gradient of a loss for some parameters, and leaves each in its node as row-major fp32.
 * All are multiplied by the fp32 number `factor`, unless that is NULL. A parameter that the loss
 * does not depend on is an error. May be called again for another loss. */
ckpt_status program_gradients(program *code, int loss, const int *parameters, size_t count,
                              const tensor *factor, ckpt_error *err);
/* The same for the first loss and every parameter that is not frozen. */
ckpt_status program_backward(program *code, ckpt_error *err);

/* Merges neighbouring kernels where the device has one that does both, and moves each kernel that
 * only changes state, such as an update, up to where its inputs are fresh. */
void program_fuse(program *code, const backend *target, const device *on);
/* Two parts of that: for image kernels, and for those that only change state. */
void program_fuse_images(program *code, const backend *target, const device *on);
void program_hoist_updates(program *code);
/* Puts results in the place of inputs that are no longer needed, where the device allows it. No
 * kernel may be moved or merged afterwards. */
void program_overwrite_inputs(program *code, const backend *target);
/* Places buffers from offset `start` on, reusing those that are dead, and gives the `end`. */
ckpt_status program_plan(size_t *end, program *code, size_t start, ckpt_error *err);

/* Inputs, outputs and the workspace as one sequence. */
tensor *kernel_operand(kernel *job, int index);
/* These two hold before planning. */
bool kernel_reads(const kernel *job, const tensor *memory);
bool kernel_writes(const kernel *job, const tensor *memory);

/* The same type, shape and strides. */
bool tensors_same_form(const tensor *a, const tensor *b);
#endif
