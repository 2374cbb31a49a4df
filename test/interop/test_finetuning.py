"""The recipes of docs/finetuning.md, run as written on the real pretrained models."""

import json
import shutil
from pathlib import Path

import pytest

import manual

GUIDE = manual.ROOT / "docs/finetuning.md"
SCRIPT = Path(__file__).resolve().parent / "import_scripts/pretrained.py"


@pytest.fixture
def follow_guide(follow_manual, tmp_path):
    yield lambda title: follow_manual(manual.section(GUIDE.name, title), tmp_path)
    shutil.rmtree(tmp_path)  # over a gigabyte


def logged(run, key):
    lines = map(json.loads, (run / "log.jsonl").read_text().splitlines())
    return [line[key] for line in lines if key in line]


def test_resnet18_starts_at_pytorchs_loss_and_returns_to_timm(follow_guide, in_torch, tmp_path):
    in_torch("2.13", SCRIPT, "pictures", cwd=tmp_path)
    follow_guide("An image classifier from timm")
    theirs = in_torch("2.13", SCRIPT, "resnet", cwd=tmp_path)
    losses = logged(tmp_path / "runs/pets", "loss")
    assert losses[0] == pytest.approx(theirs["before"], rel=1e-4)
    # Adam's first step is the sign of each gradient, and plain colours leave many at mere rounding.
    assert losses[1] == pytest.approx(theirs["second"], rel=0.02)
    assert losses[-1] < losses[0]
    assert logged(tmp_path / "runs/pets", "validation")[-1]["loss"] == pytest.approx(
        theirs["after"], rel=1e-4
    )


def test_distilgpt2_starts_at_pytorchs_loss_and_returns_to_transformers(
    follow_guide, ckpt, in_torch, tmp_path
):
    (tmp_path / "corpus.txt").write_text(GUIDE.read_text()[:1500])
    follow_guide("A language model from transformers")
    theirs = in_torch("2.13", SCRIPT, "gpt2", cwd=tmp_path)
    assert theirs["complaints"] == []
    assert theirs["after"] < theirs["before"]

    # Dropout draws other numbers here, so the losses are compared in validation, which has none.
    def our_loss(weights):
        validation = json.dumps({"file": str(tmp_path / "tokens.npz")})
        result = ckpt(
            "eval", tmp_path / "gpt2.json", weights, "--set", f"validation={validation}", "--json"
        )
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)["validation"]["loss"]

    assert our_loss(tmp_path / "gpt2.pt2") == pytest.approx(theirs["before"], rel=1e-4)
    assert our_loss(tmp_path / "runs/gpt2") == pytest.approx(theirs["after"], rel=1e-4)
