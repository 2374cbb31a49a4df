/* torch.sum, mean, amax and amin, over some dimensions or all of them. */
#include "ops/op.h"

enum { DIM, KEEPDIM };

static const setting table[] = {
    [DIM] = {"dim", SETTING_LIST, {0}, -MAX_RANK, MAX_RANK - 1},
    [KEEPDIM] = {"keepdim", SETTING_BOOL},
    {0},
};

typedef struct {
    reduction how;
    bool averages;
} reducer;

static ckpt_status read_dimensions(unsigned *out, const op_call *call, ckpt_error *err)
{
    const setting_value *list = &call->settings->at[DIM];
    *out = list->value ? 0 : ~0u;
    for (int i = 0, dimension; i < (int)list->value; i++) {
        TRY(op_dimension(&dimension, list->items[i], call->inputs[0].shape.rank, call, err));
        if (*out >> dimension & 1)
            return ckpt_fail(err, CKPT_INVALID, "dim has %d twice; remove one", dimension);
        *out |= 1u << dimension;
    }
    return CKPT_OK;
}

static ckpt_status forward(op_call *call, ckpt_error *err)
{
    const reducer *kind = call->op->variant;
    const tensor *x = &call->inputs[0];
    unsigned dimensions;
    TRY(read_dimensions(&dimensions, call, err));
    shape kept = {0};
    for (int i = 0; i < x->shape.rank; i++)
        if (!(dimensions >> i & 1))
            kept.sizes[kept.rank++] = x->shape.sizes[i];
    float share = (float)((double)shape_count(&kept) / (double)shape_count(&x->shape));
    if (kind->how == REDUCE_SUM)
        call->result->pooling = kind->averages ? POOL_MEAN : POOL_SUM;
    tensor *whole = &call->result->saved[0];
    *whole = op_reduce(call->program, x, dimensions, kind->how, kind->averages ? share : 1);
    call->result->value =
        op_setting(call, KEEPDIM) ? *whole : program_reshape(call->program, whole, kept);
    return CKPT_OK;
}

/* Elements that tie for an extreme share its gradient. */
static void backward(tensor *gradients, const op_call *call)
{
    const reducer *kind = call->op->variant;
    program *code = call->program;
    const tensor *x = &call->inputs[0], *whole = &call->result->saved[0];
    tensor g = program_reshape(code, &call->result->gradient, whole->shape);
    if (kind->how != REDUCE_SUM) {
        tensor chosen = program_pointwise(code, POINTWISE_EQUAL, x, whole);
        tensor ties = op_sum_to(code, &chosen, whole->shape, 1);
        g = program_pointwise(code, POINTWISE_DIV, &g, &ties);
        gradients[0] = program_pointwise(code, POINTWISE_MUL, &chosen, &g);
        return;
    }
    float share = (float)((double)shape_count(&g.shape) / (double)shape_count(&x->shape));
    g = program_scaled(code, &g, kind->averages ? share : 1);
    g = tensor_expanded(&g, x->shape);
    gradients[0] = program_convert_like(code, &g, x->type, x);
}

#define REDUCTION(label, ...)                                                                      \
    const op op_##label = {                                                                        \
        .name = #label,                                                                            \
        .input_count = 1,                                                                          \
        .any_layout = true,                                                                        \
        .settings = table,                                                                         \
        .variant = &(const reducer){__VA_ARGS__},                                                  \
        .forward = forward,                                                                        \
        .backward = backward,                                                                      \
    }

REDUCTION(sum, REDUCE_SUM);
REDUCTION(mean, REDUCE_SUM, true);
REDUCTION(amax, REDUCE_MAX);
REDUCTION(amin, REDUCE_MIN);
