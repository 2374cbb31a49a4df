/* What many ops need: their settings, conversions, and sums over dimensions. */
#include "ops/op.h"

#include <inttypes.h>

ckpt_status op_dimension(int *out, int64_t given, int rank, const op_call *call, ckpt_error *err)
{
    *out = 0;
    if (given < -rank || given >= rank)
        return ckpt_fail(err, CKPT_INVALID,
                         "there is no dimension %" PRId64 " for an input of shape %s; check it",
                         given, shape_phrase(&call->inputs[0].shape).text);
    *out = (int)(given < 0 ? given + rank : given);
    return CKPT_OK;
}

ckpt_status op_dimension_at(int *out, const op_call *call, int which, ckpt_error *err)
{
    return op_dimension(out, (int64_t)op_setting(call, which), call->inputs[0].shape.rank, call,
                        err);
}

ckpt_status op_pass_value(op_call *call, ckpt_error *err)
{
    (void)err;
    call->result->value = call->inputs[0];
    return CKPT_OK;
}

void op_pass_gradient(tensor *gradients, const op_call *call)
{
    gradients[0] = call->result->gradient;
}

ckpt_status op_second_operand(op_call *call, int number, ckpt_error *err)
{
    bool given = op_setting(call, number) != SETTING_ABSENT;
    if (given == (call->inputs[1].type != ELEMENT_NONE))
        return ckpt_fail(err, CKPT_INVALID, "needs either a second input or \"%s\"; give just one",
                         call->op->settings[number].key);
    call->result->saved[0] =
        given ? op_number(call->program, (float)op_setting(call, number)) : call->inputs[1];
    return CKPT_OK;
}

ckpt_status op_broadcast(shape *all, const shape *next, const op_call *call, ckpt_error *err)
{
    if (shape_broadcast(all, all, next))
        return CKPT_OK;
    return ckpt_fail(err, CKPT_INVALID, "cannot %s shapes %s and %s; they must broadcast",
                     call->op->name, shape_phrase(all).text, shape_phrase(next).text);
}

shape op_without(const shape *from, int dimension)
{
    shape rest = {0};
    for (int i = 0; i < from->rank; i++)
        if (i != dimension)
            rest.sizes[rest.rank++] = from->sizes[i];
    return rest;
}

tensor op_moved(const tensor *x, int from, int to)
{
    int order[MAX_RANK] = {0};
    for (int i = 0, next = 0; i < x->shape.rank; i++) {
        next += i != to && next == from;
        order[i] = i == to ? from : next++;
    }
    return tensor_permuted(x, order);
}

tensor op_exact(program *code, const tensor *x)
{
    return program_convert(code, x, ELEMENT_FLOAT, LAYOUT_ROW_MAJOR);
}

tensor op_number(program *code, float value)
{
    return program_compute(code, (kernel){.kind = KERNEL_FILL, .shift = value}, (shape){0});
}

/* The dimensions from the outermost in memory to the innermost, and each one's place there. */
static void memory_order(int *order, int *places, const tensor *x)
{
    for (int i = 0; i < x->shape.rank; i++) {
        places[i] = 0;
        for (int other = 0; other < x->shape.rank; other++) {
            int64_t lead = tensor_stride(x, other) - tensor_stride(x, i);
            places[i] += lead > 0 || (lead == 0 && other < i);
        }
        order[places[i]] = i;
    }
}

/* Works in the order of memory, so that no layout needs a copy: one kernel for each run of
 * neighbouring dimensions. */
tensor op_reduce(program *code, const tensor *x, unsigned dimensions, reduction how, float factor)
{
    int order[MAX_RANK] = {0}, places[MAX_RANK] = {0}, rank = x->shape.rank;
    memory_order(order, places, x);
    tensor result = tensor_permuted(x, order);
    for (int start = 0, end; start < rank; start = end + 1) {
        shape left = result.shape, parts = {3, {1, 1, 1}};
        for (end = start; end < rank && (dimensions >> order[end] & 1 || left.sizes[end] == 1);)
            left.sizes[end++] = 1;
        for (int i = 0; i < rank; i++)
            parts.sizes[(i >= start) + (i >= end)] *= result.shape.sizes[i];
        if (parts.sizes[1] == 1)
            continue;
        kernel job = {.kind = KERNEL_REDUCE, .scale = factor, .as.reduction = how};
        job.inputs[0] = program_row_major(code, &result);
        job.inputs[0].shape = parts;
        result = program_compute(code, job, left);
        factor = 1;
    }
    result = tensor_permuted(&result, places);
    return program_scaled(code, &result, factor);
}

tensor op_sum_to(program *code, const tensor *x, shape to, float factor)
{
    unsigned dimensions = 0;
    for (int i = 0, extra = x->shape.rank - to.rank; i < x->shape.rank; i++)
        dimensions |= (unsigned)(i < extra || to.sizes[i - extra] == 1) << i;
    tensor sum = op_reduce(code, x, dimensions, REDUCE_SUM, factor);
    return shape_equal(&sum.shape, &to) ? sum : program_reshape(code, &sum, to);
}
