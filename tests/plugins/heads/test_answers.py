"""Several labels, several targets, ranges, weights and calibration, against outside oracles."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import MultiLabelBinarizer
from starlette.testclient import TestClient

import mltk
from mltk.core.analysis.report import page
from mltk.core.contract.family import load_family
from mltk.core.onnx.ports import WEIGHT
from mltk.core.runs.loading import load_run
from mltk.core.training.config import resolve_config
from mltk.core.training.prepare import prepare
from mltk.plugins.heads.classify import Classify

LABELS = ["east", "far", "north"]


def points(count, seed=0):
    """Each column but x and z is a target. The noise of `y` grows with z."""
    random = np.random.default_rng(seed)
    x, z = random.normal(size=(2, count))
    has = np.stack([x, x - z - 1, z], 1) + random.normal(0, 0.4, (count, 3)) > 0
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "y": 100 + 10 * x + np.exp(0.7 * z) * random.normal(size=count),
            "side": np.where(has[:, 0], "right", "left"),
            "tags": [";".join(np.array(LABELS)[row]) for row in has],
        }
    )


def prepared(frame, family="mlp", **options):
    return prepare(resolve_config(load_family(family), {"data": frame, **options}, None))


def serve(run, example):
    return TestClient(mltk.make_app(run)).post("/predict", json=example).json()


@pytest.fixture
def report(write_report, monkeypatch):
    monkeypatch.setattr(page, "write", write_report)
    return lambda run: (Path(run) / "report.html").read_text("utf-8")


def test_labels_against_scikit_learn(cli, report):
    run = mltk.train("linear", points(900)[["x", "z", "tags"]], target="tags", task="multilabel")
    model, new = mltk.load(mltk.export(run)), points(400, seed=1)
    answers, scores = model.predict(new), model.evaluate(new)
    assert list(answers) == ["prediction", *(f"probability_{name}" for name in LABELS)]
    binarizer = MultiLabelBinarizer(classes=LABELS)
    true, given = (
        binarizer.fit_transform([filter(None, text.split(";")) for text in texts])
        for texts in (new["tags"], answers["prediction"])
    )
    assert 0.8 < scores["micro_f1"] == pytest.approx(metrics.f1_score(true, given, average="micro"))
    assert scores["macro_f1"] == pytest.approx(metrics.f1_score(true, given, average="macro"))
    wanted = metrics.average_precision_score(true, answers.iloc[:, 1:])
    assert scores["mean_average_precision"] == pytest.approx(wanted)
    far = scores["per_label"]["far"]
    assert far["recall"] == pytest.approx(metrics.recall_score(true[:, 1], given[:, 1]))
    assert ((answers["probability_far"] >= far["threshold"]) == given[:, 1]).all()
    assert serve(run, {"x": 4, "z": 1})["prediction"] == "east;far;north"
    new.to_csv("new.csv", index=False)
    assert "By label" in cli("evaluate", run, "new.csv").stdout and "By label" in report(run)


@pytest.mark.parametrize("form", ["|", ", ", " ; ", "json", "parquet", "frame"])
def test_labels_however_they_are_written(form):
    frame = points(60)[["x", "tags"]]
    wanted = prepared(frame, target="tags", task="multilabel").truths["train"]["truth"]
    lists = frame.assign(tags=[[t for t in text.split(";") if t] for text in frame["tags"]])
    if form == "json":
        lists.to_json(data := "t.jsonl", orient="records", lines=True)
    elif form == "parquet":
        lists.to_parquet(data := "t.parquet")
    else:
        data = lists if form == "frame" else frame.assign(tags=lists["tags"].map(form.join))
    result = prepared(data, target="tags", task=None if form.isalpha() else "multilabel")
    assert result.spec.head.labels == tuple(LABELS)
    assert (result.truths["train"]["truth"] == wanted).all()


def test_joined_labels_taken_as_classes_get_a_warning(caplog):
    prepared(points(200)[["x", "side"]].replace("left", "Smith, J"), target="side")
    assert "multilabel" not in caplog.text
    prepared(points(200)[["x", "tags"]], target="tags")
    assert "--task multilabel" in caplog.text


def test_several_targets_with_gaps_are_each_fitted_as_if_alone(cli, report):
    frame = points(600).drop(columns="tags")
    frame.loc[::3, "y"], frame.loc[1::3, "side"] = None, None
    frame.to_csv("t.csv", index=False)
    both = ("--target", "Y", "--target", "side", "--l2", 0, "--no-calibrate")
    cli("train", "linear", "t.csv", *both, "--valid", "t.csv", "--out", "run", "--onnx")
    answers = cli("predict", "run", "t.csv").table()
    assert list(answers) == [
        *("prediction_y", "prediction_side", "probability_side_left", "probability_side_right")
    ]
    inputs, has_y, has_side = frame[["x", "z"]], frame["y"].notna(), frame["side"].notna()
    slope = np.linalg.lstsq(inputs.assign(one=1)[has_y], frame["y"][has_y])[0]
    assert np.allclose(answers["prediction_y"], inputs.assign(one=1) @ slope, atol=2e-3)
    peer = LogisticRegression(C=1e9, tol=1e-8).fit(inputs[has_side], frame["side"][has_side])
    assert np.allclose(answers.iloc[:, 2:], peer.predict_proba(inputs), atol=2e-3)
    scores = cli("evaluate", "run", "t.csv", "--json").json()
    errors = (answers["prediction_y"] - frame["y"]).dropna()
    assert scores["examples"] == 600
    assert scores["rmse_y"] == pytest.approx(np.sqrt((errors**2).mean()), 1e-4)
    assert set(serve("run", {"x": 1, "z": 0})["probabilities_side"]) == {"left", "right"}
    assert 'alt="side: Confusion"' in report("run")
    assert mltk.diagnose("run")["certainty"]["metric"] == "mean_loss"


def test_a_range_holds_as_often_as_asked_and_follows_the_noise(report):
    frame = points(5000)[["x", "z", "y"]].rename(columns={"z": "lower"})
    run = mltk.train("linear", frame, target="y", interval=0.8)
    model, new = mltk.load(mltk.export(run)), points(4000, seed=1).rename(columns={"z": "lower"})
    answers, scores = model.predict(new), model.evaluate(new)
    assert list(answers) == ["prediction", "lower", "upper"]
    assert (np.diff(answers[["lower", "prediction", "upper"]]) > 0).all()
    covered, widths = new["y"].between(*answers.values.T[1:]), answers["upper"] - answers["lower"]
    assert scores["coverage"] == pytest.approx(covered.mean()) == pytest.approx(0.8, abs=0.03)
    assert scores["mean_width"] == pytest.approx(widths.mean(), 1e-4)
    assert widths[new["lower"] > 1].mean() > 2 * widths[new["lower"] < -1].mean()
    assert 'alt="Ranges"' in (run.path / "mistakes.html").read_text("utf-8")
    assert 'alt="Ranges"' not in report(run)


def test_a_weighted_range_covers_its_share_of_the_weight():
    weights = np.arange(200) % 4
    truth = np.random.default_rng(0).normal(scale=1 + weights)
    frame = points(100)[["x", "y"]].eval("y = y - y.mean()")
    head = prepared(frame, target="y", interval=0.8).spec.head
    held = {"outputs": np.zeros((200, 3), np.float32), "truth": truth, WEIGHT: weights}
    answers = head.calibrate(held).predict(held["outputs"])
    inside = (answers["lower"] - 1e-4 <= truth) & (truth <= answers["upper"] + 1e-4)
    assert 0.8 <= np.average(inside, weights=weights) < 0.82


def test_a_range_is_calibrated_on_rows_of_its_own():
    result = prepared(points(500)[["x", "y"]], target="y", task="regress", interval=0.9)
    parts = [set(result.truths[name]["truth"]) for name in ("train", "valid", "calibration")]
    assert sum(map(len, parts)) == len(set.union(*parts)) == 500 and all(parts)
    with pytest.raises(mltk.MltkError, match="needs 99 examples"):
        mltk.train("linear", points(100)[["x", "y"]], target="y", interval=0.99)
    with pytest.raises(mltk.MltkError, match="--interval is not for the task 'classify'"):
        prepared(points(50), target="side", interval=0.9)


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("y", {"degree": 2}),
        ("side", {"class_weights": "balanced"}),
        ("tags", {"task": "multilabel"}),
    ],
)
def test_a_weight_of_two_is_the_row_twice(target, options):
    frame = points(150)[["x", "z", target]].assign(w=np.arange(150) % 4)
    repeats = frame.loc[frame.index.repeat(frame["w"])].drop(columns="w")
    weighted = mltk.train("linear", frame, valid=frame, target=target, weight="w", **options)
    plain = mltk.train("linear", repeats, valid=repeats, target=target, **options)
    for name, value in load_run(plain).model.state_dict().items():
        assert np.allclose(load_run(weighted).model.state_dict()[name], value, atol=1e-4), name
    for name in plain.metrics["valid"]["baseline"]:
        assert weighted.metrics["valid"][name] == pytest.approx(plain.metrics["valid"][name], 1e-4)


def test_weights_abstaining_and_an_embedding_in_the_shared_loop(cli):
    frame = points(600)[["x", "z", "side"]]
    lying = frame.assign(side=frame["side"].map({"left": "right", "right": "left"}), w=1e-3)
    pd.concat([frame.assign(w=1.0), lying, lying]).to_csv("t.csv", index=False)
    cli("train", "mlp", "t.csv", "--target", "side", "--weight", "w", "--epochs", 8, "--out", "run")
    assert "are answered" in cli("export", "run", "--abstain", 0.8, "--embedding").stderr
    model = mltk.load("run")
    assert [port["name"] for port in model.metadata["inputs"]] == ["x", "z"]
    answers, scores = model.predict(frame), model.evaluate(frame)
    chances, answered = answers.filter(like="probability_"), answers["prediction"] != ""
    assert (answered == (chances.max(axis=1) >= 0.8)).all() and 0.3 < answered.mean() < 1
    assert scores["answered"] == pytest.approx(answered.mean())
    right = answers["prediction"] == frame["side"]
    assert 0.9 < scores["accuracy_answered"] == pytest.approx(right[answered].mean())
    assert model.evaluate("t.csv")["accuracy"] == pytest.approx(right.mean(), abs=0.01)
    # The last layer is linear, so the log-odds are linear in the vector before it.
    vectors, odds = answers.filter(like="embedding_"), np.log(chances.values) @ [1, -1]
    assert list(vectors)[:2] == ["embedding_0", "embedding_1"] and 2 < vectors.shape[1] < 400
    assert np.allclose(
        vectors.assign(one=1) @ np.linalg.lstsq(vectors.assign(one=1), odds)[0], odds, atol=0.01
    )
    assert len(serve("run", {"x": 1, "z": 0})["embedding"]) == vectors.shape[1]


@pytest.mark.parametrize("weight", [-1, None, "heavy"])
def test_a_bad_weight_is_an_error_that_names_its_row(weight):
    frame = points(30)[["x", "y"]].assign(w=1).astype({"w": object})
    frame.loc[7, "w"] = weight
    frame.to_csv("t.csv", index=False)
    with pytest.raises(mltk.MltkError, match="row 9, column 'w'"):
        prepared("t.csv", target="y", weight="w")


def test_a_family_that_would_pass_weights_over_refuses_them():
    with pytest.raises(mltk.MltkError, match="'gaussian' cannot take --weight"):
        mltk.train("gaussian", points(30)[["x", "side"]].assign(w=2), target="side", weight="w")


def test_calibration_finds_a_known_temperature_and_undoes_class_weights():
    random, weights = np.random.default_rng(0), np.array([1.0, 5.0, 0.5])
    logits = 2 * random.normal(size=(5000, 3))
    truth = (logits + random.gumbel(size=logits.shape)).argmax(1)
    outputs = 2.5 * (logits + np.log(weights))
    head = Classify("y", ("a", "b", "c"), (1 / 3,) * 3, tuple(weights), temperature=1.0)
    head = head.calibrate({"outputs": outputs, "truth": truth})
    answers = head.predict(outputs)
    assert head.temperature == pytest.approx(2.5, 0.05)
    assert np.abs(answers["probabilities"] - softmax(logits, axis=1)).max() < 0.02
    assert (head.positions(answers) == outputs.argmax(1)).all()
    off = replace(head, temperature=None).calibrate({"outputs": outputs, "truth": truth})
    assert np.allclose(off.predict(outputs)["probabilities"], softmax(outputs, axis=1))


@pytest.mark.parametrize("count", [3, 10, 30])
def test_calibration_does_no_harm_on_small_sets(count):
    """The model is already calibrated, and many of the sets happen to be classified perfectly."""
    random, head = np.random.default_rng(0), Classify("y", ("a", "b"), (0.5, 0.5), temperature=1.0)
    logits = 4 * random.normal(size=(20_000, 2))
    truth = (logits + random.gumbel(size=logits.shape)).argmax(1)

    def loss(one):
        return -np.log(one.predict(logits)["probabilities"][np.arange(len(truth)), truth]).mean()

    sets = np.arange(60 * count).reshape(60, count)
    losses = [loss(head.calibrate({"outputs": logits[s], "truth": truth[s]})) for s in sets]
    assert np.mean(losses) < 1.02 * loss(head)


def test_each_class_and_the_calibration_error(shop, shop_run):
    model = mltk.load(shop_run)
    answers, scores = model.predict(shop), model.evaluate(shop)
    wanted = metrics.classification_report(shop["Churn"], answers["prediction"], output_dict=True)
    for name, row in scores["per_class"].items():
        assert list(row.values()) == pytest.approx(list(wanted[name].values()))
    confidence = answers.iloc[:, 1:].max(axis=1)
    gaps = (confidence - (answers["prediction"] == shop["Churn"])).groupby(confidence * 15 // 1)
    assert scores["calibration_error"] == pytest.approx(gaps.sum().abs().sum() / len(shop), 1e-3)
    json.dumps(scores)


@pytest.mark.matrix
@pytest.mark.parametrize("task", ["interval", "multilabel", "multitarget"])
def test_each_head_keeps_the_contract(task, cli):
    assert "passed all" in cli("check", "--head", task).stdout
