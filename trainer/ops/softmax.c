/* torch.softmax and log_softmax, in fp32. */
#include "ops/op.h"

static const setting table[] = {{"dim", SETTING_INT, {-1}, -MAX_RANK, MAX_RANK - 1}, {0}};

/* Runs a kernel on rows along the op's dimension. */
static ckpt_status along(tensor *out, const op_call *call, kernel job, ckpt_error *err)
{
    int rank = call->inputs[0].shape.rank, dimension;
    TRY(op_dimension_at(&dimension, call, 0, err));
    for (int i = 0; job.inputs[i].type; i++) {
        tensor rows = op_moved(&job.inputs[i], dimension, rank - 1);
        job.inputs[i] = program_row_major(call->program, &rows);
    }
    job.as.logarithm = *(const bool *)call->op->variant;
    tensor result = program_compute(call->program, job, job.inputs[0].shape);
    *out = op_moved(&result, rank - 1, dimension);
    return CKPT_OK;
}

static ckpt_status forward(op_call *call, ckpt_error *err)
{
    return along(&call->result->value, call, (kernel){KERNEL_SOFTMAX, {call->inputs[0]}}, err);
}

static void backward(tensor *gradients, const op_call *call)
{
    kernel job = {KERNEL_SOFTMAX_GRADIENT, {call->result->gradient, call->result->value}};
    along(gradients, call, job, &(ckpt_error){0});
}

#define SOFTMAX(label, logarithm)                                                                  \
    const op op_##label = {                                                                        \
        .name = #label,                                                                            \
        .input_count = 1,                                                                          \
        .any_layout = true,                                                                        \
        .settings = table,                                                                         \
        .variant = &(const bool){logarithm},                                                       \
        .forward = forward,                                                                        \
        .backward = backward,                                                                      \
    }

SOFTMAX(softmax, false);
SOFTMAX(log_softmax, true);
