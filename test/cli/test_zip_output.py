"""The archives that ckpt writes, as Python's zipfile and pickletools see them."""

import pickletools
import zipfile

import pytest

from fixtures import catalog, spelling
from handmade import load
from support import assert_refused, data_offset, records


def rewrite(ckpt, name, out):
    ckpt.succeed("redevice", catalog.FILES / name, "--to", "cpu", "-o", out)
    return out


def assert_mappable(path):
    """mmap=True needs records that are stored and aligned."""
    content = path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        assert archive.testzip() is None
        names = archive.namelist()
        assert len(set(names)) == len(names)
        assert len({name.split("/")[0] for name in names}) == 1
        for record in archive.infolist():
            assert record.compress_type == zipfile.ZIP_STORED
            assert data_offset(content, record) % 64 == 0


@pytest.mark.parametrize("name", catalog.names("torch-zip", "torch-legacy", "torch-tar", "pickle"))
def test_output_is_an_aligned_archive_with_a_protocol_2_pickle(ckpt, tmp_path, name):
    out = rewrite(ckpt, name, tmp_path / "out.pt")

    assert_mappable(out)
    found = records(out)
    assert found["version"] == b"3\n"
    # It promises PyTorch's own layout, and misleads the loader in any other.
    assert ".format_version" not in found
    assert found["data.pkl"].startswith(b"\x80\x02")
    assert max(opcode.proto for opcode, _, _ in pickletools.genops(found["data.pkl"])) <= 2


@pytest.mark.parametrize("out", ["a.pt", "no_extension", ".hidden", "größe.pt", "x" * 250 + ".pt"])
def test_any_output_name_gives_a_sound_archive(ckpt, tmp_path, out):
    assert_mappable(rewrite(ckpt, "adamw-2.13.pt", tmp_path / out))


def storage_contents(path):
    return sorted(data for name, data in records(path).items() if name.startswith("data/"))


@pytest.mark.parametrize(
    "name", ["views-2.13.pt", "ema_in_optimizer-1.12.0.pt", "deflated-2.13.pt"]
)
def test_storages_keep_their_bytes_and_stay_shared(ckpt, tmp_path, name):
    out = rewrite(ckpt, name, tmp_path / "out.pt")
    assert storage_contents(out) == storage_contents(catalog.FILES / name)


@pytest.mark.parametrize("name", ["deflated-2.13.pt", "long_prefix-2.13.pt"])
def test_unknown_records_survive(ckpt, tmp_path, name):
    out = rewrite(ckpt, name, tmp_path / "out.pt")
    assert records(out)["notes/readme.txt"] == b"added by another tool\n"


@pytest.mark.parametrize("name", catalog.names("torchscript"))
def test_torchscript_keeps_its_code_and_extra_files(ckpt, tmp_path, name):
    before, after = records(catalog.FILES / name), records(rewrite(ckpt, name, tmp_path / "out.pt"))
    kept = {key: data for key, data in before.items() if key.startswith(("code/", "extra/"))}
    assert len(kept) >= 3 and kept.items() <= after.items()


@pytest.mark.parametrize("name", ["versIon", "Data/1", ".ckpt/Losses"])
def test_no_record_is_added_beside_its_twin_in_capitals(ckpt, tmp_path, name):
    """PyTorch finds records whatever their case, so it could take either."""
    source, out = tmp_path / "in.pt", tmp_path / "out.pt"
    twin = spelling.Record(f"a/{name}", b"3\n")
    source.write_bytes(spelling.archive([*spelling.records()[:2], twin]))
    assert_refused(ckpt("convert", source, out, "--dtype", "float16"), "differs only in case")
    assert not out.exists()


def test_output_is_reproducible_under_any_name(ckpt, tmp_path):
    first, second = (rewrite(ckpt, "objects-1.8.pt", tmp_path / name) for name in ("a.pt", "bb.pt"))
    assert first.read_bytes() == second.read_bytes()


@pytest.mark.parametrize(("put", "get"), [(b"q\7", b"h\7"), (b"r\7\1\0\0", b"j\7\1\0\0")])
def test_a_storages_id_may_be_recalled_as_an_id_and_as_a_value(ckpt, tmp_path, put, get):
    first = spelling.tensor(spelling.storage().removesuffix(b"Q") + put + b"Q")
    source, out = tmp_path / "in.pt", tmp_path / "out.pt"
    source.write_bytes(
        spelling.saved(b"\x80\x02(" + first + spelling.tensor(get + b"Q") + get + b"l.")
    )
    ckpt.succeed("redevice", source, "--to", "cpu", "-o", out)
    assert load(out) == load(source)
    assert load(out)[2] == ("storage", "float32", "0", "cpu", 2)
