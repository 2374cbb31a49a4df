"""Stopping and resuming: the same bits as an unbroken run, and no work lost or overwritten."""

import json
import random
import resource
import signal
import struct
import subprocess
from pathlib import Path

import pytest

from tiny_run import EXPECTED, STEPS, contents, history, idx, read_checkpoint, read_log

ENDLESS = ("--set", "steps=100000000", "--set", "validation.every=50")


def assert_as_unbroken(train, step, *args):
    unbroken = train.folder / "unbroken"
    train("--stop-at", step, *args, out=unbroken)
    name = f"step_{step}.pth"
    assert (train.out / name).read_bytes() == (unbroken / name).read_bytes()
    assert history(train.out) == history(unbroken)


def test_resumes_exactly_from_any_step(train):
    # The start, mid-epoch, either side of the short batch, and a validation.
    for stop in (0, 1, 5, 6, 10, 29):
        result = json.loads(train("--resume", "--stop-at", stop, "--json").stdout)
        assert (result["status"], result["step"]) == ("stopped", stop)
    train("--resume")
    assert_as_unbroken(train, STEPS)
    lines = [line for line in read_log(train.out) if "loss" in line]
    assert [line["step"] for line in lines] == list(range(1, STEPS + 1))
    assert all(line.keys() == {"step", "loss", "lr", "step_ms"} for line in lines)


@pytest.mark.parametrize("stop", [12, 8], ids=["mid-epoch", "between epochs"])
def test_resumes_exactly_with_dropout_and_shuffling(train, stop):
    layers = [
        {"op": "linear", "inputs": ["x"], "in_features": 8, "out_features": 16},
        {"op": "relu"},
        {"op": "dropout"},
        {"op": "linear", "in_features": 16, "out_features": 1},
        {"op": "mse_loss", "inputs": ["3", "y"]},
    ]
    noise = random.Random(0)
    (train.folder / "x").write_bytes(idx((32, 8), noise.randbytes(32 * 8)))
    (train.folder / "y").write_bytes(idx((32, 1), noise.randbytes(32)))
    config = {
        "model": {"layers": layers},
        "data": {"files": {"x": "x", "y": "y"}, "batch_size": 4, "shuffle": True},
        "optimizer": {"type": "AdamW"},
        "steps": 24,
    }
    train.config.write_text(json.dumps(config))
    train("--stop-at", stop)
    train("--resume")
    assert_as_unbroken(train, 24)


def test_resumes_exactly_after_sigkill(train):
    step = 0
    for _ in range(4):
        with train.start("--resume", "--save-every", 7, *ENDLESS, until_step=step + 20) as process:
            process.kill()
        step = (train.out / "log.jsonl").read_text().count("step_ms")
    train("--resume", "--stop-at", step + 5, *ENDLESS)
    assert_as_unbroken(train, step + 5, *ENDLESS)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_saves_and_stops(train, number):
    with train.start("--json", *ENDLESS, until_step=3) as process:
        process.send_signal(number)
        result = json.load(process.stdout)
    assert (process.returncode, result["status"]) == (0, "interrupted")
    assert_as_unbroken(train, result["step"], *ENDLESS)


def test_the_log_loses_what_a_killed_run_wrote_after_its_save(train):
    train("--stop-at", 12, "--save-every", 8)
    (train.out / "step_12.pth").unlink()
    with (train.out / "log.jsonl").open("a") as log:
        log.write('{"step":1')
    train("--resume")
    assert_as_unbroken(train, STEPS)


@pytest.mark.parametrize("form", ["space", "equals", "folder"])
def test_resumes_a_named_checkpoint_in_another_folder(train, form):
    first = train.folder / "first"
    train("--stop-at", 7, out=first)
    path = first / "step_7.pth"
    forms = {"space": ["--resume", path], "equals": [f"--resume={path}"]}
    train(*forms.get(form, ["--resume", first]))
    train("--resume", path, out=first)
    assert contents(train.out)["step_30.pth"] == contents(first)["step_30.pth"]
    assert read_log(train.out)[0]["step"] == 8


def test_a_finished_run_has_nothing_to_do(train):
    first = json.loads(train("--json").stdout)
    before = contents(train.out)
    again = json.loads(train("--resume", "--json").stdout)
    assert (again["status"], again["validation"]) == ("finished", first["validation"])
    assert contents(train.out) == before


def flip_a_weight(data, path):
    at = data.index(struct.pack("f", read_checkpoint(path)["model"]["1.weight"][5]))
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def flip_the_encrypted_flag(data, _):
    at = data.rindex(b"PK\1\2") + 8
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize(
    "damage",
    [lambda data, _: data[:2000], lambda *_: b"", flip_a_weight, flip_the_encrypted_flag],
    ids=["cut", "0", "bit", "flag"],
)
def test_falls_back_loudly_past_a_damaged_save_and_keeps_it(train, damage):
    train("--stop-at", 20, "--save-every", 10)
    newest = train.out / "step_20.pth"
    damaged = damage(newest.read_bytes(), newest)
    newest.write_bytes(damaged)
    notes = train("--resume", "--save-every", 10).stderr
    assert "warning" in notes and "step_20.pth" in notes and "at step 10" in notes
    assert (train.out / "step_20.pth.bak").read_bytes() == damaged
    assert_as_unbroken(train, STEPS)


def test_a_folder_of_bad_saves_is_not_a_fresh_start(train):
    train("--stop-at", 5)
    (train.out / "step_5.pth").write_text("not a checkpoint")
    before = contents(train.out)
    result = train.attempt("--resume")
    assert result.returncode == 2 and "holds no good save" in result.stderr
    assert contents(train.out) == before


def test_never_overwrites_another_run(train):
    train("--stop-at", 8, "--save-every", 4)
    assert "--resume" in train.refuse()
    assert "saved at step 8" in train.refuse("--resume", train.out / "step_4.pth")


def test_two_runs_cannot_share_a_folder(train):
    with train.start(*ENDLESS, until_step=1) as process:
        result = train.attempt("--resume")
        process.kill()
    assert result.returncode == 2 and "another run" in result.stderr


@pytest.mark.parametrize("content", [None, b"", b"{}", (EXPECTED / "start.pth").read_bytes()[:999]])
def test_a_bad_checkpoint_is_named(train, content):
    path = train.folder / "given.pth"
    if content is not None:
        path.write_bytes(content)
    assert "given.pth" in train.refuse("--resume", path)


@pytest.mark.parametrize(
    "change, named",
    [
        ("seed=1", "seed was 0 and is now 1"),
        ("data.batch_size=4", "data.batch_size"),
        ("data.normalize.image.std=1", "data.normalize.image.std"),
        ("optimizer.type=Adam", "optimizer.type"),
        ("model.layers.2.op=flatten", "model.layers.2.op"),
        ("model.layers.3.out_features=4", "3.weight"),
        ('data.files={"image": "test-images.gz", "label": "test-labels"}', "other data"),
    ],
)
def test_refuses_a_change_that_would_make_it_another_run(train, change, named):
    train("--stop-at", 4)
    assert named in train.refuse("--resume", "--set", change)


def test_applies_and_records_other_changes(train):
    train("--stop-at", 4)
    changes = ("--set", "optimizer.lr=0.5", "--set", "schedule=null", "--set", "ema.decay=0.5")
    assert "optimizer.lr was 0.01 and is now 0.5" in train("--resume", *changes).stderr
    later = [line for line in read_log(train.out) if line["step"] > 4]
    recorded = {line["config_change"]["key"] for line in later if "config_change" in line}
    assert recorded == {"optimizer.lr", "schedule", "ema.decay"}
    assert {line["lr"] for line in later if "lr" in line} == {0.5}
    assert read_checkpoint(train.out / "step_30.pth")["config"]["optimizer"]["lr"] == 0.5


def test_writing_out_a_default_is_no_change(train):
    train("--stop-at", 4)
    notes = train("--resume", "--set", "optimizer.betas=[0.9, 0.999]").stderr
    assert "config" not in notes.replace(str(train.out), "")


@pytest.mark.parametrize("lr, every", [(1e30, 100), (1e39, 1)], ids=["loss", "weights"])
def test_a_run_that_blows_up_saves_nothing(train, lr, every):
    train("--stop-at", 4)
    args = ["--resume", "--set", f"optimizer.lr={lr}", "--save-every", every]
    result = train.attempt(*args)
    assert result.returncode == 2 and "not finite" in result.stderr
    assert contents(train.out).keys() == {"step_4.pth", "log.jsonl"}
    train("--resume")
    assert_as_unbroken(train, STEPS)


def test_a_save_that_cannot_work_fails_before_the_first_step(train):
    def limit_files():
        # LLVM's OpenMP makes a file of 1,024 bytes as it starts.
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    result = train.attempt(preexec_fn=limit_files)
    assert result.returncode == 2 and "trial save" in result.stderr
    assert contents(train.out) == {"log.jsonl": b""}


def test_a_save_under_another_steps_name_is_refused(train):
    train("--stop-at", 4)
    misnamed = (train.out / "step_4.pth").rename(train.out / "step_20.pth")
    for resume in (["--resume"], ["--resume", misnamed]):
        assert "rename it to step_4.pth" in train.refuse(*resume, "--set", "checkpoint.keep=1")


@pytest.mark.parametrize(
    "name", ["last.ckpt", "checkpoint.pth.tar", "ckpt.pt", "step_0100.pth", "step_9.pth.bak"]
)
def test_checkpoints_under_other_names_are_not_a_fresh_start(train, name):
    train.out.mkdir()
    (train.out / name).write_bytes((EXPECTED / "start.pth").read_bytes())
    assert "holds checkpoints" in train.refuse("--resume")


@pytest.mark.parametrize("path", [[], [EXPECTED / "start.pth"]], ids=["bare", "named"])
def test_another_programs_log_is_never_cut(train, path):
    train.out.mkdir()
    (train.out / "log.jsonl").write_text('{"step": 100, "loss": 0.5}\n')
    result = train.attempt("--resume", *path)
    assert result.returncode == 2 and "log.jsonl" in result.stderr
    assert history(train.out) == [{"step": 100, "loss": 0.5}]


def test_a_signal_before_the_data_is_read_ends_the_command_at_once(train):
    slow = {"synthetic": {"type": "images", "count": 200000}, "batch_size": 8}
    layers = [
        {"op": "batch_norm", "inputs": ["image"], "num_features": 3},
        {"op": "mse_loss", "target": 1},
    ]
    config = {"model": {"layers": layers}, "data": slow, "optimizer": {"type": "SGD"}, "steps": 1}
    train.config.write_text(json.dumps(config))
    with subprocess.Popen(train.command()) as process:
        memory = Path(f"/proc/{process.pid}/statm")
        while int(memory.read_text().split()[1]) * resource.getpagesize() < 50 << 20:
            assert process.poll() is None
        process.terminate()
    assert process.returncode == -signal.SIGTERM and not train.out.exists()


def test_a_run_whose_saves_are_gone_is_not_a_fresh_start(train):
    often = "--set", "checkpoint.every=5"
    train("--stop-at", 11, *often)
    for save in train.out.glob("*.pth"):
        save.unlink()
    assert "holds no save" in train.refuse("--resume", *often)


def test_a_run_past_its_end_is_refused(train):
    train("--stop-at", 10)
    assert "past the config's last, 5" in train.refuse("--resume", "--set", "steps=5")


def test_a_resumed_run_without_room_to_save_fails_before_its_first_step(train):
    """The limit leaves room for all but the tensors, which that trial does not write."""
    wide = "--set=model.layers.1.out_features=4000", "--set=model.layers.3.in_features=4000"
    train("--stop-at", 4, *wide)
    before = contents(train.out)

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    result = train.attempt("--resume", *wide, preexec_fn=limit_files)
    assert result.returncode == 2 and "trial save" in result.stderr
    assert contents(train.out) == before


def test_a_large_state_is_saved_as_it_was_while_training_goes_on(train):
    """Its snapshot is copied by several threads, into pages that are offered back in between."""
    wide = "--set=model.layers.1.out_features=60000", "--set=model.layers.3.in_features=60000"
    train("--stop-at", 7, "--save-every", 3, "--set=checkpoint.keep=9", *wide)
    stopped = train.folder / "stopped"
    for step in (3, 6):
        train("--resume", "--stop-at", step, "--set=checkpoint.keep=9", *wide, out=stopped)
        name = f"step_{step}.pth"
        assert (train.out / name).read_bytes() == (stopped / name).read_bytes()
