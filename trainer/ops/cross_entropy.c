/* torch.nn.functional.cross_entropy, of logits, labels or chances, and optional class weights. */
#include "ops/op.h"

enum { REDUCTION, IGNORE_INDEX, SMOOTHING };
enum { LOGITS, LABELS, CLASS_WEIGHTS };
enum { ROWS, LOG_SUMS, TOTAL_WEIGHT };
enum { LOG_CHANCES = ROWS + 1, WEIGHTED_TARGET }; /* saved instead, for a target of chances */

static const setting table[] = {
    [REDUCTION] = {"reduction", SETTING_CHOICE, .choices = op_loss_reductions},
    [IGNORE_INDEX] = {"ignore_index", SETTING_INT, {-100}, INT32_MIN, INT32_MAX},
    [SMOOTHING] = {"label_smoothing", SETTING_FLOAT, {0}, 0, 1},
    {0},
};

static kernel kernel_of(const op_call *call, kernel_kind kind)
{
    const tensor *in = call->inputs;
    return (kernel){
        .kind = kind,
        .inputs = {call->result->saved[ROWS], program_row_major(call->program, &in[LABELS]),
                   op_exact(call->program, &in[CLASS_WEIGHTS])},
        .as.labels = {(int64_t)op_setting(call, IGNORE_INDEX), (float)op_setting(call, SMOOTHING)},
    };
}

static bool has_chances(const op_call *call)
{
    return call->inputs[LABELS].type != ELEMENT_INDEX;
}

static ckpt_status take_rows(op_call *call, ckpt_error *err)
{
    const tensor *in = call->inputs;
    int rank = in[LOGITS].shape.rank;
    tensor rows = rank > 1 ? op_moved(&in[LOGITS], 1, rank - 1) : in[LOGITS];
    shape samples = rows.shape, classes = {1, {tensor_columns(&rows)}};
    if (--samples.rank < 1 || !(has_chances(call) || shape_equal(&in[LABELS].shape, &samples)))
        return ckpt_fail(err, CKPT_INVALID,
                         "needs shapes [batch, classes, ...] and [batch, ...], not %s and %s; only "
                         "floats may have the shape of the logits",
                         shape_phrase(&in[LOGITS].shape).text,
                         shape_phrase(&in[LABELS].shape).text);
    if (in[CLASS_WEIGHTS].type && !shape_equal(&in[CLASS_WEIGHTS].shape, &classes))
        return ckpt_fail(err, CKPT_INVALID, "the class weights have shape %s; they must be %s",
                         shape_phrase(&in[CLASS_WEIGHTS].shape).text, shape_phrase(&classes).text);
    call->result->saved[ROWS] = program_row_major(call->program, &rows);
    call->index_limit = classes.sizes[0];
    call->ignores_index = true;
    call->ignored_index = (int64_t)op_setting(call, IGNORE_INDEX);
    return CKPT_OK;
}

/* Minus the share of each row. For chances, PyTorch's mean does not divide by the weights. */
static float row_factor(const op_call *call)
{
    bool mean = op_setting(call, REDUCTION) == LOSS_MEAN;
    return mean ? -1 / (float)tensor_rows(&call->result->saved[ROWS]) : -1;
}

static tensor weighted(const op_call *call, const tensor *rows)
{
    const tensor *weights = &call->inputs[CLASS_WEIGHTS];
    return weights->type ? program_pointwise(call->program, POINTWISE_MUL, rows, weights) : *rows;
}

static ckpt_status chances_forward(op_call *call, ckpt_error *err)
{
    if (op_setting(call, IGNORE_INDEX) >= 0)
        return ckpt_fail(err, CKPT_INVALID,
                         "ignore_index does not apply to a target of probabilities; remove it");
    program *code = call->program;
    tensor *saved = call->result->saved, *value = &call->result->value;
    shape samples = saved[ROWS].shape;
    const int last = --samples.rank;
    const float smoothing = (float)op_setting(call, SMOOTHING);
    tensor target = op_moved(&call->inputs[LABELS], 1, last);
    target = op_exact(code, &target);
    if (smoothing != 0)
        target = program_pointwise_with(code, POINTWISE_AFFINE, &target, NULL, 1 - smoothing,
                                        smoothing / (float)tensor_columns(&target));
    saved[WEIGHTED_TARGET] = weighted(call, &target);
    kernel job = {KERNEL_SOFTMAX, {saved[ROWS]}, .as.logarithm = true};
    saved[LOG_CHANCES] = program_compute(code, job, target.shape);
    *value = program_pointwise(code, POINTWISE_MUL, &saved[LOG_CHANCES], &saved[WEIGHTED_TARGET]);
    *value = op_reduce(code, value, 1U << last, REDUCE_SUM, row_factor(call));
    *value = program_reshape(code, value, samples);
    if (op_setting(call, REDUCTION) != LOSS_EACH)
        *value = op_sum_to(code, value, (shape){0}, 1);
    return CKPT_OK;
}

static void chances_backward(tensor *gradients, const op_call *call)
{
    program *code = call->program;
    const tensor *saved = call->result->saved;
    const int last = saved[ROWS].shape.rank - 1;
    tensor g = program_scaled(code, &call->result->gradient, row_factor(call));
    shape column = g.shape;
    column.sizes[column.rank++] = 1;
    g = program_reshape(code, &g, column);
    if (call->needs_gradient[LOGITS]) {
        tensor pulls = program_pointwise(code, POINTWISE_MUL, &saved[WEIGHTED_TARGET], &g);
        kernel job = {KERNEL_SOFTMAX_GRADIENT,
                      {program_row_major(code, &pulls), saved[LOG_CHANCES]},
                      .as.logarithm = true};
        tensor slopes = program_compute(code, job, pulls.shape);
        gradients[LOGITS] = op_moved(&slopes, last, 1);
    }
    if (call->needs_gradient[LABELS]) {
        g = program_scaled(code, &g, (float)(1 - op_setting(call, SMOOTHING)));
        tensor slopes = program_pointwise(code, POINTWISE_MUL, &saved[LOG_CHANCES], &g);
        slopes = weighted(call, &slopes);
        gradients[LABELS] = op_moved(&slopes, last, 1);
    }
}

static ckpt_status forward(op_call *call, ckpt_error *err)
{
    TRY(take_rows(call, err));
    /* A mean over labels is a sum of terms that each have the whole batch's divisor. */
    const bool by_rows = has_chances(call) && op_setting(call, REDUCTION) == LOSS_MEAN;
    call->result->pooling = by_rows ? POOL_MEAN : POOL_SUM;
    if (has_chances(call))
        return chances_forward(call, err);
    program *code = call->program;
    tensor *saved = call->result->saved, *value = &call->result->value;
    const shape samples = call->inputs[LABELS].shape;
    kernel each = kernel_of(call, KERNEL_SOFTMAX_LOSS);
    each.outputs[1] = saved[LOG_SUMS] = program_tensor(code, ELEMENT_FLOAT, samples);
    each.outputs[2] = program_tensor(code, ELEMENT_FLOAT, samples);
    *value = program_compute(code, each, samples);
    if (op_setting(call, REDUCTION) != LOSS_EACH)
        *value = op_sum_to(code, value, (shape){0}, 1);
    if (op_setting(call, REDUCTION) == LOSS_MEAN) {
        saved[TOTAL_WEIGHT] = op_sum_to(code, &each.outputs[2], (shape){0}, 1);
        if (call->result->spread.pooling != POOL_NONE)
            saved[TOTAL_WEIGHT] = program_sum_over_ranks(code, &saved[TOTAL_WEIGHT], 1);
        *value = program_pointwise(code, POINTWISE_DIV, value, &saved[TOTAL_WEIGHT]);
    }
    return CKPT_OK;
}

static void backward(tensor *gradients, const op_call *call)
{
    if (has_chances(call)) {
        chances_backward(gradients, call);
        return;
    }
    program *code = call->program;
    const tensor *saved = call->result->saved;
    tensor g = op_exact(code, &call->result->gradient);
    if (op_setting(call, REDUCTION) == LOSS_MEAN)
        g = program_pointwise(code, POINTWISE_DIV, &g, &saved[TOTAL_WEIGHT]);
    kernel job = kernel_of(call, KERNEL_SOFTMAX_LOSS_GRADIENT);
    job.inputs[3] = saved[LOG_SUMS];
    job.inputs[4] = g;
    tensor slopes = program_compute_as(code, job, saved[ROWS].type, saved[ROWS].shape);
    gradients[LOGITS] = op_moved(&slopes, slopes.shape.rank - 1, 1);
}

const op op_cross_entropy = {
    .name = "cross_entropy",
    .input_count = 2,
    .optional_inputs = 1,
    .reads_indices = {[LABELS] = true},
    .takes_chances = true,
    .any_layout = true,
    .settings = table,
    .forward = forward,
    .backward = backward,
};
