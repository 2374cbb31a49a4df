/* Arithmetic on two tensors that broadcast, or on a tensor and the number `other`. */
#include "ops/op.h"

#include <float.h>

static const setting table[] = {{"other", SETTING_FLOAT, {SETTING_ABSENT}, -FLT_MAX, FLT_MAX}, {0}};

static pointwise function_of(const op_call *call)
{
    return *(const pointwise *)call->op->variant;
}

static ckpt_status forward(op_call *call, ckpt_error *err)
{
    TRY(op_second_operand(call, 0, err));
    const tensor *a = &call->inputs[0];
    tensor *b = &call->result->saved[0];
    shape both;
    if (!shape_broadcast(&both, &a->shape, &b->shape))
        return ckpt_fail(err, CKPT_INVALID, "cannot %s shapes %s and %s; they must broadcast",
                         call->op->name, shape_phrase(&a->shape).text,
                         shape_phrase(&b->shape).text);
    call->result->value = program_pointwise(call->program, function_of(call), a, b);
    return CKPT_OK;
}

/* For operand `side`, before any sum over broadcast dimensions, and but for its sign. */
static tensor gradient_of(const op_call *call, int side)
{
    program *code = call->program;
    const tensor *operands[] = {&call->inputs[0], &call->result->saved[0]};
    const tensor *g = &call->result->gradient;
    tensor factor;
    switch (function_of(call)) {
    case POINTWISE_MUL:
        return program_pointwise(code, POINTWISE_MUL, g, operands[!side]);
    case POINTWISE_DIV:
        factor = program_pointwise(code, POINTWISE_DIV, g, operands[1]);
        return side ? program_pointwise(code, POINTWISE_MUL, &factor, &call->result->value)
                    : factor;
    case POINTWISE_MINIMUM:
    case POINTWISE_MAXIMUM:
        side ^= function_of(call) == POINTWISE_MINIMUM;
        factor = program_pointwise(code, POINTWISE_LEAD, operands[side], operands[!side]);
        return program_pointwise(code, POINTWISE_MUL, g, &factor);
    default:
        return *g;
    }
}

static void backward(tensor *gradients, const op_call *call)
{
    bool inverse = function_of(call) == POINTWISE_SUB || function_of(call) == POINTWISE_DIV;
    for (int side = 0; side < 2; side++) {
        if (!call->needs_gradient[side])
            continue;
        tensor whole = gradient_of(call, side);
        gradients[side] =
            op_sum_to(call->program, &whole, call->inputs[side].shape, side && inverse ? -1 : 1);
    }
}

#define ARITHMETIC(label, function)                                                                \
    const op op_##label = {                                                                        \
        .name = #label,                                                                            \
        .input_count = 1,                                                                          \
        .optional_inputs = 1,                                                                      \
        .any_layout = true,                                                                        \
        .settings = table,                                                                         \
        .variant = &(const pointwise){function},                                                   \
        .forward = forward,                                                                        \
        .backward = backward,                                                                      \
    }

ARITHMETIC(add, POINTWISE_ADD);
ARITHMETIC(sub, POINTWISE_SUB);
ARITHMETIC(mul, POINTWISE_MUL);
ARITHMETIC(div, POINTWISE_DIV);
ARITHMETIC(maximum, POINTWISE_MAXIMUM);
ARITHMETIC(minimum, POINTWISE_MINIMUM);
