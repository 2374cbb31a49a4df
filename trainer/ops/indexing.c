/* Reading and writing at computed positions: x[i, j], torch.gather and index_put. Each sees x as a
 * table, and folds its indices into row numbers. An index out of range reads NaN and writes
 * nothing. */
#include "ops/op.h"

enum { ROWS }; /* saved: the row number for each element of the broadcast indices */
enum { MAX_INDEXED_SIZE = 1 << 24 };

/* The dimensions of x that are indexed, and an index for each. */
typedef struct {
    int count;
    tensor indices[MAX_RANK];
    bool from_end; /* whether an index may be negative */
} picker;

static ckpt_status fold_indices(op_call *call, const picker *by, ckpt_error *err)
{
    program *code = call->program;
    const shape *of = &call->inputs[0].shape;
    shape picked = {0};
    int64_t entries = 1;
    for (int i = 0; i < by->count && i < of->rank; i++) {
        TRY(op_broadcast(&picked, &by->indices[i].shape, call, err));
        entries *= of->sizes[i];
        if (of->sizes[i] > MAX_INDEXED_SIZE || entries > INT32_MAX)
            return ckpt_fail(err, CKPT_UNSUPPORTED, "shape %s is too large to index; split it",
                             shape_phrase(of).text);
    }
    if (by->count > of->rank || picked.rank + of->rank - by->count > MAX_RANK)
        return ckpt_fail(err, CKPT_INVALID,
                         "%d indices of shape %s do not fit shape %s; check them", by->count,
                         shape_phrase(&picked).text, shape_phrase(of).text);
    tensor rows = op_number(code, 0);
    for (int i = 0; i < by->count; i++) {
        const tensor next = op_retyped(&by->indices[i], ELEMENT_FLOAT);
        const float size = (float)of->sizes[i];
        rows = program_pointwise_with(code, POINTWISE_INDEX_WITHIN, &rows, &next, size,
                                      by->from_end ? -size : 0);
    }
    rows = program_row_major(code, &rows);
    call->result->saved[ROWS] = op_retyped(&rows, ELEMENT_INDEX);
    return CKPT_OK;
}

static shape picked_shape(const op_call *call, int indexed)
{
    const shape *of = &call->inputs[0].shape;
    shape picked = call->result->saved[ROWS].shape;
    for (int i = indexed; i < of->rank; i++)
        picked.sizes[picked.rank++] = of->sizes[i];
    return picked;
}

static tensor flat_rows(const op_call *call)
{
    tensor rows = call->result->saved[ROWS];
    rows.shape = (shape){1, {shape_count(&rows.shape)}};
    return rows;
}

/* Picks from `whole`, which is shaped like x. */
static tensor read_rows(const op_call *call, const tensor *whole, int indexed)
{
    const element type = whole->type == ELEMENT_INDEX ? ELEMENT_INDEX : ELEMENT_FLOAT;
    tensor table = program_convert(call->program, whole, type, LAYOUT_ROW_MAJOR);
    table.type = ELEMENT_FLOAT;
    table.shape = shape_as_matrix(&call->inputs[0].shape, indexed);
    const tensor rows = flat_rows(call);
    tensor picked = program_compute(call->program, (kernel){KERNEL_GATHER_ROWS, {table, rows}},
                                    (shape){2, {rows.shape.sizes[0], table.shape.sizes[1]}});
    picked.shape = picked_shape(call, indexed);
    return op_retyped(&picked, type);
}

/* A tensor shaped like x, of the sums of what goes to each place. */
static tensor sum_rows(const op_call *call, const tensor *parts, int indexed)
{
    const shape table = shape_as_matrix(&call->inputs[0].shape, indexed);
    const tensor rows = flat_rows(call);
    tensor all = tensor_expanded(parts, picked_shape(call, indexed));
    all = program_row_major(call->program, &all);
    all.shape = (shape){2, {rows.shape.sizes[0], table.sizes[1]}};
    kernel job = {KERNEL_SCATTER_ROWS, {all, rows}, .as.labels.ignored_index = -1};
    tensor sums = program_compute(call->program, job, table);
    sums.shape = call->inputs[0].shape;
    return sums;
}

static picker inputs_from(const op_call *call, int first)
{
    picker by = {.from_end = true};
    for (int i = first; i < MAX_NODE_INPUTS && call->inputs[i].type; i++)
        by.indices[by.count++] = call->inputs[i];
    return by;
}

static ckpt_status pick(op_call *call, const picker *by, ckpt_error *err)
{
    TRY(fold_indices(call, by, err));
    call->result->value.shape = picked_shape(call, by->count);
    if (shape_is_usable(&call->result->value.shape))
        call->result->value = read_rows(call, &call->inputs[0], by->count);
    return CKPT_OK;
}

static ckpt_status index_forward(op_call *call, ckpt_error *err)
{
    const picker by = inputs_from(call, 1);
    call->index_limit = by.count == 1 ? call->inputs[0].shape.sizes[0] : 0;
    return pick(call, &by, err);
}

static void index_backward(tensor *gradients, const op_call *call)
{
    gradients[0] = sum_rows(call, &call->result->gradient, inputs_from(call, 1).count);
}

const op op_index = {
    .name = "index",
    .input_count = 2,
    .optional_inputs = MAX_NODE_INPUTS - 2,
    .reads_indices = {false, true, true, true, true, true, true, true},
    .any_layout = true,
    .any_type = true,
    .forward = index_forward,
    .backward = index_backward,
};

static const setting gather_table[] = {OP_DIMENSION("dim", SETTING_REQUIRED), {0}};

static ckpt_status gather(op_call *call, ckpt_error *err)
{
    const shape *of = &call->inputs[0].shape, *picked = &call->inputs[1].shape;
    int dimension;
    TRY(op_dimension_at(&dimension, call, 0, err));
    picker by = {of->rank};
    for (int i = 0; i < of->rank; i++) {
        if (picked->rank != of->rank || (i != dimension && picked->sizes[i] > of->sizes[i]))
            return ckpt_fail(err, CKPT_INVALID,
                             "indices of shape %s do not fit shape %s; they may be larger only in "
                             "dimension %d",
                             shape_phrase(picked).text, shape_phrase(of).text, dimension);
        by.indices[i] = i == dimension ? call->inputs[1] : op_count_along(call->program, picked, i);
    }
    call->index_limit = of->sizes[dimension];
    call->result->works_along = 1U << dimension;
    return pick(call, &by, err);
}

static void gather_backward(tensor *gradients, const op_call *call)
{
    gradients[0] = sum_rows(call, &call->result->gradient, call->inputs[0].shape.rank);
}

const op op_gather = {
    .name = "gather",
    .input_count = 2,
    .reads_indices = {[1] = true},
    .any_layout = true,
    .any_type = true,
    .settings = gather_table,
    .forward = gather,
    .backward = gather_backward,
};

static const setting put_table[] = {{"accumulate", SETTING_BOOL}, {0}};
enum { WRITES = ROWS + 1 }; /* saved: how many values go to each place */

/* PyTorch leaves open which of several values for one place is kept. Their mean keeps equal ones.
 */
static ckpt_status index_put(op_call *call, ckpt_error *err)
{
    program *code = call->program;
    const picker by = inputs_from(call, 2);
    TRY(fold_indices(call, &by, err));
    const shape picked = picked_shape(call, by.count), *given = &call->inputs[1].shape;
    if (!shape_is_usable(&picked) || !shape_expands_to(given, &picked))
        return ckpt_fail(err, CKPT_INVALID,
                         "values of shape %s do not broadcast to %s; reshape them",
                         shape_phrase(given).text, shape_phrase(&picked).text);
    tensor kept = op_values(code, &call->inputs[0]), added = op_values(code, &call->inputs[1]);
    added = sum_rows(call, &added, by.count);
    if (op_setting(call, 0) == 0) {
        const tensor one = op_number(code, 1);
        const tensor writes = call->result->saved[WRITES] = sum_rows(call, &one, by.count);
        const tensor divisor = program_pointwise(code, POINTWISE_MAXIMUM, &writes, &one);
        added = program_pointwise(code, POINTWISE_DIV, &added, &divisor);
        kept = program_pointwise(code, POINTWISE_KEEP_UNLESS, &kept, &writes);
    }
    call->result->value = program_pointwise(code, POINTWISE_ADD, &kept, &added);
    return CKPT_OK;
}

static void index_put_backward(tensor *gradients, const op_call *call)
{
    program *code = call->program;
    const tensor *g = &call->result->gradient, *writes = &call->result->saved[WRITES];
    if (call->needs_gradient[0])
        gradients[0] =
            writes->type ? program_pointwise(code, POINTWISE_KEEP_UNLESS, g, writes) : *g;
    if (call->needs_gradient[1]) {
        const tensor picked = read_rows(call, g, inputs_from(call, 2).count);
        gradients[1] = op_sum_to(code, &picked, call->inputs[1].shape, 1);
    }
}

const op op_index_put = {
    .name = "index_put",
    .input_count = 3,
    .optional_inputs = MAX_NODE_INPUTS - 3,
    .reads_indices = {false, false, true, true, true, true, true, true},
    .any_layout = true,
    .any_type = true,
    .settings = put_table,
    .forward = index_put,
    .backward = index_put_backward,
};
