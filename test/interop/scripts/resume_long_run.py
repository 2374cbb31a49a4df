"""Resumes variations of the long run for one step. Prints, for each FILE, what broke or null.

usage: resume_long_run.py FILE...
"""

import json
import sys
import warnings

import torch

from long_run import STEPS, network, train


def resume(path):
    model = network()
    optimizer = torch.optim.AdamW(model.parameters())
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 2 * STEPS)
    try:
        checkpoint = torch.load(path)
        for key, part in (("model", model), ("optimizer", optimizer), ("scheduler", scheduler)):
            part.load_state_dict(checkpoint[key])
        if "rng_state" in checkpoint:
            state = checkpoint["rng_state"]
            torch.set_rng_state(state["cpu"] if isinstance(state, dict) else state)
        train(model, optimizer, 1, scheduler.step)
    except Exception as error:
        return repr(error)[:300]
    return None if model.eval()(torch.ones(1, 4)).isfinite().all() else "its output is not finite"


def main():
    warnings.simplefilter("ignore")
    print(json.dumps({path: resume(path) for path in sys.argv[1:]}))


if __name__ == "__main__":
    main()
