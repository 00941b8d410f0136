"""The `forest` family, against scikit-learn's own predictions."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.ensemble import ExtraTreesRegressor

import mltk
from mltk.core.onnx.sessions import Session
from mltk.core.runs.loading import load_run
from mltk.plugins.families.forest.growing import _store
from mltk.plugins.families.forest.model import Forest

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("min_leaf", [3, 150])  # With the second, a tree is a single leaf.
def test_torch_and_the_graph_give_scikit_learns_means(min_leaf):
    numbers, codes = torch.randn(200, 3), torch.randint(5, (200, 2))
    matrix = torch.cat([numbers, codes], 1).numpy()
    target = np.column_stack([np.sin(matrix[:, 0]), matrix[:, 3] == 2])
    folds = [ExtraTreesRegressor(4, min_samples_leaf=min_leaf).fit(matrix, target) for _ in "ab"]
    trained, model = Forest(2), Forest(2)
    _store(trained, [fold.estimators_ for fold in folds])
    trained.link.cover(torch.from_numpy(target).float())
    trained.link.weights[0] = 1
    model.load_state_dict(trained.state_dict())
    example = {"numbers": torch.randn(50, 3), "categories": torch.randint(5, (50, 2))}
    expected = [fold.predict(torch.cat(list(example.values()), 1).numpy()) for fold in folds]
    graph = Session(model.to_onnx(example).SerializeToString())
    exported = graph.run({name: tensor.numpy() for name, tensor in example.items()})["outputs"]
    for found in (model(*example.values()), exported):
        np.testing.assert_allclose(found, np.mean(expected, 0), atol=1e-5)
    np.testing.assert_allclose(model.by_fold()[1](*example.values()), expected[1], atol=1e-5)


def test_its_probabilities_are_the_true_ones_for_a_rare_class_too():
    groups = RANDOM.integers(3, size=3000)
    chances = np.array([[0.9, 0.08, 0.02], [0.3, 0.68, 0.02], [0.4, 0.3, 0.3]])
    classes = [RANDOM.choice(list("abc"), p=chances[group]) for group in groups]
    frame = pd.DataFrame({"group": np.array(list("xyz"))[groups], "y": classes})
    run = mltk.train("forest", frame, target="y", trees=8, split="random")
    found = mltk.load(mltk.export(run)).predict(pd.DataFrame({"group": list("xyz")}))
    np.testing.assert_allclose(found.iloc[:, 1:], chances, atol=0.04)


def test_the_file_holds_no_extreme_target_and_a_refit_is_not_biased():
    x = RANDOM.normal(size=400)
    frame = pd.DataFrame({"day": np.arange(400), "x": x, "y": 5 * x + np.arange(400) / 40})
    frame.loc[399, "y"] = 60
    run = mltk.train("forest", frame, target="y", order="day", trees=8)
    link = load_run(run).model.link
    assert not (link.low.any() or link.high.any() or link.weights[1:].any())
    predicted = mltk.load(mltk.export(run)).predict(frame)["prediction"]
    assert abs(predicted.mean() - frame["y"].mean()) < 2.5
