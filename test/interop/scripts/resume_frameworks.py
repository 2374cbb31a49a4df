"""One run of four epochs in plain PyTorch, Lightning and MMEngine, saved after the second.

usage: resume_frameworks.py write                    saves FRAMEWORK.pt; prints each unbroken run
       resume_frameworks.py resume FRAMEWORK=FILE... prints each resumed run, or its error
A run is printed as its final weights and the number of steps that it took in this process.
"""

import json
import shutil
import sys
import tempfile
import warnings

import torch
from lightning import pytorch as pl

import small_task
from mmengine_job import BaseModel, OptimWrapper, RunnerWithoutPictures

EPOCHS, SAVE_AFTER = 4, 2
MILESTONES = [1, 3]


def loader():
    return torch.utils.data.DataLoader(small_task.batches(), collate_fn=lambda batch: batch[0])


def adamw(model):
    return torch.optim.AdamW(model.parameters(), lr=0.01)


def outcome(model):
    return {"weights": small_task.weights(model), "steps": model.steps}


def plain(checkpoint=None):
    assert checkpoint is None, "plain PyTorch has no loader of its own"
    model = small_task.add_layers(torch.nn.Module())
    model.steps = 0
    optimizer = adamw(model)
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, MILESTONES)
    for epoch in range(1, EPOCHS + 1):
        for batch in loader():
            small_task.take_step(model, optimizer, batch)
            model.steps += 1
        scheduler.step()
        if epoch == SAVE_AFTER:
            parts = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
            saved = {name: part.state_dict() for name, part in parts.items()}
            torch.save({**saved, "epoch": epoch, "step": model.steps}, "plain.pt")
    return outcome(model)


class LightningTask(pl.LightningModule):
    steps = 0

    def training_step(self, batch):
        self.steps += 1
        return small_task.loss(self, batch)

    def configure_optimizers(self):
        optimizer = adamw(self)
        return [optimizer], [torch.optim.lr_scheduler.MultiStepLR(optimizer, MILESTONES)]


def lightning(checkpoint=None):
    model = small_task.add_layers(LightningTask())
    saver = pl.callbacks.ModelCheckpoint("saves", "{epoch}", save_top_k=-1)
    pl.Trainer(
        max_epochs=EPOCHS,
        callbacks=[saver],
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    ).fit(model, loader(), ckpt_path=checkpoint)
    if not checkpoint:
        shutil.copyfile(f"saves/epoch={SAVE_AFTER - 1}.ckpt", "lightning.pt")
    return outcome(model)


class MMEngineTask(BaseModel):
    steps = 0

    def forward(self, batch):
        return small_task.loss(self, batch)

    def train_step(self, data, optim_wrapper):
        self.steps += 1
        loss = self(data)
        optim_wrapper.update_params(loss)
        return {"loss": loss.detach()}


def mmengine(checkpoint=None):
    model = small_task.add_layers(MMEngineTask())
    folder = tempfile.mkdtemp(dir=".")
    RunnerWithoutPictures(
        model=model,
        work_dir=folder,
        train_dataloader=loader(),
        train_cfg={"by_epoch": True, "max_epochs": EPOCHS},
        optim_wrapper=OptimWrapper(adamw(model)),
        param_scheduler={"type": "MultiStepLR", "milestones": MILESTONES},
        default_hooks={"logger": None},
        experiment_name="task",
        log_level="ERROR",
        resume=bool(checkpoint),
        load_from=checkpoint,
    ).train()
    if not checkpoint:
        shutil.copyfile(f"{folder}/epoch_{SAVE_AFTER}.pth", "mmengine.pt")
    return outcome(model)


FRAMEWORKS = {run.__name__: run for run in (plain, lightning, mmengine)}


def resume(request):
    framework, path = request.split("=", 1)
    try:
        return FRAMEWORKS[framework](path)
    except Exception as error:
        return {"error": repr(error)[:300]}


def main():
    warnings.simplefilter("ignore")
    if sys.argv[1] == "write":
        print(json.dumps({name: run() for name, run in FRAMEWORKS.items()}))
    else:
        print(json.dumps({request: resume(request) for request in sys.argv[2:]}))


if __name__ == "__main__":
    main()
