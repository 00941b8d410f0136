"""What a manual takes for granted: the flags, data of the names that it uses, and pip."""

import base64
import re
import shutil
import sqlite3
import tomllib
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from PIL import Image
from sklearn.datasets import load_digits, load_wine

from mltk.cli.main import main
from mltk.core import registry
from mltk.core.contract.family import load_family
from mltk.core.training.config import resolve_config
from mltk.exports.server import running

from ..plugins.conftest import Scenes
from .pages import ROOT


@pytest.fixture(scope="module")
def flags():
    families = registry.entries(registry.FAMILIES)
    known = {"--plugin", "--attention"}
    for words in (
        *([name] for name in main.list_commands(None)),
        *(["train", f] for f in families),
        ["tune", "mlp"],
    ):
        known |= set(re.findall(r"--[\w-]+", CliRunner().invoke(main, [*words, "--help"]).output))
    return known


@pytest.fixture(autouse=True)
def _serve_returns_at_once(monkeypatch):
    monkeypatch.setattr(running, "_run", lambda config, listener: None)
    monkeypatch.setattr(running, "_bound", lambda at, real=running._bound: real((at[0], 0)))


@pytest.fixture
def _stand_ins(shop, stored):
    def example(kind, task):
        return resolve_config(
            load_family(
                {"table": "mlp", "image": "cnn", "audio": "cnn", "graph": "gnn"}.get(
                    kind, "transformer"
                )
            ),
            {"kind": kind, "task": task},
            None,
        ).example.data

    def write(name, content, **how):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        text = (
            content.to_csv(index=False, **how)
            if isinstance(content, pd.DataFrame)
            else "\n".join(content)
        )
        Path(name).write_text(text + "\n", "utf-8")

    write("penguins.csv", example("table", "classify"))
    write("today.csv", shop.join(example("table", "classify"), how="inner"))
    for name in ("churn.csv", "customers.csv", "sensors.csv"):
        write(name, shop.assign(Notes=""))
    write("houses.csv", shop.rename(columns={"Monthly Fee": "price"}))
    for name, target in {"wine.csv": "grape", "winequality-white.csv": "quality"}.items():
        write(name, load_wine(as_frame=True).frame.rename(columns={"target": target}))
    write(
        "evolutions.csv",
        pd.DataFrame({"cp": shop["Age"], "species": shop["Plan"], "cp_new": shop["Monthly Fee"]}),
    )
    reviews = example("text", "classify").set_axis(["text", "label"], axis=1)
    write("reviews.csv", reviews)
    write("tickets.csv", reviews[:60].rename(columns={"label": "intent"}))
    write("articles.csv", reviews[:40][["text"]].reset_index(names="id"))
    for name in ("asked.csv", "judged.csv"):
        write(name, pd.DataFrame({"query": reviews["text"][:40].str[:30], "id": range(40)}))
    feedback = reviews[:100].set_axis(["Review", "Recommended"], axis=1)
    write("feedback.csv", feedback.assign(Title=feedback["Review"].str[:20], Age=shop["Age"]))
    write("people.conll", ["Ann\tB-PER\nsings\tO\n", "Ask\tO\nBo\tB-PER\nLi\tI-PER\n"] * 10)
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
    write("sales.csv", sales := example("forecast", "forecast"))
    write("purchases.csv", sales.dropna().rename(columns={"sales": "amount"}))
    write("passengers.csv", sales[sales["shop"] == "A"][["date", "sales"]])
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
    for number, (clip, bend) in enumerate(example("audio", "classify")[:30].to_numpy()):
        Path(f"clips/{bend}").mkdir(parents=True, exist_ok=True)
        Path(f"clips/{bend}/{number}.wav").write_bytes(base64.b64decode(clip.partition(",")[2]))
    shutil.copytree("photos", "holiday")
    Scenes(20).photos("aquarium/images").voc("aquarium/annotations")
    Scenes(20).photos("field/images").masks("field/masks")
    Scenes(20).photos("bottles")
    Scenes(2, seed=1).photos("new")
    with closing(sqlite3.connect("shop.db")) as database:
        shop.to_sql("customers", database, index=False)
    buyers = pd.DataFrame({"customer_id": range(80), "as_of": "1997-07-01"})
    write("train.csv", buyers.assign(buys_again=buyers.index % 2))
    write("orders.csv", buyers[1::2].rename(columns={"as_of": "date"}).assign(date="1997-06-01"))
    shutil.copy(stored / "table/model.onnx", "churn.onnx")
    shutil.copy(stored / "text/model.onnx", "reviews.onnx")


@pytest.fixture
def pip_install(install, monkeypatch):
    """Makes the package in a folder importable, with its entry point, as `pip install` would."""

    def lay_out(folder):
        folder = Path(folder).resolve() if Path(folder).exists() else ROOT / folder
        project = tomllib.loads((folder / "pyproject.toml").read_text("utf-8"))["project"]
        [(group, points)] = project["entry-points"].items()
        [(name, entry)] = points.items()
        install(project["name"], group, name, "", "".join(entry.partition(":")[1:]))
        monkeypatch.syspath_prepend(folder / "src")  # Ahead of the empty module.

    return lay_out
