"""A weight of 2 is the row twice, at any scale, and one huge weight spoils no other answer."""

import itertools

import numpy as np
import pandas as pd
import pytest

import mltk
from mltk.core.runs import store
from mltk.core.training.row_weights import tempered

CELLS = pd.DataFrame(itertools.product(range(4), "pqr"), columns=["tier", "plan"])
RATES = (5 + 25 * CELLS["tier"] + 10 * (CELLS["plan"] == "q")).to_numpy() / 100
COUNTS = pd.concat(
    [
        CELLS.assign(y="yes", n=(100 * RATES).round()),
        CELLS.assign(y="no", n=(100 - 100 * RATES).round()),
    ],
    ignore_index=True,
)
QUICK = {"trees": {"learning_rate": 0.2, "patience": 30}, "auto": {"max_time": 15, "processes": 1}}
SLOW = [pytest.param(family, marks=pytest.mark.matrix) for family in ("mlp", "auto")]


def chances(family, frame, rows, **options):
    run = mltk.train(family, frame, target="y", **QUICK.get(family, {}), **options)
    return run.predict(rows)["probability_yes"].to_numpy()


def repeated(frame):
    return frame.loc[frame.index.repeat(frame["n"])].drop(columns="n")


def points(count, seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(count, 2)), columns=["a", "b"])
    return frame.assign(y=np.where(2 * frame["a"] + random.logistic(size=count) > 0, "yes", "no"))


@pytest.mark.parametrize("family", ["trees", "linear", SLOW[0]])
def test_a_table_of_counts_is_its_rows_repeated(family):
    expected = chances(family, repeated(COUNTS), CELLS)
    np.testing.assert_allclose(chances(family, COUNTS, CELLS, weight="n"), expected, atol=2e-3)
    np.testing.assert_allclose(expected, RATES, atol=0.07)


@pytest.mark.parametrize("family", ["trees", "linear", *SLOW])
@pytest.mark.parametrize("scale", [1e-5, 1 / 50, 1e6])
def test_counts_at_any_scale(family, scale):
    scaled = COUNTS.assign(n=scale * COUNTS["n"])
    np.testing.assert_allclose(chances(family, scaled, CELLS, weight="n"), RATES, atol=0.08)


def test_one_huge_count_keeps_its_own_rate_and_the_others():
    huge = COUNTS.assign(n=COUNTS["n"] * np.where(COUNTS.index % 12 == 5, 1e8, 1))
    np.testing.assert_allclose(chances("trees", huge, CELLS, weight="n"), RATES, atol=0.06)


def test_one_huge_count_of_one_target_leaves_the_other_inputs_their_rates():
    huge = COUNTS.assign(n=np.where(COUNTS.index == 0, 1e9, COUNTS["n"]))
    np.testing.assert_allclose(chances("trees", huge, CELLS, weight="n"), [1, *RATES[1:]], atol=0.1)


def test_a_large_table_of_counts_keeps_an_inputs_rows_together():
    cells = points(1100, 0).round(3).drop(columns="y").drop_duplicates()
    rates = 1 / (1 + np.exp(-2 * cells["a"]))
    frame = pd.concat(
        [cells.assign(y="yes", n=1e4 * rates), cells.assign(y="no", n=1e4 - 1e4 * rates)]
    )
    run = mltk.train("linear", frame, target="y", weight="n")
    held = set(store.read_json(run.path / store.SPLIT)["valid_rows"])
    assert held and held == {(row + len(cells)) % len(frame) for row in held}


def test_trees_on_whole_weights_are_those_on_repeated_rows():
    frame, other = points(60, 0).assign(n=1 + np.arange(60) % 3), points(200, 1)
    weighted = chances("trees", frame, other, valid=other, weight="n")
    np.testing.assert_allclose(
        weighted, chances("trees", repeated(frame), other, valid=other), atol=1e-4
    )
    assert np.ptp(weighted) > 0.5


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("trees", {}),
        ("trees", {"class_weights": "yes=2"}),
        *(pytest.param(family, {}, marks=pytest.mark.matrix) for family in ("mlp", "auto")),
    ],
)
def test_one_huge_weight_spoils_no_other_answer(family, options, caplog):
    frame, other = points(400, 0).assign(n=1.0), points(500, 1)
    frame.loc[0, ["a", "y", "n"]] = -0.5, "yes", 1e9
    found = chances(family, frame, pd.concat([frame[:1], other]), weight="n", **options)
    assert np.abs(found[1:] - 1 / (1 + np.exp(-2 * other["a"]))).mean() < 0.12
    if family == "trees":
        assert found[0] > 0.5 and "1 validation row would drown the rest" in caplog.text


def test_linear_takes_shares_for_what_they_are():
    frame, other = points(300, 0), points(50, 1)
    shares = chances("linear", frame.assign(n=1 / 30_000), other, weight="n")
    np.testing.assert_allclose(shares, chances("linear", frame, other), atol=0.03)


def test_tempering_lowers_only_what_would_drown_the_rest():
    usual = np.r_[np.ones(200), 2, 2, 2, 2, 2, 15]
    assert (tempered(usual) == usual).all()
    lowered = tempered(np.r_[usual, 1e6, 3e6], np.r_[np.arange(len(usual)), -1, -1])
    np.testing.assert_allclose(lowered, np.r_[usual, 0.5, 1.5])
