/* Activations, and other functions of one element. An op's settings are its function's `s` and
 * `t`. */
#include "ops/op.h"

#include <float.h>

typedef struct {
    pointwise function, gradient;
    /* Where the result is enough for the gradient, the input can be fused away or reused. */
    enum { FROM_INPUT, FROM_RESULT } gradient_reads;
    float constants[2]; /* of an op without settings */
} unary;

enum { EXACT, TANH };
static const char *const approximations[] = {[EXACT] = "none", [TANH] = "tanh", NULL};

static const setting gelu_table[] = {{"approximate", SETTING_CHOICE, .choices = approximations},
                                     {0}};
static const setting leaky_table[] = {{"negative_slope", SETTING_FLOAT, {0.01}, 0, FLT_MAX}, {0}};
static const setting elu_table[] = {{"alpha", SETTING_FLOAT, {1}, -FLT_MAX, FLT_MAX}, {0}};
static const setting pow_table[] = {
    {"exponent", SETTING_FLOAT, {SETTING_REQUIRED}, -FLT_MAX, FLT_MAX}, {0}};
static const setting softplus_table[] = {
    {"beta", SETTING_FLOAT, {1}, FLT_MIN, FLT_MAX},
    {"threshold", SETTING_FLOAT, {20}, -FLT_MAX, FLT_MAX},
    {0},
};
static const setting clamp_table[] = {
    {"min", SETTING_FLOAT, {-INFINITY}, -INFINITY, INFINITY},
    {"max", SETTING_FLOAT, {INFINITY}, -INFINITY, INFINITY},
    {0},
};

static const setting hardtanh_table[] = {
    {"min_val", SETTING_FLOAT, {-1}, -FLT_MAX, FLT_MAX},
    {"max_val", SETTING_FLOAT, {1}, -FLT_MAX, FLT_MAX},
    {0},
};

static unary unary_of(const op_call *call)
{
    unary chosen = *(const unary *)call->op->variant;
    const setting *table = call->op->settings;
    if (table == gelu_table && op_setting(call, 0) == TANH)
        return (unary){POINTWISE_GELU_TANH, POINTWISE_GELU_TANH_GRADIENT, FROM_INPUT};
    if (table == pow_table && op_setting(call, 0) == 2)
        return (unary){POINTWISE_SQUARE, POINTWISE_SQUARE_GRADIENT, FROM_INPUT};
    /* nn.ReLU6 is exported as this. Every type holds its bounds, so the result shows them. */
    if (table == hardtanh_table && op_setting(call, 0) == 0 && op_setting(call, 1) == 6)
        chosen.gradient_reads = FROM_RESULT;
    for (int i = 0; table && table[i].key; i++)
        chosen.constants[i] = (float)op_setting(call, i);
    return chosen;
}

static ckpt_status forward(op_call *call, ckpt_error *err)
{
    (void)err;
    const unary f = unary_of(call);
    call->result->value = program_pointwise_with(call->program, f.function, &call->inputs[0], NULL,
                                                 f.constants[0], f.constants[1]);
    return CKPT_OK;
}

static void backward(tensor *gradients, const op_call *call)
{
    const unary f = unary_of(call);
    const tensor *known = f.gradient_reads == FROM_RESULT ? &call->result->value : call->inputs;
    gradients[0] = program_pointwise_with(call->program, f.gradient, &call->result->gradient, known,
                                          f.constants[0], f.constants[1]);
}

#define UNARY(label, table, ...)                                                                   \
    const op op_##label = {                                                                        \
        .name = #label,                                                                            \
        .input_count = 1,                                                                          \
        .any_layout = true,                                                                        \
        .settings = (table),                                                                       \
        .variant = &(const unary){__VA_ARGS__},                                                    \
        .forward = forward,                                                                        \
        .backward = backward,                                                                      \
    }

UNARY(relu, NULL, POINTWISE_RELU, POINTWISE_RELU_GRADIENT, FROM_RESULT);
UNARY(relu6, NULL, POINTWISE_CLAMP, POINTWISE_HARDTANH_GRADIENT, FROM_RESULT, {0, 6});
UNARY(leaky_relu, leaky_table, POINTWISE_LEAKY_RELU, POINTWISE_LEAKY_RELU_GRADIENT, FROM_RESULT);
UNARY(gelu, gelu_table, POINTWISE_GELU, POINTWISE_GELU_GRADIENT, FROM_INPUT);
UNARY(silu, NULL, POINTWISE_SILU, POINTWISE_SILU_GRADIENT, FROM_INPUT);
UNARY(sigmoid, NULL, POINTWISE_SIGMOID, POINTWISE_SIGMOID_GRADIENT, FROM_RESULT);
UNARY(tanh, NULL, POINTWISE_TANH, POINTWISE_TANH_GRADIENT, FROM_RESULT);
UNARY(elu, elu_table, POINTWISE_ELU, POINTWISE_ELU_GRADIENT, FROM_INPUT);
UNARY(softplus, softplus_table, POINTWISE_SOFTPLUS, POINTWISE_SOFTPLUS_GRADIENT, FROM_INPUT);
UNARY(hardswish, NULL, POINTWISE_HARDSWISH, POINTWISE_HARDSWISH_GRADIENT, FROM_INPUT);
UNARY(clamp, clamp_table, POINTWISE_CLAMP, POINTWISE_CLAMP_GRADIENT, FROM_INPUT);
UNARY(neg, NULL, POINTWISE_AFFINE, POINTWISE_AFFINE, FROM_RESULT, {-1, 0});
UNARY(abs, NULL, POINTWISE_ABS, POINTWISE_ABS_GRADIENT, FROM_INPUT);
UNARY(exp, NULL, POINTWISE_EXP, POINTWISE_MUL, FROM_RESULT);
UNARY(log, NULL, POINTWISE_LOG, POINTWISE_DIV, FROM_INPUT);
UNARY(sqrt, NULL, POINTWISE_SQRT, POINTWISE_SQRT_GRADIENT, FROM_RESULT);
UNARY(rsqrt, NULL, POINTWISE_RSQRT, POINTWISE_RSQRT_GRADIENT, FROM_RESULT);
UNARY(pow, pow_table, POINTWISE_POW, POINTWISE_POW_GRADIENT, FROM_INPUT);
UNARY(hardtanh, hardtanh_table, POINTWISE_CLAMP, POINTWISE_HARDTANH_GRADIENT, FROM_INPUT);
UNARY(hardsigmoid, NULL, POINTWISE_HARDSIGMOID, POINTWISE_HARDSIGMOID_GRADIENT, FROM_INPUT);
UNARY(sin, NULL, POINTWISE_SIN, POINTWISE_SIN_GRADIENT, FROM_INPUT);
UNARY(cos, NULL, POINTWISE_COS, POINTWISE_COS_GRADIENT, FROM_INPUT);
UNARY(acos, NULL, POINTWISE_ACOS, POINTWISE_ACOS_GRADIENT, FROM_INPUT);
UNARY(atan, NULL, POINTWISE_ATAN, POINTWISE_ATAN_GRADIENT, FROM_INPUT);
UNARY(erf, NULL, POINTWISE_ERF, POINTWISE_ERF_GRADIENT, FROM_INPUT);
UNARY(log1p, NULL, POINTWISE_LOG1P, POINTWISE_LOG1P_GRADIENT, FROM_INPUT);
UNARY(expm1, NULL, POINTWISE_EXPM1, POINTWISE_EXPM1_GRADIENT, FROM_RESULT);

/* Functions that are flat between their steps, at which gradients stop. */
#define STEPS(label, function)                                                                     \
    const op op_##label = {                                                                        \
        .name = #label,                                                                            \
        .input_count = 1,                                                                          \
        .any_layout = true,                                                                        \
        .variant = &(const unary){function},                                                       \
        .forward = forward,                                                                        \
    }

STEPS(sign, POINTWISE_SIGN);
STEPS(floor, POINTWISE_FLOOR);
STEPS(ceil, POINTWISE_CEIL);
STEPS(round, POINTWISE_ROUND);
STEPS(trunc, POINTWISE_TRUNC);
