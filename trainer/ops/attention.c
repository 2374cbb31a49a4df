/* torch.nn.functional.scaled_dot_product_attention, of q, k, v [batch, heads, length, width] and an
 * optional mask that is added to the scores. With `num_heads`, the inputs and the result are
 * [batch, length, heads * width] instead, and q, k and v may be the thirds of one input. */
#include "ops/op.h"

#include <float.h>

enum { HEADS, CAUSAL, DROPOUT, SCALE };
enum { QUERIES, KEYS, VALUES, MASK, RANDOM_KEY, MIXED, LOG_SUMS, UPSTREAM };

static const setting table[] = {
    [HEADS] = {"num_heads", SETTING_INT, {SETTING_ABSENT}, 1, INT32_MAX},
    [CAUSAL] = {"is_causal", SETTING_BOOL},
    [DROPOUT] = {"dropout_p", SETTING_FLOAT, {0}, 0, 1},
    [SCALE] = {"scale", SETTING_FLOAT, {SETTING_ABSENT}, -FLT_MAX, FLT_MAX},
    {0},
};

static int64_t heads_of(const op_call *call)
{
    return op_setting(call, HEADS) == SETTING_ABSENT ? 0 : (int64_t)op_setting(call, HEADS);
}

static bool is_packed(const op_call *call)
{
    return call->inputs[VALUES].type == ELEMENT_NONE;
}

/* A view of `x`, which is shaped like an input or the result, as [batch, heads, length, width]. */
static tensor by_head(const op_call *call, const tensor *x)
{
    int64_t heads = heads_of(call);
    if (!heads)
        return *x;
    int64_t width = tensor_columns(x) / heads, step = tensor_stride(x, 2);
    const int64_t strides[] = {tensor_stride(x, 0), width * step, tensor_stride(x, 1), step};
    return tensor_with_strides(x, (shape){4, {x->shape.sizes[0], heads, x->shape.sizes[1], width}},
                               strides);
}

/* q, k or v, or its gradient, from tensors that stand as the inputs do. */
static tensor part_of(const op_call *call, const tensor *given, int which)
{
    int64_t third = tensor_columns(given) / 3;
    tensor part = is_packed(call) ? tensor_narrowed(given, 2, which * third, third) : given[which];
    return by_head(call, &part);
}

static tensor with_whole_rows(program *code, const tensor *x)
{
    return tensor_stride(x, x->shape.rank - 1) == 1 ? *x : program_row_major(code, x);
}

static bool inputs_fit(const op_call *call)
{
    int64_t heads = heads_of(call), parts = is_packed(call) ? 3 : 1;
    for (int i = 0; i < 3 / parts; i++)
        if (call->inputs[i].shape.rank != (heads ? 3 : 4) ||
            (heads ? tensor_columns(&call->inputs[i]) % (heads * parts) != 0 : parts > 1))
            return false;
    shape q = part_of(call, call->inputs, QUERIES).shape;
    shape k = part_of(call, call->inputs, KEYS).shape;
    shape v = part_of(call, call->inputs, VALUES).shape;
    q.sizes[2] = k.sizes[2];
    v.sizes[3] = k.sizes[3];
    return shape_equal(&q, &k) && shape_equal(&v, &k);
}

static const tensor *mask_of(const op_call *call)
{
    return &call->inputs[is_packed(call) ? 1 : MASK];
}

static shape scores_shape(const op_call *call)
{
    shape scores = part_of(call, call->inputs, QUERIES).shape;
    scores.sizes[3] = part_of(call, call->inputs, KEYS).shape.sizes[2];
    return scores;
}

static kernel kernel_of(const op_call *call, kernel_kind kind)
{
    program *code = call->program;
    kernel job = {.kind = kind, .inputs = {[RANDOM_KEY] = code->random_key}};
    for (int i = QUERIES; i <= VALUES; i++) {
        tensor part = part_of(call, call->inputs, i);
        job.inputs[i] = with_whole_rows(code, &part);
    }
    if (mask_of(call)->type) {
        tensor mask = program_convert(code, mask_of(call), ELEMENT_FLOAT, LAYOUT_ROW_MAJOR);
        job.inputs[MASK] = tensor_expanded(&mask, scores_shape(call));
    }
    double scale = op_setting(call, SCALE), width = (double)tensor_columns(job.inputs);
    job.scale = (float)(scale == SETTING_ABSENT ? 1 / sqrt(width) : scale);
    job.as.attention.causal = op_setting(call, CAUSAL) != 0;
    job.as.attention.random.stream = call->stream;
    job.as.attention.random.drop = code->training ? (float)op_setting(call, DROPOUT) : 0;
    return job;
}

static ckpt_status check_shapes(const op_call *call, ckpt_error *err)
{
    if (!inputs_fit(call)) {
        phrase shapes = {""};
        for (int i = 0; i < (is_packed(call) ? 1 : 3); i++)
            phrase_list(&shapes, shape_phrase(&call->inputs[i].shape).text);
        return ckpt_fail(err, CKPT_INVALID, "needs %s, not %s",
                         heads_of(call) ? "q, k and v, or all three in one, as [batch, length, a "
                                          "multiple of num_heads]"
                                        : "num_heads, or q, k, v as [batch, heads, length, width]",
                         shapes.text);
    }
    const tensor *mask = mask_of(call);
    shape scores = scores_shape(call), both;
    if (mask->type && (!shape_broadcast(&both, &scores, &mask->shape) ||
                       !shape_equal(&both, &scores) || tensor_columns(mask) != scores.sizes[3]))
        return ckpt_fail(err, CKPT_INVALID, "a mask of shape %s does not fit scores of shape %s",
                         shape_phrase(&mask->shape).text, shape_phrase(&scores).text);
    return CKPT_OK;
}

/* The heads of one position lie together, which is how the next layer wants them. */
static ckpt_status forward(op_call *call, ckpt_error *err)
{
    TRY(check_shapes(call, err));
    program *code = call->program;
    kernel job = kernel_of(call, KERNEL_ATTENTION);
    const int64_t *q = job.inputs[QUERIES].shape.sizes, width = tensor_columns(&job.inputs[VALUES]);
    tensor mixed = program_tensor(code, code->compute, (shape){4, {q[0], q[2], q[1], width}});
    job.outputs[0] = call->result->saved[0] = op_moved(&mixed, 2, 1);
    job.outputs[1] = call->result->saved[1] =
        program_tensor(code, ELEMENT_FLOAT, (shape){3, {q[0], q[1], q[2]}});
    program_emit(code, &job);
    mixed.shape = (shape){3, {q[0], q[2], q[1] * width}};
    call->result->value = heads_of(call) ? mixed : job.outputs[0];
    return CKPT_OK;
}

static void backward(tensor *gradients, const op_call *call)
{
    program *code = call->program;
    kernel job = kernel_of(call, KERNEL_ATTENTION_GRADIENT);
    tensor upstream = with_whole_rows(code, &call->result->gradient);
    job.inputs[MIXED] = call->result->saved[0];
    job.inputs[LOG_SUMS] = call->result->saved[1];
    job.inputs[UPSTREAM] = by_head(call, &upstream);
    for (int i = 0; i < (is_packed(call) ? 1 : 3); i++)
        gradients[i] = program_tensor(code, call->inputs[i].type, call->inputs[i].shape);
    for (int i = QUERIES; i <= VALUES; i++)
        job.outputs[i] = part_of(call, gradients, i);
    program_emit(code, &job);
}

const op op_attention = {
    .name = "attention",
    .input_count = 1,
    .optional_inputs = 3,
    .any_layout = true,
    .settings = table,
    .forward = forward,
    .backward = backward,
};
