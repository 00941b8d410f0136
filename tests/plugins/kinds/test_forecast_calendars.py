"""The steps of a series: opening hours, months, slips and special days. Nothing is trained."""

import holidays
import numpy as np
import pandas as pd
import pytest
from pandas import offsets

import mltk

from .forecasts import DAYS, block_for, dates, fitted, noise, prepared, tensors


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


@pytest.mark.parametrize(("name", "style"), [("time", "%H:%M"), ("Hour", None), ("at", "%I:%M %p")])
def test_the_time_of_day_may_have_a_column_of_its_own(name, style):
    times = HOURS[(HOUR >= 9) & (HOUR <= 17)]
    columns = {
        "date": times.strftime("%d/%m/%Y"),
        name: times.strftime(style) if style else times.hour,
    }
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
    times = pd.date_range("2023", periods=365).strftime("%m-%d").str.lstrip("0")
    with pytest.raises(mltk.MltkError, match=r"'1-01' could be a year and a month.* in full"):
        prepared(pd.DataFrame({"date": times, "y": noise(365)}))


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
