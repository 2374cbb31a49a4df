/* The settings and operands of the kernels that work on images.
 *
 * An image has shape [batch, channels, height, width] and lies in memory channels last. All images
 * of one kernel have one element type; weights, statistics and their gradients are float. */
#ifndef TRAINER_BACKEND_IMAGE_H
#define TRAINER_BACKEND_IMAGE_H

#include "maths/resample.h"

enum { IMAGE_BATCH, IMAGE_CHANNELS, IMAGE_HEIGHT, IMAGE_WIDTH, IMAGE_RANK };
enum { IMAGE_AXES = 2 }; /* height, then width */

/* How a filter or a pool slides along one axis. The padding at the far end follows from shapes. */
typedef struct {
    int size, stride, padding, dilation;
} window_axis;

/* What `tap` of window number `place` reads. */
MATHS_FUNCTION int64_t window_position(const window_axis *axis, int64_t place, int tap)
{
    return place * axis->stride - axis->padding + (int64_t)tap * axis->dilation;
}

/* The window, among `places`, whose `tap` reads `position`; negative if there is none. */
MATHS_FUNCTION int64_t window_place(const window_axis *axis, int64_t position, int tap,
                                    int64_t places)
{
    int64_t start = position - window_position(axis, 0, tap), place = start / axis->stride;
    return start >= 0 && start % axis->stride == 0 && place < places ? place : -1;
}

typedef struct {
    /* A fused leaky ReLU multiplies negative results, or their gradients, by `slope`. */
    bool rectifies;
    float slope;
    int groups; /* of channels; 0 makes a norm take each channel over the whole batch */
    union {
        window_axis window[IMAGE_AXES];
        resample_axis resample[IMAGE_AXES];
        struct {
            float epsilon, momentum;
            float ceiling;     /* if not 0, the rectifier is flat from there on, as ReLU6 is */
            bool uses_running; /* normalises by the running statistics, and leaves them alone */
        } norm;
    };
} image_settings;

/* The inputs of every kernel that can add an image to its result before it rectifies. */
enum { IMAGE_INPUT, IMAGE_ADDEND, IMAGE_WEIGHT, IMAGE_BIAS };

/* A norm takes any rank from 2. Its statistics are [2, batch or 1, channels]: each mean, then each
 * reciprocal standard deviation. */
enum { NORM_RESULT, NORM_STATISTICS, NORM_RUNNING_MEAN, NORM_RUNNING_VARIANCE, NORM_BATCHES };

/* In a gradient kernel, rectifying is "gating": the slope applies where the forward result is not
 * positive. A transposed convolution adds and gates last; the others do so first. */
enum { GRADIENT_RESULT = IMAGE_BIAS + 1, GRADIENT_SOURCE, GRADIENT_STATISTICS };
enum { GRADIENT_OF_INPUT, GRADIENT_OF_WEIGHT, GRADIENT_OF_BIAS, GRADIENT_GATED };

MATHS_FUNCTION float image_slope(const image_settings *of)
{
    return of->rectifies ? of->slope : 1.0f;
}

MATHS_FUNCTION float image_rectify(float value, float slope)
{
    return value * (value < 0.0f ? slope : 1.0f);
}

MATHS_FUNCTION float image_gate(float gradient, float result, float slope)
{
    return gradient * (result > 0.0f ? 1.0f : slope);
}

#endif
