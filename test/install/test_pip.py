"""The wheel, pip's ways to build it, and the pre-commit hook that rests on them."""

import json
import re
import shutil
import sys
import zipfile

import pytest

import installing
from fixtures import catalog
from installing import attempt, git, succeed

# From the manylinux standards, which list what a wheel may expect of any machine.
USUAL = re.compile(r"(ld-linux.*|lib(c|m|mvec|dl|rt|pthread|gcc_s|stdc\+\+|z))\.so\.\d")


def make_environment(folder):
    succeed(sys.executable, "-m", "venv", folder)
    return folder / "bin/pip", folder / "bin/ckpt"


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    pip, _ = make_environment(folder / "builder")
    succeed(pip, "wheel", "--wheel-dir", folder, ".", cwd=source)
    (made,) = folder.glob("*.whl")
    return made


def test_one_wheel_serves_every_python(wheel, source):
    version = re.search(r" version: '(.*)'", (source / "meson.build").read_text())[1]
    assert wheel.name.startswith(f"ckpt_toolkit-{version}-py3-none-linux_")
    with zipfile.ZipFile(wheel) as archive:
        assert not [
            name for name in archive.namelist() if re.search(r"\.[ah]$|/ckpt-\w+\.so", name)
        ]
        assert (
            "Requires-Dist"
            not in archive.read(f"{wheel.name.split('-py3')[0]}.dist-info/METADATA").decode()
        )


def test_each_library_in_the_wheel_has_its_notices(wheel, tmp_path):
    shutil.unpack_archive(wheel, tmp_path, "zip")
    (data,) = tmp_path.glob("*.data/data")
    notices = data / "share/licenses/ckpt-toolkit"
    libraries = {path.name for path in (data / "libexec/ckpt").iterdir()}
    assert {path.name for path in notices.iterdir()} == {"README", *libraries}
    for name in libraries:
        assert "copyright" in (notices / name / "copyright").read_text().lower()
    (apache,) = notices.glob("libdnnl.*/Apache-2.0")
    assert "TERMS AND CONDITIONS FOR USE" in apache.read_text()
    assert re.search(r"^libnettle\S+: libnettle\S+ \d", (notices / "README").read_text(), re.M)


def test_the_wheel_works_with_no_unusual_library_and_leaves_nothing(wheel, tmp_path):
    prefix = tmp_path / "an environment"
    pip, ckpt = make_environment(prefix)
    succeed(pip, "install", "--no-index", wheel)
    for program in ckpt, ckpt.with_name("ckpt-train"):
        libraries = installing.loaded_libraries(program, env={"LD_LIBRARY_PATH": "/usr/lib"})
        outside = [name for name, path in libraries.items() if prefix not in path.parents]
        assert "libc.so.6" in outside and all(USUAL.fullmatch(name) for name in outside), outside
    installing.assert_mends(ckpt, tmp_path)
    installing.assert_trains(ckpt, tmp_path)
    assert (prefix / "share/man/man1/ckpt.1").read_text() == succeed(ckpt, "--generate", "man")

    succeed(pip, "uninstall", "--yes", "ckpt-toolkit")
    assert [path for path in prefix.rglob("*") if "ckpt" in path.name] == []


def test_the_wheel_keeps_its_libraries_under_a_target_folder(wheel, tmp_path):
    succeed(wheel.parent / "builder/bin/pip", "install", "--no-index", "--target", tmp_path, wheel)
    libraries = installing.loaded_libraries(tmp_path / "bin/ckpt")
    assert all(USUAL.fullmatch(n) or tmp_path in path.parents for n, path in libraries.items())


def test_a_git_url_installs_and_takes_plugins_on_request(source, tmp_path):
    pip, ckpt = make_environment(tmp_path / "environment")
    succeed(pip, "install", "pip>=23.1")
    settings = [f"-Csetup-args={option}" for option in installing.WITH_PLUGINS]
    succeed(pip, "install", f"git+file://{source}", *settings, cwd=tmp_path)
    installing.assert_seeks_libraries_in_fixed_folders(tmp_path / "environment")
    installing.assert_trains_on_two_ranks(ckpt, tmp_path)
    installing.assert_loads_cuda_plugin(ckpt, tmp_path)


def test_without_its_libraries_the_trainer_is_left_out_until_the_advice_is_followed(
    source, tmp_path
):
    pip, ckpt = make_environment(tmp_path / "environment")
    lacking = installing.without_packages(tmp_path / "pc", "libjpeg")
    succeed(pip, "install", ".", cwd=source, env=lacking)
    installing.assert_mends(ckpt, tmp_path)
    installing.assert_lacks_trainer(ckpt)

    advice = re.search(r"by pip with (.*)", attempt(ckpt, "train", "config.json").stdout)[1]
    succeed(pip, "install", ".", *advice.split(), cwd=source)
    installing.assert_trains(ckpt, tmp_path)


def test_pip_shows_which_packages_are_missing(source, tmp_path):
    pip, _ = make_environment(tmp_path / "environment")
    lacking = installing.without_packages(tmp_path / "pc", "nettle", "libpng")
    result = attempt(pip, "install", ".", cwd=source, env=lacking)
    assert result.returncode != 0 and "apt-get install nettle-dev libpng-dev\n" in result.stdout


def assert_hook_guards(repository, folder, **environment):
    """No ckpt is on PATH, or if one is, the hook's own comes first."""
    project = folder / "project"
    git(folder, "init", project)
    (project / ".pre-commit-config.yaml").write_text(json.dumps({"repos": [repository]}))
    environment["PRE_COMMIT_HOME"] = str(folder / "cache")
    for name, status, word in ("complete_run", 0, "Passed"), ("calls_os", 1, "getcwd"):
        shutil.copy(catalog.find(name), project)
        git(project, "add", "--force", ".")
        result = attempt("pre-commit", "run", cwd=project, env=environment)
        assert result.returncode == status and word in result.stdout, result.stdout
    assert list((folder / "cache").glob("*/py_env*/bin/ckpt"))


def test_the_hook_builds_its_own_ckpt(source, tmp_path):
    revision = git(source, "rev-parse", "HEAD").strip()
    repository = {"repo": str(source), "rev": revision, "hooks": [{"id": "ckpt-check"}]}
    assert_hook_guards(repository, tmp_path)


def test_a_hook_on_the_wheel_needs_no_compiler(wheel, tmp_path):
    hook = {
        "id": "ckpt-check",
        "name": "ckpt check",
        "entry": "ckpt check --strict --ignore lfs-pointer",
        "language": "python",
        "additional_dependencies": [wheel.as_uri()],
        "files": r"\.(pt|pth|ckpt|safetensors)$",
    }
    assert_hook_guards({"repo": "local", "hooks": [hook]}, tmp_path, CC="false")
