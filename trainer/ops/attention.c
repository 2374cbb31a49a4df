/* torch.nn.functional.scaled_dot_product_attention, of q, k, v [batch, heads, length, width] and an
 * optional mask that is added to the scores. With `num_heads`, the inputs and the result are
 * [batch, length, heads * width] instead, and q, k and v may lie side by side in one input.
 * Where groups of queries share a head of k or v, the kernel is given it repeated. */
#include "backend/attention.h"
#include "ops/matmul.h"

#include <float.h>

enum { HEADS, CAUSAL, DROPOUT, SCALE, KEY_HEADS, GROUPED };

static const setting table[] = {
    [HEADS] = {"num_heads", SETTING_INT, {SETTING_ABSENT}, 1, INT32_MAX},
    [CAUSAL] = {"is_causal", SETTING_BOOL},
    [DROPOUT] = {"dropout_p", SETTING_FLOAT, {0}, 0, 1},
    [SCALE] = {"scale", SETTING_FLOAT, {SETTING_ABSENT}, -FLT_MAX, FLT_MAX},
    [KEY_HEADS] = {"num_kv_heads", SETTING_INT, {SETTING_ABSENT}, 1, INT32_MAX},
    [GROUPED] = {"enable_gqa", SETTING_BOOL},
    {0},
};

static int64_t heads_of(const op_call *call)
{
    return op_setting(call, HEADS) == SETTING_ABSENT ? 0 : (int64_t)op_setting(call, HEADS);
}

static int64_t heads_in(const op_call *call, int which)
{
    double fewer = op_setting(call, KEY_HEADS);
    return which == QUERIES || fewer == SETTING_ABSENT ? heads_of(call) : (int64_t)fewer;
}

static int64_t packed_heads(const op_call *call)
{
    return heads_of(call) + 2 * heads_in(call, KEYS);
}

static bool is_packed(const op_call *call)
{
    return call->inputs[VALUES].type == ELEMENT_NONE;
}

/* A view of `x`, which is shaped like an input or the result, as [batch, heads, length, width]. */
static tensor by_head(const op_call *call, const tensor *x, int which)
{
    int64_t heads = heads_in(call, which);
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
    const int64_t heads = is_packed(call) ? packed_heads(call) : 0;
    if (!heads)
        return by_head(call, &given[which], which);
    int64_t width = tensor_columns(given) / heads, first = 0;
    for (int i = QUERIES; i < which; i++)
        first += heads_in(call, i);
    tensor part = tensor_narrowed(given, 2, first * width, heads_in(call, which) * width);
    return by_head(call, &part, which);
}

/* [batch, heads, length, width] as [batch, heads, `size`, length, width]. */
static shape in_groups(shape of, int64_t size)
{
    return (shape){5, {of.sizes[0], of.sizes[1], size, of.sizes[2], of.sizes[3]}};
}

/* torch.repeat_interleave, up to a number of heads. */
static tensor repeated(program *code, const tensor *x, int64_t heads)
{
    shape all = x->shape;
    if (all.sizes[1] == heads)
        return *x;
    all.sizes[1] = heads;
    tensor groups = program_reshape(code, x, in_groups(x->shape, 1));
    groups = tensor_expanded(&groups, in_groups(x->shape, heads / x->shape.sizes[1]));
    return program_reshape(code, &groups, all);
}

static void sum_groups(program *code, const tensor *to, const tensor *all)
{
    tensor groups =
        program_reshape(code, all, in_groups(to->shape, all->shape.sizes[1] / to->shape.sizes[1]));
    tensor sums = op_sum_to(code, &groups, in_groups(to->shape, 1), 1);
    sums = program_reshape(code, &sums, to->shape);
    program_copy(code, to, &sums);
}

static tensor with_whole_rows(program *code, const tensor *x)
{
    return tensor_stride(x, x->shape.rank - 1) == 1 ? *x : program_row_major(code, x);
}

static bool inputs_fit(const op_call *call)
{
    int64_t heads = heads_of(call), parts = is_packed(call) ? 3 : 1;
    if (!heads && op_setting(call, KEY_HEADS) != SETTING_ABSENT)
        return false;
    for (int i = 0; i < 3 / parts; i++) {
        int64_t divisor = parts > 1 ? packed_heads(call) : heads_in(call, i);
        if (call->inputs[i].shape.rank != (heads ? 3 : 4) ||
            (divisor ? tensor_columns(&call->inputs[i]) % divisor != 0 : parts > 1))
            return false;
    }
    shape q = part_of(call, call->inputs, QUERIES).shape;
    shape k = part_of(call, call->inputs, KEYS).shape;
    shape v = part_of(call, call->inputs, VALUES).shape;
    bool may_share = heads || op_setting(call, GROUPED) != 0 || k.sizes[1] == 1;
    if (may_share && q.sizes[1] % k.sizes[1] == 0)
        q.sizes[1] = k.sizes[1];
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
        part = repeated(code, &part, scores_shape(call).sizes[1]);
        job.inputs[i] = with_whole_rows(code, &part);
    }
    if (mask_of(call)->type) {
        tensor mask = op_exact(code, mask_of(call));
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
        return ckpt_fail(err, CKPT_INVALID,
                         "needs %s, not %s; to give k and v a divisor of q's heads, set %s",
                         heads_of(call) ? "q, k and v, or all three in one, as [batch, length, a "
                                          "multiple of num_heads]"
                                        : "num_heads, or q, k, v as [batch, heads, length, width]",
                         shapes.text, heads_of(call) ? "num_kv_heads" : "enable_gqa");
    }
    const tensor *mask = mask_of(call);
    const shape scores = scores_shape(call);
    if (mask->type &&
        (!shape_expands_to(&mask->shape, &scores) || tensor_columns(mask) != scores.sizes[3]))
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

/* The kernels keep no scores, so a learned mask's gradient is worked out from whole ones. */
static tensor mask_gradient(const op_call *call, const kernel *job)
{
    program *code = call->program;
    const tensor *in = job->inputs, keys = matmul_transposed(&in[KEYS]);
    const tensor values = matmul_transposed(&in[VALUES]);
    const shape all = scores_shape(call);
    tensor log_sums = in[LOG_SUMS], chances = matmul_product(code, &in[QUERIES], &keys);
    log_sums.shape.sizes[log_sums.shape.rank++] = 1;
    chances = program_scaled(code, &chances, job->scale);
    chances = program_pointwise(code, POINTWISE_ADD, &chances, &in[MASK]);
    chances = program_pointwise(code, POINTWISE_SUB, &chances, &log_sums);
    chances = program_pointwise(code, POINTWISE_EXP, &chances, NULL);
    if (job->as.attention.causal) {
        tensor query = op_count_along(code, &all, 2), key = op_count_along(code, &all, 3);
        query = op_values(code, &query);
        key = op_values(code, &key);
        const tensor seen = program_pointwise(code, POINTWISE_AT_MOST, &key, &query);
        chances = program_pointwise(code, POINTWISE_KEEP_IF, &chances, &seen);
    }
    tensor pulls = matmul_product(code, &in[UPSTREAM], &values);
    if (job->as.attention.random.drop > 0) {
        kernel drop = {
            KERNEL_DROPOUT, {pulls, in[RANDOM_KEY]}, .as.random = job->as.attention.random};
        pulls = program_compute(code, drop, all);
    }
    kernel slopes = {KERNEL_SOFTMAX_GRADIENT, {op_exact(code, &pulls), op_exact(code, &chances)}};
    const tensor whole = program_compute(code, slopes, all);
    return op_sum_to(code, &whole, mask_of(call)->shape, 1);
}

/* Laid out as its input is, so that undoing the views that split the heads needs no copy. */
static tensor room_for_gradient(program *code, const tensor *x)
{
    const tensor like = program_tensor_like(code, x->type, x);
    return tensor_stride(&like, x->shape.rank - 1) == 1 ? like
                                                        : program_tensor(code, x->type, x->shape);
}

static void backward(tensor *gradients, const op_call *call)
{
    program *code = call->program;
    kernel job = kernel_of(call, KERNEL_ATTENTION_GRADIENT);
    tensor upstream = with_whole_rows(code, &call->result->gradient);
    job.inputs[MIXED] = call->result->saved[0];
    job.inputs[LOG_SUMS] = call->result->saved[1];
    job.inputs[UPSTREAM] = by_head(call, &upstream, QUERIES);
    for (int i = 0; i < (is_packed(call) ? 1 : 3); i++)
        gradients[i] = room_for_gradient(code, &call->inputs[i]);
    const tensor keys = part_of(call, call->inputs, KEYS);
    const bool shared = !shape_equal(&job.inputs[KEYS].shape, &keys.shape);
    for (int i = QUERIES; i <= VALUES; i++)
        job.outputs[i] = shared && i != QUERIES
                             ? program_tensor(code, ELEMENT_FLOAT, job.inputs[i].shape)
                             : part_of(call, gradients, i);
    program_emit(code, &job);
    for (int i = KEYS; shared && i <= VALUES; i++) {
        const tensor part = part_of(call, gradients, i);
        sum_groups(code, &part, &job.outputs[i]);
    }
    const ptrdiff_t mask = mask_of(call) - call->inputs;
    if (call->needs_gradient[mask])
        gradients[mask] = mask_gradient(call, &job);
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
