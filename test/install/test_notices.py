"""The notices of libraries that are not Debian's, whose own are checked in the wheel."""

import json
import runpy

from installing import REPOSITORY

write = runpy.run_path(str(REPOSITORY / "packaging/wheel/notices.py"))["write"]


def put(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def test_condas_come_from_its_cache_and_its_environment(tmp_path):
    library = put(tmp_path / "env/lib/libx.so.1")
    put(tmp_path / "cache/info/licenses/part/LICENSE", "cached")
    put(tmp_path / "env/share/licenses/x/EXCEPTION", "installed")
    record = {
        "files": ["lib/libx.so.1", "share/licenses/x/EXCEPTION"],
        "extracted_package_dir": str(tmp_path / "cache"),
    }
    put(tmp_path / "env/conda-meta/x-1.2-0.json", json.dumps(record))
    write(tmp_path / "out", {library.name: str(library)})
    assert (tmp_path / "out/libx.so.1/part/LICENSE").read_text() == "cached"
    assert (tmp_path / "out/libx.so.1/EXCEPTION").read_text() == "installed"
    assert "libx.so.1: x-1.2-0" in (tmp_path / "out/README").read_text()


def test_a_library_of_no_package_is_marked(tmp_path):
    write(tmp_path / "out", {"libx.so.1": str(put(tmp_path / "libx.so.1"))})
    assert "libx.so.1: NO NOTICE WAS FOUND" in (tmp_path / "out/README").read_text()
