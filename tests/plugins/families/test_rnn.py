"""Each cell against its equations and ONNX's operator, and the family as a user meets it."""

from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from scipy.special import expit

import mltk
from mltk.core.onnx import length_groups
from mltk.plugins import GraphBuilder, Pooling, Port, Session, to_onnx
from mltk.plugins.families.rnn.model import Recurrent

OPERATORS = {"elman": "RNN", "gru": "GRU", "lstm": "LSTM", "peephole": "LSTM"}


def by_the_equations(name, cell, inputs):
    w, r, b_w, b_r = (p.detach().double().numpy() for p in cell.steps.parameters())
    h = c = np.zeros(r.shape[1])
    p = cell.peepholes.detach().numpy().reshape(3, -1) if name == "peephole" else np.zeros((3, 1))
    states = []
    for x in inputs:
        given, own = w @ x + b_w, r @ h + b_r
        if name == "elman":
            h = np.tanh(given + own)
        elif name == "gru":
            reset, keep, _ = np.split(expit(given + own), 3)
            h = keep * h + (1 - keep) * np.tanh(np.split(given, 3)[2] + reset * np.split(own, 3)[2])
        else:
            i, f, g, o = np.split(given + own, 4)
            c = expit(f + p[2] * c) * c + expit(i + p[0] * c) * np.tanh(g)
            h = expit(o + p[1] * c) * np.tanh(c)
        states.append(h)
    return np.array(states)


@pytest.mark.parametrize("name", OPERATORS)
def test_a_cell_in_torch_and_onnx_follows_its_equations(name):
    torch.manual_seed(0)
    layer = Recurrent(name, 3, 4, directions=2).eval()
    for weight in layer.parameters():
        torch.nn.init.normal_(weight, std=0.4)
    example = {"x": torch.randn(5, 2, 3), "lengths": torch.tensor([5, 2])}
    proto = to_onnx(layer, example, free={"x": (0, 1)}).proto
    used = [node.op_type for node in proto.graph.node]
    assert used.count(OPERATORS[name]) == 1 and not {"Loop", "MatMul", "Gemm"} & set(used)

    x, lengths = torch.randn(30, 3, 3), torch.tensor([9, 30, 1])
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    [exported] = session.run(None, {"x": x.numpy(), "lengths": lengths.numpy()})
    for row, length in enumerate(lengths):
        own = x[:length, row].numpy()
        forwards = by_the_equations(name, layer.cells[0], own)
        expected = np.hstack([forwards, by_the_equations(name, layer.cells[1], own[::-1])[::-1]])
        for states in (layer(x, lengths).detach(), exported):
            np.testing.assert_allclose(states[:length, row], expected, atol=1e-5)


@pytest.mark.parametrize("how", ["last", "mean", "max", "attention"])
def test_pooling(how):
    pooling, states = Pooling(how, 4), torch.randn(2, 6, 4)
    own = states[0, :3]
    if how == "attention":
        hidden, _, last = pooling.score
        expected = (torch.tanh(own @ hidden.weight.T + hidden.bias) @ last.weight[0]).softmax(
            0
        ) @ own
    else:
        expected = {"last": own[-1], "mean": own.mean(0), "max": own.amax(0)}[how]
    torch.testing.assert_close(pooling(states, torch.tensor([3, 6]))[0], expected)


def test_a_tagger_from_training_to_answers(cli):
    small = ("--width", 32, "--embedding", 32, "--epochs", 20, "--learning-rate", 0.01)
    cli("train", "rnn", "--task", "tag", *small, "--max-length", 20, "--out", "run", "--onnx")
    scores = cli("evaluate", "run", "run/example.csv", "--json").json()
    assert scores["span_f1"] > 0.9 and scores["baseline"]["span_f1"] == 0

    Path("new.txt").write_text("Ada flew to Cape Town\n\n" + "Tom wrote to " * 30)
    table = cli("predict", "run", "new.txt").table()
    assert table["prediction"][:5].tolist() == ["B-PER", "O", "O", "B-LOC", "I-LOC"]
    assert table["word"].tolist() == Path("new.txt").read_text("utf-8").split()
    assert table["sentence"].tolist() == [1] * 5 + [3] * 90
    listed = mltk.load("run").predict([["Ada", "flew", "to", "Cape", "Town"]])
    pd.testing.assert_frame_equal(listed, table[:5], check_dtype=False, atol=1e-5)

    session = onnxruntime.InferenceSession("run/model.onnx")
    words = np.array(
        [["Jose\u0301", "flew", ""], ["José", "flew", "to"], ["José", "flew", ""]], object
    )
    prediction, probabilities = session.run(None, {"words": words})
    assert prediction[0].tolist() == ["B-PER", "O", ""] and not probabilities[0, 2].any()
    np.testing.assert_array_equal(probabilities[0], probabilities[2])
    exec(cli("inspect", "run").stdout.split("alone:")[1])


def test_options_choose_the_kind(cli):
    brief = ("--epochs", 1, "--width", 2, "--time", "step")
    assert "Channels: 'x', 'y'" in cli("train", "rnn", *brief).stderr
    assert "Ignoring --time" in cli("train", "rnn", *brief, "--kind", "text").stderr


@pytest.mark.parametrize("each_step", [False, True])
def test_groups_of_like_length_answer_as_the_whole_batch_does(each_step):
    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.pooling = Recurrent("gru", 3, 4, directions=2), Pooling("mean", 8)

        def forward(self, steps, lengths):
            states = self.layer(steps.transpose(0, 1), lengths).transpose(0, 1)
            return states if each_step else self.pooling(states, lengths)

    example = {"steps": torch.randn(2, 5, 3), "lengths": torch.tensor([5, 2])}
    network, graph = to_onnx(Network(), example, free={"steps": (0, 1)}).proto, GraphBuilder("t")
    steps = graph.input(Port("mltk/steps", "float32", ("batch", "length", 3)))
    lengths = graph.input(Port("mltk/lengths", "int64", ("batch",)))
    assert length_groups.suits(network, [steps, lengths])
    [outputs] = length_groups.include_in_groups(graph, network, steps, lengths)
    graph.output(outputs, Port("y", "float32", ("batch", *["length"] * each_step, 8)))
    grouped = graph.model()
    whole = length_groups.ungrouped(grouped)
    assert not {"Loop", "TopK"} & {node.op_type for node in whole.graph.node}
    for size in (1, 25, 203):
        arrays = torch.randn(size, 30, 3).numpy(), torch.randint(1, 31, (size,)).numpy()
        expected, *found = (
            Session(m.SerializeToString()).run(
                {v.name: a for v, a in zip(m.graph.input, arrays, strict=True)}
            )
            for m in (network, grouped, whole)
        )
        for outputs in found:
            np.testing.assert_allclose(outputs["y"], expected["outputs"], atol=1e-6)
