/* torch.nn.PixelShuffle and PixelUnshuffle. Each is the other's gradient. */
#include "ops/image.h"

static const setting up_table[] = {
    {"upscale_factor", SETTING_INT, {SETTING_REQUIRED}, 1, MAX_WINDOW},
    {0},
};

static const setting down_table[] = {
    {"downscale_factor", SETTING_INT, {SETTING_REQUIRED}, 1, MAX_WINDOW},
    {0},
};

static tensor shuffle(program *code, tensor image, bool up, shape to)
{
    kernel job = {.kind = up ? KERNEL_PIXEL_SHUFFLE : KERNEL_PIXEL_UNSHUFFLE, .inputs = {image}};
    return image_compute(code, job, to);
}

static ckpt_status forward(op_call *call, ckpt_error *err)
{
    TRY(image_check(call, err));
    const bool up = call->op->settings == up_table;
    const int64_t factor = (int64_t)call->settings->at[0].value;
    shape result = call->inputs[0].shape;
    for (int i = IMAGE_CHANNELS; i < IMAGE_RANK; i++) {
        int64_t by = i == IMAGE_CHANNELS ? factor * factor : factor;
        bool shrinks = up == (i == IMAGE_CHANNELS);
        if (shrinks && result.sizes[i] % by != 0)
            return ckpt_fail(err, CKPT_INVALID, "the input has shape %s; make its %s of %d",
                             shape_phrase(&call->inputs[0].shape).text,
                             up ? "channels a multiple" : "height and width multiples", (int)by);
        result.sizes[i] = shrinks ? result.sizes[i] / by : result.sizes[i] * by;
    }
    call->result->value = shuffle(call->program, image_input(call), up, result);
    return CKPT_OK;
}

static void backward(tensor *gradients, const op_call *call)
{
    gradients[0] = shuffle(call->program, image_upstream(call), call->op->settings != up_table,
                           call->inputs[0].shape);
}

const op op_pixel_shuffle = {
    .name = "pixel_shuffle",
    .input_count = 1,
    .any_layout = true,
    .settings = up_table,
    .forward = forward,
    .backward = backward,
};

const op op_pixel_unshuffle = {
    .name = "pixel_unshuffle",
    .input_count = 1,
    .any_layout = true,
    .settings = down_table,
    .forward = forward,
    .backward = backward,
};
