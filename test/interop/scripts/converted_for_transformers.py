"""Casts and reshards distilgpt2, and compares what `from_pretrained` makes of it with the original.

usage: converted_for_transformers.py CKPT
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

TOKENS = torch.tensor([[464, 3139, 286, 4881, 318]])
OUTPUTS = {
    "safetensors": ("model.safetensors", "--max-shard-size", "40MB"),
    "safetensors without ties": ("model.safetensors", "--max-shard-size", "40MB", "--drop-tied"),
    "bin": ("pytorch_model.bin", "--max-shard-size", "40MB"),
    "one file": ("model.safetensors",),
}


def compare(original, name, *flags):
    folder = Path("converted")
    original.config.save_pretrained(folder)
    command = [sys.argv[1], "convert", "run.pt", folder / name, "--only", "weights"]
    subprocess.run([*command, "--dtype", "bfloat16", *flags], check=True, capture_output=True)
    model, report = AutoModelForCausalLM.from_pretrained(
        folder, dtype="auto", output_loading_info=True
    )
    result = {
        "complaints": sorted(str(entry) for entries in report.values() for entry in entries),
        "shards": len(list(folder.glob("*-of-*"))),
        "same_logits": torch.equal(model(TOKENS).logits, original(TOKENS).logits),
    }
    shutil.rmtree(folder)
    return result


def main():
    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", dtype=torch.float32)
    torch.save({"model": model.state_dict(), "step": 7}, "run.pt")
    model.to(torch.bfloat16).config.dtype = torch.bfloat16
    results = {label: compare(model, *words) for label, words in OUTPUTS.items()}
    Path("run.pt").unlink()
    print(json.dumps(results))


main()
