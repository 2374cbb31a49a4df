/* The ops that stand for PyTorch's changes in place. They are not layers of JSON models. */
#include "import/importer.h"

enum { WHOLE, PART, OFFSET };

static const setting overwrite_table[] = {
    [WHOLE] = {"whole", SETTING_LIST, {SETTING_REQUIRED}, 0, INT32_MAX},
    [PART] = {"part", SETTING_LIST, {SETTING_REQUIRED}, 0, INT32_MAX},
    [OFFSET] = {"offset", SETTING_INT, {0}, 0, LARGEST_COUNT},
    {0},
};

/* The elements from the first to the last, or -1 if the strides could name one twice. */
static double span_of(const shape *of, const setting_value *strides)
{
    double span = 1;
    if ((int)strides->value != of->rank)
        return -1;
    for (int i = 0; i < of->rank; i++) {
        double below = 1;
        for (int other = 0; other < of->rank; other++)
            if (other != i && strides->items[other] <= strides->items[i])
                below += (double)(of->sizes[other] - 1) * (double)strides->items[other];
        if (of->sizes[i] > 1 && below > (double)strides->items[i])
            return -1;
        span += (double)(of->sizes[i] - 1) * (double)strides->items[i];
    }
    return span;
}

/* A copy of `x` that lies in memory as PyTorch's tensor did, and the view into it. */
static tensor copy_whole(tensor *part, const op_call *call, const tensor *x, element type)
{
    const setting_value *at = call->settings->at;
    tensor memory = program_tensor(call->program, type, x->shape);
    tensor whole = tensor_with_strides(&memory, x->shape, at[WHOLE].items);
    *part = tensor_with_strides(&memory, call->inputs[1].shape, at[PART].items);
    part->offset += (size_t)at[OFFSET].value * element_size(type);
    program_copy(call->program, &whole, x);
    return whole;
}

static ckpt_status overwrite(op_call *call, ckpt_error *err)
{
    const setting_value *at = call->settings->at;
    tensor before = call->inputs[0], fresh = call->inputs[1], part;
    double count = (double)shape_count(&before.shape), span = span_of(&fresh.shape, &at[PART]);
    if (span_of(&before.shape, &at[WHOLE]) != count || span < 0 || at[OFFSET].value + span > count)
        return ckpt_fail(err, CKPT_UNSUPPORTED,
                         "writes to a tensor with gaps or repeated elements; clone() it first");
    /* This changes with the batch's size if only some of its samples are written. */
    call->result->spread.mixed = (uint64_t)(count / (double)shape_count(&fresh.shape) * 1024);
    if (before.type != fresh.type) {
        before = op_values(call->program, &before);
        fresh = op_values(call->program, &fresh);
    }
    call->result->value =
        copy_whole(&part, call, &before, before.type == fresh.type ? before.type : ELEMENT_FLOAT);
    program_copy(call->program, &part, &fresh);
    return CKPT_OK;
}

static void split_gradient(tensor *gradients, const op_call *call)
{
    program *code = call->program;
    const tensor *g = &call->result->gradient;
    tensor part;
    gradients[0] = copy_whole(&part, call, g, g->type);
    if (call->needs_gradient[1]) {
        gradients[1] = program_tensor(code, g->type, part.shape);
        program_copy(code, &gradients[1], &part);
    }
    if (call->needs_gradient[0]) {
        tensor zero = op_number(code, 0);
        zero = tensor_expanded(&zero, part.shape);
        program_copy(code, &part, &zero);
    }
}

/* The first input, with a view of it replaced by the second. */
const op op_overwrite = {
    .name = "overwrite",
    .input_count = 2,
    .any_layout = true,
    .any_type = true,
    .settings = overwrite_table,
    .forward = overwrite,
    .backward = split_gradient,
};

static ckpt_status check_same_shape(const op_call *call, ckpt_error *err)
{
    const tensor *in = call->inputs;
    if (shape_equal(&in[0].shape, &in[1].shape))
        return CKPT_OK;
    return ckpt_fail(err, CKPT_INVALID, "writes shape %s over shape %s; export the model again",
                     shape_phrase(&in[1].shape).text, shape_phrase(&in[0].shape).text);
}

static ckpt_status give_second(op_call *call, ckpt_error *err)
{
    call->result->value = call->inputs[1];
    return check_same_shape(call, err);
}

/* The second input's values, with the first one's gradient. */
const op op_revalue = {
    .name = "revalue",
    .input_count = 2,
    .reads_shape = {[1] = true},
    .any_layout = true,
    .forward = give_second,
    .backward = op_pass_gradient,
};

/* The first input, in the place of the second, which autograd gives a gradient of zeros. The second
 * must be detached, so that they are not computed. */
const op op_replace = {
    .name = "replace",
    .input_count = 2,
    .any_layout = true,
    .forward = op_pass_value,
    .backward = op_pass_gradient,
};

static ckpt_status snapshot(op_call *call, ckpt_error *err)
{
    (void)err;
    call->result->value = program_tensor(call->program, ELEMENT_FLOAT, call->inputs[0].shape);
    program_copy(call->program, &call->result->value, &call->inputs[0]);
    return CKPT_OK;
}

/* A buffer as it is before `store` or a norm changes it. */
const op op_snapshot = {.name = "snapshot", .input_count = 1, .forward = snapshot};

static ckpt_status store(op_call *call, ckpt_error *err)
{
    TRY(check_same_shape(call, err));
    call->result->value = call->inputs[0];
    if (call->program->training) {
        tensor fresh = op_values(call->program, &call->inputs[1]);
        program_copy(call->program, &call->inputs[0], &fresh);
    }
    return CKPT_OK;
}

/* Gives a buffer new values, in training only. */
const op op_store = {
    .name = "store",
    .input_count = 2,
    .any_layout = true,
    .any_type = true,
    .forward = store,
};

/* The first input, once the second has had its effect. */
const op op_after = {
    .name = "after",
    .input_count = 1,
    .optional_inputs = 1,
    .reads_shape = {[1] = true},
    .any_layout = true,
    .forward = op_pass_value,
    .backward = op_pass_gradient,
};
