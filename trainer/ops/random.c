/* Dropout and noise. Their numbers depend only on the seed, the batch's number and the layer. */
#include "ops/op.h"

static const setting dropout_table[] = {{"p", SETTING_FLOAT, {0.5}, 0, 1}, {0}};

/* The backward pass draws the mask again, so none is stored. */
static tensor drop(const op_call *call, const tensor *x)
{
    program *code = call->program;
    if (!code->training || op_setting(call, 0) == 0)
        return *x;
    kernel job = {
        .kind = KERNEL_DROPOUT,
        .inputs = {program_row_major(code, x), code->random_key},
        .as.random = {.stream = call->stream, .drop = (float)op_setting(call, 0)},
    };
    return program_compute_as(code, job, x->type, x->shape);
}

static ckpt_status dropout(op_call *call, ckpt_error *err)
{
    (void)err;
    call->result->value = drop(call, &call->inputs[0]);
    return CKPT_OK;
}

static void dropout_backward(tensor *gradients, const op_call *call)
{
    gradients[0] = drop(call, &call->result->gradient);
}

const op op_dropout = {
    .name = "dropout",
    .input_count = 1,
    .any_layout = true,
    .is_random = true,
    .settings = dropout_table,
    .forward = dropout,
    .backward = dropout_backward,
};

static const setting noise_table[] = {{"shape", SETTING_LIST, {0}, 1, INT32_MAX}, {0}};

/* Shaped like the input, or a tensor of `shape` for each of its samples. */
static ckpt_status noise(op_call *call, ckpt_error *err)
{
    const shape sample = op_shape(&call->settings->at[0]);
    shape result = call->inputs[0].shape;
    if (sample.rank && (sample.rank == MAX_RANK || result.rank == 0))
        return ckpt_fail(err, CKPT_INVALID, "needs a batch as input, and a shape of under %d sizes",
                         MAX_RANK);
    for (int i = 0; i < sample.rank; i++) {
        result.sizes[i + 1] = sample.sizes[i];
        result.rank = i + 2;
    }
    kernel job = {
        .kind = KERNEL_RANDOM,
        .inputs = {call->program->random_key},
        .scale = 1,
        .as.random = {.stream = call->stream, .normal = *(const bool *)call->op->variant},
    };
    if (shape_is_usable(&result))
        call->result->value = program_compute(call->program, job, result);
    call->result->value.shape = result;
    return CKPT_OK;
}

#define NOISE(label, normal)                                                                       \
    const op op_##label = {                                                                        \
        .name = #label,                                                                            \
        .input_count = 1,                                                                          \
        .reads_shape = {true},                                                                     \
        .any_layout = true,                                                                        \
        .is_random = true,                                                                         \
        .settings = noise_table,                                                                   \
        .variant = &(const bool){normal},                                                          \
        .forward = noise,                                                                          \
    }

NOISE(rand, false);
NOISE(randn, true);
