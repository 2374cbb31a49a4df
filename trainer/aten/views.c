/* ATen's ops that show a tensor's elements in another shape or order, or a part of them. Most take
 * their sizes from the recorded result, which has resolved every -1 and open end. */
#include "aten/table.h"

#include <string.h>

static void same(aten_call *call)
{
    aten_return(call, aten_input(call, "self"));
}

static void detach(aten_call *call)
{
    aten_tensor x = aten_input(call, "self");
    x.node = aten_emit(call, &op_detach, ATEN_INPUTS(x.node), NULL);
    aten_return(call, x);
}

static void cast(aten_call *call)
{
    aten_return(call, emit_cast(call, aten_input(call, "self"), aten_result(call, 0).dtype));
}

static void reshape(aten_call *call)
{
    if (aten_has(call, "dtype"))
        aten_refuse(call, "a view as another dtype is not supported");
    aten_return_reshaped(call, 0, aten_input(call, "self"));
}

static void expand(aten_call *call)
{
    aten_return_expanded(call, aten_input(call, "self"));
}

static void broadcast_tensors(aten_call *call)
{
    for (int i = 0; i < aten_result_count(call); i++)
        aten_return_at(
            call, i,
            emit_expand(call, aten_input_at(call, "tensors", i), aten_result(call, i).shape));
}

static void meshgrid(aten_call *call)
{
    const int count = aten_result_count(call);
    const bool swaps = count > 1 && strcmp(aten_text(call, "indexing", "ij"), "xy") == 0;
    for (int i = 0; i < count && i < MAX_RANK; i++) {
        const aten_tensor line = aten_input_at(call, "tensors", i);
        const shape grid = aten_result(call, i).shape;
        const int place = swaps && i < 2 ? 1 - i : i;
        shape upright = {grid.rank, {1, 1, 1, 1, 1, 1, 1, 1}};
        upright.sizes[place] = grid.sizes[place];
        aten_return_at(call, i, emit_expand(call, emit_reshape(call, line, upright), grid));
    }
}

static void permute(aten_call *call)
{
    aten_return(call, emit_permute(call, aten_input(call, "self"), aten_ints(call, "dims")));
}

static void transpose(aten_call *call)
{
    const char *const *names = aten_variant(call);
    const aten_tensor x = aten_input(call, "self");
    aten_return(call, emit_transpose(call, x, aten_dimension_of(call, x, names[0], 0),
                                     aten_dimension_of(call, x, names[1], 0)));
}

static void reverse_dimensions(aten_call *call)
{
    const aten_tensor x = aten_input(call, "self");
    shape order = {x.shape.rank};
    for (int i = 0; i < order.rank; i++)
        order.sizes[i] = order.rank - 1 - i;
    aten_return(call, emit_permute(call, x, order));
}

static void transpose_matrices(aten_call *call)
{
    const aten_tensor x = aten_input(call, "self");
    if (aten_needs_rank(call, x, 2, MAX_RANK))
        aten_return(call, emit_transpose(call, x, x.shape.rank - 2, x.shape.rank - 1));
}

static void movedim(aten_call *call)
{
    const aten_tensor x = aten_input(call, "self");
    const shape from = aten_ints(call, "source"), to = aten_ints(call, "destination");
    shape order = {x.shape.rank};
    unsigned moved = 0, filled = 0;
    for (int i = 0; i < from.rank; i++) {
        const int source = aten_dimension(call, from.sizes[i], order.rank);
        const int place = aten_dimension(call, to.sizes[i], order.rank);
        order.sizes[place] = source;
        moved |= 1U << source;
        filled |= 1U << place;
    }
    for (int place = 0, next = 0; place < order.rank; place++) {
        while (moved >> next & 1)
            next++;
        if (!(filled >> place & 1))
            order.sizes[place] = next++;
    }
    aten_return(call, emit_permute(call, x, order));
}

static void slice(aten_call *call)
{
    aten_tensor x = aten_input(call, "self");
    const int dimension = aten_dimension_of(call, x, "dim", 0);
    const shape part = aten_result(call, 0).shape;
    const double start = fmax((double)aten_int(call, "start", 0), -LARGEST_COUNT);
    const double end = fmin((double)aten_int(call, "end", INT64_MAX), LARGEST_COUNT);
    if (!shape_equal(&part, &x.shape))
        x.node = aten_emit(call, &op_slice, ATEN_INPUTS(x.node),
                           ATEN_SETTINGS({"dim", dimension}, {"start", start}, {"end", end},
                                         {"step", aten_number(call, "step", 1)}));
    x.shape.sizes[dimension] = part.sizes[dimension];
    aten_return(call, x);
}

static void narrow(aten_call *call)
{
    const aten_tensor x = aten_input(call, "self");
    const int dimension = aten_dimension_of(call, x, "dim", 0);
    const int64_t start = aten_int(call, "start", 0);
    aten_return(call, emit_narrow(call, x, dimension,
                                  start < 0 ? start + x.shape.sizes[dimension] : start,
                                  aten_int(call, "length", 0)));
}

static void select_one(aten_call *call)
{
    const aten_tensor x = aten_input(call, "self");
    aten_return(call, emit_select(call, x, aten_dimension_of(call, x, "dim", 0),
                                  aten_int(call, "index", 0)));
}

static void split(aten_call *call)
{
    const aten_tensor x = aten_input(call, "self");
    const int dimension = aten_dimension_of(call, x, "dim", 0);
    int64_t start = 0;
    for (int i = 0; i < aten_result_count(call); i++) {
        const int64_t length = aten_result(call, i).shape.sizes[dimension];
        if (length && aten_result_is_used(call, i))
            aten_return_at(call, i, emit_narrow(call, x, dimension, start, length));
        start += length;
    }
    if (start != x.shape.sizes[dimension])
        aten_refuse(call, "parts that overlap are not supported");
}

static void unbind(aten_call *call)
{
    const aten_tensor x = aten_input(call, "self");
    const int dimension = aten_dimension_of(call, x, "dim", 0);
    for (int i = 0; i < aten_result_count(call); i++)
        if (aten_result_is_used(call, i))
            aten_return_at(call, i, emit_select(call, x, dimension, i));
}

static const char *const dims[] = {"dim0", "dim1"}, *const axes[] = {"axis0", "axis1"};

const aten_op aten_views[] = {
    {"alias", same, NULL, ATEN_VIEW | ATEN_BY_ROW},
    {"requires_grad", same, NULL, ATEN_VIEW | ATEN_BY_ROW},
    {"clone", same, NULL, ATEN_BY_ROW},
    {"contiguous", same, NULL, ATEN_BY_ROW},
    {"lift_fresh", same, NULL, ATEN_BY_ROW},
    {"lift_fresh_copy", same, NULL, ATEN_BY_ROW},
    {"positive", same, NULL, ATEN_VIEW | ATEN_BY_ROW},
    {"detach", detach, NULL, ATEN_VIEW | ATEN_BY_ROW},
    {"to", cast, NULL, ATEN_BY_ROW},
    {"_to_copy", cast, NULL, ATEN_BY_ROW},
    {"type_as", cast, NULL, ATEN_BY_ROW},
    {"view", reshape, NULL, ATEN_VIEW | ATEN_BY_ROW},
    {"view_as", reshape, NULL, ATEN_VIEW | ATEN_BY_ROW},
    {"_unsafe_view", reshape, NULL, ATEN_VIEW | ATEN_BY_ROW},
    {"reshape", reshape, NULL, ATEN_BY_ROW},
    {"reshape_as", reshape, NULL, ATEN_BY_ROW},
    {"flatten", reshape, NULL, ATEN_BY_ROW},
    {"unflatten", reshape, NULL, ATEN_VIEW | ATEN_BY_ROW},
    {"ravel", reshape, NULL, ATEN_BY_ROW},
    {"squeeze", reshape, NULL, ATEN_VIEW | ATEN_BY_ROW},
    {"unsqueeze", reshape, NULL, ATEN_VIEW | ATEN_BY_ROW},
    {"expand", expand, NULL, ATEN_VIEW | ATEN_BY_ROW},
    {"expand_as", expand, NULL, ATEN_VIEW | ATEN_BY_ROW},
    {"broadcast_to", expand, NULL, ATEN_VIEW | ATEN_BY_ROW},
    {"broadcast_tensors", broadcast_tensors, NULL, ATEN_BY_ROW},
    {"meshgrid", meshgrid, NULL, ATEN_BY_ROW},
    {"permute", permute, NULL, ATEN_VIEW | ATEN_BY_ROW},
    {"transpose", transpose, dims, ATEN_VIEW | ATEN_BY_ROW},
    {"swapdims", transpose, dims, ATEN_VIEW | ATEN_BY_ROW},
    {"swapaxes", transpose, axes, ATEN_VIEW | ATEN_BY_ROW},
    {"t", reverse_dimensions, NULL, ATEN_VIEW | ATEN_BY_ROW},
    {"numpy_T", reverse_dimensions, NULL, ATEN_VIEW | ATEN_BY_ROW},
    {"mT", transpose_matrices, NULL, ATEN_VIEW | ATEN_BY_ROW},
    {"movedim", movedim, NULL, ATEN_VIEW | ATEN_BY_ROW},
    {"moveaxis", movedim, NULL, ATEN_VIEW | ATEN_BY_ROW},
    {"slice", slice, NULL, ATEN_VIEW | ATEN_BY_ROW},
    {"narrow", narrow, NULL, ATEN_VIEW | ATEN_BY_ROW},
    {"select", select_one, NULL, ATEN_VIEW | ATEN_BY_ROW},
    {"split", split, NULL, ATEN_VIEW | ATEN_BY_ROW},
    {"split_with_sizes", split, NULL, ATEN_VIEW | ATEN_BY_ROW},
    {"unsafe_split", split, NULL, ATEN_VIEW | ATEN_BY_ROW},
    {"tensor_split", split, NULL, ATEN_VIEW | ATEN_BY_ROW},
    {"chunk", split, NULL, ATEN_VIEW | ATEN_BY_ROW},
    {"unsafe_chunk", split, NULL, ATEN_VIEW | ATEN_BY_ROW},
    {"unbind", unbind, NULL, ATEN_VIEW | ATEN_BY_ROW},
    {"matrix_H", reverse_dimensions, NULL, ATEN_VIEW | ATEN_BY_ROW},
    {"mH", transpose_matrices, NULL, ATEN_VIEW | ATEN_BY_ROW},
    {"adjoint", transpose_matrices, NULL, ATEN_VIEW | ATEN_BY_ROW},
    {0},
};
