/* ATen's losses, and the distances that some are made of. */
#include "aten/table.h"

enum { REDUCTION_NONE, REDUCTION_MEAN, REDUCTION_SUM }; /* as ATen numbers them */

static int64_t reduction_of(aten_call *call)
{
    return aten_int(call, "reduction", REDUCTION_MEAN);
}

static const char *reduction_word(aten_call *call)
{
    const int64_t how = reduction_of(call);
    return op_loss_reductions[how == REDUCTION_NONE  ? LOSS_EACH
                              : how == REDUCTION_SUM ? LOSS_SUM
                                                     : LOSS_MEAN];
}

static void return_reduced(aten_call *call, aten_tensor each)
{
    const int64_t how = reduction_of(call);
    if (how != REDUCTION_NONE)
        each = emit_total(call, how == REDUCTION_SUM ? &op_sum : &op_mean, each, ~0U);
    aten_return_reshaped(call, 0, each);
}

/* One sample alone is a batch of one. */
static void read_classes(aten_tensor *scores, aten_tensor *target, aten_call *call)
{
    *scores = aten_input(call, "self");
    *target = aten_input(call, "target");
    if (aten_kept_rows(call).node != NO_NODE) {
        if (scores->shape.rank == 1 || aten_is_floating(target->dtype))
            aten_refuse(call, "a selection by a mask must have a row and a label for each sample");
        *target = emit_without_copies(call, *target, aten_number(call, "ignore_index", -100));
        target->dtype = CKPT_INT64;
    }
    if (scores->shape.rank == 1) {
        *scores = emit_unsqueeze(call, *scores, 0);
        *target = target->shape.rank && !aten_is_floating(target->dtype)
                      ? *target
                      : emit_unsqueeze(call, *target, 0);
    }
}

static void cross_entropy(aten_call *call)
{
    aten_tensor logits, target;
    read_classes(&logits, &target, call);
    target = aten_is_floating(target.dtype) ? emit_unary(call, &op_float, target)
                                            : emit_indices(call, target);
    const shape result =
        reduction_of(call) == REDUCTION_NONE ? op_without(&logits.shape, 1) : (shape){0};
    aten_return_reshaped(
        call, 0,
        emit_op(call, &op_cross_entropy, result,
                ATEN_INPUTS(logits.node, target.node, aten_optional(call, "weight").node),
                ATEN_SETTINGS({"reduction", .word = reduction_word(call)},
                              {"ignore_index", aten_number(call, "ignore_index", -100)},
                              {"label_smoothing", aten_number(call, "label_smoothing", 0)})));
}

static void nll_loss(aten_call *call)
{
    aten_tensor scores, labels;
    read_classes(&scores, &labels, call);
    const aten_tensor weights = aten_optional(call, "weight");
    const aten_tensor ignored =
        emit_with(call, &op_eq, labels, aten_number(call, "ignore_index", -100));
    labels = emit_masked_fill(call, labels, ignored, 0);
    aten_tensor shares = weights.node == NO_NODE ? emit_full(call, labels.shape, 1)
                                                 : emit_take(call, weights, 0, labels);
    shares = emit_masked_fill(call, shares, ignored, 0);
    aten_tensor each = emit_reshape(
        call, emit_gather(call, scores, 1, emit_unsqueeze(call, labels, 1)), labels.shape);
    each = emit_binary(call, &op_mul,
                       emit_masked_fill(call, emit_unary(call, &op_neg, each), ignored, 0), shares);
    if (reduction_of(call) != REDUCTION_MEAN) {
        return_reduced(call, each);
        return;
    }
    const aten_tensor total = emit_reduce(call, &op_sum, each, ~0U);
    aten_return_reshaped(
        call, 0, emit_binary(call, &op_div, total, emit_reduce(call, &op_sum, shares, ~0U)));
}

/* One of our losses that compare elements. It reduces them itself unless they are to be weighted.
 */
static void return_element_loss(aten_call *call, const op *type, aten_setting constant,
                                double factor)
{
    aten_tensor x = emit_values(call, aten_input(call, "self")),
                target = emit_values(call, aten_input(call, "target"));
    const aten_tensor weight = aten_optional(call, "weight"),
                      positive = aten_optional(call, "pos_weight");
    shape both = x.shape;
    shape_broadcast(&both, &x.shape, &target.shape);
    x = emit_expand(call, x, both);
    target = emit_expand(call, target, both);
    const bool weighted = weight.node != NO_NODE || aten_kept_rows(call).node != NO_NODE;
    const int last = positive.node == NO_NODE ? ATEN_END : emit_values(call, positive).node;
    aten_tensor loss = emit_op(
        call, type, weighted ? both : aten_result(call, 0).shape,
        ATEN_INPUTS(x.node, target.node, last),
        ATEN_SETTINGS({"reduction", .word = weighted ? "none" : reduction_word(call)}, constant));
    loss = emit_with(call, &op_mul, loss, factor);
    if (weighted)
        return_reduced(call,
                       weight.node == NO_NODE ? loss : emit_binary(call, &op_mul, loss, weight));
    else
        aten_return(call, loss);
}

static void element_loss(aten_call *call)
{
    return_element_loss(call, aten_variant(call), (aten_setting){0}, 1);
}

static void smooth_l1_loss(aten_call *call)
{
    return_element_loss(call, &op_smooth_l1_loss,
                        (aten_setting){"beta", aten_number(call, "beta", 1)}, 1);
}

static void huber_loss(aten_call *call)
{
    const double delta = aten_number(call, "delta", 1);
    return_element_loss(call, &op_smooth_l1_loss, (aten_setting){"beta", delta}, delta);
}

static void kl_div(aten_call *call)
{
    const aten_tensor target = aten_input(call, "target");
    const bool logged = aten_flag(call, "log_target", false);
    const aten_tensor chances = logged ? emit_unary(call, &op_exp, target) : target;
    const aten_tensor logs =
        logged ? target
               : emit_unary(call, &op_log,
                            emit_masked_fill(call, target, emit_with(call, &op_eq, target, 0), 1));
    return_reduced(call, emit_binary(call, &op_mul, chances,
                                     emit_binary(call, &op_sub, logs, aten_input(call, "self"))));
}

static void soft_margin_loss(aten_call *call)
{
    const aten_tensor agreement =
        emit_binary(call, &op_mul, aten_input(call, "self"), aten_input(call, "target"));
    return_reduced(call, emit_unary(call, &op_softplus, emit_unary(call, &op_neg, agreement)));
}

static void poisson_nll_loss(aten_call *call)
{
    if (aten_flag(call, "full", false))
        aten_refuse(call, "full=True is not supported");
    const aten_tensor x = aten_input(call, "input");
    const bool logged = aten_flag(call, "log_input", true);
    const aten_tensor rate = logged ? emit_unary(call, &op_exp, x) : x;
    const aten_tensor logs =
        logged
            ? x
            : emit_unary(call, &op_log, emit_with(call, &op_add, x, aten_number(call, "eps", 0)));
    return_reduced(call, emit_binary(call, &op_sub, rate,
                                     emit_binary(call, &op_mul, aten_input(call, "target"), logs)));
}

static aten_tensor emit_at_least(aten_call *call, aten_tensor x, double least)
{
    return emit_unary_with(call, &op_clamp, x, "min", least);
}

static void margin_ranking_loss(aten_call *call)
{
    aten_tensor lead =
        emit_binary(call, &op_sub, aten_input(call, "input1"), aten_input(call, "input2"));
    lead = emit_binary(call, &op_mul, lead, aten_input(call, "target"));
    return_reduced(
        call, emit_at_least(call, emit_affine(call, lead, -1, aten_number(call, "margin", 0)), 0));
}

static aten_tensor emit_distance(aten_call *call, aten_tensor a, aten_tensor b, double eps)
{
    const aten_tensor gap = emit_with(call, &op_add, emit_binary(call, &op_sub, a, b), eps);
    return emit_norm(call, gap, aten_number(call, "p", 2),
                     1U << aten_dimension(call, -1, gap.shape.rank));
}

static void pairwise_distance(aten_call *call)
{
    aten_return_reshaped(call, 0,
                         emit_distance(call, aten_input(call, "x1"), aten_input(call, "x2"),
                                       aten_number(call, "eps", 1e-6)));
}

/* The argument `compute_mode` only chooses how. */
static void cdist(aten_call *call)
{
    const aten_tensor a = aten_input(call, "x1"), b = aten_input(call, "x2");
    if (!aten_needs_rank(call, a, 2, MAX_RANK) || !aten_needs_rank(call, b, 2, MAX_RANK))
        return;
    const aten_tensor rows = emit_unsqueeze(call, a, a.shape.rank - 1);
    aten_return_reshaped(call, 0,
                         emit_distance(call, rows, emit_unsqueeze(call, b, b.shape.rank - 2), 0));
}

static void triplet_margin_loss(aten_call *call)
{
    const aten_tensor anchor = aten_input(call, "anchor"), positive = aten_input(call, "positive");
    const aten_tensor negative = aten_input(call, "negative");
    const double eps = aten_number(call, "eps", 1e-6);
    aten_tensor far = emit_distance(call, anchor, negative, eps);
    if (aten_flag(call, "swap", false))
        far = emit_binary(call, &op_minimum, far, emit_distance(call, positive, negative, eps));
    const aten_tensor excess =
        emit_binary(call, &op_sub, emit_distance(call, anchor, positive, eps), far);
    return_reduced(
        call,
        emit_at_least(call, emit_with(call, &op_add, excess, aten_number(call, "margin", 1)), 0));
}

static aten_tensor emit_dot(aten_call *call, aten_tensor a, aten_tensor b, unsigned dimensions)
{
    return emit_reduce(call, &op_sum, emit_binary(call, &op_mul, a, b), dimensions);
}

static void cosine_similarity(aten_call *call)
{
    aten_tensor x[] = {aten_input(call, "x1"), aten_input(call, "x2")};
    shape both = x[0].shape;
    shape_broadcast(&both, &x[0].shape, &x[1].shape);
    const unsigned along = 1U << aten_dimension(call, aten_int(call, "dim", 1), both.rank);
    for (int i = 0; i < 2; i++) {
        x[i] = emit_expand(call, x[i], both);
        x[i] = emit_binary(
            call, &op_div, x[i],
            emit_at_least(call, emit_norm(call, x[i], 2, along), aten_number(call, "eps", 1e-8)));
    }
    aten_return_reshaped(call, 0, emit_dot(call, x[0], x[1], along));
}

static void cosine_embedding_loss(aten_call *call)
{
    const aten_tensor a = aten_input(call, "input1"), b = aten_input(call, "input2");
    const unsigned along = 1U << aten_dimension(call, -1, a.shape.rank);
    const aten_tensor square = emit_with(call, &op_add, emit_dot(call, a, a, along), 1e-12);
    const aten_tensor squares = emit_binary(
        call, &op_mul, square, emit_with(call, &op_add, emit_dot(call, b, b, along), 1e-12));
    const aten_tensor dot = emit_dot(call, a, b, along);
    const aten_tensor cosine = emit_binary(call, &op_div, dot, emit_unary(call, &op_sqrt, squares));
    aten_tensor target = aten_input(call, "target");
    target = emit_unsqueeze(call, target, target.shape.rank);
    aten_tensor apart =
        emit_at_least(call, emit_with(call, &op_sub, cosine, aten_number(call, "margin", 0)), 0);
    apart = emit_masked_fill(call, apart, emit_with(call, &op_ne, target, -1), 0);
    const aten_tensor together = emit_affine(call, cosine, -1, 1);
    return_reduced(call, emit_where(call, emit_with(call, &op_eq, target, 1), together, apart));
}

static void hinge_embedding_loss(aten_call *call)
{
    const aten_tensor x = aten_input(call, "self"), target = aten_input(call, "target");
    aten_tensor apart =
        emit_at_least(call, emit_affine(call, x, -1, aten_number(call, "margin", 1)), 0);
    apart = emit_masked_fill(call, apart, emit_with(call, &op_eq, target, 1), 0);
    return_reduced(call,
                   emit_binary(call, &op_add, apart,
                               emit_masked_fill(call, x, emit_with(call, &op_eq, target, -1), 0)));
}

static void multi_margin_loss(aten_call *call)
{
    aten_tensor scores, labels;
    read_classes(&scores, &labels, call);
    if (!aten_needs_rank(call, scores, 2, 2))
        return;
    labels = emit_unsqueeze(call, labels, 1);
    aten_tensor excess = emit_binary(call, &op_sub, scores, emit_gather(call, scores, 1, labels));
    excess = emit_unary(call, &op_relu,
                        emit_with(call, &op_add, excess, aten_number(call, "margin", 1)));
    excess = emit_unary_with(call, &op_pow, excess, "exponent", aten_number(call, "p", 1));
    const aten_tensor right =
        emit_binary(call, &op_eq, labels, emit_count_along(call, scores.shape, 1));
    aten_tensor each = emit_reduce(call, &op_mean, emit_masked_fill(call, excess, right, 0), 2);
    if (aten_has(call, "weight"))
        each = emit_binary(call, &op_mul, each,
                           emit_take(call, aten_input(call, "weight"), 0, labels));
    return_reduced(call, each);
}

const aten_op aten_losses[] = {
    {"cross_entropy_loss", cross_entropy, NULL, ATEN_BY_ROW | ATEN_TOTALS},
    {"nll_loss", nll_loss, NULL, ATEN_BY_ROW | ATEN_TOTALS},
    {"nll_loss_nd", nll_loss, NULL, ATEN_BY_ROW | ATEN_TOTALS},
    {"mse_loss", element_loss, &op_mse_loss, ATEN_BY_ROW | ATEN_TOTALS},
    {"l1_loss", element_loss, &op_l1_loss, ATEN_BY_ROW | ATEN_TOTALS},
    {"binary_cross_entropy", element_loss, &op_binary_cross_entropy, ATEN_BY_ROW | ATEN_TOTALS},
    {"binary_cross_entropy_with_logits", element_loss, &op_binary_cross_entropy_with_logits,
     ATEN_BY_ROW | ATEN_TOTALS},
    {"smooth_l1_loss", smooth_l1_loss, NULL, ATEN_BY_ROW | ATEN_TOTALS},
    {"huber_loss", huber_loss, NULL, ATEN_BY_ROW | ATEN_TOTALS},
    {"kl_div", kl_div, NULL, ATEN_BY_ROW | ATEN_TOTALS},
    {"soft_margin_loss", soft_margin_loss},
    {"poisson_nll_loss", poisson_nll_loss},
    {"margin_ranking_loss", margin_ranking_loss},
    {"triplet_margin_loss", triplet_margin_loss},
    {"cosine_embedding_loss", cosine_embedding_loss},
    {"cosine_similarity", cosine_similarity, NULL, ATEN_BY_ROW},
    {"pairwise_distance", pairwise_distance},
    {"cdist", cdist},
    {"hinge_embedding_loss", hinge_embedding_loss},
    {"multi_margin_loss", multi_margin_loss},
    {0},
};
