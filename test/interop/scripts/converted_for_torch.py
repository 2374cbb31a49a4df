"""Has PyTorch, safetensors and NumPy read what ckpt converts, and says which checks hold.

usage: converted_for_torch.py CKPT
"""

import json
import subprocess
import sys

import numpy
import safetensors.torch
import torch


def convert(*words):
    subprocess.run([sys.argv[1], "convert", "--force", *words], check=True, capture_output=True)


def build():
    model = torch.nn.Sequential(
        torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 4), torch.nn.Linear(4, 2)
    )
    model[2].weight = model[0].weight
    matrices = [weight for weight in model.parameters() if weight.dim() > 1]
    vectors = [weight for weight in model.parameters() if weight.dim() == 1]
    optimizer = torch.optim.AdamW([{"params": vectors, "weight_decay": 0}, {"params": matrices}])
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [2, 5])
    return {"model": model, "optimizer": optimizer, "scheduler": scheduler}


def train(run, steps):
    for step in steps:
        inputs = torch.randn(8, 4, generator=torch.Generator().manual_seed(step))
        run["optimizer"].zero_grad()
        run["model"](inputs).square().mean().backward()
        run["optimizer"].step()
        run["scheduler"].step()


def save(run, path):
    torch.save({name: part.state_dict() for name, part in run.items()}, path)


def equal(found, wanted):
    return found.keys() == wanted.keys() and all(
        found[name].dtype == wanted[name].dtype and torch.equal(found[name], wanted[name])
        for name in wanted
    )


def weights_arrive(run):
    wanted = run["model"].state_dict()
    for suffix in ("safetensors", "npz", "pt"):
        convert("run.pt", f"weights.{suffix}", "--only", "weights")
    convert("run.pt", "untied.safetensors", "--only", "weights", "--drop-tied")
    model = build()["model"]
    safetensors.torch.load_model(model, "untied.safetensors")
    arrays = {name: torch.from_numpy(array) for name, array in numpy.load("weights.npz").items()}
    return {
        "load_file": equal(safetensors.torch.load_file("weights.safetensors"), wanted),
        "load_model": equal(model.state_dict(), wanted),
        "numpy.load": equal(arrays, wanted),
        "torch.load": equal(torch.load("weights.pt", mmap=True), wanted),
    }


def average_in_slots_gets_its_names(run):
    average = build()["model"]
    for weight, averaged in zip(run["model"].parameters(), average.parameters()):
        run["optimizer"].state[weight]["ema"] = averaged.detach().normal_()
    for buffer, copy in zip(run["model"].buffers(), average.buffers()):
        copy.copy_(buffer)
    save(run, "slots.pt")
    convert("slots.pt", "average.pt", "--only", "ema")
    return equal(torch.load("average.pt"), average.state_dict())


def names_are_never_guessed():
    """Twin models name an average alike; a frozen layer among equal ones leaves it in doubt."""
    layers = {f"{i}.weight": torch.randn(2, 2) for i in range(2)}
    twin = {name: torch.randn(2, 2) for name in layers}
    average = [torch.randn(2, 2) for _ in layers]
    torch.save({"netG": layers, "netD": twin, "ema": average}, "twins.pt")
    convert("twins.pt", "named.pt", "--only", "ema")
    torch.save({"model": layers, "ema": average[:1]}, "doubt.pt")
    command = [sys.argv[1], "convert", "doubt.pt", "guess.pt", "--only", "ema"]
    refusal = subprocess.run(command, capture_output=True, text=True).stderr
    return equal(torch.load("named.pt"), dict(zip(layers, average))) and "no names" in refusal


def resumes_through_msgpack(run):
    convert("run.pt", "run.msgpack")
    convert("run.msgpack", "back.pt")
    resumed = build()
    for name, state in torch.load("back.pt").items():
        resumed[name].load_state_dict(state)
    train(run, range(3, 8))
    train(resumed, range(3, 8))
    return equal(resumed["model"].state_dict(), run["model"].state_dict())


def main():
    torch.manual_seed(0)
    run = build()
    train(run, range(3))
    save(run, "run.pt")
    results = weights_arrive(run)
    results["msgpack"] = resumes_through_msgpack(run)
    results["ema"] = average_in_slots_gets_its_names(run)
    results["names"] = names_are_never_guessed()
    print(json.dumps(results))


main()
