/* Checks and conversions for the ops on images. */
#include "ops/image.h"

#include <inttypes.h>

int image_setting(const settings *values, int index, int axis)
{
    const setting_value *list = &values->at[index];
    return (int)list->items[list->value > 1 ? axis : 0];
}

bool image_flag(const op_call *call, int index)
{
    return call->settings->at[index].value != 0;
}

ckpt_status image_check(const op_call *call, ckpt_error *err)
{
    const shape *of = &call->inputs[0].shape;
    const setting *table = call->op->settings;
    for (int i = 0; table[i].key; i++) {
        double count = call->settings->at[i].value;
        bool optional = table[i].fallback.value == 0 || call->settings->at[i].second != 0;
        if (table[i].kind == SETTING_LIST && (count > IMAGE_AXES || (count == 0 && !optional)))
            return ckpt_fail(err, CKPT_INVALID, "%s has %d numbers; give one, or [height, width]",
                             table[i].key, (int)count);
    }
    if (of->rank != IMAGE_RANK || of->sizes[IMAGE_HEIGHT] > MAX_SIDE ||
        of->sizes[IMAGE_WIDTH] > MAX_SIDE)
        return ckpt_fail(err, CKPT_INVALID,
                         "the input has shape %s; reshape it to [batch, channels, height, width]",
                         shape_phrase(of).text);
    return CKPT_OK;
}

ckpt_status image_check_channels(const op_call *call, int index, ckpt_error *err)
{
    const shape *of = &call->inputs[0].shape;
    int64_t channels = (int64_t)call->settings->at[index].value;
    if (of->rank > IMAGE_CHANNELS && of->sizes[IMAGE_CHANNELS] == channels)
        return CKPT_OK;
    return ckpt_fail(err, CKPT_INVALID,
                     "%s is %" PRId64 " but the input has shape %s; its second size must agree",
                     call->op->settings[index].key, channels, shape_phrase(of).text);
}

ckpt_status image_slide(shape *of, const window_axis window[IMAGE_AXES], bool ceil_mode,
                        ckpt_error *err)
{
    const shape before = *of;
    for (int axis = 0; axis < IMAGE_AXES; axis++) {
        window_axis w = window[axis];
        int64_t length = before.sizes[IMAGE_HEIGHT + axis], reach = (w.size - 1) * w.dilation + 1;
        int64_t room = length + 2 * w.padding - reach + (ceil_mode ? w.stride - 1 : 0);
        if (room < 0)
            return ckpt_fail(err, CKPT_INVALID,
                             "the kernel spans %" PRId64 ", more than the input of shape %s; add "
                             "padding or shrink the kernel",
                             reach, shape_phrase(&before).text);
        int64_t last = room / w.stride;
        bool starts_in_padding = ceil_mode && last * w.stride >= length + w.padding;
        of->sizes[IMAGE_HEIGHT + axis] = starts_in_padding ? last : last + 1;
    }
    return CKPT_OK;
}

tensor image_convert(program *code, const tensor *x, element type)
{
    return program_convert(code, x, type, LAYOUT_CHANNELS_LAST);
}

tensor image_input(const op_call *call)
{
    return image_convert(call->program, &call->inputs[0], call->inputs[0].type);
}

tensor image_upstream(const op_call *call)
{
    return image_convert(call->program, &call->result->gradient, call->result->value.type);
}

tensor image_compute(program *code, kernel job, shape of)
{
    /* The caller of an op refuses such a shape, whose strides could overflow. */
    if (!shape_is_usable(&of))
        return (tensor){.type = job.inputs[0].type, .shape = of};
    job.outputs[0] = program_tensor_in(code, job.inputs[0].type, of, LAYOUT_CHANNELS_LAST);
    program_emit(code, &job);
    return job.outputs[0];
}
