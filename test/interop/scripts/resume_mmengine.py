"""Trains the MMEngine job to iteration 8 as on a GPU machine, resuming if a file is named.

usage: resume_mmengine.py OPTIMIZERS [CHECKPOINT]
Prints the steps taken with a fingerprint of the final state, or the assertion that stopped it.
"""

import json
import sys
from unittest import mock

import torch

from fingerprint import fingerprint
from mmengine_job import build_runner
from on_gpu import OnGpu

ITERATIONS = 8


def converted(value, convert):
    """Applies `convert` to each tensor in nested dicts and lists, in place."""
    if isinstance(value, torch.Tensor):
        return convert(value)
    if isinstance(value, (dict, list)):
        for key in value if isinstance(value, dict) else range(len(value)):
            value[key] = converted(value[key], convert)
    return value


def load_as_on_gpu(file, map_location, real_load=torch.load):
    """MMEngine passes its device as `map_location`, which moves every tensor there."""
    assert map_location is not None
    loaded = real_load(file, map_location=map_location)
    return converted(loaded, lambda tensor: tensor.as_subclass(OnGpu))


def main():
    optimizers, *checkpoint = sys.argv[1:]
    options = {"resume": True, "load_from": checkpoint[0]} if checkpoint else {}
    runner = build_runner(optimizers, ITERATIONS, **options)
    try:
        with mock.patch.object(torch, "load", load_as_on_gpu):
            model = runner.train()
    except AssertionError as error:
        print(json.dumps({"assertion": str(error)}))
        return
    state = [model.state_dict(), runner.optim_wrapper.state_dict()]
    state = converted(state, lambda tensor: (tensor.dtype, tensor.numpy().tobytes()))
    print(json.dumps({"steps": model.steps_in_this_process, "state": fingerprint(state)}))


if __name__ == "__main__":
    main()
