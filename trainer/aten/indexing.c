/* ATen's ops that read or write at positions that other tensors give. */
#include "aten/table.h"

#include <string.h>

enum { MAX_INDICES = MAX_NODE_INPUTS - 2 };

/* x[indices], with the indexed dimensions moved to the front. */
typedef struct {
    int count;
    aten_tensor indices[MAX_INDICES];
    shape order;   /* of x's dimensions */
    shape picked;  /* what the indices broadcast to */
    int in_result; /* where that stands in PyTorch's result */
} selection;

static void add_index(selection *chosen, aten_call *call, int dimension, aten_tensor index)
{
    if (index.dtype == CKPT_BOOL8 || index.dtype == CKPT_UINT8)
        aten_refuse(call, "a boolean index gives a size that depends on the data; use torch.where");
    if (chosen->count == MAX_INDICES ||
        !shape_broadcast(&chosen->picked, &chosen->picked, &index.shape)) {
        aten_refuse(call, "the indices are over %d, or do not broadcast", MAX_INDICES);
        return;
    }
    /* As in NumPy, indices that are not neighbours put their dimensions first. */
    if (chosen->count == 0)
        chosen->in_result = dimension;
    else if (chosen->order.sizes[chosen->count - 1] != dimension - 1)
        chosen->in_result = 0;
    chosen->order.sizes[chosen->count] = dimension;
    chosen->indices[chosen->count++] = index;
}

static void list_the_rest(selection *chosen, aten_call *call, aten_tensor x)
{
    chosen->order.rank = chosen->count;
    for (int i = 0, next = 0; i < x.shape.rank; i++) {
        if (next < chosen->count && chosen->order.sizes[next] == i)
            next++;
        else if (chosen->order.rank < MAX_RANK)
            chosen->order.sizes[chosen->order.rank++] = i;
    }
    if (chosen->count == 0 || chosen->picked.rank + x.shape.rank - chosen->count > MAX_RANK)
        aten_refuse(call, "has no index, or gives over %d dimensions", MAX_RANK);
}

static selection read_selection(aten_call *call, aten_tensor x)
{
    selection chosen = {0};
    for (int i = 0; i < aten_input_count(call, "indices"); i++) {
        const aten_tensor index = aten_input_at(call, "indices", i);
        if (index.node != NO_NODE)
            add_index(&chosen, call, aten_dimension(call, i, x.shape.rank), index);
    }
    list_the_rest(&chosen, call, x);
    return chosen;
}

/* The shape of the selected elements, with the picked dimensions first. */
static shape selected_shape(const selection *chosen, const shape *of)
{
    shape all = chosen->picked;
    for (int i = chosen->count; i < chosen->order.rank; i++)
        all.sizes[all.rank++] = of->sizes[chosen->order.sizes[i]];
    return all;
}

/* The permutation from that shape to PyTorch's. */
static shape result_order(const selection *chosen, int rank)
{
    shape order = {rank};
    for (int i = 0, place = chosen->in_result, added = chosen->picked.rank; i < rank; i++)
        order.sizes[i] = i < place ? i + added : i < place + added ? i - place : i;
    return order;
}

static shape inverse_of(shape order)
{
    shape inverse = {order.rank};
    for (int i = 0; i < order.rank; i++)
        inverse.sizes[order.sizes[i]] = i;
    return inverse;
}

static void list_indices(int *inputs, aten_call *call, const selection *chosen)
{
    for (int i = 0; i < chosen->count; i++)
        inputs[i] = emit_indices(call, chosen->indices[i]).node;
    inputs[chosen->count] = ATEN_END;
}

static void return_selected(aten_call *call, aten_tensor x, const selection *chosen)
{
    if (aten_failed(call))
        return;
    int inputs[MAX_NODE_INPUTS + 1] = {emit_permute(call, x, chosen->order).node};
    list_indices(inputs + 1, call, chosen);
    aten_tensor taken = emit_op(call, &op_index, selected_shape(chosen, &x.shape), inputs, NULL);
    taken.dtype = x.dtype;
    aten_return(call, emit_permute(call, taken, result_order(chosen, taken.shape.rank)));
}

static aten_tensor emit_written(aten_call *call, aten_tensor x, const selection *chosen,
                                aten_tensor values, bool adds)
{
    if (aten_failed(call))
        return x;
    const shape selected = selected_shape(chosen, &x.shape),
                order = result_order(chosen, selected.rank);
    shape theirs = {order.rank};
    for (int i = 0; i < order.rank; i++)
        theirs.sizes[i] = selected.sizes[order.sizes[i]];
    values = emit_expand(call, emit_cast(call, values, x.dtype), theirs);
    values = emit_permute(call, values, inverse_of(order));
    x = emit_permute(call, x, chosen->order);
    int inputs[MAX_NODE_INPUTS + 1] = {x.node, values.node};
    list_indices(inputs + 2, call, chosen);
    aten_tensor written =
        emit_op(call, &op_index_put, x.shape, inputs, ATEN_SETTINGS({"accumulate", adds}));
    written = x.dtype == CKPT_BOOL8 ? emit_cast(call, written, x.dtype) : written;
    return emit_permute(call, written, inverse_of(chosen->order));
}

static void index_by_list(aten_call *call)
{
    const aten_tensor x = aten_input(call, "self");
    const selection chosen = read_selection(call, x);
    return_selected(call, x, &chosen);
}

/* x[..., mask] = values, which cannot depend on how many places the mask has. */
static void put_under_mask(aten_call *call, aten_tensor x, int first, aten_tensor mask)
{
    aten_tensor values = emit_cast(call, aten_input(call, "values"), x.dtype);
    const int trailing = x.shape.rank - first - mask.shape.rank;
    for (int i = 0; i < values.shape.rank - trailing; i++)
        if (values.shape.sizes[i] != 1)
            aten_refuse(
                call,
                "a value for each place of a boolean index is not supported; use torch.where");
    for (int i = 0; i < trailing; i++)
        mask = emit_unsqueeze(call, mask, mask.shape.rank);
    if (aten_flag(call, "accumulate", false))
        values = emit_binary(call, x.dtype == CKPT_BOOL8 ? &op_maximum : &op_add, x, values);
    aten_return(call, emit_where(call, mask, values, x));
}

static void index_put(aten_call *call)
{
    const aten_tensor x = aten_input(call, "self");
    int first = 0;
    const int listed = aten_input_count(call, "indices");
    while (first < listed - 1 && aten_input_at(call, "indices", first).node == NO_NODE)
        first++;
    const aten_tensor index = aten_input_at(call, "indices", first);
    if (first == listed - 1 && index.dtype == CKPT_BOOL8) {
        put_under_mask(call, x, first, index);
        return;
    }
    const selection chosen = read_selection(call, x);
    aten_return(call, emit_written(call, x, &chosen, aten_input(call, "values"),
                                   aten_flag(call, "accumulate", false)));
}

static selection along_one(aten_call *call, aten_tensor x)
{
    selection chosen = {0};
    const aten_tensor index = aten_input(call, "index");
    add_index(&chosen, call, aten_dimension_of(call, x, "dim", 0),
              emit_reshape(call, index, (shape){1, {shape_count(&index.shape)}}));
    list_the_rest(&chosen, call, x);
    return chosen;
}

static void index_select(aten_call *call)
{
    const aten_tensor x = aten_input(call, "self");
    const selection chosen = along_one(call, x);
    return_selected(call, x, &chosen);
}

static void write_along_one(aten_call *call)
{
    const bool adds = aten_variant(call);
    const aten_tensor x = aten_input(call, "self");
    const selection chosen = along_one(call, x);
    aten_tensor values = aten_operand(call, aten_has(call, "source") ? "source" : "value");
    values = emit_with(call, &op_mul, values, aten_number(call, "alpha", 1));
    aten_return(call, emit_written(call, x, &chosen, values, adds));
}

/* The places that scatter and its kin write to, and the part of `src` that goes there. */
static selection read_scattered(aten_tensor *values, aten_call *call, aten_tensor x)
{
    const aten_tensor index = aten_input(call, "index");
    const int dimension = aten_dimension_of(call, x, "dim", 0), rank = x.shape.rank;
    *values = aten_operand(call, aten_has(call, "src") ? "src" : "value");
    selection chosen = {0};
    for (int i = 0; i < rank && aten_needs_rank(call, index, rank, rank); i++) {
        add_index(&chosen, call, i,
                  i == dimension ? index : emit_count_along(call, index.shape, i));
        if (values->shape.rank)
            *values = emit_narrow(call, *values, i, 0, index.shape.sizes[i]);
    }
    list_the_rest(&chosen, call, x);
    return chosen;
}

static void scatter(aten_call *call)
{
    const char *reduce = aten_text(call, "reduce", aten_variant(call));
    if (*reduce && strcmp(reduce, "add") != 0)
        aten_refuse(call, "reduce=%s is not supported", reduce);
    aten_tensor x = aten_input(call, "self"), values;
    const selection chosen = read_scattered(&values, call, x);
    aten_return(call, emit_written(call, x, &chosen, values, *reduce));
}

static void scatter_reduce(aten_call *call)
{
    const char *reduce = aten_text(call, "reduce", "");
    aten_tensor x = aten_input(call, "self"), values;
    const bool averages = strcmp(reduce, "mean") == 0,
               keeps = aten_flag(call, "include_self", true);
    if (averages ? !aten_is_floating(x.dtype) : strcmp(reduce, "sum") != 0)
        aten_refuse(call, "only sums, and means of floats, are supported");
    const selection chosen = read_scattered(&values, call, x);
    const aten_tensor counts = emit_written(call, emit_full(call, x.shape, keeps), &chosen,
                                            emit_full(call, (shape){0}, 1), true);
    x = emit_written(call, keeps ? x : emit_masked_fill(call, x, counts, 0), &chosen, values, true);
    aten_return(call, averages
                          ? emit_binary(call, &op_div, x, emit_with(call, &op_maximum, counts, 1))
                          : x);
}

static void gather(aten_call *call)
{
    if (aten_flag(call, "sparse_grad", false))
        aten_refuse(call, "sparse_grad is not supported");
    const aten_tensor x = aten_input(call, "self");
    aten_return(call, emit_gather(call, x, aten_dimension_of(call, x, "dim", 0),
                                  aten_input(call, "index")));
}

static void take_along_dim(aten_call *call)
{
    if (!aten_has(call, "dim"))
        aten_refuse(call, "dim=None is not supported");
    const aten_tensor x = aten_input(call, "self");
    const int dimension = aten_dimension_of(call, x, "dim", 0);
    shape all = aten_result(call, 0).shape;
    const aten_tensor index = emit_expand(call, aten_input(call, "indices"), all);
    all.sizes[dimension] = x.shape.sizes[dimension];
    aten_return(call, emit_gather(call, emit_expand(call, x, all), dimension, index));
}

static void return_diagonal(aten_call *call, aten_tensor x, int64_t offset, int rows, int columns)
{
    const shape result = aten_result(call, 0).shape;
    const int64_t length = result.sizes[result.rank ? result.rank - 1 : 0];
    x = emit_move(call, x, rows, 0);
    x = emit_move(call, x, columns + (columns < rows), 1);
    if (!aten_needs_rank(call, x, 2, MAX_RANK))
        return;
    const double width = (double)x.shape.sizes[1],
                 first = offset < 0 ? -(double)offset * width : (double)offset;
    shape merged = op_without(&x.shape, 1);
    merged.sizes[0] *= x.shape.sizes[1];
    x = emit_reshape(call, x, merged);
    x.node = aten_emit(call, &op_slice, ATEN_INPUTS(x.node),
                       ATEN_SETTINGS({"start", first},
                                     {"end", first + (double)(length - 1) * (width + 1) + 1},
                                     {"step", width + 1}));
    x.shape.sizes[0] = length;
    aten_return(call, emit_move(call, x, 0, x.shape.rank - 1));
}

static void diagonal(aten_call *call)
{
    const aten_tensor x = aten_input(call, "self");
    const int rows = aten_dimension_of(call, x, "dim1", 0);
    return_diagonal(call, x, aten_int(call, "offset", 0), rows,
                    aten_dimension_of(call, x, "dim2", 1));
}

/* A matrix's diagonal, or the matrix that has a vector on its diagonal. */
static void diag(aten_call *call)
{
    const aten_tensor x = aten_input(call, "self");
    const int64_t offset = aten_int(call, "diagonal", 0);
    if (x.shape.rank != 1) {
        return_diagonal(call, x, offset, 0, 1);
        return;
    }
    if (offset)
        aten_refuse(call, "only the main diagonal can be built");
    const shape square = aten_result(call, 0).shape;
    const aten_tensor row = emit_count_along(call, square, 0);
    aten_return(call,
                emit_masked_fill(
                    call, x, emit_binary(call, &op_ne, row, emit_count_along(call, square, 1)), 0));
}

static aten_tensor emit_embedding(aten_call *call, shape result)
{
    if (aten_flag(call, "scale_grad_by_freq", false) || aten_flag(call, "sparse", false))
        aten_refuse(call, "scale_grad_by_freq and sparse are not supported");
    const aten_tensor table = emit_values(call, aten_input(call, "weight"));
    const aten_tensor indices = emit_indices(call, aten_input(call, "indices"));
    const double padding = aten_number(call, "padding_idx", -1);
    aten_needs_rank(call, table, 2, 2);
    return emit_op(call, &op_embedding, result, ATEN_INPUTS(indices.node, table.node),
                   ATEN_SETTINGS({"num_embeddings", (double)table.shape.sizes[0]},
                                 {"embedding_dim", (double)table.shape.sizes[1]},
                                 {padding < 0 ? NULL : "padding_idx", padding}));
}

static void embedding(aten_call *call)
{
    aten_return(call, emit_embedding(call, aten_result(call, 0).shape));
}

/* A word is in the last bag that starts at or before it. */
static void embedding_bag(aten_call *call)
{
    enum { SUM, MEAN };
    const int64_t mode = aten_int(call, "mode", SUM);
    if (mode > MEAN)
        aten_refuse(call, "mode=\"max\" is not supported");
    const aten_tensor words = aten_input(call, "indices"), starts = aten_input(call, "offsets");
    if (!aten_needs_rank(call, words, 1, 1))
        return;
    const shape result = aten_result(call, 0).shape,
                rows = {2, {words.shape.sizes[0], result.sizes[1]}};
    aten_tensor bag = emit_reduce(
        call, &op_sum, emit_binary(call, &op_le, starts, emit_count_along(call, rows, 0)), 2);
    bag = emit_with(call, &op_sub, emit_reshape(call, bag, words.shape), 1);
    aten_tensor shares = aten_has(call, "per_sample_weights")
                             ? aten_input(call, "per_sample_weights")
                             : emit_full(call, words.shape, 1);
    shares = emit_masked_fill(
        call, shares, emit_with(call, &op_eq, words, aten_number(call, "padding_idx", -1)), 0);
    shares = emit_unsqueeze(call, shares, 1);
    aten_tensor sums = emit_binary(call, &op_mul, emit_embedding(call, rows), shares);
    sums = emit_sums_at(call, sums, 0, bag, result.sizes[0]);
    if (mode == MEAN)
        sums = emit_binary(
            call, &op_div, sums,
            emit_with(call, &op_maximum, emit_sums_at(call, shares, 0, bag, result.sizes[0]), 1));
    aten_return(call, sums);
}

/* The functional form of an assignment to a slice, or to one position of a dimension. */
static void replace_part(aten_call *call)
{
    const aten_tensor x = aten_input(call, "self");
    const int dimension = aten_dimension_of(call, x, "dim", 0);
    const double size = (double)x.shape.sizes[dimension];
    double start = aten_number(call, aten_variant(call), 0);
    start = start < 0 ? fmax(start + size, 0) : start;
    aten_tensor values = aten_input(call, "src");
    if (values.shape.rank < x.shape.rank)
        values = emit_unsqueeze(call, values, dimension);
    const aten_tensor places =
        emit_count_along(call, (shape){1, {values.shape.sizes[dimension]}}, 0);
    selection chosen = {0};
    add_index(&chosen, call, dimension,
              emit_affine(call, places, aten_number(call, "step", 1), start));
    list_the_rest(&chosen, call, x);
    aten_return(call, emit_written(call, x, &chosen, values, false));
}

const aten_op aten_indexing[] = {
    {"embedding", embedding, NULL, ATEN_BY_ROW},
    {"index", index_by_list},
    {"index_put", index_put},
    {"index_select", index_select},
    {"index_add", write_along_one, "adds"},
    {"index_copy", write_along_one},
    {"index_fill", write_along_one},
    {"gather", gather, NULL, ATEN_ALONG_DIM},
    {"take_along_dim", take_along_dim},
    {"scatter", scatter, ""},
    {"scatter_add", scatter, "add"},
    {"diagonal", diagonal, NULL, ATEN_VIEW},
    {"diag", diag},
    {"embedding_bag", embedding_bag},
    {"slice_scatter", replace_part, "start"},
    {"select_scatter", replace_part, "index"},
    {"scatter_reduce", scatter_reduce},
    {0},
};
