"""A shop's own export, from training to the file and the server, against the rates that made it."""

import holidays
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from starlette.testclient import TestClient

import mltk
from mltk.core.contract.family import load_family
from mltk.core.training.config import resolve_config
from mltk.core.training.prepare import prepare
from mltk.exports.unexported import open_run

DAYS = pd.date_range("2022-01-01", "2024-01-04")
PAST, FUTURE = DAYS[:-14], DAYS[-14:]
HOLIDAYS = holidays.country_holidays("US", years=range(2022, 2025))
LEVELS = {"tea": 3.0, "cake": 20.0, "bread": 100.0}


def rates(days, group, size):
    """Weekends sell half as much again, and so does the 1st. The shop shuts on holidays."""
    is_open = np.array([day not in HOLIDAYS for day in days.date])
    factors = (1 + (days.day_of_week > 4) / 2) * (1 + (days.day == 1) / 2) * is_open
    return np.asarray(LEVELS[group] * size * factors)


def items(count, days, seed):
    random, frames = np.random.default_rng(seed), []
    for number in range(count):
        group, size = list(LEVELS)[number % 3], round(random.uniform(1, 3), 2)
        rate = rates(days, group, size) * random.lognormal(0, 0.15)
        columns = {"item": f"{seed}-{number}", "date": days, "group": group, "size": size}
        frames.append(pd.DataFrame(columns | {"rate": rate, "sold": random.poisson(rate)}))
    return pd.concat(frames, ignore_index=True)


ALL = items(30, DAYS, 0)
EXPORT = ALL[ALL["date"].isin(PAST) & (ALL["sold"] > 0)].drop(columns="rate")
BREAD = EXPORT[EXPORT["item"] == "0-2"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    options = {"target": "sold", "id": "item", "horizon": 14, "holidays": "US", "interval": 0.8}
    run = mltk.train(
        "mlp", EXPORT, **options, absent="zero", epochs=1, out=tmp_path_factory.mktemp("shop")
    )
    mltk.export(run)
    return run


@pytest.fixture(scope="module")
def model(run):
    return mltk.load(run)


def test_holidays_and_the_first_of_the_month_are_forecast(model):
    both = model.predict(EXPORT).merge(ALL)
    assert len(both) == 30 * 14
    totals = both.groupby("date")[["prediction", "rate"]].sum()
    assert list(totals.index[totals["rate"] == 0].day) == [25, 1]
    np.testing.assert_allclose(totals["prediction"], totals["rate"], 0.05)
    november = model.predict(EXPORT[EXPORT["date"] < "2023-10-25"]).merge(ALL)
    totals = november.groupby("date")[["prediction", "rate"]].sum()
    np.testing.assert_allclose(totals["prediction"], totals["rate"], 0.05)


def test_a_new_item_is_forecast_from_those_like_it_and_marked(model, caplog):
    new = items(300, FUTURE, 1)
    placeholders = new.drop_duplicates("item").assign(date=pd.NaT, sold=np.nan)
    answers = model.predict(pd.concat([BREAD, placeholders]))
    assert "There is no value in 300 series" in caplog.text
    assert answers["new_series"].tolist() == [False] * 14 + [True] * 4200
    both = answers.merge(new).query("rate > 0")
    assert len(both) == 300 * 12
    assert np.log(both["prediction"] / both["rate"]).abs().mean() < 0.2
    assert 0.72 < both.eval("lower <= sold <= upper").mean() < 0.88
    alone = model.predict(placeholders[:1].drop(columns="date"))
    np.testing.assert_allclose(alone["prediction"], answers["prediction"][14:28], 1e-5)
    planned = model.predict(new.assign(sold=np.nan))
    pd.testing.assert_frame_equal(planned, answers[14:].reset_index(drop=True), check_dtype=False)


def test_the_file_alone_forecasts_from_no_history(run, model):
    feeds = {
        "sold": np.zeros((1, 0), np.float32),
        "group": np.array(["cake"], object),
        "size": np.array([2], np.float32),
        "date": np.array([PAST[-1].timestamp() / 86_400]),
    }
    [[found]] = onnxruntime.InferenceSession(model.path).run(["prediction"], feeds)
    np.testing.assert_allclose(found, rates(FUTURE, "cake", 2), 0.2)


def test_training_goes_on_with_the_calendar_that_it_had(run):
    """Alone, these few rows do not show what an absent step means."""
    few = BREAD[BREAD["date"] > "2023-11"].iloc[[0, 1, 2, 3, 7, 8, 9, 10, *range(20, 45)]]
    config = resolve_config(load_family("mlp"), {"data": few, "from": run.path}, None)
    history = prepare(config).valid.context.values[:, 0]
    np.testing.assert_array_equal(history, few.set_index("date")["sold"].asfreq("D", fill_value=0))


def test_a_jump_in_the_last_value_moves_the_forecast():
    walk = 100 + np.random.default_rng(0).normal(size=300).cumsum() / 3
    frame = pd.DataFrame({"date": DAYS[:300], "y": walk})
    model = open_run(mltk.train("mlp", frame, horizon=3, epochs=1))
    frame.loc[299, "y"] = 300
    assert model.predict(frame)["prediction"].min() > 200


def test_bulk_orders_count_in_the_mean_and_no_more():
    random = np.random.default_rng(0)
    units = (random.random(700) < 0.3) + 60 * (random.random(700) < 0.03)
    frame = pd.DataFrame({"date": DAYS[:700], "units": units})
    answers = open_run(mltk.train("mlp", frame, horizon=28, epochs=2)).predict(frame)
    np.testing.assert_allclose(answers["prediction"], units.mean(), 0.25)


def test_the_server_finds_the_dates_under_another_key(run, model):
    rows = BREAD[-60:].astype({"date": str})
    expected = model.predict(rows)["prediction"].tolist()
    with TestClient(mltk.make_app(run)) as client:
        for key in ("Date", "ds", "sold on"):
            newest_first = rows[::-1].rename(columns={"date": key})
            for body in (
                {"history": newest_first.to_dict("records")},
                newest_first.to_dict("list"),
            ):
                reply = client.post("/predict", json=body).json()
                assert reply["prediction"] == pytest.approx(expected)
        stamps = {
            "when": (BREAD["date"][-60:].map(pd.Timestamp.timestamp) * 1000)
            .astype(int)
            .tolist()[::-1]
        }
        body = rows[::-1].drop(columns="date").to_dict("list") | stamps
        assert client.post("/predict", json=body).json()["prediction"] == pytest.approx(expected)
        twice = rows.rename(columns={"date": "ordered"}).assign(sent=rows["date"])
        reply = client.post("/predict", json=twice.to_dict("list")).json()
        assert "any of 'ordered', 'sent' could be the time" in reply["error"]


def test_the_server_answers_a_series_of_nulls_and_marks_it(run):
    nulls = {"item": "new", "group": "tea", "size": 1}
    rows = BREAD[-9:].astype({"date": str}).to_dict("records")
    rows += [row | nulls | {"sold": None} for row in rows]
    with TestClient(mltk.make_app(run)) as client:
        old, new = client.post("/predict", json=rows).json()
        assert (old["new_series"], new["new_series"], new["history"]) == (False, True, [])
        assert new["date"] == old["date"]
        for history in ([], [None] * 3):
            assert client.post("/predict", json=nulls | {"sold": history}).json()["new_series"]
