/* ATen's reductions, and its ops that go along a dimension. Each is worked out with its dimensions
 * kept, and the recorded shape then says whether they stay. */
#include "aten/table.h"

enum { MAX_TOP = 256, MAX_SORTED = 2048 };

/* A `dtype` argument converts the input first. */
static aten_tensor self_of(aten_call *call)
{
    const aten_tensor x = aten_input(call, "self");
    return emit_values(call, emit_cast(call, x, aten_dtype(call, "dtype", x.dtype)));
}

static void reduce(aten_call *call)
{
    const aten_tensor x = self_of(call);
    aten_return_reshaped(
        call, 0, emit_total(call, aten_variant(call), x, aten_dimensions_of(call, x, "dim")));
}

static void reduce_truths(aten_call *call)
{
    const aten_tensor x = emit_cast(call, aten_input(call, "self"), CKPT_BOOL8);
    const bool none = aten_has(call, "dim") && aten_number_count(call, "dim") == 0;
    aten_return_reshaped(
        call, 0,
        emit_reduce(call, aten_variant(call), x, none ? 0 : aten_dimensions_of(call, x, "dim")));
}

static void count_nonzero(aten_call *call)
{
    const aten_tensor x = emit_with(call, &op_ne, self_of(call), 0);
    aten_return_reshaped(call, 0,
                         emit_reduce(call, &op_sum, x, aten_dimensions_of(call, x, "dim")));
}

/* As in PyTorch, a root of 0 has a gradient of 0. */
static aten_tensor emit_root(aten_call *call, aten_tensor x, double order)
{
    x = emit_masked_fill(call, x, emit_with(call, &op_eq, x, 0), 0);
    return order == 2 ? emit_unary(call, &op_sqrt, x)
                      : emit_unary_with(call, &op_pow, x, "exponent", 1 / order);
}

aten_tensor emit_norm(aten_call *call, aten_tensor x, double order, unsigned dimensions)
{
    if (order == 0)
        return emit_reduce(call, &op_sum, emit_with(call, &op_ne, x, 0), dimensions);
    x = order == 2 ? x : emit_unary(call, &op_abs, x);
    if (isinf(order) || order == 1)
        return emit_reduce(call,
                           order == 1  ? &op_sum
                           : order > 0 ? &op_amax
                                       : &op_amin,
                           x, dimensions);
    x = emit_unary_with(call, &op_pow, x, "exponent", order);
    return emit_root(call, emit_reduce(call, &op_sum, x, dimensions), order);
}

static void norm(aten_call *call)
{
    const aten_tensor x = self_of(call);
    const double order = aten_number(call, aten_variant(call), 2);
    aten_return_reshaped(call, 0, emit_norm(call, x, order, aten_dimensions_of(call, x, "dim")));
}

static void vector_or_matrix_norm(aten_call *call)
{
    const int listed = aten_number_count(call, "dim");
    if (aten_has(call, "ord") && (listed ? listed : aten_input(call, "self").shape.rank) != 1)
        aten_refuse(call, "a matrix norm with an ord is not supported");
    norm(call);
}

/* The variance or its root, and the mean if there is a second result. */
static void spread(aten_call *call)
{
    const aten_tensor x = self_of(call);
    const unsigned dimensions = aten_dimensions_of(call, x, "dim");
    const aten_tensor mean = emit_reduce(call, &op_mean, x, dimensions);
    const double count = (double)shape_count(&x.shape) / (double)shape_count(&mean.shape);
    const double correction = aten_number(call, "correction", aten_flag(call, "unbiased", true));
    aten_tensor y =
        emit_unary_with(call, &op_pow, emit_binary(call, &op_sub, x, mean), "exponent", 2);
    y = emit_with(call, &op_mul, emit_reduce(call, &op_mean, y, dimensions),
                  count / fmax(count - correction, 0));
    aten_return_reshaped(call, 0, aten_variant(call) ? emit_root(call, y, 2) : y);
    if (aten_result_count(call) > 1)
        aten_return_reshaped(call, 1, mean);
}

static void logsumexp(aten_call *call)
{
    const aten_tensor x = self_of(call);
    const unsigned dimensions = aten_dimensions_of(call, x, "dim");
    aten_tensor top = emit_reduce(call, &op_amax, emit_unary(call, &op_detach, x), dimensions);
    top = emit_masked_fill(call, top,
                           emit_with(call, &op_eq, emit_unary(call, &op_abs, top), INFINITY), 0);
    aten_tensor sum = emit_unary(call, &op_exp, emit_binary(call, &op_sub, x, top));
    sum = emit_unary(call, &op_log, emit_reduce(call, &op_sum, sum, dimensions));
    aten_return_reshaped(call, 0, emit_binary(call, &op_add, sum, top));
}

static aten_tensor emit_position(aten_call *call, const op *type, aten_tensor x, int dimension)
{
    shape left = x.shape;
    left.sizes[dimension] = 1;
    aten_tensor places = emit_op(call, type, left, ATEN_INPUTS(x.node),
                                 ATEN_SETTINGS({"dim", dimension}, {"keepdim", true}));
    places.dtype = CKPT_INT64;
    return places;
}

static void position(aten_call *call)
{
    aten_tensor x = self_of(call);
    if (!aten_has(call, "dim"))
        x = emit_reshape(call, x, (shape){1, {shape_count(&x.shape)}});
    aten_return_reshaped(
        call, 0, emit_position(call, aten_variant(call), x, aten_dimension_of(call, x, "dim", 0)));
}

typedef struct {
    const op *of_two, *of_all, *position;
} extreme;

/* Along a dimension, the first of several that tie has the whole gradient. */
static void max_or_min(aten_call *call)
{
    const extreme *kind = aten_variant(call);
    const aten_tensor x = self_of(call);
    if (aten_has(call, "other")) {
        aten_return(call, emit_binary(call, kind->of_two, x, aten_input(call, "other")));
    } else if (!aten_has(call, "dim")) {
        aten_return_reshaped(call, 0, emit_reduce(call, kind->of_all, x, ~0U));
    } else {
        const int dimension = aten_dimension_of(call, x, "dim", 0);
        const aten_tensor places = emit_position(call, kind->position, x, dimension);
        aten_return_reshaped(call, 0, emit_gather(call, x, dimension, places));
        aten_return_reshaped(call, 1, places);
    }
}

/* Takes the largest that is left, k times. Infinities are clamped so that none is taken twice. */
static void topk(aten_call *call)
{
    const aten_tensor x = self_of(call);
    const int dimension = aten_dimension_of(call, x, "dim", -1);
    const int64_t count = aten_int(call, "k", 0);
    if (count < 1 || count > MAX_TOP)
        aten_refuse(call, "k must be from 1 to %d", MAX_TOP);
    if (!aten_needs_rank(call, x, 1, MAX_RANK))
        return;
    aten_tensor places[MAX_TOP],
        left = emit_with(call, &op_mul, x, aten_flag(call, "largest", true) ? 1 : -1);
    left = emit_unary_with(call, &op_clamp, left, "min", -0x1.fffffep127);
    const aten_tensor all = emit_count_along(call, x.shape, dimension);
    for (int i = 0; i < count; i++) {
        places[i] = emit_position(call, &op_argmax, left, dimension);
        left = emit_masked_fill(call, left, emit_binary(call, &op_eq, all, places[i]), -INFINITY);
    }
    const aten_tensor chosen = emit_cat(call, places, (int)count, dimension);
    aten_return(call, emit_gather(call, x, dimension, chosen));
    aten_return_at(call, 1, chosen);
}

/* Compares every pair: an element's rank is the number that come before it. */
aten_tensor emit_order(aten_call *call, aten_tensor x, int dimension, bool descending)
{
    if (x.shape.sizes[dimension] > MAX_SORTED)
        aten_refuse(call, "sorting over %d elements is not supported", MAX_SORTED);
    if (!aten_needs_rank(call, x, 1, MAX_RANK - 1))
        return x;
    x = emit_masked_fill(call, x, emit_binary(call, &op_ne, x, x), INFINITY);
    const aten_tensor own = emit_unsqueeze(call, x, dimension + 1),
                      other = emit_unsqueeze(call, x, dimension);
    const aten_tensor place = emit_count_along(call, own.shape, dimension);
    const aten_tensor other_place = emit_count_along(call, other.shape, dimension + 1);
    const aten_tensor before = emit_where(
        call, emit_binary(call, &op_eq, other, own), emit_binary(call, &op_lt, other_place, place),
        emit_binary(call, descending ? &op_gt : &op_lt, other, own));
    const aten_tensor rank = emit_reduce(call, &op_sum, before, 2U << dimension);
    const aten_tensor found =
        emit_binary(call, &op_mul, emit_binary(call, &op_eq, rank, other_place), place);
    return emit_reshape(call, emit_reduce(call, &op_sum, found, 1U << dimension), x.shape);
}

/* Gives the values, if it has two results, and then their positions. */
static void sort(aten_call *call)
{
    const aten_tensor x = self_of(call);
    const int dimension = aten_dimension_of(call, x, "dim", -1);
    const aten_tensor order = emit_order(call, x, dimension, aten_flag(call, "descending", false));
    if (aten_result_count(call) > 1)
        aten_return(call, emit_gather(call, x, dimension, order));
    aten_return_at(call, aten_result_count(call) > 1, order);
}

static void cumsum(aten_call *call)
{
    const aten_tensor x = self_of(call);
    aten_return(call,
                emit_unary_with(call, &op_cumsum, x, "dim", aten_dimension_of(call, x, "dim", 0)));
}

/* Each round doubles the number of elements that every product covers. */
static aten_tensor emit_running_products(aten_call *call, aten_tensor x, int dimension)
{
    for (int64_t reach = 1; reach < x.shape.sizes[dimension] && !aten_failed(call); reach *= 2)
        x = emit_binary(call, &op_mul, x, emit_pad(call, x, dimension, reach, -reach, 1));
    return x;
}

static void cumprod(aten_call *call)
{
    const aten_tensor x = self_of(call);
    aten_return(call, emit_running_products(call, x, aten_dimension_of(call, x, "dim", 0)));
}

static void prod(aten_call *call)
{
    aten_tensor x = self_of(call);
    const unsigned dimensions = aten_dimensions_of(call, x, "dim");
    for (int i = 0; i < x.shape.rank; i++)
        if (dimensions >> i & 1)
            x = emit_narrow(call, emit_running_products(call, x, i), i, x.shape.sizes[i] - 1, 1);
    aten_return_reshaped(call, 0, x);
}

/* The sum or the mean of the elements that are not NaN. */
static void reduce_numbers(aten_call *call)
{
    const aten_tensor x = self_of(call), missing = emit_binary(call, &op_ne, x, x);
    const unsigned dimensions = aten_dimensions_of(call, x, "dim");
    aten_tensor y = emit_reduce(call, &op_sum, emit_masked_fill(call, x, missing, 0), dimensions);
    if (aten_variant(call))
        y = emit_binary(
            call, &op_div, y,
            emit_reduce(call, &op_sum, emit_with(call, &op_eq, missing, 0), dimensions));
    aten_return_reshaped(call, 0, y);
}

/* Of two in the middle, the lower one; of all elements, ties share the gradient. NaN wins. */
static void median(aten_call *call)
{
    aten_tensor x = self_of(call);
    const bool of_all = !aten_has(call, "dim");
    x = of_all ? emit_reshape(call, x, (shape){1, {shape_count(&x.shape)}}) : x;
    const int dimension = aten_dimension_of(call, x, "dim", 0);
    const int64_t size = x.shape.sizes[dimension];
    const aten_tensor order = emit_order(call, x, dimension, false);
    const aten_tensor broken =
        emit_reduce(call, &op_amax, emit_binary(call, &op_ne, x, x), 1U << dimension);
    const aten_tensor last = emit_narrow(call, order, dimension, size - 1, 1);
    const aten_tensor place =
        emit_where(call, broken, last, emit_narrow(call, order, dimension, (size - 1) / 2, 1));
    aten_tensor middle = emit_gather(call, x, dimension, place);
    if (of_all) {
        const aten_tensor others = emit_binary(call, &op_gt, x, middle);
        middle = emit_reduce(call, &op_amax, emit_masked_fill(call, x, others, -INFINITY), 1);
    }
    aten_return_reshaped(call, 0, middle);
    if (!of_all)
        aten_return_reshaped(call, 1, place);
}

static void both_extremes(aten_call *call)
{
    const aten_tensor x = self_of(call);
    const unsigned dimensions = aten_dimensions_of(call, x, "dim");
    aten_return_reshaped(call, 0, emit_reduce(call, &op_amin, x, dimensions));
    aten_return_reshaped(call, 1, emit_reduce(call, &op_amax, x, dimensions));
}

const aten_op aten_reductions[] = {
    {"sum", reduce, &op_sum, ATEN_BY_ROW | ATEN_TOTALS},
    {"mean", reduce, &op_mean, ATEN_BY_ROW | ATEN_TOTALS},
    {"amax", reduce, &op_amax, ATEN_BY_ROW},
    {"amin", reduce, &op_amin, ATEN_BY_ROW},
    {"any", reduce_truths, &op_amax},
    {"all", reduce_truths, &op_amin},
    {"count_nonzero", count_nonzero},
    {"norm", norm, "p"},
    {"linalg_vector_norm", norm, "ord", ATEN_BY_ROW},
    {"linalg_norm", vector_or_matrix_norm, "ord"},
    {"var", spread},
    {"var_mean", spread},
    {"std", spread, "root"},
    {"std_mean", spread, "root"},
    {"logsumexp", logsumexp, NULL, ATEN_BY_ROW},
    {"argmax", position, &op_argmax, ATEN_BY_ROW},
    {"argmin", position, &op_argmin},
    {"max", max_or_min, &(const extreme){&op_maximum, &op_amax, &op_argmax}},
    {"min", max_or_min, &(const extreme){&op_minimum, &op_amin, &op_argmin}},
    {"topk", topk},
    {"cumsum", cumsum},
    {"cumprod", cumprod},
    {"prod", prod},
    {"sort", sort},
    {"argsort", sort},
    {"nansum", reduce_numbers},
    {"nanmean", reduce_numbers, "averages"},
    {"median", median},
    {"aminmax", both_extremes},
    {0},
};
