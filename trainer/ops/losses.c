/* Losses that compare each element with a target: a second input, or the number `target`. */
#include "ops/op.h"

#include <float.h>

enum { REDUCTION, TARGET, CONSTANT };
enum { POSITIVE_WEIGHTS = 2 }; /* an input */

const char *const op_loss_reductions[] = {
    [LOSS_MEAN] = "mean", [LOSS_SUM] = "sum", [LOSS_EACH] = "none", NULL};

#define COMMON_SETTINGS                                                                            \
    [REDUCTION] = {"reduction", SETTING_CHOICE, .choices = op_loss_reductions},                    \
    [TARGET] = {"target", SETTING_FLOAT, {SETTING_ABSENT}, -FLT_MAX, FLT_MAX}

static const setting plain_table[] = {COMMON_SETTINGS, {0}, {0}};
static const setting smooth_table[] = {
    COMMON_SETTINGS, {"beta", SETTING_FLOAT, {1}, 0, FLT_MAX}, {0}};
static const setting logit_table[] = {
    COMMON_SETTINGS, {"pos_weight", SETTING_FLOAT, {1}, 0, FLT_MAX}, {0}};

typedef struct {
    pointwise function, slope;
    bool of_difference; /* then the target's gradient is minus the input's */
} element_loss;

static tensor compare(const op_call *call, pointwise function)
{
    const tensor *x = &call->inputs[0];
    float constant = call->op->settings[CONSTANT].key ? (float)op_setting(call, CONSTANT) : 0;
    tensor exact = program_convert_like(call->program, x, ELEMENT_FLOAT, x);
    program *code = call->program;
    const tensor *target = call->result->saved, *weights = &call->inputs[POSITIVE_WEIGHTS];
    if (!weights->type)
        return program_pointwise_with(code, function, &exact, target, constant, 0);
    /* A weight of 0 leaves only the negative term, and a target of 1 only the positive one. */
    const tensor one = op_number(code, 1);
    tensor negative = program_pointwise_with(code, function, &exact, target, 0, 0);
    tensor positive = program_pointwise_with(code, function, &exact, &one, constant, 0);
    positive = program_pointwise(code, POINTWISE_MUL, &positive, target);
    positive = program_pointwise(code, POINTWISE_MUL, &positive, weights);
    return program_pointwise(code, POINTWISE_ADD, &negative, &positive);
}

static float share_of(const op_call *call)
{
    double count = (double)shape_count(&call->inputs[0].shape);
    return op_setting(call, REDUCTION) == LOSS_MEAN ? (float)(1 / count) : 1;
}

/* PyTorch broadcasts unequal shapes with a warning, which is nearly always a mistake. */
static ckpt_status forward(op_call *call, ckpt_error *err)
{
    const element_loss *loss = call->op->variant;
    const tensor *in = call->inputs;
    TRY(op_second_operand(call, TARGET, err));
    if (in[1].type && !shape_equal(&in[0].shape, &in[1].shape))
        return ckpt_fail(err, CKPT_INVALID,
                         "the input has shape %s but the target %s; they must be equal",
                         shape_phrase(&in[0].shape).text, shape_phrase(&in[1].shape).text);
    const shape *weights = &in[POSITIVE_WEIGHTS].shape;
    if (!shape_expands_to(weights, &in[0].shape))
        return ckpt_fail(err, CKPT_INVALID,
                         "pos_weight of shape %s does not broadcast to the input's %s; reshape it",
                         shape_phrase(weights).text, shape_phrase(&in[0].shape).text);
    tensor each = compare(call, loss->function);
    call->result->pooling = op_setting(call, REDUCTION) == LOSS_MEAN ? POOL_MEAN : POOL_SUM;
    call->result->value = op_setting(call, REDUCTION) == LOSS_EACH
                              ? each
                              : op_sum_to(call->program, &each, (shape){0}, share_of(call));
    return CKPT_OK;
}

static void backward(tensor *gradients, const op_call *call)
{
    const element_loss *loss = call->op->variant;
    program *code = call->program;
    tensor slopes = compare(call, loss->slope);
    tensor g = program_scaled(code, &call->result->gradient, share_of(call));
    gradients[0] = program_pointwise(code, POINTWISE_MUL, &slopes, &g);
    if (call->needs_gradient[1] && loss->of_difference)
        gradients[1] = program_scaled(code, &gradients[0], -1);
}

#define LOSS(label, table, optional, ...)                                                          \
    const op op_##label = {                                                                        \
        .name = #label,                                                                            \
        .input_count = 1,                                                                          \
        .optional_inputs = (optional),                                                             \
        .any_layout = true,                                                                        \
        .settings = (table),                                                                       \
        .variant = &(const element_loss){__VA_ARGS__},                                             \
        .forward = forward,                                                                        \
        .backward = backward,                                                                      \
    }

LOSS(mse_loss, plain_table, 1, POINTWISE_SQUARED_ERROR, POINTWISE_SQUARED_ERROR_SLOPE, true);
LOSS(l1_loss, plain_table, 1, POINTWISE_SMOOTH_L1, POINTWISE_SMOOTH_L1_SLOPE, true); /* beta is 0 */
LOSS(smooth_l1_loss, smooth_table, 1, POINTWISE_SMOOTH_L1, POINTWISE_SMOOTH_L1_SLOPE, true);
LOSS(binary_cross_entropy, plain_table, 1, POINTWISE_CHANCE_LOSS, POINTWISE_CHANCE_LOSS_SLOPE);
LOSS(binary_cross_entropy_with_logits, logit_table, 2, POINTWISE_LOGIT_LOSS,
     POINTWISE_LOGIT_LOSS_SLOPE);
