"""Makes inputs of other kinds than the ones that ckpt was tuned on.

usage: wide_inputs.py PATH

The file's name says which. One that ends in -next holds other numbers in the same shapes.
"""

import sys
import zipfile
from collections.abc import Callable
from pathlib import Path

import safetensors.torch
import torch


def weights(dtype: torch.dtype = torch.float32) -> dict[str, torch.Tensor]:
    """100 million numbers, in widths that are no power of two."""
    return {f"layers.{i}.weight": torch.randn(1400, 3000).mul(0.02).to(dtype) for i in range(24)}


def deflated(path: Path) -> None:
    plain = path.with_suffix(".plain")
    torch.save({"model": weights(torch.bfloat16)}, plain)
    with zipfile.ZipFile(plain) as source, zipfile.ZipFile(path, "w") as out:
        for name in source.namelist():
            out.writestr(name, source.read(name), zipfile.ZIP_DEFLATED, compresslevel=1)
    plain.unlink()


def small_files(folder: Path) -> None:
    folder.mkdir()
    model = torch.nn.Sequential(*(torch.nn.Linear(32, 32) for _ in range(8)))
    for i in range(1000):
        torch.save({"model": model.state_dict(), "epoch": i}, folder / f"epoch_{i}.pth")


def experts(count: int) -> dict[str, torch.Tensor]:
    return {f"experts.{i // 10}.{i % 10}.weight": torch.randn(16) for i in range(count)}


def huge(path: Path) -> None:
    """1.25 billion weights, with Adam's state."""
    model = torch.nn.Sequential(*(torch.nn.Linear(5000, 5000) for _ in range(50)))
    optimizer = torch.optim.Adam(model.parameters())
    for weight in model.parameters():
        gradient = torch.randn_like(weight)
        optimizer.state[weight] = {
            "step": torch.tensor(1.0),
            "exp_avg": gradient * 0.1,
            "exp_avg_sq": gradient.square() * 0.001,
        }
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, path)


MAKERS: dict[str, Callable[[Path], None]] = {
    "bf16": lambda path: torch.save({"model": weights(torch.bfloat16)}, path),
    "fp8": lambda path: torch.save({"model": weights(torch.float8_e4m3fn)}, path),
    "transposed": lambda path: torch.save({"model": {k: w.T for k, w in weights().items()}}, path),
    "flat": lambda path: torch.save({"model": {"weight": torch.randn(100_000_000)}}, path),
    "legacy": lambda path: torch.save(
        {"model": weights()}, path, _use_new_zipfile_serialization=False
    ),
    "weights": lambda path: safetensors.torch.save_file(weights(), path),
    "deflated": deflated,
    "small-files": small_files,
    "many": lambda path: safetensors.torch.save_file(experts(50_000), path),
    "huge": huge,
    "more": lambda path: torch.save({"model": experts(500_000)}, path),
}


if __name__ == "__main__":
    out = Path(sys.argv[1])
    torch.manual_seed(out.stem.endswith("-next"))
    MAKERS[out.stem.removesuffix("-next")](out)
