/* The models of the audition. Sizes are both round and odd, as libraries treat the two apart. Kinks
 * come straight after exact sums, so that no rounding can move a value to their other side. */
#include "machine/audition.h"

#define INPUT(name, sizes) "{'op': 'parameter', 'name': '" name "', 'shape': [" sizes "]},"
/* The loss: the distance from noise, which gives every element a gradient of its own. */
#define SCORED                                                                                     \
    "{'op': 'identity', 'name': 'y'}, {'op': 'randn', 'name': 'noise'},"                           \
    "{'op': 'mse_loss', 'inputs': ['y', 'noise'], 'reduction': 'sum'}"

// clang-format off
const audition_piece audition_pieces[] = {
    {"linear layers",
     INPUT("x", "24, 32")
     "{'op': 'linear', 'in_features': 32, 'out_features': 48}, {'op': 'relu'},"
     "{'op': 'linear', 'in_features': 48, 'out_features': 13}, {'op': 'gelu'},"
     "{'op': 'linear', 'in_features': 13, 'out_features': 7, 'bias': false}," SCORED},
    {"batched products",
     INPUT("a", "2, 3, 8, 16") INPUT("b", "3, 5, 16")
     "{'op': 'transpose', 'name': 'turned', 'dim0': 1, 'dim1': 2},"
     "{'op': 'matmul', 'inputs': ['a', 'turned']}," SCORED},
    {"embeddings and cross-entropy",
     INPUT("x", "10, 20")
     "{'op': 'arange', 'name': 'places', 'dim': 0},"
     "{'op': 'embedding', 'name': 'rows', 'num_embeddings': 12, 'embedding_dim': 20},"
     "{'op': 'add', 'name': 'logits', 'inputs': ['x', 'rows']},"
     "{'op': 'cross_entropy', 'inputs': ['logits', 'places'], 'label_smoothing': 0.1}"},
    {"layer norm, dropout, softmax and reductions",
     INPUT("x", "3, 5, 40")
     "{'op': 'amax', 'name': 'top', 'dim': 1, 'keepdim': true},"
     "{'op': 'sub', 'inputs': ['x', 'top']}, {'op': 'layer_norm', 'normalized_shape': 40},"
     "{'op': 'dropout', 'p': 0.25}, {'op': 'log_softmax'}, {'op': 'mean', 'dim': 0}," SCORED},
    {"causal attention",
     INPUT("x", "1, 72, 192")
     "{'op': 'attention', 'num_heads': 1, 'is_causal': true}," SCORED},
    {"masked attention",
     INPUT("q", "1, 2, 5, 12") INPUT("k", "1, 2, 9, 12") INPUT("v", "1, 2, 9, 12")
     "{'op': 'constant', 'name': 'mask', 'shape': [5, 9], 'init': {'normal': [0, 1]}},"
     "{'op': 'attention', 'inputs': ['q', 'k', 'v', 'mask'], 'dropout_p': 0.25}," SCORED},
    {"convolutions",
     INPUT("x", "2, 8, 6, 7")
     "{'op': 'conv2d', 'name': 'inner', 'in_channels': 8, 'out_channels': 8, 'kernel_size': 3,"
     " 'padding': 1}, {'op': 'relu'},"
     "{'op': 'conv2d', 'in_channels': 8, 'out_channels': 3, 'kernel_size': 3, 'stride': 2}," SCORED},
    {"batch norm",
     INPUT("x", "4, 8, 3, 3") "{'op': 'batch_norm', 'num_features': 8}," SCORED},
    {"pooling and resizing",
     INPUT("x", "2, 8, 6, 6")
     "{'op': 'max_pool2d', 'kernel_size': 2}, {'op': 'pixel_shuffle', 'upscale_factor': 2},"
     "{'op': 'interpolate', 'size': 9, 'mode': 'bilinear'}," SCORED},
    {0},
};
// clang-format on
