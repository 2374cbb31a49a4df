"""For each row of docs/errors.md, a file and a runtime that give its message."""

import shlex
import shutil
from collections import namedtuple

import manual
from fixtures import catalog, damage, repacking

FOLDERS = catalog.FILES.with_name("folders")

# `key` is a part of the row's message. `source` names a fixture, or makes a file in a folder.
# `action` is a function of test/interop/scripts/provoke.py, or None where only a GPU gives the
# message. `target` is what `check --for` gets beside the release.
Case = namedtuple("Case", "key source release action target", defaults=("2.13", "load", "cpu"))
Row = namedtuple("Row", "message rule command")


def holding(content, name="model.pt"):
    def write(folder):
        (folder / name).write_bytes(content)
        return folder / name

    return write


def cut(name, size=None):
    size = size or catalog.find(name).stat().st_size * 3 // 4
    return lambda folder: damage.write_cut(name, size, folder)


def without_a_shard(folder):
    model = shutil.copytree(FOLDERS / "sharded_safetensors", folder / "model")
    (model / "model-00002-of-00003.safetensors").unlink()
    return model


def without_metadata(folder):
    save = shutil.copytree(FOLDERS / "dcp_grid", folder / "save")
    (save / ".metadata").unlink()
    return save


def config_with_a_mark(folder):
    model = shutil.copytree(FOLDERS / "sharded_safetensors", folder / "model")
    (model / "config.json").write_bytes(b"\xef\xbb\xbf" + (model / "config.json").read_bytes())
    return model


POINTER, PAGE = damage.LFS_POINTER.encode(), b"<!DOCTYPE html>\n<title>Quota exceeded</title>"
CASES = [
    Case("failed finding central directory", cut("layers_zip", 4000)),
    Case("Errno 22", cut("complete_run")),
    Case("unexpected EOF", cut("layers_legacy")),
    Case("not fully covered", cut("layers_safetensors"), action="safetensors"),
    Case("failed locating file data", "failed_save"),
    Case("Ran out of input", holding(b""), "2.1"),
    Case("invalid load key, '<'", holding(PAGE), "2.1"),
    Case("Unsupported operand 60", holding(PAGE)),
    Case("invalid load key, 'v'", holding(POINTER), "2.1"),
    Case("Unsupported operand 118", holding(POINTER)),
    Case("header too large", holding(POINTER, "model.safetensors"), action="safetensors"),
    Case("not in a subdirectory", repacking.zipped_without_top_folder),
    Case("IsADirectoryError", repacking.extracted),
    Case("invalid load key, '\\x1f'", repacking.gzipped, "2.1"),
    Case("maximum supported version", repacking.with_future_version),
    Case("does not match expected size", "bytes_viewed_as_floats"),
    Case("model-00002-of-00003", without_a_shard, action="pretrained"),
    Case("/.metadata", without_metadata, action="distributed"),
    #
    Case("Unsupported global", "timm"),
    Case("Unsupported operand 149", "protocol4"),
    Case("is blocked", "calls_os"),
    Case("No module named '...'", "whole_module_legacy", "2.1"),
    Case("numpy._core", "numpy_permuted", "1.13"),
    Case("Can't get attribute", "whole_module_legacy", "2.1", "load_with_other_code"),
    Case("TorchScript archives", holding((catalog.FILES / "script-2.13.pt").read_bytes())),
    Case("legacy .tar format", "oldest", action="load_to_the_host"),
    Case("pathlib._local", "python313_path", "2.1"),
    Case("WindowsPath", "windows_path", "2.1"),
    Case("_rebuild_tensor_v2", "lazy_flags", "1.13"),
    #
    Case("deserialize object on a CUDA device", "adamw_on_gpu"),
    Case("device_count() is 1", "two_gpus", action="load_with_one_gpu", target="cuda"),
    Case("at least two devices", "list_on_two_devices", action=None, target="cuda"),
    Case("state_steps should not be", "steps_on_gpu", "1.12.0", "step_as_on_gpu", "cuda"),
    Case("If capturable=True", "capturable", "1.12.0", "step"),
    Case("RNG state must be", "rng_cast_to_float", action="resume"),
    #
    Case("Unexpected key(s)", "data_parallel_prefix", action="weights"),
    Case("torch.Size([0])", "ungathered_placeholders", action="weights"),
    Case("KeyError: 'step'", "step_missing", action="resume"),
    Case("KeyError: 'exp_avg_sq'", "moment_missing", action="resume"),
    Case("must match the size of tensor", "moment_of_another_shape", action="resume"),
    Case("size of optimizer's group", "state_outside_groups", action="resume"),
    Case("singleton tensors", "steps_of_mixed_types", "2.1", "resume"),
    Case("initial_lr", "initial_rate_missing", action="schedule"),
    Case("source state dict is empty", "scaler_disabled", action="scaler"),
    Case("pytorch-lightning_version", "complete_run", action="lightning", target="lightning"),
    Case("KeyError: 'meta'", "lightning", action="mmengine", target="mmengine"),
    Case("Unexpected UTF-8 BOM", config_with_a_mark, action="pretrained"),
]


def rows():
    found = []
    for message, cause, remedy in manual.rows("errors.md", "Message", "Cause", "What to do"):
        command = next((text for text in manual.code(remedy) if text.startswith("ckpt ")), None)
        found += [Row(text, manual.code(cause)[0], command) for text in manual.code(message)]
    return found


def row_of(case):
    found = [row for row in rows() if case.key in row.message]
    assert len(found) == 1, f"docs/errors.md needs one message with: {case.key}"
    return found[0]


def make(case, folder):
    """The faulty file, in a new folder."""
    folder.mkdir()
    if callable(case.source):
        return case.source(folder)
    return folder / shutil.copy(catalog.find(case.source), folder)


def mend(ckpt, command, path):
    """Runs a row's command, and returns the path of its result."""
    out = path.with_name("mended" + path.suffix)
    words = [{"FILE": path, "OUT": out}.get(word, word) for word in shlex.split(command)[1:]]
    result = ckpt(*words)
    assert result.returncode in (0, 1), result.stderr
    return out if out in words else path
