"""The cases of the op table. After a change, run make_ops.py."""

import torch

from torch_ops import COMPARISONS


def op(kind, *inputs, **settings):
    """A layer. Without inputs it takes the layer before; the first takes all the case's tensors."""
    return {"op": kind, **({"inputs": list(inputs)} if inputs else {}), **settings}


def case(*layers, training=True, tolerance=None, **tensors):
    """Each tensor is a shape, for a parameter of normal values, or a function that makes one.

    Integers and names that start with "data" are inputs. A tolerance marks a case whose numbers are
    random, and of which only the last layer and the gradients are compared.
    """
    return {"layers": layers, "tensors": tensors, "training": training, "tolerance": tolerance}


def linear(before, after, *inputs, **more):
    return op("linear", *inputs, in_features=before, out_features=after, **more)


def conv(before, after, size=3, *inputs, kind="conv2d", **more):
    return op(kind, *inputs, in_channels=before, out_channels=after, kernel_size=size, **more)


def transposed(*args, **more):
    return conv(*args, kind="conv_transpose2d", **more)


def norm(channels, *inputs, **more):
    return op("batch_norm", *inputs, num_features=channels, **more)


def whole(limit, *shape, low=0):
    return lambda: torch.randint(low, limit, shape)


def positive(*shape):
    return lambda: torch.rand(shape) * 0.9 + 0.05


def spiky(*shape):
    """A few values stay far above 6 when normalised."""
    return lambda: torch.randn(shape) + 30 * (torch.rand(shape) < 0.015)


def rounded(*shape):
    """Has ties, and values on the corners of activations."""
    return lambda: torch.randint(-7, 8, shape).float()


def wide(*shape):
    return lambda: torch.randn(shape) * torch.logspace(-3, 1.5, shape[-1])


def some_masked():
    mask = torch.randn(5, 7).masked_fill(torch.rand(5, 7) < 0.3, -torch.inf)
    mask[2] = -torch.inf
    return mask


CHANNELS_LAST = op("permute", "x", dims=[0, 3, 1, 2])
SQUARE, MEAN = op("pow", exponent=2), op("mean")
SMOOTH = "relu relu6 leaky_relu gelu silu sigmoid tanh elu softplus hardswish neg abs identity"
BINARY = "add sub mul div maximum minimum"
# A mild bend, as bf16 puts some values on its other side.
BEND = op("leaky_relu", negative_slope=0.9)
IMAGE, UNEVEN = (2, 3, 7, 6), {"stride": [2, 3], "padding": [2, 0], "dilation": [2, 1]}

CASES = {
    "linear": case(linear(7, 19), linear(19, 3), x=(5, 7)),
    "linear without bias": case(linear(7, 4, bias=False), x=(5, 7)),
    "linear of one row": case(linear(7, 1), linear(1, 3), x=(1, 7)),
    "linear of a transpose": case(op("transpose", dim0=0, dim1=2), linear(4, 6), x=(4, 2, 5)),
    "linear with relu": case(linear(5, 33), op("relu"), linear(33, 3), x=(6, 5)),
    "linear with leaky_relu": case(linear(5, 9), op("leaky_relu", negative_slope=0.2), x=(6, 5)),
    "relu of a view": case(linear(5, 3), op("flatten"), op("relu"), x=(4, 2, 5)),
    "relu of a part": case(linear(5, 4), op("slice", end=2), op("relu"), x=(4, 5)),
    "relu of a transpose": case(linear(5, 4), op("permute", dims=[1, 0]), op("relu"), x=(3, 5)),
    "add around a relu": case(linear(5, 3), op("relu"), op("add", "0", "1"), x=(6, 5)),
    "add to itself": case(op("add", "x", "x"), x=(6, 5)),
    **{name: case(op(name), x=wide(3, 37)) for name in SMOOTH.split()},
    **{f"{name} on corners": case(op(name), x=rounded(40)) for name in ("relu", "relu6", "abs")},
    **{name: case(op(name), x=positive(3, 19)) for name in ("log", "sqrt", "rsqrt")},
    "exp": case(op("exp"), x=(3, 19)),
    "gelu by tanh": case(op("gelu", approximate="tanh"), x=wide(3, 37)),
    "elu with alpha": case(op("elu", alpha=0.3), x=(20,)),
    "softplus with beta": case(op("softplus", beta=2.0, threshold=1.0), x=(20,)),
    "pow": case(op("pow", exponent=3), x=(20,)),
    "clamp": case(op("clamp", min=-2, max=3), op("clamp", max=2.5), x=rounded(40)),
    **{name: case(op(name), x=(2, 1, 5), y=positive(3, 1)) for name in BINARY.split()},
    **{f"{name} a number": case(op(name, other=1.5), x=(4, 3)) for name in BINARY.split()[:4]},
    "maximum with ties": case(op("maximum"), x=rounded(60), y=rounded(60)),
    "mul across layouts": case(CHANNELS_LAST, op("mul", "0", "y"), x=(2, 5, 4, 3), y=(2, 3, 5, 4)),
    "add by channel": case(CHANNELS_LAST, op("add", "y", "0"), x=(2, 5, 4, 3), y=(3, 1, 1)),
    "detach": case(op("detach"), op("mul", "0", "x"), x=(5,)),
    **{
        f"{name} over {dim}": case(op(name, dim=dim, keepdim=dim == [1]), x=rounded(3, 4, 5))
        for name in ("sum", "mean", "amax", "amin")
        for dim in ([1], [0, -1])
    },
    "mean of all": case(MEAN, x=(3, 700)),
    "mean of a size of one": case(op("mean", dim=1), x=(3, 1)),
    "mean of images": case(CHANNELS_LAST, op("mean", dim=[2, 3]), x=(2, 3, 4, 17)),
    "flatten a range": case(op("flatten", start_dim=-3, end_dim=2), x=(2, 3, 4, 5)),
    "reshape": case(op("reshape", shape=[0, -1, 2]), x=(2, 3, 4)),
    "reshape of images": case(CHANNELS_LAST, op("reshape", shape=[2, 3, -1]), x=(2, 5, 4, 3)),
    "reshape that copies": case(CHANNELS_LAST, op("reshape", shape=[3, -1]), x=(2, 5, 4, 3)),
    "squeeze": case(op("unsqueeze", dim=-2), op("squeeze", dim=0), x=(1, 3, 4)),
    "expand": case(op("expand", shape=[0, 2, -1, 4]), x=(3, 1), data=(5, 2)),
    "slice": case(op("slice", dim=1, start=1, end=-1, step=2), op("slice", start=-2), x=(3, 8, 2)),
    "select": case(op("select", dim=1, index=-1), x=(3, 4, 2)),
    "cat": case(op("cat", dim=1), x=(2, 3, 4), y=(2, 1, 4), z=(2, 5, 4)),
    "cat of images": case(
        CHANNELS_LAST, op("cat", "0", "y", "0", dim=1), x=(2, 5, 4, 3), y=(2, 1, 5, 4)
    ),
    **{
        f"matmul of {a} and {b}": case(op("matmul"), x=a, y=b)
        for a, b in [
            ((3, 5), (5, 4)),
            ((5,), (5,)),
            ((5,), (2, 5, 3)),
            ((2, 3, 5), (5,)),
            ((2, 1, 3, 5), (4, 5, 6)),
        ]
    },
    "matmul with a transpose": case(
        op("transpose", dim0=-1, dim1=-2), op("matmul", "x", "0"), x=(2, 3, 5)
    ),
    "embedding": case(
        op("embedding", num_embeddings=6, embedding_dim=19, padding_idx=-2), x=whole(6, 4, 5)
    ),
    "embedding of positions": case(
        op("arange"), op("embedding", num_embeddings=6, embedding_dim=3), x=whole(99, 2, 5)
    ),
    "layer_norm": case(op("layer_norm", normalized_shape=37), x=(5, 8, 37)),
    "layer_norm far from zero": case(
        op("add", other=30), op("layer_norm", normalized_shape=[3, 4], bias=False), x=(2, 3, 4)
    ),
    "layer_norm without weights": case(
        op("layer_norm", normalized_shape=5, eps=0.1, elementwise_affine=False), x=(3, 5)
    ),
    "layer_norm into linear": case(op("layer_norm", normalized_shape=8), linear(8, 3), x=(3, 8)),
    "rms_norm": case(op("rms_norm", normalized_shape=21), x=(4, 21)),
    "softmax": case(op("softmax", dim=1), x=(2, 19, 3)),
    "log_softmax": case(op("log_softmax", dim=-1), x=wide(4, 19)),
    "attention": case(op("attention"), q=(2, 2, 5, 6), k=(2, 2, 7, 6), v=(2, 2, 7, 3)),
    "attention, causal over several blocks": case(
        op("attention", is_causal=True, num_heads=2), x=(1, 70, 24)
    ),
    "attention, causal with more queries than keys": case(
        op("attention", is_causal=True, scale=0.3), q=(1, 1, 40, 2), k=(1, 1, 3, 2), v=(1, 1, 3, 2)
    ),
    "attention in groups": case(
        op("attention", enable_gqa=True), q=(2, 6, 5, 4), k=(2, 2, 7, 4), v=(2, 2, 7, 3)
    ),
    "attention in groups of one input": case(
        op("attention", num_heads=4, num_kv_heads=2, is_causal=True), x=(2, 5, 24)
    ),
    "attention with one head of keys": case(
        op("attention", num_heads=3, num_kv_heads=1), q=(2, 5, 12), k=(2, 3, 4), v=(2, 3, 2)
    ),
    "attention with wide heads": case(
        op("attention", num_heads=1), q=(1, 3, 112), k=(1, 4, 112), v=(1, 4, 112)
    ),
    "attention with a mask": case(
        op("attention"), q=(2, 1, 5, 4), k=(2, 1, 7, 4), v=(2, 1, 7, 4), data=some_masked
    ),
    "attention with dropout": case(
        op("expand", shape=[4000, 4, 6]),
        op("attention", num_heads=1, dropout_p=0.4),
        SQUARE,
        MEAN,
        x=(4, 6),
        tolerance=0.08,
    ),
    "dropout": case(
        op("expand", shape=[30000, 2]), op("dropout", p=0.3), SQUARE, MEAN, x=(2,), tolerance=0.02
    ),
    "dropout in evaluation": case(op("dropout"), x=(4, 5), training=False),
    **{
        name: case(
            op(name, "x", shape=[30000]),
            op("add", "0", "x"),
            op("abs"),
            MEAN,
            x=positive(2, 1),
            tolerance=0.03,
        )
        for name in ("rand", "randn")
    },
    "a chain on several threads": case(
        op("expand", shape=[9, 67, 72]),
        linear(72, 24),
        op("attention", num_heads=2, is_causal=True),
        op("cat", "0", "2", dim=-1),
        op("layer_norm", normalized_shape=80),
        op("gelu"),
        op("log_softmax", dim=-1),
        op("mean", dim=[0, 1]),
        x=(67, 1),
        tolerance=1e-4,
    ),
    "cross_entropy": case(op("cross_entropy"), x=(9, 21), y=whole(21, 9)),
    "cross_entropy of large logits": case(
        op("mul", "x", other=300), op("cross_entropy", "0", "y"), x=(9, 3), y=whole(3, 9)
    ),
    "cross_entropy of flattened labels": case(
        op("flatten", "y", start_dim=0), op("cross_entropy", "x", "0"), x=(6, 3), y=whole(3, 2, 3)
    ),
    **{
        f"cross_entropy with every option, {reduction}": case(
            op("cross_entropy", ignore_index=-1, label_smoothing=0.2, reduction=reduction),
            x=(3, 4, 5),
            y=whole(4, 3, 5, low=-1),
            data=positive(4),
        )
        for reduction in ("mean", "sum", "none")
    },
    "cross_entropy of probabilities": case(op("cross_entropy"), x=(9, 21), data=positive(9, 21)),
    **{
        f"cross_entropy of trained probabilities, {reduction}": case(
            op("cross_entropy", label_smoothing=0.2, reduction=reduction),
            x=(3, 4, 5),
            y=positive(3, 4, 5),
            data=positive(4),
        )
        for reduction in ("mean", "sum", "none")
    },
    "mse_loss": case(op("mse_loss"), x=(3, 7), y=(3, 7)),
    "l1_loss": case(op("l1_loss", reduction="sum"), x=rounded(3, 17), y=rounded(3, 17)),
    "l1_loss of images": case(
        CHANNELS_LAST, op("l1_loss", "0", "data"), x=(2, 5, 4, 3), data=(2, 3, 5, 4)
    ),
    "smooth_l1_loss": case(op("smooth_l1_loss", beta=0.7, reduction="none"), x=(21,), y=(21,)),
    "binary_cross_entropy": case(op("binary_cross_entropy"), x=positive(9), data=positive(9)),
    "binary_cross_entropy_with_logits": case(
        op("binary_cross_entropy_with_logits", pos_weight=2.0), x=wide(19), data=positive(19)
    ),
    "binary_cross_entropy_with_logits by class": case(
        op("binary_cross_entropy_with_logits"),
        x=wide(4, 19),
        data=positive(4, 19),
        data_weights=positive(19),
    ),
    "a loss against a number": case(op("binary_cross_entropy_with_logits", target=1), x=(5, 1)),
    "conv2d": case(conv(3, 5), x=IMAGE),
    "conv2d of one channel": case(conv(1, 4, padding=1, bias=False), conv(4, 1), x=(2, 1, 5, 4)),
    "conv2d of one pixel": case(conv(3, 17, 1, stride=2), conv(17, 2, [4, 3]), x=IMAGE),
    "conv2d, uneven": case(conv(3, 4, [3, 2], **UNEVEN), x=(2, 3, 8, 9)),
    "conv2d with more padding than kernel": case(conv(3, 2, 2, padding=3), x=(1, 3, 2, 3)),
    "conv2d, valid": case(conv(3, 2, stride=2, padding="valid"), x=IMAGE),
    **{
        f"conv2d, same, {mode}": case(
            conv(3, 3, [4, 2], padding="same", dilation=[1, 3], padding_mode=mode),
            BEND,
            conv(3, 2, padding=[2, 1], stride=2, padding_mode=mode),
            x=IMAGE,
        )
        for mode in ("zeros", "reflect", "replicate", "circular")
    },
    "conv2d in groups": case(conv(4, 6, groups=2, **UNEVEN), BEND, x=(2, 4, 7, 6)),
    "conv2d, depthwise": case(
        conv(17, 17, groups=17, padding=1), op("add", "0", "x"), x=(1, 17, 4, 3)
    ),
    "conv2d with relu": case(conv(3, 2, stride=2), op("relu"), x=(1, 3, 5, 5)),
    "conv2d with a residual": case(conv(3, 3, padding=1), op("add", "x", "0"), BEND, x=IMAGE),
    "conv2d added to itself": case(conv(3, 2), op("add", "0", "0"), x=(1, 3, 4, 4)),
    # These are large enough for Winograd's method: each width of its products, and ragged edges.
    **{
        f"conv2d in tiles to {channels} channels": case(
            op("expand", shape=[4, 1, 11, 14]),
            op("mul", "0", "y"),
            conv(13, channels, padding=padding),
            op("pow", exponent=2),
            op("mean", dim=[1]),
            x=(4, 1, 11, 14),
            y=(13, 1, 14),
            tolerance=2e-5,
        )
        for channels, padding in ((3, 1), (20, [0, 2]), (50, 1))
    },
    "conv2d in tiles with a residual": case(
        conv(1, 16, 1),
        BEND,
        conv(16, 16, padding=1),
        BEND,
        conv(16, 16, padding=1),
        op("add", "1", "4"),
        conv(16, 1, 1),
        x=(2, 1, 19, 16),
        tolerance=2e-5,
    ),
    "conv_transpose2d": case(transposed(3, 5, 4, stride=2, padding=1), x=(2, 3, 3, 4)),
    "conv_transpose2d, uneven": case(
        transposed(4, 6, [3, 2], groups=2, output_padding=[1, 2], **UNEVEN), x=(2, 4, 3, 2)
    ),
    "conv_transpose2d in tiles": case(
        conv(1, 12, 1),
        transposed(12, 14, bias=False),
        conv(14, 1, 1),
        x=(2, 1, 14, 14),
        tolerance=2e-5,
    ),
    "batch_norm": case(norm(3, momentum=0.3), x=IMAGE),
    "batch_norm in evaluation": case(norm(3), BEND, x=IMAGE, training=False),
    "batch_norm of rows": case(norm(300, eps=0.01), x=(5, 300)),
    "batch_norm far from zero": case(op("add", other=50), norm(2), x=(3, 2, 9)),
    "batch_norm with nothing stored": case(
        norm(3, affine=False, track_running_stats=False), x=IMAGE, training=False
    ),
    "batch_norm with relu": case(norm(3), op("relu"), x=IMAGE),
    "batch_norm with relu6": case(norm(3), op("relu6"), x=spiky(2, 3, 6, 7)),
    "batch_norm with relu6 as it is exported": case(
        norm(3), op("hardtanh", min_val=0, max_val=6), x=spiky(2, 3, 6, 7)
    ),
    "batch_norm with a sum and relu6": case(
        norm(3), op("add", "0", "x"), op("relu6"), x=spiky(2, 3, 6, 7)
    ),
    "batch_norm with other bounds": case(
        norm(3), op("hardtanh", min_val=0, max_val=4), x=spiky(2, 3, 6, 7)
    ),
    "batch_norm in residual blocks": case(
        conv(5, 5, 1, bias=False),
        BEND,
        norm(5),
        op("add", "1", "2"),
        BEND,
        conv(5, 5, 1, bias=False),
        norm(5),
        op("add", "6", "4"),
        BEND,
        x=(3, 5, 4, 3),
    ),
    "norms on several threads": case(
        op("mul"),
        norm(7),
        BEND,
        op("group_norm", num_groups=1, num_channels=7),
        SQUARE,
        op("mean", dim=[0, 2]),
        x=(3, 7, 1, 41),
        y=(7, 43, 1),
        tolerance=1e-4,
    ),
    "group_norm": case(op("group_norm", num_groups=2, num_channels=6), BEND, x=(3, 6, 4, 3)),
    "group_norm of each channel": case(
        op("group_norm", num_groups=3, num_channels=3, affine=False, eps=0.1), x=(2, 3, 5)
    ),
    "max_pool2d": case(op("max_pool2d", kernel_size=2), x=IMAGE),
    "max_pool2d with ties and overlaps": case(
        op("max_pool2d", kernel_size=3, stride=2, padding=1, ceil_mode=True), x=rounded(*IMAGE)
    ),
    "max_pool2d, uneven": case(
        op("max_pool2d", kernel_size=[2, 3], stride=[1, 2], dilation=[2, 1]), x=(1, 130, 3, 3)
    ),
    "avg_pool2d": case(op("avg_pool2d", kernel_size=[2, 3]), x=IMAGE),
    **{
        f"avg_pool2d over the edge, {counts}": case(
            op(
                "avg_pool2d",
                kernel_size=3,
                stride=[4, 2],
                padding=1,
                ceil_mode=True,
                count_include_pad=counts,
            ),
            x=IMAGE,
        )
        for counts in (True, False)
    },
    "adaptive_avg_pool2d": case(op("adaptive_avg_pool2d", output_size=[3, 8]), x=IMAGE),
    "adaptive_avg_pool2d to a pixel": case(
        op("adaptive_avg_pool2d", output_size=1), x=(1, 130, 2, 2)
    ),
    **{
        f"interpolate, {mode}, {size}": case(op("interpolate", mode=mode, **size), x=(1, 2, 7, 4))
        for mode in ("nearest", "nearest-exact", "bilinear", "bicubic", "area")
        for size in ({"size": [3, 9]}, {"scale_factor": 2.2}, {"scale_factor": 1.2})
    },
    **{
        f"interpolate, {mode}, aligned": case(
            op("interpolate", mode=mode, size=[10, 1], align_corners=True), x=(1, 2, 4, 3)
        )
        for mode in ("bilinear", "bicubic")
    },
    **{
        f"pixel_shuffle by {factor}": case(
            conv(1, 36, 1), op("pixel_shuffle", upscale_factor=factor), BEND, x=(2, 1, 2, 3)
        )
        for factor in (2, 3)
    },
    **{
        name: case(op(name), x=wide(3, 37)) for name in ["hardsigmoid", "sin", "cos", "atan", "erf"]
    },
    **{name: case(op(name), x=positive(3, 19)) for name in ("acos", "log1p", "expm1")},
    "hardtanh": case(op("hardtanh", min_val=-2, max_val=3), x=rounded(40)),
    "power": case(op("power"), x=positive(3, 1), y=(2, 1, 5)),
    "remainder": case(
        op("remainder"), x=rounded(9, 4), y=lambda: torch.tensor([2, -3, 1.5, -0.25])
    ),
    **{
        name: case(op("div", "x", other=2), op(name), op("add", "1", "x"), x=rounded(40))
        for name in ["sign", "floor", "ceil", "round", "trunc"]
    },
    "floor_divide": case(op("floor_divide", other=-3), op("mul", "0", "x"), x=rounded(40)),
    **{
        name: case(op(name), op("mul", "0", "x"), x=rounded(9, 20), data=rounded(20))
        for name in COMPARISONS.split()
    },
    "where": case(op("gt", "x", other=0), op("where", "0", "x", "y"), x=(3, 1, 5), y=(4, 1)),
    "masked_fill": case(
        op("lt", "data", other=0), op("masked_fill", "x", "0", value=-2.5), x=(3, 5), data=(2, 1, 5)
    ),
    "full": case(op("full", fill_value=1.5, size=[2, 1, 1]), op("mul", "0", "x"), x=(3, 4)),
    "arithmetic on labels": case(
        op("float", "y"),
        op("mul", other=-1.5),
        op("long"),
        op("index", "x", "2"),
        x=(9, 3),
        y=whole(6, 4, 5),
    ),
    "arange to an end": case(op("arange", end=3), op("index", "x", "0"), x=(5, 2)),
    "index by two": case(op("index"), x=(5, 4, 3), i=whole(5, 6, 1, low=-5), j=whole(4, 7)),
    "index of labels": case(
        op("index", "i", "j"),
        op("index", "x", "0"),
        x=(5, 2),
        i=whole(5, 6, low=-5),
        j=whole(6, 2, 4),
    ),
    "gather": case(op("gather", dim=1), x=(3, 4, 5), i=whole(4, 2, 9, 5)),
    "index_put": case(op("index_put"), x=(6, 3), y=(3, 1), i=lambda: torch.tensor([4, 0, -1])),
    "index_put that adds": case(
        op("index_put", accumulate=True), x=(4, 3, 2), y=(9, 2), i=whole(4, 9), j=whole(3, 9)
    ),
    "cumsum": case(CHANNELS_LAST, op("cumsum", dim=2), x=(2, 11, 3, 4)),
    **{
        name: case(op(name, dim=1), op("index", "x", "0"), x=rounded(20, 20, 2))
        for name in ("argmax", "argmin")
    },
    "pad with a number": case(op("pad", pad=[1, 0, 2, 3], value=0.5), x=(2, 3, 4)),
    "pad labels": case(
        op("pad", "y", pad=[0, 2], value=-3), op("index", "x", "0"), x=(4, 2), y=whole(4, 2, 3)
    ),
    **{
        f"pad by {mode}": case(op("pad", pad=[3, 1, 0, 2, 1, 1], mode=mode), x=(2, 2, 3, 4, 5))
        for mode in ("reflect", "replicate", "circular")
    },
    "parts that overlap": case(
        CHANNELS_LAST,
        op("slice", dim=1, end=3),
        op("slice", "0", dim=1, start=1),
        op("mul", "1", "2"),
        op("select", "0", dim=0, index=1),
        op("sum"),
        op("add", "3", "5"),
        x=(2, 3, 5, 4),
    ),
    "linear, transposed": case(linear(7, 19, transposed=True), x=(2, 5, 7)),
    "batch_norm that does not learn": case(norm(3, training=False), x=IMAGE),
    "attention with a learned mask": case(
        op("attention"), q=(2, 3, 5, 4), k=(2, 3, 7, 4), v=(2, 3, 7, 6), mask=(3, 5, 7)
    ),
    "pixel_unshuffle": case(op("pixel_unshuffle", downscale_factor=2), x=(2, 3, 4, 6)),
}
