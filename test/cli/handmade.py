"""Small PyTorch and safetensors files, written and read from their specifications alone."""

import collections
import io
import json
import math
import pickle
import struct
import zipfile
from dataclasses import dataclass, field

from support import records

# struct's code, PyTorch's storage class, and safetensors' name.
DTYPES = {
    "float32": ("f", "FloatStorage", "F32"),
    "float64": ("d", "DoubleStorage", "F64"),
    "float16": ("e", "HalfStorage", "F16"),
    "int64": ("q", "LongStorage", "I64"),
}


@dataclass
class Tensor:
    """Tensors that are given the same list share a storage."""

    values: list
    dtype: str = "float32"
    shape: tuple = None
    device: str = "cpu"
    strides: tuple = field(default=None, compare=False)

    def __post_init__(self):
        self.shape = (len(self.values),) if self.shape is None else self.shape
        row_major = (math.prod(self.shape[i + 1 :]) for i in range(len(self.shape)))
        self.strides = self.strides or tuple(row_major)

    def data(self):
        return struct.pack(f"<{len(self.values)}{DTYPES[self.dtype][0]}", *self.values)


def unpacked(data, dtype):
    return [number for (number,) in struct.iter_unpack(f"<{DTYPES[dtype][0]}", data)]


def scalar(number, dtype="float32", device="cpu"):
    return Tensor([number], dtype, (), device)


def state_dict(entries, modules):
    """As Module.state_dict() returns it, with a version for each module."""
    made = collections.OrderedDict(entries)
    made._metadata = {name: {"version": 1} for name in modules}
    return made


@dataclass
class Global:
    module: str
    name: str

    def __call__(self):
        """pickle insists that what a reduction calls can be called."""


@dataclass
class Parameter:
    data: Tensor

    def __reduce__(self):
        rebuild = Global("torch._utils", "_rebuild_parameter")
        return rebuild, (self.data, True, collections.OrderedDict())


@dataclass
class Module:
    """A pickled torch.nn.Module."""

    parameters: dict = field(default_factory=dict)
    children: dict = field(default_factory=dict)

    def __reduce__(self):
        state = {"_parameters": self.parameters, "_buffers": {}, "_modules": self.children}
        return Global("torch.nn.modules.module", "Module"), (), {"training": True, **state}


@dataclass
class Storage:
    tensor: Tensor


class Pickler(pickle._Pickler):
    def __init__(self, file):
        super().__init__(file, protocol=2)
        self.storages, self.globals = {}, {}

    def persistent_id(self, value):
        if not isinstance(value, Storage):
            return None
        tensor = value.tensor
        key, _ = self.storages.setdefault(id(tensor.values), (str(len(self.storages)), tensor))
        kind = Global("torch", DTYPES[tensor.dtype][1])
        return "storage", kind, key, tensor.device, len(tensor.values)

    def save(self, value, save_persistent_id=True):
        if isinstance(value, Global):
            first = self.globals.setdefault((value.module, value.name), value)
            if id(first) in self.memo:
                self.write(self.get(self.memo[id(first)][0]))
            else:
                self.write(f"c{value.module}\n{value.name}\n".encode())
                self.memoize(first)
        elif isinstance(value, Tensor):
            view = Storage(value), 0, value.shape, value.strides, False, collections.OrderedDict()
            self.save_reduce(Global("torch._utils", "_rebuild_tensor_v2"), view)
        else:
            super().save(value, save_persistent_id)


def save_safetensors(path, tensors, metadata):
    header, data = {"__metadata__": metadata or {"format": "pt"}}, b""
    for name, tensor in tensors.items():
        offsets = [len(data), len(data := data + tensor.data())]
        dtype = DTYPES[tensor.dtype][2]
        header[name] = {"dtype": dtype, "shape": tensor.shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def save(path, content, metadata=None):
    """Writes the format that the suffix names, and returns the path."""
    if path.suffix == ".safetensors":
        save_safetensors(path, content, metadata)
        return path
    pickler = Pickler(pickled := io.BytesIO())
    pickler.dump(content)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("archive/data.pkl", pickled.getvalue())
        for key, tensor in pickler.storages.values():
            archive.writestr(f"archive/data/{key}", tensor.data())
        archive.writestr("archive/version", "3\n")
    return path


class Unpickler(pickle.Unpickler):
    def __init__(self, path):
        self.records, self.storages = records(path), {}
        super().__init__(io.BytesIO(self.records["data.pkl"]))

    def find_class(self, module, name):
        def rebuild(storage, _offset, shape, strides, *_):
            return Tensor(storage.values, storage.dtype, shape, storage.device, strides)

        known = {names[1]: dtype for dtype, names in DTYPES.items()}
        return {**known, "OrderedDict": collections.OrderedDict, "_rebuild_tensor_v2": rebuild}[
            name
        ]

    def persistent_load(self, identifier):
        _, dtype, key, device, _ = identifier
        storage = Tensor(unpacked(self.records[f"data/{key}"], dtype), dtype, device=device)
        return self.storages.setdefault(key, storage)


def load(path):
    if path.suffix != ".safetensors":
        return Unpickler(path).load()
    content = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", content)[0]
    loaded = json.loads(content[8:start])
    for name in loaded.keys() - {"__metadata__"}:
        entry = loaded[name]
        dtype = next(dtype for dtype, names in DTYPES.items() if names[2] == entry["dtype"])
        data = content[start:][slice(*entry["data_offsets"])]
        loaded[name] = Tensor(unpacked(data, dtype), dtype, tuple(entry["shape"]))
    return loaded


def training_state(weights, lr=0.5, step=3, **more):
    """Weights beside an Adam and a StepLR."""
    state = {0: {"step": step, "exp_avg": Tensor([0.25, 0.5]), "exp_avg_sq": Tensor([1.0, 2.0])}}
    group = {"lr": lr, "initial_lr": 1.0, "betas": (0.9, 0.999), "amsgrad": False, "params": [0]}
    return {
        "model": weights,
        "optimizer": {"state": state, "param_groups": [group]},
        "scheduler": {"last_epoch": 3, "base_lrs": [1.0], "_last_lr": [lr], "gamma": 0.5},
        "epoch": 1,
        **more,
    }
