"""Dates that are stored as numbers mean what the same dates do in ISO 8601."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

import mltk
from mltk.core.errors import MltkError
from mltk.core.io.date_numbers import find_number_format
from mltk.core.io.dates import read_dates
from mltk.core.io.tables import read_table
from mltk.core.settings import ReadOptions

BIRTHS = pd.date_range("1960-01-01", "1985-01-01", freq="13D")
HOURS = pd.date_range("2023-01-01", "2024-03-01", freq="17h")


def column(cells):
    return read_table(pd.DataFrame({"x": list(map(str, cells))}), ReadOptions())["x"]


def seconds(moments):
    return moments.to_numpy("datetime64[s]").astype(int)


def julian_days(moments):
    with closing(sqlite3.connect(":memory:")) as database:
        return [database.execute("SELECT julianday(?)", [str(m)]).fetchone()[0] for m in moments]


@pytest.mark.parametrize("moments", [BIRTHS, HOURS], ids=["births", "hours"])
@pytest.mark.parametrize(
    "write",
    [
        seconds,
        julian_days,
        lambda moments: 1.0 * seconds(moments),
        lambda moments: 1000 * seconds(moments),
        lambda moments: 1000.0 * seconds(moments),
        lambda moments: moments.strftime("%Y%m%d%H"),
        lambda moments: moments.strftime("%Y%m%d%H%M.0"),
        lambda moments: moments.strftime("%Y%m%d%H%M%S"),
    ],
)
def test_a_column_and_each_cell_alone(moments, write):
    cells = list(write(moments))
    number_format = find_number_format(column(cells))
    days = read_dates(column([*cells, "NA"]), None, number_format).checked()
    np.testing.assert_allclose(days * 86_400, [*seconds(moments), np.nan], 0, 0.01)
    for place in range(270, 300):  # The births round 1970, whose counts are short.
        assert read_dates(column([cells[place]]), None, number_format).checked() == days[place]


def test_a_year_of_two_digits_is_not_unix_time():
    cells = column(HOURS.strftime("%y%m%d%H%M"))
    days = read_dates(cells, None, find_number_format(cells)).checked()
    np.testing.assert_allclose(days * 86_400, seconds(HOURS), 0, 0.01)


@pytest.mark.parametrize(
    ("cells", "fault"),
    [
        (seconds(HOURS), 0),
        (1000 * seconds(HOURS), 1706704200),
        (HOURS.strftime("%Y%m%d%H%M"), 202413011200),
    ],
)
def test_a_stand_in_or_another_unit_is_named(cells, fault):
    cells = column([fault, *cells])
    with pytest.raises(MltkError, match=f"{fault}.* is not a date"):
        read_dates(cells, None, find_number_format(cells)).checked()


def test_a_file_remembers_the_unit_and_takes_other_spellings():
    frame = pd.DataFrame({"born": seconds(BIRTHS), "age": 2025 - BIRTHS.year + 0.5})
    model = mltk.load(mltk.export(mltk.train("linear", frame, target="age", date="born")))
    spellings = [36288000, "1971-02-25", "19710225"]
    answers = model.predict(pd.DataFrame({"born": list(map(str, spellings))}))["prediction"]
    assert answers.nunique() == 1 and answers[0] == pytest.approx(54.5, abs=1)
