"""PyTorch's training step under DistributedDataParallel with gloo, on this machine's loopback.

usage: ddp_step.py BASELINES WORKLOAD RANKS SECONDS

The step is that of the baselines' train_step.py, and the ranks share its batch and the cores.
"""

import importlib
import json
import os
import statistics
import sys
import tempfile
import time

import torch
import torch.distributed as dist

WARM_UP = 4


def work(
    rank: int, ranks: int, baselines: str, workload: str, seconds: float, meeting: str
) -> None:
    sys.path.insert(0, baselines)
    baseline = importlib.import_module("train_step")
    baseline.keep_freed_memory()
    torch.set_num_threads(max(1, len(os.sched_getaffinity(0)) // ranks))
    dist.init_process_group("gloo", f"file://{meeting}", rank=rank, world_size=ranks)
    model, x, y, loss_of = baseline.WORKLOADS[workload]()
    x, y = x.chunk(ranks)[rank], y.chunk(ranks)[rank]
    if x.dim() == 4:
        model = model.to(memory_format=torch.channels_last)
        x = x.contiguous(memory_format=torch.channels_last)
    shared = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    weights = list(model.parameters())
    ema = [weight.detach().clone() for weight in weights]
    optimizer = torch.optim.AdamW(weights, 1e-4, fused=True)

    def timed_step() -> float:
        start = time.perf_counter()
        optimizer.zero_grad()
        loss_of(shared(x), y).backward()
        optimizer.step()
        with torch.no_grad():
            torch._foreach_lerp_(ema, weights, 0.001)
        return time.perf_counter() - start

    steps = [max(5, int(seconds / min(timed_step() for _ in range(WARM_UP))))]
    dist.broadcast_object_list(steps)
    times = [timed_step() for _ in range(steps[0])]
    if rank == 0:
        print(json.dumps({"s": statistics.median(times)}), flush=True)
    dist.barrier()
    os._exit(0)  # gloo sometimes aborts as it is taken down


def main() -> None:
    baselines, workload, ranks = sys.argv[1], sys.argv[2], int(sys.argv[3])
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        arguments = ranks, baselines, workload, float(sys.argv[4]), f"{folder}/meeting"
        torch.multiprocessing.spawn(work, arguments, ranks)


if __name__ == "__main__":
    main()
