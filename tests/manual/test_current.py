"""The commands in the README and the docs, run on stand-in data of the names that they use."""

import json
import shutil
import subprocess
import tomllib
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

import mltk
from mltk.core.runs import store

from .pages import PAGES, README, ROOT, block, blocks, flags_on, run_commands, shell_lines, starting

# .ci/install runs the installs, CI the targets of make, and the tests of examples/node the rest.
SET_UP = ("pip", "make", "npm", "node")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_no_command_is_left_out(page):
    """A command is run by a test below, or else what it names must exist."""
    for program, *words in shell_lines(page):
        if page.parent.name in ("tutorials", "reference") or words[:2] == ["-m", "pytest"]:
            continue  # test_tutorials.py runs the first, and the second are written from the code.
        if program == "python":  # A benchmark needs outside data.
            source = "".join(
                (ROOT / f).read_text("utf-8") for f in (words[0], "benchmarks/common.py")
            )
            assert [w for w in words if w.startswith("--") and f'"{w}"' not in source] == [], words
        elif program == "make":
            assert f"\n{words[0]}:" in (ROOT / "Makefile").read_text("utf-8")
        else:
            own_test = {"curl": "serving", "torchrun": "devices"}.get(program) == page.stem
            assert program in ("mltk", *SET_UP) or own_test, words


def test_every_flag_in_the_manual_exists(flags):
    for page in PAGES:
        assert flags_on(page) <= flags, page


@pytest.mark.usefixtures("_stand_ins")
@pytest.mark.parametrize(
    ("page", "downloads"),
    [
        pytest.param(README, False, id="README"),
        *(
            pytest.param(page, True, marks=pytest.mark.matrix, id=str(page.relative_to(ROOT)))
            for page in PAGES
            if starting(page, "mltk") and page.parent.name not in ("tutorials", "reference")
        ),
    ],
)
def test_the_commands_run(cli, pip_install, page, downloads):
    run_commands(shell_lines(page), cli, pip_install, downloads)


@pytest.mark.matrix
@pytest.mark.usefixtures("_stand_ins")
@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_requests_of_the_serving_page(serving, shop, shop_run, capsys):
    shutil.copy(shop_run.path / store.MODEL, "churn.onnx")
    shop.to_excel("today.xlsx", index=False)
    with serving("churn.onnx", "reviews.onnx") as server:
        address = server.url.removeprefix("http://")
        reply, _ = (
            subprocess.check_output([word.replace("localhost:8000", address) for word in words])
            for words in starting(ROOT / "docs/guides/serving.md", "curl")
        )
        exec(block("docs/guides/serving.md", "python").replace("localhost:8000", address), {})
    assert list(json.loads(reply)["probabilities"]) == ["Left", "Stayed"]
    expected = mltk.load(shop_run).predict(shop)["prediction"]
    assert list(pd.read_csv("answers.csv")["prediction"]) == list(expected)
    review = mltk.load("reviews.onnx").predict(["A fine film."])["prediction"][0]
    assert review in capsys.readouterr().out


@pytest.mark.matrix
@pytest.mark.usefixtures("_stand_ins")
def test_the_torchrun_command(torchrun):
    [words] = starting(ROOT / "docs/guides/devices.md", "torchrun")
    torchrun(*words[words.index("-m") :], "--epochs", 2)  # In two processes.
    assert len(mltk.Run("runs/cnn-photos").history) == 2


@pytest.mark.matrix
@pytest.mark.usefixtures("_stand_ins")
def test_the_smaller_listings(cli, install):
    Path("options.toml").write_text(block("docs/guides/training.md", "toml"))
    run = mltk.train("mlp", config="options.toml", epochs=1)
    assert tomllib.loads((run.path / store.CONFIG).read_text("utf-8"))["widths"] == [512, 256]

    Image.open("photos/0/0.png").convert("RGB").save("cat.jpg")
    model = mltk.export(mltk.train("cnn", "photos", channels=3, epochs=1))
    exec(block("docs/guides/images.md", "python"), names := {})
    assert list(names["prediction"]) == list(mltk.load(model).predict("cat.jpg")["prediction"])

    shutil.copy(next(Path("clips").rglob("*.wav")), "bark.wav")
    mltk.export(mltk.train("cnn", "clips", epochs=1, out="runs/auto-clips"))
    exec(block("docs/guides/sound.md", "python"), {})

    [attention] = (b for b in blocks("docs/guides/plugins.md", "python") if "class Sharp" in b)
    install("sharp", "mltk.attention", "sharp", attention, ":Sharp")
    assert "passed all" in cli("check", "--attention", "sharp").stdout
