"""The commands in the README and the docs, run on stand-in data of the names that they use."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.datasets import load_digits, load_wine

from mltk.core.kinds import KINDS
from mltk.exports.server import running

ROOT = Path(__file__).parents[1]
# The tutorial's commands have a test of their own, and .ci/install runs the example plugin's.
PAGES = sorted(set((ROOT / "docs").rglob("*.md")) - {ROOT / "docs/plugins.md"})
NOT_RUN = re.compile(r"FAMILY|\[RUN\]|--resume|--pretrained")


def commands(page):
    lines = re.findall(r"^(?:    |\$ )(mltk .*)", page.read_text("utf-8"), re.MULTILINE)
    return [shlex.split(line, comments=True)[1:] for line in lines if not NOT_RUN.search(line)]


@pytest.fixture
def _stand_ins(shop, stored, monkeypatch):
    def example(kind, task):
        return KINDS[kind].schema_for(task).example(task).data

    def write(name, content, **how):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        text = (
            content.to_csv(index=False, **how)
            if isinstance(content, pd.DataFrame)
            else "\n".join(content)
        )
        Path(name).write_text(text + "\n", "utf-8")

    monkeypatch.setattr(running, "_run", lambda config, listener: None)
    monkeypatch.setattr(running, "_bound", lambda host, port, real=running._bound: real(host, 0))
    write("penguins.csv", example("table", "classify"))
    write("today.csv", shop.join(example("table", "classify"), how="inner"))
    for name in ("churn.csv", "customers.csv", "sensors.csv"):
        write(name, shop.assign(Notes=""))
    write("houses.csv", shop.rename(columns={"Monthly Fee": "price"}))
    write("wine.csv", load_wine(as_frame=True).frame.rename(columns={"target": "grape"}))
    write(
        "evolutions.csv",
        pd.DataFrame({"cp": shop["Age"], "species": shop["Plan"], "cp_new": shop["Monthly Fee"]}),
    )
    reviews = example("text", "classify").set_axis(["text", "label"], axis=1)
    write("reviews.csv", reviews)
    write("corpus.txt", [*reviews["text"], *["king queen man woman"] * 50])
    write(
        "treebank.conllu",
        ["1 a a DET _ _ _ _ _ _\n2 cat cat NOUN _ _ _ _ _ _\n".replace(" ", "\t")] * 20,
    )
    words = example("text", "generate").set_axis(["word", "phones"], axis=1)
    write("words.tsv", words, sep="\t")
    for part in ("train", "val", "test"):
        write(f"data/{part}.en", words["word"][:200])
        write(f"data/{part}.de", words["phones"][:200])
    write(
        "gestures.csv",
        example("series", "classify").set_axis(["recording", "t", "x", "y", "gesture"], axis=1),
    )
    for name, table in example("graph", "classify").items():
        write(f"citations/{name}.csv", table.rename(columns={"club": "topic"}))
    write(
        "molecules.csv",
        pd.read_csv(stored / "molecules/example.csv").set_axis(["smiles", "solubility"], axis=1),
    )
    write("PROTEINS/P_A.txt", [f"{n}, {n + 1}" for n in range(1, 40, 2)])
    write("PROTEINS/P_graph_indicator.txt", [str(1 + n // 2) for n in range(40)])
    write("PROTEINS/P_graph_labels.txt", list("12" * 10))
    for number, pixels in enumerate(load_digits().images[:60]):
        Path(f"photos/{number % 10}").mkdir(parents=True, exist_ok=True)
        Image.fromarray((15 * pixels).astype(np.uint8)).save(f"photos/{number % 10}/{number}.png")
    shutil.copytree("photos", "holiday")
    shutil.copy(stored / "table/model.onnx", "churn.onnx")
    shutil.copy(stored / "text/model.onnx", "reviews.onnx")


@pytest.mark.usefixtures("_stand_ins")
@pytest.mark.parametrize(
    "page",
    [
        ROOT / "README.md",
        *(pytest.param(p, marks=pytest.mark.matrix) for p in PAGES if commands(p)),
    ],
    ids=lambda page: page.stem,
)
def test_the_commands_run(cli, page):
    for words in commands(page):
        brief = (
            ["--epochs", 3] if words[0] in ("train", "compare") and "--epochs" not in words else []
        )
        assert cli(*words, *brief).output, words
