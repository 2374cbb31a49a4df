"""Has Flax and NumPy read what ckpt converts, and says which checks hold.

usage: converted_for_flax.py CKPT TORCH_FILE
"""

import json
import subprocess
import sys
from pathlib import Path

import jax
import numpy
from flax import serialization

import make_arrays


def convert(*words):
    subprocess.run([sys.argv[1], "convert", "--force", *words], check=True, capture_output=True)


def same_array(a, b):
    return a.dtype == b.dtype.newbyteorder("=") and a.shape == b.shape and (a == b).all()


def same_tree(a, b):
    leaves = zip(map(numpy.asarray, jax.tree.leaves(a)), map(numpy.asarray, jax.tree.leaves(b)))
    return jax.tree.structure(a) == jax.tree.structure(b) and all(same_array(*p) for p in leaves)


def train_state_survives_pytorch_format():
    state = make_arrays.trained_state()
    Path("state.msgpack").write_bytes(serialization.to_bytes(state))
    convert("state.msgpack", "state.pt")
    convert("state.pt", "back.msgpack")
    convert("state.msgpack", "half.msgpack", "--only", "weights", "--dtype", "bfloat16")
    variables = {"params": state.params, "batch_stats": state.batch_stats}
    half = jax.tree.map(lambda array: array.astype("bfloat16"), variables)
    return {
        "state": same_tree(
            serialization.from_bytes(state, Path("back.msgpack").read_bytes()), state
        ),
        "cast": same_tree(make_arrays.load(Path("half.msgpack")), half),
    }


def pytorch_state_is_in_flax_encoding(source):
    convert(source, "torch.msgpack")
    tree = make_arrays.load(Path("torch.msgpack"))
    found = {tuple(t["path"]): t["sha256"] for t in make_arrays.arrays_of_numbers(tree, [])}
    listing = json.loads(Path(source + ".expected.json").read_text())
    wanted = {tuple(map(str, t["path"])): t["sha256"] for t in listing["tensors"]}
    betas = serialization.from_state_dict((0, 0), tree["optimizer"]["param_groups"]["0"]["betas"])
    return wanted.items() <= found.items() and betas == (0.9, 0.999)


def numpy_files_survive():
    results = {}
    for name in ("deflated.npz", "not_numbers.npz", "big_endian_fortran.npy", "scalar.npy"):
        convert(make_arrays.ARRAYS / name, "between.pt")
        convert("between.pt", name)
        found, wanted = make_arrays.load(Path(name)), make_arrays.load(make_arrays.ARRAYS / name)
        results[name] = same_tree(found, wanted)
    return results


def an_array_over_a_gibibyte_is_chunked():
    array = numpy.lib.format.open_memmap("large.npy", "w+", "u2", (3, (1 << 29) // 3 + 5))
    array[0, 0], array[-1, -20:] = 7, range(20)
    array.flush()
    convert("large.npy", "large.msgpack")
    content = Path("large.msgpack").read_bytes()
    Path("large.msgpack").unlink()
    restored = serialization.msgpack_restore(content)
    return b"chunked" in content[:40] and numpy.array_equal(restored, array)


results = {
    **train_state_survives_pytorch_format(),
    **numpy_files_survive(),
    "pytorch": pytorch_state_is_in_flax_encoding(sys.argv[2]),
    "chunks": an_array_over_a_gibibyte_is_chunked(),
}
print(json.dumps({name: bool(holds) for name, holds in results.items()}))
