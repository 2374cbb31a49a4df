/* Ops that go along one dimension: torch.cumsum, argmax and argmin. */
#include "ops/op.h"

enum { DIM, KEEPDIM };

static const setting sum_table[] = {[DIM] = OP_DIMENSION("dim", SETTING_REQUIRED), {0}};
static const setting position_table[] = {
    [DIM] = OP_DIMENSION("dim", SETTING_REQUIRED), [KEEPDIM] = {"keepdim", SETTING_BOOL}, {0}};

/* Each round doubles the number of elements that every sum covers. */
static tensor running_sums(program *code, const tensor *x, int dimension, bool from_end)
{
    const int64_t size = x->shape.sizes[dimension];
    tensor sums = *x;
    for (int64_t reach = 1; reach < size; reach *= 2) {
        const tensor next = program_tensor_like(code, ELEMENT_FLOAT, x);
        const tensor to = tensor_narrowed(&next, dimension, from_end ? 0 : reach, size - reach);
        const tensor from = tensor_narrowed(&sums, dimension, from_end ? reach : 0, size - reach);
        program_copy(code, &next, &sums);
        program_accumulate(code, &to, &from);
        sums = next;
    }
    return sums;
}

static ckpt_status cumsum(op_call *call, ckpt_error *err)
{
    int dimension;
    TRY(op_dimension_at(&dimension, call, DIM, err));
    call->result->works_along = 1U << dimension;
    call->result->value = running_sums(call->program, &call->inputs[0], dimension, false);
    return CKPT_OK;
}

static void cumsum_backward(tensor *gradients, const op_call *call)
{
    int dimension;
    op_dimension_at(&dimension, call, DIM, &(ckpt_error){0});
    gradients[0] = running_sums(call->program, &call->result->gradient, dimension, true);
}

const op op_cumsum = {
    .name = "cumsum",
    .input_count = 1,
    .any_layout = true,
    .settings = sum_table,
    .forward = cumsum,
    .backward = cumsum_backward,
};

/* The first position of the extreme, or of a NaN. */
static ckpt_status extreme_position(op_call *call, ckpt_error *err)
{
    program *code = call->program;
    const tensor *x = &call->inputs[0];
    int dimension;
    TRY(op_dimension_at(&dimension, call, DIM, err));
    const tensor extreme =
        op_reduce(code, x, 1U << dimension, *(const reduction *)call->op->variant, 1);
    const tensor numbers = program_pointwise(code, POINTWISE_EQUAL, x, x);
    tensor chosen = program_pointwise(code, POINTWISE_EQUAL, x, &extreme);
    chosen = program_pointwise_with(code, POINTWISE_KEEP_IF, &chosen, &numbers, 1, 0);
    tensor places = op_count_along(code, &x->shape, dimension);
    places = op_values(code, &places);
    places = program_pointwise_with(code, POINTWISE_KEEP_IF, &places, &chosen, INFINITY, 0);
    places = op_reduce(code, &places, 1U << dimension, REDUCE_MIN, 1);
    if (op_setting(call, KEEPDIM) == 0)
        places = program_reshape(code, &places, op_without(&x->shape, dimension));
    call->result->value = op_indices(code, &places);
    return CKPT_OK;
}

#define EXTREME_POSITION(label, how)                                                               \
    const op op_##label = {                                                                        \
        .name = #label,                                                                            \
        .input_count = 1,                                                                          \
        .any_layout = true,                                                                        \
        .settings = position_table,                                                                \
        .variant = &(const reduction){how},                                                        \
        .forward = extreme_position,                                                               \
    }

EXTREME_POSITION(argmax, REDUCE_MAX);
EXTREME_POSITION(argmin, REDUCE_MIN);
