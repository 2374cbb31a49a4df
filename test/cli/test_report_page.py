"""The page of `ckpt report`, as Chromium draws it from file://."""

import json
import shutil
import struct

import pytest
from selenium.webdriver import ActionChains

from handmade import Tensor, save
from made_runs import write_diverging_run, write_log, write_run, write_save
from reports import browser, chromium, read_run  # noqa: F401
from support import FAULTY, copy_fixture

# ruff: noqa: F811


@pytest.fixture
def show(ckpt, browser, tmp_path):
    def open_page(*arguments, **view):
        result = ckpt("report", *arguments, "--force", cwd=tmp_path)
        assert result.returncode < 2, result.stderr
        return browser.open(tmp_path / "report.html", **view)

    return open_page


def test_one_checkpoint_has_its_findings_fixes_bytes_and_histograms(ckpt, show, tmp_path):
    copy_fixture(FAULTY, tmp_path)
    flags = FAULTY, "--for", "mmengine,torch-1.12.0"
    page = show(*flags)
    findings = json.loads(ckpt("check", *flags, "--json", cwd=tmp_path).stdout)["files"][0]
    assert page.text("#verdict h2") == "✕ Will not resume"
    assert f"ckpt migrate --steps-to-cpu {FAULTY}" in page.texts(".fix code")
    assert page.texts(".finding > p:first-of-type") == [f["message"] for f in findings["findings"]]
    # Linear(4, 4) and Linear(4, 1), in float32.
    assert ["weights", "100 B"] in [row[:2] for row in page.rows("#bytes")]
    assert len(page.texts(".card")) == 4 and not page.texts("#heat-map")


def test_a_histogram_shows_the_numbers(show, tmp_path):
    values = [0.0, 0.0, 0.0, 8.0, 16.0, float("nan"), float("inf")]
    save(tmp_path / "a.pt", {"fc.weight": Tensor(values), "fc.bias": Tensor([2.0, 2.0])})
    page = show("a.pt")
    weight, bias = page.texts(".card")
    assert "1 NaN, 1 Inf" in weight and "mean 4.8, std 6.4, 60% zeros" in weight
    assert page.text(".card svg title").endswith(": 3 0 0 0 0 0 0 0 1 0 0 0 0 0 0 1")
    assert "Every element is 2." in bias
    page.find("#histograms input[type=search]").send_keys("bias")
    assert page.texts(".card .name") == ["fc.bias"]


def test_a_diverged_run_says_where_it_began(show, tmp_path):
    write_diverging_run(tmp_path / "run")
    page = show("run")
    assert page.text("#summary h2") == "✕ 2 of 8 saves fail the check, and the run seems to diverge"
    began, log, weights, failing, resume = page.texts("#summary li")
    assert "between step 40 and step 50, late moved by 100%, 64 times as far" in began
    assert "loss went from 2 to 50." in began
    assert log.endswith("loss at step 65.") and weights.endswith("step 70, in late.")
    assert failing.endswith("non-finite: step_70.pt, step_80.pt.")
    assert resume.endswith("step_60.pt. The last before the jump is step_40.pt.")
    assert page.text("#verdict code") == "run/step_70.pt"
    assert page.rows("#moves") == [
        ["late", "holds NaN or Inf"],
        ["early", "100%"],
        ["frozen", "0%"],
    ]
    assert page.find("#heat-map .chart .non-finite").get_attribute("d").count("M") == 2

    # The middle of the map lies in the row of `late`; a little to its right, in the fifth save.
    outline = page.find(".chosen-column")
    page.run("arguments[0].scrollIntoView({block: 'center'})", outline)
    two_columns = int(2 * outline.rect["width"])
    ActionChains(page.driver).move_to_element_with_offset(
        outline, -two_columns, 0
    ).click().perform()
    assert page.text("#heat-map .readout") == "late, step 40 to step 50: 100%"
    assert page.text("#verdict code") == "run/step_50.pt"
    assert "saved after the run began to jump" in page.text("#verdict")


def test_a_jump_while_the_loss_falls_raises_no_alarm(show, tmp_path):
    for step, weight in enumerate([100.0, 101.0, 102.0, 130.0], 1):
        write_save(tmp_path / f"run/{step}.pt", step, {"fc": [weight]}, loss=8 / step)
    page = show("run")
    assert page.text("#summary h2") == "✓ All 4 saves pass the check"
    assert "Largest jump" in page.text("#summary") and "before the jump" not in page.text("main")


@pytest.mark.parametrize("redone_to", [33, 40])
def test_a_restart_is_judged_by_the_attempt_that_stands(show, tmp_path, redone_to):
    folder = write_run(tmp_path / "run", {"fc": [100, 101, 102, 130]})
    write_log(folder, [2.0] * 30 + [900.0] * 4 + [None] * 6)
    with (folder / "log.jsonl").open("a") as log:
        log.writelines(f'{{"step": {n}, "loss": 1}}\n' for n in range(31, redone_to + 1))
    page = show("run")
    assert "faint: before the log went back (1 time)" in page.text("[data-kind=loss] .legend")
    assert ("not always finite" in page.text("#summary h2")) == (redone_to < 35)
    assert ("loss went from 2 to 1." in page.text("#summary")) == (redone_to == 40)
    assert "loss at step 35." in page.text("#summary")


def test_what_is_missing_is_said(show, tmp_path):
    folder = write_run(tmp_path / "run", {"fc": [1, 2, 3], "old": [1, 1, None]})
    (folder / "step_20.pt").write_bytes((folder / "step_20.pt").read_bytes()[:-40])
    (folder / "step_40.pt").write_text("not a checkpoint")
    page = show("run")
    assert page.text("[data-kind=loss]").startswith("No loss is recorded")
    assert [row[0] for row in page.rows("#saves")] == ["by its name, 40", "30", "20", "10"]
    page.choose(2)
    assert page.text("#moves h2") == "What moved most since step 10"
    assert page.rows("#moves") == [["fc", "200%"], ["old", "not in this save"]]
    assert "save not readable" in page.text("#heat-map .legend")
    page.choose(1)
    assert page.text(".fix b") == "Fix"
    assert "Its weights are not shown" in page.text("#verdict") and not page.texts(".card")


def test_runs_are_shown_apart_and_a_failing_one_first(show, tmp_path):
    write_run(tmp_path / "all/a", {"fc": [1, 2]})
    write_diverging_run(tmp_path / "all/b")
    page = show("all")
    assert page.text("h1") == "all/b"
    assert "A save does not pass in 1 of them. A layer jumps in 1 of them." in page.text("header")
    page.choose(0, "header select")
    assert (page.text("h1"), len(page.rows("#saves"))) == ("all/a", 2)


def test_a_run_of_weights_alone_says_that_it_cannot_resume(show, tmp_path):
    for step in 1, 2:
        save(tmp_path / f"{step}.pt", {"ema": {"fc.weight": Tensor([1.0, 2.0])}, "step": step})
    assert show(".").texts("#summary li") == ["No save both passes and can resume."]


def test_text_from_files_stays_text(show, tmp_path):
    names = [
        "<script>document.title='ran'<\\script>",
        "<img src=x onerror=alert(1)>",
        "<!--<script>",
        "\"'`${1}&amp;]]>",
        "@SCRIPT@",
        "__proto__",
        "é漢😀",
    ]
    ending = "</script><b id=out>"
    folder = tmp_path / "<i id=out>\u202e\u061c\U000e0041run"
    for step in 1, 2:
        weights = {f"{name}.w": Tensor([1.0, step + 1.0]) for name in names}
        content = {"model": weights, "step": step, f"loss{ending}": 1.0}
        content["model"][ending] = Tensor([float("nan"), 1.0])
        folder.mkdir(exist_ok=True)
        save(folder / f"<u id=out>'{step}.pt", content)
    (folder / "log.jsonl").write_text(json.dumps({"step": 1, f"{ending} loss": 2}))
    page = show(folder.name)
    assert page.text("h1") == "<i id=out>\\u202e\\u061c\\U000e0041run"
    assert page.texts(".card .name")[:-1] == [f"{name}.w" for name in names]
    assert ending in page.text("#findings") and page.text("#curves").count(ending) == 2
    assert page.texts("#out, img, main script") == []
    assert page.driver.title.endswith("ckpt report")


def lightness(page, property_name):
    colour = page.run(f"return getComputedStyle(document.body).{property_name}")
    return sum(map(int, colour[4:-1].split(","))) / 765


@pytest.mark.parametrize(
    "scheme, media", [("light", "screen"), ("dark", "screen"), ("dark", "print")]
)
def test_it_fits_a_phone_in_either_scheme_and_prints_on_white(show, tmp_path, scheme, media):
    folder = write_diverging_run(tmp_path / ("long_" * 20))
    write_save(folder / ("x" * 150 + ".pt"), 90, {"y" * 300: [1.0, 2.0]})
    page = show(folder, width=340, scheme=scheme, media=media)
    assert page.run("const e = document.documentElement; return e.scrollWidth <= e.clientWidth")
    ground, ink = lightness(page, "backgroundColor"), lightness(page, "color")
    assert (ink - ground if (scheme, media) == ("dark", "screen") else ground - ink) > 0.7
    assert page.find("#picker").is_displayed() == (media == "screen")


def write_wide(path, count, changed=None):
    """A safetensors file of `count` layers, each (3, 4), but for one that is doubled."""
    header = {
        f"experts.{i}.w": {"dtype": "F32", "shape": [2], "data_offsets": [8 * i, 8 * i + 8]}
        for i in range(count)
    }
    text = json.dumps(header).encode()
    data = b"".join(struct.pack("<2f", *((6, 8) if i == changed else (3, 4))) for i in range(count))
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def test_one_layer_among_50000_can_be_found(show, tmp_path):
    write_wide(tmp_path / "1.safetensors", 50_000)
    write_wide(tmp_path / "2.safetensors", 50_000, changed=31_234)
    page = show("1.safetensors", "2.safetensors")
    assert page.run("return document.querySelectorAll('*').length") < 2000
    assert page.rows("#moves")[0] == ["experts.31234", "100%"]
    assert page.find("#heat-map .chart [style*=heat]").get_attribute("d").count("M") == 1
    page.find("#heat-map input").send_keys("31234")
    assert page.texts("#heat-map .layer title") == ["experts.31234"]


def test_hundreds_of_saves_share_columns_and_histograms(show, tmp_path):
    (folder := tmp_path / "run").mkdir()
    write_wide(folder / "0.safetensors", 200)
    for index in range(1, 400):
        shutil.copyfile(folder / "0.safetensors", folder / f"{index}.safetensors")
    write_wide(folder / "399.safetensors", 200, changed=7)
    page = show("run")
    kept = [bool(save["weights"]) for save in read_run(tmp_path / "report.html")["saves"]]
    assert kept[-1] and sum(kept) * 200 <= 40_000
    assert page.rows("#moves")[0] == ["experts.7", "100%"]
    assert "worst of up to 4 layers in 2 saves" in page.text("#heat-map")
    page.choose(kept.index(False))
    assert "The nearest is" in page.text("#histograms") and not page.texts(".card")


def test_a_fix_that_loses_tensors_says_so(show, tmp_path):
    path = save(tmp_path / "cut.pt", {"a.w": Tensor([1.0]), "b.w": Tensor([2.0] * 1000)})
    path.write_bytes(path.read_bytes()[:-2000])
    assert show("cut.pt").texts(".fix b, .fix code") == ["Fix (lossy)", "ckpt repair cut.pt -o OUT"]
