/* ATen's activations, and its other functions of one element. */
#include "aten/table.h"

static aten_tensor self_of(aten_call *call)
{
    return emit_values(call, aten_input(call, "self"));
}

/* For an op whose settings have the names and defaults of ATen's arguments. */
static void unary(aten_call *call)
{
    const op *type = aten_variant(call);
    aten_setting given[MAX_SETTINGS + 1] = {0};
    for (int i = 0; type->settings && type->settings[i].key; i++) {
        const setting *each = &type->settings[i];
        given[i].key = each->key;
        if (each->kind == SETTING_CHOICE)
            given[i].word = aten_text(call, each->key, each->choices[0]);
        else
            given[i].value = aten_number(call, each->key, each->fallback.value);
    }
    const aten_tensor x = self_of(call);
    aten_return(call, emit_op(call, type, x.shape, ATEN_INPUTS(x.node), given));
}

static void round_to(aten_call *call)
{
    const double unit = pow(10, aten_number(call, "decimals", 0));
    const aten_tensor whole =
        emit_unary(call, &op_round, emit_with(call, &op_mul, self_of(call), unit));
    aten_return(call, emit_with(call, &op_div, whole, unit));
}

/* `scale` * elu(x * `input_scale`), where only negative inputs are scaled. */
static void scaled_elu(aten_call *call, double alpha, double scale, double input_scale)
{
    const aten_tensor x = self_of(call);
    aten_tensor y =
        emit_unary_with(call, &op_elu, emit_with(call, &op_mul, x, input_scale), "alpha", alpha);
    if (input_scale != 1)
        y = emit_where(call, emit_with(call, &op_gt, x, 0), x, y);
    if (input_scale <= 0)
        aten_refuse(call, "only a positive alpha or input_scale is supported");
    aten_return(call, emit_with(call, &op_mul, y, scale));
}

static void elu(aten_call *call)
{
    scaled_elu(call, aten_number(call, "alpha", 1), aten_number(call, "scale", 1),
               aten_number(call, "input_scale", 1));
}

static void selu(aten_call *call)
{
    scaled_elu(call, 1.6732632423543772, 1.0507009873554805, 1);
}

static void celu(aten_call *call)
{
    const double alpha = aten_number(call, "alpha", 1);
    scaled_elu(call, alpha, 1, 1 / alpha);
}

static void prelu(aten_call *call)
{
    const aten_tensor x = self_of(call), weight = aten_input(call, "weight");
    const shape upright = {x.shape.rank > 1 ? x.shape.rank - 1 : 0,
                           {shape_count(&weight.shape), 1, 1, 1, 1, 1, 1}};
    const aten_tensor leak = emit_binary(call, &op_mul, x, emit_reshape(call, weight, upright));
    aten_return(call, emit_where(call, emit_with(call, &op_gt, x, 0), x, leak));
}

static void mish(aten_call *call)
{
    const aten_tensor x = self_of(call);
    aten_return(call, emit_binary(call, &op_mul, x,
                                  emit_unary(call, &op_tanh, emit_unary(call, &op_softplus, x))));
}

static void log_sigmoid(aten_call *call)
{
    const aten_tensor negated = emit_unary(call, &op_neg, self_of(call));
    aten_return(call, emit_unary(call, &op_neg, emit_unary(call, &op_softplus, negated)));
}

static void glu(aten_call *call)
{
    const aten_tensor x = self_of(call);
    const int dimension = aten_dimension_of(call, x, "dim", -1);
    const int64_t half = x.shape.sizes[dimension] / 2;
    const aten_tensor gate =
        emit_unary(call, &op_sigmoid, emit_narrow(call, x, dimension, half, half));
    aten_return(call, emit_binary(call, &op_mul, emit_narrow(call, x, dimension, 0, half), gate));
}

static void threshold(aten_call *call)
{
    const aten_tensor x = self_of(call),
                      low = emit_with(call, &op_le, x, aten_number(call, "threshold", 0));
    aten_return(call, emit_masked_fill(call, x, low, aten_number(call, "value", 0)));
}

static void shrink(aten_call *call)
{
    const double edge = aten_number(call, "lambd", 0.5);
    aten_tensor x = self_of(call);
    const aten_tensor small = emit_with(call, &op_le, emit_unary(call, &op_abs, x), edge);
    if (aten_variant(call))
        x = emit_binary(call, &op_sub, x,
                        emit_with(call, &op_mul, emit_unary(call, &op_sign, x), edge));
    aten_return(call, emit_masked_fill(call, x, small, 0));
}

/* op(x * before) * after + shift. */
typedef struct {
    const op *type;
    double before, after, shift;
} rescaled;

static void rescaled_unary(aten_call *call)
{
    const rescaled *f = aten_variant(call);
    const aten_tensor y =
        emit_unary(call, f->type, emit_with(call, &op_mul, self_of(call), f->before));
    aten_return(call, emit_affine(call, y, f->after, f->shift));
}

static void tangent(aten_call *call)
{
    const aten_tensor x = self_of(call), sine = emit_unary(call, &op_sin, x);
    aten_return(call, emit_binary(call, &op_div, sine, emit_unary(call, &op_cos, x)));
}

/* (e^x ± e^-x) / 2, through expm1 so that sinh does not cancel near 0. */
static void hyperbolic(aten_call *call)
{
    const aten_tensor x = self_of(call), rising = emit_unary(call, &op_expm1, x);
    const aten_tensor falling = emit_unary(call, &op_expm1, emit_unary(call, &op_neg, x));
    const op *combines = aten_variant(call);
    aten_return(call, emit_affine(call, emit_binary(call, combines, rising, falling), 0.5,
                                  combines == &op_add));
}

static void softmax(aten_call *call)
{
    const aten_tensor x = self_of(call);
    aten_return(call, emit_unary_with(call, aten_variant(call), x, "dim",
                                      aten_dimension_of(call, x, "dim", -1)));
}

static void logit(aten_call *call)
{
    const double eps = aten_number(call, "eps", -INFINITY);
    aten_tensor x = self_of(call);
    x = emit_op(call, &op_clamp, x.shape, ATEN_INPUTS(x.node),
                ATEN_SETTINGS({"min", eps}, {"max", 1 - eps}));
    aten_return(call, emit_unary(call, &op_log,
                                 emit_binary(call, &op_div, x, emit_affine(call, x, -1, 1))));
}

static void inverse_tanh(aten_call *call)
{
    const aten_tensor x = self_of(call), above = emit_unary(call, &op_log1p, x);
    const aten_tensor below = emit_unary(call, &op_log1p, emit_unary(call, &op_neg, x));
    aten_return(call, emit_with(call, &op_mul, emit_binary(call, &op_sub, above, below), 0.5));
}

/* log(|x| + sqrt(x² + 1)) with the sign of x, in a form that is accurate near 0. */
static void inverse_sinh(aten_call *call)
{
    const aten_tensor x = self_of(call),
                      sign = emit_affine(call, emit_with(call, &op_lt, x, 0), -2, 1);
    const aten_tensor size = emit_binary(call, &op_mul, x, sign),
                      square = emit_binary(call, &op_mul, x, x);
    const aten_tensor root = emit_unary(call, &op_sqrt, emit_with(call, &op_add, square, 1));
    const aten_tensor rest = emit_binary(call, &op_div, square, emit_with(call, &op_add, root, 1));
    const aten_tensor y = emit_unary(call, &op_log1p, emit_binary(call, &op_add, size, rest));
    aten_return(call, emit_binary(call, &op_mul, y, sign));
}

static void inverse_cosh(aten_call *call)
{
    const aten_tensor x = self_of(call), below = emit_with(call, &op_sub, x, 1);
    const aten_tensor square = emit_binary(call, &op_mul, below, emit_with(call, &op_add, x, 1));
    aten_return(call,
                emit_unary(call, &op_log1p,
                           emit_binary(call, &op_add, below, emit_unary(call, &op_sqrt, square))));
}

static void fraction(aten_call *call)
{
    const aten_tensor x = self_of(call);
    aten_return(call, emit_binary(call, &op_sub, x, emit_unary(call, &op_trunc, x)));
}

const aten_op aten_activations[] = {
    {"relu", unary, &op_relu, ATEN_BY_ROW},
    {"relu6", unary, &op_relu6, ATEN_BY_ROW},
    {"leaky_relu", unary, &op_leaky_relu, ATEN_BY_ROW},
    {"gelu", unary, &op_gelu, ATEN_BY_ROW},
    {"silu", unary, &op_silu, ATEN_BY_ROW},
    {"sigmoid", unary, &op_sigmoid, ATEN_BY_ROW},
    {"tanh", unary, &op_tanh, ATEN_BY_ROW},
    {"softplus", unary, &op_softplus, ATEN_BY_ROW},
    {"hardswish", unary, &op_hardswish, ATEN_BY_ROW},
    {"hardsigmoid", unary, &op_hardsigmoid, ATEN_BY_ROW},
    {"hardtanh", unary, &op_hardtanh, ATEN_BY_ROW},
    {"neg", unary, &op_neg, ATEN_BY_ROW},
    {"abs", unary, &op_abs, ATEN_BY_ROW},
    {"exp", unary, &op_exp, ATEN_BY_ROW},
    {"expm1", unary, &op_expm1, ATEN_BY_ROW},
    {"log", unary, &op_log, ATEN_BY_ROW},
    {"log1p", unary, &op_log1p, ATEN_BY_ROW},
    {"sqrt", unary, &op_sqrt, ATEN_BY_ROW},
    {"rsqrt", unary, &op_rsqrt, ATEN_BY_ROW},
    {"sin", unary, &op_sin, ATEN_BY_ROW},
    {"cos", unary, &op_cos, ATEN_BY_ROW},
    {"acos", unary, &op_acos, ATEN_BY_ROW},
    {"atan", unary, &op_atan, ATEN_BY_ROW},
    {"erf", unary, &op_erf, ATEN_BY_ROW},
    {"sign", unary, &op_sign, ATEN_BY_ROW},
    {"floor", unary, &op_floor, ATEN_BY_ROW},
    {"ceil", unary, &op_ceil, ATEN_BY_ROW},
    {"trunc", unary, &op_trunc, ATEN_BY_ROW},
    {"sgn", unary, &op_sign, ATEN_BY_ROW},
    {"round", round_to, NULL, ATEN_BY_ROW},
    {"elu", elu, NULL, ATEN_BY_ROW},
    {"selu", selu, NULL, ATEN_BY_ROW},
    {"celu", celu, NULL, ATEN_BY_ROW},
    {"prelu", prelu, NULL, ATEN_BY_ROW},
    {"mish", mish, NULL, ATEN_BY_ROW},
    {"log_sigmoid", log_sigmoid, NULL, ATEN_BY_ROW},
    {"glu", glu, NULL, ATEN_BY_ROW},
    {"threshold", threshold, NULL, ATEN_BY_ROW},
    {"hardshrink", shrink, NULL, ATEN_BY_ROW},
    {"softshrink", shrink, "towards 0", ATEN_BY_ROW},
    {"log2", rescaled_unary, &(const rescaled){&op_log, 1, M_LOG2E}, ATEN_BY_ROW},
    {"log10", rescaled_unary, &(const rescaled){&op_log, 1, M_LOG10E}, ATEN_BY_ROW},
    {"exp2", rescaled_unary, &(const rescaled){&op_exp, M_LN2, 1}, ATEN_BY_ROW},
    {"asin", rescaled_unary, &(const rescaled){&op_acos, 1, -1, M_PI_2}, ATEN_BY_ROW},
    {"tan", tangent, NULL, ATEN_BY_ROW},
    {"sinh", hyperbolic, &op_sub, ATEN_BY_ROW},
    {"cosh", hyperbolic, &op_add, ATEN_BY_ROW},
    {"softmax", softmax, &op_softmax, ATEN_ALONG_DIM},
    {"_softmax", softmax, &op_softmax, ATEN_ALONG_DIM},
    {"log_softmax", softmax, &op_log_softmax, ATEN_ALONG_DIM},
    {"_log_softmax", softmax, &op_log_softmax, ATEN_ALONG_DIM},
    {"logit", logit, NULL, ATEN_BY_ROW},
    {"atanh", inverse_tanh, NULL, ATEN_BY_ROW},
    {"negative", unary, &op_neg, ATEN_BY_ROW},
    {"absolute", unary, &op_abs, ATEN_BY_ROW},
    {"special_expit", unary, &op_sigmoid, ATEN_BY_ROW},
    {"special_erf", unary, &op_erf, ATEN_BY_ROW},
    {"asinh", inverse_sinh, NULL, ATEN_BY_ROW},
    {"acosh", inverse_cosh, NULL, ATEN_BY_ROW},
    {"frac", fraction, NULL, ATEN_BY_ROW},
    {"arccos", unary, &op_acos, ATEN_BY_ROW},
    {"arctan", unary, &op_atan, ATEN_BY_ROW},
    {"deg2rad", rescaled_unary, &(const rescaled){&op_identity, M_PI / 180, 1, 0}, ATEN_BY_ROW},
    {"rad2deg", rescaled_unary, &(const rescaled){&op_identity, 180 / M_PI, 1, 0}, ATEN_BY_ROW},
    {0},
};
