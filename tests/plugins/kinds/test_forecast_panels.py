"""Several series in one table: their ids, levels and known columns. Nothing is trained."""

import numpy as np
import pandas as pd
import pytest

import mltk
from mltk.core.onnx.sessions import Session
from mltk.plugins.kinds.forecast.preprocessor import BY_STEP

from .forecasts import DAYS, block_for, dates, fitted, noise, prepared, tensors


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
