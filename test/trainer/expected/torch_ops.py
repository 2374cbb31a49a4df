"""What each op of a JSON model is in PyTorch."""

import torch
import torch.nn.functional as F
from torch import nn

MODULES = {
    "batch_norm": lambda **settings: BatchNorm(**settings),
    "conv2d": nn.Conv2d,
    "conv_transpose2d": nn.ConvTranspose2d,
    "group_norm": nn.GroupNorm,
    "embedding": nn.Embedding,
    "layer_norm": nn.LayerNorm,
    "linear": lambda transposed=False, **settings: (Conv1D if transposed else nn.Linear)(
        **settings
    ),
    "rms_norm": nn.RMSNorm,
}


class Conv1D(nn.Module):
    def __init__(self, in_features, out_features):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(in_features, out_features))
        self.bias = nn.Parameter(torch.randn(out_features))

    def forward(self, x):
        return x @ self.weight + self.bias


class BatchNorm(nn.BatchNorm2d):
    def __init__(self, training=True, **settings):
        super().__init__(**settings)
        self.learns = training

    def train(self, mode=True):
        return super().train(mode and self.learns)

    def _check_input_dim(self, _):
        """Takes any rank, as BatchNorm1d, 2d and 3d do between them."""


def attention(*inputs, num_heads=None, num_kv_heads=None, **settings):
    if not num_heads:
        return F.scaled_dot_product_attention(*inputs, **settings)
    counts = [num_heads, *[num_kv_heads or num_heads] * 2]
    if len(inputs) < 3:
        width = inputs[0].size(-1) // sum(counts)
        inputs = (*inputs[0].split([count * width for count in counts], -1), *inputs[1:])
    heads = [x.unflatten(-1, (n, -1)).transpose(1, 2) for x, n in zip(inputs, counts)]
    settings["enable_gqa"] = bool(num_kv_heads)
    return attention(*heads, *inputs[3:], **settings).transpose(1, 2).flatten(2)


def against(loss):
    """The loss, with a target that may be a number."""

    def function(x, given=None, weights=None, target=None, **settings):
        if "pos_weight" in settings:
            settings["pos_weight"] = torch.tensor(settings["pos_weight"])
        if weights is not None:
            settings["pos_weight"] = weights
        return loss(x, torch.full_like(x, target) if given is None else given, **settings)

    return function


def with_zeros(sizes, like):
    return [size or like.shape[i] for i, size in enumerate(sizes)]


def comparison(function):
    return lambda *inputs, **settings: function(*inputs, **settings).float()


COMPARISONS = "eq ne lt le gt ge"
LOSSES = "mse_loss l1_loss smooth_l1_loss binary_cross_entropy binary_cross_entropy_with_logits"
# Any other op is the function of its name in torch.nn.functional or torch.
FUNCTIONS = {
    "arange": lambda x, dim=-1, end=None: torch.arange(end or x.size(dim)),
    "attention": attention,
    "cat": lambda *parts, dim=0: torch.cat(parts, dim),
    "expand": lambda x, like=None, shape=(): x.expand(with_zeros(shape, like)),
    "flatten": lambda x, start_dim=1, end_dim=-1: x.flatten(start_dim, end_dim),
    "float": torch.Tensor.float,
    "floor_divide": lambda x, other: x.detach() // other,
    "full": lambda x, fill_value, size=None: torch.full(size or x.shape, fill_value),
    "gather": lambda x, index, dim: x.gather(dim, index),
    "identity": lambda x: x,
    "index": lambda x, *indices: x[indices],
    "index_put": lambda x, values, *indices, accumulate=False: x.index_put(
        indices, values, accumulate
    ),
    "long": torch.Tensor.long,
    "masked_fill": lambda x, mask, value: x.masked_fill(mask != 0, value),
    "power": torch.pow,
    "rand": lambda x, shape: torch.rand(len(x), *shape),
    "randn": lambda x, shape: torch.randn(len(x), *shape),
    "reshape": lambda x, shape: x.reshape(with_zeros(shape, x)),
    "slice": torch.ops.aten.slice,
    "where": lambda mask, a, b: torch.where(mask != 0, a, b),
    **{name: comparison(getattr(torch, name)) for name in COMPARISONS.split()},
    **{name: against(getattr(F, name)) for name in LOSSES.split()},
}


def function_of(kind):
    return FUNCTIONS.get(kind) or getattr(F, kind, None) or getattr(torch, kind)
