"""The hook on an installed ckpt, run by the real pre-commit on a user's staged files."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from fixtures import catalog, damage

REPOSITORY = Path(__file__).resolve().parents[2]


def git(folder, *args):
    identity = "-c", "user.name=Test", "-c", "user.email=test@example.invalid"
    subprocess.run(["git", *identity, *args], cwd=folder, check=True, capture_output=True)


@pytest.fixture
def project(tmp_path):
    git(tmp_path, "init", "project")
    return tmp_path / "project"


@pytest.fixture
def run_hook(ckpt, project, tmp_path):
    """The hook comes from a repository of its own, so that the tests need no clone of ours."""
    git(tmp_path, "init", "hooks")
    shutil.copy(REPOSITORY / ".pre-commit-hooks.yaml", tmp_path / "hooks")
    git(tmp_path / "hooks", "add", ".")
    git(tmp_path / "hooks", "commit", "-m", "Add the hook")
    environment = {
        **os.environ,
        "PATH": f"{ckpt.path.parent}{os.pathsep}{os.environ['PATH']}",
        "PRE_COMMIT_HOME": str(tmp_path / "cache"),
    }

    def run():
        git(project, "add", "--force", ".")
        command = ["pre-commit", "try-repo", tmp_path / "hooks", "ckpt-check-installed"]
        return subprocess.run(command, cwd=project, env=environment, capture_output=True, text=True)

    return run


def test_sound_files_and_staged_pointers_pass(project, run_hook):
    shutil.copy(catalog.find("layers_safetensors"), project)
    shutil.copy(catalog.find("complete_run"), project)
    (project / "large.pth").write_text(damage.LFS_POINTER)
    (project / "notes.txt").write_text("no checkpoint\n")
    result = run_hook()
    assert result.returncode == 0 and "Passed" in result.stdout, result.stdout + result.stderr


def test_errors_and_warnings_stop_the_commit(project, run_hook):
    for name in ("calls_os", "two_gpus", "ema_configured_but_absent"):
        shutil.copy(catalog.find(name), project)
    cut = damage.write_cut("layers_safetensors", 1000, project)
    result = run_hook()
    assert result.returncode == 1, result.stdout + result.stderr
    for word in ("getcwd", "device-tag", "ema-missing", cut.name):
        assert word in result.stdout


def test_a_warning_alone_fails_until_the_project_file_allows_it(project, run_hook):
    shutil.copy(catalog.find("timm"), project)
    assert run_hook().returncode == 1
    (project / ".ckpt.json").write_text('{"allow_globals": ["argparse.Namespace"]}')
    result = run_hook()
    assert result.returncode == 0 and "Passed" in result.stdout, result.stdout
