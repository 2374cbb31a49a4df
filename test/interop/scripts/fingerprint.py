"""Flattens a loaded checkpoint into lines that are equal only if the checkpoints are.

The lines hold each value with its type, each tensor's layout and bytes, each object's state, and
which places share a container, a tensor or a storage.
"""

import hashlib
import struct
import types

import numpy
import torch

from torch_compat import is_nested, raw_storage, sparse_parts, storage_addresses, storage_bytes

NAMED = (type, types.FunctionType, types.BuiltinFunctionType)
PRINTED = (type(None), bool, int, complex, str, bytes, torch.dtype, torch.layout, torch.qscheme)


def type_name(kind):
    return f"{kind.__module__}.{kind.__qualname__}"


def is_storage(value):
    return torch.is_storage(value) or type(value).__name__.endswith("Storage")


def place_in_memory(tensor, storages):
    """The tensor's storage and offset. `storages` collects the storages met so far.

    The oldest formats can make one storage a part of another, which ZIP cannot. Such a part
    counts as the whole storage with a larger offset: the same memory, shared in the same way.
    """
    own = storage_addresses(tensor)
    for addresses, storage in storages.items():
        if own.start in addresses and own != addresses:
            shift = (own.start - addresses.start) // tensor.element_size()
            return {"storage": storage, "offset": tensor.storage_offset() + shift}
    storages[own] = raw_storage(tensor)
    return {"storage": storages[own], "offset": tensor.storage_offset()}


def tensor_parts(tensor, storages):
    parts = {
        "dtype": tensor.dtype,
        "layout": tensor.layout,
        "device": str(tensor.device),
        "requires_grad": tensor.requires_grad,
        "attributes": vars(tensor) or None,
    }
    if is_nested(tensor):
        return {**parts, "pieces": list(tensor.unbind())}
    parts["shape"] = tuple(tensor.shape)
    if tensor.layout == torch.sparse_coo:
        parts["coalesced"] = tensor.is_coalesced()
    if tensor.layout != torch.strided:
        return {**parts, "pieces": sparse_parts(tensor)}
    parts["stride"] = tensor.stride()
    if hasattr(tensor, "is_neg"):
        parts.update(conj=tensor.is_conj(), neg=tensor.is_neg())
    if tensor.is_quantized and tensor.qscheme() == torch.per_tensor_affine:
        parts["quantizer"] = (tensor.q_scale(), tensor.q_zero_point())
    elif tensor.is_quantized:
        scales, zero_points = tensor.q_per_channel_scales(), tensor.q_per_channel_zero_points()
        parts["quantizer"] = (scales.tolist(), zero_points.tolist(), tensor.q_per_channel_axis())
    if not tensor.is_meta:
        parts.update(place_in_memory(tensor, storages))
    return parts


def parts_of(value, storages):
    """A dict of the values from which `value` is made."""
    if isinstance(value, torch.Tensor):
        return tensor_parts(value, storages)
    if is_storage(value):
        return {"sha256": hashlib.sha256(storage_bytes(value)).hexdigest()}
    if type(value) in (list, tuple):
        return dict(enumerate(value))
    if type(value) in (set, frozenset):
        return dict(enumerate(sorted(value, key=fingerprint)))
    if type(value) is dict:
        parts = {}
        for index, (key, item) in enumerate(value.items()):
            label = f"{index}:{key if isinstance(key, str) else ''}"
            parts.update({f"{label}(key)": key, label: item})
        return parts
    if isinstance(value, torch.ScriptObject):
        return {"state": value.__getstate__()}
    recipe = value.__reduce_ex__(2)
    if isinstance(recipe, str):
        return {"global": recipe}
    parts = dict(zip(("call", "args", "state", "items", "entries"), recipe))
    return {**parts, **{name: list(parts.get(name) or ()) for name in ("items", "entries")}}


def identity(value):
    """None where sharing cannot be observed by changing the value."""
    if is_storage(value):
        return "storage", raw_storage(value)._cdata
    immutable = isinstance(value, (tuple, frozenset, numpy.generic, numpy.dtype, torch.device))
    return None if immutable else id(value)


def fingerprint(root):
    lines = []
    storages = {}
    first_seen = {}  # holds each value too, so that its id is not used again

    def visit(value, path):
        key = identity(value)
        if type(value) is float:
            lines.append(f"{path} = {value!r} ({struct.pack('>d', value).hex()})")
        elif type(value) in PRINTED:
            lines.append(f"{path} = {value!a}")
        elif isinstance(value, NAMED):
            lines.append(f"{path} names {type_name(value)}")
        elif key in first_seen:
            lines.append(f"{path} is {first_seen[key][0]}")
        else:
            if key is not None:
                first_seen[key] = path, value
            lines.append(f"{path}: {type_name(type(value))}")
            for name, part in parts_of(value, storages).items():
                visit(part, f"{path}/{name!a}".replace("'", ""))

    visit(root, "")
    return lines
