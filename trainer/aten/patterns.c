/* The spelled-out forms of GELU, SiLU, RMS norm, stochastic depth, attention and causal masks. */
#include "aten/patterns.h"

enum { MAX_LOOK_BACK = 12 };

/* The node if that op made it. Each look-up passes NO_NODE on, so that they can be chained. */
static const node *made_by(const aten_call *call, int index, const op *type)
{
    const node *at = index < 0 || aten_failed(call) ? NULL : &aten_graph(call)->nodes[index];
    return at && at->kind == NODE_OP && at->op == type ? at : NULL;
}

static const setting_value *setting_of(const node *at, const char *key)
{
    return &at->settings.at[setting_find(at->op->settings, key)];
}

static int input_of(const aten_call *call, int index, const op *type)
{
    const node *at = made_by(call, index, type);
    return at ? at->inputs[0] : NO_NODE;
}

/* The input of an op whose first setting is `number`, as nearly as fp32 can tell. */
static int input_with(const aten_call *call, int index, const op *type, double number)
{
    const node *at = made_by(call, index, type);
    return at && fabs(at->settings.at[0].value - number) <= 1e-7 * fabs(number) ? at->inputs[0]
                                                                                : NO_NODE;
}

/* The other input of a commutative op on `known`. */
static int partner_of(const aten_call *call, int index, const op *type, int known)
{
    const node *at = made_by(call, index, type);
    if (!at || at->input_count < 2 || known == NO_NODE)
        return NO_NODE;
    return at->inputs[0] == known   ? at->inputs[1]
           : at->inputs[1] == known ? at->inputs[0]
                                    : NO_NODE;
}

/* GELU's `approximate`, if `gate` is 1 + erf(x / √2) or its approximation by tanh. */
static const char *gelu_form(const aten_call *call, int gate, int x)
{
    const int curve = input_with(call, gate, &op_add, 1);
    if (x == NO_NODE)
        return NULL;
    if (input_with(call, input_of(call, curve, &op_erf), &op_div, M_SQRT2) == x)
        return "none";
    const int sum = input_with(call, input_of(call, curve, &op_tanh), &op_mul, sqrt(M_2_PI));
    const int cube = input_with(call, partner_of(call, sum, &op_add, x), &op_mul, 0.044715);
    return input_with(call, cube, &op_pow, 3) == x ? "tanh" : NULL;
}

static aten_tensor emit_rms_norm(aten_call *call, int x, shape of, int weight, double eps)
{
    const shape row = {1, {of.sizes[of.rank - 1]}};
    return emit_op(call, &op_rms_norm, of, ATEN_INPUTS(x, weight),
                   ATEN_SETTINGS({"normalized_shape", .list = &row}, {"eps", eps}));
}

/* The epsilon, if `factor` is rsqrt(mean(x², -1) + eps); else a negative number. */
static double rms_epsilon(const aten_call *call, int factor, aten_tensor x)
{
    const node *sum = made_by(call, input_of(call, factor, &op_rsqrt), &op_add);
    const node *mean =
        sum && sum->input_count == 1 ? made_by(call, sum->inputs[0], &op_mean) : NULL;
    const setting_value *over = mean ? setting_of(mean, "dim") : NULL;
    if (!over || over->value != 1 || over->items[0] != x.shape.rank - 1 ||
        input_with(call, mean->inputs[0], &op_pow, 2) != x.node)
        return -1;
    return setting_of(sum, "other")->value;
}

static bool find_layer(aten_tensor *out, aten_call *call, aten_tensor a, aten_tensor b)
{
    const int halved = input_with(call, a.node, &op_mul, 0.5);
    const char *form = gelu_form(call, b.node, halved);
    const double eps = rms_epsilon(call, b.node, a);
    const node *norm = made_by(call, a.node, &op_rms_norm);
    if (form)
        *out = emit_op(call, &op_gelu, a.shape, ATEN_INPUTS(halved),
                       ATEN_SETTINGS({"approximate", .word = form}));
    else if (a.node != NO_NODE && input_of(call, b.node, &op_sigmoid) == a.node)
        *out = emit_unary(call, &op_silu, a);
    else if (eps >= 0)
        *out = emit_rms_norm(call, a.node, a.shape, NO_NODE, eps);
    else if (norm && (norm->input_count < 2 || norm->inputs[1] == NO_NODE) && b.shape.rank == 1 &&
             setting_of(norm, "normalized_shape")->value == 1 &&
             setting_of(norm, "normalized_shape")->items[0] == b.shape.sizes[0])
        *out =
            emit_rms_norm(call, norm->inputs[0], a.shape, b.node, setting_of(norm, "eps")->value);
    else
        return false;
    return true;
}

aten_tensor emit_product(aten_call *call, aten_tensor a, aten_tensor b)
{
    aten_tensor layer;
    a = emit_values(call, a);
    b = emit_values(call, b);
    if (find_layer(&layer, call, a, b) || find_layer(&layer, call, b, a))
        return layer;
    return emit_binary(call, &op_mul, a, b);
}

aten_tensor emit_quotient(aten_call *call, aten_tensor x, double number)
{
    if (number > 0 && number <= 1 &&
        made_by(call, input_with(call, x.node, &op_lt, number), &op_rand))
        return emit_dropout(call, emit_full(call, x.shape, 1), 1 - number);
    return emit_with(call, &op_div, x, number);
}

/* Whether a node counts 0, 1, 2... to `count`, along the last dimension or the one before it. */
static bool counts_along(const aten_call *call, int index, int64_t count, bool last)
{
    shape seen = {0};
    for (int steps = 0; steps < MAX_LOOK_BACK; steps++) {
        const node *view = made_by(call, index, &op_reshape),
                   *cast = made_by(call, index, &op_float);
        if (view && !seen.rank)
            seen = op_shape(setting_of(view, "shape"));
        index = view ? view->inputs[0] : cast ? cast->inputs[0] : index;
    }
    const node *range = made_by(call, index, &op_arange);
    if (!range || setting_of(range, "end")->value != (double)count)
        return false;
    return last ? !seen.rank || seen.sizes[seen.rank - 1] == count
                : seen.rank > 1 && seen.sizes[seen.rank - 2] == count;
}

/* Looks through expansions and conjunctions for key <= query. */
static bool hides_later_keys(const aten_call *call, int index, const shape *scores, int depth)
{
    const node *order = made_by(call, index, &op_le), *both = made_by(call, index, &op_minimum);
    if (index == NO_NODE || depth > MAX_LOOK_BACK)
        return false;
    if (order)
        return order->input_count == 2 &&
               counts_along(call, order->inputs[0], scores->sizes[3], true) &&
               counts_along(call, order->inputs[1], scores->sizes[2], false);
    if (both)
        return hides_later_keys(call, both->inputs[0], scores, depth + 1) ||
               (both->input_count == 2 &&
                hides_later_keys(call, both->inputs[1], scores, depth + 1));
    const op *passing = made_by(call, index, &op_expand) ? &op_expand : &op_float;
    return hides_later_keys(call, input_of(call, index, passing), scores, depth + 1);
}

bool mask_is_causal(const aten_call *call, aten_tensor mask, shape scores)
{
    return hides_later_keys(call, mask.node, &scores, 0);
}

int transposed_source(const aten_call *call, aten_tensor matrix)
{
    return matrix.shape.rank == 2 ? input_of(call, matrix.node, &op_permute) : NO_NODE;
}

/* Moves back past an op that has a number as its first setting and no second input. */
static double skip_number(const aten_call *call, int *index, const op *type, double otherwise)
{
    const node *at = made_by(call, *index, type);
    if (!at || at->input_count != 1)
        return otherwise;
    *index = at->inputs[0];
    return at->settings.at[0].value;
}

/* A mask that is added is left alone: where it hides a whole row with a finite number, a softmax
 * gives that row equal chances, and the fused kernel's gradient would differ. */
bool find_attention(aten_tensor *out, aten_call *call, aten_tensor chances, aten_tensor values)
{
    int at = chances.node;
    const double dropped = skip_number(call, &at, &op_dropout, 0);
    if (chances.shape.rank != 4 || values.shape.rank != 4 ||
        skip_number(call, &at, &op_softmax, 0) != 3)
        return false;
    const node *fill = made_by(call, at, &op_masked_fill);
    const int hidden =
        fill && setting_of(fill, "value")->value == -INFINITY ? fill->inputs[1] : NO_NODE;
    at = hidden == NO_NODE ? at : fill->inputs[0];
    double scale = skip_number(call, &at, &op_mul, 1);
    scale /= skip_number(call, &at, &op_div, 1);
    const node *product = made_by(call, at, &op_matmul);
    if (!product)
        return false;
    const aten_tensor queries = {product->inputs[0],
                                 .shape = aten_shape_of(call, product->inputs[0])};
    aten_tensor keys = {product->inputs[1], .shape = aten_shape_of(call, product->inputs[1])},
                mask = aten_none;
    const int64_t *all = chances.shape.sizes, width = queries.shape.sizes[3];
    if (!shape_equal(&queries.shape, &(shape){4, {all[0], all[1], all[2], width}}) ||
        !shape_equal(&keys.shape, &(shape){4, {all[0], all[1], width, all[3]}}) ||
        !shape_equal(&values.shape, &(shape){4, {all[0], all[1], all[3], values.shape.sizes[3]}}) ||
        !(fabs(scale) < 1e30))
        return false;
    if (hidden != NO_NODE) {
        const aten_tensor row = emit_full(call, (shape){1, {all[3]}}, 0);
        mask =
            emit_masked_fill(call, row, (aten_tensor){hidden, .shape = chances.shape}, -INFINITY);
    }
    keys = emit_transpose(call, keys, 2, 3);
    *out = emit_op(call, &op_attention, (shape){4, {all[0], all[1], all[2], values.shape.sizes[3]}},
                   ATEN_INPUTS(queries.node, keys.node, values.node, mask.node),
                   ATEN_SETTINGS({"scale", scale}, {"dropout_p", dropped}));
    return true;
}
