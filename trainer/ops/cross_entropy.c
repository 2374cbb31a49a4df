/* torch.nn.functional.cross_entropy, from logits, class numbers and optional class weights. */
#include "ops/op.h"

enum { REDUCTION, IGNORE_INDEX, SMOOTHING };
enum { LOGITS, LABELS, CLASS_WEIGHTS };
enum { ROWS, LOG_SUMS, TOTAL_WEIGHT };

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
                   program_convert(call->program, &in[CLASS_WEIGHTS], ELEMENT_FLOAT,
                                   LAYOUT_ROW_MAJOR)},
        .as.labels = {(int64_t)op_setting(call, IGNORE_INDEX), (float)op_setting(call, SMOOTHING)},
    };
}

static ckpt_status take_rows(op_call *call, ckpt_error *err)
{
    const tensor *in = call->inputs;
    int rank = in[LOGITS].shape.rank;
    tensor rows = rank > 1 ? op_moved(&in[LOGITS], 1, rank - 1) : in[LOGITS];
    shape samples = rows.shape, classes = {1, {tensor_columns(&rows)}};
    if (--samples.rank < 1 || !shape_equal(&in[LABELS].shape, &samples))
        return ckpt_fail(
            err, CKPT_INVALID, "needs shapes [batch, classes, ...] and [batch, ...], not %s and %s",
            shape_phrase(&in[LOGITS].shape).text, shape_phrase(&in[LABELS].shape).text);
    if (in[CLASS_WEIGHTS].type && !shape_equal(&in[CLASS_WEIGHTS].shape, &classes))
        return ckpt_fail(err, CKPT_INVALID, "the class weights have shape %s; they must be %s",
                         shape_phrase(&in[CLASS_WEIGHTS].shape).text, shape_phrase(&classes).text);
    call->result->saved[ROWS] = program_row_major(call->program, &rows);
    call->index_limit = classes.sizes[0];
    call->ignores_index = true;
    call->ignored_index = (int64_t)op_setting(call, IGNORE_INDEX);
    return CKPT_OK;
}

static ckpt_status forward(op_call *call, ckpt_error *err)
{
    TRY(take_rows(call, err));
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
        *value = program_pointwise(code, POINTWISE_DIV, value, &saved[TOTAL_WEIGHT]);
    }
    return CKPT_OK;
}

static void backward(tensor *gradients, const op_call *call)
{
    program *code = call->program;
    const tensor *saved = call->result->saved;
    tensor g = program_convert(code, &call->result->gradient, ELEMENT_FLOAT, LAYOUT_ROW_MAJOR);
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
    .any_layout = true,
    .settings = table,
    .forward = forward,
    .backward = backward,
};
