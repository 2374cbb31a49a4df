"""`ckpt report`: the command, and the data that it puts in the page."""

import json
import math
import os
import shutil

import pytest

from fixtures import catalog
from handmade import Tensor, save
from made_runs import write_diverging_run, write_log, write_run, write_save
from reports import Blocks, curve_points, read_run
from support import FAULTY, assert_refused, copy_fixture, flip_bit, limit_file_size, snapshot

FOLDERS = catalog.FILES.parent / "folders"


@pytest.fixture
def report(ckpt, tmp_path):
    """Writes page.html, and returns its first run."""

    def run(*arguments, status=0):
        result = ckpt("report", *arguments, "-o", tmp_path / "page.html", "--force")
        assert result.returncode == status, result.stdout + result.stderr
        return read_run(tmp_path / "page.html")

    return run


def names(run):
    return [os.path.basename(save["path"]) for save in run["saves"]]


def test_it_writes_report_html_and_replaces_it_only_when_forced(ckpt, tmp_path):
    write_run(tmp_path / "run", {"fc": [1, 2]})
    assert ckpt.succeed("report", "run", cwd=tmp_path) == (
        "run: 2 saves checked, 0 failed\nwrote report.html\n"
    )
    page = (tmp_path / "report.html").read_bytes()
    (tmp_path / "report.html").write_text("mine")
    assert_refused(ckpt("report", "run", cwd=tmp_path), "report.html", "--force")
    assert (tmp_path / "report.html").read_text() == "mine"
    ckpt.succeed("report", "run", "--force", cwd=tmp_path)
    assert (tmp_path / "report.html").read_bytes() == page


@pytest.mark.parametrize("victim", ["run/step_10.pt", "run/log.jsonl", "run/hf/optimizer.pt"])
def test_force_never_replaces_an_input(ckpt, tmp_path, victim):
    write_log(write_run(tmp_path / "run", {"fc": [1]}), [1.0])
    shutil.copytree(FOLDERS / "trainer", tmp_path / "run/hf")
    before = (tmp_path / victim).read_bytes()
    assert_refused(ckpt("report", "run", "-o", victim, "--force", cwd=tmp_path), victim)
    assert (tmp_path / victim).read_bytes() == before


def test_a_job_that_cannot_be_done_writes_nothing(ckpt, tmp_path):
    write_run(tmp_path / "run", {"fc": [1, 2]})
    (tmp_path / "empty").mkdir()
    before = snapshot(tmp_path)
    assert_refused(ckpt("report", "run", "missing.pt", cwd=tmp_path), "missing.pt")
    assert_refused(ckpt("report", "empty", cwd=tmp_path), "empty", "no checkpoint")
    assert_refused(ckpt("report", "run", "-o", "no/page.html", cwd=tmp_path), "no/page.html")
    assert_refused(ckpt("report", "run", cwd=tmp_path, preexec_fn=limit_file_size(999)), "report")
    assert snapshot(tmp_path) == before


def test_findings_and_the_status_are_those_of_check(ckpt, report, tmp_path):
    path = copy_fixture(FAULTY, tmp_path)
    for flags, status in ([], 0), (["--strict"], 1), (["--for", "mmengine,torch-1.12.0"], 1):
        (shown,) = report(path, *flags, status=status)["saves"]
        (checked,) = json.loads(ckpt("check", path, "--json", *flags).stdout)["files"]
        for finding in checked["findings"]:
            del finding["more_paths"][20:]
        assert {key: shown[key] for key in checked} == checked


def test_every_fixture_gets_a_page(ckpt, tmp_path):
    result = ckpt("report", catalog.FILES, FOLDERS, "-o", tmp_path / "page.html", "--json")
    assert result.returncode == 1, result.stderr
    runs = json.loads(result.stdout)["runs"]
    checked = json.loads(ckpt("check", catalog.FILES, FOLDERS, "--json").stdout)["files"]
    verdicts = {save["path"]: save["verdict"] for run in runs for save in run["saves"]}
    assert verdicts == {file["path"]: file["verdict"] for file in checked}
    assert sum(key[0] == "save" for key in Blocks(tmp_path / "page.html").found) == len(checked)


def test_a_divergence_is_traced_to_its_first_jump(ckpt, report, tmp_path):
    folder = write_diverging_run(tmp_path / "run")
    run = report(folder, status=1)
    late = [save["moved"]["late"] for save in run["saves"]]
    assert late[1:6] == pytest.approx([1 / 64, 1 / 65, 1 / 66, 1, 1], rel=1e-5)
    # NaN equals NaN to `diff`, which must not pass for a layer at rest.
    assert (late[0], late[6:]) == ("uncompared", ["non-finite"] * 2)
    assert [save["moved"]["frozen"] for save in run["saves"][1:]] == [0] * 7
    assert run["curves"][0]["first_non_finite"] == 65

    result = ckpt("report", "run", "--json", cwd=tmp_path)
    (summary,) = json.loads(result.stdout)["runs"]
    assert [save["passes"] for save in summary["saves"]] == [True] * 6 + [False] * 2
    assert summary["onset"] == {
        "path": "run/step_50.pt",
        "since": "run/step_40.pt",
        "layer": "late",
        "layers": 1,
        "moved": pytest.approx(1),
        "factor": pytest.approx(64),
    }
    assert summary["largest_jump"]["layer"] == "early" and summary["onset_ends_in_nan"]
    assert summary["first_non_finite"]["path"] == "run/step_70.pt"


def test_an_earlier_jump_that_settled_is_not_the_onset(report, tmp_path):
    scales = [100, 101, 102, 112, 113, 114, 115, 116, 117, 400]
    run = report(write_run(tmp_path / "run", {"fc": scales}))
    assert [i for i, save in enumerate(run["saves"]) if save["jumped_layers"]] == [3, 9]
    assert run["onset"]["path"].endswith("step_100.pt")


def test_a_longer_gap_between_saves_is_no_jump(report, tmp_path):
    for step in 1, 2, 3, 4, 24:
        write_save(tmp_path / f"run/{step}.pt", step, {"fc": [100.0 + step]})
    assert report(tmp_path / "run")["onset"] is None


def test_saves_go_by_their_step_and_each_file_counts_once(report, tmp_path):
    folder = tmp_path / "run"
    for name, step in ("a1.pt", 30), ("b2.pt", 10), ("c3.pt", 20):
        write_save(folder / name, step, {"fc": [float(step)]})
    (folder / "last.pt").symlink_to("a1.pt")
    os.link(folder / "c3.pt", folder / "best.pt")
    for name in "export_10.pt", "export_9.pt":
        save(folder / name, {"fc.weight": Tensor([1.0])})
    run = report(folder, folder / "b2.pt")
    assert names(run) == ["b2.pt", "c3.pt", "a1.pt", "export_9.pt", "export_10.pt"]
    assert [save["since"] for save in run["saves"]] == [None, 0, 1, None, 3]
    assert [save["readings"][0]["value"] for save in run["saves"][:2]] == [0.05, 0.025]


@pytest.mark.parametrize("second, runs", [((30, 40), [4]), ((20, 40), [2, 2])])
def test_folders_are_one_run_unless_their_steps_overlap(ckpt, tmp_path, second, runs):
    for folder, steps in ("a", (10, 20)), ("b", second):
        for step in steps:
            write_save(tmp_path / f"all/{folder}/{step}.pt", step, {"fc": [1.0]})
    summary = json.loads(ckpt.succeed("report", "all", "--json", cwd=tmp_path))
    assert [len(run["saves"]) for run in summary["runs"]] == runs


def test_damaged_saves_keep_their_place_and_show_no_numbers(report, tmp_path):
    folder = write_run(tmp_path / "run", {"fc": [1, 2, 3, 4, 5]})
    flip_bit(folder / "step_20.pt", "data/0")
    (folder / "step_30.pt").write_bytes((folder / "step_30.pt").read_bytes()[:-40])
    (folder / "step_50.pt").write_bytes(b"")
    saves = report(folder, status=1)["saves"]
    assert [save["step"] for save in saves] == [10, 20, 30, 40, 50]
    assert [save["step_from_name"] for save in saves] == [False] * 4 + [True]
    for index in 1, 2, 4:
        assert saves[index]["fails"] and saves[index]["problem"]
        assert not saves[index]["moved"] and not saves[index]["weights"]
    assert (saves[3]["since"], saves[3]["moved"]) == (0, {"fc": 3})


def test_a_trainers_folder_that_does_not_open_is_placed_by_its_name(report, tmp_path):
    for step in 5, 20, 100:
        folder = shutil.copytree(FOLDERS / "trainer", tmp_path / f"out/checkpoint-{step}")
        (folder / "trainer_state.json").write_text(json.dumps({"global_step": step}))
    (tmp_path / "out/checkpoint-20/trainer_state.json").unlink()
    saves = report(tmp_path / "out", status=1)["saves"]
    assert [(s["step"], s["step_from_name"]) for s in saves] == [(5, 0), (20, 1), (100, 0)]


def test_a_number_that_the_other_names_do_not_bear_out_is_no_step(report, tmp_path):
    for epoch in 1, 3:
        write_save(tmp_path / f"run/epoch_{epoch}.pt", 100 * epoch, {"fc": [1.0]})
    (tmp_path / "run/epoch_2.pt").write_bytes(b"")
    saves = report(tmp_path / "run", status=1)["saves"]
    assert [save["step"] for save in saves] == [100, 300, None]


@pytest.mark.parametrize("counted", [True, False])
def test_series_saved_side_by_side_are_not_compared(ckpt, tmp_path, counted):
    for step, scale in enumerate([100.0, 101.0, 102.0, 204.0], 1):
        counter = {"step": step} if counted else {}
        model = {"fc.weight": Tensor([scale] * 99)}
        save(tmp_path / f"model_{step}.pt", {"model": model, "notes": "x" * 999, **counter})
        save(tmp_path / f"ema_{step}.pt", {"model": {"fc.weight": Tensor([1.0] * 99)}, **counter})
    assert "./ema_*.pt: 4 saves checked" in ckpt.succeed("report", ".", cwd=tmp_path)
    models, averages = (read_run(tmp_path / "report.html", number) for number in (0, 1))
    assert models["onset"]["path"].endswith("model_4.pt") and models["onset"]["moved"] == 1
    assert [save["moved"]["fc"] for save in averages["saves"]] == ["uncompared", 0, 0, 0]


def test_a_layer_keeps_its_row_when_the_model_is_wrapped(report, tmp_path):
    saves = {"fc": 100.0, "module.fc": 101.0, "_orig_mod.module.fc": 102.0, "_orig_mod.fc": 204.0}
    for step, (name, weight) in enumerate(saves.items(), 1):
        write_save(tmp_path / f"{step}.pt", step, {name: [weight]})
    run = report(tmp_path)
    assert run["layers"] == ["fc"] and run["onset"]["moved"] == 1


def test_the_order_of_unlike_names_makes_no_jump(report, tmp_path):
    weights = {"epoch_1": 100.0, "epoch_2": 101.0, "epoch_3": 102.0, "epoch_4": 103.0, "init": 1.0}
    for name, weight in weights.items():
        save(tmp_path / f"{name}.pt", {"fc.weight": Tensor([weight])})
    assert report(tmp_path)["onset"] is None


def test_a_log_is_followed_through_any_number_of_restarts(report, tmp_path):
    folder = write_run(tmp_path / "run", {"fc": [1]})
    # Each attempt dies two steps past the save that the next starts from.
    lines = [{"step": 3 * n + i, "loss": n} for n in range(100) for i in range(1, 6)]
    lines.append({"step": 303, "loss": math.nan})
    (folder / "log.jsonl").write_text("\n".join(map(json.dumps, lines)))
    (curve,) = report(folder)["curves"]
    assert curve["points"][:300] == [[step, (step - 1) // 3] for step in range(1, 301)]
    assert (curve["restarts"], curve["first_non_finite"]) == (99, 303)
    assert curve["abandoned"][-1]["points"] == [[298, 98], [299, 98]]


@pytest.mark.parametrize("header", ["step,loss", "loss,step", '"step","loss"'])
def test_a_table_may_start_with_a_byte_order_mark(report, tmp_path, header):
    folder = write_run(tmp_path / "run", {"fc": [1]})
    (folder / "metrics.csv").write_text(f"{header}\n1,1\n2,2\n", "utf-8-sig")
    assert curve_points(report(folder), "loss") == {1: 1, 2: 2}


def test_what_cannot_be_read_is_marked_and_gives_status_2(ckpt, tmp_path):
    folder = write_run(tmp_path / "run", {"fc": [1, 2]})
    (folder / "step_30.pt").symlink_to("gone.pt")
    (folder / "log.jsonl").mkdir()
    result = ckpt("report", "run", cwd=tmp_path)
    assert result.returncode == 2 and "report.html lacks 2 files" in result.stderr
    run = read_run(tmp_path / "report.html")
    assert "verdict" not in run["saves"][2] and "step_30.pt" in run["saves"][2]["problem"]
    assert "log.jsonl" in run["logs"][0]["problem"]


def test_layers_may_come_go_and_change(report, tmp_path):
    def weights(**layers):
        return {name.replace("_", "."): Tensor(values) for name, values in layers.items()}

    before = weights(
        gone_w=[7.0] * 5,
        wider_w=[1.0],
        cut_w=[2.0],
        cut_b=[9.0] * 3,
        zero_w=[0.0],
        was_w=[math.nan],
    )
    after = weights(wider_w=[1.0, 2.0], cut_w=[2.0], zero_w=[1.0], was_w=[1.0], new_w=[3.0] * 4)
    for step, model in (1, before), (2, after):
        model["count.n"] = Tensor([step], "int64")
        save(tmp_path / f"{step}.pt", {"model": model, "step": step})
    assert report(tmp_path / "1.pt", tmp_path / "2.pt", status=1)["saves"][1]["moved"] == {
        "wider": "reshaped",
        "cut": "reshaped",
        "zero": "from-zero",
        "was": "uncompared",
        "count": "uncompared",
        "new": "new",
    }


def test_several_models_keep_their_layers_apart_and_ties_count_once(report, tmp_path):
    for step in 1, 2:
        tied = [1.0, 2.0 * step]
        generator = {"fc.weight": Tensor([4.0 * step]), "a.w": Tensor(tied), "b.w": Tensor(tied)}
        critic = {"fc.weight": Tensor([4.0])}
        save(tmp_path / f"{step}.pt", {"generator": generator, "critic": critic, "step": step})
    last = report(tmp_path / "1.pt", tmp_path / "2.pt")["saves"][1]
    assert (last["moved"]["generator/fc"], last["moved"]["critic/fc"]) == (1, 0)
    assert [last["weights"][f"generator/{name}.w"]["bytes"] for name in "ab"] == [8, 0]


def test_a_log_is_read_as_far_as_it_makes_sense(report, tmp_path):
    folder = write_run(tmp_path / "run", {"fc": [1]})
    lines = [
        '{"step":1,"init":"a.pth"}',
        '{"step":1,"loss":3,"loss_scale":1024,"grad_norm":7,"step_ms":1}',
        '{"step":2,"loss":NaN}\r',
        '{"step":3,"loss":null}',
        '{"step":3,"validation":{"loss":0.5,"accuracy":0.9}}',
        '{"loss":9}',
        '{"step":4,"loss":9}\0\0',
        '{"step":4,"note":"' + "x" * 3_000_000 + '","loss":9}',
        '{"step":5,"loss":2}',
        '{"step":2,"loss":1}',
        '{"step":3,"loss":0.2',
    ]
    (folder / "log.jsonl").write_text("\n".join(lines))
    run = report(folder)
    assert [(curve["kind"], curve["name"], curve["points"]) for curve in run["curves"]] == [
        ("loss", "loss", [[1, 3], [2, 1]]),
        ("gradient", "grad_norm", [[1, 7]]),
        ("loss", "validation/loss", [[3, 0.5]]),
    ]
    assert run["curves"][0]["abandoned"] == [
        {"first_non_finite": 2, "points": [[2, "nan"], [5, 2]]}
    ]
    assert run["logs"][0]["skipped_lines"] == 4


def test_lightnings_table_is_found_above_its_saves(report, tmp_path):
    folder = write_run(tmp_path / "version_0/checkpoints", {"fc": [1]})
    table = '"a ""loss"", b",lr-SGD,lr-SGD-momentum,step\r\n2,,,0\r\n,0.1,0.9,1\r\nnan,,,2\r\n5,,,3'
    (folder.parent / "metrics.csv").write_text(table)
    run = report(folder)
    assert curve_points(run, 'a "loss", b') == {0: 2, 2: "nan"}
    assert curve_points(run, "lr-SGD") == {1: 0.1}
    assert len(run["curves"]) == 2 and run["logs"][0]["skipped_lines"] == 1


def test_a_trainers_folders_give_its_history_once(report, tmp_path):
    history = [{"step": step, "loss": 8 / step, "learning_rate": 0.5} for step in (1, 2, 4, 8)]
    history.append({"step": 8, "train_loss": 3.75, "train_runtime": 1.5})
    shutil.copytree(FOLDERS / "trainer_model_only", tmp_path / "out")
    (tmp_path / "out/trainer_state.json").unlink(missing_ok=True)
    for step in 2, 10:
        folder = shutil.copytree(FOLDERS / "trainer", tmp_path / f"out/checkpoint-{step}")
        logged = [entry for entry in history if entry["step"] <= step]
        state = {"global_step": step, "epoch": 0.5, "log_history": logged}
        (folder / "trainer_state.json").write_text(json.dumps(state))
    run = report(tmp_path / "out")
    assert names(run) == ["checkpoint-2", "checkpoint-10", "out"]
    assert [curve["name"] for curve in run["curves"]] == ["loss", "learning_rate"]
    assert run["curves"][0]["points"] == [[1, 8], [2, 4], [4, 2], [8, 1]]


def test_a_long_log_is_merged_and_keeps_its_spike(report, tmp_path):
    folder = write_run(tmp_path / "run", {"fc": [1]})
    losses = [1.0] * 50_001
    losses[12_344], losses[40_000] = 500.0, None
    write_log(folder, losses)
    curve = report(folder)["curves"][0]
    points = [point for point in curve["points"] if len(point) > 2]
    assert len(curve["points"]) <= 2048 and curve["first_non_finite"] == 40_001
    assert [(p[0] <= 12_345 <= p[2], p[4]) for p in points if p[4] > 1] == [(True, 500)]
    assert sum(point[5] for point in points) == 1
    assert sum((p[1] - 1) * (p[2] - p[0] + 1) for p in points) == pytest.approx(499, rel=1e-4)


@pytest.mark.parametrize(
    "name, token",
    [("{}", "hf_" + "a1B2" * 9), ("/home/{}/cache", "someone"), ("s3://me:{}@store/w", "sesame")],
)
def test_credentials_and_users_in_names_are_masked(ckpt, tmp_path, name, token):
    write_run(tmp_path / "run", {name.format(token): [100, 101, 102, 400]})
    printed = ckpt.succeed("report", "run", cwd=tmp_path)
    assert "jump" in printed and token not in printed + (tmp_path / "report.html").read_text()


def test_the_names_of_models_are_masked(report, tmp_path):
    token = "hf_" + "a1B2" * 9
    models = {f"{token}-model": {"fc.weight": Tensor([1.0])}, "net": {"fc.weight": Tensor([2.0])}}
    save(tmp_path / "a.pt", models)
    assert report(tmp_path / "a.pt")["layers"] == ["hf_***-model/fc", "net/fc"]
    assert token not in (tmp_path / "page.html").read_text()
