/* torch.nn.LayerNorm and RMSNorm, over the last dimensions. */
#include "ops/op.h"

#include <float.h>

enum { NORMALIZED_SHAPE, EPS, AFFINE, HAS_BIAS };
enum { INPUT, WEIGHT, BIAS };
enum { MAX_PARTS = 64, ROWS_PER_PART = 16 };

static const setting layer_table[] = {
    [NORMALIZED_SHAPE] = {"normalized_shape", SETTING_LIST, {SETTING_REQUIRED}, 1, INT32_MAX},
    [EPS] = {"eps", SETTING_FLOAT, {1e-5}, 0, FLT_MAX},
    [AFFINE] = {"elementwise_affine", SETTING_BOOL, {true}},
    [HAS_BIAS] = {"bias", SETTING_BOOL, {true}},
    {0},
};

static const setting rms_table[] = {
    [NORMALIZED_SHAPE] = {"normalized_shape", SETTING_LIST, {SETTING_REQUIRED}, 1, INT32_MAX},
    [EPS] = {"eps", SETTING_FLOAT, {FLT_EPSILON}, 0, FLT_MAX},
    [AFFINE] = {"elementwise_affine", SETTING_BOOL, {true}},
    {0},
};

static int rms_parameters(op_parameter *out, const settings *values)
{
    out[0] = (op_parameter){"weight", op_shape(&values->at[NORMALIZED_SHAPE]), {.centre = 1}};
    return values->at[AFFINE].value != 0;
}

static int layer_parameters(op_parameter *out, const settings *values)
{
    out[1] = (op_parameter){"bias", op_shape(&values->at[NORMALIZED_SHAPE])};
    return rms_parameters(out, values) * (values->at[HAS_BIAS].value != 0 ? 2 : 1);
}

static tensor as_rows(const op_call *call, const tensor *x)
{
    int leading = x->shape.rank - (int)op_setting(call, NORMALIZED_SHAPE);
    tensor rows = *x;
    rows.shape = shape_as_matrix(&x->shape, leading);
    return rows;
}

static kernel kernel_of(const op_call *call, kernel_kind kind)
{
    return (kernel){
        .kind = kind,
        .as.row_norm = {(float)op_setting(call, EPS), call->op->settings == layer_table},
    };
}

static ckpt_status forward(op_call *call, ckpt_error *err)
{
    const tensor *in = call->inputs;
    const shape normalized = op_shape(&call->settings->at[NORMALIZED_SHAPE]);
    int leading = in[INPUT].shape.rank - normalized.rank;
    bool fits = leading >= 0;
    for (int i = 0; fits && i < normalized.rank; i++)
        fits = in[INPUT].shape.sizes[leading + i] == normalized.sizes[i];
    if (!fits)
        return ckpt_fail(err, CKPT_INVALID,
                         "normalized_shape is %s but the input has shape %s; it must end that way",
                         shape_phrase(&normalized).text, shape_phrase(&in[INPUT].shape).text);
    kernel job = kernel_of(call, KERNEL_ROW_NORM);
    job.inputs[INPUT] = as_rows(call, &in[INPUT]);
    job.inputs[WEIGHT] = op_exact(call->program, &in[WEIGHT]);
    job.inputs[BIAS] = op_exact(call->program, &in[BIAS]);
    job.outputs[1] = call->result->saved[0] =
        program_tensor(call->program, ELEMENT_FLOAT, (shape){2, {tensor_rows(job.inputs), 2}});
    call->result->value = program_compute_as(call->program, job, in->type, job.inputs[0].shape);
    call->result->value.shape = in[INPUT].shape;
    return CKPT_OK;
}

/* The rows are divided by their number alone, so the sums do not depend on the threads. */
static void backward(tensor *gradients, const op_call *call)
{
    program *code = call->program;
    const tensor *in = call->inputs;
    kernel job = kernel_of(call, KERNEL_ROW_NORM_GRADIENT);
    job.inputs[0] = as_rows(call, &call->result->gradient);
    job.inputs[1] = as_rows(call, &in[INPUT]);
    job.inputs[2] = op_exact(code, &in[WEIGHT]);
    job.inputs[3] = call->result->saved[0];
    const shape rows = job.inputs[0].shape;
    shape parts = {2, {smaller(MAX_PARTS, rows.sizes[0] / ROWS_PER_PART + 1), rows.sizes[1]}};
    job.outputs[WEIGHT] = program_tensor(code, ELEMENT_FLOAT, parts);
    job.outputs[BIAS] = program_tensor(code, ELEMENT_FLOAT, parts);
    gradients[INPUT] = program_compute_as(code, job, in[INPUT].type, rows);
    gradients[INPUT].shape = in[INPUT].shape;
    for (int i = WEIGHT; i <= BIAS; i++) {
        kernel sum = {.kind = KERNEL_SUM_ROWS, .inputs = {job.outputs[i]}, .scale = 1};
        if (call->needs_gradient[i])
            gradients[i] = program_compute(code, sum, in[i].shape);
    }
}

const op op_layer_norm = {
    .name = "layer_norm",
    .input_count = 1,
    .settings = layer_table,
    .parameters = layer_parameters,
    .forward = forward,
    .backward = backward,
};

const op op_rms_norm = {
    .name = "rms_norm",
    .input_count = 1,
    .settings = rms_table,
    .parameters = rms_parameters,
    .forward = forward,
    .backward = backward,
};
