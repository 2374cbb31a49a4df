/* Ops that change an image's height and width: torch.nn.MaxPool2d, AvgPool2d and AdaptiveAvgPool2d,
 * and F.interpolate. */
#include "ops/image.h"

/* Each op has one function that describes its kernel and gives the result's shape. */
typedef struct {
    ckpt_status (*describe)(kernel *job, shape *of, const op_call *call, ckpt_error *err);
} resampler;

static resample_axis axis_between(const op_call *call, const shape *result, int axis)
{
    return (resample_axis){
        .inputs = (int)call->inputs[0].shape.sizes[IMAGE_HEIGHT + axis],
        .results = (int)result->sizes[IMAGE_HEIGHT + axis],
    };
}

/* ---- Pools with a window --------------------------------------------------------------------- */

enum { SIZE, STRIDE, PADDING, CEIL_MODE, DILATION };
enum { COUNTS_PADDING = CEIL_MODE + 1 };

#define WINDOW_SETTINGS                                                                            \
    [SIZE] = REQUIRED_AXES_SETTING("kernel_size", MAX_WINDOW),                                     \
    [STRIDE] = {"stride", SETTING_LIST, {0}, 1, MAX_WINDOW},                                       \
    [PADDING] = AXES_SETTING("padding", 0, 0, MAX_WINDOW),                                         \
    [CEIL_MODE] = {"ceil_mode", SETTING_BOOL, {false}, 0, 1}

static const setting max_table[] = {
    WINDOW_SETTINGS,
    [DILATION] = AXES_SETTING("dilation", 1, 1, MAX_WINDOW),
    {0},
};

static const setting average_table[] = {
    WINDOW_SETTINGS,
    [COUNTS_PADDING] = {"count_include_pad", SETTING_BOOL, {true}, 0, 1},
    {0},
};

static ckpt_status slide(window_axis *window, shape *of, const op_call *call, ckpt_error *err)
{
    const settings *values = call->settings;
    for (int axis = 0; axis < IMAGE_AXES; axis++) {
        window[axis] = (window_axis){
            image_setting(values, SIZE, axis),
            image_setting(values, image_flag(call, STRIDE) ? STRIDE : SIZE, axis),
            image_setting(values, PADDING, axis),
            call->op->settings == max_table ? image_setting(values, DILATION, axis) : 1,
        };
        if (2 * window[axis].padding > window[axis].size)
            return ckpt_fail(err, CKPT_INVALID, "padding is %d; keep it to half of kernel_size, %d",
                             window[axis].padding, window[axis].size);
    }
    return image_slide(of, window, image_flag(call, CEIL_MODE), err);
}

static ckpt_status describe_max(kernel *job, shape *of, const op_call *call, ckpt_error *err)
{
    job->kind = KERNEL_MAX_POOL;
    return slide(job->as.image.window, of, call, err);
}

static ckpt_status describe_average(kernel *job, shape *of, const op_call *call, ckpt_error *err)
{
    window_axis window[IMAGE_AXES];
    TRY(slide(window, of, call, err));
    for (int axis = 0; axis < IMAGE_AXES; axis++) {
        resample_axis *each = &job->as.image.resample[axis];
        *each = axis_between(call, of, axis);
        each->mode = image_flag(call, COUNTS_PADDING) ? RESAMPLE_PADDED_WINDOW : RESAMPLE_WINDOW;
        each->size = window[axis].size;
        each->stride = window[axis].stride;
        each->padding = window[axis].padding;
    }
    return CKPT_OK;
}

/* ---- Resizing -------------------------------------------------------------------------------- */

enum { OUTPUT_SIZE, SCALE_FACTOR, MODE, ALIGN_CORNERS };

/* In the order of resample_mode. */
static const char *const modes[] = {"nearest", "nearest-exact", "bilinear",
                                    "bicubic", "area",          NULL};

static const setting adaptive_table[] = {
    [OUTPUT_SIZE] = REQUIRED_AXES_SETTING("output_size", MAX_SIDE),
    {0},
};

static const setting interpolate_table[] = {
    [OUTPUT_SIZE] = {"size", SETTING_LIST, {0}, 1, MAX_SIDE},
    [SCALE_FACTOR] = {"scale_factor", SETTING_FLOAT, {0}, 0, MAX_WINDOW},
    [MODE] = {"mode", SETTING_CHOICE, {RESAMPLE_NEAREST}, 0, 0, modes},
    [ALIGN_CORNERS] = {"align_corners", SETTING_BOOL, {false}, 0, 1},
    {0},
};

static ckpt_status describe_adaptive(kernel *job, shape *of, const op_call *call, ckpt_error *err)
{
    (void)err;
    for (int axis = 0; axis < IMAGE_AXES; axis++) {
        of->sizes[IMAGE_HEIGHT + axis] = image_setting(call->settings, OUTPUT_SIZE, axis);
        job->as.image.resample[axis] = axis_between(call, of, axis);
        job->as.image.resample[axis].mode = RESAMPLE_ADAPTIVE;
    }
    return CKPT_OK;
}

/* A given factor counts, not the ratio of the rounded sizes, except where ATen takes a short cut.
 */
static float step_of(const resample_axis *axis, double factor)
{
    if (axis->align_corners)
        return axis->results > 1 ? (float)(axis->inputs - 1) / (float)(axis->results - 1) : 0;
    bool kept = axis->results == axis->inputs, doubled = axis->results == 2 * axis->inputs;
    bool short_cut =
        axis->mode == RESAMPLE_NEAREST ? kept || doubled : axis->mode == RESAMPLE_BILINEAR && kept;
    return factor != 0 && !short_cut ? (float)(1 / factor)
                                     : (float)axis->inputs / (float)axis->results;
}

static ckpt_status describe_resize(kernel *job, shape *of, const op_call *call, ckpt_error *err)
{
    double factor = call->settings->at[SCALE_FACTOR].value;
    resample_mode mode = (resample_mode)call->settings->at[MODE].value;
    bool aligned = image_flag(call, ALIGN_CORNERS);
    if (image_flag(call, OUTPUT_SIZE) == (factor != 0))
        return ckpt_fail(err, CKPT_INVALID, "needs one of size and scale_factor; give exactly one");
    if (aligned && mode != RESAMPLE_BILINEAR && mode != RESAMPLE_BICUBIC)
        return ckpt_fail(err, CKPT_INVALID, "align_corners does not apply to mode %s; remove it",
                         modes[mode]);
    for (int axis = 0; axis < IMAGE_AXES; axis++) {
        int64_t *length = &of->sizes[IMAGE_HEIGHT + axis];
        *length = factor != 0 ? (int64_t)((double)*length * factor)
                              : image_setting(call->settings, OUTPUT_SIZE, axis);
        if (*length < 1 || *length > MAX_SIDE)
            return ckpt_fail(err, CKPT_INVALID, "scale_factor gives a side of %lld; change it",
                             (long long)*length);
        resample_axis *each = &job->as.image.resample[axis];
        *each = axis_between(call, of, axis);
        each->mode = mode;
        each->align_corners = aligned;
        each->step = step_of(each, factor);
    }
    return CKPT_OK;
}

/* ---- Both passes ----------------------------------------------------------------------------- */

static ckpt_status describe(kernel *job, shape *of, const op_call *call, ckpt_error *err)
{
    *job = (kernel){.kind = KERNEL_RESAMPLE};
    *of = call->inputs[0].shape;
    return ((const resampler *)call->op->variant)->describe(job, of, call, err);
}

static ckpt_status forward(op_call *call, ckpt_error *err)
{
    kernel job;
    shape result;
    TRY(image_check(call, err));
    TRY(describe(&job, &result, call, err));
    job.inputs[0] = image_input(call);
    if (job.kind == KERNEL_MAX_POOL)
        job.outputs[1] = call->result->saved[0] =
            program_tensor_in(call->program, ELEMENT_INDEX, result, LAYOUT_CHANNELS_LAST);
    call->result->value = image_compute(call->program, job, result);
    return CKPT_OK;
}

static void backward(tensor *gradients, const op_call *call)
{
    kernel job;
    shape result;
    ckpt_error never; /* the forward pass has accepted the same call */
    describe(&job, &result, call, &never);
    job.kind = job.kind == KERNEL_MAX_POOL ? KERNEL_MAX_POOL_GRADIENT : KERNEL_RESAMPLE_GRADIENT;
    job.inputs[0] = image_upstream(call);
    job.inputs[1] = call->result->saved[0];
    gradients[0] = image_compute(call->program, job, call->inputs[0].shape);
}

#define RESAMPLING_OP(title, table, describer)                                                     \
    static const resampler title##_variant = {describer};                                          \
    const op op_##title = {.name = #title,                                                         \
                           .input_count = 1,                                                       \
                           .any_layout = true,                                                     \
                           .settings = (table),                                                    \
                           .variant = &title##_variant,                                            \
                           .forward = forward,                                                     \
                           .backward = backward}

RESAMPLING_OP(max_pool2d, max_table, describe_max);
RESAMPLING_OP(avg_pool2d, average_table, describe_average);
RESAMPLING_OP(adaptive_avg_pool2d, adaptive_table, describe_adaptive);
RESAMPLING_OP(interpolate, interpolate_table, describe_resize);
