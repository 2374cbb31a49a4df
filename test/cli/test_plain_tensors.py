"""Tensors that share a recipe keep whatever their pickle does with the parts of their call.

Python's unpickler reads both the input and its rewrite."""

import collections
import io
import itertools
import pickle
import struct

import pytest

from checking import check, rules
from fixtures.spelling import DATA, call, integer, name, saved, sizes, storage, text, weights
from handmade import Tensor, load, save
from support import assert_refused, records

REBUILD = name("torch._utils", "_rebuild_tensor_v2")
HOOKS = name("collections", "OrderedDict") + b")R"
MEMOIZE = b"\x94"
PUTS = {
    "short": (lambda index: b"q" + bytes([index])),
    "long": (lambda index: b"r" + struct.pack("<I", index)),
}


class Call:
    def __init__(self, function, arguments):
        self.function, self.arguments, self.state = function, arguments, None

    def __setstate__(self, state):
        self.state = state


class Recorder(pickle.Unpickler):
    def find_class(self, module, attribute):
        if attribute.startswith("_rebuild"):
            return lambda *arguments: Call(attribute, arguments)
        return collections.OrderedDict if attribute == "OrderedDict" else attribute

    def persistent_load(self, identifier):
        return identifier


def outline(value, seen):
    """Plain data, in which a second reference to a dict or a call is the number of the first."""
    if isinstance(value, tuple | list):
        return [outline(item, seen) for item in value]
    if not isinstance(value, dict | Call):
        return value
    if id(value) in seen:
        return "the same as", seen[id(value)]
    seen[id(value)] = len(seen)
    parts = vars(value) if isinstance(value, Call) else value
    return type(value).__name__, outline(list(parts.items()), seen)


def recorded(path):
    return Recorder(io.BytesIO(records(path)["data.pkl"])).load()


def plain(of=None, hooks=b"", arguments=b"", length=2, offset=0, gradient=b"\x89"):
    """`hooks` and `arguments` are the opcodes that follow those."""
    view = (of or storage()) + integer(offset) + sizes([length]) + sizes([1]) + gradient
    return REBUILD + b"(" + view + HOOKS + hooks + b"t" + arguments + b"R"


def listed(*items):
    return b"](" + b"".join(items) + b"e"


def parameter_with_state(inner):
    state = b"}" + text("tag") + integer(7) + b"s"
    return call(name("torch._utils", "_rebuild_parameter_with_state"), inner, b"\x88", HOOKS, state)


def pickles(put):
    add_hook = b"h\1" + integer(0) + text("hook") + b"s"
    return {
        "nothing is fetched": listed(plain(hooks=put(1), arguments=put(2)), plain()),
        "the hooks are fetched": listed(plain(hooks=put(1)), plain(), b"h\1", b"h\1"),
        "the hooks are filled": listed(plain(), plain(hooks=put(1)), add_hook, plain()),
        "the arguments are fetched": listed(plain(hooks=put(1), arguments=put(2)), b"h\2", b"h\1"),
        "the arguments are used again": listed(plain(arguments=put(2)), REBUILD + b"h\2R"),
        "a slot is overwritten": listed(plain(hooks=put(1)), b"}" + put(1), b"h\1"),
        "it is given state": listed(plain(), plain() + b"}" + text("a") + b"K\1sb", plain()),
        "it is fetched": listed(plain() + put(1), b"h\1", plain()),
        "its storage is fetched": listed(plain(storage() + put(1), length=1), b"h\1"),
        "its storage is duplicated": listed(plain(storage() + b"2" + put(1) + b"0"), b"h\1"),
        "its storage comes before": listed(storage(), plain(length=1, offset=1)),
        "its storage comes after": listed(plain(length=1, offset=1), storage(), plain()),
        "it requires a gradient": listed(plain(), plain(gradient=b"\x88")),
        "it is wrapped": listed(plain(), parameter_with_state(plain(hooks=put(1))), b"h\1"),
    }


@pytest.mark.parametrize(("case", "put"), itertools.product(pickles(PUTS["long"]), PUTS))
def test_a_rewrite_makes_the_same_calls(ckpt, tmp_path, case, put):
    source, out = tmp_path / "in.pt", tmp_path / "out.pt"
    source.write_bytes(saved(weights(pickles(PUTS[put])[case])))
    ckpt.succeed("redevice", source, "--to", "cpu", "-o", out)
    assert outline(recorded(out), {}) == outline(recorded(source), {})
    assert records(out)["data/0"] == DATA


def test_protocol_4_memoises_in_order(ckpt, tmp_path):
    source, out = tmp_path / "in.pt", tmp_path / "out.pt"
    tensors = plain(hooks=MEMOIZE, arguments=MEMOIZE), plain(hooks=MEMOIZE) + MEMOIZE
    content = weights(listed(*tensors, b"h\3h\2h\1h\0"))[2:]
    # The frame ends inside the call of the first tensor, or with the pickle.
    for size in (*range(content.index(MEMOIZE) - 1, content.index(MEMOIZE) + 5), len(content)):
        framed = b"\x80\4\x95" + struct.pack("<Q", size) + content
        source.write_bytes(saved(framed))
        ckpt.succeed("redevice", source, "--to", "cpu", "-o", out, "--force")
        assert outline(recorded(out), {}) == outline(recorded(source), {})


def test_an_opcode_inside_the_call_is_one_that_weights_only_refuses(ckpt, tmp_path):
    found = []
    for hooks in (b"q\0", MEMOIZE):
        (tmp_path / "in.pt").write_bytes(saved(weights(plain(hooks=hooks))))
        found.append(
            "pickle-protocol" in rules(check(ckpt, tmp_path / "in.pt", "--for", "torch-2.13"))
        )
    assert found == [False, True]


def test_a_cast_reaches_the_tensor_inside_a_parameter(ckpt, tmp_path):
    source, out = tmp_path / "in.pt", tmp_path / "out.pt"
    source.write_bytes(saved(weights(parameter_with_state(plain(length=1, offset=1)))))
    ckpt.succeed("convert", source, out, "--dtype", "float16")
    parameter = recorded(out)["w"]
    (_, kind, key, *_), offset, shape, *_ = parameter.arguments[0].arguments
    assert (kind, offset, shape, parameter.arguments[3]) == ("HalfStorage", 0, (1,), {"tag": 7})
    assert records(out)[f"data/{key}"] == struct.pack("<e", 2)


def test_a_view_outside_its_storage_is_refused(ckpt, tmp_path):
    (tmp_path / "in.pt").write_bytes(saved(weights(plain(offset=1))))
    assert_refused(ckpt("inspect", tmp_path / "in.pt"), "reaches outside its storage")


def test_a_rewrite_of_a_rewrite_is_the_same_file(ckpt, tmp_path):
    """The pickle is many times the size of the reader's buffer, which so ends inside calls."""
    tensors = {f"layer{i}.weight": Tensor([i, 1]) for i in range(5000)}
    paths = [save(tmp_path / "0.pt", tensors), tmp_path / "1.pt", tmp_path / "2.pt"]
    for source, out in itertools.pairwise(paths):
        ckpt.succeed("redevice", source, "--to", "cpu", "-o", out)
    assert load(paths[1]) == tensors
    assert paths[1].read_bytes() == paths[2].read_bytes()
