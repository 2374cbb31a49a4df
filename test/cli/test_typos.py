"""A mistyped name is refused with the name that was meant, and nothing is written."""

import shlex

import pytest

from handmade import Tensor, save, training_state
from support import assert_refused, snapshot


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "run").mkdir()
    save(tmp_path / "run" / "last.pt", training_state({"fc.weight": Tensor([1.0, 2.0])}))
    save(tmp_path / "last.pt", training_state({"fc.weight": Tensor([1.0, 2.0])}))
    return tmp_path


MEANT = [
    ("inspekt last.pt", "inspect"),
    ("verify last.pt", "check"),
    ("help conver", "convert"),
    ("inspect last.pt --trea", "--tree"),
    ("inspect last.pt -tree", "--tree"),
    ("inspect last.pt \N{EM DASH}tree", "--tree"),
    ("check last.pt --allow_global=a.B", "--allow-global"),
    ("redevice last.pt --to cpu -output out.pt", "--output"),
    ("redevice last.pt --to cpu -o run/last.pt --forc", "--force"),
    ("redevice last.pt --for cpu", "--to"),
    ("convert last.pt out.pt --ema", "--only ema"),
    ("diff last.pt run/last.pt --only wieghts", "weights"),
    ("edit last.pt --drop-role scheduler,optimiser -o out.pt", "optimizer"),
    ("inspect last.pt --value epcoh", "epoch"),
    ("inspect last.pt --value fc.wieght", "fc.weight"),
    ("inspect lsat.pt", "last.pt"),
    ("inspect last", "last.pt"),
    ("check rnu/last.pt", "run/last.pt"),
    ("latest runs", "run"),
    ("check last.pt --for lightening", "lightning"),
    ("check last.pt --for cpu,MMEngine", "mmengine"),
    ("check last.pt --for gpu", "cuda"),
    ("check last.pt --for mps", "cpu"),
    ("check last.pt --for 2.6", "torch-2.6"),
    ("check last.pt --for pytorch2.6", "torch-2.6"),
    ("migrate last.pt --to torch==1.12.1", "torch-1.12.1"),
    ("check last.pt --ignore device_tag", "device-tag"),
    ("repair last.pt --fix prefix", "wrapper-prefix"),
    ("redevice last.pt --to gpu", "cuda"),
    ("redevice last.pt --to cdua:1", "cuda:1"),
    ("redevice last.pt --to cuda0", "cuda:0"),
    ("convert last.pt out.safetensor", ".safetensors"),
    ("convert last.pt out.pt --dtype bflaot16", "bfloat16"),
    ("convert last.pt out.pt --dtype FP16", "fp16"),
    ("convert last.pt out.pt --dtype fp8", "float8_e4m3fn"),
    ("edit last.pt --drop optimiser -o out.pt", "optimizer"),
    ("edit last.pt --rename-key modle=net", "model"),
    ("edit last.pt --set optimizer.param_group.0.lr=1", "optimizer/param_groups/0/lr"),
    ("edit last.pt --rename cf.=head.", "fc."),
]


@pytest.mark.parametrize(("line", "meant"), MEANT, ids=[line for line, _ in MEANT])
def test_the_nearest_name_is_offered(ckpt, folder, line, meant):
    before = snapshot(folder)
    assert_refused(ckpt(*shlex.split(line), cwd=folder), f"did you mean '{meant}'?")
    assert snapshot(folder) == before


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("inspect nothing_like_it.pt", "check the path"),
        ("last.pt", "a command must come first"),
        ("--json inspect last.pt", "must follow a command"),
        ("inspect", "as in `ckpt inspect last.pt`"),
        ("inspect last.pt --json=1", "takes no value"),
        ("migrate last.pt out.pt --to cpu", "its output after -o"),
        ("migrate last.pt --to cpu --to lightning", "join its parts with commas"),
        ("convert last.pt a.pt -o b.pt", "give one"),
        ("inspect ''", "the path is empty"),
        ("check last.pt --for torch-9.1", "use torch-1.8 to"),
        ("check last.pt --for transformers", "its folders are recognised"),
        ("check last.pt --ignore zzzzzz", "`ckpt rules` lists them"),
        ("convert last.pt out.onnx", "end it with .safetensors"),
        ("convert last.pt run", "name the file to write in it"),
        ("convert last.pt export/model.safetensors", "its folder does not exist; create"),
        ("convert last.pt out.pt --dtype int8", "is not a float type"),
    ],
)
def test_nothing_is_offered_when_nothing_is_near(ckpt, folder, line, advice):
    result = ckpt(*shlex.split(line), cwd=folder)
    assert_refused(result, advice)
    assert "did you mean" not in result.stderr


def test_a_new_key_that_looks_like_an_old_one_is_pointed_out(ckpt, folder):
    result = ckpt("edit", "last.pt", "--set", "epcoh=3", "--dry-run", cwd=folder)
    assert "'epcoh' is a new key, beside 'epoch'" in result.stdout
    result = ckpt("edit", "last.pt", "--set", "license=MIT", "--dry-run", cwd=folder)
    assert "new key" not in result.stdout


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ('{"ignores": []}', "did you mean 'ignore'?"),
        ('{"allow-globals": []}', "did you mean 'allow_globals'?"),
        ('{"ignore": ["device_tag"]}', "did you mean 'device-tag'?"),
        ('{"ignore": "device-tag"}', "'ignore' must be a list of strings"),
        ('{\n"ignore": [\n"device-tag",]}', "at line 3"),
        ('{\n"allow_globals": ["my.Model\\unsafe"]}', "at line 2"),
    ],
)
def test_a_mistake_in_the_project_file_is_located(ckpt, folder, settings, advice):
    (folder / ".ckpt.json").write_text(settings)
    assert_refused(ckpt("check", "last.pt", cwd=folder), ".ckpt.json", advice)


def test_rules_offers_the_nearest_id(ckpt):
    result = ckpt("rules", "devise-tag")
    assert result.returncode == 1 and "did you mean 'device-tag'?" in result.stderr
