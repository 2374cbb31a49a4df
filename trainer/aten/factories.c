/* ATen's ops that make a tensor from numbers or at random, and dropout. */
#include "aten/table.h"

#include <string.h>

static void return_filled(aten_call *call, double value)
{
    const aten_tensor result = aten_result(call, 0);
    if (!aten_is_floating(result.dtype))
        value = result.dtype == CKPT_BOOL8 ? value != 0 : trunc(value);
    aten_return(call, emit_full(call, result.shape, value));
}

static void zeros(aten_call *call)
{
    return_filled(call, 0);
}

static void ones(aten_call *call)
{
    return_filled(call, 1);
}

/* The argument that the variant names, converted and broadcast to the result. */
static void full(aten_call *call)
{
    const char *name = aten_variant(call);
    if (!aten_is_tensor(call, name)) {
        return_filled(call, aten_number(call, name, 0));
        return;
    }
    const aten_tensor result = aten_result(call, 0);
    aten_tensor x = emit_cast(call, aten_input(call, name), result.dtype);
    while (x.shape.rank > result.shape.rank && !aten_failed(call))
        x = emit_reshape(call, x, op_without(&x.shape, 0));
    aten_return_expanded(call, x);
}

static void return_range(aten_call *call, double start, double step)
{
    aten_tensor range = emit_count_along(call, aten_result(call, 0).shape, 0);
    if (start != 0 || step != 1)
        range = emit_affine(call, range, step, start);
    if (!aten_is_floating(aten_result(call, 0).dtype) &&
        (start != trunc(start) || step != trunc(step)))
        aten_refuse(call, "whole numbers from fractional steps are not supported");
    aten_return(call, range);
}

static void arange(aten_call *call)
{
    return_range(call, aten_number(call, "start", 0), aten_number(call, "step", 1));
}

static void linspace(aten_call *call)
{
    const double start = aten_number(call, "start", 0), gaps = aten_number(call, "steps", 1) - 1;
    return_range(call, start, gaps > 0 ? (aten_number(call, "end", 0) - start) / gaps : 0);
}

static void eye(aten_call *call)
{
    const shape of = aten_result(call, 0).shape;
    const aten_tensor row = emit_count_along(call, of, 0);
    aten_return(call, emit_binary(call, &op_eq, row, emit_count_along(call, of, 1)));
}

static void one_hot(aten_call *call)
{
    const shape of = aten_result(call, 0).shape;
    const aten_tensor x = aten_input(call, "self"), labels = emit_unsqueeze(call, x, x.shape.rank);
    if (!aten_failed(call))
        aten_return(call,
                    emit_binary(call, &op_eq, labels, emit_count_along(call, of, x.shape.rank)));
}

static aten_tensor emit_noise(aten_call *call, const op *type)
{
    if (aten_has(call, "generator"))
        aten_refuse(call, "a generator of its own is not supported");
    return emit_unary(call, type, emit_full(call, aten_result(call, 0).shape, 0));
}

static void uniform(aten_call *call)
{
    const double from = aten_number(call, "from", 0), to = aten_number(call, "to", 1);
    aten_return(call, emit_affine(call, emit_noise(call, &op_rand), to - from, from));
}

static void normal(aten_call *call)
{
    aten_tensor x = emit_noise(call, &op_randn);
    if (aten_has(call, "std"))
        x = emit_binary(call, &op_mul, x, aten_operand(call, "std"));
    if (aten_has(call, "mean"))
        x = emit_binary(call, &op_add, x, aten_operand(call, "mean"));
    /* In PyTorch the draw has no gradient for its mean or deviation. */
    aten_return(call, emit_unary(call, &op_detach, x));
}

static void randint(aten_call *call)
{
    const double low = aten_number(call, "low", 0), count = aten_number(call, "high", 1) - low;
    if (count > 0x1p23)
        aten_refuse(call, "a range of over 2^23 numbers is not supported");
    const aten_tensor drawn = emit_with(call, &op_mul, emit_noise(call, &op_rand), count);
    aten_return(call, emit_with(call, &op_add, emit_unary(call, &op_floor, drawn), low));
}

static void bernoulli(aten_call *call)
{
    const aten_tensor drawn = emit_noise(call, &op_rand);
    const char *chances = strcmp(aten_overload(call), "default") == 0 ? "self" : "p";
    if (aten_is_tensor(call, chances))
        aten_return(call, emit_binary(call, &op_lt, drawn, aten_input(call, chances)));
    else
        aten_return(call, emit_with(call, &op_lt, drawn, aten_number(call, "p", 0.5)));
}

/* The in-place forms call their input `self`. */
static aten_tensor dropout_input(aten_call *call)
{
    return aten_input(call, aten_has(call, "self") ? "self" : "input");
}

static double dropout_chance(aten_call *call)
{
    return aten_flag(call, "train", true) ? aten_number(call, "p", 0) : 0;
}

static void dropout(aten_call *call)
{
    aten_return(call, emit_dropout(call, dropout_input(call), dropout_chance(call)));
}

static void channel_dropout(aten_call *call)
{
    aten_tensor x = dropout_input(call);
    const shape channels = {x.shape.rank, {x.shape.sizes[0], x.shape.sizes[1], 1, 1, 1, 1, 1, 1}};
    const double chance = dropout_chance(call);
    if (chance != 0)
        x = emit_binary(call, &op_mul, x, emit_dropout(call, emit_full(call, channels, 1), chance));
    aten_return(call, x);
}

static void randperm(aten_call *call)
{
    aten_return(call, emit_order(call, emit_noise(call, &op_rand), 0, false));
}

static void exponential_noise(aten_call *call)
{
    const aten_tensor logs =
        emit_unary(call, &op_log1p, emit_unary(call, &op_neg, emit_noise(call, &op_rand)));
    aten_return(call, emit_with(call, &op_div, logs, -aten_number(call, "lambd", 1)));
}

const aten_op aten_factories[] = {
    {"zeros", zeros},
    {"zeros_like", zeros, NULL, ATEN_BY_ROW},
    {"new_zeros", zeros},
    {"zero", zeros},
    {"empty", zeros},
    {"empty_like", zeros},
    {"new_empty", zeros},
    {"ones", ones},
    {"ones_like", ones, NULL, ATEN_BY_ROW},
    {"new_ones", ones},
    {"full", full, "fill_value"},
    {"full_like", full, "fill_value"},
    {"new_full", full, "fill_value"},
    {"scalar_tensor", full, "s"},
    {"fill", full, "value"},
    {"copy", full, "src"},
    {"arange", arange},
    {"linspace", linspace},
    {"eye", eye},
    {"one_hot", one_hot, NULL, ATEN_BY_ROW},
    {"rand", uniform},
    {"rand_like", uniform},
    {"uniform", uniform},
    {"randn", normal},
    {"randn_like", normal},
    {"normal", normal},
    {"randint", randint},
    {"randint_like", randint},
    {"bernoulli", bernoulli},
    {"dropout", dropout, NULL, ATEN_BY_ROW},
    {"native_dropout", dropout},
    {"feature_dropout", channel_dropout},
    {"randperm", randperm},
    {"exponential", exponential_noise},
    {0},
};
