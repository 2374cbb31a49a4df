/* ATen's normalisation layers. */
#include "aten/table.h"

#include <float.h>

/* An optional weight, bias or statistic, which must have this shape. */
static int own_tensor(aten_call *call, const char *name, shape of)
{
    const aten_tensor x = aten_optional(call, name);
    return x.node == NO_NODE ? NO_NODE : emit_reshape(call, emit_values(call, x), of).node;
}

static void row_norm(aten_call *call)
{
    const op *type = aten_variant(call);
    const aten_tensor x = aten_input(call, "input");
    const shape row = aten_ints(call, "normalized_shape");
    const int weight = own_tensor(call, "weight", row), bias = own_tensor(call, "bias", row);
    const double eps = aten_number(call, "eps", type == &op_rms_norm ? FLT_EPSILON : 1e-5);
    aten_return(call, emit_op(call, type, x.shape,
                              ATEN_INPUTS(x.node, weight, type == &op_rms_norm ? ATEN_END : bias),
                              ATEN_SETTINGS({"normalized_shape", .list = &row}, {"eps", eps})));
}

static void return_group_norm(aten_call *call, aten_tensor x, double groups)
{
    const shape channels = {1, {x.shape.sizes[1]}};
    const int weight = own_tensor(call, "weight", channels),
              bias = own_tensor(call, "bias", channels);
    aten_return(call, emit_op(call, &op_group_norm, x.shape, ATEN_INPUTS(x.node, weight, bias),
                              ATEN_SETTINGS({"num_channels", (double)channels.sizes[0]},
                                            {"num_groups", groups},
                                            {"eps", aten_number(call, "eps", 1e-5)})));
}

static void group_norm(aten_call *call)
{
    return_group_norm(call, aten_input(call, "input"), aten_number(call, aten_variant(call), 1));
}

static void instance_norm(aten_call *call)
{
    if (aten_has(call, "running_mean") || !aten_flag(call, "use_input_stats", true))
        aten_refuse(call, "track_running_stats is not supported");
    const aten_tensor x = aten_input(call, "input");
    return_group_norm(call, x, (double)x.shape.sizes[1]);
}

/* The kernel changes these in place. */
static int running_statistic(aten_call *call, const char *name, shape of, bool changes)
{
    const int index = own_tensor(call, name, of);
    if (aten_failed(call) || index == NO_NODE)
        return NO_NODE;
    const node_kind kind = aten_graph(call)->nodes[graph_resolve(aten_graph(call), index)].kind;
    if (kind != NODE_BUFFER && (changes || kind != NODE_CONSTANT))
        aten_refuse(call, "%s must be a buffer of the state dict", name);
    return index;
}

static void batch_norm(aten_call *call)
{
    const aten_tensor x = aten_input(call, "input");
    const shape channels = {1, {x.shape.sizes[1]}};
    const bool learns = aten_flag(call, "training", false);
    const int weight = own_tensor(call, "weight", channels),
              bias = own_tensor(call, "bias", channels);
    const int mean = running_statistic(call, "running_mean", channels, learns);
    const int variance = running_statistic(call, "running_var", channels, learns);
    if ((mean == NO_NODE) != (variance == NO_NODE))
        aten_refuse(call, "needs both running statistics or neither");
    aten_return(call, emit_op(call, &op_batch_norm, x.shape,
                              ATEN_INPUTS(x.node, weight, bias, mean, variance, NO_NODE),
                              ATEN_SETTINGS({"num_features", (double)channels.sizes[0]},
                                            {"eps", aten_number(call, "eps", 1e-5)},
                                            {"momentum", aten_number(call, "momentum", 0.1)},
                                            {"track_running_stats", mean != NO_NODE},
                                            {"training", learns})));
}

/* g v / |v|, with the norm taken over every dimension but one, or all of them for -1. */
static void weight_norm(aten_call *call)
{
    const aten_tensor v = aten_input(call, "v");
    const unsigned kept =
        aten_int(call, "dim", 0) == -1 ? 0 : 1U << aten_dimension_of(call, v, "dim", 0);
    const aten_tensor length = emit_norm(call, v, 2, ~kept);
    aten_return(call, emit_binary(call, &op_mul, v,
                                  emit_binary(call, &op_div, aten_input(call, "g"), length)));
}

const aten_op aten_norms[] = {
    {"layer_norm", row_norm, &op_layer_norm, ATEN_BY_ROW},
    {"native_layer_norm", row_norm, &op_layer_norm},
    {"rms_norm", row_norm, &op_rms_norm},
    {"group_norm", group_norm, "num_groups"},
    {"native_group_norm", group_norm, "group"},
    {"instance_norm", instance_norm},
    {"batch_norm", batch_norm},
    {"_native_batch_norm_legit_no_training", batch_norm},
    {"_weight_norm", weight_norm},
    {0},
};
