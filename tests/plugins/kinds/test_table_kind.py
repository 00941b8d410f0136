"""What a table's columns are taken for, and the front graph against numpy."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from mltk import MltkError
from mltk.core.contract.kind import KINDS
from mltk.core.data.task import Task
from mltk.core.onnx.sessions import Session
from mltk.core.settings import ReadOptions
from mltk.plugins import TableEncoder
from mltk.plugins.kinds.table import TableOptions
from mltk.plugins.kinds.table.inspector import TableInspector
from mltk.plugins.kinds.table.preprocessor import TablePreprocessor
from mltk.plugins.kinds.table.reader import TableReader

COUNT = 200
RANDOM = np.random.default_rng(0)


def learn(frame, rows=None, target=None, keep_rare=False, **options):
    examples = TableReader(TableOptions(), ReadOptions()).read(frame, ())
    rows = np.arange(len(frame)) if rows is None else rows
    task = Task(target=target, keep_rare=keep_rare)
    return TablePreprocessor.fit(examples, rows, KINDS["table"].options(**options), task)


def tensors(preprocessor, frame):
    [block] = preprocessor.stream(frame, ReadOptions(), ())
    return list(Session(preprocessor.to_onnx().SerializeToString()).run(block.feeds).values())


def type_of(name, cells, **options):
    preprocessor = learn(
        pd.DataFrame({name: cells, "filler": RANDOM.normal(size=COUNT)}), **options
    )
    types = {
        "number": preprocessor.numbers,
        "category": preprocessor.categories,
        "date": preprocessor.dates,
    }
    return next((key for key, found in types.items() if name in [f.name for f in found]), "dropped")


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("price", RANDOM.normal(size=COUNT), "number"),
        ("rooms", RANDOM.integers(1, 5, COUNT), "number"),
        ("income", RANDOM.permutation(10**6)[:COUNT], "number"),
        ("year", np.arange(1800, 1800 + COUNT), "number"),
        ("price index", RANDOM.permutation(10**4)[:COUNT], "number"),
        ("paid", RANDOM.permutation(10**4)[:COUNT], "number"),
        ("zip", RANDOM.choice(["01234", "99999"], COUNT), "category"),
        ("children", RANDOM.choice(["0", "1", "2", "3+"], COUNT), "category"),
        ("member", RANDOM.random(COUNT) < 0.5, "category"),
        ("ticked", RANDOM.choice(["1", ""], COUNT), "category"),
        ("version", RANDOM.choice(["1.2.3", "10.20.30"], COUNT), "category"),
        ("when", pd.date_range("2020-01-01", periods=COUNT).strftime("%d/%m/%Y"), "date"),
        ("age", [f"{n % 90:02}" for n in range(COUNT)], "number"),
        ("cost", [n * 1.5 if n % 3 else "unknown" for n in range(COUNT)], "number"),
        ("start", [f"{n % 24}:{n % 60:02}" for n in range(COUNT)], "date"),
        ("Customer Number", [None, *RANDOM.permutation(10**4)[1:COUNT]], "dropped"),
        ("CustomerID", RANDOM.permutation(10**4)[:COUNT], "dropped"),
        ("n", np.arange(COUNT), "dropped"),
        ("code", [f"C-{n}" for n in range(COUNT)], "dropped"),
        ("note", [f"the customer rang us {n} times" for n in range(COUNT)], "dropped"),
        ("same", ["x"] * COUNT, "dropped"),
        ("one", [1.5] * COUNT, "dropped"),
        ("empty", [None] * COUNT, "dropped"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_types_are_inferred(name, cells, expected, caplog):
    assert type_of(name, cells) == expected
    assert (expected == "dropped") == ("Dropped" in caplog.text and repr(name) in caplog.text)


def test_types_can_be_overridden():
    assert type_of("rooms", RANDOM.integers(1, 5, COUNT), categorical=("ROOMS",)) == "category"
    assert type_of("id", np.arange(COUNT), numeric=("id",)) == "number"
    assert type_of("day", 20240101 + np.arange(COUNT) % 28, date=("day",)) == "date"
    assert type_of("price", RANDOM.normal(size=COUNT), drop=("price",)) == "dropped"


@pytest.mark.parametrize("slip", ["abc", "inf"])
@pytest.mark.parametrize("numbers", [RANDOM.normal(size=COUNT), RANDOM.integers(0, 3, COUNT)])
def test_a_slip_among_numbers_is_an_error(numbers, slip):
    cells = [*numbers[:7], slip, *numbers[8:]]
    with pytest.raises(MltkError, match=f"row 7, column 'x': '{slip}'"):
        type_of("x", cells)


def test_the_front_graph_against_pandas(shop):
    frame = shop.assign(Joined=shop["Joined"] + pd.to_timedelta(shop.index * 37, "min"))
    train, new = frame[:400], frame[400:].copy()
    new.loc[405, "Plan"] = "Platinum"
    new.loc[406, "Monthly Fee"] = None  # Never missing in training.
    numbers, categories = tensors(learn(frame, np.arange(400), "Churn", keep_rare=True), new)

    def scaled(of):
        return ((of(new) - of(train).median()) / of(train).std(ddof=0)).fillna(0)

    def days(part):
        return (part["Joined"] - pd.Timestamp(0)) / pd.Timedelta(days=1)

    turns = [2 * np.pi * days(new) / period for period in (365.2425, 1)]
    waves = [wave(turn).fillna(0) for turn in turns for wave in (np.sin, np.cos)]
    plain = [scaled(lambda f: f["Age"]), scaled(lambda f: f["Monthly Fee"]), scaled(days)]
    month, day = (new["Joined"].dt.month - 6.5) / 5.5, (new["Joined"].dt.day - 16) / 15
    calendar = [month.fillna(0), day.fillna(0)]
    np.testing.assert_allclose(numbers, np.column_stack(plain + waves + calendar), atol=2e-5)

    plans = {"Basic": 1, "Müller & Söhne": 2, "None": 3, "Premium": 4, "": 5, "Platinum": 0}
    expected = [
        new["Plan"].fillna("").map(plans),
        1 + new["Age"].isna(),
        1 + new["Joined"].isna(),
        (new["Joined"].dt.day_of_week + 1).fillna(0),
    ]
    np.testing.assert_array_equal(categories, np.column_stack(expected))


@pytest.mark.parametrize("zone", [None, "Asia/Kolkata", "Europe/Berlin", "America/New_York"])
def test_dates_that_span_years_give_their_month_and_day_as_written(zone):
    seen = pd.date_range("2019", "2023", freq="5D", tz=zone)
    preprocessor = learn(pd.DataFrame({"when": seen.astype(str), "y": seen.day}), target="y")
    days = pd.date_range(*(("2023", "2027") if zone else ("1901", "2099")), freq="13D", tz=zone)
    new = days.append(days + pd.Timedelta(hours=21))
    cells = [None, *new.astype(str)] if zone else [None, *new]
    numbers, _ = tensors(preprocessor, pd.DataFrame({"when": cells[::3], "other": 1}))
    month, day = preprocessor.shape.numbers[-2:]
    assert (month.name, day.name) == ("when: month", "when: day")
    found = numbers[1:, -2:] * [month.scale, day.scale] + [month.centre, day.centre]
    np.testing.assert_allclose(found, np.transpose([new.month, new.day])[2::3], atol=1e-4)
    assert numbers[0, -2:].tolist() == [0, 0]


@pytest.mark.parametrize(
    ("dates", "target"),
    [
        (pd.date_range("2019", "2023", freq="5D"), None),
        (pd.date_range("2010", "2023", freq="ME"), "y"),
        (pd.date_range("2019", periods=300).insert(0, pd.Timestamp(0)), "y"),
    ],
    ids=["no target", "monthly", "a stand-in"],
)
def test_other_dates_give_no_month_and_day(dates, target):
    frame = pd.DataFrame({"when": dates, "y": RANDOM.normal(size=len(dates))})
    assert "when: day" not in [n.name for n in learn(frame, target=target).shape.numbers]


def test_a_category_never_missing_in_training_is_filled_with_the_commonest():
    preprocessor = learn(pd.DataFrame({"c": list("abbbc") * 5}))
    numbers, categories = tensors(preprocessor, pd.DataFrame({"c": ["a", None]}))
    assert numbers.shape == (2, 0)
    assert categories.tolist() == [[1], [2]]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("9,,2,3", [np.nan, 2, 3]),
        (",2,3", [np.nan, 2, 3]),
        ("9,1,2,", [1, 2, np.nan]),
        ("9,1,2,3,", [1, 2, 3]),
    ],
)
def test_empty_edges_do_not_shift_a_file_with_no_header(line, expected):
    preprocessor = learn(pd.DataFrame(RANDOM.normal(size=(9, 4)), columns=list("yabc")), target="y")
    Path("new.csv").write_text(line)
    [block] = preprocessor.stream("new.csv", ReadOptions(no_header=True), ())
    np.testing.assert_array_equal(np.concatenate(list(block.feeds.values())), expected)


def test_an_absent_column_is_not_filled_from_one_with_a_like_name():
    frame = pd.DataFrame(RANDOM.normal(size=(9, 2)), columns=["Q1.1", "Q11"])
    with pytest.raises(MltkError, match="needs: 'Q11'"):
        tensors(learn(frame), frame[["Q1.1"]])


def test_truth_values_for_noughts_and_ones():
    preprocessor = learn(pd.DataFrame({"on": [0, 1] * 5, "share": ["10%", "30%"] * 5}))
    [block] = preprocessor.stream({"on": [True, False], "share": [0.1, 0.3]}, ReadOptions(), ())
    assert block.feeds["on"].tolist() == [1, 0]


def test_a_wide_table_travels_as_one_matrix():
    frame = pd.DataFrame(RANDOM.normal(size=(30, 101))).add_prefix("f")
    preprocessor = learn(frame.assign(numbers=list("abc") * 10), keep_rare=True)
    assert [(port.name, port.shape) for port in preprocessor.inputs] == [
        ("numbers", ("batch", 101)),
        ("input_numbers", ("batch",)),
    ]
    numbers, _ = tensors(preprocessor, frame.assign(numbers="a").iloc[:, ::-1])
    np.testing.assert_allclose(numbers, (frame - frame.median()) / frame.std(ddof=0), atol=1e-5)


def test_a_name_that_clashes_with_an_output_is_changed(caplog):
    names = ["prediction", "input_prediction", "probabilities"]
    preprocessor = learn(pd.DataFrame(RANDOM.normal(size=(9, 3)), columns=names))
    inputs = [port.name for port in preprocessor.inputs]
    assert inputs == ["input_input_prediction", "input_prediction", "input_probabilities"]
    assert preprocessor.reserve(["input_prediction"]).inputs[1].name not in inputs[:2]
    TableInspector(preprocessor).log_renamed()
    assert "takes the column 'prediction' as" in caplog.text


def test_a_common_value_leaves_the_other_values_their_bins():
    gains = np.where(RANDOM.random(5000) < 0.92, 0, RANDOM.lognormal(8, 1, 5000))
    assert len(learn(pd.DataFrame({"gain": gains})).shape.numbers[0].edges) > 60


def test_the_encoder_against_interpolation_and_one_hot():
    frame = pd.DataFrame(
        {"x": RANDOM.choice([0, 1, 3, 10], 99), "c": RANDOM.choice(list("ab"), 99)}
    )
    preprocessor = learn(frame)
    new = pd.DataFrame({"x": [-5, 0.5, 2, 3, 99], "c": ["a", "b", "z", "a", "b"]})
    inputs = [torch.from_numpy(tensor) for tensor in tensors(preprocessor, new)]
    plain = np.column_stack([inputs[0], new["c"] == "a", new["c"] == "b"])
    np.testing.assert_allclose(TableEncoder(preprocessor.shape)(*inputs), plain)

    encoder = TableEncoder(preprocessor.shape, bins=8, embedding=2).requires_grad_(False)
    straight, bent = encoder.numbers.straight.numpy(), encoder.numbers.bent.normal_().numpy()[0]
    pieces = [np.interp(new["x"], edges, [-0.5, 0.5]) for edges in ([0, 1], [1, 3], [3, 10])]
    vectors = inputs[0].numpy() * straight + np.column_stack(pieces) @ bent
    levels = encoder.categories.table.weight[[1, 2, 0, 1, 2]]
    assert encoder.width == 4
    np.testing.assert_allclose(encoder(*inputs), np.column_stack([vectors, levels]), atol=1e-5)
