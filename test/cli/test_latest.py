"""`ckpt latest` names the checkpoint that a job script should resume from."""

import json
import os
import shutil

import pytest

from fixtures import catalog
from support import assert_refused, flip_bit

# By the step that each stores.
STEP_3, STEP_1200, STEP_4800 = "layers_zip", "complete_run", "accumulated_gradients"


def fill(folder, files):
    """Each file is dated earlier than the one before it."""
    for age, (name, fixture) in enumerate(files.items()):
        path = folder / name
        path.parent.mkdir(exist_ok=True)
        shutil.copyfile(catalog.find(fixture), path)
        os.utime(path, (0, 1e9 - 100 * age))


def test_the_stored_step_decides_over_names_and_dates(ckpt, tmp_path):
    fill(tmp_path, {"z_9999.pt": STEP_3, "a_1.pt": STEP_4800, "last.pt": STEP_1200})
    assert ckpt.succeed("latest", tmp_path) == f"{tmp_path / 'a_1.pt'}\n"
    assert json.loads(ckpt.succeed("latest", tmp_path, "--json"))["path"] == f"{tmp_path}/a_1.pt"


def test_a_messy_folder_gives_the_newest_that_passes_and_says_what_it_skipped(ckpt, tmp_path):
    debris = (
        "step_9.pt.bak",
        "step_9.pt.bak.1",
        "step_9.bak.pt.bak.1",
        "step_9.pt.tmp",
        ".step_9.pt",
    )
    skipped = {"nan.pt": "nan_weight", "flipped.pt": STEP_4800, "cut.pt": STEP_4800}
    fill(tmp_path, {**dict.fromkeys(debris, STEP_4800), **skipped, "good.pt": STEP_3})
    fill(tmp_path, {"weights.pt": "repeated_layers", "hazard.pt": "calls_os"})
    flip_bit(tmp_path / "flipped.pt", "/data/0")
    os.truncate(tmp_path / "cut.pt", 4000)
    (tmp_path / "empty.pt").touch()
    (tmp_path / "train.log").write_text("step 4800\n")
    (tmp_path / "dangling.pt").symlink_to("deleted.pt")
    (tmp_path / "loop").symlink_to(".")
    os.mkfifo(tmp_path / "pipe.pt")

    result = ckpt("latest", tmp_path, timeout=60)

    assert (result.returncode, result.stdout) == (0, f"{tmp_path / 'good.pt'}\n")
    reasons = {
        name: line for line in result.stderr.splitlines() for name in skipped if name in line
    }
    assert reasons.keys() == skipped.keys()
    assert "NaN" in reasons["nan.pt"] and "checksum" in reasons["flipped.pt"]
    assert not any(name in result.stderr for name in (*debris, "train.log"))


def test_a_warning_does_not_disqualify(ckpt, tmp_path):
    fill(tmp_path, {"old.pt": STEP_3, "new.pt": "scaler_collapsed"})
    assert ckpt.succeed("latest", tmp_path).endswith("new.pt\n")


def test_checkpoints_in_subfolders_count(ckpt, tmp_path):
    fill(tmp_path, {"first/last.pt": STEP_3, "second/last.pt": STEP_1200})
    assert ckpt.succeed("latest", tmp_path) == f"{tmp_path / 'second/last.pt'}\n"


def test_without_a_counter_the_optimizers_step_decides(ckpt, tmp_path):
    fill(tmp_path, {"b.pt": "fused", "a.pt": "camel_case_ema"})
    assert ckpt.succeed("latest", tmp_path).endswith("a.pt\n")


@pytest.mark.parametrize("files", [{}, {"a.pt": "nan_weight"}, {"a.pt": "repeated_layers"}])
def test_nothing_to_resume_from_is_exit_1(ckpt, tmp_path, files):
    fill(tmp_path, files)
    result = ckpt("latest", tmp_path)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr


def test_a_folder_that_cannot_be_read_is_exit_2(ckpt, tmp_path):
    assert_refused(ckpt("latest", tmp_path / "absent"), "absent")
