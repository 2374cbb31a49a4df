"""Does to checkpoints what a user's script does. Prints, for each, the traceback or null.

usage: provoke.py ACTION=FILE...
"""

import json
import sys
import traceback
import warnings
from unittest import mock

import torch

from on_gpu import OnGpu


def network():
    """That of the long run's fixtures."""
    layers = torch.nn.Linear(4, 3), torch.nn.BatchNorm1d(3, affine=False)
    return torch.nn.Sequential(*layers, torch.nn.Linear(3, 2, bias=False))


def load(path):
    """Without the recipes' classes at hand."""
    with mock.patch.object(sys, "path", [p for p in sys.path if not p.endswith("recipes")]):
        torch.load(path)


def load_with_other_code(path):
    with mock.patch.dict(sys.modules, user_types=sys.modules["__main__"]):
        torch.load(path)


def load_to_the_host(path):
    torch.load(path, map_location="cpu")


def load_with_one_gpu(path):
    """The host stands in for cuda:0."""
    with mock.patch.multiple(torch.cuda, is_available=lambda: True, device_count=lambda: 1):
        torch.load(path, map_location={"cuda:0": "cpu"})


def safetensors(path):
    from safetensors.torch import load_file

    load_file(path)


def distributed(path):
    from torch.distributed.checkpoint import FileSystemReader

    FileSystemReader(path).read_metadata()


def pretrained(path):
    from transformers import AutoModelForCausalLM

    AutoModelForCausalLM.from_pretrained(path)


def weights(path):
    saved = torch.load(path)
    network().load_state_dict(saved.get("model", saved))


def take_step(parameters, state):
    optimizer = torch.optim.AdamW(parameters)
    optimizer.load_state_dict(state)
    for parameter in parameters:
        parameter.grad = torch.ones_like(parameter)
    optimizer.step()


def resume(path):
    saved = torch.load(path)
    take_step(list(network().parameters()), saved["optimizer"])
    if "rng_state" in saved:
        torch.set_rng_state(saved["rng_state"])


def step(path, place=lambda tensor: tensor):
    state = torch.load(path, map_location="cpu")["optimizer"]
    entries = state["state"].values()
    for entry in entries:
        entry["step"] = place(entry["step"]) if torch.is_tensor(entry["step"]) else entry["step"]
    take_step([torch.zeros_like(e["exp_avg"], requires_grad=True) for e in entries], state)


def step_as_on_gpu(path):
    step(path, lambda tensor: tensor.as_subclass(OnGpu))


def schedule(path):
    saved, optimizer = torch.load(path), torch.optim.AdamW(network().parameters())
    optimizer.load_state_dict(saved["optimizer"])
    torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 2400, last_epoch=saved["step"])


def scaler(path):
    torch.amp.GradScaler("cpu").load_state_dict(torch.load(path)["scaler"])


def lightning(path):
    from lightning.pytorch import LightningModule

    class Task(LightningModule):
        def __init__(self):
            super().__init__()
            for name, layer in network().named_children():
                self.add_module(name, layer)

    Task.load_from_checkpoint(path)


def mmengine(path):
    from mmengine_job import BaseModel, OptimWrapper, RunnerWithoutPictures

    class Task(BaseModel):
        """That of the Lightning fixture."""

        def __init__(self):
            super().__init__()
            self.net = network()[:2]

        def forward(self, batch):
            return self.net(batch)

    model = Task()
    RunnerWithoutPictures(
        model=model,
        work_dir="saves",
        train_dataloader=torch.utils.data.DataLoader(torch.ones(4, 4)),
        train_cfg={"by_epoch": True, "max_epochs": 3},
        optim_wrapper=OptimWrapper(torch.optim.Adam(model.parameters())),
        log_level="ERROR",
    ).resume(path)


def error_of(request):
    action, path = request.split("=", 1)
    try:
        globals()[action](path)
    except Exception:
        return traceback.format_exc()
    return None


def main():
    warnings.simplefilter("ignore")
    print(json.dumps([error_of(request) for request in sys.argv[1:]]))


if __name__ == "__main__":
    main()
