"""Has ckpt convert JAX's arrays as pickle and NumPy save them."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from flax import serialization


def convert(source, out):
    return subprocess.run([sys.argv[1], "convert", source, out], capture_output=True, text=True)


numbers = jnp.arange(6.0).reshape(2, 3) / 7
arrays = {
    "jax": numbers,
    "jax bfloat16": numbers.astype(jnp.bfloat16),
    "numpy bfloat16": np.asarray(numbers.astype(jnp.bfloat16)).T,
    "numpy float8": np.asarray(numbers.astype(jnp.float8_e4m3fn)),
}
results = {}
for protocol in (2, 4, 5):
    Path("in.pkl").write_bytes(pickle.dumps(arrays, protocol))
    convert("in.pkl", f"{protocol}.msgpack").check_returncode()
    found = serialization.msgpack_restore(Path(f"{protocol}.msgpack").read_bytes())
    for name, array in arrays.items():
        results[f"{name}, protocol {protocol}"] = (
            name in found
            and found[name].dtype == array.dtype
            and bool((found[name] == array).all())
        )

# NumPy forgets the type, so the array can be neither converted nor left out in passing.
np.savez("in.npz", kernel=arrays["numpy bfloat16"], bias=np.ones(2))
refusal = convert("in.npz", "out.safetensors")
results["bytes are refused"] = refusal.returncode == 2 and "kernel" in refusal.stderr
print(json.dumps(results))
