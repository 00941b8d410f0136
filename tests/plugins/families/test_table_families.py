"""`linear` and `gaussian` against scikit-learn, and the layers of `mlp` against their formulas."""

import functools

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from scipy.special import softmax
from scipy.stats import multivariate_normal
from sklearn import datasets
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

import mltk
from mltk.core.runs import store
from mltk.core.runs.loading import load_run
from mltk.plugins.families.mlp.model import Dropout, FoldedNumbers, RadialBasis, fold
from mltk.plugins.kinds.table import penalised

WINE = datasets.load_wine(as_frame=True).frame.iloc[:, [0, 1, 2, 3, 6, 13]]
DIABETES = datasets.load_diabetes(as_frame=True, scaled=False).frame[["age", "bmi", "bp", "target"]]


def outputs(family, frame, **options):
    """The fitted network's outputs for the very rows that it was fitted to."""
    run = mltk.train(family, frame, valid=frame, target="target", **options)
    return store.read_arrays(run.path / store.VALIDATION)["outputs"].astype(float)


def features(frame, degree=1):
    x = frame.drop(columns="target")
    terms = PolynomialFeatures(degree, include_bias=False).fit_transform(x - x.median())
    return StandardScaler().fit_transform(terms)


@pytest.mark.parametrize(("degree", "l2"), [(1, 0), (1, 50), (3, 0), (4, 2)])
def test_linear_regression(degree, l2):
    x, y = features(DIABETES, degree), DIABETES["target"]
    theirs = (Ridge(alpha=l2) if l2 else LinearRegression()).fit(x, y).predict(x)
    ours = outputs("linear", DIABETES, degree=degree, l2=l2)[:, 0] * y.std(ddof=0) + y.mean()
    np.testing.assert_allclose(ours, theirs, atol=2e-3)


@pytest.mark.parametrize(
    ("classes", "degree", "l2", "weights"),
    [(2, 1, 1, None), (3, 1, 1, None), (3, 2, 5, None), (3, 1, 0.1, "balanced")],
)
def test_logistic_regression(classes, degree, l2, weights):
    frame = WINE[WINE["target"] < classes]
    x = features(frame, degree)
    peer = LogisticRegression(C=1 / l2, class_weight=weights, tol=1e-10, max_iter=10_000)
    ours = outputs("linear", frame, degree=degree, l2=l2, class_weights=weights)
    theirs = peer.fit(x, frame["target"]).predict_proba(x)
    np.testing.assert_allclose(softmax(ours, axis=1), theirs, atol=1e-4)


def test_the_weights_that_inspect_shows_give_the_prediction(mass_run, penguins, cli):
    model = mltk.load(mass_run)
    weights = {row["term"]: row["weight"] for row in model.metadata["details"]["weights"]}
    penguin = penguins.drop(columns="body_mass_g").iloc[0].to_dict()
    by_hand = weights["(intercept)"] + sum(
        weights[f"{name} = {value}"] if isinstance(value, str) else weights[name] * value
        for name, value in penguin.items()
    )
    by_hand += sum(weight for term, weight in weights.items() if term.endswith("is missing = no"))
    assert model.predict(penguin)["prediction"][0] == pytest.approx(by_hand, rel=1e-5)
    assert "species = Gentoo" in cli("inspect", mass_run).stdout


@pytest.mark.parametrize(
    ("covariance", "peer"),
    [("shared", LinearDiscriminantAnalysis(solver="lsqr")), ("diagonal", GaussianNB())],
)
def test_gaussian_classifiers(covariance, peer):
    theirs = peer.fit(features(WINE), WINE["target"]).predict_proba(features(WINE))
    ours = softmax(outputs("gaussian", WINE, covariance=covariance), axis=1)
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_a_covariance_for_each_class():
    x, y = features(WINE), WINE["target"].to_numpy()
    joint = [
        multivariate_normal(x[y == k].mean(0), np.cov(x[y == k].T, bias=True)).logpdf(x)
        + np.log((y == k).mean())
        for k in range(3)
    ]
    ours = softmax(outputs("gaussian", WINE, covariance="per-class"), axis=1)
    np.testing.assert_allclose(ours, softmax(np.column_stack(joint), axis=1), atol=1e-4)
    peer = QuadraticDiscriminantAnalysis().fit(x, y)
    np.testing.assert_allclose(ours, peer.predict_proba(x), atol=0.02)  # It may divide by n - 1.


@pytest.mark.parametrize("covariance", ["shared", "per-class", "diagonal"])
def test_singular_covariances(covariance):
    frame = WINE.assign(twice=2 * WINE["ash"], flat=WINE["alcohol"] * (WINE["target"] > 0))
    frame = pd.concat([frame, frame[:1].assign(target=7)])  # And a class of one example.
    found = outputs("gaussian", frame, covariance=covariance)
    assert np.isfinite(found).all()
    assert (found.argmax(1) == frame["target"]).mean() > 0.9


def test_radial_basis_units():
    torch.manual_seed(0)
    layer, x = RadialBasis(7, 4), torch.randn(5, 7)
    expected = torch.exp(-layer.log_gamma.exp() * torch.cdist(x, layer.centres) ** 2 / 7)
    torch.testing.assert_close(layer(x), expected)


def test_dropout_drops_its_share_of_every_unit_and_keeps_the_mean():
    torch.manual_seed(0)
    ones = torch.ones(20_001, 7)
    dropped = Dropout(0.25)(ones)
    assert dropped.unique().tolist() == pytest.approx([0, 4 / 3])
    assert (dropped == 0).float().mean(0).tolist() == pytest.approx([0.25] * 7, abs=0.01)
    assert torch.equal(Dropout(0.25).eval()(ones), ones)


def test_an_mlp_answers_a_wild_number_as_it_does_the_largest_that_it_saw(shop_run, shop):
    rows = shop.head(1).loc[[0, 0, 0]].assign(Age=[79, 1e4, 40])
    chances = mltk.load(shop_run).predict(rows)["probability_Left"].tolist()
    assert chances[0] == pytest.approx(chances[1], abs=1e-5)
    assert chances[0] > chances[2] + 0.1


@torch.no_grad()
def test_the_folded_mlp_is_the_trained_one_for_any_number(shop_run):
    trained = load_run(shop_run)
    model, shape = trained.model, trained.spec.preprocessor.shape
    torch.manual_seed(0)
    model.encoder.numbers.bent.normal_()
    numbers = torch.randn(300, len(shape.numbers)) * torch.logspace(-1, 2, 300)[:, None]
    numbers[0], numbers[1] = torch.inf, -torch.inf
    categories = torch.ones(300, len(shape.categories), dtype=torch.int64)
    twin = fold(model)
    assert isinstance(twin.encoder.numbers, FoldedNumbers)
    torch.testing.assert_close(
        twin(numbers, categories), model(numbers, categories), atol=1e-4, rtol=1e-4
    )


def test_one_validation_row_does_not_choose_the_epoch():
    x = np.random.default_rng(0).uniform(-1, 1, 300)
    frame = pd.DataFrame({"x": x, "y": 3 * x})
    valid = frame.tail(100).copy()
    valid.iloc[0] = [1, -1000]  # The better the model, the worse this row, by far the most.
    run = mltk.train("mlp", frame.head(200), valid=valid, epochs=8, widths=(16,))
    assert min(run.history, key=lambda line: line["valid_loss"])["epoch"] >= 7


def test_a_skewed_target_is_learnt_on_a_log_scale_and_answered_in_its_units():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(500, 3)), columns=["a", "b", "c"])
    frame["y"] = 1000 * np.exp(frame.sum(axis=1) / 2)
    plain = {"widths": (), "bins": 0, "embedding": 0, "learning_rate": 0.05, "epochs": 15}
    assert mltk.train("mlp", frame, log_target=False, **plain).metrics["valid"]["r2"] < 0.9
    model = mltk.load(mltk.export(mltk.train("mlp", frame, weight_decay=0, **plain)))
    answer = model.predict({"a": 1, "b": 0.5, "c": 0.5})["prediction"][0]
    assert answer == pytest.approx(1000 * np.e, rel=0.05)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_conjugate_gradients_reach_scikit_learns_logistic_regression(form, monkeypatch):
    monkeypatch.setattr(penalised, "_GAIN", 1e-7)
    x, y = features(WINE).clip(0).astype(np.float32), torch.tensor(WINE["target"].to_numpy())
    loss = functools.partial(torch.nn.functional.cross_entropy, target=y, reduction="sum")
    model = penalised.PenalisedModel(form(x), loss, 3)
    for c in (0.1, 3):
        model.fit(1 / c)
        expected = LogisticRegression(C=c, tol=1e-8, max_iter=999).fit(x, y).predict_proba(x)
        np.testing.assert_allclose(model.predict(form(x)).softmax(1), expected, atol=3e-3)


def test_members_learn_apart_and_answer_together():
    options = {"members": 3, "frequency": 0.3, "epochs": 15}
    run = mltk.train("mlp", WINE, target="target", task="classify", **options)
    assert mltk.load(mltk.export(run)).evaluate(WINE)["accuracy"] > 0.9
    model, inputs = load_run(run).model, (torch.randn(7, 5), torch.zeros(7, 0, dtype=torch.int64))
    each = model(*inputs, each=True).view(3, 7, 3)
    torch.testing.assert_close(each.mean(0), model(*inputs))
    assert each.std(0).mean() > 0.01
