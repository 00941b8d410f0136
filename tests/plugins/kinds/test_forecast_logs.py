"""Data with no row for each step: absent days, and logs of events. Nothing is trained."""

import numpy as np
import pandas as pd
import pytest

import mltk

from .forecasts import DAYS, block_for, fitted, noise, prepared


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
