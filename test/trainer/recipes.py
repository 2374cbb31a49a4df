"""The table of ways to optimise the tiny run: config keys, as `--set` takes them.

expected/make.py stores what PyTorch makes of each.
"""

import json

SGD = {"type": "SGD", "lr": 0.05, "momentum": 0.9}
ADAMW = {"type": "AdamW", "lr": 0.02}
NO_DECAY = {"parameters": ["*.bias"], "weight_decay": 0}

OPTIMIZERS = {
    "AdamW": {"type": "AdamW"},
    "Adam": {"type": "Adam"},
    "Adam with decay": {"type": "Adam", "lr": 0.02, "weight_decay": 0.1},
    "Adam, decoupled": {"type": "Adam", "weight_decay": 0.5, "decoupled_weight_decay": True},
    "AMSGrad": {**ADAMW, "amsgrad": True, "betas": [0.8, 0.7], "eps": 1e-3},
    "Adam, maximizing": {"type": "Adam", "maximize": True, "weight_decay": 0.1},
    "SGD": {"type": "SGD"},
    "SGD with dampening": {**SGD, "dampening": 0.3, "weight_decay": 0.01},
    "Nesterov": {**SGD, "nesterov": True, "weight_decay": 0.01},
    "RMSprop": {"type": "RMSprop"},
    "RMSprop with momentum": {"type": "RMSprop", "lr": 0.002, "momentum": 0.5, "alpha": 0.9},
    "RMSprop, centered": {"type": "RMSprop", "centered": True, "weight_decay": 0.1},
    "RMSprop with both": {"type": "RMSprop", "lr": 0.002, "momentum": 0.5, "centered": True},
    "groups": {**ADAMW, "weight_decay": 0.3, "groups": [NO_DECAY]},
    "groups with and without slots": {**SGD, "groups": [{**NO_DECAY, "momentum": 0, "lr": 0.2}]},
    "some parameters": {**ADAMW, "parameters": ["3.*"]},
    "clipping the norm": {**SGD, "clip_norm": 0.5},
    "clipping values": {**SGD, "clip_value": 0.02},
}

SCHEDULES = {
    "cosine": {"type": "CosineAnnealingLR", "T_max": 40, "eta_min": 0.002},
    "step": {"type": "StepLR", "step_size": 7, "gamma": 0.5},
    "step by epoch": {"type": "StepLR", "step_size": 2, "by_epoch": True},
    "multi-step": {"type": "MultiStepLR", "milestones": [20, 5, 20], "gamma": 0.3},
    "exponential": {"type": "ExponentialLR", "gamma": 0.9},
    "linear": {"type": "LinearLR", "start_factor": 1, "end_factor": 0.1, "total_iters": 25},
    "constant": {"type": "ConstantLR", "total_iters": 20},
    "one-cycle": {"type": "OneCycleLR", "max_lr": 0.05, "total_steps": 30},
    "warm-up": {"warmup": 20, "warmup_factor": 0.1},
    "short warm-up, cosine": {"type": "CosineAnnealingLR", "T_max": 25, "warmup": 5},
    "long warm-up, step": {"type": "StepLR", "step_size": 3, "warmup": 20},
}

RECIPES = {
    **{name: {"optimizer": each, "schedule": None} for name, each in OPTIMIZERS.items()},
    **{name: {"optimizer": ADAMW, "schedule": each} for name, each in SCHEDULES.items()},
    "one-cycle in three phases, for groups": {
        "optimizer": {"type": "SGD", "groups": [NO_DECAY]},
        "schedule": {
            "type": "OneCycleLR",
            "max_lr": [0.1, 0.3],
            "total_steps": 32,
            "three_phase": True,
            "anneal_strategy": "linear",
        },
    },
    "accumulation": {"optimizer": {**SGD, "clip_norm": 0.4}, "schedule": None, "accumulate": 4},
    "EMA with a warm-up": {"optimizer": ADAMW, "schedule": None, "ema.warmup": True},
    "two optimizers": {
        "optimizer": None,
        "optimizers": {
            "head": {**SGD, "parameters": ["3.*"]},
            "body": {**ADAMW, "parameters": ["1.*"], "schedule": SCHEDULES["step"]},
        },
        "schedule": SCHEDULES["cosine"],
    },
    "two optimizers that accumulate": {
        "optimizer": None,
        "optimizers": {
            "body": {**ADAMW, "parameters": ["1.*"]},
            "head": {**SGD, "parameters": ["3.*"], "clip_norm": 0.3},
        },
        "schedule": None,
        "accumulate": 2,
    },
    # Large inputs make each return to the first scale overflow.
    "loss scaler": {
        "optimizer": {"type": "AdamW", "clip_norm": 50},
        "schedule": None,
        "data.normalize.image.std": 0.003,
        "scaler": {
            "init_scale": 2.0**127,
            "growth_factor": 4096,
            "backoff_factor": 1 / 4096,
            "growth_interval": 4,
        },
    },
}


def options(name):
    """A recipe as arguments of `ckpt train`, with the batches in order."""
    changes = {**RECIPES[name], "data.shuffle": False}
    return [f"--set={key}={json.dumps(value)}" for key, value in changes.items()]
