"""The file itself: what it holds, and that it needs nothing but onnxruntime."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

import mltk
from mltk import MltkError
from mltk.core.onnx.builder import GraphBuilder
from mltk.core.onnx.ports import Port
from mltk.core.onnx.sessions import Session
from mltk.exports.onnx.compose import compose
from mltk.plugins.heads.regress import Regress


def test_answers_raw_columns_with_onnxruntime_alone(shop_run, python):
    printed = python(f"""
        import json, sys
        import numpy as np, onnxruntime as ort
        session = ort.InferenceSession({str(shop_run.path / "model.onnx")!r})
        names, chances = session.run(None, {{
            "Age": np.array([79, np.nan], np.float32),
            "Monthly Fee": np.array([10, 20], np.float32),
            "Plan": np.array(["Basic", ""], object),
            "Joined": np.array([18628, np.nan]),
        }})
        assert not {{"torch", "mltk", "onnx", "pandas"}} & set(sys.modules)
        print(json.dumps([names.tolist(), chances.tolist()]))
    """)
    names, chances = json.loads(printed)
    rows = {
        "Age": [79, None],
        "Monthly Fee": [10, 20],
        "Plan": ["Basic", None],
        "Joined": ["2021-01-01", None],
    }
    ours = mltk.load(shop_run).predict(rows)
    assert names == list(ours["prediction"]) == ["Left", "Stayed"]
    np.testing.assert_allclose(chances, ours[["probability_Left", "probability_Stayed"]])


def test_scores_as_the_torch_model_did(shop_run, shop):
    rows = json.loads((shop_run.path / "split.json").read_text("utf-8"))["valid_rows"]
    scores = mltk.load(shop_run).evaluate(shop.iloc[rows])
    for metric in ("accuracy", "auc", "log_loss"):
        assert scores[metric] == pytest.approx(shop_run.metrics["valid"][metric], abs=1e-5)


def test_holds_its_metadata_and_no_path(shop_run):
    content = (shop_run.path / "model.onnx").read_bytes()
    onnx.checker.check_model(content, full_check=True)
    about = json.loads(onnx.load_from_string(content).metadata_props[0].value)
    assert (about["format"], about["family"], about["classes"]) == (3, "mlp", ["Left", "Stayed"])
    assert about["export_error"] < 1e-5 and {"torch", "onnxruntime"} <= set(about["versions"])
    for path in (shop_run.path.parent, sys.prefix, Path(mltk.__file__).parent, ".py"):
        assert str(path).encode() not in content


def test_a_threshold_moves_the_prediction_of_a_moved_run(shop_run, shop):
    shutil.copytree(shop_run, "a run, déplacé")
    model = mltk.load(mltk.export("a run, déplacé", threshold=0.2))
    answers = model.predict(shop)
    assert answers["probability_Left"].between(0.2, 0.5).any()
    assert (answers["prediction"] == "Left").equals(answers["probability_Left"] >= 0.2)
    assert model.evaluate(shop)["recall"] > mltk.load(shop_run).evaluate(shop)["recall"]
    assert model.metadata["metrics"]["valid"]["threshold"] == 0.2


def test_bad_thresholds(shop_run, mass_run):
    with pytest.raises(MltkError, match="between 0 and 1"):
        mltk.export(shop_run, threshold=30)
    with pytest.raises(MltkError, match="needs two classes"):
        mltk.export(mass_run, threshold=0.3)


def test_tensors_is_the_network_alone(shop_run, shop):
    path = mltk.export(shop_run, "network.onnx", tensors=True)
    assert {node.domain for node in onnx.load(path).graph.node} == {""}
    assert [i.name for i in onnxruntime.InferenceSession(path).get_inputs()] == [
        "numbers",
        "categories",
    ]
    with pytest.raises(MltkError, match="without --tensors"):
        mltk.load(path).predict(shop)


@pytest.mark.parametrize("columns", [["bill_length_mm"], ["island"]])
def test_only_numbers_or_only_categories_under_awkward_names(penguins, columns):
    frame = penguins.dropna()[[*columns, "species"]].set_axis(["layers.0.weight", "y"], axis=1)
    frame["prediction"] = frame["outputs"] = frame["layers.0.weight"]
    model = mltk.load(mltk.export(mltk.train("mlp", frame, target="y", epochs=10)))
    assert model.evaluate(frame)["accuracy"] > 0.65


def test_a_loop_that_reads_outer_weights_survives_joining():
    network = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 20]>
        network (float[batch, 1] x) => (float[batch, 1] y) <float w = {2.0}, int64 n = {3}> {
            y = Loop(n, "", x) <body = step (int64 i, bool go, float[batch, 1] h)
                => (bool on, float[batch, 1] next) { on = Identity(go) next = Mul(h, w) }>
        }
    """)
    front = GraphBuilder("front")
    column = front.op("Unsqueeze", front.input(Port("w", "float32", ("batch",))), np.array([1]))
    front.output(column, Port("mltk/numbers", "float32", ("batch", 1)))
    whole = compose(front.model(), network, Regress("y", mean=100, scale=10).to_onnx)
    answers = Session(whole.SerializeToString()).run({"w": np.array([1, 2], np.float32)})
    assert answers["prediction"].tolist() == [180, 260]


def test_files_that_cannot_be_loaded(shop_run):
    proto = onnx.load(shop_run.path / "model.onnx")
    Path("cut.onnx").write_bytes(proto.SerializeToString()[:5000])
    proto.metadata_props[0].value = '{"format": 99}'
    onnx.save(proto, "newer.onnx")
    del proto.metadata_props[:]
    onnx.save(proto, "foreign.onnx")
    messages = {
        "cut": "not a whole ONNX",
        "newer": "Upgrade mltk",
        "foreign": "did not export",
        "no": "not exist",
    }
    for name, message in messages.items():
        with pytest.raises(MltkError, match=message):
            mltk.load(f"{name}.onnx")


@pytest.mark.parametrize("name", ["run.json", "schema.json", "weights.safetensors", "sample.npz"])
def test_a_damaged_run_names_the_file(shop_run, name):
    shutil.copytree(shop_run, "run")
    Path("run", name).write_bytes(Path("run", name).read_bytes()[:100])
    with pytest.raises(MltkError, match=f"{name} is damaged"):
        mltk.export("run")
