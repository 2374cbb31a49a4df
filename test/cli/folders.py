"""The folder fixtures, and ways to spoil them that do not rely on ckpt."""

import contextlib
import json
import pickle
import shutil
import sys
import types
from unittest import mock

from fixtures import catalog

FOLDERS = catalog.FILES.with_name("folders")
NAMES = sorted(path.name for path in FOLDERS.iterdir() if path.is_dir())
INDEX = "model.safetensors.index.json"


def listing(name):
    """The tensors that the framework read back. ZeRO's `moments` come from its live engine."""
    return catalog.listing(name, FOLDERS)


def copy_folder(name, parent, new_name=None):
    return shutil.copytree(FOLDERS / name, parent / (new_name or name))


def one(folder, pattern):
    (path,) = folder.rglob(pattern)
    return path


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])


@contextlib.contextmanager
def editing_json(path):
    content = json.loads(path.read_text())
    yield content
    path.write_text(json.dumps(content))


class Recorded:
    """Stands for an object of any class, and is pickled as it came."""

    def __new__(cls, *args):
        self = super().__new__(cls)
        self.args, self.state = args, None
        return self

    def __setstate__(self, state):
        self.state = state

    def __reduce__(self):
        return type(self), self.args, self.state


@contextlib.contextmanager
def editing_metadata(folder):
    """Gives the attributes of a distributed checkpoint's Metadata, without PyTorch."""
    modules = {}

    class Unpickler(pickle.Unpickler):
        def find_class(self, module, name):
            home = modules.setdefault(module, types.ModuleType(module))
            return vars(home).setdefault(name, type(name, (Recorded,), {"__module__": module}))

    with open(folder / ".metadata", "rb") as file:
        metadata = Unpickler(file).load()
    yield metadata.state
    with mock.patch.dict(sys.modules, modules):
        (folder / ".metadata").write_bytes(pickle.dumps(metadata))
