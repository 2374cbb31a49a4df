"""Has ckpt restore the ties that safetensors' save_model records, from a file and from a folder."""

import json
import subprocess
import sys
from pathlib import Path

import torch
from safetensors.torch import load_model, save_model


class Tied(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = self.twin = torch.nn.Parameter(torch.randn(3, 3))
        self.embed, self.head = torch.nn.Embedding(5, 3), torch.nn.Linear(3, 5)
        self.head.weight = self.embed.weight


model, folder = Tied(), Path("model")
folder.mkdir()
(folder / "config.json").write_text("{}")
save_model(model, folder / "model.safetensors")
results = {}
for source in (folder, folder / "model.safetensors"):
    for out in ("out.pt", "out.safetensors"):
        subprocess.run([sys.argv[1], "convert", source, out, "--force"], check=True)
    load_model(Tied(), "out.safetensors")
    restored = torch.load("out.pt")
    torch.testing.assert_close(restored, dict(model.state_dict()), rtol=0, atol=0)
    results[str(source)] = restored["table"].data_ptr() == restored["twin"].data_ptr()
print(json.dumps(results))
