"""Series to forecast: their times, seasons, windows and parts. Nothing here is trained."""

import numpy as np
import pandas as pd
import pytest

import mltk
from mltk.core.errors import recording
from mltk.core.onnx.sessions import Session
from mltk.core.runs.loading import load_run
from mltk.core.settings import ReadOptions
from mltk.core.training.split import Fold
from mltk.plugins.kinds.forecast.preprocessor import BY_STEP

from .forecasts import block_for, dates, noise, prepared


def counting(series="ab", steps=60):
    """A value says which series and which step it is of."""
    rows = [(s, t, 1000 * n + t) for n, s in enumerate(series) for t in range(steps)]
    return pd.DataFrame(rows, columns=["id", "step", "y"])


@pytest.mark.parametrize(
    ("times", "season"),
    [
        (dates("D").strftime("%Y-%m-%d"), 7),
        (dates("D").strftime("%Y%m%d"), 7),
        (dates("h").strftime("%Y%m%d%H%M"), 24),
        (dates("B").strftime("%Y-%m-%d"), 5),
        (dates(pd.offsets.CustomBusinessDay(weekmask="1111110")).strftime("%Y-%m-%d"), 6),
        (dates(pd.offsets.CustomBusinessDay(weekmask="1010100")).strftime("%Y-%m-%d"), 3),
        (dates("h").strftime("%Y-%m-%d %H:%M:%S"), 24),
        (dates("30min").strftime("%Y-%m-%dT%H:%M:%SZ"), 48),
        (dates("h", "2021-03-27", tz="Europe/Berlin").astype(str), 24),
        (dates("h", "2021-10-30", tz="Europe/Berlin").astype(str), 24),
        (dates("D", "2021-02-20", tz="America/New_York").astype(str), 7),
        (dates("W-MON", "2019-11-11").strftime("%G-W%V"), 52),
        (dates("W").strftime("%Y-%m-%d"), 52),
        (dates("2W").strftime("%Y-%m-%d"), 26),
        (dates("SMS").strftime("%Y-%m-%d"), 24),
        (dates("SME").strftime("%Y-%m-%d"), 24),
        ((dates("SMS", "1968-02-01") + pd.Timedelta(days=5)).strftime("%Y-%m-%d"), 24),
        (dates("MS").strftime("%Y-%m"), 12),
        (dates("MS").strftime("%Y%m"), 12),
        (dates("MS").strftime("%b %Y"), 12),
        (dates("MS").strftime("%m/%Y"), 12),
        (dates("MS", "2020-06").strftime("%B %Y"), 12),  # Its last is May, which has no short form.
        (dates("MS", "1997-01").strftime("%b-%y"), 12),
        (dates("MS").strftime("%Y.%m"), 12),
        (dates("MS", "2020-01").strftime("%-m/%Y"), 12),
        (dates("W-MON", "2019-11-11").strftime("%G%V"), 52),
        (dates("QS").to_period("Q").strftime("%Y%q"), 4),
        (dates("ME").strftime("%Y-%m-%d"), 12),
        ((dates("MS") + pd.Timedelta(days=14)).strftime("%Y-%m-%d"), 12),
        (dates("QS").to_period("Q").astype(str), 4),
        (dates("QS").to_period("Q").strftime("Q%q %Y"), 4),
        (dates("YE").strftime("%Y-%m-%d"), 1),
        (pd.Index(range(1950, 2013)), 1),
        (pd.Index(range(0, 630, 10)), 1),
    ],
    ids=lambda value: str(value[1]) if isinstance(value, pd.Index) else "",
)
def test_times_go_on_as_pandas_has_them(times, season):
    frame = pd.DataFrame({"when": times[:60], "y": noise(60)}).drop(index=[7, 30])
    frame.sample(frac=1, random_state=0).to_csv("series.csv", index=False)
    preprocessor = prepared("series.csv", time="when").spec.preprocessor
    block = block_for(preprocessor, "series.csv")
    assert block.columns["when"].tolist() == times[60:].tolist()
    assert preprocessor.seasons[0] == season
    expected = frame["y"].reindex(range(60)).to_numpy(np.float32)[-min(60, preprocessor.context) :]
    np.testing.assert_array_equal(block.feeds["y"][0, -len(expected) :], expected)


def test_a_clock_that_wavers_has_a_round_step():
    times = dates("h") + pd.to_timedelta((60 * noise(63)).round(), "s")
    preprocessor = prepared(pd.DataFrame({"time": times, "y": noise(63)})).spec.preprocessor
    assert (str(preprocessor.frequency), preprocessor.seasons) == ("an hour", (24,))


@pytest.mark.parametrize("start", ["2019-11-29", "2024-01-31", "2024-08-28"])
def test_a_frame_gets_its_own_types_back(start):
    times = dates("D", start, tz="Europe/Paris")  # The last two change their clocks in the horizon.
    frame = pd.DataFrame({"id": 7, "y": noise(60)}, index=times[:60])
    columns = block_for(prepared(frame).spec.preprocessor, frame).columns
    assert columns["id"].tolist() == [7, 7, 7]
    assert columns["time"].tolist() == times[60:].tolist()


def test_the_hour_that_summer_time_repeats_is_no_error(caplog):
    times = dates("h", "2021-10-30", tz="Europe/Berlin").tz_localize(None)
    frame = pd.DataFrame({"time": times[:60], "y": noise(60)})
    preprocessor = prepared(frame).spec.preprocessor
    assert "comes twice, as it does when summer time ends" in caplog.text
    assert list(block_for(preprocessor, frame).columns["time"]) == list(times[60:].to_numpy())


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (pd.concat([counting(), counting()[65:66]]), {"time": "step"}, "'5' comes twice.* 'b'"),
        (counting().rename(columns={"id": "shop"}), {"time": "step"}, "add --id 'shop'"),
        (counting().rename(columns={"id": "country", "step": "year"}), {}, "add --id 'country'"),
        (pd.DataFrame({"year": dates("MS").year, "month": 1, "y": 1})[::-1], {}, "comes twice"),
        (counting("a").assign(step=noise(60).cumsum()), {"time": "step"}, "not a whole step"),
        (counting("a").replace({"step": {59: 10**9}}), {}, "row 59.* far after"),
        (counting("a").assign(step=np.arange(60) + 10**9 * (np.arange(60) > 50)), {}, "all gaps"),
        (counting(steps=4), {}, "has 4 values; training needs 6"),
        (counting(), {"horizon": None, "time": "step"}, "--horizon 12"),
        (counting(), {"known": "y"}, "'y' is named twice"),
        (counting(), {"weight": "step"}, "no --weight"),
        (counting(), {"season": 90}, "--season 90 is too long"),
        (counting().assign(y="x"), {}, "is not a number"),
    ],
)
def test_a_mistake_is_named(data, options, message):
    with pytest.raises(mltk.MltkError, match=message):
        prepared(data, target="y", **options)


@pytest.mark.parametrize(
    "columns",
    [{"year": dates("MS").year, "month": dates("MS").month}, {"on": dates("D").strftime("%b-%d")}],
)
def test_a_time_with_a_part_missing_leaves_the_rows_in_order(columns):
    frame = pd.DataFrame(columns | {"y": noise(63)})
    preprocessor = prepared(frame, target="y").spec.preprocessor
    assert block_for(preprocessor, frame).columns["step"].tolist() == [64, 65, 66]


def test_a_known_column_may_be_a_one_among_blanks():
    holiday = np.where(np.arange(63) % 10 == 1, 1, np.nan)
    frame = pd.DataFrame({"holiday": holiday, "y": [*noise(60), *[np.nan] * 3]})
    frame.to_csv("days.csv", index=False)  # The file has 1.0, and the frame 1.
    preprocessor = prepared("days.csv", target="y", known="holiday").spec.preprocessor
    feeds = block_for(preprocessor, frame).feeds
    del feeds[BY_STEP]
    known = list(Session(preprocessor.to_onnx().SerializeToString()).run(feeds).values())[3]
    assert known[0, -3:, 0].tolist() == [0, 1, 0]


def test_history_of_another_frequency_is_refused():
    daily, monthly = (pd.DataFrame({"date": dates(f), "y": noise(63)}) for f in ("D", "MS"))
    with pytest.raises(mltk.MltkError, match="The model's step is a day"):
        block_for(prepared(daily).spec.preprocessor, monthly)
    with pytest.raises(mltk.MltkError, match="A step is a month"):
        block_for(prepared(monthly).spec.preprocessor, daily)


@pytest.mark.parametrize("season", [4, 7, 12, 50])
@pytest.mark.parametrize("beneath", ["noise", "a walk", "a trend"])
def test_a_season_is_found_from_the_values(season, beneath):
    steps, random = np.arange(12 * season + 40), noise(12 * season + 40, season)
    rest = {"noise": random, "a walk": random.cumsum() / 5, "a trend": steps + random / 3}[beneath]
    frame = pd.DataFrame({"value": 3 * np.sin(2 * np.pi * steps / season) + rest})
    assert prepared(frame).spec.preprocessor.seasons == (season,)


def test_no_season_is_found_in_chance():
    walks = [noise(300, seed).cumsum() if seed % 2 else noise(300, seed) for seed in range(10)]
    found = [prepared(pd.DataFrame({"y": walk})).spec.preprocessor.seasons for walk in walks]
    assert found.count((1,)) >= 9


def test_a_horizon_picks_the_kind_and_a_table_is_not_asked_about(caplog, penguins):
    assert prepared(counting(), family="rnn", id="id", time="step").spec.kind == "forecast"
    assert prepared(penguins, target="species", horizon=None).spec.kind == "table"
    assert "--kind" not in caplog.text


@pytest.fixture(scope="module")
def shops():
    """Every role and type of column, with gaps, and series of unequal lengths."""
    random, frames = np.random.default_rng(0), []
    for number, length in enumerate((90, 70, 12)):
        columns = {
            "region": "NS"[number % 2],
            "shop": number // 2,
            "date": pd.bdate_range("2024-01-01", periods=length + 3),
            "size": 10.0 * number,
            "kind": "ab"[number % 2],
            "price": random.uniform(1, 5, length + 3),
            "holiday": random.choice(["", "", "fair"], length + 3),
            "visits": random.normal(100, 10, length + 3),
            "weather": random.choice(["sun", "rain"], length + 3),
            "sales": np.append(random.normal(3 * number, 1, length), [np.nan] * 3),
        }
        frames.append(pd.DataFrame(columns).drop(index=[4]))
    frame = pd.concat(frames, ignore_index=True)
    frame.loc[::9, ["price", "visits"]] = np.nan
    return frame


SHOPS = {"target": "sales", "id": ("region", "shop"), "known": ("price", "holiday")}


def test_columns_get_their_roles(shops):
    variables = prepared(shops, **SHOPS).spec.preprocessor.variables
    assert {variable.name: variable.role for variable in variables} == {
        **dict.fromkeys(["size", "kind"], "static"),
        **dict.fromkeys(["price", "holiday"], "known"),
        **dict.fromkeys(["visits", "weather"], "past"),
        "sales": "target",
    }


def test_the_graph_agrees_with_pandas(shops):
    preprocessor = prepared(shops, **SHOPS, context=8).spec.preprocessor
    own = shops[:92]
    feeds = block_for(preprocessor, own).feeds
    del feeds[BY_STEP]
    session = Session(preprocessor.to_onnx().SerializeToString())
    history, nonnegative, past, known, _, calendar = (v[0] for v in session.run(feeds).values())
    stats = next(v.number.spread for v in preprocessor.variables if v.name == "price")
    np.testing.assert_allclose(history[0], own["sales"][-11:-3], 1e-6)
    np.testing.assert_allclose(known[:, 0], (own["price"][-11:] - stats.centre) / stats.scale, 1e-4)
    np.testing.assert_array_equal(known[:, 1], own["holiday"][-11:] == "fair")
    np.testing.assert_array_equal(past[:, 1:], pd.get_dummies(own["weather"][-11:-3]))
    assert nonnegative == [0]
    turn = np.arctan2(calendar[2], calendar[0]) / (2 * np.pi)  # 1970 began on a Thursday.
    assert (turn + 3 / 7) % 1 == pytest.approx(own["date"].iloc[-4].weekday() / 5, abs=1e-5)


def test_training_has_the_tensors_that_the_file_makes_from_the_past_alone(shops):
    data = prepared(shops, **SHOPS)
    preprocessor, valid = data.spec.preprocessor, data.datasets["valid"]
    session = Session(preprocessor.to_onnx().SerializeToString())
    for position in (0, len(valid) // 2, len(valid) - 1):
        origin = shops.loc[data.valid.table.rows[position]]
        own = shops[
            (shops["region"] == origin["region"]) & (shops["shop"] == origin["shop"])
        ].copy()
        own.loc[own["date"] > origin["date"], ["sales", "visits", "weather"]] = None
        feeds = block_for(preprocessor, own).feeds
        del feeds[BY_STEP]
        tensors = session.run(feeds).values()
        for given, made in zip(valid.batch([position]).inputs, tensors, strict=True):
            np.testing.assert_array_equal(given, made)


def test_the_order_of_the_rows_changes_nothing(shops):
    first, second = (
        prepared(frame, **SHOPS) for frame in (shops, shops.sample(frac=1, random_state=0))
    )
    assert first.spec.preprocessor == second.spec.preprocessor
    np.testing.assert_array_equal(first.truths["valid"]["truth"], second.truths["valid"]["truth"])


def scored(batches):
    values = np.concatenate([batch.target[..., :-1].flatten() for batch in batches])
    return set(values[~np.isnan(values)].astype(int))


def steps(start, stop):
    return {*range(start, stop), *range(1000 + start, 1000 + stop)}


def test_validation_is_the_end_and_training_never_reads_it():
    data = prepared(counting()).datasets
    assert scored(data["valid"].in_order(9)) == steps(48, 60)
    batches = list(data["train"].batches(64, shuffle=True))
    assert {47, 1047} <= scored(batches) <= steps(0, 48)
    assert max(np.nanmax(batch.inputs[0] % 1000) for batch in batches) == 46
    assert scored(data["train"].with_validation().batches(64, shuffle=True)) >= steps(48, 60)


def test_training_is_scored_from_origins_that_have_a_season_of_history():
    data = prepared(counting(), season=12)
    batch = data.datasets["train"].batch(range(94))
    assert (batch.inputs[0][:, 0, -1] % 1000).min() == 12
    np.testing.assert_array_equal(batch.target[..., :3], data.truths["train"]["truth"][..., -7:-4])


def test_an_index_that_pandas_saved_is_no_input():
    pd.DataFrame({"date": dates("D"), "y": noise(63)}).to_csv("saved.csv")
    assert [port.name for port in prepared("saved.csv").spec.preprocessor.inputs] == ["y", "date"]


def test_folds_roll_forwards():
    for number, start in enumerate((40, 50)):
        data = prepared(counting(), Fold(number + 1, 3)).datasets
        assert scored(data["test"].in_order(9)) == steps(start, start + 10)
        assert max(value % 1000 for value in scored(data["valid"].in_order(9))) == start - 1


@pytest.mark.parametrize("repeats_history", [False, True])
def test_further_files_go_on_from_the_data(repeats_history):
    whole = counting()
    train, valid, test = (
        whole[whole["step"].between(0 if repeats_history else start, stop)]
        for start, stop in ((0, 39), (40, 49), (50, 59))
    )
    data = prepared(train, valid=valid, test=test).datasets
    assert scored(data["valid"].in_order(9)) == steps(40, 50)
    assert scored(data["test"].in_order(9)) == steps(50, 60)
    assert data["test"].batch([0]).inputs[0][0, 0, -20:].tolist() == list(range(30, 50))


def test_a_known_value_far_outside_the_range_is_named():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"price": random.uniform(8, 12, 120), "sales": random.normal(50, 5, 120)})
    run = mltk.train("linear", frame, target="sales", known="price", horizon=2)
    preprocessor = load_run(run).spec.preprocessor
    with recording() as notices:
        for price in (10, 10_000):
            ahead = pd.concat([frame, pd.DataFrame({"price": [price, 9]})])
            list(preprocessor.stream(ahead, ReadOptions(), ()))
    [said] = [text for text in notices if "far outside" in text]
    assert said.startswith("'price' is far outside") and "in 1 row" in said
