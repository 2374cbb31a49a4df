"""Writes ops.pth with real PyTorch: run `python make_ops.py` in an environment of 2.5 or later.

Each case is a small JSON model, which is also run here by the torch function or module that each op
is named after. The file holds its inputs and state, and then PyTorch's outputs, gradients and
buffers.
"""

import json
import zlib
from pathlib import Path

import torch
from torch import nn

from op_cases import CASES, op
from torch_ops import MODULES, function_of


def make_module(layer, settings, training):
    """With weights and statistics that all differ, so that none can be ignored unnoticed."""
    module = MODULES[layer["op"]](**settings).train(training)
    for tensor in module.state_dict().values():
        if tensor.is_floating_point() and tensor.min() == tensor.max():
            tensor += torch.rand_like(tensor)
    return module


def run_layers(layers, values, training):
    """Adds each layer's result to `values`. Returns the modules, and their state beforehand."""
    modules, before = nn.ModuleDict(), {}
    for index, layer in enumerate(layers):
        name, kind = str(index), layer["op"]
        settings = {key: value for key, value in layer.items() if key not in ("op", "inputs")}
        inputs = [values[key] for key in layer.get("inputs", [str(index - 1)])]
        if kind in MODULES:
            modules[name] = make_module(layer, settings, training)
            before |= {f"{name}.{k}": v.clone() for k, v in modules[name].state_dict().items()}
            values[name] = modules[name](*inputs)
        else:
            function = function_of(kind)
            mode = {"training": training} if kind == "dropout" else {}
            values[name] = function(*inputs, **settings, **mode)
    return modules, before


def is_index(name, tensor):
    return not tensor.is_floating_point() and not name.endswith("num_batches_tracked")


def stored(tensors):
    """Inputs and outputs that are indices become int32, and all else float32."""
    return {
        key: value.detach().to(torch.int32 if is_index(key, value) else torch.float32, copy=True)
        for key, value in tensors.items()
    }


def run_case(layers, tensors, training, tolerance):
    values = {k: make() if callable(make) else torch.randn(make) for k, make in tensors.items()}
    inputs = {k: v for k, v in values.items() if k.startswith("data") or not v.is_floating_point()}
    leaves = {k: v.requires_grad_() for k, v in values.items() if k not in inputs}
    layers = [{"inputs": list(tensors), **layers[0]}, *layers[1:]]
    modules, before = run_layers(layers, values, training)
    last = str(len(layers) - 1)
    # Random weights on the result give each of its elements a gradient of its own.
    inputs["probe"] = torch.rand(values[last].shape) + 0.5
    inputs["probe"] *= torch.randint(4, values[last].shape).sign() * 2 - 1
    (values[last] * inputs["probe"]).sum().backward()
    outputs = [last] if tolerance else [str(index) for index in range(len(layers))]
    trained = {**leaves, **dict(modules.named_parameters())}
    model = [
        *(op("parameter", name=key, shape=list(value.shape)) for key, value in leaves.items()),
        *({"name": str(index), **layer} for index, layer in enumerate(layers)),
        op("mul", last, "probe", name="weighted"),
        op("sum", name="loss"),
    ]
    return {
        "config": json.dumps({"model": {"layers": model}}),
        "training": training,
        "tolerance": tolerance or 2e-5,
        "inputs": stored(inputs),
        "state": stored({**leaves, **before}),
        "outputs": stored({key: values[key] for key in outputs}),
        "gradients": stored({key: value.grad for key, value in trained.items()}),
        "buffers": stored(dict(modules.named_buffers())),
    }


if __name__ == "__main__":
    results = {}
    for title, description in CASES.items():
        torch.manual_seed(zlib.crc32(title.encode()))  # a new case leaves the others as they were
        results[title] = run_case(**description)
    torch.save(results, Path(__file__).resolve().with_name("ops.pth"))
