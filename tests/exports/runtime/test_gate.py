"""What a CI job relies on: the gate, floors, segments, and drift with an exit status."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import mltk


def lapses(count, start, seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": random.normal(size=count), "plan": random.choice(["a", "b"], count)})
    frame["month"] = pd.date_range(start, periods=6, freq="MS")[np.arange(count) * 6 // count]
    return frame.assign(y=np.where(frame["x"] + random.logistic(size=count) > 2.5, "yes", "no"))


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """A fair model with a low threshold, one of shuffled labels, and one of reversed labels."""
    folder, frame = tmp_path_factory.mktemp("gate"), lapses(1500, "2024-01-01", 0)
    lapses(1500, "2024-07-01", 1).to_csv(folder / "later.csv", index=False)
    shuffled = frame.assign(y=frame["y"].sample(frac=1, random_state=0).to_numpy())
    for name, data in {"fair": frame, "junk": shuffled, "reversed": frame.eval("x = -x")}.items():
        run = mltk.train("linear", data, out=folder / name, target="y")
        mltk.export(run, threshold=0.15 if name == "fair" else None)
    return folder


def test_shuffled_labels_do_not_pass(cli, models):
    words = ["evaluate", models / "junk", models / "later.csv", "--against", models / "fair"]
    failed = cli(*words, "--fail-if-worse", "--json", fails=True)
    scores = failed.json()
    assert failed.exit_code == 3 and scores["accuracy"] > scores["against"]["accuracy"]
    gap = scores["log_loss"] - scores["against"]["log_loss"]
    assert scores["difference"]["value"] == pytest.approx(gap)
    verdicts = {"accuracy": "better", "AUC": "worse", "f1": "worse", "log-loss": "worse"}
    for metric, verdict in verdicts.items():
        assert cli(*words, "--metric", metric, "--json").json()["difference"]["verdict"] == verdict
    assert "Did you mean 'auc'" in cli(*words, "--metric", "aucc", fails=True).stderr


def test_a_model_that_is_worse_than_the_baseline_fails(cli, models):
    words = ["evaluate", models / "reversed", models / "later.csv", "--fail-if-worse"]
    for more in ([], ["--against", models / "reversed"]):
        failed = cli(*words, *more, fails=True)
        assert failed.exit_code == 3 and "clearly worse than the baseline" in failed.stderr
    cli("evaluate", models / "fair", models / "later.csv", "--fail-if-worse")


def test_floors(cli, models):
    words = ["evaluate", models / "fair", models / "later.csv", "--require"]
    cli(*words, "AUC >= 0.7, log_loss<0.5", "--require", "recall>30%")
    failed = cli(*words, "auc>=0.95", fails=True)
    assert failed.exit_code == 3 and "must be >= 0.95" in failed.stderr
    assert (
        cli(*words, "auc", fails=True).exit_code == cli(*words, "r2>0", fails=True).exit_code == 1
    )
    one_class = pd.read_csv(models / "later.csv").query("y == 'no'")
    [failure] = mltk.load(models / "fair").evaluate(one_class, require="auc>0.5")["failures"]
    assert "undefined" in failure


def test_scores_by_segment(cli, models):
    model, frame = mltk.load(models / "fair"), pd.read_csv(models / "later.csv")
    frame.loc[:49, "plan"] = None
    frame["chance"] = model.predict(frame)["probability_yes"]
    found = model.evaluate(frame, by="PLAN")["per_segment"]
    for name, part in frame.fillna({"plan": "(missing)"}).groupby("plan"):
        assert found[name]["auc"] == pytest.approx(metrics.roc_auc_score(part["y"], part["chance"]))
    ranges = model.evaluate(frame, by="x")["per_segment"]
    assert [row["examples"] for row in ranges.values()] == pytest.approx([300] * 5, abs=5)
    said = cli("evaluate", models / "fair", models / "later.csv", "--by", "month").stdout
    assert "2024-12-01" in said.partition("By segment")[2]


def test_abstaining_on_rows_out_of_scope_is_right(penguins):
    known = penguins[penguins["species"] != "Chinstrap"]
    path = mltk.export(mltk.train("linear", known, target="species"), abstain=0.99)
    given = mltk.load(path).predict(penguins)["prediction"]
    scores = mltk.load(path).evaluate(penguins, none_label="chinstrap")
    assert scores["accuracy"] == pytest.approx(
        (given.replace("", "Chinstrap") == penguins["species"]).mean()
    )
    assert scores["accuracy"] > mltk.load(path).evaluate(penguins)["accuracy"]
    answered = given != ""
    assert scores["accuracy_answered"] == pytest.approx(
        (given == penguins["species"])[answered].mean()
    )


def test_scoring_the_training_file_is_called_what_it_is(cli, penguins):
    penguins.to_csv("p.csv", index=False)
    cli("train", "gaussian", "p.csv", "--target", "species", "--out", "run", "--onnx")
    assert "was trained on p.csv" in cli("evaluate", "run", "p.csv").stderr


def test_time_moving_on_is_no_drift(cli, models):
    words = ["drift", models / "fair", "--fail-if-drifted"]
    assert "Leaving out 'month'" in cli(*words, models / "later.csv").stderr
    pd.read_csv(models / "later.csv").eval("x = x + 1").to_csv("moved.csv", index=False)
    assert cli(*words, "moved.csv", fails=True).exit_code == 3
    cli(*words, "moved.csv", "--ignore", "X", "--ignore", "prediction")
    assert "Did you mean 'plan'" in cli(*words, "moved.csv", "--ignore", "plam", fails=True).stderr


@pytest.mark.parametrize("family", ["trees", "linear"])
@pytest.mark.parametrize("signal", [20, 0])
def test_a_prediction_with_few_values_has_not_drifted(family, signal):
    def rows(seed):
        random = np.random.default_rng(seed)
        frame = pd.DataFrame(random.integers(3, size=(1500, 2)), columns=["zone", "speed"])
        return frame.assign(y=signal * frame.sum(axis=1) + random.normal(0, 9, 1500))

    model = mltk.load(mltk.export(mltk.train(family, rows(0), target="y")))
    assert not any(row["drifted"] for seed in (0, 1) for row in model.drift(rows(seed)))
    if signal:
        moved = {row["column"] for row in model.drift(rows(1).query("zone > 0")) if row["drifted"]}
        assert moved == {"zone", "(prediction)"}


def test_new_patients_with_many_rows_each_have_not_drifted():
    def visits(seed, shift=0):
        random = np.random.default_rng(seed)
        who = np.repeat(range(80), 15)
        frame = pd.DataFrame(random.normal(shift, size=(80, 3))[who]).add_prefix("x")
        frame["patient"] = [f"P{seed}-{n}" for n in who]
        return frame.assign(x2=random.normal(size=len(who)), y=frame["x0"] + frame["x2"])

    model = mltk.load(mltk.export(mltk.train("linear", visits(0), target="y", group="patient")))
    assert sum(any(row["drifted"] for row in model.drift(visits(n))) for n in range(1, 11)) <= 1
    assert "x0" in {row["column"] for row in model.drift(visits(1, 1.5)) if row["drifted"]}


def test_the_baseline_does_not_abstain():
    frame = lapses(1500, "2024-01-01", 0).assign(y=lambda f: np.where(f["x"] > 0, "yes", "no"))
    model = mltk.load(mltk.export(mltk.train("linear", frame, target="y"), abstain=0.8))
    commonest = frame["y"].value_counts(normalize=True).max()
    assert model.evaluate(frame)["baseline"]["accuracy"] == pytest.approx(commonest, abs=0.04)


def test_reasons_are_the_greatest_effects_on_the_positive_class(cli, models):
    model, frame = mltk.load(models / "fair"), pd.read_csv(models / "later.csv")[:40]
    frame.to_csv("few.csv", index=False)
    found = model.predict(frame, explain=True, reasons=2)
    effects = found.filter(like="effect_")
    assert effects.sum(axis=1).tolist() == pytest.approx(
        found["probability_yes"].tolist(), abs=1e-5
    )
    assert (
        found["prediction"].nunique() == 2 and frame["x"].corr(found["effect_x"], "spearman") > 0.9
    )
    greatest = effects.drop(columns="effect_base").abs().idxmax(axis=1).str.removeprefix("effect_")
    for row, name in greatest.items():
        assert (
            found["reason_1"][row]
            == f"{name} = {frame[name][row]} ({found[f'effect_{name}'][row]:+.3g})"
        )
    assert list(cli("predict", model.path, "few.csv", "--reasons", 2).table())[3:] == [
        "reason_1",
        "reason_2",
    ]
