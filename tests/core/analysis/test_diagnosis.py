"""`mltk diagnose`: each verdict on a planted fault, and the figures against closed forms."""

import math
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import scipy.stats
import torch
from sklearn import datasets

import mltk
from mltk.core.analysis.diagnosis.confidence import confidence_interval
from mltk.core.analysis.diagnosis.curvature import extremes, kind_of_point
from mltk.core.analysis.report import page
from mltk.core.contract.head import scored
from mltk.core.runs import store
from mltk.plugins.heads.classify import Classify


def made(count, rule, noise=0.0, seed=0, columns=4):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(count, columns))).add_prefix("x")
    return frame.assign(y=rule(frame) ^ (random.random(count) < noise))


def line(frame):
    return frame["x0"] + frame["x1"] > 0


def cross(frame):
    return frame["x0"] * frame["x1"] > 0


def diagnosed(family, frame, test=None, **options):
    return mltk.diagnose(mltk.train(family, frame, target="y", **options), data=frame, test=test)


def test_a_rate_that_is_too_low_and_following_the_advice(words_of, cli):
    made(400, line).to_csv("line.csv", index=False)
    cli("train", "mlp", "line.csv", "--learning-rate", 1e-7, "--epochs", 5, "--widths", 16)
    found = cli("diagnose", "--json").json()
    assert (
        found["verdict"] == "optimisation" and found["stopped"]["point"] == "not a critical point"
    )
    assert cli(*words_of(found["next"]), "--json").json()["metrics"]["valid"]["accuracy"] > 0.9


def test_a_deep_sigmoid_network_has_vanishing_gradients():
    options = {"widths": [8] * 10, "activation": "sigmoid", "epochs": 10}
    found = diagnosed("mlp", made(300, line), **options)
    assert found["verdict"] == "optimisation"
    faults = [layer["faults"] for layer in found["gradient_flow"]]
    assert "vanishing" in faults[0] and not faults[-1]


def test_dead_units(cli):
    run = mltk.train("mlp", widths=[8], epochs=30)
    weights = safetensors.torch.load((run.path / store.WEIGHTS).read_bytes())
    weights["layers.0.bias"][:6] = -99
    safetensors.torch.save_file(weights, run.path / store.WEIGHTS)
    said = cli("diagnose", run).stdout
    assert "Dead units: 'layers.0'" in said and "75%" in said
    assert "How sure the score is. On " in said


def test_a_line_cannot_fit_a_cross():
    found = diagnosed("linear", made(600, cross))
    assert found["verdict"] == "model_bias" and "--degree 2" in found["next"]


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("linear", {"degree": 3, "l2": 1e-4}),
        ("mlp", {"dropout": 0, "weight_decay": 0, "patience": 0, "epochs": 80}),
    ],
)
def test_overfitting(family, options):
    assert (
        diagnosed(family, made(200, line, 0.15, columns=10), **options)["verdict"] == "overfitting"
    )


def test_mismatch_names_the_column_that_moved():
    frame, test = made(1000, line, 0.02), made(400, line, 0.02, seed=1)
    assert diagnosed("linear", frame, test)["verdict"] == "good"
    found = diagnosed("linear", frame, test.assign(x1=test["x1"] + 2))
    assert found["verdict"] == "mismatch" and [c["name"] for c in found["shift"]["columns"]] == [
        "x1"
    ]
    assert "check its targets" in diagnosed("linear", frame, test.assign(y=~test["y"]))["evidence"]


@pytest.mark.parametrize(
    ("family", "load"),
    [
        ("linear", datasets.load_diabetes),
        ("linear", datasets.load_breast_cancer),
        ("gaussian", datasets.load_wine),
        ("mlp", datasets.load_iris),
        pytest.param("mlp", datasets.load_diabetes, marks=pytest.mark.matrix),
        pytest.param("mlp", datasets.load_breast_cancer, marks=pytest.mark.matrix),
    ],
)
def test_healthy_runs(family, load):
    frame = load(as_frame=True).frame.rename(columns={"target": "y"})
    assert diagnosed(family, frame)["verdict"] == "good"


def test_one_row_that_carries_the_loss(write_report, monkeypatch):
    monkeypatch.setattr(page, "write", write_report)
    frame = made(300, line).assign(y=lambda f: f["x0"] + np.random.default_rng(1).normal(size=300))
    frame.loc[250, "x0"] = 40
    run = mltk.train("linear", frame[:200], valid=frame[200:].rename_axis("row"), target="y")
    errors = (mltk.load(mltk.export(run)).predict(frame[200:])["prediction"] - frame["y"]) ** 2
    said = f"Row 250 carries {errors[250] / errors.sum():.0%} of the loss on 100 validation"
    assert said in (run.path / store.REPORT).read_text("utf-8")

    frame.loc[250, "x0"] = 0
    held_out = store.read_json(mltk.train("linear", frame, target="y").path / store.SPLIT)
    frame.loc[row := held_out["valid_rows"][0], "x0"] = 40
    found = diagnosed("linear", frame)
    assert found["verdict"] == "outliers" and found["outliers"]["rows"] == [row]
    assert found["next"].endswith("--seed 1")


def test_noise_is_no_fault():
    assert diagnosed("mlp", made(600, line, 0.3), widths=[32])["verdict"] == "good"


@pytest.mark.matrix
@pytest.mark.parametrize("name", ["image", "text", "words", "pairs", "series", "nodes", "graphs"])
def test_every_kind(stored, name):
    run = shutil.copytree(stored / name, name)
    found = mltk.diagnose(run, test=store.example(stored / name))
    # The test examples are the run's own, and its losses and layers are on record.
    assert found["verdict"] != "mismatch" and not found["shift"]["apart"]
    if log_loss := mltk.Run(run).metrics["valid"].get("log_loss"):
        assert found["losses"]["valid"] == pytest.approx(log_loss, rel=1e-3)
    stopped = found["stopped"]
    if "time ran out" not in stopped.get("reason", ""):  # As it may on a busy machine.
        assert stopped["gradient_norm"] > 0
        assert stopped["least_eigenvalue"] < stopped["greatest_eigenvalue"] > 0
    weights = safetensors.torch.load_file(Path(run, store.WEIGHTS))
    layers = {layer["layer"]: layer["gradient"] for layer in found["gradient_flow"]}
    assert len(layers) > 1 and layers.keys() <= {key.rpartition(".")[0] for key in weights}
    assert all(0 < gradient < math.inf for gradient in layers.values())


def test_eigenvalues_against_a_full_hessian():
    torch.manual_seed(0)
    x = torch.randn(50, 3, dtype=torch.float64)
    y = x[:, :1] - 2 * x[:, 1:2]

    def loss(weights):
        return ((x @ weights[:12].view(3, 4)).tanh() @ weights[12:, None] - y).square().mean()

    for weights in (torch.randn(16).double(), torch.zeros(16).double()):
        wanted = torch.linalg.eigvalsh(torch.autograd.functional.hessian(loss, weights))[[0, -1]]
        found = extremes(loss(weights.requires_grad_()), [weights], 1e-8)
        assert found == pytest.approx(wanted.tolist(), rel=1e-5)
    # With all weights at 0 there is no gradient, and the eigenvalues are ±2 |X'y| / n.
    assert found[1] == pytest.approx(float(2 * (x.T @ y).norm() / 50))
    assert kind_of_point(0, *found, 1) == "saddle"
    # One steep direction excuses neither a slope nor a fall along another.
    cases = [(0, 0, 2), (0, -2, -1), (1, 1, 2), (0.25, -0.72, 300), (0.001, -0.72, 300)]
    assert [kind_of_point(*case, 1) for case in cases] == [
        "minimum",
        "maximum",
        "not a critical point",
        "not a critical point",
        "saddle",
    ]


def test_certainty_against_the_binomial():
    outputs, truth = np.tile([1.0, 0], (1000, 1)), (np.arange(1000) < 200).astype(int)
    head = Classify("y", ("a", "b"), (0.5, 0.5))
    found = confidence_interval(scored(head, {"outputs": outputs, "truth": truth}), 100, 0.1)
    wanted = np.array(scipy.stats.binom.interval(0.95, 1000, 0.8)) / 1000
    assert found["interval"] == pytest.approx(wanted, abs=0.004)
    bound = found["hoeffding"]
    assert bound["chance"] == pytest.approx(200 * math.exp(-20)) and bound["rows_needed"] == 415
    assert 200 * math.exp(-2000 * bound["within"] ** 2) == pytest.approx(0.05)


def test_data_that_is_gone(shop_run):
    with pytest.raises(mltk.MltkError, match=r"was in memory\. Name it with --data"):
        mltk.diagnose(shop_run)


def test_a_run_that_was_cut_short_is_told_to_take_longer():
    found = diagnosed("mlp", made(300, cross), widths=[32], max_time=0.001)
    assert found["verdict"] == "optimisation" and found["next"].endswith("--max-time 60")


def test_new_classes_and_a_shift_with_no_target():
    frame = made(400, line)
    found = diagnosed(
        "linear", frame, frame.assign(y=frame["y"].where(frame.index % 2 == 0, "new"))
    )
    assert found["verdict"] == "mismatch" and found["evidence"].startswith("50% of the test")
    rows = frame.drop(columns="y")
    assert (
        mltk.diagnose(mltk.train("distribution", rows), data=rows, test=rows + 6)["verdict"]
        == "mismatch"
    )


@pytest.mark.parametrize("family", ["trees", "linear", "mlp"])
def test_on_noise_nothing_beats_the_baseline_and_no_column_matters(
    family, write_report, monkeypatch
):
    monkeypatch.setattr(page, "write", write_report)
    frame = made(800, line, 0.5, columns=2)
    run = mltk.train(family, frame, target="y", **({"widths": [8]} if family == "mlp" else {}))
    found = mltk.diagnose(run, data=frame)
    assert found["verdict"] == "no_signal" and found["importance"] == {"x0": 0, "x1": 0}
    assert min(trial["valid"] for trial in found["experiments"]) > math.log(2) - 0.02
    mltk.export(run)
    report = (run.path / store.REPORT).read_text("utf-8")
    assert 'alt="Importance"' not in report and 'alt="Effects"' not in report
    assert "no more than chance" in report and "not clearly better than" in report


def test_a_run_that_ran_out_of_time_is_not_good():
    found = diagnosed("trees", made(600, line, 0.1), max_time=0, learning_rate=0.15, leaves=4)
    assert found["verdict"] == "optimisation" and "--max-time 60" in found["next"]


def test_weighted_noise_is_judged_against_the_weighted_baseline():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(600, 3))).add_prefix("x")
    frame["y"] = random.choice(["a", "b"], 600)
    frame["w"] = np.where(frame["y"] == "a", 5, 1)
    run = mltk.train("linear", frame, target="y", weight="w")
    assert mltk.diagnose(run, data=frame)["verdict"] == "no_signal"
