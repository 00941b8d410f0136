"""`mltk compare`, and its folds."""

import shlex

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mltk
from mltk.core.data.examples import Examples
from mltk.core.data.task import Task
from mltk.core.io.tables import read_table
from mltk.core.settings import ReadOptions
from mltk.core.training.split import Fold, with_fold


def test_against_scikit_learn_with_scaling_inside_each_fold():
    random = np.random.default_rng(0)
    x = pd.DataFrame(random.lognormal(size=(60, 3))).add_prefix("x")
    y = x["x0"] - x["x1"] + random.normal(size=60)
    [row] = mltk.compare(x.assign(y=y), family="linear", vary={"l2": [30]}, folds=4)["candidates"]
    peer, folds = make_pipeline(StandardScaler(), Ridge(30)), KFold(4, shuffle=True, random_state=0)
    wanted = cross_validate(
        peer, x, y, cv=folds, scoring="neg_root_mean_squared_error", return_train_score=True
    )
    assert row["scores"] == pytest.approx(-wanted["test_score"], rel=1e-4)
    assert row["train"] == pytest.approx(-wanted["train_score"].mean(), rel=1e-4)


def test_every_family_that_takes_the_data_and_one_that_fails(cli, penguins):
    penguins.to_csv("my data.csv", index=False)
    words = ["compare", "my data.csv", "--target", "body_mass_g", "--folds", 2, "--epochs", 2]
    found = cli(*words, "--vary", "degree=1,99", "--drop", "year", "--json").json()
    first, *_, last = rows = found["candidates"]
    assert {"linear", "mlp"} <= {row["family"] for row in rows} - {"gaussian"} and found[
        "metric"
    ] == "rmse"
    assert first["options"] == {"degree": "1"} and "at most 12" in last["error"]
    said = cli(*shlex.split(found["command"])[1:]).stderr
    assert "Training linear" in said and "'year'" not in said.partition("Numbers:")[2]
    alone = cli(*words, "--family", "linear")
    assert "To train the best: mltk train linear" in alone.stdout
    assert "Numbers: " in alone.stderr and "Examples: " not in alone.stderr
    assert "Did you mean 'degree'" in cli(*words, "--vary", "degre=1", fails=True).stderr


def test_a_time_limit_hurries_the_trainings(penguins):
    endless = {"epochs": 10**6, "patience": 0, "max_time": 6, "folds": 2}
    found = mltk.compare(penguins, family=["mlp"], target="species", **endless)
    assert found["candidates"][0]["mean"] > 0.5


def test_text_is_found_to_be_text(stored):
    data = pd.read_csv(stored / "text/example.csv")
    found = mltk.compare(data, target=data.columns[-1], folds=2, epochs=1, vary={"width": [8]})
    assert {"rnn", "transformer"} <= {row["family"] for row in found["candidates"] if row["scores"]}


@pytest.mark.parametrize(
    "how", [{}, {"group": "who"}, {"order": "day"}, {"order": "day", "group": "who"}]
)
def test_folds(how):
    number = np.random.default_rng(0).permutation(120)
    frame = pd.DataFrame({"who": number // 4, "day": number // 2, "y": number % 4 == 0})
    examples, problem = (
        Examples(read_table(frame, ReadOptions())),
        Task("y", level="example", target_type="categorical", **how),
    )
    splits = [with_fold(examples, problem, Fold(n, 5)).split for n in range(5)]
    times = sum(split == "test" for split in splits)
    assert times.max() == 1 and times.sum() == (100 if "order" in how else 120)
    for train, test in ((frame[split == "train"], frame[split == "test"]) for split in splits):
        assert "group" not in how or not set(train["who"]) & set(test["who"])
        assert (
            train["day"].max() < test["day"].min() if "order" in how else test["y"].mean() == 0.25
        )
