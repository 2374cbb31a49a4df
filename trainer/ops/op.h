/* What many ops need: their settings, conversions, and sums over dimensions. */
#ifndef TRAINER_OPS_OP_H
#define TRAINER_OPS_OP_H

#include "graph/op.h"

static inline double op_setting(const op_call *call, int which)
{
    return call->settings->at[which].value;
}

static inline shape op_shape(const setting_value *list)
{
    shape of = {(int)list->value};
    for (int i = 0; i < of.rank; i++)
        of.sizes[i] = list->items[i];
    return of;
}

/* A table's entry for a dimension. */
#define OP_DIMENSION(key, fallback)                                                                \
    {                                                                                              \
        key, SETTING_INT, {fallback}, -MAX_RANK, MAX_RANK - 1                                      \
    }

/* One of `rank` dimensions, which may be counted from the end. */
ckpt_status op_dimension(int *out, int64_t given, int rank, const op_call *call, ckpt_error *err);
/* The dimension of the first input that a setting names. */
ckpt_status op_dimension_at(int *out, const op_call *call, int which, ckpt_error *err);
/* The two passes of an op whose result is its first input. */
ckpt_status op_pass_value(op_call *call, ckpt_error *err);
void op_pass_gradient(tensor *gradients, const op_call *call);
/* Leaves the second input in saved[0], or the setting `number` if that stands in for it. */
ckpt_status op_second_operand(op_call *call, int number, ckpt_error *err);

/* Widens `all` to the shape that it and `next` broadcast to. */
ckpt_status op_broadcast(shape *all, const shape *next, const op_call *call, ckpt_error *err);
shape op_without(const shape *from, int dimension);

/* Each converts a tensor unless it already is of that kind. Values lose their fractions. */
tensor op_values(program *code, const tensor *x);
tensor op_indices(program *code, const tensor *x);
/* The same bits as another type of the same size. */
tensor op_retyped(const tensor *x, element type);
/* The indices of one dimension of a shape, shaped so that they broadcast along the others. */
tensor op_count_along(program *code, const shape *of, int dimension);

/* torch.movedim, as a view. */
tensor op_moved(const tensor *x, int from, int to);
/* Row-major fp32, which kernels want of weights, masks and statistics. */
tensor op_exact(program *code, const tensor *x);
tensor op_number(program *code, float value);
/* Reduces each dimension whose bit is set to a size of 1, and multiplies by `factor`. */
tensor op_reduce(program *code, const tensor *x, unsigned dimensions, reduction how, float factor);
/* Undoes the broadcast of a shape by summing. */
tensor op_sum_to(program *code, const tensor *x, shape to, float factor);

enum { LOSS_MEAN, LOSS_SUM, LOSS_EACH };
extern const char *const op_loss_reductions[];

#endif
