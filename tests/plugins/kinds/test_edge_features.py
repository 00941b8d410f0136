"""The features of edges, from files to tensors."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st

import mltk
from mltk.core.data.task import Task
from mltk.core.onnx.sessions import Session
from mltk.core.settings import ReadOptions
from mltk.plugins.kinds.graph import GraphOptions
from mltk.plugins.kinds.graph.preprocessor import GraphPreprocessor
from mltk.plugins.kinds.graph.sources import read_graphs


def fitted(data, **flags):
    options = GraphOptions(edge_features=True, **flags)
    examples = read_graphs(data, ReadOptions(), options, [])
    task = Task(keep_rare=True)  # These graphs have a handful of edges.
    return GraphPreprocessor.fit(examples, np.arange(len(examples)), options, task), examples


@pytest.fixture(scope="module")
def fronts():
    edges = pd.DataFrame({"source": [0, 1], "target": 1, "km": [1, 3], "by": ["bus", "car"]})
    data = {"nodes": {"x": [0, 1]}, "edges": edges}
    return [Session(fitted(data, directed=d)[0].to_onnx().SerializeToString()) for d in (0, 1)]


@given(st.lists(st.tuples(*[st.integers(0, 3)] * 4), max_size=20), st.booleans())
def test_an_edge_has_the_mean_features_of_its_listings(fronts, listed, directed):
    frame = pd.DataFrame(listed, columns=["source", "target", "km", "by"], dtype=int)
    feeds = {
        "nodes": np.ones((4, 1), np.float32),
        "edges": frame[["source", "target"]].to_numpy().T,
        "edge_features": frame[["km"]].to_numpy(np.float32),
        "edge_by": np.array(["bus", "car", "foot", "bus"], object)[frame["by"]],
    }
    _, edges, _, _, features = fronts[directed].run(feeds).values()
    frame = frame.assign(km=frame["km"] - 2, bus=frame["by"] % 3 == 0, car=frame.pop("by") == 1)
    turned = frame.rename(columns={"source": "target", "target": "source"})
    frame = (frame if directed else pd.concat([frame, turned])).query("source != target")
    means = frame.groupby(["source", "target"])[["km", "bus", "car"]].mean()
    wanted = means.reindex(pd.MultiIndex.from_arrays(edges), fill_value=0)
    np.testing.assert_allclose(features, wanted.to_numpy(float), atol=1e-6)


def test_flags_reach_the_table_that_has_the_column_and_inputs_keep_apart():
    nodes = {"x": [0, 1, 2], "edge_line": list("aab")}
    edges = pd.DataFrame({"u": [0, 1], "v": [1, 2], "line": [7, 9], "note": ["a", "b"]})
    preprocessor, examples = fitted(
        {"nodes": nodes, "edges": edges}, categorical=("line",), drop=("note",)
    )
    assert preprocessor.shape.edge_features == ("line=7", "line=9")
    feeds = preprocessor.decode(examples.context)
    assert feeds["edge_line"].tolist() == ["7", "9"]
    assert feeds["input_edge_line"].tolist() == list("aab")


def test_the_edges_of_the_tu_format():
    parts = {"A": "1, 2\n2, 1\n4, 3\n", "graph_indicator": "1\n1\n2\n2\n"}
    parts |= {"edge_labels": "0\n0\n2\n", "edge_attributes": "0.5\n0.5\n4\n"}
    for name, text in parts.items():
        Path(f"DS_{name}.txt").write_text(text)
    features = fitted(".")[1].context.edge_features
    assert features.names == ("attribute_1", "label=0", "label=2")
    assert features.values.tolist() == [[0.5, 1, 0], [0.5, 1, 0], [4, 0, 1]]


@pytest.mark.parametrize(
    "conv", ["gin", *(pytest.param(c, marks=pytest.mark.matrix) for c in ("gat", "monet", "dmpnn"))]
)
def test_a_label_that_only_the_edges_show(conv):
    random, count = np.random.default_rng(0), 200
    friendly = random.random(count) < 0.5
    labels = [*np.where(friendly, "a", "b"), *[""] * count]
    nodes = pd.DataFrame({"sender": [0] * count + [1] * count, "label": labels})
    edges = pd.DataFrame({"source": range(count, 2 * count), "target": range(count)})
    edges["tie"] = np.where(friendly, "friend", "foe")
    data = {"nodes": nodes, "edges": edges}
    run = mltk.train("gnn", data, conv=conv, edge_features=True, directed=True, epochs=60)
    model = mltk.load(mltk.export(run))
    assert model.evaluate(data)["accuracy"] == 1
    assert len(model.predict({"nodes": nodes[:2], "edges": []})) == 2
    assert len(model.adapter.items([model.adapter.example()])) == 1
    with pytest.raises(mltk.MltkError, match="The edges lack 'tie'"):
        model.predict({"nodes": nodes, "edges": edges[["source", "target"]]})


def test_a_family_that_does_not_ask_is_not_given_them():
    Path("plain.py").write_text(
        "from mltk.plugins import Description, hookimpl\n"
        "@hookimpl\ndef mltk_describe(): return Description(kinds=('graph',))\n"
        "@hookimpl\ndef mltk_build(): ...\n"
    )
    with pytest.raises(mltk.MltkError, match="cannot take --edge-features"):
        mltk.train("plain", plugin="plain.py", edge_features=True)
