/* Ops that show the same elements in another shape or order, and copy only when they must. */
#include "ops/op.h"

#include <inttypes.h>

/* A table's entry for a position along a dimension. */
#define POSITION(key, fallback)                                                                    \
    {                                                                                              \
        key, SETTING_INT, {fallback}, -LARGEST_COUNT, LARGEST_COUNT                                \
    }

// clang-format off
static const setting flatten_table[] = {OP_DIMENSION("start_dim", 1), OP_DIMENSION("end_dim", -1), {0}};
static const setting dim_table[] = {OP_DIMENSION("dim", SETTING_REQUIRED), {0}};
static const setting cat_table[] = {OP_DIMENSION("dim", 0), {0}};
static const setting transpose_table[] = {
    OP_DIMENSION("dim0", SETTING_REQUIRED), OP_DIMENSION("dim1", SETTING_REQUIRED), {0}};
static const setting select_table[] = {
    OP_DIMENSION("dim", SETTING_REQUIRED), POSITION("index", SETTING_REQUIRED), {0}};
static const setting slice_table[] = {
    OP_DIMENSION("dim", 0), POSITION("start", 0), POSITION("end", LARGEST_COUNT),
    {"step", SETTING_INT, {1}, 1, INT32_MAX}, {0}};
static const setting shape_table[] = {
    {"shape", SETTING_LIST, {SETTING_REQUIRED}, -1, INT32_MAX}, {0}};
static const setting permute_table[] = {
    {"dims", SETTING_LIST, {SETTING_REQUIRED}, -MAX_RANK, MAX_RANK - 1}, {0}};
// clang-format on

/* ---- New shapes ------------------------------------------------------------------------------ */

static ckpt_status give_shape(op_call *call, shape to)
{
    call->result->value = program_reshape(call->program, &call->inputs[0], to);
    return CKPT_OK;
}

static void restore_shape(tensor *gradients, const op_call *call)
{
    gradients[0] = program_reshape(call->program, &call->result->gradient, call->inputs[0].shape);
}

static ckpt_status flatten(op_call *call, ckpt_error *err)
{
    const shape *from = &call->inputs[0].shape;
    int start, end;
    if (op_dimension_at(&start, call, 0, err) || op_dimension_at(&end, call, 1, err) || start > end)
        return ckpt_fail(err, CKPT_INVALID, "start_dim and end_dim are not a range of shape %s",
                         shape_phrase(from).text);
    shape merged = {0};
    for (int i = 0; i < from->rank; i++) {
        if (i > start && i <= end)
            merged.sizes[start] *= from->sizes[i];
        else
            merged.sizes[merged.rank++] = from->sizes[i];
    }
    return give_shape(call, merged);
}

/* A size of 0 keeps the input's, which lets a model leave the batch size open. */
static ckpt_status reshape(op_call *call, ckpt_error *err)
{
    const shape *from = &call->inputs[0].shape, given = op_shape(&call->settings->at[0]);
    shape to = given;
    int open = -1;
    for (int i = 0; i < to.rank; i++) {
        if (to.sizes[i] == 0 && i < from->rank)
            to.sizes[i] = from->sizes[i];
        if (to.sizes[i] == -1 && open < 0)
            to.sizes[open = i] = 1;
    }
    if (open >= 0 && shape_is_usable(&to))
        to.sizes[open] = shape_count(from) / shape_count(&to);
    if (!shape_is_usable(&to) || shape_count(&to) != shape_count(from))
        return ckpt_fail(err, CKPT_INVALID,
                         "cannot reshape %s to %s; use 0 to keep a size, and one -1 for the rest",
                         shape_phrase(from).text, shape_phrase(&given).text);
    return give_shape(call, to);
}

static ckpt_status squeeze(op_call *call, ckpt_error *err)
{
    const shape *from = &call->inputs[0].shape;
    int dimension;
    TRY(op_dimension_at(&dimension, call, 0, err));
    return give_shape(call, from->sizes[dimension] == 1 ? op_without(from, dimension) : *from);
}

static ckpt_status unsqueeze(op_call *call, ckpt_error *err)
{
    shape to = call->inputs[0].shape;
    int dimension;
    if (to.rank++ == MAX_RANK)
        return ckpt_fail(err, CKPT_INVALID, "would give over %d dimensions; merge some", MAX_RANK);
    TRY(op_dimension(&dimension, (int64_t)op_setting(call, 0), to.rank, call, err));
    for (int i = to.rank - 1; i > dimension; i--)
        to.sizes[i] = to.sizes[i - 1];
    to.sizes[dimension] = 1;
    return give_shape(call, to);
}

/* -1 keeps the input's size, and 0 takes the second input's. */
static ckpt_status expand(op_call *call, ckpt_error *err)
{
    const shape *from = &call->inputs[0].shape, *like = &call->inputs[1].shape;
    shape to = op_shape(&call->settings->at[0]);
    for (int i = 0, extra = to.rank - from->rank; i < to.rank && extra >= 0; i++) {
        if (to.sizes[i] == -1 && i >= extra)
            to.sizes[i] = from->sizes[i - extra];
        if (to.sizes[i] == 0 && i < like->rank)
            to.sizes[i] = like->sizes[i];
    }
    if (!shape_is_usable(&to) || !shape_expands_to(from, &to))
        return ckpt_fail(err, CKPT_INVALID, "cannot expand %s to %s; only sizes of 1 can grow",
                         shape_phrase(from).text, shape_phrase(&to).text);
    call->result->value = tensor_expanded(&call->inputs[0], to);
    return CKPT_OK;
}

static void sum_copies(tensor *gradients, const op_call *call)
{
    if (call->needs_gradient[0])
        gradients[0] = op_sum_to(call->program, &call->result->gradient, call->inputs[0].shape, 1);
}

/* ---- New orders ------------------------------------------------------------------------------ */

static ckpt_status read_order(int order[MAX_RANK], const op_call *call, ckpt_error *err)
{
    const shape *from = &call->inputs[0].shape;
    if (call->op->settings == transpose_table) {
        int a, b;
        TRY(op_dimension_at(&a, call, 0, err));
        TRY(op_dimension_at(&b, call, 1, err));
        for (int i = 0; i < from->rank; i++)
            order[i] = i == a ? b : i == b ? a : i;
        return CKPT_OK;
    }
    const shape given = op_shape(&call->settings->at[0]);
    unsigned seen = 0;
    for (int i = 0; i < given.rank; i++) {
        TRY(op_dimension(&order[i], given.sizes[i], from->rank, call, err));
        seen |= 1u << order[i];
    }
    if (given.rank != from->rank || seen + 1 != 1u << from->rank)
        return ckpt_fail(err, CKPT_INVALID, "dims must name each dimension of shape %s once",
                         shape_phrase(from).text);
    return CKPT_OK;
}

static ckpt_status reorder(op_call *call, ckpt_error *err)
{
    int order[MAX_RANK] = {0};
    TRY(read_order(order, call, err));
    call->result->value = tensor_permuted(&call->inputs[0], order);
    return CKPT_OK;
}

static void restore_order(tensor *gradients, const op_call *call)
{
    int order[MAX_RANK] = {0}, inverse[MAX_RANK] = {0};
    read_order(order, call, &(ckpt_error){0});
    for (int i = 0; i < call->inputs[0].shape.rank; i++)
        inverse[order[i]] = i;
    gradients[0] = tensor_permuted(&call->result->gradient, inverse);
}

/* ---- Parts ----------------------------------------------------------------------------------- */

static int64_t position_in(int64_t size, double given)
{
    return (int64_t)fmin(fmax(given < 0 ? given + (double)size : given, 0), (double)size);
}

/* The part of `whole`, which is shaped like the input, that a slice or a select takes. */
static ckpt_status part_of(tensor *out, const tensor *whole, const op_call *call, ckpt_error *err)
{
    int dimension;
    TRY(op_dimension_at(&dimension, call, 0, err));
    int64_t size = whole->shape.sizes[dimension], start = position_in(size, op_setting(call, 1));
    bool selects = call->op->settings == select_table;
    int64_t end = selects ? start + 1 : position_in(size, op_setting(call, 2));
    int64_t step = selects ? 1 : (int64_t)op_setting(call, 3), strides[MAX_RANK] = {0};
    if (end <= start || end > size || (selects && op_setting(call, 1) < (double)-size))
        return ckpt_fail(err, CKPT_INVALID,
                         "takes nothing from dimension %d of shape %s; check the positions",
                         dimension, shape_phrase(&whole->shape).text);
    *out = tensor_narrowed(whole, dimension, start, (end - start + step - 1) / step);
    for (int i = 0, kept = 0; i < whole->shape.rank; i++)
        if (!selects || i != dimension)
            strides[kept++] = tensor_stride(whole, i) * (i == dimension ? step : 1);
    *out = tensor_with_strides(out, selects ? op_without(&out->shape, dimension) : out->shape,
                               strides);
    return CKPT_OK;
}

static ckpt_status take_part(op_call *call, ckpt_error *err)
{
    return part_of(&call->result->value, &call->inputs[0], call, err);
}

/* The parts of a split share one gradient, so that n parts do not cost n passes over the whole. */
static void pad_part(tensor *gradients, const op_call *call)
{
    program *code = call->program;
    const tensor *g = &call->result->gradient;
    const bool adds = call->gradient_so_far.type != ELEMENT_NONE;
    tensor part = {0};
    gradients[0] = adds ? call->gradient_so_far : program_tensor_like(code, g->type, call->inputs);
    part_of(&part, &gradients[0], call, &(ckpt_error){0});
    if (adds) {
        program_accumulate(code, &part, g);
        return;
    }
    const tensor memory = {g->type, gradients->buffer, {1, {shape_count(&gradients->shape)}}};
    program_emit(code, &(kernel){.kind = KERNEL_FILL, .outputs = {memory}});
    program_copy(code, &part, g);
}

static ckpt_status cat(op_call *call, ckpt_error *err)
{
    const tensor *in = call->inputs;
    tensor joined = in[0];
    int dimension, count = 1;
    TRY(op_dimension_at(&dimension, call, 0, err));
    for (; count < MAX_NODE_INPUTS && in[count].type; count++) {
        shape wanted = op_without(&in[0].shape, dimension),
              got = op_without(&in[count].shape, dimension);
        if (in[count].shape.rank != in[0].shape.rank || !shape_equal(&wanted, &got) ||
            (in[count].type == ELEMENT_INDEX) != (in[0].type == ELEMENT_INDEX))
            return ckpt_fail(err, CKPT_INVALID,
                             "cannot join shapes %s and %s; they must be both values or both "
                             "labels, and differ only in dimension %d",
                             shape_phrase(&in[0].shape).text, shape_phrase(&in[count].shape).text,
                             dimension);
        joined.shape.sizes[dimension] += in[count].shape.sizes[dimension];
        joined.type = in[count].type == joined.type ? joined.type : ELEMENT_FLOAT;
    }
    call->result->value = joined = program_tensor_like(call->program, joined.type, &joined);
    for (int64_t i = 0, start = 0; i < count; start += in[i++].shape.sizes[dimension]) {
        tensor part = tensor_narrowed(&joined, dimension, start, in[i].shape.sizes[dimension]);
        program_copy(call->program, &part, &in[i]);
    }
    return CKPT_OK;
}

static void split(tensor *gradients, const op_call *call)
{
    const tensor *in = call->inputs;
    int dimension;
    op_dimension_at(&dimension, call, 0, &(ckpt_error){0});
    for (int64_t i = 0, start = 0; i < MAX_NODE_INPUTS && in[i].type; i++) {
        int64_t length = in[i].shape.sizes[dimension];
        gradients[i] = tensor_narrowed(&call->result->gradient, dimension, start, length);
        start += length;
    }
}

#define VIEW(label, table, there, back, ...)                                                       \
    const op op_##label = {.name = #label,                                                         \
                           .input_count = 1,                                                       \
                           .any_layout = true,                                                     \
                           .rearranges = true,                                                     \
                           .settings = (table),                                                    \
                           .forward = (there),                                                     \
                           .backward = (back),                                                     \
                           __VA_ARGS__}

VIEW(identity, NULL, op_pass_value, restore_shape, );
VIEW(detach, NULL, op_pass_value, NULL, );
VIEW(flatten, flatten_table, flatten, restore_shape, );
VIEW(reshape, shape_table, reshape, restore_shape, );
VIEW(squeeze, dim_table, squeeze, restore_shape, );
VIEW(unsqueeze, dim_table, unsqueeze, restore_shape, );
VIEW(expand, shape_table, expand, sum_copies, .optional_inputs = 1, .reads_shape = {[1] = true});
VIEW(permute, permute_table, reorder, restore_order, );
VIEW(transpose, transpose_table, reorder, restore_order, );
VIEW(slice, slice_table, take_part, pad_part, .takes_part = true);
VIEW(select, select_table, take_part, pad_part, .takes_part = true);
VIEW(cat, cat_table, cat, split, .optional_inputs = MAX_NODE_INPUTS - 1);
