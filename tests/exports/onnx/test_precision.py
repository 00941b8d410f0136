"""int8 and fp16, and the size of a file."""

import copy
import functools
import shutil
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from onnx.numpy_helper import from_array, to_array

import mltk
from mltk.core.onnx.builder import GraphBuilder
from mltk.core.onnx.passes import graphs_in
from mltk.core.onnx.ports import Port
from mltk.core.onnx.sessions import Session
from mltk.core.runs import store
from mltk.core.training import setup
from mltk.exports.onnx import quantize
from mltk.exports.onnx.row_scales import with_row_scales


def operators(path):
    return {node.op_type for graph in graphs_in(onnx.load(path).graph) for node in graph.node}


@pytest.mark.parametrize(("precision", "share"), [("int8", 0.45), ("fp16", 0.65)])
def test_a_smaller_file_with_the_same_answers(cli, shop, shop_run, precision, share):
    shop.to_csv("shop.csv", index=False)
    run = mltk.train("mlp", "shop.csv", target="Churn", epochs=10)
    said = cli("export", "--onnx", run, "--precision", precision, "--max-loss", 2).stderr
    model, original = mltk.load(run), mltk.load(shop_run)
    assert model.path.stat().st_size < share * original.path.stat().st_size
    about = model.metadata["precision"]
    held_out = shop.iloc[[row - 2 for row in store.read_json(run.path / store.SPLIT)["valid_rows"]]]
    assert about["before"] == run.metrics["valid"]["accuracy"]
    assert about["after"] == model.evaluate(held_out)["accuracy"]
    assert f"accuracy {about['before']:.4f} before" in said and "ms after" in said
    together = model.predict(shop)
    assert (together.iloc[:, 1] - original.predict(shop).iloc[:, 1]).abs().max() < 0.08
    alone = pd.concat(model.predict(shop[row : row + 1]) for row in range(20))
    pd.testing.assert_frame_equal(alone, together[:20], atol=2e-3)


def test_fp16_says_when_it_changes_nothing(penguins, caplog):
    path = mltk.export(mltk.train("trees", penguins, target="species", rounds=3), precision="fp16")
    assert "all of it stays in fp32" in caplog.text
    assert all(t.data_type != onnx.TensorProto.FLOAT16 for t in onnx.load(path).graph.initializer)


def test_with_a_scale_for_each_row_a_huge_row_does_not_blur_the_others():
    random, graph = np.random.default_rng(0), GraphBuilder("test")
    table, weight = (random.normal(size=s).astype(np.float32) for s in ((1024, 64), (64, 32)))
    table[:3] *= np.float32([[0], [1e-3], [1e4]])
    rows = graph.op("Gather", table, graph.input(Port("ids", "int64", ("batch", 2))))
    graph.output(graph.op("MatMul", rows, weight), Port("y", "float32", ("batch", 2, 32)))
    model = graph.model()
    weights = {tensor.name: to_array(tensor) for tensor in model.graph.initializer}
    content = with_row_scales(model, weights).SerializeToString()
    assert len(content) < 0.3 * (table.nbytes + weight.nbytes)
    session, ids = Session(content), np.arange(8).reshape(4, 2)
    together, exact = session.run({"ids": ids})["y"], table[ids] @ weight
    assert (np.abs(together - exact).max(2) <= 0.03 * np.abs(exact).max(2)).all()
    np.testing.assert_array_equal(session.run({"ids": ids[:1]})["y"], together[:1])


def test_a_loss_past_the_limit_writes_nothing(mass_run, penguins, monkeypatch, caplog):
    """A conversion that zeroes the weights leaves the baseline, so its loss is known."""

    def zeroed(network):
        network = copy.deepcopy(network)
        for weight in network.graph.initializer:
            if weight.data_type == onnx.TensorProto.FLOAT:
                weight.CopyFrom(from_array(np.zeros(weight.dims, np.float32), weight.name))
        return network

    monkeypatch.setattr(quantize, "in_fp16", zeroed)
    run, scores = shutil.copytree(mass_run, "run"), mass_run.metrics["valid"]
    points = 100 * (scores["r2"] - scores["baseline"]["r2"])
    export = functools.partial(mltk.export, run, "small.onnx", precision="fp16")
    with pytest.raises(mltk.MltkError, match=rf"(?s)loses {points:.2f} .*Nothing was written"):
        export(data=penguins, max_loss=points - 0.1)
    with pytest.raises(mltk.MltkError, match=r"--max-loss is 1\."):
        export()
    assert not Path("small.onnx").exists() and "data was in memory" in caplog.text
    accepted = mltk.load(export(data=penguins, max_loss=points + 0.1))
    assert accepted.metadata["precision"]["loss"] == pytest.approx(points, abs=0.01)


@pytest.mark.matrix
@pytest.mark.parametrize("precision", ["int8", "fp16"])
@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("transformer", {"task": "generate"}),
        ("nat", {}),
        ("rnn", {"task": "tag"}),
        ("cnn", {}),
        ("gnn", {}),
    ],
)
def test_other_families(family, options, precision):
    run = mltk.train(family, epochs=8, **options)
    path = mltk.export(run, precision=precision, max_loss=10)
    assert not any(name.startswith("DynamicQuantize") for name in operators(path))
    assert path.stat().st_size < mltk.export(run, "fp32.onnx").stat().st_size or family == "gnn"
    if family in ("transformer", "rnn"):
        texts = pd.read_csv(store.example(run.path)).head(40)
        alone = pd.concat(mltk.load(path).predict(texts[row : row + 1]) for row in range(8))
        assert (
            list(alone["prediction"])
            == list(mltk.load(path).predict(texts)["prediction"])[: len(alone)]
        )
    assert len(mltk.load(path).predict(store.example(run.path))) > 100


def test_a_network_past_the_limit_is_refused_before_it_is_built(monkeypatch):
    monkeypatch.setattr(setup, "MAX_BYTES", 2**25)
    with pytest.raises(mltk.MltkError, match="weights take over 2 GB"):
        mltk.train("mlp", widths=[16_384] * 100)
    assert not Path("runs").exists()
