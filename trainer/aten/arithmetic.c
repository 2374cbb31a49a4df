/* ATen's arithmetic, comparisons and logic. Booleans are 0 and 1. */
#include "aten/patterns.h"
#include "aten/table.h"

#include <float.h>
#include <string.h>

static aten_tensor emit_with_argument(aten_call *call, const op *type, aten_tensor a,
                                      const char *name)
{
    return aten_is_tensor(call, name) ? emit_binary(call, type, a, aten_input(call, name))
                                      : emit_with(call, type, a, aten_number(call, name, 0));
}

static void binary(aten_call *call)
{
    aten_return(call,
                emit_with_argument(call, aten_variant(call), aten_operand(call, "self"), "other"));
}

static void add_or_sub(aten_call *call)
{
    const op *type = aten_result(call, 0).dtype == CKPT_BOOL8 ? &op_maximum : aten_variant(call);
    const aten_tensor a = aten_operand(call, "self");
    const double alpha = aten_number(call, "alpha", 1);
    if (aten_is_tensor(call, "other"))
        aten_return(call, emit_binary(call, type, a,
                                      emit_with(call, &op_mul, aten_input(call, "other"), alpha)));
    else
        aten_return(call, emit_with(call, type, a, aten_number(call, "other", 0) * alpha));
}

static void rsub(aten_call *call)
{
    const aten_tensor less =
        emit_with(call, &op_mul, aten_input(call, "self"), -aten_number(call, "alpha", 1));
    aten_return(call, emit_with_argument(call, &op_add, less, "other"));
}

static void mul(aten_call *call)
{
    if (aten_is_tensor(call, "other")) {
        const aten_tensor a = aten_operand(call, "self");
        aten_return(call, emit_product(call, a, aten_input(call, "other")));
    } else {
        aten_return(call, emit_with(call, &op_mul, aten_operand(call, "self"),
                                    aten_number(call, "other", 1)));
    }
}

static void divide(aten_call *call)
{
    const char *rounding = aten_text(call, "rounding_mode", "");
    const aten_tensor a = aten_operand(call, "self");
    if (strcmp(rounding, "floor") == 0)
        aten_return(call, emit_with_argument(call, &op_floor_divide, a, "other"));
    else if (*rounding)
        aten_return(call,
                    emit_unary(call, &op_trunc, emit_with_argument(call, &op_div, a, "other")));
    else if (aten_is_tensor(call, "other"))
        aten_return(call, emit_with_argument(call, &op_div, a, "other"));
    else
        aten_return(call, emit_quotient(call, a, aten_number(call, "other", 1)));
}

/* The remainder with the dividend's sign. */
static void fmod_of(aten_call *call)
{
    const aten_tensor a = aten_input(call, "self"), size = emit_unary(call, &op_abs, a);
    const aten_tensor divisor = emit_unary(call, &op_abs, aten_operand(call, "other"));
    const aten_tensor rest = emit_binary(call, &op_remainder, size, divisor);
    aten_return(call, emit_binary(call, &op_mul, rest, emit_unary(call, &op_sign, a)));
}

static void power(aten_call *call)
{
    const aten_tensor base = aten_operand(call, "self");
    if (aten_is_tensor(call, "exponent"))
        aten_return(call, emit_binary(call, &op_power, base, aten_input(call, "exponent")));
    else
        aten_return(call, emit_unary_with(call, &op_pow, base, "exponent",
                                          aten_number(call, "exponent", 1)));
}

static void fixed_power(aten_call *call)
{
    aten_return(call, emit_unary_with(call, &op_pow, aten_input(call, "self"), "exponent",
                                      *(const double *)aten_variant(call)));
}

static void reciprocal(aten_call *call)
{
    aten_return(
        call, emit_binary(call, &op_div, emit_full(call, (shape){0}, 1), aten_input(call, "self")));
}

/* self + value * (tensor1 op tensor2). */
static void add_combined(aten_call *call)
{
    aten_tensor term =
        emit_with(call, &op_mul, aten_input(call, "tensor1"), aten_number(call, "value", 1));
    term = emit_binary(call, aten_variant(call), term, aten_input(call, "tensor2"));
    aten_return(call, emit_binary(call, &op_add, aten_input(call, "self"), term));
}

static void lerp(aten_call *call)
{
    const aten_tensor start = aten_input(call, "self");
    const aten_tensor way = emit_binary(call, &op_sub, aten_input(call, "end"), start);
    aten_return(
        call, emit_binary(call, &op_add, start, emit_with_argument(call, &op_mul, way, "weight")));
}

/* On a bound, the input has the whole gradient, which torch.maximum would halve. */
static void clamp(aten_call *call)
{
    static const char *const names[] = {"min", "max"};
    aten_tensor x = aten_input(call, "self");
    if (!aten_is_tensor(call, "min") && !aten_is_tensor(call, "max")) {
        aten_return(call, emit_op(call, &op_clamp, x.shape, ATEN_INPUTS(emit_values(call, x).node),
                                  ATEN_SETTINGS({"min", aten_number(call, "min", -INFINITY)},
                                                {"max", aten_number(call, "max", INFINITY)})));
        return;
    }
    for (int i = 0; i < 2; i++) {
        if (!aten_has(call, names[i]))
            continue;
        const aten_tensor bound = aten_input(call, names[i]);
        x = emit_where(call, emit_binary(call, i ? &op_gt : &op_lt, x, bound), bound, x);
    }
    aten_return(call, x);
}

static aten_tensor emit_truth(aten_call *call, const char *name)
{
    return emit_cast(call, aten_operand(call, name), CKPT_BOOL8);
}

static void logic(aten_call *call)
{
    if (aten_result(call, 0).dtype != CKPT_BOOL8)
        aten_refuse(call, "only booleans are supported, not the bits of %s",
                    ckpt_dtype_name(aten_result(call, 0).dtype));
    const aten_tensor a = emit_truth(call, "self");
    const op *type = aten_variant(call);
    aten_return(call, type ? emit_binary(call, type, a, emit_truth(call, "other"))
                           : emit_with(call, &op_eq, a, 0));
}

static void is_nan(aten_call *call)
{
    const aten_tensor x = aten_input(call, "self");
    aten_return(call, emit_binary(call, &op_ne, x, x));
}

static void compare_with_infinity(aten_call *call)
{
    aten_return(call, emit_with(call, aten_variant(call),
                                emit_unary(call, &op_abs, aten_input(call, "self")), INFINITY));
}

static void nan_to_num(aten_call *call)
{
    const aten_tensor x = aten_input(call, "self");
    aten_tensor y =
        emit_masked_fill(call, x, emit_binary(call, &op_ne, x, x), aten_number(call, "nan", 0));
    y = emit_masked_fill(call, y, emit_with(call, &op_eq, x, INFINITY),
                         aten_number(call, "posinf", FLT_MAX));
    aten_return(call, emit_masked_fill(call, y, emit_with(call, &op_eq, x, -INFINITY),
                                       aten_number(call, "neginf", -FLT_MAX)));
}

static void where(aten_call *call)
{
    if (!aten_has(call, "self"))
        aten_refuse(call, "the size of its result depends on the data");
    const aten_tensor mask = aten_input(call, "condition"), chosen = aten_operand(call, "self");
    aten_return(call, emit_where(call, mask, chosen, aten_operand(call, "other")));
}

static void masked_fill(aten_call *call)
{
    const aten_tensor x = aten_input(call, "self"), mask = aten_input(call, "mask");
    if (aten_is_tensor(call, "value") || x.dtype == CKPT_BOOL8)
        aten_return(
            call, emit_where(call, mask, emit_cast(call, aten_operand(call, "value"), x.dtype), x));
    else if (aten_is_floating(x.dtype))
        aten_return(call, emit_masked_fill(call, x, mask, aten_number(call, "value", 0)));
    else
        aten_return(call, emit_masked_fill(call, x, mask, trunc(aten_number(call, "value", 0))));
}

static void triangle(aten_call *call)
{
    const bool lower = aten_variant(call) == &op_le;
    const aten_tensor x = aten_input(call, "self");
    if (!aten_needs_rank(call, x, 2, MAX_RANK))
        return;
    aten_tensor edge = emit_count_along(call, x.shape, x.shape.rank - 2);
    edge = emit_with(call, &op_add, edge, aten_number(call, "diagonal", 0));
    const aten_tensor column = emit_count_along(call, x.shape, x.shape.rank - 1);
    if (x.dtype == CKPT_BOOL8)
        aten_return(call, emit_binary(call, &op_minimum, x,
                                      emit_binary(call, aten_variant(call), column, edge)));
    else
        aten_return(
            call,
            emit_masked_fill(call, x, emit_binary(call, lower ? &op_gt : &op_lt, column, edge), 0));
}

static void xlogy(aten_call *call)
{
    const aten_tensor x = aten_operand(call, "self"), y = aten_operand(call, "other");
    const aten_tensor both_zero = emit_binary(call, &op_minimum, emit_with(call, &op_eq, x, 0),
                                              emit_with(call, &op_le, y, 0));
    aten_return(call,
                emit_binary(call, &op_mul, x,
                            emit_unary(call, &op_log, emit_masked_fill(call, y, both_zero, 1))));
}

static void logaddexp(aten_call *call)
{
    const aten_tensor a = aten_input(call, "self"), b = aten_input(call, "other");
    const aten_tensor top = emit_binary(call, &op_maximum, a, b);
    aten_tensor gap = emit_binary(call, &op_sub, emit_binary(call, &op_minimum, a, b), top);
    gap =
        emit_masked_fill(call, gap, emit_binary(call, &op_ne, gap, gap), 0); /* of two infinities */
    aten_return(call, emit_binary(call, &op_add, top, emit_unary(call, &op_softplus, gap)));
}

/* The number of boundaries below each element. */
static void bucketize(aten_call *call)
{
    const aten_tensor x = aten_operand(call, "self");
    const aten_tensor below =
        emit_binary(call, aten_flag(call, "right", false) ? &op_le : &op_lt,
                    aten_input(call, "boundaries"), emit_unsqueeze(call, x, x.shape.rank));
    aten_return_reshaped(call, 0, emit_reduce(call, &op_sum, below, 1U << x.shape.rank));
}

static void hypotenuse(aten_call *call)
{
    const aten_tensor a = aten_input(call, "self"), b = aten_input(call, "other");
    const aten_tensor square = emit_binary(call, &op_mul, a, a);
    aten_return(call,
                emit_unary(call, &op_sqrt,
                           emit_binary(call, &op_add, square, emit_binary(call, &op_mul, b, b))));
}

/* Divides by the larger coordinate, so that neither the slope nor its gradient overflows. */
static void angle(aten_call *call)
{
    const aten_tensor y = aten_input(call, "self"), x = aten_input(call, "other");
    const aten_tensor height = emit_unary(call, &op_abs, y);
    const aten_tensor steep = emit_binary(call, &op_gt, height, emit_unary(call, &op_abs, x));
    aten_tensor run = emit_where(call, steep, y, x);
    run = emit_masked_fill(call, run, emit_with(call, &op_eq, run, 0), 1);
    const aten_tensor rise = emit_where(call, steep, emit_unary(call, &op_neg, x), y);
    const aten_tensor tilt = emit_unary(call, &op_atan, emit_binary(call, &op_div, rise, run));
    aten_tensor axis = emit_masked_fill(call, emit_with(call, &op_lt, x, 0), steep, 0.5);
    /* The inverse shows the sign of a zero. */
    const aten_tensor inverse = emit_binary(call, &op_div, emit_full(call, (shape){0}, 1), y);
    const aten_tensor below = emit_with(call, &op_lt, emit_binary(call, &op_add, y, inverse), 0);
    axis = emit_binary(call, &op_mul, axis, emit_affine(call, below, -2 * M_PI, M_PI));
    aten_return(call, emit_binary(call, &op_add, axis, tilt));
}

const aten_op aten_arithmetic[] = {
    {"add", add_or_sub, &op_add, ATEN_BY_ROW},
    {"sub", add_or_sub, &op_sub, ATEN_BY_ROW},
    {"subtract", add_or_sub, &op_sub, ATEN_BY_ROW},
    {"rsub", rsub, NULL, ATEN_BY_ROW},
    {"mul", mul, NULL, ATEN_BY_ROW},
    {"multiply", mul, NULL, ATEN_BY_ROW},
    {"div", divide, NULL, ATEN_BY_ROW},
    {"divide", divide, NULL, ATEN_BY_ROW},
    {"true_divide", divide, NULL, ATEN_BY_ROW},
    {"floor_divide", binary, &op_floor_divide, ATEN_BY_ROW},
    {"remainder", binary, &op_remainder, ATEN_BY_ROW},
    {"fmod", fmod_of, NULL, ATEN_BY_ROW},
    {"maximum", binary, &op_maximum, ATEN_BY_ROW},
    {"minimum", binary, &op_minimum, ATEN_BY_ROW},
    {"pow", power, NULL, ATEN_BY_ROW},
    {"square", fixed_power, &(const double){2}, ATEN_BY_ROW},
    {"reciprocal", reciprocal, NULL, ATEN_BY_ROW},
    {"addcmul", add_combined, &op_mul, ATEN_BY_ROW},
    {"addcdiv", add_combined, &op_div, ATEN_BY_ROW},
    {"lerp", lerp, NULL, ATEN_BY_ROW},
    {"clamp", clamp, NULL, ATEN_BY_ROW},
    {"clip", clamp, NULL, ATEN_BY_ROW},
    {"clamp_min", clamp, NULL, ATEN_BY_ROW},
    {"clamp_max", clamp, NULL, ATEN_BY_ROW},
    {"eq", binary, &op_eq, ATEN_BY_ROW},
    {"ne", binary, &op_ne, ATEN_BY_ROW},
    {"lt", binary, &op_lt, ATEN_BY_ROW},
    {"le", binary, &op_le, ATEN_BY_ROW},
    {"gt", binary, &op_gt, ATEN_BY_ROW},
    {"ge", binary, &op_ge, ATEN_BY_ROW},
    {"less", binary, &op_lt, ATEN_BY_ROW},
    {"greater", binary, &op_gt, ATEN_BY_ROW},
    {"__and__", logic, &op_minimum, ATEN_BY_ROW},
    {"bitwise_and", logic, &op_minimum, ATEN_BY_ROW},
    {"logical_and", logic, &op_minimum, ATEN_BY_ROW},
    {"__or__", logic, &op_maximum, ATEN_BY_ROW},
    {"bitwise_or", logic, &op_maximum, ATEN_BY_ROW},
    {"logical_or", logic, &op_maximum, ATEN_BY_ROW},
    {"__xor__", logic, &op_ne, ATEN_BY_ROW},
    {"bitwise_xor", logic, &op_ne, ATEN_BY_ROW},
    {"logical_xor", logic, &op_ne, ATEN_BY_ROW},
    {"bitwise_not", logic, NULL, ATEN_BY_ROW},
    {"logical_not", logic, NULL, ATEN_BY_ROW},
    {"isnan", is_nan, NULL, ATEN_BY_ROW},
    {"isinf", compare_with_infinity, &op_eq, ATEN_BY_ROW},
    {"isfinite", compare_with_infinity, &op_lt, ATEN_BY_ROW},
    {"nan_to_num", nan_to_num, NULL, ATEN_BY_ROW},
    {"where", where, NULL, ATEN_BY_ROW},
    {"masked_fill", masked_fill, NULL, ATEN_BY_ROW},
    {"tril", triangle, &op_le},
    {"triu", triangle, &op_ge},
    {"xlogy", xlogy, NULL, ATEN_BY_ROW},
    {"logaddexp", logaddexp, NULL, ATEN_BY_ROW},
    {"bucketize", bucketize},
    {"less_equal", binary, &op_le, ATEN_BY_ROW},
    {"greater_equal", binary, &op_ge, ATEN_BY_ROW},
    {"not_equal", binary, &op_ne, ATEN_BY_ROW},
    {"hypot", hypotenuse, NULL, ATEN_BY_ROW},
    {"atan2", angle, NULL, ATEN_BY_ROW},
    {"arctan2", angle, NULL, ATEN_BY_ROW},
    {0},
};
