/* ATen's ops that copy elements into a new arrangement: joins, repeats, shifts and padding. */
#include "aten/table.h"

#include <stdlib.h>
#include <string.h>

typedef enum { JOIN_ALONG, JOIN_STACKED, JOIN_ROWS, JOIN_COLUMNS } joining;

/* Labels stay indices, so that the data that they come from is checked against their table. */
static aten_tensor emit_joinable(aten_call *call, aten_tensor x)
{
    const ckpt_dtype result = aten_result(call, 0).dtype;
    const bool whole = result == CKPT_INT64 || result == CKPT_INT32;
    x = whole && x.dtype != CKPT_BOOL8 ? x : emit_values(call, x);
    return whole ? emit_indices(call, x) : x;
}

static void join(aten_call *call)
{
    const joining how = *(const joining *)aten_variant(call);
    const int listed = aten_input_count(call, "tensors"), rank = aten_result(call, 0).shape.rank;
    const int dimension =
        aten_dimension(call, aten_int(call, "dim", how == JOIN_COLUMNS && rank > 1), rank);
    aten_tensor *parts = calloc((size_t)listed + 1, sizeof *parts);
    if (!parts) {
        aten_refuse(call, "out of memory");
        return;
    }
    int count = 0;
    for (int i = 0; i < listed; i++) {
        aten_tensor part = aten_input_at(call, "tensors", i);
        if (part.node == NO_NODE)
            continue;
        if (how == JOIN_STACKED || (how != JOIN_ALONG && part.shape.rank < rank))
            part = emit_unsqueeze(call, part, dimension);
        parts[count++] = emit_joinable(call, part);
    }
    if (count == 0)
        aten_refuse(call, "has nothing to join");
    aten_return(call, emit_cat(call, parts, count, dimension));
    free(parts);
}

/* Grows a dimension to `size` by repeating the whole of it, or each of its elements. */
static aten_tensor emit_repeated(aten_call *call, aten_tensor x, int dimension, int64_t size,
                                 bool each)
{
    shape to = x.shape;
    if (!aten_needs_rank(call, x, dimension + 1, MAX_RANK) || to.sizes[dimension] == size)
        return x;
    const int64_t times = size / to.sizes[dimension];
    to.sizes[dimension] = size;
    x = emit_unsqueeze(call, x, dimension + each);
    shape grown = x.shape;
    if (!aten_failed(call))
        grown.sizes[dimension + each] = times;
    return emit_reshape(call, emit_expand(call, x, grown), to);
}

static void repeat(aten_call *call)
{
    aten_tensor x = aten_input(call, "self");
    const shape to = aten_result(call, 0).shape;
    for (int missing = to.rank - x.shape.rank; missing > 0; missing--)
        x = emit_unsqueeze(call, x, 0);
    for (int i = 0; i < to.rank; i++)
        x = emit_repeated(call, x, i, to.sizes[i], false);
    aten_return(call, x);
}

static aten_tensor emit_flat(aten_call *call, aten_tensor x)
{
    return emit_reshape(call, x, (shape){1, {shape_count(&x.shape)}});
}

static void repeat_interleave(aten_call *call)
{
    if (aten_is_tensor(call, "repeats"))
        aten_refuse(call, "repeats must be one number");
    aten_tensor x = aten_input(call, "self");
    x = aten_has(call, "dim") ? x : emit_flat(call, x);
    const int dimension = aten_dimension_of(call, x, "dim", 0);
    aten_return(
        call, emit_repeated(call, x, dimension, aten_result(call, 0).shape.sizes[dimension], true));
}

static void roll(aten_call *call)
{
    const shape shifts = aten_ints(call, "shifts"), dimensions = aten_ints(call, "dims");
    aten_tensor x = aten_input(call, "self");
    x = dimensions.rank ? x : emit_flat(call, x);
    for (int i = 0; i < shifts.rank && aten_needs_rank(call, x, 1, MAX_RANK); i++) {
        const int dimension = aten_dimension(call, dimensions.sizes[i], x.shape.rank);
        const int64_t size = x.shape.sizes[dimension],
                      shift = (shifts.sizes[i] % size + size) % size;
        if (shift == 0)
            continue;
        aten_tensor parts[] = {emit_narrow(call, x, dimension, size - shift, shift),
                               emit_narrow(call, x, dimension, 0, size - shift)};
        x = emit_cat(call, parts, 2, dimension);
    }
    aten_return_reshaped(call, 0, x);
}

static aten_tensor emit_flipped(aten_call *call, aten_tensor x, int64_t given)
{
    const int dimension = aten_dimension(call, given, x.shape.rank);
    const int64_t size = x.shape.sizes[dimension];
    const aten_tensor places = emit_count_along(call, (shape){1, {size}}, 0);
    return emit_take(call, x, dimension, emit_affine(call, places, -1, (double)size - 1));
}

static void flip(aten_call *call)
{
    aten_tensor x = aten_input(call, "self");
    const shape *fixed = aten_variant(call), dimensions = fixed ? *fixed : aten_ints(call, "dims");
    for (int i = 0; i < dimensions.rank; i++)
        x = emit_flipped(call, x, dimensions.sizes[i]);
    aten_return(call, x);
}

static void rot90(aten_call *call)
{
    aten_tensor x = aten_input(call, "self");
    const shape plane = aten_has(call, "dims") ? aten_ints(call, "dims") : (shape){2, {0, 1}};
    const int from = aten_dimension(call, plane.sizes[0], x.shape.rank);
    const int to = aten_dimension(call, plane.sizes[1], x.shape.rank);
    for (int64_t turns = (aten_int(call, "k", 1) % 4 + 4) % 4; turns > 0; turns--)
        x = emit_transpose(call, emit_flipped(call, x, to), from, to);
    aten_return(call, x);
}

static void pad_with_own_elements(aten_call *call, aten_tensor x, shape amounts, const char *mode)
{
    x.node = aten_emit(call, &op_pad, ATEN_INPUTS(x.node),
                       ATEN_SETTINGS({"pad", .list = &amounts}, {"mode", .word = mode}));
    x.shape = aten_result(call, 0).shape;
    aten_return(call, x);
}

static void pad(aten_call *call)
{
    aten_tensor x = aten_input(call, "self");
    const char *mode = aten_text(call, "mode", "constant");
    if (strcmp(mode, "constant") != 0) {
        pad_with_own_elements(call, x, aten_ints(call, "pad"), mode);
        return;
    }
    const double value = aten_number(call, "value", 0);
    for (int i = 0; i + 1 < aten_number_count(call, "pad"); i += 2) {
        const int64_t before =
            (int64_t)fmax(fmin(aten_number_at(call, "pad", i), LARGEST_COUNT), -LARGEST_COUNT);
        const int64_t after =
            (int64_t)fmax(fmin(aten_number_at(call, "pad", i + 1), LARGEST_COUNT), -LARGEST_COUNT);
        x = emit_pad(call, x, aten_dimension(call, -1 - i / 2, x.shape.rank), before, after, value);
    }
    aten_return(call, x);
}

static void pad_by_mode(aten_call *call)
{
    pad_with_own_elements(call, aten_input(call, "self"), aten_ints(call, "padding"),
                          aten_variant(call));
}

static void unfold(aten_call *call)
{
    aten_tensor x = aten_input(call, "self");
    const int dimension = aten_dimension_of(call, x, "dimension", 0);
    const window_axis window = {(int)aten_int(call, "size", 0), (int)aten_int(call, "step", 0), 0,
                                1};
    x = emit_windows(call, x, dimension, window);
    aten_return(call, emit_move(call, x, dimension + 1, x.shape.rank - 1));
}

static void channel_shuffle(aten_call *call)
{
    const aten_tensor x = aten_input(call, "self");
    const int64_t groups = aten_int(call, "groups", 1), *sizes = x.shape.sizes;
    if (groups < 1)
        aten_refuse(call, "groups must be positive");
    if (!aten_needs_rank(call, x, 2, MAX_RANK))
        return;
    const shape grouped = {
        4, {sizes[0], groups, sizes[1] / groups, shape_count(&x.shape) / sizes[0] / sizes[1]}};
    aten_return_reshaped(call, 0, emit_transpose(call, emit_reshape(call, x, grouped), 1, 2));
}

static void diff(aten_call *call)
{
    aten_tensor parts[3];
    int count = 0;
    static const char *const names[] = {"prepend", "self", "append"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (i == 1 || aten_has(call, names[i]))
            parts[count++] = emit_values(call, aten_input(call, names[i]));
    const int dimension = aten_dimension_of(call, parts[0], "dim", -1);
    const op *difference = aten_result(call, 0).dtype == CKPT_BOOL8 ? &op_ne : &op_sub;
    aten_tensor x = emit_cat(call, parts, count, dimension);
    for (int64_t n = aten_int(call, "n", 1); n > 0 && !aten_failed(call); n--) {
        const int64_t length = x.shape.sizes[dimension] - 1;
        const aten_tensor later = emit_narrow(call, x, dimension, 1, length);
        x = emit_binary(call, difference, later, emit_narrow(call, x, dimension, 0, length));
    }
    aten_return(call, x);
}

const aten_op aten_copies[] = {
    {"cat", join, &(const joining){JOIN_ALONG}},
    {"concat", join, &(const joining){JOIN_ALONG}},
    {"concatenate", join, &(const joining){JOIN_ALONG}},
    {"stack", join, &(const joining){JOIN_STACKED}},
    {"vstack", join, &(const joining){JOIN_ROWS}},
    {"hstack", join, &(const joining){JOIN_COLUMNS}},
    {"repeat", repeat},
    {"tile", repeat},
    {"repeat_interleave", repeat_interleave},
    {"roll", roll},
    {"flip", flip},
    {"pad", pad},
    {"constant_pad_nd", pad},
    {"reflection_pad1d", pad_by_mode, "reflect"},
    {"reflection_pad2d", pad_by_mode, "reflect"},
    {"replication_pad1d", pad_by_mode, "replicate"},
    {"replication_pad2d", pad_by_mode, "replicate"},
    {"unfold", unfold, NULL, ATEN_VIEW},
    {"channel_shuffle", channel_shuffle},
    {"diff", diff},
    {"rot90", rot90},
    {"flipud", flip, &(const shape){1, {0}}},
    {"fliplr", flip, &(const shape){1, {1}}},
    {"column_stack", join, &(const joining){JOIN_COLUMNS}},
    {0},
};
