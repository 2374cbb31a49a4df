/* Padding as copies of whole rows and then of whole columns, which also fills the corners. */
#include "ops/padding.h"

#include "ops/image.h"

static tensor inside(const tensor *padded, const padding *pad, int axis)
{
    int64_t length =
        padded->shape.sizes[IMAGE_HEIGHT + axis] - pad->before[axis] - pad->after[axis];
    return tensor_narrowed(padded, IMAGE_HEIGHT + axis, pad->before[axis], length);
}

/* The line of the image that shows at a position outside it. */
static int64_t source_of(int64_t position, int64_t length, padding_mode mode)
{
    if (mode == PAD_CIRCULAR)
        return (position + length) % length;
    int64_t edge = position < 0 ? 0 : length - 1;
    return mode == PAD_REFLECT ? 2 * edge - position : edge;
}

static void link_border(program *code, const tensor *padded, const padding *pad, int axis,
                        bool folds)
{
    const tensor whole = axis == 0 ? inside(padded, pad, 1) : *padded;
    const int dimension = IMAGE_HEIGHT + axis, before = pad->before[axis];
    const int64_t length = inside(&whole, pad, axis).shape.sizes[dimension];
    for (int i = 0; i < before + pad->after[axis]; i++) {
        int64_t at = i < before ? i : i + length,
                from = before + source_of(at - before, length, pad->mode);
        const tensor border = tensor_narrowed(&whole, dimension, at, 1);
        const tensor source = tensor_narrowed(&whole, dimension, from, 1);
        if (folds)
            program_accumulate(code, &source, &border);
        else
            program_copy(code, &border, &source);
    }
}

static tensor middle_of(const tensor *padded, const padding *pad)
{
    const tensor rows = inside(padded, pad, 0);
    return inside(&rows, pad, 1);
}

ckpt_status padding_add(tensor *out, program *code, const tensor *x, const padding *pad,
                        ckpt_error *err)
{
    *out = *x;
    if (pad->mode == PAD_ZEROS)
        return CKPT_OK;
    shape of = x->shape;
    for (int axis = 0; axis < IMAGE_AXES; axis++) {
        int64_t *length = &of.sizes[IMAGE_HEIGHT + axis];
        int64_t most =
            pad->mode == PAD_REPLICATE ? MAX_WINDOW : *length - (pad->mode == PAD_REFLECT);
        *length += pad->before[axis] + pad->after[axis];
        if (pad->after[axis] > most || !shape_is_usable(&of))
            return ckpt_fail(err, CKPT_INVALID,
                             "padding of %d is too much for this padding_mode and an input of "
                             "shape %s; pad less",
                             pad->after[axis], shape_phrase(&x->shape).text);
    }
    *out = program_tensor_in(code, code->compute, of, LAYOUT_CHANNELS_LAST);
    const tensor middle = middle_of(out, pad);
    program_copy(code, &middle, x);
    for (int axis = 0; axis < IMAGE_AXES; axis++)
        link_border(code, out, pad, axis, false);
    return CKPT_OK;
}

tensor padding_fold(program *code, const tensor *gradient, const padding *pad)
{
    if (pad->mode == PAD_ZEROS)
        return *gradient;
    for (int axis = IMAGE_AXES; axis-- > 0;)
        link_border(code, gradient, pad, axis, true);
    return middle_of(gradient, pad);
}
