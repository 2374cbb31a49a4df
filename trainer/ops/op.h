/* An op has the meaning of its namesake in ATen, and says which kernels compute it and its
 * gradients. It knows nothing of devices or of the file that the model came from. */
#ifndef TRAINER_OPS_OP_H
#define TRAINER_OPS_OP_H

#include "graph/program.h"

/* One use of an op in a program. */
typedef struct {
    program *program;
    const settings *settings;
    tensor inputs[MAX_NODE_INPUTS]; /* its parameters come last */
    bool needs_gradient[MAX_NODE_INPUTS];
    lowered *result;
    int64_t index_limit; /* set by the forward pass of an op that reads indices */
} op_call;

typedef struct {
    const char *name; /* as in the torch.nn module */
    shape shape;
    float bound;
} op_parameter;

struct op {
    const char *name;
    int input_count; /* without parameters */
    bool reads_indices[MAX_NODE_INPUTS];
    const setting *settings; /* optional */
    /* Optional: lists the parameters that a layer of this op owns, and returns their number. */
    int (*parameters)(op_parameter *out, const settings *values);
    /* Checks shapes, emits kernels and sets the result's value. */
    ckpt_status (*forward)(op_call *call, ckpt_error *err);
    /* From the result's gradient, gives that of each input that needs one. */
    void (*backward)(tensor *gradients, const op_call *call);
};

/* Ends with NULL. */
extern const op *const all_ops[];

#endif
