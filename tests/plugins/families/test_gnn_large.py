"""Sampled neighbours, and answers a layer at a time, against the whole graph."""

from dataclasses import replace

import numpy as np
import onnxruntime as ort
import pandas as pd
import pytest
import torch

import mltk
from mltk.core.data.task import Task
from mltk.core.settings import ReadOptions
from mltk.plugins import GraphShape
from mltk.plugins.families import gnn
from mltk.plugins.families.gnn import sampling
from mltk.plugins.families.gnn.model import GNN
from mltk.plugins.kinds.graph import GraphOptions, blocks, reader
from mltk.plugins.kinds.graph.preprocessor import GraphPreprocessor
from mltk.plugins.kinds.graph.sources import read_graphs

N = 40


@pytest.fixture
def _small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "LARGE", 100)
    monkeypatch.setattr(blocks, "_BLOCK", 150)
    monkeypatch.setattr(sampling, "_CHUNK", 50)


def weighted_graph():
    """Node 0 is a hub, and nothing reaches the last."""
    random = np.random.default_rng(0)
    matrix = random.uniform(0.2, 2, (N, N)) * (random.random((N, N)) < 0.1)
    matrix[0], matrix[-1] = random.uniform(0.2, 2, N), 0
    np.fill_diagonal(matrix, 1)
    target, source = (matrix := torch.tensor(matrix).float()).nonzero().T
    return matrix, torch.stack([source, target]), matrix[target, source]


def test_the_mean_of_many_samples_is_the_whole_matrix():
    matrix, edges, weights = weighted_graph()
    graph, total = sampling.Neighbourhoods(edges, weights, N), torch.zeros(N, N)
    torch.manual_seed(0)
    for _ in range(400):
        block = graph.block(torch.arange(N), 3)
        assert block.graph.target.bincount().tolist() == (matrix > 0).sum(1).clamp(max=4).tolist()
        total.index_put_((block.graph.target, block.graph.source), block.graph.weights, True)
    assert torch.equal(total > 0, matrix > 0) and torch.equal(total.diag(), torch.full([N], 400.0))
    torch.testing.assert_close(total[1:] / 400, matrix[1:], atol=0, rtol=0.25)
    torch.testing.assert_close(total.sum(1) / 400, matrix.sum(1), atol=0, rtol=0.05)


@pytest.mark.usefixtures("_small_blocks")
@pytest.mark.parametrize("inputs", ["numbers", "words", "edges"])
@pytest.mark.parametrize("conv", gnn.ONE_HOP)
@torch.no_grad()
def test_a_neighbourhood_gives_the_answer_of_the_whole_graph(conv, inputs):
    torch.manual_seed(0)
    _, edges, weights = weighted_graph()
    nodes, extra = torch.randn(N, 120).relu(), [torch.randn(len(weights), 2)] * (inputs == "edges")
    shape = GraphShape(tuple(map(str, range(120))), 0.1 if inputs == "words" else 1, False, N, 5)
    shape = replace(shape, edge_features=("u", "v") * len(extra))
    options = gnn.with_defaults(gnn.Options(conv, width=8, layers=3), shape)
    whole, sampled = (GNN(replace(options, fanout=n), shape, 3).eval() for n in (0, 2))
    sampled.load_state_dict(whole.state_dict())
    given = nodes, edges, weights, torch.tensor([7, 0, N - 1, 7, 3]), *extra
    torch.testing.assert_close(sampled(*given), whole(*given), atol=1e-5, rtol=1e-4)


def clubs():
    data = dict(reader.clubs(True).data)
    edges = pd.concat(
        [
            data["edges"],
            data["edges"][:50],
            pd.DataFrame([["p1", "p1"]], columns=["source", "target"]),
        ]
    )
    edges = edges.assign(weight=np.resize([1, 2.5, 4], len(edges)))
    return data | {"edges": edges.assign(tie=np.resize(["kin", "work"], len(edges)))}


@pytest.mark.parametrize("directed", [False, True])
def test_preprocessing_in_blocks_changes_nothing(directed, request):
    options = GraphOptions(directed=directed, edge_features=True)

    def tensors():
        read = read_graphs(clubs(), ReadOptions(), options, [])
        fitted = GraphPreprocessor.fit(read, np.arange(len(read)), options, Task())
        return fitted.transform(read, np.zeros(len(read)), options).batch([0]).inputs

    whole = tensors()
    request.getfixturevalue("_small_blocks")
    torch.testing.assert_close(tensors(), whole)


@pytest.mark.usefixtures("_small_blocks")
@pytest.mark.parametrize(
    "options",
    [
        {"conv": "gcn"},
        *(
            pytest.param({"conv": conv, "layers": 3, **more}, marks=pytest.mark.matrix)
            for conv, more in [
                ("gin", {"edge_features": True}),
                ("monet", {"directed": True}),
                ("gat", {}),
                ("nn4g", {}),
            ]
        ),
    ],
    ids=lambda options: options["conv"],
)
def test_a_large_graph_is_sampled_and_answered_a_layer_at_a_time(options, monkeypatch, caplog):
    caplog.set_level("INFO", "mltk")
    monkeypatch.setattr(gnn, "_LARGE", 1000)
    monkeypatch.setattr(gnn, "_FANOUT", 3)
    run = mltk.train("gnn", data := clubs(), target="club", epochs=8, batch_size=64, **options)
    assert "Sampling 3 neighbours" in caplog.text and run.metrics["valid"]["accuracy"] > 0.85
    model = mltk.load(path := mltk.export(run), device="cpu")
    answers = model.predict(data).filter(like="probability")
    assert "a layer at a time" in caplog.text
    [block] = model.spec.preprocessor.stream(data, ReadOptions(), [])
    [whole] = ort.InferenceSession(path).run(["probabilities"], block.feeds)
    np.testing.assert_allclose(answers, whole, atol=1e-5)
