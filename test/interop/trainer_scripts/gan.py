"""examples/gan.json in PyTorch, with its noise read from a file and no dropout.

usage: gan.py
Writes data.pth and, after FIRST steps, theirs.pth. Prints both losses of each later step.
"""

import json
from collections import OrderedDict

import torch
import torch.nn.functional as F
from torch import nn

FIRST, LAST, BATCH, LATENT, WIDTH = 2, 8, 4, 6, 8


def networks():
    generator = OrderedDict(
        project=nn.Linear(LATENT, 2 * WIDTH * 49),
        grid=nn.Unflatten(1, (2 * WIDTH, 7, 7)),
        norm1=nn.BatchNorm2d(2 * WIDTH),
        relu1=nn.ReLU(),
        up1=nn.ConvTranspose2d(2 * WIDTH, WIDTH, 4, 2, 1, bias=False),
        norm2=nn.BatchNorm2d(WIDTH),
        relu2=nn.ReLU(),
        up2=nn.ConvTranspose2d(WIDTH, 1, 4, 2, 1),
        tanh=nn.Tanh(),
    )
    discriminator = OrderedDict(
        down1=nn.Conv2d(1, WIDTH, 4, 2, 1),
        relu1=nn.LeakyReLU(0.2),
        down2=nn.Conv2d(WIDTH, 2 * WIDTH, 4, 2, 1),
        relu2=nn.LeakyReLU(0.2),
        flatten=nn.Flatten(),
        verdict=nn.Linear(2 * WIDTH * 49, 1),
    )
    return nn.ModuleDict(
        {"generator": nn.Sequential(generator), "discriminator": nn.Sequential(discriminator)}
    )


def main():
    torch.manual_seed(0)
    model = networks()
    data = {"image": torch.rand(LAST * BATCH, 1, 28, 28), "z": torch.randn(LAST * BATCH, LATENT)}
    torch.save(data, "data.pth")
    optimizers = {k: torch.optim.Adam(v.parameters(), 4e-4, (0.5, 0.999)) for k, v in model.items()}

    def judge(images, target):
        logits = model.discriminator(images)
        return F.binary_cross_entropy_with_logits(logits, torch.full_like(logits, target))

    def descend(name, loss):
        optimizers[name].zero_grad()
        loss.backward()
        optimizers[name].step()
        return loss.item()

    losses = []
    for step, (real, z) in enumerate(zip(data["image"].split(BATCH), data["z"].split(BATCH))):
        if step == FIRST:
            states = {name: optimizer.state_dict() for name, optimizer in optimizers.items()}
            torch.save({"model": model.state_dict(), "optimizers": states}, "theirs.pth")
        fake = model.generator(z)
        losses.append(descend("discriminator", judge(real, 0.9) + judge(fake.detach(), 0)))
        losses.append(descend("generator", judge(fake, 1)))
    print(json.dumps(losses[2 * FIRST :]))


if __name__ == "__main__":
    main()
