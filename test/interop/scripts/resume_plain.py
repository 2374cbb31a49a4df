"""Plain PyTorch runs of two passes over the data, saved and resumed after the first.

usage: resume_plain.py write           saves JOB.pt, and prints each job's final weights
       resume_plain.py resume FILE...  prints, for each FILE that is some JOB.pt, the final weights
                                       or the error that a default torch.load and a resume give
"""

import argparse
import json
import sys
import warnings
from collections import namedtuple
from pathlib import Path

import numpy
import torch
from torch.optim import lr_scheduler, swa_utils

import small_task
from training import device_tags

RELEASE = tuple(map(int, torch.__version__.split(".")[:2]))
Job = namedtuple(
    "Job",
    "optimizer scheduler alter save_options device",
    defaults=(lambda o: lr_scheduler.StepLR(o, 2, 0.5), lambda checkpoint: None, {}, "cpu"),
)


def optimizer(name, **settings):
    return lambda parameters: getattr(torch.optim, name)(parameters, lr=0.01, **settings)


def set_flag(name):
    """As a GPU run has it. Only there does the flag change anything."""

    def alter(checkpoint):
        checkpoint["optimizer"]["param_groups"][0][name] = True
        if name == "capturable" and RELEASE == (1, 12):
            for slots in checkpoint["optimizer"]["state"].values():
                slots["step"] = slots["step"].reshape(1)

    return alter


def add_extras(checkpoint):
    checkpoint["args"] = argparse.Namespace(lr=0.01, data=Path("data"))
    checkpoint.update(best=numpy.float64(0.5), history=numpy.ones(2), version=torch.__version__)


ADAMW = optimizer("AdamW")
JOBS = {
    "adamw": Job(ADAMW),
    "on_gpu": Job(ADAMW, device="cuda:0"),
    "extras": Job(ADAMW, alter=add_extras),
    "protocol4": Job(ADAMW, save_options={"pickle_protocol": 4}),
    "legacy": Job(ADAMW, save_options={"_use_new_zipfile_serialization": False}),
    "adagrad": Job(optimizer("Adagrad"), lambda o: lr_scheduler.MultiStepLR(o, [2, 4])),
    "rmsprop": Job(optimizer("RMSprop"), lambda o: lr_scheduler.CosineAnnealingLR(o, 9)),
    "one_cycle": Job(optimizer("Adam"), lambda o: lr_scheduler.OneCycleLR(o, 0.05, 10)),
    "swa": Job(optimizer("Adamax"), lambda o: swa_utils.SWALR(o, 0.002, 8)),
    "cyclic": Job(optimizer("SGD", momentum=0.9), lambda o: lr_scheduler.CyclicLR(o, 0.01, 0.1, 4)),
    "capturable": Job(optimizer("Adam"), alter=set_flag("capturable")),
    "fused": Job(optimizer("Adam"), alter=set_flag("fused")),
}
CAN_WRITE = {
    "cyclic": RELEASE != (1, 13),  # it holds a weak reference there
    "capturable": RELEASE >= (1, 12),
    "fused": RELEASE >= (1, 13),
}


def start(job):
    model = small_task.add_layers(torch.nn.Module())
    made = job.optimizer(model.parameters())
    return {"model": model, "optimizer": made, "scheduler": job.scheduler(made)}


def train_one_pass(run):
    for batch in small_task.batches():
        small_task.take_step(run["model"], run["optimizer"], batch)
        run["scheduler"].step()
    return small_task.weights(run["model"])


def write(name):
    job = JOBS[name]
    unbroken, stopped = start(job), start(job)
    train_one_pass(unbroken)
    train_one_pass(stopped)
    checkpoint = {key: part.state_dict() for key, part in stopped.items()}
    job.alter(checkpoint)
    with device_tags(job.device):
        torch.save({**checkpoint, "step": small_task.BATCHES}, f"{name}.pt", **job.save_options)
    return train_one_pass(unbroken)


def resume(path):
    run = start(JOBS[Path(path).stem])
    try:
        checkpoint = torch.load(path)
        for key, part in run.items():
            part.load_state_dict(checkpoint[key])
        return {"weights": train_one_pass(run)}
    except Exception as error:
        return {"error": repr(error)[:300]}


def main():
    warnings.simplefilter("ignore")
    if sys.argv[1] == "write":
        print(json.dumps({name: write(name) for name in JOBS if CAN_WRITE.get(name, True)}))
    else:
        print(json.dumps({path: resume(path) for path in sys.argv[2:]}))


if __name__ == "__main__":
    main()
