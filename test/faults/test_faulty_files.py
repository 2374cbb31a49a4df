"""Whatever call fails, a command gives its usual result or says why not, and loses nothing."""

import os
import shlex
import shutil
import subprocess

import pytest

from faults.trials import (
    CHANGING,
    STORING,
    Trial,
    assert_as_usual,
    assert_says_why,
    assert_usual_or_refused,
    files_in,
    is_draft,
)
from fixtures import catalog

FIXTURES = catalog.FILES.parent
INPUTS = {
    "a.pt": "files/steps_on_gpu-1.12.0.pt",
    "adamw.pt": "files/adamw-2.13.pt",
    "older.pt": "files/adamw-2.6.pt",
    "legacy.pt": "files/adamw_legacy-1.12.0.pt",
    "deflated.pt": "files/deflated-2.13.pt",
    "views.pt": "files/views-2.13.pt",
    "sparse.pt": "files/sparse-2.13.pt",
    "mm.pth": "files/mmengine_ema-2.13.pth",
    "calls.npz": "arrays/calls_os.npz",
    "flax.msgpack": "arrays/train_state.msgpack",
    "w.safetensors": "files/layers_safetensors-2.13.safetensors",
    **{name: f"folders/{name}" for name in ("dcp_grid", "sharded_bin", "trainer", "zero2")},
}
WRITERS = [
    "migrate a.pt --steps-to-cpu",
    "migrate mm.pth --to lightning,torch-2.13 -o out.ckpt",
    "redevice a.pt --to cpu -o older.pt --force",
    "redevice legacy.pt --to cuda:0 -o out.pt",
    "repair cut.pt -o out.pt",
    "repair adamw.pt -o out.pt",
    "edit adamw.pt --lr 0.5 --rename =net",
    'edit adamw.pt --set notes={"tags":["a",1]}',
    "average adamw.pt older.pt -o out.safetensors",
    "convert w.safetensors out.npz --dtype float16",
    "convert flax.msgpack out.msgpack",
    "convert dcp_grid out.pt",
    "convert zero2 out.pt",
    "convert sharded_bin out.safetensors",
]
READERS = [
    "inspect views.pt --json --hash --stats",
    "inspect sparse.pt --json --hash",
    "check deflated.pt --json",
    "check calls.npz",
    "check cut.pt",
    "check trainer --json",
    "check saves",
    "latest saves",
    "diff adamw.pt older.pt --json",
]
IN_PLACE = WRITERS[0]


@pytest.fixture
def trial(ckpt, tmp_path):
    def prepare(command, **options):
        inputs, words = tmp_path / "inputs", command.split()
        inputs.mkdir(exist_ok=True)
        for name in set(words) & set(INPUTS):
            source = FIXTURES / INPUTS[name]
            (shutil.copytree if source.is_dir() else shutil.copy)(source, inputs / name)
        whole = (FIXTURES / INPUTS["adamw.pt"]).read_bytes()
        if "cut.pt" in words:
            (inputs / "cut.pt").write_bytes(whole[:-900])
        if "saves" in words:
            (inputs / "saves").mkdir()
            shutil.copy(FIXTURES / INPUTS["older.pt"], inputs / "saves/step_1.pt")
            (inputs / "saves/step_2.pt").write_bytes(whole)
        if "trainer" in words:
            (inputs / ".ckpt.json").write_text('{"ignore": ["home-path"]}')
        made = Trial(ckpt, inputs, *words, **options)
        assert made.clean.status in (0, 1), made.clean
        return made

    return prepare


@pytest.mark.parametrize("command", WRITERS + READERS)
def test_any_call_may_fail(trial, command):
    made = trial(command)
    for run in made.each("fail"):
        if run.status != 2 and "skipped saves/step_2.pt" in run.stderr:
            assert run.stdout == "saves/step_1.pt\n", run
        else:
            assert_usual_or_refused(run, made)


def test_a_report_is_whole_or_says_what_it_lacks(trial):
    made = trial("report saves cut.pt")
    for run in made.each("fail"):
        if "report.html lacks" in run.stderr:
            assert_says_why(run, after_progress=True)
            assert b'"problem": "' in run.files["report.html"], run
        else:
            assert_usual_or_refused(run, made)


@pytest.mark.parametrize("command", WRITERS)
@pytest.mark.parametrize("how", ["shorten", "interrupt"])
def test_short_and_interrupted_transfers_change_nothing(trial, command, how):
    made = trial(command)
    for run in made.each(how, {"read", "write"} if command == IN_PLACE else {"write"}):
        assert_as_usual(run, made)


@pytest.mark.parametrize("command", WRITERS[:3])
@pytest.mark.parametrize("plain_fs", [False, True])
def test_the_disk_may_fill_at_any_point(trial, command, plain_fs):
    made = trial(command, plain_fs=plain_fs)
    for run in (*made.each("fill", STORING), *made.each("fail", CHANGING)):
        assert_usual_or_refused(run, made)


@pytest.mark.parametrize("command", [IN_PLACE, WRITERS[2], WRITERS[3]])
@pytest.mark.parametrize("plain_fs", [False, True])
def test_a_kill_leaves_the_old_or_the_new_and_the_next_run_clears_up(trial, command, plain_fs):
    made = trial(command, plain_fs=plain_fs)
    for run in made.each("kill", CHANGING):
        assert run.killed
        left = {name: data for name, data in run.files.items() if not is_draft(name)}
        for name, data in left.items():
            assert data in (made.before.get(name), made.clean.files[name]), run
        if "a.pt" in made.before and "a.pt" not in left:  # only without links
            assert plain_fs and left["a.pt.bak"] == made.before["a.pt"], run
            (run.folder / "a.pt.bak").rename(run.folder / "a.pt")
        else:
            assert set(made.before) <= set(left), run
        rerun = made.again(run.fault, "--force")
        assert rerun.status == 0 and not any(map(is_draft, rerun.files)), rerun


@pytest.mark.parametrize("command", WRITERS)
def test_data_is_synced_before_it_is_named_and_the_name_after(trial, command):
    steps = [call for call in trial(command).calls() if call in ("write", "sync", "rename")]
    assert steps[-4:] == ["write", "sync", "rename", "sync"]


@pytest.mark.parametrize("change", ["truncate -s 2000 a.pt", "cat a.pt a.pt >b && cp b a.pt; rm b"])
@pytest.mark.parametrize("command", [IN_PLACE, WRITERS[2]])
def test_the_input_may_change_at_any_point(trial, command, change):
    made = trial(command)
    output = "a.pt" if command == IN_PLACE else "older.pt"
    for run in made.each("run", CHANGING | {"read", "stat"}, CKPT_MEANWHILE=change):
        if run.status == 2:
            assert set(run.files) == set(made.before), run
        elif run.files[output] != made.clean.files[output]:  # the change came last
            assert output == "a.pt" and run.files["a.pt.bak"] == made.before["a.pt"], run


def test_two_edits_of_one_file_never_undo_each_other(trial, ckpt):
    made = trial(IN_PLACE)
    other = f"{shlex.quote(str(ckpt.path))} edit a.pt --lr 0.5 >/dev/null 2>&1 && touch edited"
    outcomes = set()
    for run in made.each("run", CHANGING | {"read", "stat"}, CKPT_MEANWHILE=other):
        summary = ckpt.succeed("inspect", run.folder / "a.pt")
        assert ("lr 0.5" in summary) == ("edited" in run.files), run
        assert ("plain numbers" in summary) == (run.status == 0), run
        assert run.files["a.pt.bak"] == made.before["a.pt"], run
        outcomes.add((run.status, "edited" in run.files))
    assert outcomes == {(0, True), (0, False), (2, True)}


def test_a_living_writers_draft_is_not_swept(trial, ckpt):
    made = trial(WRITERS[2], plain_fs=True)
    other = f"{shlex.quote(str(ckpt.path))} {WRITERS[2]} >/dev/null"
    for run in made.each("run", CHANGING, CKPT_MEANWHILE=other):
        assert_as_usual(run, made)


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_an_output_that_is_a_link_to_the_input_leaves_the_original(trial, ckpt, link):
    made = trial(IN_PLACE)
    link(made.inputs / "a.pt", made.inputs / "out.pt")
    ckpt.succeed(*IN_PLACE.split(), "-o", "out.pt", "--force", cwd=made.inputs)
    files = files_in(made.inputs)
    assert (files["a.pt"], files["out.pt"]) == (made.before["a.pt"], made.clean.files["a.pt"])


def test_a_read_only_folder_is_named_as_the_cause(trial, ckpt):
    made = trial(IN_PLACE)
    made.inputs.chmod(0o555)
    # Root writes anywhere, unless it gives up that capability.
    wrapper = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    words = [*wrapper, ckpt.path, *IN_PLACE.split()]
    result = subprocess.run(words, cwd=made.inputs, capture_output=True, text=True, check=False)
    made.inputs.chmod(0o755)
    assert result.returncode == 2 and "a.pt" in result.stderr and "ermission" in result.stderr
    assert files_in(made.inputs) == made.before


@pytest.mark.parametrize("command", [IN_PLACE, "check cut.pt", "check saves", READERS[0]])
def test_a_reader_that_leaves_early_changes_neither_the_work_nor_the_status(trial, ckpt, command):
    made = trial(command)
    reading, writing = os.pipe()
    os.close(reading)
    result = ckpt(*command.split(), cwd=made.inputs, stdout=writing)
    os.close(writing)
    assert (result.returncode, result.stderr) == (made.clean.status, "")
    assert files_in(made.inputs) == made.clean.files
