/* Every op. */
#include "ops/op.h"

extern const op op_add, op_cross_entropy, op_flatten, op_linear, op_relu;

const op *const all_ops[] = {&op_add, &op_cross_entropy, &op_flatten, &op_linear, &op_relu, NULL};
