"""Series as businesses export them: logs, absent days, opening hours, slips. Nothing is trained."""

import holidays
import numpy as np
import pandas as pd
import pytest
from pandas import offsets

import mltk
from mltk.core.onnx.sessions import Session
from mltk.plugins.kinds.forecast.preprocessor import BY_STEP

from .forecasts import block_for, dates, noise, prepared


def fitted(data, **options):
    return prepared(data, **options).spec.preprocessor


def tensors(preprocessor, data):
    feeds = block_for(preprocessor, data).feeds
    del feeds[BY_STEP]
    return list(Session(preprocessor.to_onnx().SerializeToString()).run(feeds).values())


def assert_continued(times, count=3, **options):
    """The last times are forecast, and the history before them has no gap and no row lost."""
    frame = pd.DataFrame({"when": times[:-count], "y": noise(len(times) - count)})
    preprocessor = fitted(frame, time="when", horizon=count, **options)
    block = block_for(preprocessor, frame)
    assert list(block.columns["when"]) == list(times[-count:])
    latest = frame["y"].to_numpy(np.float32)[-preprocessor.context :]
    np.testing.assert_array_equal(block.feeds["y"][0, -len(latest) :], latest)
    return preprocessor


HOURS = pd.date_range("2024-03-04", periods=35 * 24, freq="h")
WEEKDAY, HOUR = HOURS.day_of_week, HOURS.hour


@pytest.mark.parametrize(
    ("times", "seasons"),
    [
        (HOURS[(HOUR >= 9) & (HOUR <= 17)], (9, 63)),
        (HOURS[(HOUR >= 9) & (HOUR <= 17) & (HOUR != 13) & (WEEKDAY < 5)], (8, 40)),
        (HOURS[(HOUR >= 9) & (np.where(WEEKDAY < 5, 17, 12) >= HOUR) & (WEEKDAY < 6)], (49,)),
        (HOURS[(HOUR >= 18) | (HOUR < 2)], (8, 56)),
        (HOURS[WEEKDAY < 5], (24, 120)),
        (HOURS[(HOUR >= 9) & (HOUR <= 15)] + pd.Timedelta("30min"), (7, 49)),
        (HOURS[(HOUR >= 9) & (HOUR <= 17)].tz_localize("Europe/Berlin"), (9, 63)),
    ],
    ids=["daily", "lunch", "saturday", "night", "weekdays", "half past", "zone"],
)
def test_opening_hours_go_on(times, seasons):
    assert assert_continued(times.astype(str), 50).seasons == seasons


def test_opening_hours_keep_to_the_clock_when_it_changes():
    assert_continued(HOURS[(HOUR >= 9) & (HOUR <= 17)].tz_localize("Europe/Berlin"), 90)


@pytest.mark.parametrize(
    ("name", "style"), [("time", "%H:%M"), ("Hour", "%-H"), ("at", "%I:%M %p")]
)
def test_the_time_of_day_may_have_a_column_of_its_own(name, style):
    times = HOURS[(HOUR >= 9) & (HOUR <= 17)]
    columns = {"date": times.strftime("%d/%m/%Y"), name: times.strftime(style)}
    frame = pd.DataFrame(columns | {"sales": noise(len(times))})
    data = prepared(frame[:-60], valid=frame[-60:-30], test=frame[-30:])
    assert data.datasets["test"].batch([0]).target[0, 0, 0] == frame["sales"].iloc[-30]
    found = block_for(data.spec.preprocessor, frame[:-3]).columns["date"]
    assert list(found) == list(times[-3:].astype(str))


def test_one_late_opening_makes_no_step(caplog):
    times = HOURS[((HOUR >= 9) & (HOUR <= 17)) | (HOURS == "2024-03-14 20:00")]
    preprocessor = fitted(pd.DataFrame({"time": times, "y": noise(len(times))}))
    assert str(preprocessor.frequency) == "an hour (09:00 to 17:00)"
    assert "left out 1 value at times that have no step, such as '2024-03-14" in caplog.text
    with pytest.raises(mltk.MltkError, match="has no step"):
        block_for(preprocessor, pd.DataFrame({"time": HOURS, "y": 1}))


@pytest.mark.parametrize("times", [HOURS, dates("D")], ids=["hours", "days"])
def test_chance_closes_no_step(times):
    for seed in range(8):
        some = times[np.random.default_rng(seed).random(len(times)) < 0.3]
        frame = pd.DataFrame({"time": some, "y": 1 + np.arange(len(some)) % 3})
        assert str(fitted(frame).frequency) in ("an hour", "a day")


@pytest.mark.parametrize("step", ["2h", "3h", "6h"])
@pytest.mark.parametrize("start", ["2021-03-27", "2021-10-30"])
def test_steps_of_some_hours_pass_a_change_of_the_clock(step, start):
    even = pd.date_range(start, periods=30, freq=step, tz="Europe/Berlin")
    local = pd.date_range(f"{start} 01:00", periods=30, freq=step).tz_localize("Europe/Berlin")
    for times in (even, local):
        assert str(assert_continued(times.astype(str)).frequency) == f"{step[0]} hours"


MONTHS = pd.date_range("2019-01-01", periods=74, freq="MS")


@pytest.mark.parametrize(
    "times",
    [
        *(
            MONTHS + pd.to_timedelta(np.minimum(n, MONTHS.days_in_month) - 1, "D")
            for n in (28, 29, 30)
        ),
        *(pd.date_range("2019", periods=74, freq=f) for f in ("BME", "BMS", "BQE", "WOM-2TUE")),
        pd.date_range("2019", periods=74, freq=offsets.LastWeekOfMonth(weekday=4)),
        (MONTHS + pd.Timedelta(days=24)).map(offsets.BDay().rollback),
        MONTHS.map(offsets.BDay().rollback),
        pd.date_range("2019", periods=74, freq="SME").map(offsets.BDay().rollback),
        pd.date_range("2019", periods=74, freq="SMS").map(offsets.BDay().rollforward),
    ],
    ids=lambda times: str(times[1].date()),
)
def test_monthly_dates_keep_their_rule(times):
    assert_continued(times.strftime("%Y-%m-%d"), 12)


def test_dates_that_drift_from_their_step_are_refused():
    times = pd.Timestamp("2019-01-05") + pd.to_timedelta(np.cumsum([28, 28, 35] * 16), "D")
    with pytest.raises(mltk.MltkError, match=r"nor are many others\. A step is 4 weeks"):
        prepared(pd.DataFrame({"date": times, "y": noise(48)}))


def test_each_series_has_its_own_day_of_the_month():
    both = [dates("ME"), dates("MS") + pd.Timedelta(days=27), dates("BME")]
    frame = pd.concat(
        pd.DataFrame({"id": n, "date": t[:60], "y": noise(60)}) for n, t in enumerate(both)
    )
    found = block_for(fitted(frame), frame).columns["date"]
    assert list(found) == [time for times in both for time in times[60:].to_numpy()]


@pytest.mark.parametrize(
    "times",
    [
        [f"{year}/{(year + 1) % 100:02}" for year in range(2000, 2015)],
        [f"{year}-{(year + 1) % 100:02}" for year in range(1985, 2001)],
        [f"{year}/{year + 1}" for year in range(2000, 2015)],
        [f"FY{year:02}" for year in range(5, 25)],
        [f"FY{18 + n // 4} Q{1 + n % 4}" for n in range(20)],
        [f"{1 + n // 12}-{1 + n % 12:02}" for n in range(39)],
        [f"{1 + n % 12}/{19 + n // 12}" for n in range(40)],
    ],
    ids=lambda times: times[0],
)
def test_years_and_months_that_only_a_column_shows(times):
    preprocessor = assert_continued(times)
    one = pd.DataFrame({"when": [times[-4]], "y": [1]})
    assert list(block_for(preprocessor, one).columns["when"]) == times[-3:]


def test_days_with_no_year_are_not_taken_for_months():
    times = pd.date_range("2023", periods=365).strftime("%-m-%d")
    with pytest.raises(mltk.MltkError, match=r"'1-01' could be a year and a month.* in full"):
        prepared(pd.DataFrame({"date": times, "y": noise(365)}))


DAYS = pd.date_range("2023-01-02", periods=400)


@pytest.mark.parametrize(
    ("row", "year", "shuffled"),
    [(50, 2032, True), (50, 2013, True), (399, 2025, False), (45, 2024, False), (200, 2024, True)],
)
def test_a_mistyped_year_is_named(row, year, shuffled):
    frame = pd.DataFrame({"date": DAYS, "y": noise(400)})
    preprocessor = fitted(frame)
    frame.loc[row, "date"] = DAYS[row].replace(year=year)
    frame = frame.sample(frac=1, random_state=0) if shuffled else frame
    for read in (prepared, lambda data: block_for(preprocessor, data)):
        with pytest.raises(
            mltk.MltkError, match=f"row {np.argmax(frame.index == row)}, column 'date': '{year}-"
        ):
            read(frame)


@pytest.mark.parametrize(("step", "pause"), [("D", 245), ("W", 12)])
def test_a_season_that_has_just_opened_is_no_slip(step, pause):
    times = pd.date_range("2021", periods=123 + pause, freq=step).delete(range(120, 120 + pause))
    frame = pd.DataFrame({"date": times[:-1], "y": 50 + noise(122)})
    assert block_for(fitted(frame), frame).columns["date"][0] == times[-1]


def test_ids_are_merged_as_categories_are_unless_they_share_times():
    frame = pd.DataFrame(
        {"id": ["North"] * 50 + ["north "] * 13, "date": dates("D"), "y": noise(63)}
    )
    assert list(block_for(fitted(frame), frame).columns["id"]) == ["North"] * 3
    codes = pd.concat([frame.assign(id="a1B2"), frame.assign(id="A1b2")])
    assert list(block_for(fitted(codes), codes).columns["id"][::3]) == ["a1B2", "A1b2"]
    undated = pd.DataFrame({"id": ["aB3x"] * 40 + ["Ab3X"] * 23, "y": noise(63)})
    assert list(block_for(fitted(undated), undated).columns["id"][::3]) == ["aB3x", "Ab3X"]


def test_predict_advises_no_flag_of_training():
    frame = pd.DataFrame({"date": dates("D"), "y": noise(63)})
    both = pd.concat([frame.assign(shop="a"), frame.assign(shop="b")])
    with pytest.raises(mltk.MltkError, match="apart by 'shop': give each alone") as error:
        block_for(fitted(frame), both)
    assert "--id" not in str(error.value)


@pytest.mark.parametrize(
    ("event", "blank", "later_event", "later_blank"),
    [
        ("1", "", "1", "0"),
        ("1", "", "TRUE", "False"),
        ("yes", "", "1.0", "0.0"),
        ("fair", "", "fair", "none"),
        ("1", "0", "1", ""),
        (None, "", None, "0"),
        (None, "0", None, ""),
    ],
)
def test_no_promotion_is_the_same_however_it_is_written(event, blank, later_event, later_blank):
    on, sizes = np.arange(63) % 5 == 1, (10 + np.arange(63) % 3 * 5).astype(str)
    frame = pd.DataFrame({"date": dates("D"), "y": [*noise(60), *[np.nan] * 3]})
    first = frame.assign(promo=np.where(on, event or sizes, blank))
    later = frame.assign(promo=np.where(on, later_event or sizes, later_blank))
    preprocessor = fitted(first, target="y", known="promo")
    expected = tensors(preprocessor, first)[3]
    assert not np.isnan(expected).any()
    np.testing.assert_array_equal(tensors(preprocessor, later)[3], expected)
    feeds = block_for(preprocessor, first).feeds
    if feeds["promo"].dtype == object:  # The file is given the other words themselves.
        del feeds[BY_STEP]
        feeds["promo"] = later["promo"].to_numpy(object)[None]
        found = Session(preprocessor.to_onnx().SerializeToString()).run(feeds)
        np.testing.assert_array_equal(list(found.values())[3], expected)


def test_a_price_that_was_recorded_late_is_not_zero():
    price = np.where(np.arange(63) < 33, np.nan, 10 + noise(63))
    frame = pd.DataFrame({"date": dates("D"), "price": price, "y": [*noise(60), *[np.nan] * 3]})
    preprocessor = fitted(frame, target="y", known="price")
    with pytest.raises(mltk.MltkError, match="does not give 'price'"):
        block_for(preprocessor, frame.assign(price=frame["price"].where(frame["y"].notna())))


def slow_sellers(items=4, days=120):
    """Every day's sales, and a price that changes once."""
    random, frames = np.random.default_rng(0), []
    for item in range(items):
        sold = random.poisson(0.3, days)
        sold[0] = 1
        columns = {"id": item, "date": DAYS[:days], "sold": sold, "size": 1.5 + item}
        frames.append(pd.DataFrame(columns))
    return pd.concat(frames, ignore_index=True)


@pytest.mark.parametrize("items", [1, 4])
def test_days_with_no_row_are_zero_among_counts(items, caplog):
    whole = slow_sellers(items)
    whole.loc[119, "sold"] = 2  # The other items' last sales are earlier.
    export = whole[whole["sold"] > 0]
    full, sparse = (prepared(frame, target="sold") for frame in (whole, export))
    assert f"Taking {len(whole) - len(export)} steps with no row as 0" in caplog.text
    np.testing.assert_array_equal(sparse.truths["valid"]["truth"], full.truths["valid"]["truth"])
    expected, found = (
        block_for(full.spec.preprocessor, whole),
        block_for(sparse.spec.preprocessor, export),
    )
    assert sparse.spec.head.squared
    np.testing.assert_equal(found.columns, expected.columns)
    np.testing.assert_equal(found.feeds, expected.feeds)


def test_absent_steps_that_could_be_either_are_refused():
    export = slow_sellers().query("sold > 0")
    for values in (export["sold"] * 4.99, export["sold"] + 70):
        with pytest.raises(
            mltk.MltkError, match=r"no row for \d+ steps.*could be 0.*--absent zero"
        ):
            prepared(export.assign(sold=values), target="sold")
    money = export.assign(sold=export["sold"] * 4.99)
    for meaning, fill in (("zero", 0), ("unknown", np.nan)):
        history = block_for(fitted(money, target="sold", absent=meaning), money).feeds["sold"]
        assert np.isclose(history[0], fill, equal_nan=True).mean() > 0.5


@pytest.mark.parametrize("why", ["zeros", "negatives", "outage"])
def test_absent_steps_are_unknown_where_the_data_shows_that(why):
    counts = np.random.default_rng(0).poisson(2, 200)
    values = {"zeros": counts, "negatives": noise(200), "outage": counts + 1}[why]
    kept = np.abs(np.arange(200) - 160) > 25 if why == "outage" else noise(200, 1) < 0.5
    frame = pd.DataFrame({"date": DAYS[:200], "y": values})[kept]
    assert np.isnan(block_for(fitted(frame), frame).feeds["y"]).mean() > 0.2


def test_whole_readings_that_are_far_from_zero_get_no_zeros():
    meters = [(size * (1 + noise(200, size) / 50)).round() for size in (200, 900, 1500)]
    degrees = (13 + 11 * np.sin(np.arange(200) / 20) + noise(200) / 3).round()
    for series in (meters, [degrees]):
        frames = (pd.DataFrame({"id": n, "date": DAYS[:200], "y": y}) for n, y in enumerate(series))
        frame = pd.concat(own[np.arange(200) % 14 != 3 + np.arange(200) // 30] for own in frames)
        history = block_for(fitted(frame), frame).feeds["y"][:, 1:]
        assert np.isnan(history).any() and history.all()


def test_a_plan_for_later_adds_no_zeros_and_nor_does_a_file_of_one_series():
    whole = pd.concat(slow_sellers(1).assign(id=n, sold=1 + np.arange(120) % 4) for n in range(3))
    planned = pd.concat([whole, whole[:1].assign(date=DAYS[140], sold=np.nan)])
    preprocessor = fitted(planned, target="sold", absent="zero")
    assert set(block_for(preprocessor, planned).columns["date"][::3]) == {DAYS[120].to_numpy()}
    early = whole["date"] < DAYS[100]
    later = whole[~early & (whole["id"] == 0)]
    assert (
        prepared(whole[early], target="sold", absent="zero", valid=later)
        .truths["valid"]["truth"]
        .all()
    )


def test_a_model_that_saw_no_absent_step_does_not_guess():
    whole = slow_sellers(1)
    preprocessor = fitted(whole.assign(sold=whole["sold"] + 1), target="sold")
    with pytest.raises(mltk.MltkError, match="did not show which: give them rows"):
        block_for(preprocessor, whole.query("sold > 0"))


def test_a_row_that_was_added_does_not_give_its_zero_away():
    whole = slow_sellers(20).assign(
        holiday=lambda f: np.where(f["date"].dt.day % 10 == 0, "fair", "")
    )
    whole["price"] = 2.0 + whole["id"] + (whole["date"] > DAYS[60])
    data = prepared(whole.query("sold > 0"), target="sold", known=("price", "holiday"))
    rows = pd.DataFrame(
        {name: data.valid.context.timeline.panel.table[name].texts() for name in whole}
    )
    both = rows.astype({"id": int, "date": whole["date"].dtype}).merge(whole, on=["id", "date"])
    assert len(both) == len(whole)
    assert (both["holiday_x"] == both["holiday_y"]).all()
    assert (both["price_x"].astype(float) == both["price_y"]).mean() > 0.95


@pytest.mark.parametrize(("regular", "special"), [(0, 1), ("", "sale"), (4.99, 3.49)])
def test_a_slow_seller_that_sells_in_promotions_has_none_on_its_other_days(regular, special):
    random = np.random.default_rng(0)
    on = random.random(400) < 0.2
    offer = np.where(on, special, regular)
    whole = pd.DataFrame({"date": DAYS, "offer": offer, "sold": random.poisson(0.1 + 2 * on)})
    data = prepared(whole.query("sold > 0"), target="sold", known="offer")
    table = data.valid.context.timeline.panel.table
    assert set(table["offer"].texts()[table["sold"].texts() == "0"]) == {str(regular)}


def test_a_series_that_ended_is_not_forecast_from_long_ago(caplog):
    live = pd.DataFrame({"id": "live", "date": DAYS[:200], "y": 9 + noise(200)})
    frame = pd.concat([live, live[:90].assign(id="old")])
    assert set(block_for(fitted(frame), frame).columns["id"]) == {"live"}
    assert "Left out the series 'old', whose last value is at '2023-04-01" in caplog.text
    data = prepared(frame, absent="zero")
    assert (data.truths["valid"]["truth"] != 0).all()  # It is not scored on its zeros.
    block = block_for(data.spec.preprocessor, frame)
    assert list(block.columns["date"]) == [*DAYS[200:203].to_numpy()] * 2
    assert not block.feeds["y"][1].any()


@pytest.fixture(scope="module")
def log():
    """Purchases at two shops, from a Wednesday's noon to a Thursday's."""
    random = np.random.default_rng(0)
    seconds = np.sort(random.integers(0, 400 * 86_400, 12_000))
    columns = {
        "when": pd.Timestamp("2023-01-04 12:00") + pd.to_timedelta(seconds, "s"),
        "shop": random.choice(["a", "b"], 12_000),
        "customer": random.integers(0, 500, 12_000).astype(str),
        "amount": random.uniform(1, 50, 12_000).round(2),
    }
    return pd.DataFrame(columns)


LOG = {"target": "amount", "id": "shop"}


def test_a_log_is_refused_with_the_flag_that_reads_it(log):
    for frame in (log, log.assign(when=log["when"].dt.normalize())):
        with pytest.raises(mltk.MltkError, match="--resample day, week or month sums"):
            prepared(frame, **LOG)
    with pytest.raises(mltk.MltkError, match="does not take 'fortnight'"):
        prepared(log, **LOG, resample="fortnight")


@pytest.mark.parametrize(
    ("option", "rule", "how"),
    [
        ("day", "D", "sum"),
        ("Week", "W-MON", "sum"),
        ("month:mean", "MS", "mean"),
        ("6h", "6h", "sum"),
    ],
)
def test_a_log_is_resampled_as_pandas_does_it(log, option, rule, how):
    preprocessor = fitted(log, **LOG, resample=option)
    block = block_for(preprocessor, log.sample(frac=1, random_state=0).sort_values("shop"))
    steps = pd.Grouper(key="when", freq=rule, closed="left", label="left")
    table = log.groupby([steps, "shop"])["amount"].agg(how).unstack().asfreq(rule).fillna(0)
    # The last step is forecast if the log stops within it.
    first = pd.Timestamp(block.columns["when"][0])
    assert first == table.index[-1] or option == "6h"
    expected = table[table.index < first][1:].to_numpy().T[:, -preprocessor.context :]
    np.testing.assert_allclose(block.feeds["amount"][:, -expected.shape[1] :], expected, 1e-6)
    assert [port.name for port in preprocessor.inputs if port.name != "when"] == ["amount"]


def test_a_log_of_weekdays_that_ends_on_friday_has_its_last_week(log):
    weekdays = log[(log["when"].dt.day_of_week < 5) & (log["when"] < "2024-02-03")]
    block = block_for(fitted(weekdays, **LOG, resample="week"), weekdays)
    assert block.columns["when"][0] == np.datetime64("2024-02-05")
    september = weekdays[weekdays["when"] < "2023-09-30"]  # Which was a Saturday.
    block = block_for(fitted(september, **LOG, resample="month"), september)
    assert block.columns["when"][0] == np.datetime64("2023-10-01")
    assert str(fitted(weekdays, **LOG, resample="day").frequency) == "a business day"


def test_a_short_log_with_slips_in_its_ids(log):
    short = log[log["when"].between("2023-05-01", "2023-06-04")]
    short = short.assign(shop=short["shop"].mask(short.index % 6 == 0, short["shop"].str.upper()))
    block = block_for(fitted(log, **LOG, resample="month"), short)
    assert sorted(block.columns["shop"][::3]) == ["a", "b"]
    assert block.columns["when"][0] == np.datetime64("2023-06-01")


def test_a_log_in_another_notation_gives_the_same_sums(log):
    written = log.assign(
        when=log["when"].dt.strftime("%d.%m.%Y"),
        time=log["when"].dt.strftime("%H:%M:%S"),
        amount=[f"{value:.2f} €".replace(".", ",") for value in log["amount"]],
    )
    written.to_csv("log.csv", sep=";", index=False)
    plain, other = (block_for(fitted(d, **LOG, resample="week"), d) for d in (log, "log.csv"))
    np.testing.assert_array_equal(other.feeds["amount"], plain.feeds["amount"])


def test_a_later_log_is_scored_on_its_own_weeks(log):
    early = log["when"] < "2023-12-04"
    data = prepared(log[early], **LOG, resample="week", test=log[~early])
    weeks = log[~early & (log["shop"] == "a")].resample("W", on="when")["amount"].sum()
    np.testing.assert_allclose(data.datasets["test"].batch([0]).target[0, 0, :3], weeks[:3], 1e-6)


YEARS = pd.date_range("2019-01-01", "2023-10-31")
GERMAN = holidays.country_holidays("DE", years=range(2019, 2051))


def is_holiday(times):
    return np.array([day in GERMAN for day in times.date])


def is_payday(times):
    return (
        times.normalize().map(lambda day: offsets.BDay().rollback(day.replace(day=25)) == day)
    ).to_numpy(bool)


def is_month_end(times):
    return times.is_month_end


def in_first_week(times):
    return times.day <= 7


@pytest.mark.parametrize(
    ("times", "special", "options"),
    [
        (YEARS, is_payday, {}),
        (YEARS, is_month_end, {}),
        (YEARS, in_first_week, {}),
        (YEARS[YEARS.day_of_week < 5], is_holiday, {"holidays": "de"}),
        (pd.date_range("2023", "2023-11", freq="4h"), is_month_end, {}),
        (pd.date_range("2023", "2023-11", freq="bh"), is_payday, {}),
    ],
    ids=["payday", "month end", "first week", "holidays", "hours", "opening hours"],
)
def test_special_days_are_found_and_the_file_marks_them_for_years_ahead(times, special, options):
    frame = pd.DataFrame(
        {"date": times, "y": (100 + 4 * noise(len(times))) * (1 + special(times) / 2)}
    )
    preprocessor = fitted(frame, horizon=400, **options)
    [day] = preprocessor.special_days
    assert np.exp(day.effects[0]) == pytest.approx(1.5, 0.03)
    later = frame[-9:].assign(date=times[-9:] + pd.Timedelta(weeks=52 * 20))
    ahead = pd.DatetimeIndex(block_for(preprocessor, later).columns["date"])
    np.testing.assert_array_equal(tensors(preprocessor, later)[3][0, -400:, 0], special(ahead))


@pytest.mark.parametrize("rule", ["W-SUN", "W-MON", "ME"])
def test_a_holiday_that_moves_is_found_in_longer_steps(rule):
    days = pd.date_range("2000-01-03", "2023-12-31")
    fridays = holidays.country_holidays("DE", years=range(2000, 2030), language="en_US").get_named(
        "Good Friday"
    )
    side = "left" if rule == "W-MON" else "right"
    marks = (
        pd.Series(np.isin(days.date, fridays), days).resample(rule, label=side, closed=side).sum()
    )
    frame = (100 + noise(len(marks)) + 40 * marks).rename("y").rename_axis("date").reset_index()
    preprocessor = fitted(frame[:-60], horizon=60, holidays="DE")
    assert len(preprocessor.special_days) == 1
    np.testing.assert_array_equal(tensors(preprocessor, frame[:-60])[3][0, -60:, 0], marks[-60:])


def test_no_special_day_is_found_in_chance():
    found = 0
    for seed in range(4):
        random = np.random.default_rng(seed)
        bulk = random.poisson(0.3, 700) + 60 * (random.random(700) < 0.03)
        for values in (bulk, 100 + noise(700, seed).cumsum(), noise(700, seed)):
            found += len(fitted(pd.DataFrame({"date": YEARS[:700], "y": values})).special_days)
    assert found == 0


@pytest.mark.parametrize(
    ("times", "place", "message"),
    [
        (DAYS, "Atlantis", "ISO code"),
        (DAYS, "DE-XY", "no region 'XY' of DE"),
        (dates("QS"), "DE", "needs dates, with steps"),
        (DAYS[~is_holiday(DAYS)], "DE", "never have one. Say which"),
        (YEARS[YEARS.strftime("%m%d") != "1225"], "DE", "never have one. Say which"),
    ],
)
def test_a_mistake_about_holidays_is_named(times, place, message):
    with pytest.raises(mltk.MltkError, match=message):
        prepared(pd.DataFrame({"date": times, "y": 50 + noise(len(times))}), holidays=place)


def test_no_series_level_can_be_read_from_the_forecast_of_a_new_one():
    """Only the mean and the spread of the levels are stored, so others like them store the same."""
    stored = []
    for logs in ([-2, -2, 1, 1, 1, 1], [-1, -1, -1, -1, 2, 2]):
        frames = (
            pd.DataFrame({"id": n, "date": DAYS[:30], "y": 5e4 * np.exp(own / 4)})
            for n, own in enumerate(logs)
        )
        stored += fitted(pd.concat(frames)).cold_starts
    np.testing.assert_allclose(stored[0].errors, stored[1].errors, atol=1e-4)


def test_a_dated_value_near_the_mean_of_those_before_it_is_no_total():
    """Beside series in the millions, every small one is as good as constant."""
    random = np.random.default_rng(0)
    frame = pd.concat(
        pd.DataFrame({"id": n, "date": DAYS[:25], "y": (size * random.uniform(1, 2, 25)).round(4)})
        for n, size in enumerate([1e6, 2e5, 3e6, 1] * 8)
    )
    frame["y"] = frame["y"].where(frame["y"] < 10, frame["y"].round())
    assert len(prepared(frame).valid.context.timeline.panel.observed) == len(frame)


def test_series_that_all_end_apart_are_all_forecast():
    frames = (
        pd.DataFrame({"id": n, "date": DAYS[: 40 * n], "y": noise(40 * n)}) for n in (1, 2, 3)
    )
    frame = pd.concat(frames)
    assert list(block_for(fitted(frame), frame).columns["id"][::3]) == [1, 2, 3]
