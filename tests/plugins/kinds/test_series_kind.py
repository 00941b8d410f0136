"""Long tables, gathered into sequences and scaled, against pandas."""

import re

import numpy as np
import pandas as pd
import pytest

import mltk
from mltk import MltkError
from mltk.core.contract.family import load_family
from mltk.core.data.task import Task
from mltk.core.errors import recording
from mltk.core.onnx.sessions import Session
from mltk.core.runs.loading import load_run
from mltk.core.settings import ReadOptions
from mltk.core.training.config import resolve_config
from mltk.core.training.prepare import prepare
from mltk.plugins.kinds.series.reader import waves

WAVES = waves(Task()).data


def prepared(data, valid=None, **values):
    sources = {"data": data} | ({} if valid is None else {"valid": valid})
    return prepare(
        resolve_config(
            load_family("rnn"), {"kind": "series"} | sources | {"target": "motion", **values}, None
        )
    )


def test_the_front_graph_matches_pandas():
    frame = WAVES.assign(y=WAVES["y"].mask(WAVES["step"] == 2))
    dated = frame.assign(step=pd.Timestamp("2024-01-28") + pd.to_timedelta(frame["step"], "D"))
    dated.sample(frac=1, random_state=0).to_csv(
        "a.csv", sep=";", decimal=",", date_format="%d/%m/%Y", index=False
    )
    result = prepared("a.csv", valid=frame[frame["id"] < 2], id="ID", time="Step")
    (steps, lengths), _ = result.datasets["valid"].batch([0, 1])
    numbers = frame[["x", "y"]]
    scaled = (
        ((numbers - numbers.median()) / numbers.std(ddof=0)).fillna(0).assign(gap=frame["y"].isna())
    )
    for number in range(2):
        own = scaled[frame["id"] == number].to_numpy(float)
        assert lengths[number] == len(own)
        np.testing.assert_allclose(steps[number, : len(own)], own, atol=1e-5)
    assert result.spec.preprocessor.shape.channels == ("x", "y", "y is missing")
    first = pd.read_csv("a.csv", sep=";").drop_duplicates("id")["motion"]
    assert [result.spec.head.classes[i] for i in result.truths["train"]["truth"]] == first.tolist()


def test_padding_may_hold_anything_and_a_long_sequence_keeps_its_end(caplog):
    preprocessor = prepared(WAVES, max_length=5).spec.preprocessor
    assert "sequences to the last 5 steps" in caplog.text
    front = Session(preprocessor.to_onnx().SerializeToString())
    values = np.random.default_rng(0).normal(size=(2, 9, 2)).astype(np.float32)
    values[1, 2:] = np.inf
    steps, lengths = front.run({"values": values, "lengths": np.array([8, 2])}).values()
    end, _ = front.run({"values": values[:1, 3:8], "lengths": np.array([5])}).values()
    assert lengths.tolist() == [5, 2] and not steps[1, 2:].any()
    np.testing.assert_array_equal(steps[:1], end)


def test_a_target_that_changes_is_answered_at_each_step():
    frame = WAVES.assign(motion=WAVES["x"].shift(-1).mask(WAVES["step"] == 0))
    result = prepared(frame, valid=frame)
    head = result.spec.head
    assert (head.task, result.task.each) == ("tag", "regress")
    target = result.datasets["train"].batch([0]).target[0]
    expected = frame["motion"][frame["id"] == 0]
    np.testing.assert_allclose(target * head.scale + head.mean, expected, atol=1e-5)


def test_one_long_sequence_validates_on_its_end():
    frame = WAVES.drop(columns=["id", "step"]).iloc[:1000]
    assert prepared(frame).split.held_out == list(range(800, 1000))


def test_the_target_may_stand_on_one_row_of_each_sequence():
    sparse = WAVES.assign(motion=WAVES["motion"].where(WAVES["step"] == 7))
    np.testing.assert_array_equal(*(prepared(f).truths["train"]["truth"] for f in (sparse, WAVES)))


def test_answers_for_steps_come_in_the_order_of_the_file():
    preprocessor = prepared(WAVES, task="tag").spec.preprocessor
    shuffled = WAVES.sample(frac=1, random_state=1)
    [block] = preprocessor.stream(shuffled, ReadOptions(), ())
    echoed = preprocessor.batching.run(block.feeds, lambda feeds: {"x": feeds["values"][..., 0]})
    np.testing.assert_allclose(echoed["x"], shuffled["x"], atol=1e-6)
    assert block.columns["step"].tolist() == shuffled["step"].astype(str).tolist()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"motion": "odd"}, "row 3, column 'motion'.*differs from the rest of its sequence"),
        ({"id": None}, "row 3, column 'id'.*is empty"),
        ({"step": None}, "--time needs a date or a number"),
    ],
)
def test_a_bad_row_is_named(change, message):
    frame = WAVES.astype(object)
    frame.loc[3, list(change)] = list(change.values())
    with pytest.raises(MltkError, match=message):
        prepared(frame)


def test_a_slip_in_the_validation_data_is_named():
    valid = WAVES[WAVES["id"] == 0].assign(motion=lambda f: f["motion"].mask(f["step"] == 2, "odd"))
    with pytest.raises(MltkError, match="differs from the rest of its sequence"):
        prepared(WAVES, valid=valid)


def test_a_column_is_guessed_to_be_the_time_only_if_it_can_be():
    frame = WAVES.rename(columns={"step": "time"}).assign(time=WAVES["step"] // 2)
    preprocessor = prepared(frame).spec.preprocessor
    assert (preprocessor.time, preprocessor.shape.channels) == (None, ("time", "x", "y"))
    assert prepared(WAVES, drop=("step",)).spec.preprocessor.time is None


def test_order_validates_on_the_latest_steps_of_every_sequence():
    frame = WAVES[WAVES["step"] < 8].reset_index(drop=True)
    held = prepared(frame, task="tag", order="step").split.held_out
    assert held == frame.index[frame["step"] >= 6].tolist()


def test_a_value_far_outside_the_range_is_named():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"id": np.arange(400) // 8, "x": random.uniform(3, 9, 400)})
    frame["y"] = np.where(frame["id"] % 2, "a", "b")
    run = mltk.train("rnn", frame, id="id", target="y", width=4, epochs=1)
    preprocessor = load_run(run).spec.preprocessor
    with recording() as notices:
        for data in (frame, frame.assign(x=frame["x"].mask(frame.index == 3, 1e6))):
            list(preprocessor.stream(data, ReadOptions(), ()))
    [said] = [text for text in notices if "far outside" in text]
    assert re.search(r"range, [23] to (9|10), in 1 step", said)
