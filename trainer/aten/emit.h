/* Emits ops on tensors whose shapes are known, so that a translator reads like the formula that it
 * stands for. After a refusal these emit nothing, and the shapes that they give mean nothing.
 *
 * A tensor of a floating dtype always holds values. Any other may hold values or indices, and is
 * converted where it is used. */
#ifndef TRAINER_ATEN_EMIT_H
#define TRAINER_ATEN_EMIT_H

#include "aten/call.h"
#include "ops/table.h"

static const aten_tensor aten_none = {NO_NODE};

bool aten_is_floating(ckpt_dtype dtype);
/* One of `rank` dimensions, which may be counted from the end. */
int aten_dimension(aten_call *call, int64_t given, int rank);
/* The dimension of x that an argument names. */
int aten_dimension_of(aten_call *call, aten_tensor x, const char *name, int64_t fallback);
/* A bit for each dimension that an argument lists, or for all of them if it lists none. */
unsigned aten_dimensions_of(aten_call *call, aten_tensor x, const char *name);
/* An argument that is a tensor or a number. */
aten_tensor aten_operand(aten_call *call, const char *name);
/* Refuses a tensor of another rank, and says whether the call can go on. */
bool aten_needs_rank(aten_call *call, aten_tensor x, int least, int most);
/* Gives a result, which must have the recorded shape. */
void aten_return_at(aten_call *call, int index, aten_tensor x);
void aten_return(aten_call *call, aten_tensor x);
/* The same for elements that are in the right order, and for a tensor that broadcasts to it. */
void aten_return_reshaped(aten_call *call, int index, aten_tensor x);
void aten_return_expanded(aten_call *call, aten_tensor x);

/* An op that gives values of the shape `of`. */
aten_tensor emit_op(aten_call *call, const op *type, shape of, const int *inputs,
                    const aten_setting *given);

/* ---- Values ---------------------------------------------------------------------------------- */

aten_tensor emit_values(aten_call *call, aten_tensor x);
aten_tensor emit_indices(aten_call *call, aten_tensor x);
/* Tensor.to(dtype). */
aten_tensor emit_cast(aten_call *call, aten_tensor x, ckpt_dtype to);
aten_tensor emit_full(aten_call *call, shape of, double value);
/* The indices of one dimension of a shape, shaped so that they broadcast along the others. */
aten_tensor emit_count_along(aten_call *call, shape of, int dimension);

aten_tensor emit_unary(aten_call *call, const op *type, aten_tensor x);
/* An op that keeps the shape, with one setting. */
aten_tensor emit_unary_with(aten_call *call, const op *type, aten_tensor x, const char *key,
                            double value);
aten_tensor emit_binary(aten_call *call, const op *type, aten_tensor a, aten_tensor b);
/* The same with a number as the second operand. */
aten_tensor emit_with(aten_call *call, const op *type, aten_tensor a, double number);
/* x * `scale` + `shift`. */
aten_tensor emit_affine(aten_call *call, aten_tensor x, double scale, double shift);
aten_tensor emit_masked_fill(aten_call *call, aten_tensor x, aten_tensor mask, double value);
aten_tensor emit_where(aten_call *call, aten_tensor mask, aten_tensor a, aten_tensor b);
/* Leaves a size of 1 in each dimension whose bit is set. */
aten_tensor emit_reduce(aten_call *call, const op *type, aten_tensor x, unsigned dimensions);
/* Puts `value` in the rows that `aten_kept_rows` leaves out, if any. */
aten_tensor emit_without_copies(aten_call *call, aten_tensor x, double value);
/* A reduction that passes over those rows, if it is a sum or a mean. */
aten_tensor emit_total(aten_call *call, const op *type, aten_tensor x, unsigned dimensions);
/* torch.linalg.vector_norm, likewise. */
aten_tensor emit_norm(aten_call *call, aten_tensor x, double order, unsigned dimensions);
/* A stable torch.argsort, in which NaN counts as the largest. */
aten_tensor emit_order(aten_call *call, aten_tensor x, int dimension, bool descending);
/* x Wᵀ + b, or x W + b if `transposed`. The bias may be None. */
aten_tensor emit_linear(aten_call *call, aten_tensor x, aten_tensor weight, aten_tensor bias,
                        bool transposed);
aten_tensor emit_matmul(aten_call *call, aten_tensor a, aten_tensor b);
aten_tensor emit_dropout(aten_call *call, aten_tensor x, double chance);

/* ---- Views, which keep the dtype ------------------------------------------------------------- */

aten_tensor emit_reshape(aten_call *call, aten_tensor x, shape to);
aten_tensor emit_unsqueeze(aten_call *call, aten_tensor x, int dimension);
aten_tensor emit_expand(aten_call *call, aten_tensor x, shape to);
aten_tensor emit_permute(aten_call *call, aten_tensor x, shape order);
aten_tensor emit_transpose(aten_call *call, aten_tensor x, int one, int other);
aten_tensor emit_move(aten_call *call, aten_tensor x, int from, int to);
aten_tensor emit_narrow(aten_call *call, aten_tensor x, int dimension, int64_t start,
                        int64_t length);
aten_tensor emit_select(aten_call *call, aten_tensor x, int dimension, int64_t index);
/* Parts must all be values or all be indices. Overwrites `parts`. */
aten_tensor emit_cat(aten_call *call, aten_tensor *parts, int count, int dimension);
/* Constant padding of one dimension. A negative amount cuts. */
aten_tensor emit_pad(aten_call *call, aten_tensor x, int dimension, int64_t before, int64_t after,
                     double value);
/* x[:, ..., index], where the index's dimensions take the place of `dimension`. */
aten_tensor emit_take(aten_call *call, aten_tensor x, int dimension, aten_tensor index);
aten_tensor emit_gather(aten_call *call, aten_tensor x, int dimension, aten_tensor index);
/* Replaces a dimension by two: the places of a sliding window, then its elements. */
aten_tensor emit_windows(aten_call *call, aten_tensor x, int dimension, window_axis window);
/* The reverse of those two, which sums what meets: the dimensions from `dimension` on that are the
 * index's, or the windows', become one of `size`. */
aten_tensor emit_sums_at(aten_call *call, aten_tensor x, int dimension, aten_tensor index,
                         int64_t size);
aten_tensor emit_overlaps(aten_call *call, aten_tensor x, int dimension, window_axis window,
                          int64_t size);

#endif
