"""Intervals of scores, thresholds by goal, and ranges for each kind of row."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

import mltk
from mltk import MltkError
from mltk.core.contract.head import scored
from mltk.core.onnx.ports import PERIOD, UNIT, WEIGHT
from mltk.core.scoring.uncertainty import interval, intervals
from mltk.plugins.heads.classify import Classify
from mltk.plugins.heads.classify.options import DecisionOptions
from mltk.plugins.heads.regress import Regress

HEAD = Classify("y", ("no", "yes"), (0.9, 0.1), positive="yes")


def validation(count=4000, seed=0):
    """The outputs of a calibrated model of a rare class."""
    random = np.random.default_rng(seed)
    logits = random.normal(-3, 2, count)
    truth = (random.random(count) < 1 / (1 + np.exp(-logits))).astype(int)
    return {"outputs": np.column_stack([0 * logits, logits]), "truth": truth}


def evaluated(head, kept):
    scorer = scored(head, kept)
    scores = scorer.evaluate()
    return scores, intervals(scorer, scores)


def test_intervals_agree_with_scipys_bootstrap():
    kept = validation(800)
    answers, (_, found) = scored(HEAD, kept).answers, evaluated(HEAD, kept)
    found["f1"] = interval([scored(HEAD, kept)], "f1")[1]
    chances = answers["probabilities"][:, 1]
    oracles = {
        "auc": lambda y, p: stats.mannwhitneyu(p[y == 1], p[y == 0])[0] / y.sum() / (1 - y).sum(),
        "log_loss": lambda y, p: -np.log(np.where(y, p, 1 - p)).mean(),
        "f1": lambda y, p: 2 * (y * (p > 0.5)).sum() / (y.sum() + (p > 0.5).sum()),
    }
    for name, oracle in oracles.items():
        how = {"paired": True, "n_resamples": 1000, "method": "percentile", "random_state": 0}
        wanted = stats.bootstrap((kept["truth"], chances), oracle, **how).confidence_interval
        slack = 0.3 if name == "f1" else 0.1  # The jackknife, on 30 blocks, is the rougher.
        assert found[name] == pytest.approx(list(wanted), abs=slack * (wanted.high - wanted.low))


def test_the_terms_of_the_auc_have_it_as_their_mean():
    kept = validation(300)
    kept |= {"outputs": kept["outputs"].round(), WEIGHT: 1.0 + np.arange(300) % 3}
    wanted = metrics.roc_auc_score(kept["truth"], kept["outputs"][:, 1], sample_weight=kept[WEIGHT])
    assert interval([scored(HEAD, kept)], "auc")[0] == pytest.approx(wanted)


@pytest.mark.parametrize("key", [UNIT, PERIOD])
def test_answers_that_err_together_count_once(key):
    errors = np.random.default_rng(0).normal(size=50)
    head, once = Regress("y", 0, 1), {"outputs": errors[:, None], "truth": np.zeros(50)}
    copies = {name: values.repeat(20, axis=0) for name, values in once.items()}
    together = evaluated(head, copies | {key: np.arange(1000) // 20})[1]["rmse"]
    assert together == pytest.approx(evaluated(head, once)[1]["rmse"])


def test_a_perfect_score_on_few_rows_is_in_doubt():
    kept = {"outputs": np.eye(2)[np.arange(30) % 2], "truth": np.arange(30) % 2}
    wanted = stats.binomtest(30, 30).proportion_ci(method="wilson")
    assert evaluated(HEAD, kept)[1]["accuracy"] == pytest.approx(list(wanted), abs=1e-3)


@pytest.mark.parametrize("goal", ["f1", "precision=0.7", "Recall = 80%", "cost=1:5"])
def test_a_threshold_is_the_best_for_its_goal(goal, caplog):
    kept = validation()
    head = HEAD.for_export(DecisionOptions(goal), kept)
    truth, chances = kept["truth"], HEAD.predict(kept["outputs"])["probabilities"][:, 1]
    precision, recall, cuts = metrics.precision_recall_curve(truth, chances)
    alarms = recall * truth.sum() * (1 / precision.clip(1e-9) - 1)
    merit = {
        "f1": precision * recall / (precision + recall + 1e-12),
        "precision=0.7": np.where(precision >= 0.7, recall + alarms / 1e9, 0),
        "Recall = 80%": np.where(recall >= 0.8, np.append(cuts, 0), 0),
        "cost=1:5": -alarms - 5 * (1 - recall) * truth.sum(),
    }[goal]
    chosen = head.predict(kept["outputs"])["prediction"] == "yes"
    assert merit[np.searchsorted(cuts, chances[chosen].min())] == pytest.approx(merit.max())
    assert "out of fold, precision 0." in caplog.text and "95% interval" in caplog.text


def test_the_figures_of_a_chosen_threshold_do_not_flatter():
    """On noise, the best of all thresholds looks better than it is."""
    gaps = []
    for seed in range(20):
        kept = validation(200, seed) | {"truth": validation(200, 100 + seed)["truth"]}
        head = HEAD.for_export(DecisionOptions("f1"), kept)
        in_sample = head.metrics(head.predict(kept["outputs"]), kept["truth"])["f1"]
        gaps.append(in_sample - scored(head, kept).metrics()["f1"])
    assert np.mean(gaps) > 0.02


def test_abstaining_reaches_its_accuracy_on_new_rows():
    head, new = (
        HEAD.for_export(DecisionOptions(abstain="accuracy=0.97"), validation()),
        validation(seed=1),
    )
    scores = head.metrics(head.predict(new["outputs"]), new["truth"])
    assert scores["accuracy_answered"] == pytest.approx(0.97, abs=0.01) and scores["answered"] > 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threshold": "accuracy=0.9"}, "a goal such as f1, precision=0.9, recall=0.9, cost=1:5"),
        ({"threshold": "precision=90"}, "takes a probability, or a goal"),
        ({"threshold": "cost=0:0"}, "takes a probability, or a goal"),
        ({"threshold": "precision=0.99"}, r"No threshold reaches .* The most is 0\."),
        ({"abstain": "1.5"}, "from 0 to 1"),
    ],
)
def test_goals_that_cannot_be(options, message):
    kept = validation() | {"truth": validation(seed=1)["truth"]}
    with pytest.raises(MltkError, match=message):
        HEAD.for_export(DecisionOptions(**options), kept)


def test_training_on_a_rare_class_shows_thresholds(cli):
    kept = validation(1500)
    frame = pd.DataFrame({"x": kept["outputs"][:, 1], "y": kept["truth"]})
    frame.to_csv("rare.csv", index=False)
    said = cli("train", "linear", "rare.csv", "--valid", "rare.csv", "--out", "run")
    assert "95% interval" in said.stdout
    threshold, _, precision, recall, _ = said.stderr.split("lift\n")[1].splitlines()[3].split()
    cli("export", "run", "--threshold", threshold)
    scores = cli("evaluate", "run", "rare.csv", "--json").json()
    assert [scores["precision"], scores["recall"]] == pytest.approx(
        [float(precision), float(recall)], abs=1e-3
    )
    cli("export", "run", "--threshold", "recall=0.9")
    assert 0.9 <= cli("evaluate", "run", "rare.csv", "--json").json()["recall"] < 0.91


def test_ranges_hold_for_dear_rows_and_are_never_negative():
    random = np.random.default_rng(0)
    x = random.normal(size=9000)
    frame = pd.DataFrame({"x": x, "y": np.exp(x + 0.4 * random.normal(size=9000))})
    run = mltk.train("trees", frame[:4000], interval=0.9, leaves=4, learning_rate=0.2, rounds=50)
    answers = mltk.load(mltk.export(run)).predict(new := frame[4000:])
    inside = new["y"].between(answers["lower"], answers["upper"])
    assert inside.groupby(pd.qcut(new["x"], 10), observed=True).mean().min() > 0.8
    assert inside.mean() == pytest.approx(0.9, abs=0.03)
    line = mltk.train("linear", frame[:500], interval=0.9)  # A line goes below 0 for a low x.
    answers = mltk.load(mltk.export(line)).predict(new)
    assert answers["lower"].min() == 0 and (answers["lower"] <= answers["prediction"]).all()
