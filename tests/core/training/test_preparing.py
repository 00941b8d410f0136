"""The target, the task and the validation split."""

import numpy as np
import pandas as pd
import pytest

from mltk import MltkError
from mltk.core.contract.family import load_family
from mltk.core.training.config import resolve_config
from mltk.core.training.prepare import prepare

RANDOM = np.random.default_rng(0)


def prepared(y, valid=None, family="mlp", columns=None, **values):
    frame = pd.DataFrame({"x": RANDOM.normal(size=len(y)), "answer": y, **(columns or {})})
    sources = {"data": frame} if valid is None else {"data": frame, "valid": valid}
    return prepare(
        resolve_config(
            load_family(family), {"kind": "table"} | sources | {"target": "ANSWER", **values}, None
        )
    )


@pytest.mark.parametrize(
    ("y", "task"),
    [
        (np.arange(100) % 20, "classify"),
        (np.arange(100) % 21, "regress"),
        (RANDOM.normal(size=12), "regress"),
        (["1", "2", "many"] * 30, "classify"),
    ],
)
def test_the_task_is_inferred(y, task):
    assert prepared(y).spec.head.task == task


def test_the_task_can_be_named():
    assert prepared(np.arange(100) % 5, task="regress").spec.head.task == "regress"
    with pytest.raises(MltkError, match="'gaussian' cannot regress"):
        prepared(RANDOM.normal(size=50), family="gaussian")


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        (["007", "10", "9"], ("007", "9", "10")),
        (["None", "Mild", "SEVERE"], ("Mild", "None", "SEVERE")),
        ([1.0, 0.0, None], ("0", "1")),
        (["1", "2", "-"], ("1", "2")),
        ([True, False], ("False", "True")),
    ],
)
def test_labels_keep_their_spelling(y, classes):
    assert prepared(y * 20).spec.head.classes == classes


@pytest.mark.parametrize(
    ("y", "positive"), [(["yes", "yes", "no"], "yes"), (["fraud", "ok", "ok"], "fraud")]
)
def test_the_positive_class(y, positive):
    assert prepared(y * 20).spec.head.positive == positive


def test_class_weights():
    y = ["<=50K"] * 75 + [">50K"] * 25
    assert prepared(y, class_weights="balanced").spec.head.weights == pytest.approx((2 / 3, 2))
    assert prepared(y, class_weights="<=50K=0.5, >50k=3").spec.head.weights == (0.5, 3)
    with pytest.raises(MltkError, match="--class-weights takes"):
        prepared(y, class_weights="heavy")


def test_rows_with_no_target_are_skipped_and_counted(caplog):
    result = prepared(["a", "b", "NA", None] * 10)
    assert sum(map(len, result.datasets.values())) == 20
    assert "Skipped 20 rows" in caplog.text


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (["a"] * 30, "'a' throughout"),
        (["a", "b"], "training needs 5"),
        ([None] * 9, "No row"),
        ([f"name {n}" for n in range(99)], "too many to be classes|no way to split"),
        ([*RANDOM.normal(size=50), "oops"], "row 50, column 'answer'"),
    ],
)
def test_targets_that_cannot_be_learnt(y, message):
    with pytest.raises(MltkError, match=message):
        prepared(y)


def test_the_split_is_stratified_and_keeps_a_lone_example_for_training():
    y = np.array(["a"] * 400 + ["b"] * 99 + ["c"])
    result = prepared(y)
    assert pd.Series(y[result.split.held_out]).value_counts().to_dict() == {"a": 80, "b": 20}
    assert prepared(y, seed=1).split.held_out != result.split.held_out == prepared(y).split.held_out


def test_groups_stay_on_one_side_and_are_no_input():
    groups = RANDOM.integers(0, 30, 300)
    result = prepared(["a", "b"] * 150, columns={"patient": groups}, group="patient")
    assert not set(groups[result.split.held_out]) & set(np.delete(groups, result.split.held_out))
    assert [port.name for port in result.spec.preprocessor.inputs] == ["x"]


def test_order_validates_on_the_latest_rows():
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(RANDOM.integers(0, 90, 300), "D")
    result = prepared(["a", "b"] * 150, columns={"day": days.strftime("%d/%m/%Y")}, order="day")
    assert days[result.split.held_out].min() > days.delete(result.split.held_out).max()
    assert 55 < len(result.split.held_out) < 75


def test_statistics_come_from_training_rows_alone():
    values = RANDOM.normal(size=100)
    result = prepared(values * 2 + RANDOM.normal(size=100), columns={"x": values})
    [number] = result.spec.preprocessor.shape.numbers
    assert number.scale == pytest.approx(np.delete(values, result.split.held_out).std())


def test_validation_data_of_ones_own(caplog):
    valid = pd.DataFrame({"Answer": ["A", "b", "new"], "X": [0, 1, 2]})
    result = prepared(["a", "b"] * 10, valid=valid)
    assert len(result.datasets["train"]) == 20
    assert result.datasets["valid"].target.tolist() == [0, 1]
    assert "'new'" in caplog.text


def test_a_column_that_gives_the_target_away_is_named(caplog):
    y = RANDOM.normal(size=500)
    prepared(y, columns={"with tax": y * 1.2, "related": y + RANDOM.normal(size=500)})
    [warning] = [message for message in caplog.messages if "Warning" in message]
    assert "'with tax'" in warning and "related" not in warning
