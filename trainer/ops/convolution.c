/* torch.nn.Conv2d and ConvTranspose2d. Each is the other's gradient, with the same weight. */
#include "ops/image.h"
#include "ops/padding.h"

enum { IN_CHANNELS, OUT_CHANNELS, SIZE, STRIDE, PADDING, DILATION, GROUPS, HAS_BIAS, PADDING_MODE };
enum { OUTPUT_PADDING = PADDING_MODE + 1 };
enum { INPUT, WEIGHT, BIAS };

enum { SAME = 1 }; /* counted from 1 among the words */

static const char *const padding_words[] = {"same", "valid", NULL};
static const char *const padding_modes[] = {[PAD_ZEROS] = "zeros",
                                            [PAD_REFLECT] = "reflect",
                                            [PAD_REPLICATE] = "replicate",
                                            [PAD_CIRCULAR] = "circular",
                                            NULL};

#define SHARED_SETTINGS                                                                            \
    [IN_CHANNELS] = {"in_channels", SETTING_INT, {SETTING_REQUIRED}, 1, MAX_CHANNELS},             \
    [OUT_CHANNELS] = {"out_channels", SETTING_INT, {SETTING_REQUIRED}, 1, MAX_CHANNELS},           \
    [SIZE] = REQUIRED_AXES_SETTING("kernel_size", MAX_WINDOW),                                     \
    [STRIDE] = AXES_SETTING("stride", 1, 1, MAX_WINDOW),                                           \
    [PADDING] = {"padding", SETTING_LIST, {.value = 1}, 0, MAX_WINDOW, padding_words},             \
    [DILATION] = AXES_SETTING("dilation", 1, 1, MAX_WINDOW),                                       \
    [GROUPS] = {"groups", SETTING_INT, {1}, 1, MAX_CHANNELS},                                      \
    [HAS_BIAS] = {"bias", SETTING_BOOL, {true}, 0, 1}, [PADDING_MODE] = {"padding_mode",           \
                                                                         SETTING_CHOICE,           \
                                                                         {0},                      \
                                                                         0,                        \
                                                                         0,                        \
                                                                         padding_modes}

static const setting plain_table[] = {SHARED_SETTINGS, {0}};
static const setting transposed_table[] = {
    SHARED_SETTINGS,
    [OUTPUT_PADDING] = AXES_SETTING("output_padding", 0, 0, MAX_WINDOW),
    {0},
};

/* `whole` and `grouped` say which channels the weight's first two dimensions count. */
static int list_parameters(op_parameter *out, const settings *values, int whole, int grouped)
{
    /* Rounded up, so that the forward pass gets to explain groups that do not divide. */
    int64_t share = (int64_t)ceil(values->at[grouped].value / values->at[GROUPS].value);
    int64_t height = image_setting(values, SIZE, 0), width = image_setting(values, SIZE, 1);
    initialiser start = initialiser_for_fan_in(share * height * width);
    shape weight = {IMAGE_RANK, {(int64_t)values->at[whole].value, share, height, width}};
    out[0] = (op_parameter){"weight", weight, start};
    out[1] = (op_parameter){"bias", {1, {(int64_t)values->at[OUT_CHANNELS].value}}, start};
    return values->at[HAS_BIAS].value != 0 ? 2 : 1;
}

static int plain_parameters(op_parameter *out, const settings *values)
{
    return list_parameters(out, values, OUT_CHANNELS, IN_CHANNELS);
}

static int transposed_parameters(op_parameter *out, const settings *values)
{
    return list_parameters(out, values, IN_CHANNELS, OUT_CHANNELS);
}

static bool keeps_size(const settings *values)
{
    return values->at[PADDING].second == SAME;
}

/* An odd total for "same" puts the extra pixel at the far end. */
static padding padding_of(const settings *values)
{
    padding pad = {(padding_mode)values->at[PADDING_MODE].value};
    for (int axis = 0; axis < IMAGE_AXES; axis++) {
        int total = keeps_size(values) ? (image_setting(values, SIZE, axis) - 1) *
                                             image_setting(values, DILATION, axis)
                                       : 2 * image_setting(values, PADDING, axis);
        pad.before[IMAGE_HEIGHT + axis] = total / 2;
        pad.after[IMAGE_HEIGHT + axis] = total - total / 2;
    }
    return pad;
}

/* Kernels pad with zeros themselves. Any other padding is already in their input. */
static kernel job_of(const op_call *call, kernel_kind kind, const tensor *input)
{
    const settings *values = call->settings;
    const padding pad = padding_of(values);
    kernel job = {.kind = kind, .as.image.groups = (int)values->at[GROUPS].value};
    for (int axis = 0; axis < IMAGE_AXES; axis++)
        job.as.image.window[axis] =
            (window_axis){image_setting(values, SIZE, axis), image_setting(values, STRIDE, axis),
                          pad.mode == PAD_ZEROS ? pad.before[IMAGE_HEIGHT + axis] : 0,
                          image_setting(values, DILATION, axis)};
    job.inputs[IMAGE_INPUT] = image_convert(call->program, input, call->program->compute);
    if (kind != KERNEL_FILTER_GRADIENT)
        job.inputs[IMAGE_WEIGHT] = op_exact(call->program, &call->inputs[WEIGHT]);
    return job;
}

/* Gives the input's shape with the result's channels. */
static ckpt_status check(shape *result, const op_call *call, ckpt_error *err)
{
    const setting_value *at = call->settings->at;
    *result = call->inputs[INPUT].shape;
    TRY(image_check(call, err));
    TRY(image_check_channels(call, IN_CHANNELS, err));
    for (int i = IN_CHANNELS; i <= OUT_CHANNELS; i++)
        if (fmod(at[i].value, at[GROUPS].value) != 0)
            return ckpt_fail(err, CKPT_INVALID, "groups is %.0f but %s is %.0f; choose a divisor",
                             at[GROUPS].value, call->op->settings[i].key, at[i].value);
    result->sizes[IMAGE_CHANNELS] = (int64_t)at[OUT_CHANNELS].value;
    return CKPT_OK;
}

static ckpt_status plain_forward(op_call *call, ckpt_error *err)
{
    shape result;
    TRY(check(&result, call, err));
    const settings *values = call->settings;
    const padding pad = padding_of(values);
    for (int axis = 0; axis < IMAGE_AXES && keeps_size(values); axis++)
        if (image_setting(values, STRIDE, axis) != 1)
            return ckpt_fail(err, CKPT_INVALID, "padding \"same\" needs stride 1; give a number");
    tensor *padded = call->result->saved;
    TRY(padding_add(padded, call->program, &call->inputs[INPUT], &pad, err));
    kernel job = job_of(call, KERNEL_CONVOLUTION, padded);
    if (!keeps_size(values)) {
        for (int i = IMAGE_HEIGHT; i < IMAGE_RANK; i++)
            result.sizes[i] = padded->shape.sizes[i];
        TRY(image_slide(&result, job.as.image.window, false, err));
    }
    job.inputs[IMAGE_BIAS] = op_exact(call->program, &call->inputs[BIAS]);
    call->result->value = image_compute(call->program, job, result);
    return CKPT_OK;
}

static ckpt_status transposed_forward(op_call *call, ckpt_error *err)
{
    shape result;
    TRY(check(&result, call, err));
    const setting_value *at = call->settings->at;
    if (at[PADDING].second != 0 || at[PADDING_MODE].value != PAD_ZEROS)
        return ckpt_fail(
            err, CKPT_INVALID,
            "pads only with a number of zeros; give padding as a number, without padding_mode");
    kernel job = job_of(call, KERNEL_TRANSPOSED_CONVOLUTION, &call->inputs[INPUT]);
    for (int axis = 0; axis < IMAGE_AXES; axis++) {
        window_axis w = job.as.image.window[axis];
        int extra = image_setting(call->settings, OUTPUT_PADDING, axis);
        if (extra >= w.stride)
            return ckpt_fail(err, CKPT_INVALID, "output_padding is %d; keep it below stride, %d",
                             extra, w.stride);
        int64_t *length = &result.sizes[IMAGE_HEIGHT + axis];
        *length = (*length - 1) * w.stride - 2 * w.padding + (w.size - 1) * w.dilation + extra + 1;
    }
    call->result->value = image_compute(call->program, job, result);
    if (call->inputs[BIAS].type && shape_is_usable(&result)) {
        shape upright = {3, {result.sizes[IMAGE_CHANNELS], 1, 1}};
        tensor bias = program_reshape(call->program, &call->inputs[BIAS], upright);
        program_accumulate(call->program, &call->result->value, &bias);
    }
    return CKPT_OK;
}

static tensor sum_pixels(program *code, const tensor *image)
{
    tensor pixels = tensor_permuted(image, (const int[]){0, 2, 3, 1});
    kernel job = {.kind = KERNEL_SUM_ROWS, .inputs = {pixels}, .scale = 1};
    return program_compute(code, job, (shape){1, {tensor_columns(&pixels)}});
}

static void backward(tensor *gradients, const op_call *call)
{
    program *code = call->program;
    const bool transposed = call->op->settings == transposed_table;
    const tensor *in = call->inputs, upstream = image_upstream(call);
    const tensor *x = transposed ? &in[INPUT] : call->result->saved;
    if (call->needs_gradient[WEIGHT]) {
        kernel job = job_of(call, KERNEL_FILTER_GRADIENT, transposed ? x : &upstream);
        job.inputs[GRADIENT_SOURCE] = transposed ? upstream : image_convert(code, x, code->compute);
        if (call->needs_gradient[BIAS] && !transposed)
            job.outputs[1] = gradients[BIAS] = program_tensor(code, ELEMENT_FLOAT, in[BIAS].shape);
        gradients[WEIGHT] = program_compute(code, job, in[WEIGHT].shape);
    }
    if (call->needs_gradient[BIAS] && !gradients[BIAS].type)
        gradients[BIAS] = sum_pixels(code, &upstream);
    /* Last, so that it is still in the cache for the layer below. */
    if (call->needs_gradient[INPUT]) {
        kernel_kind kind = transposed ? KERNEL_CONVOLUTION : KERNEL_TRANSPOSED_CONVOLUTION;
        const tensor whole = image_compute(code, job_of(call, kind, &upstream), x->shape);
        const padding pad = padding_of(call->settings);
        gradients[INPUT] = padding_fold(code, &whole, &pad);
    }
}

const op op_conv2d = {
    .name = "conv2d",
    .input_count = 1,
    .any_layout = true,
    .settings = plain_table,
    .parameters = plain_parameters,
    .forward = plain_forward,
    .backward = backward,
};

const op op_conv_transpose2d = {
    .name = "conv_transpose2d",
    .input_count = 1,
    .any_layout = true,
    .settings = transposed_table,
    .parameters = transposed_parameters,
    .forward = transposed_forward,
    .backward = backward,
};
