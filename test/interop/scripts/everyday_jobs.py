"""Holds diff, edit and average against what PyTorch makes of the same files.

usage: everyday_jobs.py CKPT
Prints a JSON object of the checks that were made, each true if it held.
"""

import json
import math
import subprocess
import sys

import torch

import torch_compat

FLOATS = torch.float32, torch.float64, torch.float16, torch.bfloat16


def ckpt(*words):
    result = subprocess.run([sys.argv[1], *words], stdout=subprocess.PIPE, check=False)
    assert result.returncode in (0, 1)
    return result.stdout


def saved(contents):
    for i, content in enumerate(contents):
        torch.save(content, f"{i}.pt")
    return [f"{i}.pt" for i in range(len(contents))]


def rewritten(command, contents, *flags):
    ckpt(command, *saved(contents), *flags, "-o", "out.pt", "--force")
    return torch_compat.load_trusted("out.pt")


def varied_tensors():
    tensors = {f"{dtype}.weight": torch.randn(300, 700).to(dtype) for dtype in FLOATS}
    tensors["transposed.weight"] = torch.randn(900, 700).t()
    tensors["slice.weight"] = torch.randn(50, 50)[3:, ::2]
    tensors["complex.weight"] = torch.randn(99, dtype=torch.complex64)
    return tensors


def widened(tensor):
    tensor = tensor.to_dense() if tensor.is_sparse else tensor
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)


def diff_agrees():
    a, b = (
        {**varied_tensors(), "sparse.weight": torch.randn(9, 9).relu().to_sparse()} for _ in "ab"
    )
    report = json.loads(ckpt("diff", *saved([a, b]), "--json", "--atol", "0.5", "--rtol", "0.25"))
    agrees = len(report["entries"]) == len(a)
    for entry in report["entries"]:
        x, y = widened(a[entry["path"]]), widened(b[entry["path"]])
        gap = (x - y).abs()
        agrees &= entry["differing"] == int((gap > 0.5 + 0.25 * y.abs()).sum())
        agrees &= math.isclose(entry["largest"], gap.max())
        # The manual promises six digits for float32 and narrower types.
        accuracy = 1e-6 if a[entry["path"]].element_size() <= 4 else 1e-9
        agrees &= math.isclose(entry["relative"], gap.norm() / x.abs().norm(), rel_tol=accuracy)
    return agrees


def diff_sees_quantized_scales():
    def quantized(scale):
        return {
            "fc.weight": torch.quantize_per_tensor(torch.ones(4) * scale, scale, 0, torch.qint8)
        }

    files = saved([quantized(1.0), quantized(2.0)])
    return not json.loads(ckpt("diff", *files, "--json", "--only", "weights"))["equal"]


def average_agrees():
    inputs, shares = [varied_tensors() for _ in range(3)], (1, 2, 4)
    result = rewritten("average", inputs, "--weights", "1,2,4")
    agrees = list(result) == list(inputs[0])
    for name, tensor in result.items():
        mean = sum(share * widened(each[name]) for share, each in zip(shares, inputs)) / 7
        if tensor.element_size() == 2:
            mean = mean.float()
        agrees &= tensor.dtype == inputs[0][name].dtype and bool(
            (tensor == mean.to(tensor.dtype)).all()
        )
    return agrees


def tied_network():
    layers = torch.nn.Linear(3, 3), torch.nn.BatchNorm1d(3), torch.nn.Linear(3, 3)
    layers[2].weight = layers[0].weight
    network = torch.nn.Sequential(*layers)
    network(torch.randn(5, 3))
    return network


def averaged_module_runs():
    a, b = tied_network(), tied_network()
    mean = rewritten("average", [a, b])
    mean(torch.randn(5, 3)).sum().backward()
    return (
        mean[0].weight is mean[2].weight
        and isinstance(mean[0].weight, torch.nn.Parameter)
        and mean[0].weight.grad is not None
        and torch.equal(mean[0].weight, (a[0].weight + b[0].weight) / 2)
    )


def averaged_script_runs():
    modules = [torch.nn.Linear(3, 3), torch.nn.Linear(3, 3)]
    for i, module in enumerate(modules):
        torch.jit.script(module).save(f"{i}.pt")
    ckpt("average", "0.pt", "1.pt", "-o", "out.pt", "--force")
    x = torch.randn(3)
    return torch.allclose(
        torch.jit.load("out.pt")(x), (modules[0](x) + modules[1](x)) / 2, atol=1e-6
    )


def renamed_state_dict_loads():
    original, fresh = tied_network(), tied_network()
    wrapped = torch.nn.ModuleDict({"module": original}).state_dict()
    renamed = rewritten("edit", [wrapped], "--rename", "module=")
    fresh.load_state_dict(renamed)
    return (
        renamed._metadata == original.state_dict()._metadata
        and renamed["0.weight"].data_ptr() == renamed["2.weight"].data_ptr()
        and torch.equal(fresh[0].weight, original[0].weight)
    )


def asgd_takes_the_new_rate_at_once():
    weight = torch.nn.Parameter(torch.zeros(1))
    weight.grad = torch.ones(1)
    optimizer = torch.optim.ASGD([weight], lr=1.0, lambd=0)
    optimizer.step()
    optimizer.load_state_dict(rewritten("edit", [optimizer.state_dict()], "--lr", "0.25"))
    optimizer.step()
    return weight.item() == -1.25


CHECKS = (
    diff_agrees,
    diff_sees_quantized_scales,
    average_agrees,
    averaged_module_runs,
    averaged_script_runs,
    renamed_state_dict_loads,
    asgd_takes_the_new_rate_at_once,
)
torch.manual_seed(0)
print(json.dumps({check.__name__: bool(check()) for check in CHECKS}))
