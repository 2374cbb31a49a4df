/* torch.nn.Flatten: a view that merges neighbouring dimensions. */
#include "ops/op.h"

enum { START_DIM, END_DIM };

static const setting table[] = {
    [START_DIM] = {"start_dim", SETTING_INT, {1, 0}, -MAX_RANK, MAX_RANK - 1},
    [END_DIM] = {"end_dim", SETTING_INT, {-1, 0}, -MAX_RANK, MAX_RANK - 1},
    {0},
};

static int dimension(const op_call *call, int which)
{
    int given = (int)call->settings->at[which].value;
    return given < 0 ? given + call->inputs[0].shape.rank : given;
}

static ckpt_status forward(op_call *call, ckpt_error *err)
{
    const shape *from = &call->inputs[0].shape;
    int start = dimension(call, START_DIM), end = dimension(call, END_DIM);
    if (start < 0 || start > end || end >= from->rank)
        return ckpt_fail(err, CKPT_INVALID, "start_dim and end_dim are not a range of shape %s",
                         shape_phrase(from).text);
    shape merged = {0};
    for (int i = 0; i < from->rank; i++) {
        if (i > start && i <= end)
            merged.sizes[start] *= from->sizes[i];
        else
            merged.sizes[merged.rank++] = from->sizes[i];
    }
    call->result->value = call->inputs[0];
    call->result->value.shape = merged;
    return CKPT_OK;
}

static void backward(tensor *gradients, const op_call *call)
{
    gradients[0] = call->result->gradient;
    gradients[0].shape = call->inputs[0].shape;
}

const op op_flatten = {
    .name = "flatten",
    .input_count = 1,
    .settings = table,
    .forward = forward,
    .backward = backward,
};
