"""Writes data/ with torchvision, torchmetrics and Pillow: run `python make_data.py` in 2.13.

data/kinds        image files of every kind that we read
data/RECIPE       what torchvision makes of each, as a plain PNG
data/metrics.pth  inputs of each metric, in a batch of 8 and one of 3
data/metrics.json their scores
"""

import json
import shutil
from pathlib import Path

import torch
import torch.nn.functional as F
from PIL import Image, PngImagePlugin
from torchmetrics.functional.image import peak_signal_noise_ratio
from torchvision import transforms
from torchvision.ops import box_iou

DATA = Path(__file__).resolve().parent / "data"
SAMPLES = 11

RECIPES = {
    "rgb": ("RGB", []),
    "grey": ("L", []),
    "shrunk": ("RGB", [transforms.Resize((5, 7))]),
    "enlarged": ("RGB", [transforms.Resize(12)]),
    "cropped": ("RGB", [transforms.CenterCrop((5, 6))]),
}


def write_kinds(folder):
    noise = torch.rand(1, 4, 3, 4)
    smooth = F.interpolate(noise, (10, 13), mode="bilinear")[0]
    rgba = transforms.functional.to_pil_image(smooth)
    rgb = rgba.convert("RGB")
    gamma = PngImagePlugin.PngInfo()
    gamma.add(b"gAMA", (100000).to_bytes(4, "big"))
    rgba.save(folder / "alpha.png")
    rgb.save(folder / "gamma.PNG", pnginfo=gamma)
    rgba.convert("LA").save(folder / "grey_alpha.png")
    rgb.convert("1").save(folder / "bits.png")
    rgb.quantize(16).save(folder / "palette.png", transparency=3)
    rgb.save(folder / "subsampled.JPG")
    rgb.save(folder / "progressive.jpeg", progressive=True, subsampling=0)
    rgb.convert("L").save(folder / "grey.jpg")
    rgba.convert("CMYK").point(lambda ink: ink // 2 + 40).save(folder / "inks.jpg")
    rgb.save(folder / "misnamed.jpg", format="PNG")


def write_images():
    (DATA / "kinds").mkdir(parents=True)
    write_kinds(DATA / "kinds")
    for name, (mode, steps) in RECIPES.items():
        (DATA / name).mkdir()
        for path in (DATA / "kinds").iterdir():
            image = transforms.Compose(steps)(Image.open(path).convert(mode))
            image.info.clear()
            image.save(DATA / name / f"{path.stem}.png")


def random_boxes(count):
    corner = torch.rand(SAMPLES, count, 2) / 2
    return torch.cat([corner, corner + 0.1 + torch.rand(SAMPLES, count, 2) / 2], 2)


def mean_iou(boxes, scores, truth):
    overlaps = []
    for found, rank, wanted in zip(boxes, scores, truth):
        free = [box for box in wanted if box.any()]
        for box in found[rank.argsort(descending=True)][: int((rank > 0).sum())]:
            shares = [box_iou(box[None], other[None]).item() for other in free]
            overlaps.append(max(shares, default=0))
            if overlaps[-1] > 0:
                del free[shares.index(overlaps[-1])]
        overlaps += [0] * len(free)
    return sum(overlaps) / len(overlaps)


def write_metrics():
    logits, tokens = torch.randn(SAMPLES, 6, 5), torch.randint(5, (SAMPLES, 6))
    tokens[1:8, 2:] = -100
    maps, masks = torch.randn(SAMPLES, 3, 2, 3), torch.randint(3, (SAMPLES, 2, 3))
    sharp = torch.rand(SAMPLES, 3, 4, 4)
    noisy = sharp + torch.randn_like(sharp) * torch.rand(SAMPLES, 1, 1, 1) / 4
    boxes, ranks, truth = random_boxes(4), torch.randn(SAMPLES, 4), random_boxes(3)
    ranks[[0, 1, 8, 9, 10]] = -1  # no detections, among them in the whole of the last batch
    truth[[1, 2]] = 0  # no objects
    truth[3:6, 1] = 0
    arrays = {"logits": logits, "tokens": tokens, "maps": maps, "masks": masks, "sharp": sharp}
    arrays.update(noisy=noisy, boxes=boxes, ranks=ranks, truth=truth)
    torch.save(arrays, DATA / "metrics.pth")
    scores = {
        "token_accuracy": (logits.argmax(2) == tokens)[tokens >= 0].float().mean().item(),
        "pixel_accuracy": (maps.argmax(1) == masks).float().mean().item(),
        "perplexity": F.cross_entropy(logits.flatten(0, 1), tokens.flatten()).exp().item(),
        "psnr": peak_signal_noise_ratio(noisy, sharp, data_range=2.0, dim=(1, 2, 3)).item(),
        "iou": mean_iou(boxes, ranks, truth),
    }
    (DATA / "metrics.json").write_text(json.dumps(scores, indent=2) + "\n")


if __name__ == "__main__":
    torch.manual_seed(0)
    shutil.rmtree(DATA, ignore_errors=True)
    write_images()
    write_metrics()
