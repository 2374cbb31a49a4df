"""Formulas of reductions, products, losses and pools."""

import math

import torch
import torch.nn.functional as F

from . import BATCH, LENGTH, WORDS, formula


@formula
def reductions(x, tokens, real):
    return [
        x.sum(),
        x.sum((0, 2), keepdim=True),
        x.mean(1),
        x.amax((1, 2)),
        x.amin(0),
        x.max(),
        x.max(1),
        x.min(-1, keepdim=True),
        x.argmax(),
        x.argmin(1),
        tokens.max(1).values,
        x.var(),
        x.var(1, unbiased=False),
        x.std((0, 1), correction=2, keepdim=True),
        torch.var_mean(x, 2),
        torch.std_mean(x, 0),
        x.norm(),
        x.norm(1, 2),
        x.norm(3, 1),
        x.norm(math.inf, 0),
        torch.linalg.norm(x, dim=(1, 2)),
        F.normalize(x * real[..., None], dim=-1) * real[..., None],
        x.logsumexp(1),
        x.cumsum(1),
        real.cumsum(1),
        x.cumprod(2),
        x.prod(0),
        x.topk(3),
        x.topk(2, 1, largest=False),
    ]


@formula
def products(x, w=(6, 5), v=(6,), b=(5,), t=(3, 6, 6)):
    return [
        x @ w,
        x @ x.mT,
        x @ v,
        v @ w,
        w.t() @ x.mT,
        x[0].mm(w),
        x.bmm(x.mT),
        x[0].mv(v),
        v.dot(v),
        v.outer(b),
        x.inner(t),
        torch.tensordot(t, t * t, ([2, 0], [1, 0])),
        F.linear(x, w.t(), b),
        b.addmm(x[0], w),
        b.addmm(x[0], w, beta=0.5, alpha=2),
        x.baddbmm(x @ x.mT, x, alpha=0.2),
        F.bilinear(x, x.cos(), t, b[:3]),
        torch.einsum("bld,bmd->blm", x, x),
        torch.einsum("...d, de", x, w),
        torch.einsum("bld->db", x),
        torch.einsum("i,j->ji", v, b),
        torch.einsum("bli,oij,blj->bol", x, t, x),
        torch.einsum("bld,bld->b", x, x[:1]),
        torch.einsum("b...,b...->...", x, x[:, :1]),
    ]


@formula
def attention(x, real, bias=(2, LENGTH, LENGTH)):
    attend, heads = F.scaled_dot_product_attention, x.unflatten(2, (2, 3)).transpose(1, 2)
    earlier, places = torch.ones(LENGTH, LENGTH, dtype=torch.bool).tril(), torch.arange(LENGTH)
    return [
        attend(x, x.sin(), x),
        attend(heads[:1], heads, heads),
        attend(heads, heads, heads, is_causal=True, scale=0.3),
        attend(heads, heads, heads, bias),
        attend(heads, heads, heads, real[:, None, None]),
        attend(heads, heads, heads, earlier),
        attend(heads, heads, heads, earlier.mT),
        attend(heads, heads, heads, places[:, None] <= places),
        attend(heads, heads[:, :1], heads[:, 1:], enable_gqa=True),
        attend(*[torch.stack([heads, -heads])] * 3, bias),
        ((heads @ heads.mT) * 0.5).masked_fill(~earlier, -math.inf).softmax(-1) @ heads,
    ]


@formula
def losses(x, tokens, real, w=(6, WORDS), y=(BATCH, LENGTH, 6)):
    logits, weights, chances = (x @ w).mT, torch.linspace(0.5, 2, WORDS), x.detach().cos().abs()
    a, b, c = x[:, 0], y[:, 1], y[:, 2]
    signs = real[:, 4] * 2.0 - 1
    return [
        F.cross_entropy(logits, tokens, weights, ignore_index=0, label_smoothing=0.1),
        F.cross_entropy(logits, tokens, reduction="none"),
        F.cross_entropy(x, y.softmax(1)),
        F.cross_entropy(logits[0, :, 0], tokens[0, 0]),
        F.cross_entropy(logits, tokens.masked_fill(~real, -100)),
        F.nll_loss(logits.log_softmax(1), tokens, weights, ignore_index=0),
        F.nll_loss(logits[..., 0], tokens[:, 0], reduction="sum"),
        F.mse_loss(x, y),
        F.l1_loss(x, y, reduction="none"),
        F.smooth_l1_loss(x, y, beta=0.5),
        F.huber_loss(x, y, delta=0.7),
        F.binary_cross_entropy(y.sigmoid(), chances, weights[:6]),
        F.binary_cross_entropy_with_logits(y, chances, pos_weight=weights[:6]),
        F.kl_div(x.log_softmax(-1), y.softmax(-1), reduction="batchmean"),
        F.kl_div(x, y, log_target=True, reduction="sum"),
        F.soft_margin_loss(y, x.detach().sign()),
        F.poisson_nll_loss(y, chances),
        F.margin_ranking_loss(a[:, 0], b[:, 0], signs, 0.5),
        F.triplet_margin_loss(a, b, c, swap=True),
        F.cosine_embedding_loss(a, b, signs, -0.5),
        F.cosine_similarity(x, y[:1], -1),
        F.pairwise_distance(a, b),
        F.hinge_embedding_loss(a[:, 0], signs),
        torch.cdist(x, y),
    ]


@formula
def pools(x):
    image, volume = x.view(2, 2, LENGTH, 6), x.view(1, 2, 7, 3, 4)
    resized = [
        F.interpolate(image, mode=mode, **amount)
        for mode in ("nearest", "nearest-exact", "bilinear", "bicubic", "area")
        for amount in ({"size": (5, 9)}, {"scale_factor": 1.7}, {"scale_factor": (2, 3)})
    ]
    return [
        resized,
        F.interpolate(x, scale_factor=2),
        F.interpolate(x, 9, mode="linear", align_corners=True),
        F.max_pool1d(x, 3, 2, 1),
        F.avg_pool1d(x, 2),
        F.max_pool2d(image, (3, 2), ceil_mode=True),
        F.avg_pool2d(x, 3, 1, 1, count_include_pad=False),
        F.max_pool3d(volume, 2),
        F.avg_pool3d(volume, 3, 2, 1),
        F.adaptive_avg_pool1d(x, 4),
        F.adaptive_avg_pool2d(image, (3, None)),
        F.adaptive_avg_pool3d(volume, 1),
        F.adaptive_max_pool1d(x, 1),
        F.adaptive_max_pool2d(image, (1, 3)),
        F.pixel_shuffle(x[None], 2),
        F.pixel_unshuffle(image[:, :, 1:], 3),
    ]


@formula
def volumes_and_patches(x, grid=(2, 3, 4, 2)):
    image, volume = x.view(2, 2, LENGTH, 6), x.view(1, 2, 7, 3, 4)
    return [
        F.interpolate(volume, scale_factor=2),
        F.interpolate(volume, (5, 4, 6), mode="trilinear"),
        F.adaptive_avg_pool3d(volume, (3, 2, 1)),
        F.adaptive_max_pool3d(volume, 1),
        F.fold(x[:, :4], (5, 2), 2, (2, 1), 1, (2, 2)),
        F.grid_sample(image, grid, align_corners=False),
        F.grid_sample(image, grid, padding_mode="border", align_corners=True),
        F.grid_sample(image, grid, "nearest", align_corners=False),
    ]
