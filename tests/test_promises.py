"""What a release must keep: stored runs and files open, and give the same answers."""

import json
import re
import runpy
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import mltk
from mltk.core.contract import kind
from mltk.core.data.dataset import as_array
from mltk.core.onnx.sessions import Session
from mltk.core.runs import store
from mltk.core.runs.loading import load_run
from mltk.exports.onnx.assemble import Assembly

HERE = Path(__file__).parent
STORED = sorted(path.parent for path in HERE.glob("stored/format-*/*/answers.json"))
NODE = HERE.parent / "examples/node"


def named(run):
    return f"{run.parent.name}/{run.name}"


def assert_stored_answers(model, run):
    wanted = pd.DataFrame(json.loads((run / "answers.json").read_text("utf-8")))
    reading = {"events": log} if (log := run / "events.csv").exists() else {}
    found = mltk.load(model).predict(store.example(run), **reading).head(len(wanted))
    assert list(found.columns[len(wanted.columns) :]) == ["tokens"] * (run.name == "language")
    found = found.iloc[:, : len(wanted.columns)]
    pd.testing.assert_frame_equal(found, wanted, check_dtype=False, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("run", STORED, ids=named)
def test_a_stored_file_and_its_run_give_the_stored_answers(run):
    assert_stored_answers(run / store.MODEL, run)
    trained = load_run(run)
    assembly, head = Assembly(trained), trained.spec.head
    feeds = assembly.take(np.arange(assembly.count))
    with torch.no_grad():
        outputs = trained.model(*map(torch.from_numpy, assembly.tensors(feeds).values()))
    answers = head.predict(as_array(outputs)), Session((run / store.MODEL).read_bytes()).run(feeds)
    expected, given = (trained.spec.preprocessor.batching.unpad(feeds, a) for a in answers)
    assert head.scorer(head, expected).difference(given) < 1e-4
    assert mltk.Run(run).metrics == mltk.load(run).metadata["metrics"]


def slow_if_current(run):
    """Every other test of the export is of the current format."""
    current = run.parent.name == f"format-{store.FORMAT}"
    return pytest.param(run, marks=[pytest.mark.matrix] * current)


@pytest.mark.parametrize("run", list(map(slow_if_current, STORED)), ids=named)
@pytest.mark.usefixtures("_also_on_the_oldest_runtime")
def test_a_stored_run_exports_again(run, monkeypatch):
    if "pretrained" in store.read_record(run):  # It needs no extra.
        monkeypatch.setitem(sys.modules, "transformers", None)
        monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    file = mltk.export(shutil.copytree(run, "run"))
    assert_stored_answers(file, run)
    assert not re.search(rb"site-packages|\.py\", line \d", file.read_bytes())  # It holds no path.


def test_a_stored_file_with_iso_dates():
    run = HERE / "stored/format-3/forest"
    assert_stored_answers(run / "iso.onnx", run)


def test_a_kind_migrates_what_it_stored(stored, monkeypatch):
    def step(model):
        return model | {"missing": [*model["missing"], "?"]}

    table = replace(kind.load_kind("table"), migrate=step)
    monkeypatch.setattr(kind, "load_kind", lambda name: table)
    assert load_run(stored / "table").spec.missing == ("?",)
    assert mltk.load(stored / "table").metadata["missing"] == ["?"]


@pytest.mark.parametrize("version", ["format-1", "format-2"])  # Of grey images, and of colour.
def test_a_stored_resnet18_gives_its_releases_answers(version):
    make = runpy.run_path(HERE / "stored/resnet18/make.py")
    make["write_weights"](run := shutil.copytree(HERE / "stored/resnet18" / version, Path("run")))
    session = Session(mltk.export(run).read_bytes())
    photos = make["photos"](1 if version == "format-1" else 3)
    found = [session.run({"image": photo})["probabilities"][0] for photo in photos]
    np.testing.assert_allclose(
        found, json.loads((run / "answers.json").read_text("utf-8")), atol=1e-5
    )
    if version == "format-1":  # Training can go on from it, too.
        table = pd.DataFrame(np.arange(48).reshape(12, 4)).add_prefix("pixel")
        table["label"] = ["a", "b"] * 6
        later = mltk.train("cnn", table, from_=run, freeze=True)
        torch.testing.assert_close(*(load_run(r).model.encoder.state_dict() for r in (run, later)))


@pytest.mark.skipif(not (NODE / "node_modules").exists(), reason="run npm install in examples/node")
@pytest.mark.parametrize("run", STORED, ids=named)
def test_node_gives_the_same_answers(run):
    feeds = Assembly(load_run(run)).take(np.arange(3))
    listed = {
        name: np.where(pd.isna(values), None, values).tolist() for name, values in feeds.items()
    }
    Path("inputs.json").write_text(json.dumps(listed))
    command = ["node", NODE / "predict.js", run / store.MODEL, "inputs.json"]
    found = json.loads(subprocess.check_output(command))
    for name, wanted in Session((run / store.MODEL).read_bytes()).run(feeds).items():
        values = wanted.ravel().tolist()
        assert found[name] == (
            values if wanted.dtype == object else pytest.approx(values, abs=1e-3)
        )
