"""int8 and fp16, and the size of a file."""

from pathlib import Path

import onnx
import pandas as pd
import pytest

import mltk
from mltk.core import runs
from mltk.core.training import starting
from mltk.exports.compose import graphs_in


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
    held_out = shop.iloc[[row - 2 for row in runs.read_json(run.path / runs.SPLIT)["valid_rows"]]]
    assert about["before"] == run.metrics["valid"]["accuracy"] and not about["depends_on_batch"]
    assert about["after"] == model.evaluate(held_out)["accuracy"]
    assert f"accuracy {about['before']:.4f} before" in said and "ms after" in said
    together = model.predict(shop)
    assert (together.iloc[:, 1] - original.predict(shop).iloc[:, 1]).abs().max() < 0.08
    alone = pd.concat(model.predict(shop[row : row + 1]) for row in range(20))
    pd.testing.assert_frame_equal(alone, together[:20], atol=2e-3)


def test_a_loss_past_the_limit_writes_nothing(shop_run, caplog):
    with pytest.raises(mltk.MltkError, match=r"(?s)--max-loss is -1\..*Nothing was written"):
        mltk.export(shop_run, "small.onnx", precision="int8", max_loss=-1)
    assert not Path("small.onnx").exists() and "data was in memory" in caplog.text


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
def test_other_families(family, options, precision, caplog):
    run = mltk.train(family, epochs=8, **options)
    path = mltk.export(run, precision=precision, max_loss=10)
    scaled = precision == "int8" and family in ("transformer", "rnn")
    assert ("depends on the rest of its batch" in caplog.text) == scaled
    assert scaled == any(name.startswith("DynamicQuantize") for name in operators(path))
    assert len(mltk.load(path).predict(runs.example(run.path))) > 100


def test_a_network_past_the_limit_is_refused_before_it_is_built(monkeypatch):
    monkeypatch.setattr(starting, "MAX_BYTES", 2**25)
    with pytest.raises(mltk.MltkError, match="weights take over 2 GB"):
        mltk.train("mlp", widths=[16_384] * 100)
    assert not Path("runs").exists()
