/* A graph at one batch size, as a list of kernels, and the passes that make it:
 * forward, backward, fuse and plan, in that order. */
#ifndef TRAINER_GRAPH_PROGRAM_H
#define TRAINER_GRAPH_PROGRAM_H

#include "graph/graph.h"

/* Memory that the planner places. Views of a tensor share its buffer. */
typedef struct {
    size_t size, offset;
    bool exposed; /* the host writes it before a run or reads it afterwards */
} buffer;

/* What a program knows about one node. */
typedef struct {
    tensor value, gradient;
    tensor saved;        /* kept by the forward pass for the backward one */
    int64_t index_limit; /* what a node's indices must stay below; 0 if nothing */
} lowered;

typedef struct {
    const graph *graph;
    lowered *nodes;
    kernel *kernels;
    size_t kernel_count;
    buffer *buffers; /* number n is at n - 1 */
    size_t buffer_count;
    bool exhausted; /* an allocation failed; planning reports it, so ops need not check */
    executable *executable;
} program;

/* NULL when out of memory. */
program *program_new(const graph *model);
void program_free(program *code);

tensor program_tensor(program *code, element type, shape of);
/* Keeps a tensor whole from the start of a run to its end. */
void program_expose(program *code, const tensor *kept);
void program_emit(program *code, const kernel *job);
/* Emits a kernel with one new float output, and returns that. */
tensor program_compute(program *code, kernel job, shape of);
/* Emits `function`(a, b), where `b` may be NULL. */
tensor program_pointwise(program *code, pointwise function, const tensor *a, const tensor *b);
/* Where a tensor lies in the device's block, once the program is planned. */
size_t program_offset(const program *code, const tensor *of);

/* Emits every op. The caller has set the values of inputs and parameters. */
ckpt_status program_forward(program *code, ckpt_error *err);
/* Emits the gradient of the loss for every parameter. */
ckpt_status program_backward(program *code, ckpt_error *err);
/* Merges neighbouring kernels where the device has one that does both. */
void program_fuse(program *code, const backend *target, const device *on);
/* Places buffers from offset `start` on, reusing those that are dead, and gives the `end`. */
ckpt_status program_plan(size_t *end, program *code, size_t start, ckpt_error *err);

enum { KERNEL_OPERANDS = MAX_KERNEL_INPUTS + MAX_KERNEL_OUTPUTS + 1 };
/* Inputs, outputs and the workspace as one sequence. */
tensor *kernel_operand(kernel *job, int index);

bool shape_equal(const shape *a, const shape *b);
phrase shape_phrase(const shape *of);

#endif
