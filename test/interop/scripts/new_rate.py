"""Saves a run under each scheduler, edits its rate, and resumes it with the unchanged code.

usage: new_rate.py CKPT
Prints, for each case, the rates of the resumed run divided by those of the unbroken one, as
[smallest, largest], and the first rate of the resumed run's fastest group.
"""

import importlib.util
import json
import subprocess
import sys
import warnings

import torch
from torch.optim import lr_scheduler as lr
from torch.optim.swa_utils import SWALR

import torch_compat

SAVED_AT, STEPS, NEW_RATE = 3, 14, 0.00123


def torch_schedulers():
    def warm(o):
        return lr.LinearLR(o, 0.25, total_iters=5)

    def cosine(o):
        return lr.CosineAnnealingLR(o, 6, eta_min=0.001)

    every = {
        "LambdaLR": lambda o: lr.LambdaLR(o, lambda t: 1 / (1 + t)),
        "MultiplicativeLR": lambda o: lr.MultiplicativeLR(o, lambda _: 0.9),
        "StepLR": lambda o: lr.StepLR(o, 2),
        "MultiStepLR": lambda o: lr.MultiStepLR(o, [2, 6]),
        "ConstantLR": lambda o: lr.ConstantLR(o, total_iters=6),
        "LinearLR": warm,
        "ExponentialLR": lambda o: lr.ExponentialLR(o, 0.8),
        "PolynomialLR": lambda o: lr.PolynomialLR(o, 20, 2),
        "CosineAnnealingLR": cosine,
        "CosineAnnealingWarmRestarts": lambda o: lr.CosineAnnealingWarmRestarts(o, 5, eta_min=1e-3),
        "CyclicLR": lambda o: lr.CyclicLR(o, [0.01, 0.1], [0.05, 0.5], 4),
        "OneCycleLR": lambda o: lr.OneCycleLR(o, [0.05, 0.5], 20),
        "ReduceLROnPlateau": lambda o: lr.ReduceLROnPlateau(o, patience=1, min_lr=2e-4),
        "SequentialLR": lambda o: lr.SequentialLR(o, [warm(o), cosine(o)], [5]),
        "ChainedScheduler": lambda o: lr.ChainedScheduler([warm(o), lr.ExponentialLR(o, 0.9)]),
    }
    cases = {name: make for name, make in every.items() if hasattr(lr, name)}
    return {**cases, "SWALR": lambda o: SWALR(o, 0.005, 6)}


class Run:
    """A model with two groups of parameters, and PyTorch's way of stepping a schedule."""

    def __init__(self, make_schedule, rate=float):
        layer = torch.nn.Linear(2, 2)
        groups = [{"params": [layer.bias], "lr": rate(0.01)}, {"params": [layer.weight]}]
        self.optimizer = self.wrap(torch.optim.SGD(groups, rate(0.1), momentum=0.9))
        self.make_schedule = make_schedule
        self.schedule = make_schedule(self.optimizer)

    def wrap(self, optimizer):
        return optimizer

    def state(self):
        return {"optimizer": self.optimizer.state_dict(), "scheduler": self.schedule.state_dict()}

    def load(self, state):
        self.optimizer.load_state_dict(state["optimizer"])
        self.schedule.load_state_dict(state["scheduler"])

    def advance(self, _step):
        is_plateau = isinstance(self.schedule, lr.ReduceLROnPlateau)
        self.schedule.step(*[1.0] * is_plateau)

    def rates(self, steps):
        for step in steps:
            yield from (float(group["lr"]) for group in self.optimizer.param_groups[:2])
            self.advance(step + 1)


class MMEngineRun(Run):
    """The wrapper adds a group of its own, and a list of schedulers takes turns."""

    def wrap(self, optimizer):
        from mmengine.optim import OptimWrapper

        return OptimWrapper(optimizer)

    def state(self):
        schedules = [each.state_dict() for each in self.schedule]
        return {"optimizer": self.optimizer.state_dict(), "param_schedulers": schedules}

    def load(self, state):
        self.optimizer.load_state_dict(state["optimizer"])
        for each, saved in zip(self.schedule, state["param_schedulers"]):
            each.load_state_dict(saved)

    def advance(self, _step):
        for each in self.schedule:
            each.step()


class TimmRun(Run):
    def advance(self, step):
        self.schedule.step(step)


class RebuiltRun(TimmRun):
    """timm's own script, like MMCV, saves no scheduler and builds one on the loaded optimizer."""

    def state(self):
        return {"optimizer": self.optimizer.state_dict()}

    def load(self, state):
        self.optimizer.load_state_dict(state["optimizer"])
        self.schedule = self.make_schedule(self.optimizer)
        self.schedule.step(SAVED_AT)


def mmengine_runs():
    from mmengine.optim import scheduler as mm

    schedules = {
        "warm cosine": lambda o: [
            mm.LinearLR(o, 0.1, end=5),
            mm.CosineAnnealingLR(o, 6, eta_min=1e-3, begin=5),
            mm.CosineAnnealingMomentum(o, 6, eta_min=0.5),
        ],
        "poly": lambda o: [mm.PolyLR(o, eta_min=1e-3, end=20)],
        "multistep": lambda o: [mm.MultiStepLR(o, [2, 6])],
        "restarts": lambda o: [mm.CosineRestartLR(o, [5, 20], [1, 0.5], eta_min_ratio=0.1)],
        "one cycle": lambda o: [mm.OneCycleLR(o, 0.5, 20)],
    }
    return {f"mmengine {name}": (MMEngineRun, make) for name, make in schedules.items()}


def timm_runs():
    from timm import scheduler as timm

    warm = {"warmup_t": 5, "warmup_lr_init": 1e-3}
    return {
        "timm cosine": (TimmRun, lambda o: timm.CosineLRScheduler(o, 12, lr_min=1e-3, **warm)),
        "timm step": (TimmRun, lambda o: timm.StepLRScheduler(o, 4, 0.5)),
        "timm rebuilt": (RebuiltRun, lambda o: timm.CosineLRScheduler(o, 20)),
    }


def try_case(kind, *arguments):
    unbroken = kind(*arguments)
    list(unbroken.rates(range(SAVED_AT)))
    torch.save(unbroken.state(), "saved.pt")
    expected = list(unbroken.rates(range(SAVED_AT, STEPS)))
    flags = ["--lr", str(NEW_RATE), "-o", "edited.pt", "--force"]
    subprocess.run([sys.argv[1], "edit", "saved.pt", *flags], check=True, stdout=sys.stderr)
    resumed, state = kind(*arguments), torch_compat.load_trusted("edited.pt")
    resumed.load(state)
    rates = list(resumed.rates(range(SAVED_AT, STEPS)))
    ratios = [new / old for new, old in zip(rates, expected)]
    rate_type = type(resumed.optimizer.param_groups[0]["lr"])
    return {
        "ratios": [min(ratios), max(ratios)],
        "first": rates[1],
        "same_type": rate_type is type(unbroken.optimizer.param_groups[0]["lr"]),
    }


def main():
    warnings.simplefilter("ignore")
    cases = {name: (Run, make) for name, make in torch_schedulers().items()}
    if importlib.util.find_spec("timm"):
        cases["tensor rates"] = (Run, torch_schedulers()["CosineAnnealingLR"], torch.tensor)
        cases.update({**mmengine_runs(), **timm_runs()})
    print(json.dumps({name: try_case(*case) for name, case in cases.items()}))


main()
