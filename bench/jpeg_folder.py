"""PyTorch's side of jpeg_folder.json.

usage: jpeg_folder.py make FOLDER   writes the photographs
       jpeg_folder.py time FOLDER   prints the seconds for one batch
"""

# mypy: disable-error-code="import-not-found"

import json
import os
import sys
import time
from pathlib import Path

import torch
from torchvision import datasets, transforms

CONFIG = json.loads(Path(__file__).with_suffix(".json").read_text())
DATA, STEPS = CONFIG["data"], CONFIG["steps"]


def make(folder: Path) -> None:
    """Smooth colours with some grain, which take about as many bytes as a photograph."""
    torch.manual_seed(0)
    partial = folder.with_suffix(".partial")
    (partial / "all").mkdir(parents=True, exist_ok=True)
    for i in range(STEPS * DATA["batch_size"] // 2):
        smooth = torch.nn.functional.interpolate(
            torch.rand(1, 3, 9, 12), (375, 500), mode="bicubic"
        )
        pixels = (smooth[0] + torch.randn(375, 500) / 30).clamp(0, 1)
        transforms.functional.to_pil_image(pixels).save(partial / f"all/{i}.jpg", quality=90)
    partial.rename(folder)


def time_batch(folder: Path) -> float:
    steps = [
        transforms.Resize(DATA["decode"]["resize"]),
        transforms.RandomCrop(DATA["augment"]["crop"]),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize(**DATA["normalize"]["image"]),
    ]
    loader = torch.utils.data.DataLoader(
        datasets.ImageFolder(folder, transforms.Compose(steps)),
        DATA["batch_size"],
        shuffle=True,
        num_workers=len(os.sched_getaffinity(0)),
        persistent_workers=True,
    )
    for _ in range(2):  # the first epoch starts the workers
        start = time.perf_counter()
        for images, _labels in loader:
            images.mean()
    return (time.perf_counter() - start) / len(loader)


if __name__ == "__main__":
    if sys.argv[1] == "make":
        make(Path(sys.argv[2]))
    else:
        print(time_batch(Path(sys.argv[2])))
