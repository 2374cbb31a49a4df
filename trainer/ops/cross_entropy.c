/* torch.nn.functional.cross_entropy: the mean over a batch, from logits and class numbers. */
#include "ops/op.h"

enum { LOGITS, LABELS };

static float per_row(const op_call *call)
{
    return 1.0f / (float)tensor_rows(&call->inputs[LOGITS]);
}

static ckpt_status forward(op_call *call, ckpt_error *err)
{
    const tensor *logits = &call->inputs[LOGITS], *labels = &call->inputs[LABELS];
    shape batch = {1, {tensor_rows(logits)}};
    if (logits->shape.rank != 2 || !shape_equal(&labels->shape, &batch))
        return ckpt_fail(err, CKPT_INVALID,
                         "needs shapes [batch, classes] and [batch], not %s and %s",
                         shape_phrase(&logits->shape).text, shape_phrase(&labels->shape).text);
    call->index_limit = tensor_columns(logits);
    call->result->saved[0] = program_tensor(call->program, ELEMENT_FLOAT, batch);
    kernel each = {.kind = KERNEL_SOFTMAX_LOSS, .inputs = {*logits, *labels}};
    each.outputs[1] = call->result->saved[0];
    tensor losses = program_compute(call->program, each, (shape){2, {batch.sizes[0], 1}});
    kernel mean = {.kind = KERNEL_SUM_ROWS, .inputs = {losses}, .scale = per_row(call)};
    call->result->value = program_compute(call->program, mean, (shape){0});
    return CKPT_OK;
}

static void backward(tensor *gradients, const op_call *call)
{
    const tensor *in = call->inputs;
    kernel slopes = {
        .kind = KERNEL_SOFTMAX_LOSS_GRADIENT,
        .inputs = {in[LOGITS], in[LABELS], call->result->saved[0], call->result->gradient},
        .scale = per_row(call),
    };
    gradients[LOGITS] = program_compute(call->program, slopes, in[LOGITS].shape);
}

const op op_cross_entropy = {
    .name = "cross_entropy",
    .input_count = 2,
    .reads_indices = {[LABELS] = true},
    .forward = forward,
    .backward = backward,
};
