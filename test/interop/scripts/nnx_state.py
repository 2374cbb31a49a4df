"""Saves an NNX model beside its optimizer, and has ckpt take its weights and cast it."""

import json
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import optax
from flax import nnx, serialization


def converted(*flags):
    command = [sys.argv[1], "convert", "state.msgpack", "out.msgpack", "--force", *flags]
    subprocess.run(command, check=True)
    return serialization.msgpack_restore(Path("out.msgpack").read_bytes())


def same(a, b):
    return serialization.msgpack_serialize(a) == serialization.msgpack_serialize(b)


model = nnx.Linear(2, 3, rngs=nnx.Rngs(0))
optimizer = nnx.Optimizer(model, optax.adam(1e-3), wrt=nnx.Param)
optimizer.update(model, nnx.grad(lambda m: m(jnp.ones(2)).sum())(model))
parts = {"model": model, "optimizer": optimizer}
saved = serialization.to_bytes({k: nnx.to_pure_dict(nnx.state(v)) for k, v in parts.items()})
Path("state.msgpack").write_bytes(saved)
state, cast = serialization.msgpack_restore(saved), converted("--dtype", "bfloat16")
rounded = jax.tree.map(lambda array: array.astype(jnp.bfloat16), state["model"])
results = {
    "only the weights": same(converted("--only", "weights"), state["model"]),
    "weights are cast": same(cast["model"], rounded),
    "moments are not": same(cast["optimizer"], state["optimizer"]),
}
print(json.dumps(results))
