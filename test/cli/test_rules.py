"""`ckpt rules` lists the rules, and finds the one behind an error that a runtime printed."""

import json
import re

import pytest


def matches(ckpt, *words, **options):
    return json.loads(ckpt.succeed("rules", *words, "--json", **options))["rules"]


def test_the_list_has_each_rule_once_with_advice(ckpt):
    listed = matches(ckpt)
    lines = ckpt.succeed("rules").splitlines()
    assert [line.split()[0] for line in lines] == [rule["id"] for rule in listed]
    assert len({rule["id"] for rule in listed}) == len(listed)
    for rule in listed:
        assert re.fullmatch(r"[a-z]+(-[a-z]+)*", rule["id"]) and rule["summary"] and rule["advice"]
        assert matches(ckpt, rule["id"]) == [rule]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("step-device", "If capturable=False, state_steps should not be CUDA tensors."),
        ("capturable", "If capturable=True, params and state_steps must be CUDA tensors."),
        ("truncated", "failed reading zip archive: failed finding central directory"),
        ("truncated", "Error while deserializing header: MetadataIncompleteBuffer"),
        ("lfs-pointer", "_pickle.UnpicklingError: invalid load key, 'v'."),
        ("lfs-pointer", "Weights only load failed. In PyTorch 2.6, ... Unsupported operand 118"),
        (
            "pickle-protocol",
            "Weights only load failed. In PyTorch 2.6, ... Unsupported operand 149",
        ),
        ("weights-only", "Unsupported global: GLOBAL argparse.Namespace was not an allowed global"),
        ("device-tag", "RuntimeError: Attempting to deserialize object on a CUDA device but"),
        ("numpy-version", "ModuleNotFoundError: No module named 'numpy._core'"),
        ("unknown-global", "ModuleNotFoundError: No module named 'models'"),
        ("path-class", "NotImplementedError: cannot instantiate 'WindowsPath' on your system"),
        ("wrapper-prefix", 'Unexpected key(s) in state_dict: "module.0.weight"'),
        ("framework", "KeyError: 'pytorch-lightning_version'"),
        ("rng-state", "TypeError: RNG state must be a torch.ByteTensor"),
        ("mixed-devices", "Expected all tensors to be on the same device, but found at least two"),
    ],
)
def test_a_message_leads_first_to_its_rule(ckpt, rule, message):
    assert matches(ckpt, message)[0]["id"] == rule


def test_a_wrapped_traceback_can_be_piped_in(ckpt):
    traceback = (
        'File "adam.py", line 255\nAssertionError: state_steps should\n  not be CUDA tensors.'
    )
    assert matches(ckpt, "-", stdin=None, input=traceback)[0]["id"] == "step-device"


def test_an_unknown_message_is_exit_1(ckpt):
    result = ckpt("rules", "the printer is on fire")
    assert (result.returncode, result.stdout) == (1, "") and result.stderr
