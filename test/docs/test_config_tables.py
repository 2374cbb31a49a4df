"""The manual's config keys, defaults and ops are the trainer's.

The trainer lists the valid keys when it refuses one, and saves its config with the defaults in it.
"""

import json
import pickle
import re
import zipfile

import pytest

import manual
import samples

ROOT = manual.ROOT
WITHOUT_EFFECT = {"foreach", "fused", "capturable", "differentiable"}
TENSORS = ("parameter", "buffer", "constant")  # layers that are not in the table of ops
# The least that turns every section on.
CONFIG = {
    "model": {
        "layers": [
            {"op": "mean", "inputs": ["image"], "dim": [2, 3]},
            {"op": "linear", "in_features": 3, "out_features": 2},
            {"op": "mse_loss", "target": 0},
        ]
    },
    "data": {"folder": "pets/val", "batch_size": 2, "augment": {"crop": 4}},
    "validation": {"folder": "pets/val"},
    "optimizer": {"type": "SGD"},
    "schedule": {"type": "LinearLR"},
    **{hook: {} for hook in ("ema", "scaler", "early_stopping", "tensorboard")},
    "steps": 2,
}
NEEDED = {
    "StepLR": {"step_size": 1},
    "MultiStepLR": {"milestones": [1]},
    "ExponentialLR": {"gamma": 1},
}


class Trainer:
    def __init__(self, ckpt, folder):
        self.ckpt, self.folder, self.runs = ckpt, samples.make(folder), 0
        (folder / "config.json").write_text(json.dumps(CONFIG))

    def run(self, settings):
        self.runs += 1
        flags = [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]
        return self.ckpt("train", "config.json", "--out", self.runs, *flags, cwd=self.folder)

    def offers(self, key, settings=None):
        """The valid names that it lists when `key`, or its value, is unknown."""
        complaint = self.run({**(settings or {}), key: "?"}).stderr
        listed = re.search(r"use one of: (.*)", complaint)
        assert listed or "takes no" in complaint, complaint
        return set(listed[1].split(", ")) if listed else set()

    def saved_config(self, settings):
        result = self.run(settings)
        assert result.returncode == 0, result.stderr

        class Reader(pickle.Unpickler):
            def find_class(self, module, name):
                return super().find_class(module, name) if module == "collections" else ignore

            def persistent_load(self, _):
                return None

        with zipfile.ZipFile(self.folder / f"{self.runs}/step_2.pth") as archive:
            (record,) = [name for name in archive.namelist() if name.endswith("/data.pkl")]
            return Reader(archive.open(record)).load()["config"]


def ignore(*_):
    return None


@pytest.fixture(scope="module")
def trainer(ckpt, tmp_path_factory):
    return Trainer(ckpt, tmp_path_factory.mktemp("config"))


def named(page, *header):
    """Each name of the tables' first column, with the rest of its row."""
    return {name: row[1:] for row in manual.rows(page, *header) for name in manual.code(row[0])}


def literal(text):
    """A default that is a value, else None."""
    if re.fullmatch(r"\d+/\d+", text):
        return int(text.split("/")[0]) / int(text.split("/")[1])
    try:
        return json.loads(text.replace("`", '"'))
    except ValueError:
        return None


def settings_in(cell):
    """The keys of a list such as "`lr` (0.01), `gamma`", with their defaults."""
    return {key: literal(default) for key, default in re.findall(r"`(\w+)`(?: \(([^)]*)\))?", cell)}


def wrong_defaults(documented, saved):
    stated = {key: value for key, value in documented.items() if value is not None and key in saved}
    return {key: saved[key] for key, value in stated.items() if saved[key] != value}


def keys_under(prefix):
    keys = [key for key in named("config.md", "Key", "Default") if key.startswith(prefix)]
    return {key[len(prefix) :].split(".")[0] for key in keys}


def flattened(config, prefix=""):
    flat = {}
    for key, value in config.items():
        flat.update(
            flattened(value, f"{prefix}{key}.")
            if isinstance(value, dict)
            else {prefix + key: value}
        )
    return flat


def test_the_keys_of_each_section(trainer):
    sections = {key[: key.rfind(".") + 1] for key in named("config.md", "Key", "Default")}
    sources = set(named("config.md", "Source"))
    for prefix in sections - {"optimizer.", "schedule.", "data.shape.", "data.normalize."}:
        documented = keys_under(prefix) | (sources if prefix in ("data.", "validation.") else set())
        assert trainer.offers(f"{prefix}no_such_key") == documented, prefix


def test_the_defaults(trainer):
    documented = {key: literal(row[0]) for key, row in named("config.md", "Key", "Default").items()}
    saved = flattened(trainer.saved_config({}))
    assert len(documented.keys() & saved.keys()) > 20
    assert wrong_defaults(documented, saved) == {}


@pytest.mark.parametrize("kind", ["optimizer", "schedule"])
def test_the_types_with_their_keys_and_defaults(trainer, kind):
    types = named("config.md", kind.title(), "Keys")
    assert trainer.offers(f"{kind}.type") == set(types)
    for name, (cell,) in types.items():
        settings, documented = {kind: {"type": name, **NEEDED.get(name, {})}}, settings_in(cell)
        offered = trainer.offers(f"{kind}.no_such_key", settings) - WITHOUT_EFFECT
        assert offered == keys_under(f"{kind}.") | set(documented), name
        assert wrong_defaults(documented, trainer.saved_config(settings)[kind]) == {}, name


def test_the_metrics_and_synthetic_data(trainer):
    metrics = trainer.offers("validation.metrics.0.type", {"validation.metrics": [{}]})
    assert metrics == set(named("config.md", "Metric"))
    types = named("config.md", "Synthetic type")
    assert trainer.offers("data.synthetic.type", {"data.folder": None}) == set(types)
    for name, (cell, _) in types.items():
        settings = {"data": {"synthetic": {"type": name}, "batch_size": 1}}
        offered = trainer.offers("data.synthetic.no_such_key", settings)
        assert offered == {"type", "count", "seed", *settings_in(cell)}, name


def test_the_keys_of_models(trainer):
    assert trainer.offers("model.no_such_key") == set(named("models.md", "Model key"))
    archive = {"model": {"file": str(samples.FIXTURES / "exported/plain.pt2")}}
    assert trainer.offers("model.no_such_key", archive) == set(named("import.md", "Archive key"))


def test_the_ops_and_their_settings(trainer):
    table = re.findall(r"^    X\((\w+)\)", (ROOT / "trainer/ops/table.h").read_text(), re.M)
    ops = {name: row[-1] for name, row in named("models.md", "Op").items()}
    assert set(ops) == {*table, *TENSORS}
    ops["conv_transpose2d"] += " " + ops["conv2d"]
    common = {"op", "reduction", *named("models.md", "Layer key")}
    offered = {
        op: trainer.offers("model.layers.0.no_such_key", {"model.layers.0": {"op": op}})
        for op in ops
    }
    for op, cell in ops.items():
        in_the_row = {key for other in ops if ops[other] == cell for key in offered[other]}
        assert offered[op] - common - set(manual.code(cell)) == set(), op
        assert set(re.findall(r"`(\w+)` \(", cell)) - in_the_row == set(), op


CHANNELS = {"in_channels": 3, "out_channels": 3, "kernel_size": 1}
# What an op that has defaults needs besides, on images of 3x4x4.
REQUIRED = {
    "linear": {"in_features": 4, "out_features": 4},
    "attention": {"inputs": ["x"] * 3},
    "cross_entropy": {"inputs": ["x"] * 2},
    "index_put": {"inputs": ["x", "x", "rows"]},
    "batch_norm": {"num_features": 3},
    "group_norm": {"num_groups": 1, "num_channels": 3},
    "interpolate": {"size": 2},
    "pad": {"pad": [1, 1]},
    "pow": {"exponent": 2},
    "clamp": {"min": 0},
    "select": {"dim": 1, "index": 0},
    **dict.fromkeys(("conv2d", "conv_transpose2d"), CHANNELS),
    **{op: {"normalized_shape": 4} for op in ("layer_norm", "rms_norm")},
    **{op: {"kernel_size": 1} for op in ("max_pool2d", "avg_pool2d")},
    **{op: {"target": 0} for op in ("smooth_l1_loss", "binary_cross_entropy_with_logits")},
    **{op: {"dim": 1} for op in ("cumsum", "argmax", "argmin")},
}


def test_the_defaults_of_ops(trainer):
    before = [
        {"op": "arange", "name": "rows", "inputs": ["image"], "dim": 0},
        {"op": "parameter", "name": "weight", "shape": [1]},
        {"op": "mul", "name": "x", "inputs": ["image", "weight"]},
    ]
    compared = 0
    for op, row in named("models.md", "Op").items():
        stated = re.findall(r"`(\w+)` \(([^),;]*)", row[-1])
        documented = {key: literal(text) for key, text in stated if literal(text) is not None}
        if documented and op not in TENSORS:
            layer = {"op": op, "frozen": True, **REQUIRED.get(op, {})}
            layers = [*before, layer, {"op": "mean", "inputs": ["x"]}]
            saved = trainer.saved_config({"model.layers": layers})["model"]["layers"][-2]
            filled_in = {key: value for key, value in saved.items() if key not in layer}
            assert wrong_defaults(documented, filled_in) == {}, op
            compared += len(documented.keys() & filled_in.keys())
    assert compared > 50


def test_the_aten_ops():
    sources = "".join(path.read_text() for path in (ROOT / "trainer/aten").glob("*.c"))
    tables = "".join(re.findall(r"^const aten_op \w+\[\] = \{$(.*?)^\};", sources, re.M | re.S))
    translated = re.findall(r'(?<!\))\{"(\w+)", \w', tables)
    assert len(translated) == len(set(translated)), "an op has two translators"
    documented = [op for row in manual.rows("import.md", "Family") for op in manual.code(row[1])]
    assert sorted(documented) == sorted(translated)
