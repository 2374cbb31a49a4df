"""Formulas of views, copies, indices and writes in place."""

import math

import torch
import torch.nn.functional as F
from torch import nn

from . import BATCH, LENGTH, WORDS, formula


@formula
def views(x, a=(6,)):
    return [
        x.view(-1, 3),
        x.flatten(1),
        x.unflatten(2, (2, 3)),
        x[None, ..., None].squeeze(),
        x.permute(2, 0, 1).contiguous(),
        x.transpose(0, -1).reshape(6, -1),
        x[0].t(),
        x[1].T,
        x.mT,
        x.movedim((0, 1), (2, 0)),
        x.swapaxes(0, 1),
        x.ravel(),
        x[:, -3:],
        x[1::2, :-1, 1],
        x.narrow(1, -4, 2),
        x.split(4, 2),
        x.split([1, 2, 4], 1)[1:],
        x.chunk(3, 1),
        x.tensor_split(3, 1),
        x.unbind(0),
        a.expand(2, 3, -1),
        a.expand_as(x),
        torch.broadcast_tensors(x[..., :1], a),
        torch.meshgrid(a, a[:2], indexing="xy"),
        x.diagonal(1, 2, 1),
        x[0].diag(-2),
        a.diag(),
        x.unfold(1, 3, 2),
    ]


@formula
def copies(x, tokens, real, a=(6,)):
    return [
        torch.cat([x * i for i in range(19)], 1),
        torch.cat([x, tokens[..., None]], -1),
        torch.cat([tokens, tokens + 1, real]),
        torch.stack([x, -x], -1),
        torch.hstack([x, x]),
        torch.vstack([a, x[0]]),
        a.repeat(2, 3),
        x.tile(2),
        x.repeat_interleave(2, 1),
        a.repeat_interleave(3),
        x.roll((2, -1), (1, 2)),
        x.roll(5),
        x.flip(0, 2),
        tokens.flip(1),
        F.pad(x, (1, -2, 0, 3), value=0.5),
        [F.pad(x, (2, 1, 1, 3), mode) for mode in ("reflect", "replicate", "circular")],
        F.pad(tokens, (1, 0), value=9),
        x.diff(2, 1),
        x.diff(prepend=x[..., :1]),
        F.channel_shuffle(x.mT[..., None], 2),
        F.unfold(x[:, None], (3, 2), 2, 1, 2),
    ]


@formula
def indexing(x, tokens, table=(WORDS, 5, 3)):
    rows, small = torch.arange(BATCH), tokens % 3
    places = torch.tensor([4, 0, 2])
    y = x.clone()
    y[rows, small[:, 0]] = table[0, :2].flatten()
    return [
        y,
        table[tokens],
        table[:, small - 3],
        table[tokens, :, small],
        table[:, small, small[0]],
        x[rows, (tokens > 0).sum(1) - 1],
        x[..., [5, 1]],
        x.index_select(1, small[0]),
        x.gather(2, small[..., None]),
        tokens.gather(1, small),
        x.take_along_dim(small[:1, :, None], 2),
        x.index_add(1, small[0], x * x, alpha=0.5),
        x.index_fill(2, places, 2.0),
        x.index_copy(1, places, x[:, :3] * 2),
        x.scatter(2, small[..., None], 0.9),
        x.scatter_reduce(1, small[..., None].expand_as(x), x * x, "mean", include_self=False),
        x.scatter_reduce(1, small[..., None].expand_as(x), x * x, "sum"),
        x.scatter(2, small[..., None], -x[..., :1]),
        x.scatter_add(1, small[..., None].expand_as(x), x),
        F.embedding(tokens, table[:, 0], padding_idx=0),
    ]


@formula
def columns_of_categories(
    tokens, few=lambda: nn.Embedding(2, 3), many=lambda: nn.Embedding(WORDS, 3)
):
    return few(tokens[:, 0] % 2) + many(tokens[:, 1])


@formula
def orders_and_bags(x, tokens, table=(WORDS, 3)):
    words, starts = tokens.flatten(), torch.tensor([0, 5, 5, 20])
    return [
        x.sort(1),
        x.argsort(descending=True),
        tokens.sort(stable=True, descending=True),
        torch.bucketize(x, torch.tensor([-1, 0, 0.5])),
        F.embedding_bag(tokens, table, padding_idx=0),
        F.embedding_bag(words, table, starts, mode="sum", per_sample_weights=x[..., 0].flatten()),
        torch.xlogy(x.relu().detach(), x.exp()),
        x.logaddexp(x[0]),
        x.slice_scatter(-x[:, :3], 1, -6, None, 2),
        x.select_scatter(-x[0], 0, -1),
    ]


@formula
def assignments(x, w=(BATCH, 3, 6)):
    kept = torch.zeros(BATCH, LENGTH, 6)
    torch.mul(x.detach(), 2, out=kept)
    torch.add(kept[0], 1, out=kept[1])
    return kept * x, x.select_scatter(w[:, 0], 1, -2), x.slice_scatter(w, 1, -6, None, 2)


@formula
def selections(x, tokens, real, head=lambda: nn.Linear(6, WORDS)):
    labels, gaps = (
        tokens.masked_fill(~real, -7),
        x.detach().cos().masked_fill(~real[..., None], math.nan),
    )
    logits = head(F.layer_norm(x[real], (6,)).relu())
    changed = x.clone()
    changed[real] = x[real].tanh()
    changed[changed < 0] *= 0.5
    return (
        changed,
        F.cross_entropy(logits, labels[real], label_smoothing=0.1),
        F.cross_entropy(head(x)[tokens != 0], tokens[tokens != 0], reduction="sum"),
        F.nll_loss(logits.log_softmax(-1), labels[real], torch.arange(1.0, WORDS + 1)),
        F.cross_entropy(logits, labels[real], reduction="none").pow(2).mean(),
        F.mse_loss(x[real], gaps[real]),
        F.huber_loss(x[real], gaps[real], "sum", 0.5),
        F.binary_cross_entropy_with_logits(x[real][:, 0], gaps[real][:, 1].abs()),
        F.kl_div(x[real].log_softmax(1), gaps[real].softmax(1), reduction="sum"),
        (x - gaps)[~gaps.isnan()].abs().mean(),
        x.masked_select(real.unsqueeze(-1)).exp().sum(),
        x[real].mean(0),
        x[real].sum(1).mean(),
        x[x > 100].sum(),
    )
