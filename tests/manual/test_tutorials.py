"""Each tutorial's commands run in order, on made-up data with the names and columns of its own."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import mltk
from mltk.core.training.distillation import Cost

from ..plugins.conftest import Scenes
from .pages import ROOT, listing, run_commands

TUTORIALS = ROOT / "docs/tutorials"
pytestmark = pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")


@pytest.fixture
def follow(cli, pip_install, serving):
    """Follows a page: its commands, and those of its programs that need no outside package."""

    def run(name):
        replies, serve = [], None
        page = (TUTORIALS / name).read_text("utf-8")
        for language, block in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
            if language == "python" and block.startswith("import pandas"):
                exec(block, {})
            for line in re.findall(r"^\$ (.*)", block, re.MULTILINE):
                match words := shlex.split(line):
                    case ["git", "clone", address]:
                        assert Path(address.rpartition("/")[2]).is_dir()
                    case ["curl", *_]:
                        with serving(*serve) as server:
                            own = [w.replace("localhost:8000", server.url) for w in words]
                            replies.append(subprocess.check_output([*own, "--fail", "--silent"]))
                    case _:
                        serve = words[2:] if words[1] == "serve" else serve
                        run_commands([words], cli, pip_install)
        return replies

    return run


def test_every_tutorial_is_followed():
    assert [p.stem for p in TUTORIALS.iterdir() if f"test_{p.stem}" not in globals()] == []


def test_churn(follow, shop):
    rows = shop.drop(columns="Joined").rename(columns={"Churn": "churn"})
    rows = rows.reset_index(names="customer_id")
    rows[:500].to_csv("churn.csv", index=False)
    rows[500:].to_csv("today.csv", index=False)
    follow("churn.md")
    wanted = mltk.load("runs/auto-churn").predict("today.csv")["prediction"]
    assert list(pd.read_csv("answers.csv")["prediction"]) == list(wanted)


def test_sales(follow):
    days = pd.date_range("1997-10-01", "1998-05-31")
    dates = days.repeat(3)
    log = pd.DataFrame({"customer_id": np.arange(len(dates)) % 50, "date": dates})
    log["dollar_value"] = np.random.default_rng(0).uniform(9, 11, len(log)).round(2)
    log.to_csv("purchases.csv", index=False)
    log[log["date"] < "1998-04-06"].to_csv("until-april.csv", index=False)
    follow("sales.md")
    forecast = pd.read_csv("forecast.csv")
    assert forecast["date"][0] == "1998-04-06"
    np.testing.assert_allclose(forecast["prediction"], [30] * 14, rtol=0.2)


def test_boxes(follow):
    home, made = Path("BCCD_Dataset/BCCD"), Scenes(40)
    made.scenes = [(f"BloodImage_{n:05}", *rest) for n, (_, *rest) in enumerate(made)]
    made.voc(home / "Annotations")
    for folder in ("JPEGImages", "ImageSets/Main"):
        (home / folder).mkdir(parents=True)
    for name, pixels, _ in made:
        Image.fromarray(pixels).save(home / f"JPEGImages/{name}.jpg", quality=95)
    names = [name for name, *_ in made]
    for part, own in {"test": names[:8], "val": names[8:16], "train": names[16:]}.items():
        (home / f"ImageSets/Main/{part}.txt").write_text("\n".join(own))
    [reply] = follow("boxes.md")
    wanted = mltk.load("runs/cells").predict(home / "JPEGImages/BloodImage_00007.jpg")
    assert json.loads(reply)["prediction"] == list(wanted["prediction"])
    assert Path("drawn/BloodImage_00007.jpg").exists()


def test_labelling(follow, monkeypatch):
    def cost(trained):  # In the place of the clock.
        return Cost(0.1 if trained.spec.preprocessor.shape.encoder.plugin == "bag" else 3, 1.0)

    monkeypatch.setattr("mltk.api.train._cost", cost)
    topics = {"card": "card pin limit", "transfer": "transfer payee wire", "cash": "cash atm notes"}
    texts = pd.DataFrame(
        {"text": f"{opening} my {word} {ending}", "category": topic}
        for topic, words in topics.items()
        for word in words.split()
        for opening in ("where is", "help with", "what about", "check", "fix", "explain", "stop")
        for ending in ("now", "today", "please", "again", "abroad", "soon", "here", "online")
    )
    (folder := Path("task-specific-datasets/banking_data")).mkdir(parents=True)
    texts.to_csv(folder / "train.csv", index=False)
    texts[::9].to_csv(folder / "test.csv", index=False)
    follow("labelling.md")
    assert pd.read_csv("round1.csv")["intent"].notna().sum() == 400
    assert mltk.load("runs/fast").metadata["distillation"]


def test_family(follow):
    Path("gated.py").write_text(listing(TUTORIALS / "family.md", "gated.py"))
    follow("family.md")
    assert len(pd.read_csv("answers.csv")) == 344


def test_kind(follow):
    follow("kind.md")
    source = "".join(file.read_text("utf-8") for file in Path("mltk-signal/src").rglob("*.py"))
    shown = re.findall(r"```python\n(.*?)```", (TUTORIALS / "kind.md").read_text("utf-8"), re.S)
    assert shown and all(" ".join(own.split()) in " ".join(source.split()) for own in shown)
