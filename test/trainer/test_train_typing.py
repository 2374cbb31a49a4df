"""The trainer takes the other commands' spellings, and names the habit behind a bad config."""

import json
import shutil

import pytest


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("{'steps': 1}", "write text in double quotes"),
        ("{\"model\": 'a.pt2'}", "write text in double quotes"),
        ('{"data": {"shuffle": True}}', "write true, in lower case"),
        ('{"ema": None}', "write null for None"),
        ('{"optimizer": {"betas": (0.9, 0.99)}}', "write a list in square brackets"),
        ('{\n  // a comment\n  "steps": 1}', "remove the comment"),
        ('{"steps": 1 # short\n}', "remove the comment"),
        ('{"steps": 1,\n}\n', "remove the comma after the last item"),
        ('{"layers": [1, 2, ]}', "remove the comma after the last item"),
        ('```json\n{"steps": 1}\n```', "remove the Markdown fence"),
        (r'{"out": "runs\unet"}', "write a plain backslash as"),
        (r'{"out": "runs\gpt"}', "write a plain backslash as"),
        (r'{"out": "runs\u0000/a"}', "line 1, column 14; remove the \\u0000"),
        (r"{\"steps\": 1}", "remove the backslash before the quote"),
        ('{\n  // see C:\\users\n  "steps": 1}', "remove the comment"),
        ("out: runs\\unet\n", "give a JSON config"),
        ("steps: 1\nmodel: a.pt2\n", "give a JSON config"),
        ('{"steps": 1 "seed": 2}', "look for a missing or extra comma"),
        ("PK\x03\x04", "is an archive, where a JSON config belongs"),
    ],
)
def test_the_habit_behind_bad_json_is_named(train, text, advice):
    train.config.write_text(text)
    assert advice in train.refuse()


def test_a_number_in_quotes_is_pointed_out(train):
    assert "without quotes" in train.refuse("--set", 'optimizer.lr="0.1"')


def test_a_mistyped_choice_gets_the_nearest(train):
    layer = json.dumps({"op": "interpolate", "size": 3, "mode": "bilinaer"})
    assert 'did you mean "bilinear"?' in train.refuse("--set", f"model.layers.0={layer}")


def test_the_output_and_the_precision_are_spelt_as_for_convert(train, tmp_path):
    train("--stop-at", 2, "--precision", "fp32")
    words = "train", train.config, "--stop-at", 2, "--precision", "float32"
    for flag in ("-o", "--output"):
        train.ckpt.succeed(*words, flag, tmp_path / "other")
        train.ckpt.succeed(
            "diff", train.out / "step_2.pth", tmp_path / "other/step_2.pth", "--only", "weights"
        )
        shutil.rmtree(tmp_path / "other")


def test_init_takes_a_folder_from_save_pretrained(train, tmp_path):
    train("--stop-at", 2)
    folder = tmp_path / "pretrained"
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps({"model_type": "tiny"}))
    weights = folder / "model.safetensors"
    train.ckpt.succeed("convert", train.out / "step_2.pth", weights, "--only", "weights")
    train("--init", folder, "--stop-at", 1, out=tmp_path / "by_folder")
    train("--init", weights, "--stop-at", 1, out=tmp_path / "by_file")
    saves = (tmp_path / name / "step_1.pth" for name in ("by_folder", "by_file"))
    train.ckpt.succeed("diff", *saves, "--only", "weights")


@pytest.mark.parametrize(
    ("option", "meant"), [("--stopat", "--stop-at"), ("--epochs", "--set epochs=N")]
)
def test_an_unknown_option_gets_what_was_meant(train, option, meant):
    assert f"did you mean '{meant}'?" in train.refuse(option, 5)


def test_another_algorithm_is_refused_before_any_setting_is_said_to_go_on(train, tmp_path):
    train("--stop-at", 2, "--set", 'optimizer={"type": "Adam"}')
    theirs = tmp_path / "theirs.ckpt"
    train.ckpt.succeed("migrate", train.out / "step_2.pth", "--to", "lightning", "-o", theirs)
    shutil.rmtree(train.out)
    refusal = train.refuse("--resume", theirs, "--set", 'optimizer={"type": "AdamW"}')
    assert "unlike the config's AdamW" in refusal and "goes on" not in refusal
