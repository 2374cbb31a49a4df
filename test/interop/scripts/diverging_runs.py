"""Trains runs whose rate is raised until they diverge, and says what PyTorch makes of their saves.

usage: diverging_runs.py [FOLDER...]

Writes plain/, lightning/ and mmengine/ into the working folder. Each FOLDER holds saves that
`ckpt train` made, which are measured too.
"""

import json
import logging
import re
import sys
from pathlib import Path

import lightning
import torch

from mmengine_job import BaseModel, RunnerWithoutPictures

STEPS, SAVE_EVERY, RAISED_AT = 120, 10, 65


def network():
    torch.manual_seed(0)
    sizes = [16, 64, 64, 64, 64]
    blocks = [
        torch.nn.Sequential(torch.nn.Linear(a, b), torch.nn.ReLU())
        for a, b in zip(sizes, sizes[1:])
    ]
    return torch.nn.Sequential(*blocks, torch.nn.Linear(64, 1))


def batches():
    inputs = torch.randn(STEPS, 32, 16, generator=torch.Generator().manual_seed(1))
    return [(x, x[:, :4].sum(1, keepdim=True).sin()) for x in inputs]


def loss_of(net, batch):
    return torch.nn.functional.mse_loss(net(batch[0]), batch[1])


def rate_factor(step):
    return 1.12 ** max(0, step - RAISED_AT)


def train_plain():
    Path("plain").mkdir()
    net, losses = network(), {}
    optimizer = torch.optim.SGD(net.parameters(), lr=0.03, momentum=0.9)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, rate_factor)
    for step, batch in enumerate(batches(), 1):
        optimizer.zero_grad()
        (loss := loss_of(net, batch)).backward()
        optimizer.step()
        scheduler.step()
        if step % SAVE_EVERY == 0:
            losses[step] = loss.item()
            state = {"model": net.state_dict(), "optimizer": optimizer.state_dict()}
            torch.save({**state, "step": step, "loss": loss.detach()}, f"plain/save_{step}.pt")
    return losses


def train_lightning():
    losses = {}

    class Regression(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = network()

        def training_step(self, batch):
            loss = loss_of(self.net, batch)
            losses[self.global_step] = loss.item()
            self.log("train_loss", loss)
            return loss

        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.parameters(), lr=0.03, momentum=0.9)
            scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, rate_factor)
            return [optimizer], [{"scheduler": scheduler, "interval": "step"}]

    callbacks = lightning.pytorch.callbacks
    lightning.Trainer(
        max_steps=STEPS,
        logger=lightning.pytorch.loggers.CSVLogger(".", name="lightning"),
        log_every_n_steps=1,
        callbacks=[
            callbacks.ModelCheckpoint(every_n_train_steps=SAVE_EVERY, save_top_k=-1),
            callbacks.LearningRateMonitor(log_momentum=True),
        ],
        enable_progress_bar=False,
        enable_model_summary=False,
    ).fit(Regression(), torch.utils.data.DataLoader(batches(), batch_size=None))
    return losses


def train_mmengine():
    losses = {}

    class Regression(BaseModel):
        def __init__(self):
            super().__init__()
            self.net = network()

        def forward(self, inputs, targets, mode):
            loss = loss_of(self.net, (inputs, targets))
            losses[len(losses) + 1] = loss.item()
            return {"loss": loss}

    RunnerWithoutPictures(
        model=Regression(),
        work_dir="mmengine",
        train_dataloader=torch.utils.data.DataLoader(batches(), collate_fn=lambda items: items[0]),
        train_cfg={"by_epoch": False, "max_iters": STEPS},
        optim_wrapper={"optimizer": {"type": "SGD", "lr": 0.03, "momentum": 0.9}},
        param_scheduler={
            "type": "ExponentialLR",
            "gamma": 1.12,
            "begin": RAISED_AT,
            "by_epoch": False,
        },
        default_hooks={
            "checkpoint": {"type": "CheckpointHook", "by_epoch": False, "interval": SAVE_EVERY}
        },
        log_level="ERROR",
    ).train()
    return losses


def statistics(tensor):
    finite = tensor[tensor.isfinite()].double()
    counts = {"nan": int(tensor.isnan().sum()), "inf": int(tensor.isinf().sum())}
    if finite.numel() < 2:
        return counts
    return {
        **counts,
        "min": finite.min().item(),
        "max": finite.max().item(),
        "mean": finite.mean().item(),
        "deviation": finite.std(correction=0).item(),
        "histogram": finite.histc(16).long().tolist(),
    }


def measure(folder):
    """For each save, in order: its step and rate, its tensors, and how far each layer moved."""
    paths = [p for p in Path(folder).rglob("*") if p.suffix in (".pt", ".pth", ".ckpt")]
    steps = {path: int(re.findall(r"\d+", path.stem)[-1]) for path in paths}
    saves, before = [], None
    for path in sorted(paths, key=steps.get):
        loaded = torch.load(path, weights_only=False)
        weights, layers = loaded.get("model") or loaded["state_dict"], {}
        for name, tensor in weights.items():
            layers.setdefault(name.rpartition(".")[0], []).append(tensor.double().flatten())
        layers = {name: torch.cat(tensors) for name, tensors in layers.items()}
        moved = {
            name: ((layers[name] - old).norm() / old.norm()).item()
            for name, old in (before or {}).items()
        }
        saves.append(
            {
                "step": steps[path],
                "moved": moved,
                "non_finite": [
                    name for name, layer in layers.items() if not layer.isfinite().all()
                ],
                "tensors": {name: statistics(tensor) for name, tensor in weights.items()},
            }
        )
        before = layers
    return saves


logging.disable(logging.WARNING)
losses = {"plain": train_plain(), "lightning": train_lightning(), "mmengine": train_mmengine()}
saves = {folder: measure(folder) for folder in [*losses, *sys.argv[1:]]}
print(json.dumps({"losses": losses, "saves": saves}))
