"""Casts with ckpt and with PyTorch, and counts the elements whose bits differ.

usage: casts.py CKPT
"""

import json
import subprocess
import sys

import torch

TARGETS = [
    "float64",
    "float32",
    "float16",
    "bfloat16",
    "float8_e4m3fn",
    "float8_e5m2",
    "float8_e4m3fnuz",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
]


def sources():
    """Every narrow number; of wide ones, each tie in any narrow type, and its neighbours."""
    ties = torch.arange(1 << 20) << 12
    single = torch.cat([ties - 1, ties, ties + 1]).to(torch.int32).view(torch.float32)
    double = single[1 << 20 : 2 << 20].double()
    every = torch.arange(1 << 16)
    yield "float32", single
    yield "float64", torch.cat([double * (1 - 2**-40), double * (1 + 2**-40)])
    for name in TARGETS[2:]:
        dtype = getattr(torch, name)
        yield name, every.to(torch.int16 if dtype.itemsize == 2 else torch.uint8).view(dtype)


def within_range(numbers, dtype):
    """Finite numbers up to the largest, and infinities where the type has them."""
    wide = numbers.double()
    keeps_infinity = torch.tensor(torch.inf).to(dtype).double().isinf()
    wanted = (wide.abs() <= torch.finfo(dtype).max) | (wide.isinf() & keeps_infinity)
    return numbers.view(torch.uint8).view(len(numbers), -1)[wanted].view(numbers.dtype).flatten()


def bits(tensor):
    return tensor.contiguous().view(torch.uint8).view(tensor.numel(), -1)


def cast(ckpt, state, target):
    torch.save(state, "in.pt")
    command = [ckpt, "convert", "in.pt", "out.pt", "--dtype", target, "--force"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return torch.load("out.pt", weights_only=False)


def compare_numbers(ckpt, target):
    dtype = getattr(torch, target)
    state = {name: within_range(numbers, dtype) for name, numbers in sources()}
    state["nan"] = torch.tensor([torch.nan] * 64)
    state["permuted"] = torch.rand(40, 100, 80).permute(2, 0, 1)
    state["sliced"] = torch.rand(600, 700)[5:, ::3]
    result = cast(ckpt, state, target)
    assert {tensor.dtype for tensor in result.values()} == {dtype}
    return {
        name: int((bits(result[name]) != bits(tensor.to(dtype))).any(1).sum())
        for name, tensor in state.items()
    }


def compare_forms(ckpt):
    """A pickled module stays one, and sparse entries at one place add up as PyTorch adds them."""
    module = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Linear(3, 3))
    module[1].weight = module[0].weight
    half = cast(ckpt, module, "float16")
    places = torch.randint(4, (2, 300))
    sparse = torch.sparse_coo_tensor(places, torch.randn(300), (4, 4))
    narrow = cast(ckpt, {"sparse": sparse}, "bfloat16")["sparse"]
    subprocess.run([ckpt, "convert", "out.pt", "dense.safetensors"], capture_output=True)
    dense = sparse.bfloat16().to_dense()
    leaves = cast(
        ckpt, {str(flag): torch.ones(2, requires_grad=flag) for flag in (False, True)}, "float16"
    )
    return {
        "requires_grad": all(str(leaf.requires_grad) == name for name, leaf in leaves.items()),
        "parameter": isinstance(half[0].bias, torch.nn.Parameter) and half[0].bias.requires_grad,
        "tie": half[1].weight is half[0].weight,
        "module": torch.equal(half[0].weight, module[0].weight.half()),
        "sparse": narrow.is_sparse and torch.equal(narrow.to_dense(), dense),
        "summed": torch.equal(torch.load("dense.safetensors")["sparse"], dense),
    }


torch.manual_seed(0)
differing = {target: compare_numbers(sys.argv[1], target) for target in TARGETS}
print(json.dumps({"differing": differing, "forms": compare_forms(sys.argv[1])}))
