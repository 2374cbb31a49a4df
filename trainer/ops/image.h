/* What the ops on images share. Their kernels keep images channels last, so a chain of them changes
 * no layout. */
#ifndef TRAINER_OPS_IMAGE_H
#define TRAINER_OPS_IMAGE_H

#include "ops/op.h"

enum { MAX_CHANNELS = 1 << 24, MAX_WINDOW = 1 << 14, MAX_SIDE = 1 << 24 };

/* A setting that is one number or [height, width]. */
#define AXES_SETTING(key, fallback, least, most)                                                   \
    {                                                                                              \
        key, SETTING_LIST, {.value = 1, .items = {fallback}}, least, most                          \
    }
#define REQUIRED_AXES_SETTING(key, most)                                                           \
    {                                                                                              \
        key, SETTING_LIST, {.value = SETTING_REQUIRED}, 1, most                                    \
    }

int image_setting(const settings *values, int index, int axis);
bool image_flag(const op_call *call, int index);
/* Checks that the first input is an image, and that each list among the settings fits its axes. */
ckpt_status image_check(const op_call *call, ckpt_error *err);
/* Checks the first input's channels against a setting. */
ckpt_status image_check_channels(const op_call *call, int index, ckpt_error *err);
/* Sets the height and width of `of` to the number of places for a window. With `ceil_mode`, a last
 * window may hang over the padding. */
ckpt_status image_slide(shape *of, const window_axis window[IMAGE_AXES], bool ceil_mode,
                        ckpt_error *err);

tensor image_convert(program *code, const tensor *x, element type);
/* An op's first input, and its result's gradient in the result's type. */
tensor image_input(const op_call *call);
tensor image_upstream(const op_call *call);
/* Emits a kernel whose first output is a new image of its first input's type, and returns that. */
tensor image_compute(program *code, kernel job, shape of);

#endif
