"""Makes large folder checkpoints with the real frameworks, and times their own consolidation.

usage: folders.py make KIND FOLDER
       folders.py consolidate KIND FOLDER OUT
"""

import json
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor

sys.path.append(str(Path(__file__).resolve().parent.parent / "test/fixtures/recipes"))
from ranks import run_on

os.environ["DS_ACCELERATOR"] = "cpu"
WIDTH = 4096  # a layer takes 67 MB


def save_dcp(folder: str) -> None:
    """4.3 GB, in layers that are split by rows and by columns in turn."""
    mesh = init_device_mesh("cpu", (4,))
    layer = torch.randn(WIDTH, WIDTH)
    model = {f"{i}.weight": distribute_tensor(layer, mesh, [Shard(i % 2)]) for i in range(64)}
    dcp.save({"model": model}, checkpoint_id=folder)


def save_zero(folder: str) -> None:
    """0.8 GB of weights under stage 3, and twice that of moments."""
    import deepspeed

    deepspeed.comm.torch.build_shm_op = lambda: None  # would compile an optional all-reduce
    model = torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH) for _ in range(12)))
    config = {"train_micro_batch_size_per_gpu": 1, "zero_optimization": {"stage": 3}}
    optimizer = torch.optim.AdamW(model.parameters())
    engine = deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]
    engine.backward(engine(torch.randn(1, WIDTH)).sum())
    engine.step()
    engine.save_checkpoint(folder)


def consolidate(kind: str, folder: str, out: str) -> float:
    """Seconds until the output is on the disk, as ckpt's is when it ends."""
    from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint

    start = time.perf_counter()
    if kind == "dcp":
        dcp_to_torch_save(folder, out)
    else:
        torch.save(get_fp32_state_dict_from_zero_checkpoint(folder), out)
    with open(out, "rb") as file:
        os.fsync(file.fileno())
    return time.perf_counter() - start


if __name__ == "__main__":
    action, kind, *paths = sys.argv[1:]
    if action == "make":
        world, save = {"dcp": (4, save_dcp), "zero": (2, save_zero)}[kind]
        run_on(world, save, *paths)
    else:
        print(json.dumps({"s": consolidate(kind, *paths)}))
