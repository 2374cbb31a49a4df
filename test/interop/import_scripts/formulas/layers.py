"""Modules as people write them, of torch.nn's layers."""

import math

import torch
from torch import nn

from . import LENGTH, WORDS, formula, sequential

sequential(
    "sequence_convolutions",
    lambda: nn.Conv1d(LENGTH, 8, 3, padding=2, dilation=2),
    lambda: nn.BatchNorm1d(8),
    nn.ReLU,
    lambda: nn.Conv1d(8, 8, 3, padding="same", groups=4),
    lambda: nn.ConvTranspose1d(8, 4, 3, 2, 1, 1),
    lambda: nn.InstanceNorm1d(4, affine=True),
    lambda: nn.utils.parametrizations.weight_norm(nn.Conv1d(4, 4, 3, 2, 1, padding_mode="reflect")),
    nn.Flatten,
    lambda: nn.Linear(24, 5),
    lambda: nn.BatchNorm1d(5, affine=False),
    nn.PReLU,
    lambda: nn.RMSNorm(5),
)
sequential(
    "volume_convolutions",
    lambda: nn.Conv3d(2, 4, (3, 2, 1), (2, 1, 1), (1, 0, 1), groups=2),
    lambda: nn.BatchNorm3d(4, momentum=0.3),
    lambda: nn.LayerNorm([2, 4]),
    lambda: nn.ConvTranspose3d(4, 2, (3, 2, 2), 2, (1, 0, 1), (1, 0, 0), groups=2),
    shape=(2, 2, 7, 3, 2),
)


@formula
def transformer_encoder(
    tokens,
    real,
    words=lambda: nn.Embedding(WORDS, 8, padding_idx=0),
    net=lambda: nn.TransformerEncoder(
        nn.TransformerEncoderLayer(8, 2, 12, 0.0, "gelu", batch_first=True),
        2,
        enable_nested_tensor=False,
    ),
):
    return net(words(tokens) * math.sqrt(8), src_key_padding_mask=~real)


@formula
def transformer(x, net=lambda: nn.Transformer(6, 2, 1, 1, 12, 0.0, norm_first=True)):
    return net(x, x[:3].cos(), tgt_mask=net.generate_square_subsequent_mask(3), tgt_is_causal=True)


@formula
def multihead_attention(
    x, real, net=lambda: nn.MultiheadAttention(6, 3, batch_first=True, add_bias_kv=True)
):
    later = torch.ones(LENGTH, LENGTH).triu(1).bool()
    return net(x, x, x, key_padding_mask=~real, attn_mask=later), net(x[:, :2], x, x.cos())


@formula
def recurrent(
    x,
    lstm=lambda: nn.LSTM(6, 5, 2, batch_first=True, bidirectional=True),
    projected=lambda: nn.LSTM(6, 5, bias=False, proj_size=3),
    gru=lambda: nn.GRU(6, 4, 2),
    plain=lambda: nn.ModuleList([nn.RNN(6, 3), nn.RNN(6, 3, nonlinearity="relu")]),
    cells=lambda: nn.ModuleList([nn.LSTMCell(6, 3), nn.GRUCell(6, 3), nn.RNNCell(6, 3)]),
):
    kept = 1 if torch.__version__ < "2.7" else 2  # 2.6 exports the last states in a wrong shape
    return (
        lstm(x)[:kept],
        projected(x)[:kept],
        gru(x, x[:2, :, :4]),
        [net(x) for net in plain],
        [cell(x[0]) for cell in cells],
    )


@formula
def spectral_norm(x, net=lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(6, 5))):
    return net(x), net(x.cos())
