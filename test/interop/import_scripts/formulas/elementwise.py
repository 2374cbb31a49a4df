"""Formulas of activations, arithmetic, masks, and new or random tensors."""

import math

import torch
import torch.nn.functional as F
from torch import nn

from . import LENGTH, WORDS, formula


@formula
def activations(x, slopes=(LENGTH,)):
    names = """relu relu6 gelu silu elu selu celu mish softplus softsign hardswish hardsigmoid
        hardtanh logsigmoid leaky_relu tanhshrink hardshrink softshrink glu sigmoid tanh"""
    return [
        [getattr(F, name)(3 * x) for name in names.split()],
        F.gelu(x, approximate="tanh"),
        F.elu(x, 0.4),
        F.celu(x, 0.4),
        F.softplus(x, 2, 1),
        F.hardtanh(x, -0.2, 0.6),
        F.leaky_relu(x.clone(), 0.2, inplace=True),
        F.threshold(x, 0.3, -2),
        F.prelu(x, slopes),
        x.softmax(1),
        x.log_softmax(-1),
        F.softmin(x, 0),
        x * x.sigmoid(),
        x * 0.5 * (1.0 + torch.erf(x / math.sqrt(2.0))),
    ]


@formula
def functions(x):
    whole = """neg negative abs absolute exp expm1 exp2 sin cos sinh cosh atan erf square sign sgn
        floor ceil round trunc positive"""
    positive = "log log2 log10 log1p sqrt rsqrt reciprocal acos asin tan atanh logit"
    share = x.sigmoid() * 0.8 + 0.1
    return [
        [getattr(torch, name)(x) for name in whole.split()],
        [getattr(torch, name)(share) for name in positive.split()],
        x.round(decimals=1),
        share.logit(0.3),
        x.masked_fill(x > 1, math.nan).nanmean(0),
        x.masked_fill(x > 1, math.nan).nansum(),
        share**x,
        2**x,
        share**-1.5,
        x**3,
        x.masked_fill(x > 1, math.inf).masked_fill(x < -1, math.nan).nan_to_num(0.5, 2),
    ]


@formula
def arithmetic(x, tokens, a=(6,), b=(LENGTH, 1)):
    far = b.abs() + 0.5
    y = x.clone()
    y += a
    y *= 0.5
    y[:, 0] = 0
    y[:, :, 1:3] -= b
    return [
        y,
        x.add(a, alpha=2),
        x.sub(3, alpha=0.5),
        1 - x,
        torch.rsub(x, a, alpha=3),
        2 / far,
        x / far,
        x % far,
        x.fmod(0.7),
        x.div(far, rounding_mode="floor"),
        x.div(0.3, rounding_mode="trunc"),
        (tokens - 5) // 3,
        (tokens - 5) % 3,
        x.maximum(a),
        x.minimum(b),
        torch.max(x, b),
        x.addcmul(a, b, value=0.3),
        x.addcdiv(a, far),
        x.lerp(a, 0.3),
        x.lerp(a, b),
        x.clamp(-0.5, 0.4),
        x.clamp(min=0),
        x.clamp_max(0.1),
        x.clip(a - 1, a + 1),
        (x * 3).long(),
        x.bool(),
        tokens.type_as(x),
        x.double().float(),
        x.detach() * x,
    ]


@formula
def masks(x, tokens, real, a=(6,)):
    high, word = x > 0.2, real[..., None]
    y = x.clone()
    y[high] = -1
    y[~real] = a
    holes = x.masked_fill(high, -math.inf)
    return [
        y,
        high & word,
        high | word,
        high ^ word,
        ~high,
        high.logical_and(x),
        x.logical_not(),
        high + word,
        x <= a,
        x >= a,
        x < 0,
        tokens == 3,
        tokens != 0,
        holes.isinf(),
        holes.isfinite(),
        (holes * 0).isnan(),
        torch.where(high, x, a),
        torch.where(word, x, 0.5),
        torch.where(high, 1.0, -2.0),
        x.masked_fill(word, a[0]),
        x.tril(),
        x.triu(2),
        high.tril(-1),
        high.any(-1),
        high.all(0),
        real.all(),
        x.relu().count_nonzero(1),
        (x * word).sum(1) / real.sum(1, keepdim=True),
    ]


@formula
def factories(x, tokens):
    return [
        x + torch.zeros(6),
        x * torch.ones_like(x),
        torch.full((2, 3), 1.5),
        x.new_full((2,), 2.7, dtype=torch.long),
        x.new_ones(3),
        torch.arange(2, 11, 3),
        torch.arange(1, -1, -0.25),
        torch.linspace(-1, 2, 7),
        torch.eye(3, 4),
        F.one_hot(tokens, WORDS),
        torch.tensor([1.0, -2.0]),
        torch.empty(2, 6).copy_(x[0, 0]),
        x.clone().fill_(2),
        x.clone().zero_(),
    ]


@formula
def noise(x):
    """Our draws are not PyTorch's, so this gives only rounded means and what holds for any."""
    ones = torch.ones(200, 100, 3)
    dropped = F.dropout2d(ones[..., None], 0.75)
    kept = ones.new_empty(ones.shape).bernoulli_(0.25).div_(0.25)
    draws = [
        torch.rand_like(ones),
        torch.empty_like(ones).uniform_(1, 3),
        torch.randn_like(ones).square(),
        torch.normal(ones * 3, 0.5),
        torch.randint(2, 6, ones.shape).float(),
        torch.bernoulli(ones * 0.3),
        torch.empty_like(ones).exponential_(2),
        F.dropout(ones, 0.3),
        dropped,
        kept,
    ]
    return [
        [(draw.mean() * 10).round() for draw in draws[:-2]],
        [(draw.mean() * 4).round() for draw in draws[-2:]],
        dropped.max(),
        kept.max(),
        dropped.var(2).max(),
        torch.randperm(9).sort().values,
        F.dropout(x, 0.5, training=False),
    ]


@formula
def geometry(
    x,
    tokens,
    w=(6, 6),
    theta=(2, 2, 3),
    scale=lambda: nn.MultiMarginLoss(2, 0.7, torch.rand(6), reduction="none"),
):
    a, b, image = x[..., :3], x[..., 3:], x.view(2, 2, 7, 6)
    return (
        torch.atan2(a, b),
        torch.arctan2(a * 0, b),
        torch.atan2(a, b * 0),
        torch.hypot(a, b),
        x.asinh(),
        (x.abs() + 1.1).acosh(),
        x.frac(),
        x.tanh().mul(0.9).arccos(),
        x.arctan(),
        x.deg2rad(),
        x.rad2deg() / 50,
        torch.cross(a, b, dim=2),
        torch.linalg.cross(a.mT, b[:1].mT, dim=1),
        torch.linalg.vecdot(a, b, dim=1),
        torch.vdot(w[0], w[1]),
        torch.linalg.matmul(x, w.H),
        x.mH,
        x.adjoint(),
        torch.addmv(w[0], w, w[1], alpha=2),
        x[0].trace(),
        x[0].clone().fill_diagonal_(-3),
        [torch.diag_embed(a, k) for k in (-1, 0, 2)],
        w[tuple(torch.triu_indices(6, 5, 1))],
        w[tuple(torch.tril_indices(4, 6, -1))],
        [x.rot90(k, (2, 1)) for k in (-1, 1, 2)],
        x.rot90(),
        x.fliplr(),
        x.flipud(),
        torch.column_stack([w[0], w]),
        x.median(),
        x.median(2),
        x.median(1, keepdim=True),
        x.round().add(x - x.detach()).median(),
        x.detach().aminmax(dim=1),
        F.multi_margin_loss(x[:, 0], tokens[:, 0] % 6),
        scale(x[0], tokens[0] % 6),
        [F.affine_grid(theta, (2, 1, 4, 5), aligned) for aligned in (False, True)],
        F.adaptive_max_pool2d(image, (3, 4)),
        F.adaptive_max_pool1d(x, 4, return_indices=True),
        F.max_pool1d(x, 2, return_indices=True),
        F.max_pool2d(image, (3, 2), 2, (1, 0), ceil_mode=True, return_indices=True),
        F.max_unpool2d(*F.max_pool2d(image, 2, return_indices=True), 2, output_size=(7, 6)),
    )


@formula
def without_slopes(x, w=lambda: nn.ParameterList(torch.rand(6) * 4 + 0.1 for _ in range(27))):
    """PyTorch decays a parameter whose gradient is zeros, but not one whose gradient is None."""
    with torch.no_grad():
        unseen = w[0].round()
    none = [unseen, w[1].detach().round(), w[2].long(), w[3] > 2, w[4].max(0).indices, w[5].bool()]
    grid = w[6].view(1, 1, 3, 2) / 5
    zeros = [
        F.grid_sample(x[None], grid, "nearest", align_corners=False),
        w[7].round(),
        (w[8].cos() * 2).sign() * x,
        w[9].floor().exp(),
        w[10].ceil(),
        w[11].trunc(),
        w[12].div(0.7, rounding_mode="floor"),
        (x * 0 + 3).div(w[13], rounding_mode="trunc"),
        torch.bernoulli(w[14].sigmoid()) * 0,
        torch.normal(w[15], 1.0) * 0,
        w[16].clone().gt_(2),
    ]
    hidden, partly = w[17] * 2, w[18] * 2
    with torch.no_grad():
        hidden.zero_()
    partly[:].zero_()
    none += [w[19].new_ones(6).zero_(), torch.ones_like(w[20]).copy_(x[0, 0])]
    zeros += [
        hidden,
        partly,
        (w[21] * 2).zero_(),
        w[22].clone().fill_(3),
        (w[23] + 1).copy_(x[0, 0]).sin(),
        (w[24] * 2).uniform_() * 0,
        (w[25] * 2).normal_() * 0,
        (w[26] * 2).exponential_() * 0,
    ]
    return none, zeros
