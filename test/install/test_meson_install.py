"""`meson install`, as `./run install` calls it, judged once the source and the build are gone."""

import re
import shlex
import shutil

import pytest

import installing
from installing import REPOSITORY, attempt, succeed
from shells import Shell


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """It is also moved from where it was installed, with its pkg-config files left as they are."""
    folder = tmp_path_factory.mktemp("meson")
    source = installing.clone_working_tree(folder / "source")
    succeed("meson", "setup", "build", *installing.WITH_PLUGINS, cwd=source)
    succeed("source/run", "install", "first", cwd=folder, env={"CKPT_BUILD": "build"})
    shutil.rmtree(source)
    return (folder / "first").rename(folder / "moved")


def test_it_holds_these_files_and_the_public_headers(prefix):
    files = {str(path.relative_to(prefix)) for path in prefix.rglob("*") if not path.is_dir()}
    headers = {
        str(path.relative_to(REPOSITORY / part))
        for part in ("libckpt", "trainer")
        for path in (REPOSITORY / part / "include").rglob("*.h")
        if path.parent.name != "private"
    }
    cuda = {"lib/ckpt/ckpt-cuda.so"} if installing.HAS_CUDA else set()
    assert {name for name in files if ".so." not in name} == headers | cuda | {
        "bin/ckpt",
        "bin/ckpt-train",
        "lib/ckpt/ckpt-mpi.so",
        "lib/libckpt.a",
        "lib/libckpt.so",
        "lib/libckpt-train.so",
        "lib/pkgconfig/ckpt.pc",
        "lib/pkgconfig/ckpt-train.pc",
        "share/bash-completion/completions/ckpt",
        "share/man/man1/ckpt.1",
        "share/zsh/site-functions/_ckpt",
    }


def test_it_mends_and_trains_through_a_link(prefix, tmp_path):
    (tmp_path / "ckpt").symlink_to(prefix / "bin/ckpt")
    installing.assert_mends(tmp_path / "ckpt", tmp_path)
    installing.assert_trains(tmp_path / "ckpt", tmp_path)


def test_it_finds_its_plugins(prefix, tmp_path):
    installing.assert_seeks_libraries_in_fixed_folders(prefix)
    installing.assert_trains_on_two_ranks(prefix / "bin/ckpt", tmp_path)
    installing.assert_loads_cuda_plugin(prefix / "bin/ckpt", tmp_path)


def test_it_takes_no_part_from_the_working_folder_or_a_builds_layout(prefix, tmp_path):
    """The prefix may be a home folder, where gpu/ and trainer/ mean anything."""
    for folder in "bin", "gpu", "trainer":
        (tmp_path / folder).mkdir()
    for folder in tmp_path, tmp_path / "gpu", tmp_path / "trainer":
        for part in [prefix / "bin/ckpt-train", *prefix.glob("lib/ckpt/*")]:
            (folder / part.name).symlink_to(part)
    ckpt = shutil.copy(prefix / "bin/ckpt", tmp_path / "bin")
    command = installing.training_command(ckpt, tmp_path, "out")
    assert "trainer was left out" in attempt(*command, cwd=tmp_path, env={"PATH": "."}).stdout
    shutil.copy(prefix / "bin/ckpt-train", tmp_path / "bin")
    assert "this build lacks" in attempt(*command, "--device", "cuda", cwd=tmp_path).stdout
    ranks = {"PMI_SIZE": "2", "PMI_RANK": "0"}
    assert "this build has no MPI" in attempt(*command, cwd=tmp_path, env=ranks).stdout


def compile_example(prefix, name, package, folder, *flags):
    query = "pkg-config", f"--define-variable=prefix={prefix}", "--cflags", "--libs", *flags
    words = shlex.split(
        succeed(*query, package, env={"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")})
    )
    if "--static" in flags:
        words[words.index("-lckpt")] = "-l:libckpt.a"
    else:
        words.append(f"-Wl,-rpath,{prefix}/lib")
    strictly = "-Wall", "-Wextra", "-Wno-missing-field-initializers", "-Werror"
    succeed("cc", *strictly, REPOSITORY / f"examples/{name}.c", *words, "-lm", "-o", folder / name)
    return folder / name


@pytest.mark.parametrize("flags", [[], ["--static"]])
def test_a_program_builds_against_the_library(prefix, tmp_path, flags):
    program = compile_example(prefix, "resume", "ckpt", tmp_path, *flags)
    assert ("libckpt.so.0" in installing.loaded_libraries(program)) == (not flags)
    succeed(program, tmp_path / "line.pth")
    succeed(prefix / "bin/ckpt", "check", tmp_path / "line.pth")


def test_a_program_builds_against_the_trainer_and_finds_its_plugins(prefix, tmp_path):
    program = compile_example(prefix, "train", "ckpt-train", tmp_path)
    succeed(program, tmp_path / "run", 5)
    succeed(*installing.mpirun("-n", 2, program, tmp_path / "run", 10))
    assert "step_10" in succeed(prefix / "bin/ckpt", "latest", tmp_path / "run")


def test_the_library_finds_its_plugins_after_a_change_of_folder(prefix, tmp_path):
    program = compile_example(prefix, "train", "ckpt-train", tmp_path)
    move = "#include <unistd.h>\n__attribute__((constructor)) static void move(void) "
    (tmp_path / "move.c").write_text(move + '{ chdir("/"); }')
    succeed("cc", "-shared", "-fPIC", "move.c", "-o", "move.so", cwd=tmp_path)
    settings = "LD_LIBRARY_PATH=lib", f"LD_PRELOAD={tmp_path}/move.so"
    succeed(*installing.mpirun("-n", 2, "env", *settings, program, tmp_path / "run", 5), cwd=prefix)


@pytest.mark.parametrize("name", ["bash", "zsh"])
def test_the_shells_find_the_completions(prefix, tmp_path, name):
    before = {
        "bash": f"XDG_DATA_DIRS={prefix}/share; source /usr/share/bash-completion/bash_completion",
        "zsh": f"fpath+={prefix}/share/zsh/site-functions",
    }
    with Shell(name, tmp_path, before[name]) as shell:
        assert shell.complete("ckpt train --precision b") == "ckpt train --precision bf16 "


def test_configuring_names_every_missing_package_at_once(source, tmp_path):
    lacking = installing.without_packages(tmp_path / "pc", "libisal", "libcjson", "libjpeg")
    result = attempt("meson", "setup", tmp_path / "build", source, env=lacking)
    assert result.returncode != 0
    assert "apt-get install libcjson-dev libisal-dev libjpeg-dev\n" in result.stdout
    assert (
        "cJSON, ISA-L, libjpeg were not found" in result.stdout
        and "-Dtrainer=false" in result.stdout
    )


def test_without_a_compiler_configuring_names_all_the_packages_in_the_manual(source, tmp_path):
    result = attempt("meson", "setup", tmp_path / "build", source, env={"CC": "/absent/cc"})
    manual = (REPOSITORY / "docs/install.md").read_text()
    rows = re.findall(r"^\| (?:Compiling|The commands|The trainer) \|.*`(.+)` \|$", manual, re.M)
    assert result.returncode != 0 and f"apt-get install {' '.join(rows)}\n" in result.stdout


def test_configuring_names_a_missing_pkg_config(source, tmp_path):
    for name in "meson", "ninja", "cc", "as", "ld", "ar":
        (tmp_path / name).symlink_to(shutil.which(name))
    result = attempt("meson", "setup", tmp_path / "build", source, env={"PATH": str(tmp_path)})
    assert result.returncode != 0 and "apt-get install pkg-config " in result.stdout
