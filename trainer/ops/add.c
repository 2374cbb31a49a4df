/* torch.add, of two tensors with the same shape. */
#include "ops/op.h"

static ckpt_status forward(op_call *call, ckpt_error *err)
{
    const tensor *a = &call->inputs[0], *b = &call->inputs[1];
    if (!shape_equal(&a->shape, &b->shape))
        return ckpt_fail(err, CKPT_INVALID, "cannot add shapes %s and %s; they must be equal",
                         shape_phrase(&a->shape).text, shape_phrase(&b->shape).text);
    call->result->value = program_pointwise(call->program, POINTWISE_ADD, a, b);
    return CKPT_OK;
}

static void backward(tensor *gradients, const op_call *call)
{
    gradients[0] = gradients[1] = call->result->gradient;
}

const op op_add = {.name = "add", .input_count = 2, .forward = forward, .backward = backward};
