"""PyTorch's side of the fine-tuning guide, in the current folder. Prints one line of JSON.

usage: pretrained.py pictures   write the image folders
       pretrained.py resnet     the first two losses of the guide's training, and that after it
       pretrained.py gpt2       the losses before and after, and what `from_pretrained` found amiss
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F


def pictures():
    """Plain colours, which no crop or flip changes."""
    from PIL import Image

    for split, count in ("train", 3), ("val", 1):
        for name, red in ("cold", 20), ("warm", 230):
            Path("pets", split, name).mkdir(parents=True)
            for i in range(count):
                Image.new("RGB", (300, 260), (red, 50 * i + len(split), 250 - red)).save(
                    f"pets/{split}/{name}/{i}.png"
                )
    return {}


def loss_on(net, split):
    from torchvision import datasets, transforms

    normalize = json.loads(Path("resnet.json").read_text())["data"]["normalize"]["image"]
    steps = [transforms.CenterCrop(224), transforms.ToTensor(), transforms.Normalize(**normalize)]
    samples = datasets.ImageFolder(f"pets/{split}", transforms.Compose(steps))
    image, label = torch.utils.data.default_collate(list(samples))
    return F.cross_entropy(net(image), label)


def resnet():
    import timm

    start = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=2)
    exported = torch.export.load("resnet.pt2").state_dict
    start.fc.load_state_dict({key: exported[f"net.fc.{key}"] for key in ("weight", "bias")})
    tuned = timm.create_model("resnet18", num_classes=2, checkpoint_path="pets.safetensors")
    rate = json.loads(Path("resnet.json").read_text())["optimizer"]["lr"]
    with torch.enable_grad():
        before = loss_on(start.train(), "train")
        before.backward()
    torch.optim.AdamW(start.parameters(), rate).step()
    return {
        "before": before.item(),
        "second": loss_on(start, "train").item(),
        "after": loss_on(tuned.eval(), "val").item(),
    }


def gpt2():
    from transformers import AutoModelForCausalLM

    batch = {key: torch.from_numpy(rows) for key, rows in np.load("tokens.npz").items()}
    start = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    tuned, report = AutoModelForCausalLM.from_pretrained("tuned", output_loading_info=True)
    return {
        "before": start(**batch).loss.item(),
        "after": tuned(**batch).loss.item(),
        "complaints": [str(item) for items in report.values() for item in items],
    }


if __name__ == "__main__":
    with torch.no_grad():
        print(json.dumps({"pictures": pictures, "resnet": resnet, "gpt2": gpt2}[sys.argv[1]]()))
