/* An op has the meaning of its namesake in ATen, and says which kernels compute it and its
 * gradients. It knows nothing of devices or of the file that the model came from.
 *
 * Values and gradients reach an op in any floating type, and it may give them in any. Products and
 * convolutions convert their operands to the program's `compute` type. Losses give fp32. */
#ifndef TRAINER_GRAPH_OP_H
#define TRAINER_GRAPH_OP_H

#include "graph/program.h"

/* One use of an op in a program. */
typedef struct {
    program *program;
    const op *op;
    const settings *settings;
    tensor inputs[MAX_NODE_INPUTS]; /* then its optional ones, then its own tensors */
    bool needs_gradient[MAX_NODE_INPUTS];
    lowered *result;
    uint64_t stream; /* of random numbers, for this node alone */
    /* For an op that takes a part: its input's gradient so far, if that may be added to in place.
     */
    tensor gradient_so_far;
    /* Set by the forward pass of an op that reads indices. A limit of 0 is none. */
    int64_t index_limit;
    bool ignores_index;
    int64_t ignored_index;
} op_call;

/* A tensor that a layer owns. */
typedef struct {
    const char *name; /* as in the torch.nn module; NULL leaves its place among the inputs empty */
    shape shape;
    initialiser start;
    bool is_buffer, is_count;
} op_parameter;

struct op {
    const char *name;
    int input_count, optional_inputs; /* without its own tensors */
    bool reads_indices[MAX_NODE_INPUTS];
    bool reads_shape[MAX_NODE_INPUTS]; /* and nothing else of that input */
    bool takes_chances; /* values shaped like its first input may stand in for its indices */
    bool any_layout;    /* otherwise its inputs and its result's gradient are made row-major */
    bool rearranges;    /* only moves elements, so indices may pass through it */
    bool any_type;      /* takes indices too where it does not ask for them */
    bool takes_part;    /* its result is some of its input's elements, and the rest is unread */
    bool is_random;     /* two nodes of it may differ though their inputs and settings agree */
    bool needs_batch;   /* it can make nothing of one sample alone */
    const setting *settings; /* optional */
    const void *variant;     /* tells apart ops that share their functions */
    /* Optional: lists the tensors that a layer of this op owns, and returns their number. */
    int (*parameters)(op_parameter *out, const settings *values);
    /* Checks shapes, emits kernels and sets the result's value. */
    ckpt_status (*forward)(op_call *call, ckpt_error *err);
    /* From the result's gradient, gives that of each input that needs one. Without this function,
     * gradients stop at the op. */
    void (*backward)(tensor *gradients, const op_call *call);
};

#endif
