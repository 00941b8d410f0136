"""`mltk tune`."""

import json
import shlex
import tomllib

import numpy as np
import pandas as pd
import pytest

import mltk
from mltk.core import registry
from mltk.core.analysis.tuning.space import search_space
from mltk.core.contract.family import load_family
from mltk.core.runs import store
from mltk.core.runs.config import parse_options
from mltk.plugins import Range


@pytest.fixture(scope="module")
def curve():
    x = np.random.default_rng(0).uniform(-2, 2, 200)
    return pd.DataFrame({"x": x, "y": x**3 - 2 * x})


def settings(run):
    return tomllib.loads((run.path / store.CONFIG).read_text("utf-8"))


def trial_lines(log):
    return [shlex.split(line) for line in log.splitlines() if line[:5].strip().isdigit()]


def test_the_best_trial_becomes_an_ordinary_run_and_a_search_can_go_on(curve, cli):
    curve.to_csv("curve.csv", index=False)
    command = ["tune", "linear", "curve.csv", "--l2", 0.001, "--out", "run", "--json"]
    first = cli(*command, "--trials", 8)
    run, trials = mltk.Run("run"), trial_lines(first.stderr)
    assert trials[0][-2:] == ["the", "defaults"] and "--l2" not in first.stderr
    assert settings(run)["degree"] >= 3 and settings(run)["l2"] == 0.001
    assert first.json()["metrics"]["valid"]["r2"] > 0.999
    assert all(map(json.loads, (run.path / store.STUDY).read_text("utf-8").splitlines()))

    assert "holds a search" in cli(*command, fails=True).stderr
    assert [t[0] for t in trial_lines(cli(*command, "--trials", 2, "--resume").stderr)] == [
        "9",
        "10",
    ]
    assert "had another seed" in cli(*command, "--resume", "--seed", 3, fails=True).stderr
    assert trial_lines(cli(*command, "--trials", 1, "--overwrite").stderr)[0][0] == "1"


@pytest.mark.matrix
def test_poor_trials_are_pruned_and_the_run_scores_as_its_trial(curve, caplog):
    with caplog.at_level("INFO", "mltk"):
        run = mltk.tune("trees", curve[60:], valid=curve[:60], trials=12, rounds=150, patience=0)
    trials = trial_lines("\n".join(caplog.messages))
    assert "pruned" in [trial[1] for trial in trials]
    best = min(line["valid_loss"] for line in run.history)
    assert best == pytest.approx(float(trials[-1][2]), abs=1e-4)
    assert best < float(trials[0][1])


def test_with_no_time_the_defaults_are_trained(curve):
    assert settings(mltk.tune("linear", curve, max_time=1e-6))["degree"] == 1


@pytest.mark.parametrize("name", sorted(registry.entries(registry.FAMILIES).keys() - {"auto"}))
def test_every_family_has_a_space_within_its_bounds(name):
    family = load_family(name)
    space = search_space(family, ())
    for option, values in space.items():
        ends = (values.low, values.high) if isinstance(values, Range) else values
        assert [parse_options(family, {option: value})[option] for value in ends] == list(ends)
    assert space


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("auto", {}, "searches for itself"),
        ("linear", {"degree": 2, "l2": 1}, "no option left"),
        ("linear", {"resume": True}, "--resume needs the --out"),
        ("linear", {"trials": 0}, "above 0"),
    ],
)
def test_mistakes_are_named(curve, family, options, message):
    with pytest.raises(mltk.MltkError, match=message):
        mltk.tune(family, curve, **options)
