/* ATen's linear layers, matrix products and attention. */
#include "aten/patterns.h"
#include "aten/table.h"

aten_tensor emit_linear(aten_call *call, aten_tensor x, aten_tensor weight, aten_tensor bias,
                        bool transposed)
{
    if (!aten_needs_rank(call, x, 1, MAX_RANK) || !aten_needs_rank(call, weight, 2, 2))
        return x;
    const int64_t before = weight.shape.sizes[!transposed], after = weight.shape.sizes[transposed];
    const int source = transposed_source(call, weight);
    const bool adds_bias = bias.node != NO_NODE && shape_equal(&bias.shape, &(shape){1, {after}});
    shape result = x.shape;
    result.sizes[result.rank - 1] = after;
    x = emit_op(call, &op_linear, result,
                ATEN_INPUTS(x.node, source == NO_NODE ? weight.node : source,
                            adds_bias ? bias.node : NO_NODE),
                ATEN_SETTINGS({"in_features", (double)before}, {"out_features", (double)after},
                              {"transposed", transposed == (source == NO_NODE)}));
    return bias.node == NO_NODE || adds_bias ? x : emit_binary(call, &op_add, x, bias);
}

static shape product_shape(aten_call *call, shape a, shape b)
{
    shape result = {0};
    if (a.rank == 1 || b.rank == 1)
        return b.rank == 1 ? op_without(&a, a.rank - 1) : op_without(&b, b.rank - 2);
    a.sizes[a.rank - 1] = b.sizes[b.rank - 2] = 1;
    if (!shape_broadcast(&result, &a, &b))
        aten_refuse(call, "the batches of its matrices do not broadcast");
    return result;
}

/* An outer product stays in fp32, which the angles of rotary embeddings need. */
aten_tensor emit_matmul(aten_call *call, aten_tensor a, aten_tensor b)
{
    a = emit_values(call, a);
    b = emit_values(call, b);
    if (!aten_needs_rank(call, a, 1, MAX_RANK) || !aten_needs_rank(call, b, 1, MAX_RANK))
        return a;
    if (a.shape.rank > 1 && b.shape.rank > 1 && a.shape.sizes[a.shape.rank - 1] == 1)
        return emit_binary(call, &op_mul, a, b);
    aten_tensor mixed;
    if (find_attention(&mixed, call, a, b))
        return mixed;
    if (b.shape.rank == 2)
        return emit_linear(call, a, b, aten_none, true);
    return emit_op(call, &op_matmul, product_shape(call, a.shape, b.shape),
                   ATEN_INPUTS(a.node, b.node), NULL);
}

static void linear(aten_call *call)
{
    const aten_tensor x = emit_values(call, aten_input(call, "input"));
    aten_tensor weight = aten_input(call, "weight");
    if (weight.shape.rank == 1)
        weight = emit_unsqueeze(call, weight, 0);
    aten_return_reshaped(call, 0, emit_linear(call, x, weight, aten_optional(call, "bias"), false));
}

static void matmul(aten_call *call)
{
    aten_return(call,
                emit_matmul(call, aten_input(call, "self"), aten_input(call, aten_variant(call))));
}

/* beta * self + alpha * a b. With a beta of 0, even a NaN in self is ignored. */
static void add_product(aten_call *call)
{
    const char *const *names = aten_variant(call);
    const aten_tensor a = aten_input(call, names[0]), b = aten_input(call, names[1]);
    const double alpha = aten_number(call, "alpha", 1), beta = aten_number(call, "beta", 1);
    const aten_tensor addend =
        beta == 0 ? aten_none : emit_with(call, &op_mul, aten_input(call, "self"), beta);
    if (alpha == 1 && b.shape.rank == 2 && aten_is_floating(a.dtype)) {
        aten_return(call, emit_linear(call, a, b, addend, true));
        return;
    }
    const aten_tensor product = emit_with(call, &op_mul, emit_matmul(call, a, b), alpha);
    aten_return(call, beta == 0 ? product : emit_binary(call, &op_add, product, addend));
}

static void outer(aten_call *call)
{
    const aten_tensor column = emit_unsqueeze(call, aten_input(call, "self"), 1);
    aten_return(call, emit_binary(call, &op_mul, column, aten_input(call, "vec2")));
}

static void bilinear(aten_call *call)
{
    const aten_tensor weight = aten_input(call, "weight"), bias = aten_optional(call, "bias");
    const aten_tensor first = aten_input(call, "input1"), second = aten_input(call, "input2");
    if (!aten_needs_rank(call, weight, 3, 3) || !aten_needs_rank(call, first, 1, MAX_RANK - 1))
        return;
    const int64_t *sizes = weight.shape.sizes;
    const int last = first.shape.rank - 1;
    shape halfway = first.shape;
    halfway.sizes[last] = sizes[0];
    halfway.sizes[halfway.rank++] = sizes[1];
    const aten_tensor rows =
        emit_reshape(call, weight, (shape){2, {sizes[0] * sizes[1], sizes[2]}});
    aten_tensor y = emit_reshape(call, emit_linear(call, second, rows, aten_none, false), halfway);
    y = emit_binary(call, &op_mul, y, emit_unsqueeze(call, first, last));
    y = emit_reshape(call, emit_reduce(call, &op_sum, y, 2U << last), aten_result(call, 0).shape);
    aten_return(call, bias.node == NO_NODE ? y : emit_binary(call, &op_add, y, bias));
}

/* As [batch, heads, rows, columns], after it is broadcast over `batches`, all but its last three.
 */
static aten_tensor emit_four_dimensions(aten_call *call, aten_tensor x, shape result)
{
    while (x.shape.rank < 4 && !aten_failed(call))
        x = emit_unsqueeze(call, x, 0);
    if (result.rank <= 4 || aten_failed(call))
        return x;
    shape four = {4, {1}};
    for (int i = 0; i < result.rank - 3; i++)
        four.sizes[0] *= result.sizes[i];
    for (int i = 1; i < 4; i++)
        four.sizes[4 - i] = result.sizes[result.rank - i] = x.shape.sizes[x.shape.rank - i];
    return emit_reshape(call, emit_expand(call, x, result), four);
}

static void attention(aten_call *call)
{
    enum { QUERIES, KEYS, VALUES, MASK, BATCH = 0, HEADS, LENGTH, WIDTH };
    const shape result = aten_result(call, 0).shape;
    aten_tensor in[] = {aten_input(call, "query"), aten_input(call, "key"),
                        aten_input(call, "value"), aten_optional(call, "attn_mask")};
    const aten_tensor given_mask = in[MASK];
    const bool masked = given_mask.node != NO_NODE,
               boolean = masked && given_mask.dtype == CKPT_BOOL8;
    if (boolean)
        in[MASK] = emit_masked_fill(call, emit_full(call, (shape){0}, 0),
                                    emit_with(call, &op_eq, in[MASK], 0), -INFINITY);
    for (int i = QUERIES; i < MASK + masked; i++)
        in[i] = emit_four_dimensions(call, in[i], result);
    shape scores = in[QUERIES].shape;
    scores.sizes[BATCH] = result.rank == 4 ? result.sizes[BATCH] : scores.sizes[BATCH];
    shape mixed = scores;
    scores.sizes[WIDTH] = in[KEYS].shape.sizes[LENGTH];
    mixed.sizes[WIDTH] = in[VALUES].shape.sizes[WIDTH];
    for (int i = QUERIES; i < MASK + masked; i++) {
        shape whole = in[i].shape;
        whole.sizes[i == MASK ? WIDTH : BATCH] = scores.sizes[i == MASK ? WIDTH : BATCH];
        in[i] = emit_expand(call, in[i], whole);
    }
    const bool causal = aten_flag(call, "is_causal", false) ||
                        (boolean && mask_is_causal(call, given_mask, scores));
    const aten_setting *given =
        ATEN_SETTINGS({"is_causal", causal}, {"dropout_p", aten_number(call, "dropout_p", 0)},
                      {"enable_gqa", aten_flag(call, "enable_gqa", false)},
                      {aten_has(call, "scale") ? "scale" : NULL, aten_number(call, "scale", 1)});
    const int *inputs =
        ATEN_INPUTS(in[QUERIES].node, in[KEYS].node, in[VALUES].node, in[MASK].node);
    aten_return_reshaped(call, 0, emit_op(call, &op_attention, mixed, inputs, given));
}

/* As a matrix whose columns are the listed dimensions, in that order. */
static aten_tensor emit_matrix(aten_call *call, aten_tensor x, shape listed)
{
    shape order = {0}, matrix = {2, {1, 1}};
    unsigned summed = 0;
    for (int i = 0; i < listed.rank; i++)
        summed |= 1U << (listed.sizes[i] = aten_dimension(call, listed.sizes[i], x.shape.rank));
    for (int i = 0; i < x.shape.rank; i++) {
        matrix.sizes[summed >> i & 1] *= x.shape.sizes[i];
        if (!(summed >> i & 1))
            order.sizes[order.rank++] = i;
    }
    for (int i = 0; i < listed.rank && order.rank < MAX_RANK; i++)
        order.sizes[order.rank++] = listed.sizes[i];
    return emit_reshape(call, emit_permute(call, emit_values(call, x), order), matrix);
}

/* Without lists of dimensions it is torch.inner, over the last. */
static void tensordot(aten_call *call)
{
    const bool listed = aten_has(call, "dims_self");
    const shape last = {1, {-1}};
    const aten_tensor a =
        emit_matrix(call, aten_input(call, "self"), listed ? aten_ints(call, "dims_self") : last);
    const aten_tensor b =
        emit_matrix(call, aten_input(call, "other"), listed ? aten_ints(call, "dims_other") : last);
    aten_return_reshaped(call, 0, emit_linear(call, a, b, aten_none, false));
}

const aten_op aten_products[] = {
    {"linear", linear, NULL, ATEN_BY_ROW},
    {"matmul", matmul, "other"},
    {"mm", matmul, "mat2"},
    {"bmm", matmul, "mat2"},
    {"mv", matmul, "vec"},
    {"dot", matmul, "tensor"},
    {"addmm", add_product, (const char *const[]){"mat1", "mat2"}},
    {"baddbmm", add_product, (const char *const[]){"batch1", "batch2"}},
    {"outer", outer},
    {"bilinear", bilinear},
    {"einsum", aten_einsum},
    {"scaled_dot_product_attention", attention},
    {"tensordot", tensordot},
    {"inner", tensordot},
    {"vdot", matmul, "other"},
    {"linalg_matmul", matmul, "other"},
    {"addmv", add_product, (const char *const[]){"mat", "vec"}},
    {0},
};
