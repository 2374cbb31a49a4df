/* Every op, by name, for the front ends that emit them. */
#ifndef TRAINER_OPS_TABLE_H
#define TRAINER_OPS_TABLE_H

#include "ops/op.h"

// clang-format off
#define EVERY_OP(X) \
    X(abs) \
    X(acos) \
    X(adaptive_avg_pool2d) \
    X(add) \
    X(amax) \
    X(amin) \
    X(arange) \
    X(argmax) \
    X(argmin) \
    X(atan) \
    X(attention) \
    X(avg_pool2d) \
    X(batch_norm) \
    X(binary_cross_entropy) \
    X(binary_cross_entropy_with_logits) \
    X(cat) \
    X(ceil) \
    X(clamp) \
    X(conv2d) \
    X(conv_transpose2d) \
    X(cos) \
    X(cross_entropy) \
    X(cumsum) \
    X(detach) \
    X(div) \
    X(dropout) \
    X(elu) \
    X(embedding) \
    X(eq) \
    X(erf) \
    X(exp) \
    X(expand) \
    X(expm1) \
    X(flatten) \
    X(float) \
    X(floor) \
    X(floor_divide) \
    X(full) \
    X(gather) \
    X(ge) \
    X(gelu) \
    X(group_norm) \
    X(gt) \
    X(hardsigmoid) \
    X(hardswish) \
    X(hardtanh) \
    X(identity) \
    X(index) \
    X(index_put) \
    X(interpolate) \
    X(l1_loss) \
    X(layer_norm) \
    X(le) \
    X(leaky_relu) \
    X(linear) \
    X(log) \
    X(log1p) \
    X(log_softmax) \
    X(long) \
    X(lt) \
    X(masked_fill) \
    X(matmul) \
    X(max_pool2d) \
    X(maximum) \
    X(mean) \
    X(minimum) \
    X(mse_loss) \
    X(mul) \
    X(ne) \
    X(neg) \
    X(pad) \
    X(permute) \
    X(pixel_shuffle) \
    X(pixel_unshuffle) \
    X(pow) \
    X(power) \
    X(rand) \
    X(randn) \
    X(relu) \
    X(relu6) \
    X(remainder) \
    X(reshape) \
    X(rms_norm) \
    X(round) \
    X(rsqrt) \
    X(select) \
    X(sigmoid) \
    X(sign) \
    X(silu) \
    X(sin) \
    X(slice) \
    X(smooth_l1_loss) \
    X(softmax) \
    X(softplus) \
    X(sqrt) \
    X(squeeze) \
    X(sub) \
    X(sum) \
    X(tanh) \
    X(transpose) \
    X(trunc) \
    X(unsqueeze) \
    X(where)
// clang-format on

#define DECLARE_OP(name) extern const op op_##name;
EVERY_OP(DECLARE_OP)

/* Ends with NULL. */
extern const op *const all_ops[];

#endif
