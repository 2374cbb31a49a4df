/* Every op. */
#include "ops/op.h"

// clang-format off
#define EVERY_OP(X) \
    X(abs) \
    X(adaptive_avg_pool2d) \
    X(add) \
    X(amax) \
    X(amin) \
    X(arange) \
    X(attention) \
    X(avg_pool2d) \
    X(batch_norm) \
    X(binary_cross_entropy) \
    X(binary_cross_entropy_with_logits) \
    X(cat) \
    X(clamp) \
    X(conv2d) \
    X(conv_transpose2d) \
    X(cross_entropy) \
    X(detach) \
    X(div) \
    X(dropout) \
    X(elu) \
    X(embedding) \
    X(exp) \
    X(expand) \
    X(flatten) \
    X(gelu) \
    X(group_norm) \
    X(hardswish) \
    X(identity) \
    X(interpolate) \
    X(l1_loss) \
    X(layer_norm) \
    X(leaky_relu) \
    X(linear) \
    X(log) \
    X(log_softmax) \
    X(matmul) \
    X(max_pool2d) \
    X(maximum) \
    X(mean) \
    X(minimum) \
    X(mse_loss) \
    X(mul) \
    X(neg) \
    X(permute) \
    X(pixel_shuffle) \
    X(pixel_unshuffle) \
    X(pow) \
    X(rand) \
    X(randn) \
    X(relu) \
    X(relu6) \
    X(reshape) \
    X(rms_norm) \
    X(rsqrt) \
    X(select) \
    X(sigmoid) \
    X(silu) \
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
    X(unsqueeze)
// clang-format on

#define DECLARE(name) extern const op op_##name;
#define LIST(name) &op_##name,

EVERY_OP(DECLARE)

const op *const all_ops[] = {EVERY_OP(LIST) NULL};
