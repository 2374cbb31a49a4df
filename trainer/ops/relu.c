/* torch.relu. */
#include "ops/op.h"

static ckpt_status forward(op_call *call, ckpt_error *err)
{
    (void)err;
    call->result->value = program_pointwise(call->program, POINTWISE_RELU, &call->inputs[0], NULL);
    return CKPT_OK;
}

/* Looks at the result, not the input, so that fusion can do away with the input. */
static void backward(tensor *gradients, const op_call *call)
{
    gradients[0] = program_pointwise(call->program, POINTWISE_RELU_GRADIENT,
                                     &call->result->gradient, &call->result->value);
}

const op op_relu = {.name = "relu", .input_count = 1, .forward = forward, .backward = backward};
