/* Tensor.float and Tensor.long: between indices, which pick rows, and values, which are computed
 * with. fp32 holds every whole number up to 2^24. */
#include "ops/op.h"

tensor op_retyped(const tensor *x, element type)
{
    tensor bits = *x;
    bits.type = type;
    return bits;
}

tensor op_values(program *code, const tensor *x)
{
    if (x->type != ELEMENT_INDEX)
        return *x;
    const tensor bits = op_retyped(x, ELEMENT_FLOAT);
    return program_pointwise(code, POINTWISE_FROM_INDEX, &bits, NULL);
}

tensor op_indices(program *code, const tensor *x)
{
    if (x->type == ELEMENT_INDEX)
        return *x;
    tensor bits = program_convert_like(code, x, ELEMENT_FLOAT, x);
    bits = program_pointwise(code, POINTWISE_TO_INDEX, &bits, NULL);
    return op_retyped(&bits, ELEMENT_INDEX);
}

tensor op_count_along(program *code, const shape *of, int dimension)
{
    shape line = {of->rank - dimension};
    for (int i = 0; i < line.rank; i++)
        line.sizes[i] = i ? 1 : of->sizes[dimension];
    return program_compute_as(code, (kernel){.kind = KERNEL_ARANGE}, ELEMENT_INDEX, line);
}

static ckpt_status to_values(op_call *call, ckpt_error *err)
{
    (void)err;
    call->result->value = op_values(call->program, &call->inputs[0]);
    return CKPT_OK;
}

static ckpt_status to_indices(op_call *call, ckpt_error *err)
{
    (void)err;
    call->result->value = op_indices(call->program, &call->inputs[0]);
    return CKPT_OK;
}

const op op_float = {
    .name = "float",
    .input_count = 1,
    .any_layout = true,
    .any_type = true,
    .forward = to_values,
    .backward = op_pass_gradient,
};

const op op_long = {
    .name = "long",
    .input_count = 1,
    .any_layout = true,
    .rearranges = true,
    .forward = to_indices,
};
