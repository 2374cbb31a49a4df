"""Lightning's or MMEngine's side of trading the tiny run's checkpoints. Prints one line of JSON.

usage: frameworks.py lightning|mmengine OURS [LIGHTNINGS_WARMUP]
Trains from the start, leaving theirs.pth at step SAVE_AT, and then again from OURS. For each it
prints the losses, and the last weights and their average.
"""

import json
import shutil
import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "trainer/expected"))

from make import load, tiny_run

SAVE_AT, RATE = 12, 0.01
WARMUP = int(sys.argv[3]) if sys.argv[3:] else 0


def add_layers(module):
    module.add_module("1", nn.Linear(16, 12))
    module.add_module("3", nn.Linear(12, 3))


def loss_of(module, batch, losses):
    x, y = batch
    loss = F.cross_entropy(getattr(module, "3")(getattr(module, "1")(x).relu()), y)
    losses.append(loss.item())
    return loss


def loader():
    return torch.utils.data.DataLoader(list(zip(*load("train"))), batch_size=tiny_run.BATCH)


def lightning(resume, losses):
    import lightning as pl

    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            add_layers(self)

        def training_step(self, batch):
            return loss_of(self, batch, losses)

        def configure_optimizers(self):
            optimizer = torch.optim.AdamW(self.parameters(), RATE)
            schedules = torch.optim.lr_scheduler
            scheduler = schedules.CosineAnnealingLR(optimizer, tiny_run.STEPS - WARMUP)
            if WARMUP:
                pieces = [schedules.LinearLR(optimizer, 0.1, total_iters=WARMUP), scheduler]
                scheduler = schedules.SequentialLR(optimizer, pieces, [WARMUP])
            return [optimizer], [{"scheduler": scheduler, "interval": "step"}]

    folder = "resumed" if resume else "fresh"
    callbacks = [
        pl.pytorch.callbacks.EMAWeightAveraging(decay=tiny_run.EMA_DECAY),
        pl.pytorch.callbacks.ModelCheckpoint(folder, "{step}", save_top_k=-1),
    ]
    trainer = pl.Trainer(
        accelerator="cpu",
        max_epochs=5,
        callbacks=callbacks,
        logger=False,
        enable_progress_bar=False,
    )
    trainer.fit(Module(), loader(), ckpt_path=resume)
    last = torch.load(f"{folder}/step={tiny_run.STEPS}.ckpt")
    return f"{folder}/step={SAVE_AT}.ckpt", last["current_model_state"], last["state_dict"]


def mmengine(resume, losses):
    from mmengine_job import BaseModel, OptimWrapper, RunnerWithoutPictures

    class Model(BaseModel):
        def __init__(self):
            super().__init__()
            add_layers(self)

        def forward(self, batch):
            return loss_of(self, batch, losses)

        def train_step(self, data, optim_wrapper):
            loss = self(data)
            optim_wrapper.update_params(loss)
            return {"loss": loss.detach()}

    model, folder = Model(), "resumed" if resume else "fresh"
    # paramwise_cfg gives each parameter a group of its own.
    groups = model.parameters() if resume else [{"params": [p]} for p in model.parameters()]
    runner = RunnerWithoutPictures(
        model=model,
        work_dir=folder,
        train_dataloader=loader(),
        train_cfg={"by_epoch": True, "max_epochs": 5},
        optim_wrapper=OptimWrapper(torch.optim.AdamW(groups, RATE)),
        param_scheduler={"type": "CosineAnnealingLR", "by_epoch": False, "T_max": tiny_run.STEPS},
        custom_hooks=[{"type": "EMAHook", "momentum": 1 - tiny_run.EMA_DECAY}],
        default_hooks={"logger": None},
        experiment_name=folder,
        log_level="ERROR",
        resume=bool(resume),
        load_from=resume,
    )
    runner.train()
    (hook,) = (hook for hook in runner.hooks if type(hook).__name__ == "EMAHook")
    return f"{folder}/epoch_2.pth", model.state_dict(), hook.ema_model.module.state_dict()


def main():
    framework, ours = {"lightning": lightning, "mmengine": mmengine}[sys.argv[1]], sys.argv[2]
    torch.manual_seed(0)
    results = {}
    for name, resume in (("fresh", None), ("resumed", ours)):
        losses = []
        saved, *states = framework(resume, losses)
        model, ema = ({k: v.flatten().tolist() for k, v in state.items()} for state in states)
        results[name] = {"losses": losses, "model": model, "ema": ema}
        if not resume:
            shutil.copy(saved, "theirs.pth")
    print(json.dumps(results))


if __name__ == "__main__":
    main()
