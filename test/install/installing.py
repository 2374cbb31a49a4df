"""Installs ckpt as a stranger does, and puts an installation to work."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import tiny_run
from fixtures import catalog
from ranks import mpirun

REPOSITORY = Path(__file__).resolve().parents[2]
TRAINER_PACKAGES = "apt-get install libdnnl-dev libjpeg-dev libpng-dev"
HAS_CUDA = bool(shutil.which("nvcc"))
WITH_PLUGINS = "-Dmpi=enabled", f"-Dcuda={'enabled' if HAS_CUDA else 'disabled'}"


def attempt(*words, env=None, **options):
    """Runs a program, with both of its streams in `stdout`, and `env` added to the environment."""
    return subprocess.run(
        [str(word) for word in words],
        env={**os.environ, "OMP_WAIT_POLICY": "passive", **(env or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )


def succeed(*words, **options):
    result = attempt(*words, **options)
    assert result.returncode == 0, result.stdout
    return result.stdout


def git(folder, *words):
    identity = "-c", "user.name=Test", "-c", "user.email=test@example.invalid"
    return succeed("git", *identity, *words, cwd=folder)


def clone_working_tree(target):
    """A repository of the files as they stand, whether committed or not."""
    names = git(REPOSITORY, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    for name in names.split("\0"):
        if (REPOSITORY / name).is_file():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPOSITORY / name, target / name)
    git(target, "init")
    git(target, "add", ".")
    git(target, "commit", "-m", "Copy the working tree")
    return target


def without_packages(folder, *names):
    """An environment in which pkg-config finds all that it did, but for those named."""
    folder.mkdir()
    for place in succeed("pkg-config", "--variable=pc_path", "pkg-config").strip().split(":"):
        for file in Path(place).glob("*.pc"):
            if file.exists() and not file.stem.startswith(names):
                shutil.copy(file, folder)
    return {"PKG_CONFIG_LIBDIR": str(folder), "PKG_CONFIG_PATH": "", "CMAKE": "false"}


def loaded_libraries(program, **options):
    """The path of each library by its name, as the loader finds them."""
    found = re.findall(r"(\S+) => (.+?)(?: \(0x.*)?$", succeed("ldd", program, **options), re.M)
    return {name: Path(path).resolve() for name, path in found}


def assert_mends(ckpt, folder):
    shutil.copy(catalog.FILES / "mmengine_two_adams-1.12.0.pth", folder / "iter_4.pth")
    check = ckpt, "check", "iter_4.pth", "--for", "mmengine,torch-1.12.0"
    before = attempt(*check, cwd=folder)
    assert before.returncode == 1 and "step-device" in before.stdout
    succeed(ckpt, "migrate", "iter_4.pth", "--steps-to-cpu", cwd=folder)
    succeed(*check, cwd=folder)


def training_command(ckpt, folder, out):
    """Trains the tiny run of the trainer's tests in `folder / out`."""
    tiny_run.write_data(folder)
    (folder / "tiny.json").write_text(json.dumps(tiny_run.config()))
    return ckpt, "train", folder / "tiny.json", "--out", folder / out


def assert_trains(ckpt, folder):
    succeed(*training_command(ckpt, folder, "whole"), cwd=folder)
    succeed(*training_command(ckpt, folder, "broken"), "--stop-at", 7, cwd=folder)
    succeed(*training_command(ckpt, folder, "broken"), "--resume", cwd=folder)
    succeed(ckpt, "diff", "whole/step_30.pth", "broken/step_30.pth", cwd=folder)
    assert "accuracy" in succeed(ckpt, "eval", "whole", cwd=folder)


def assert_trains_on_two_ranks(ckpt, folder):
    command = training_command(ckpt, folder, "ranks")
    succeed(*mpirun("-n", 2, *command), cwd=folder)
    succeed(ckpt, "check", "--strict", folder / "ranks/step_30.pth")


def assert_loads_cuda_plugin(ckpt, folder):
    if not HAS_CUDA:
        pytest.skip("there is no CUDA Toolkit")
    command = training_command(ckpt, folder, "cuda")
    result = attempt(*command, "--device", "cuda", cwd=folder, env={"CUDA_VISIBLE_DEVICES": ""})
    assert result.returncode == 2
    assert re.fullmatch(r".*cannot start: no (NVIDIA driver|GPU is visible).*\n", result.stdout)


def assert_seeks_libraries_in_fixed_folders(prefix):
    """The loader would take a relative or empty entry from the working folder."""
    binaries = [
        *prefix.glob("bin/ckpt*"),
        *prefix.glob("lib*/*ckpt*.so"),
        *prefix.glob("lib*/ckpt/*"),
    ]
    assert len(binaries) > 2
    for binary in binaries:
        listing = succeed("readelf", "--dynamic", binary)
        for folders in re.findall(r"PATH\).*\[(.+)\]", listing):
            for folder in folders.split(":"):
                is_lasting = (
                    folder.startswith("/") and prefix.parents[1] not in Path(folder).parents
                )
                assert is_lasting or folder.startswith("$ORIGIN"), (binary, folder)


def assert_lacks_trainer(ckpt):
    result = attempt(ckpt, "train", "config.json")
    assert result.returncode == 2 and result.stdout.count("\n") == 1
    assert TRAINER_PACKAGES in result.stdout and "-Dtrainer=true" in result.stdout
    assert "--predictions" in succeed(ckpt, "eval", "--help")
