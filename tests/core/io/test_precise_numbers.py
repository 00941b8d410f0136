"""Numbers that float32 would blur keep their digits on every way into a model, and out of it."""

import numpy as np
import pandas as pd
import pytest

import mltk
from mltk.core.contract.family import load_family
from mltk.core.onnx.sessions import Session
from mltk.core.settings import ReadOptions
from mltk.core.training.config import resolve_config
from mltk.core.training.prepare import prepare

RANDOM = np.random.default_rng(0)
SECONDS = RANDOM.permutation(300)[:120]
FRAME = pd.DataFrame(
    {
        "before": RANDOM.normal(size=120),
        "epoch": 1_700_000_000 + SECONDS,
        "after": RANDOM.uniform(1.6e9, 1.7e9, 120),
        "y": SECONDS + RANDOM.normal(size=120),
    }
)


def spec_of(family, data, **values):
    return prepare(resolve_config(load_family(family), {"data": data, **values}, None)).spec


def types(preprocessor):
    return {port.name: port.type for port in preprocessor.inputs}


def assert_linear_in_the_seconds(preprocessor, feeds, column):
    numbers = next(iter(Session(preprocessor.to_onnx().SerializeToString()).run(feeds).values()))
    scaled = numbers.reshape(len(SECONDS), -1)[:, column]
    line = np.polyfit(scaled, SECONDS, 1)
    np.testing.assert_allclose(np.polyval(line, scaled), SECONDS, atol=1e-3)


@pytest.mark.parametrize("filler", [0, 100], ids=["narrow", "wide"])
def test_a_table(filler, caplog):
    frame = FRAME.join(pd.DataFrame(RANDOM.normal(size=(120, filler))).add_prefix("x"))
    spec = spec_of("linear", frame, target="y")
    assert "The input for 'epoch' is float64" in caplog.text
    narrow = {"before": "float32", "epoch": "float64", "after": "float32"}
    assert types(spec.preprocessor) == ({"numbers": "float64"} if filler else narrow)
    [block] = spec.preprocessor.stream(frame, ReadOptions(), ())
    assert_linear_in_the_seconds(spec.preprocessor, block.feeds, 1)
    plain = spec.make_adapter().decode_plain(frame.to_dict("records"))
    for name, values in block.feeds.items():
        np.testing.assert_array_equal(plain[name], values, strict=True)


def test_a_series():
    frame = FRAME.assign(id=np.arange(120) // 4, y=np.arange(120) // 4 % 2)
    preprocessor = spec_of("rnn", frame, target="y", id="id").preprocessor
    assert types(preprocessor)["values"] == "float64"
    [block] = preprocessor.stream(frame, ReadOptions(), ())
    feeds = {"values": block.feeds["values"].reshape(30, 4, 3), "lengths": block.feeds["lengths"]}
    assert_linear_in_the_seconds(preprocessor, feeds, 1)


def test_a_graph():
    graph = {"nodes": FRAME, "edges": [[n, n + 1] for n in range(119)]}
    preprocessor = spec_of("gnn", graph, target="y").preprocessor
    [block] = preprocessor.stream(graph, ReadOptions(), ())
    feeds = {port.name: block.feeds[port.name] for port in preprocessor.inputs}
    assert_linear_in_the_seconds(preprocessor, feeds, 1)


@pytest.mark.parametrize(
    "options", [{}, pytest.param({"interval": 0.9}, marks=pytest.mark.matrix)], ids=str
)
def test_from_seconds_to_seconds_in_the_exported_file(options):
    frame = FRAME.assign(y=FRAME["y"] + 1.8e9)
    mltk.export(run := mltk.train("linear", frame, target="y", out="run", **options))
    assert 0.5 < mltk.load(run).evaluate(frame)["rmse"] < 1.5
