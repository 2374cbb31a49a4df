/* torch.nn.BatchNorm1d, 2d and 3d, and GroupNorm, over dimension 1. */
#include "ops/image.h"

enum { CHANNELS, EPSILON, AFFINE, MOMENTUM, TRACKS, LEARNS };
enum { GROUPS = AFFINE + 1 };
enum { INPUT, WEIGHT, BIAS, RUNNING_MEAN, RUNNING_VARIANCE, BATCHES };

static const setting batch_table[] = {
    [CHANNELS] = {"num_features", SETTING_INT, {SETTING_REQUIRED}, 1, MAX_CHANNELS},
    [EPSILON] = {"eps", SETTING_FLOAT, {1e-5}, 0, 1},
    [AFFINE] = {"affine", SETTING_BOOL, {true}, 0, 1},
    [MOMENTUM] = {"momentum", SETTING_FLOAT, {0.1}, 0, 1},
    [TRACKS] = {"track_running_stats", SETTING_BOOL, {true}, 0, 1},
    [LEARNS] = {"training", SETTING_BOOL, {true}, 0, 1},
    {0},
};

static const setting group_table[] = {
    [CHANNELS] = {"num_channels", SETTING_INT, {SETTING_REQUIRED}, 1, MAX_CHANNELS},
    [EPSILON] = {"eps", SETTING_FLOAT, {1e-5}, 0, 1},
    [AFFINE] = {"affine", SETTING_BOOL, {true}, 0, 1},
    [GROUPS] = {"num_groups", SETTING_INT, {SETTING_REQUIRED}, 1, MAX_CHANNELS},
    {0},
};

static const initialiser ones = {.centre = 1};

static int affine_parameters(op_parameter *out, const settings *values)
{
    bool affine = values->at[AFFINE].value != 0;
    shape each = {1, {(int64_t)values->at[CHANNELS].value}};
    out[0] = (op_parameter){affine ? "weight" : NULL, each, ones};
    out[1] = (op_parameter){affine ? "bias" : NULL, each};
    return 2;
}

static int batch_parameters(op_parameter *out, const settings *values)
{
    int count = affine_parameters(out, values);
    if (values->at[TRACKS].value == 0)
        return count;
    out[count++] = (op_parameter){"running_mean", out[0].shape, .is_buffer = true};
    out[count++] = (op_parameter){"running_var", out[0].shape, ones, .is_buffer = true};
    out[count++] = (op_parameter){"num_batches_tracked", .is_buffer = true, .is_count = true};
    return count;
}

static kernel job_of(const op_call *call, kernel_kind kind)
{
    const setting_value *at = call->settings->at;
    kernel job = {.kind = kind, .as.image.norm.epsilon = (float)at[EPSILON].value};
    if (call->op->settings == group_table) {
        job.as.image.groups = (int)at[GROUPS].value;
    } else {
        job.as.image.norm.momentum = (float)at[MOMENTUM].value;
        const bool learns = call->program->training && image_flag(call, LEARNS);
        job.as.image.norm.uses_running = !learns && image_flag(call, TRACKS);
    }
    job.inputs[IMAGE_WEIGHT] = op_exact(call->program, &call->inputs[WEIGHT]);
    return job;
}

static ckpt_status forward(op_call *call, ckpt_error *err)
{
    TRY(image_check_channels(call, CHANNELS, err));
    const tensor *in = call->inputs;
    const shape *of = &in[INPUT].shape;
    kernel job = job_of(call, KERNEL_IMAGE_NORM);
    int64_t channels = of->sizes[IMAGE_CHANNELS], groups = job.as.image.groups;
    if (groups && channels % groups != 0)
        return ckpt_fail(err, CKPT_INVALID,
                         "num_groups is %d but num_channels is %d; choose a divisor", (int)groups,
                         (int)channels);
    if (!groups && !job.as.image.norm.uses_running && shape_count(of) == channels)
        return ckpt_fail(err, CKPT_INVALID,
                         "a batch of shape %s has one value per channel, so no variance; use a "
                         "larger batch_size, or drop_last if this is an epoch's last batch",
                         shape_phrase(of).text);
    job.inputs[IMAGE_INPUT] = image_input(call);
    job.inputs[IMAGE_BIAS] = op_exact(call->program, &in[BIAS]);
    shape statistics = {3, {2, groups ? of->sizes[IMAGE_BATCH] : 1, channels}};
    call->result->saved[0] = program_tensor(call->program, ELEMENT_FLOAT, statistics);
    job.outputs[NORM_STATISTICS] = call->result->saved[0];
    job.outputs[NORM_RUNNING_MEAN] = in[RUNNING_MEAN];
    job.outputs[NORM_RUNNING_VARIANCE] = in[RUNNING_VARIANCE];
    job.outputs[NORM_BATCHES] = in[BATCHES];
    call->result->value = image_compute(call->program, job, *of);
    return CKPT_OK;
}

static void backward(tensor *gradients, const op_call *call)
{
    kernel job = job_of(call, KERNEL_IMAGE_NORM_GRADIENT);
    job.inputs[IMAGE_INPUT] = image_upstream(call);
    job.inputs[GRADIENT_SOURCE] = image_input(call);
    job.inputs[GRADIENT_STATISTICS] = call->result->saved[0];
    for (int i = WEIGHT; i <= BIAS; i++)
        if (call->needs_gradient[i])
            gradients[i] = program_tensor(call->program, ELEMENT_FLOAT, call->inputs[i].shape);
    job.outputs[GRADIENT_OF_WEIGHT] = gradients[WEIGHT];
    job.outputs[GRADIENT_OF_BIAS] = gradients[BIAS];
    gradients[INPUT] = image_compute(call->program, job, call->inputs[INPUT].shape);
}

const op op_batch_norm = {
    .name = "batch_norm",
    .input_count = 1,
    .any_layout = true,
    .needs_batch = true,
    .settings = batch_table,
    .parameters = batch_parameters,
    .forward = forward,
    .backward = backward,
};

const op op_group_norm = {
    .name = "group_norm",
    .input_count = 1,
    .any_layout = true,
    .settings = group_table,
    .parameters = affine_parameters,
    .forward = forward,
    .backward = backward,
};
