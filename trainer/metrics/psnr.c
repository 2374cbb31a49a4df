/* The peak signal-to-noise ratio in decibels, averaged over images. A perfect image counts as 100
 * instead of infinity, which would hide all the others. Without images it is 0. */
#include "metrics/predictor.h"

enum { PREDICTED, WANTED };

static const double ceiling = 100;
static const setting table[] = {{"data_range", SETTING_FLOAT, {1, 0}, 1e-30, INFINITY}, {0}};

static bool accepts(const operand *inputs)
{
    return inputs[WANTED].shape.rank > 0 &&
           shape_equal(&inputs[PREDICTED].shape, &inputs[WANTED].shape);
}

static void add(tally *total, const operand *inputs, const settings *values)
{
    int64_t images = inputs[WANTED].shape.sizes[0];
    int64_t size = shape_count(&inputs[WANTED].shape) / images;
    for (int64_t image = 0; image < images; image++) {
        double squares = 0, range = values->at[0].value;
        for (int64_t i = image * size; i < (image + 1) * size; i++) {
            double error = (double)inputs[PREDICTED].values[i] - inputs[WANTED].values[i];
            squares += error * error;
        }
        double decibels = 10 * log10(range * range * (double)size / squares);
        total->sum += decibels > ceiling ? ceiling : decibels; /* a NaN stays one */
    }
    total->count += (double)images;
}

static double result(const tally *total)
{
    return tally_mean(total, 0);
}

static ckpt_status show(predictor *out, const metric *each, ckpt_error *err)
{
    if (!operand_is_image(&each->inputs[WANTED], out->rows))
        return CKPT_OK;
    const data_array *like = predictor_image_array(out, each->nodes[WANTED], &each->inputs[WANTED]);
    TRY(predictor_write_images(out, "predicted.png", &each->inputs[PREDICTED], like, err));
    return predictor_write_images(out, "target.png", &each->inputs[WANTED], like, err);
}

const metric_type metric_psnr = {
    .name = "psnr",
    .expects = "predicted images and their targets, of one shape",
    .input_count = 2,
    .settings = table,
    .accepts = accepts,
    .add = add,
    .result = result,
    .show = show,
};
