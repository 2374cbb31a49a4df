"""The files that the manual's commands are run on, made from the fixtures.

To try them yourself, run this with the name of a new folder.
"""

import shutil
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = ROOT / "test/fixtures"

COPIES = {
    "last.pt": "sound/complete_run-2.13.pt",
    "last.ckpt": "files/lightning-2.13.ckpt",
    "iter_4.pth": "files/mmengine_two_adams-1.12.0.pth",
    "mmengine.pth": "files/mmengine_ema-2.13.pth",
    "timm.pth.tar": "files/timm-2.13.pth.tar",
    "gpu.pt": "files/steps_on_gpu-1.12.0.pt",
    "two_gpus.pt": "files/two_gpus-2.6.pt",
    "ddp.pt": "faulty/data_parallel_prefix-2.13.pt",
    "model.pt": "files/layers_zip-2.13.pt",
    "run/epoch_1.pt": "files/adamw-2.13.pt",
    "run/epoch_2.pt": "sound/complete_run-2.13.pt",
    "run/epoch_3.pt": "faulty/nan_weight-2.13.pt",
    "before.pt": "sound/frozen_layer-2.13.pt",
    "after.pt": "sound/skipped_amp_steps-2.13.pt",
    "checkpoint-3": "folders/trainer",
    "dcp": "folders/dcp_numbered_optimizer",
    "deepspeed": "folders/zero2",
}
PICTURES = {
    f"pets/{split}/{name}/{picture}": ROOT / "test/trainer/expected/data/rgb" / picture
    for split in ("train", "val")
    for name, picture in (("cat", "inks.png"), ("dog", "palette.png"))
}


def make(folder):
    """Fills a folder. As in a checkout, it has examples/ and test/fixtures/."""
    for name, source in {**COPIES, **PICTURES, "examples": ROOT / "examples"}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        copy = shutil.copytree if (FIXTURES / source).is_dir() else shutil.copyfile
        copy(FIXTURES / source, folder / name)
    (folder / "test").mkdir()
    (folder / "test/fixtures").symlink_to(FIXTURES)
    whole = (folder / "model.pt").read_bytes()
    (folder / "cut.pt").write_bytes(whole[: len(whole) * 3 // 4])
    return folder


if __name__ == "__main__":
    make(Path(sys.argv[1]))
