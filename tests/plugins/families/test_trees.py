"""The `trees` family, against LightGBM itself and against closed forms."""

import copy
import itertools
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import log_loss

import mltk
from mltk.core.onnx.sessions import Session
from mltk.core.runs import store
from mltk.core.runs.loading import load_run
from mltk.core.settings import ReadOptions
from mltk.exports.onnx.assemble import Assembly
from mltk.exports.onnx.versions import oldest_onnxruntime
from mltk.plugins import Classify, Head, Regress
from mltk.plugins.families.trees import Options, library
from mltk.plugins.families.trees.boosting import _hurried_rate
from mltk.plugins.families.trees.objectives import Objective, derivatives
from mltk.plugins.families.trees.onnx_graph import to_onnx


@pytest.fixture(scope="module")
def run(shop, tmp_path_factory):
    run = mltk.train("trees", shop, target="Churn", rounds=60, out=tmp_path_factory.mktemp("trees"))
    mltk.export(run)
    return run


def splits(node):
    if "leaf_value" not in node:
        yield node["split_feature"], float(node["threshold"])
        yield from splits(node["left_child"])
        yield from splits(node["right_child"])


def test_the_graph_goes_lightgbms_way_on_and_beside_every_threshold(run):
    trained = load_run(run)
    assembly, boosters = Assembly(trained), trained.model.boosters
    tensors = assembly.tensors(trained.sample)
    width, base = tensors["numbers"].shape[1], np.hstack(list(tensors.values())).astype(np.float32)
    trees = (tree["tree_structure"] for b in boosters for tree in b.dump_model()["tree_info"])
    rows = []
    for column, threshold in sorted({split for tree in trees for split in splits(tree)}):
        on = np.float32(threshold)
        near = np.nextafter(on, np.float32([-9, 9])) if column < width else (0, 99)
        for value in (on, *near) if abs(on) > 1e-30 else (0, 1e-30, -1e-30):
            rows.append(base[len(rows) % len(base)].copy())
            rows[-1][column] = value
    matrix = np.array(rows)
    assert len(matrix) > 500

    session = Session(assembly.graphs["model"].proto.SerializeToString())
    feeds = {"numbers": matrix[:, :width].copy(), "categories": matrix[:, width:].astype(np.int64)}
    added = session.run(feeds)["outputs"] - trained.model.bias.numpy()
    expected = np.mean([booster.predict(matrix, raw_score=True) for booster in boosters], axis=0)
    np.testing.assert_allclose(added, np.c_[0 * expected, expected], atol=1e-5)


def test_the_oldest_onnxruntime_follows_every_shape_of_tree(other_runtime):
    def tree(kind, threshold, left, right):
        left, right = ({"leaf_value": c} if isinstance(c, int) else c for c in (left, right))
        split = {"split_feature": 0, "decision_type": kind, "threshold": threshold}
        return split | {"left_child": left, "right_child": right}

    cases = []
    for kind, order in itertools.product(("<=", "=="), itertools.permutations(range(3))):
        inner = tree(kind, 0, 1, 2)
        shapes = [inner, tree(kind, 3, inner, 4), tree(kind, 1, 8, tree(kind, 40, 16, 32))]
        dump = {"tree_info": [{"tree_structure": shapes[i]} for i in order]}
        booster = SimpleNamespace(dump_model=dump.copy, num_model_per_iteration=lambda: 1)
        feeds = {
            "numbers": np.float32([[0, 1, 3, 5, 40, 41]]).T,
            "categories": np.ones((6, 1), int),
        }
        example = {name: torch.from_numpy(values) for name, values in feeds.items()}
        graph = to_onnx(SimpleNamespace(boosters=[booster], bias=torch.zeros(1)), example)
        cases.append((graph, feeds))
    other_runtime(oldest_onnxruntime(graph), cases)


def test_the_file_answers_gaps_and_unseen_categories_as_the_library_does(run, shop):
    odd = shop.head(12).assign(Plan=["Gold", None, "Basic"] * 4, Age=[None, 1e6] * 6)
    trained = load_run(run)
    [block] = trained.spec.preprocessor.stream(odd, ReadOptions(), ())
    tensors = Assembly(trained).tensors(block.feeds).values()
    outputs = trained.model(*map(torch.from_numpy, tensors)).numpy()
    expected = trained.spec.head.predict(outputs)["probabilities"]
    np.testing.assert_allclose(mltk.load(run).predict(odd).iloc[:, 1:], expected, atol=1e-5)


def test_every_row_is_trained_on_and_scored_out_of_fold(run, shop):
    scores, stored = run.metrics["valid"], store.read_arrays(run.path / store.VALIDATION)
    rows = store.read_json(run.path / store.SPLIT)["valid_rows"]
    assert sorted(rows) == list(range(len(shop)))
    chances = torch.from_numpy(stored["outputs"]).double().softmax(1)
    assert log_loss(shop["Churn"][rows], chances) == pytest.approx(scores["log_loss"], rel=0.05)
    assert scores["auc"] > 0.85
    assert mltk.load(run).evaluate(shop)["log_loss"] < 0.85 * scores["log_loss"]


@pytest.mark.matrix
def test_groups_stay_in_one_fold_and_time_is_held_out():
    random = np.random.default_rng(0)
    group = np.arange(600) // 10
    frame = pd.DataFrame({"who": group, "x": random.random(60)[group], "day": group + 1000})
    frame["y"] = random.normal(size=60)[group]  # Only a model that saw the group can know it.

    def train(**options):
        return mltk.train("trees", frame, target="y", rounds=100, min_leaf=2, **options)

    assert train(split="random").metrics["valid"]["r2"] > 0.8
    assert train().metrics["valid"]["r2"] < 0.2
    assert train(group="who").metrics["valid"]["r2"] < 0.2
    held = store.read_json(train(order="day").path / store.SPLIT)["valid_rows"]
    assert held == list(range(480, 600))


@dataclass(frozen=True)
class Quantiles(Head):
    task, outputs = "quantiles", 2
    to_onnx = predict = None

    def loss(self, outputs, target):
        errors, levels = target[:, None] - outputs, torch.tensor([0.1, 0.9])
        return torch.maximum(levels * errors, (levels - 1) * errors).mean()


@pytest.mark.parametrize(
    ("head", "native", "width"),
    [
        (Classify("y", ("a", "b"), (0.5, 0.5)), "binary", 1),
        (Classify("y", ("a", "b", "c"), (0.4, 0.3, 0.3)), "multiclass", 3),
        (Classify("y", ("a", "b"), (0.5, 0.5), (1.0, 3.0)), None, 1),
        (Regress("y", 0.0, 1.0), "regression", 1),
        (Quantiles(), None, 2),
    ],
)
def test_an_objective_is_native_only_if_it_is_the_heads_loss(head, native, width):
    target = torch.arange(90) % head.outputs if isinstance(head, Classify) else torch.arange(90.0)
    objective = Objective.of(head, target)
    assert (objective.native, objective.width) == (native, width)


def test_derivatives_are_those_of_the_softmax():
    outputs, target = (
        torch.randn(7, 3, generator=torch.Generator().manual_seed(0)),
        torch.arange(7) % 3,
    )
    gradient, curvature = derivatives(
        Classify("y", ("a", "b", "c"), (0.4, 0.3, 0.3)), outputs, target
    )
    chances = outputs.softmax(1)
    torch.testing.assert_close(gradient, chances - torch.eye(3)[target])
    torch.testing.assert_close(curvature, chances * (1 - chances))


@pytest.mark.matrix
def test_a_custom_objective_finds_the_quantiles(monkeypatch):
    random = np.random.default_rng(0)
    x = random.integers(0, 2, 3000)
    frame = pd.DataFrame({"x": x, "y": 4 * x + (1 + x) * random.normal(size=len(x))})
    monkeypatch.setattr(
        Regress,
        "loss",
        lambda _, o, t: Quantiles().loss(o.expand(-1, 2), t) + (t - o[:, 0]).mean() * 0.4,
    )
    run = mltk.train("trees", frame, target="y", rounds=200, learning_rate=0.1)
    # That loss is the pinball loss at 0.9, less a constant.
    predicted = mltk.load(mltk.export(run)).predict({"x": [0, 1]})["prediction"]
    np.testing.assert_allclose(predicted, frame.groupby("x")["y"].quantile(0.9), atol=0.1)


def test_class_weights_move_the_odds_by_their_ratio():
    frame = pd.DataFrame({"x": [0, 1] * 300, "y": list("abababaaba") * 60})
    run = mltk.train("trees", frame, target="y", class_weights="b=3", rounds=100, learning_rate=0.2)
    outputs = store.read_arrays(run.path / store.VALIDATION)["outputs"]
    odds = np.sort(np.exp(outputs[:, 1] - outputs[:, 0])).reshape(2, -1).mean(1)
    np.testing.assert_allclose(odds, [3 * 1 / 4, 3 * 3 / 2], rtol=0.15)


def test_a_table_too_small_to_split_still_exports():
    frame = pd.DataFrame({"x": [1.5, 2, 3, 4, 5, 6], "y": [1.0, 4, 2, 8, 5, 7]})
    model = mltk.load(mltk.export(mltk.train("trees", frame, target="y")))
    assert model.predict(frame)["prediction"].between(1, 8).all()


def test_the_rate_rises_only_when_time_is_short():
    options = Options(learning_rate=0.04)
    rates = [_hurried_rate(options, rounds) for rounds in (np.inf, 750, 375, 0)]
    assert rates == pytest.approx([0.04, 0.04, 0.08, 0.15])


@pytest.mark.parametrize("options", [{}, {"class_weights": "Left=2"}], ids=["native", "custom"])
def test_in_a_process_of_its_own_lightgbm_grows_the_same_trees(shop, monkeypatch, options):
    options = {"target": "Churn", "rounds": 20, "valid": shop[:99], **options}
    inside = mltk.train("trees", shop, **options)
    expected = inside.predict(shop[:9])
    monkeypatch.setattr(library, "APART", True)
    monkeypatch.setitem(sys.modules, "lightgbm", None)  # Importing it here now fails.
    apart = mltk.train("trees", shop, **options)
    assert (apart.path / store.WEIGHTS).read_bytes() == (inside.path / store.WEIGHTS).read_bytes()
    pd.testing.assert_frame_equal(apart.predict(shop[:9]), expected)


def test_that_process_has_one_openmp_and_loaded_trees_outlive_it(run, monkeypatch):
    monkeypatch.setattr(library, "APART", True)
    booster = copy.deepcopy(load_run(run).model).boosters[0]
    count, child = booster.num_trees(), library._Proxy._latest[0]._child
    if sys.platform == "linux":
        loaded = Path(f"/proc/{child.pid}/maps").read_text("utf-8")
        assert "lightgbm" in loaded and "libtorch" not in loaded and "sklearn" not in loaded
    with pytest.raises(mltk.MltkError, match=r"LightGBM failed .*number of features"):
        booster.predict(np.zeros((1, 999)))
    child.stdin.close()  # As when this process is killed.
    assert child.wait(60) == 0
    library._Proxy._latest[0].stop()
    assert booster.num_trees() == count > 0


@pytest.mark.matrix
def test_auto_with_lightgbm_apart_never_imports_it():
    script = (
        "import sys, mltk; from mltk.plugins.families.trees import library; library.APART = True\n"
        "run = mltk.train('auto', member=['trees', 'linear'], processes=1, max_time=15)\n"
        "mltk.export(run); mltk.diagnose(run); assert 'lightgbm' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
