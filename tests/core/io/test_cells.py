"""Numbers, dates and categories as people write them."""

import datetime
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st

from mltk import MltkError
from mltk.core.data.task import Task
from mltk.core.io.categories import Matcher, count_categories
from mltk.core.io.dates import read_dates
from mltk.core.io.numbers import parse_number, read_numbers
from mltk.core.io.tables import read_table
from mltk.core.io.timestamps import read_timestamps
from mltk.core.io.units import DURATION
from mltk.core.settings import ReadOptions
from mltk.plugins.kinds.table import TableOptions
from mltk.plugins.kinds.table.fields import NumberField
from mltk.plugins.kinds.table.inference import fit_fields


def column(*cells, beside="a", separator=";", **reading):
    rows = [("x", "other"), *((cell, beside) for cell in cells)]
    Path("t.csv").write_text("".join(f'"{a}"{separator}"{b}"\n' for a, b in rows), "utf-8")
    return read_table("t.csv", ReadOptions(**reading))["x"]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1e3", "-.5", "+2", "3."], [1000, -0.5, 2, 3]),
        (["1,234.5", "2,000"], [1234.5, 2000]),
        (["1.234,5", "2.000"], [1234.5, 2000]),
        (["1.234.567", "1.234"], [1234567, 1234]),
        (["1 234,5", "1\u202f000"], [1234.5, 1000]),
        (["1'234.5", "12,34,567"], [1234.5, 1234567]),
        (["$1,200.50", "-$3", "$-3", "($4.00)"], [1200.5, -3, -3, -4]),
        (["12,5 €", "−7"], [12.5, -7]),
        (["１２．５", "3"], [12.5, 3]),
        (["12.5%", "100 %"], [0.125, 1]),
        (["48%", "0", "0.5", "7%"], [0.48, 0, 0.5, 0.07]),
        (["238.29-", "1,080.76-", "5.00", "$3-"], [-238.29, -1080.76, 5, -3]),
        (["238,29 €-", "12,-", "1.080,76-"], [-238.29, 12, -1080.76]),
        (["12.5 kg", "3KG", "-1 kgs", "7"], [12.5, 3, -1, 7]),
        (["1.200,5 m²", "80 m²"], [1200.5, 80]),
        (["21.5°C", "-3 °C"], [21.5, -3]),
        (["1,200.5 US dollars", "1 US dollar"], [1200.5, 1]),
        (["SEK 1 200,50", "-SEK 3"], [1200.5, -3]),
        (["$1.5M", "950", "$2k"], [1.5e6, 950, 2000]),
        (["1 days 01:00:00.5", "-1 days +23:00:00", "2 days"], [90000.5, -3600, 172800]),
        (["1 day, 0:00:05", "26:00:00", "PT1H30M", "P1D"], [86405, 93600, 5400, 86400]),
        (["1h 30m", "45 min", "2 hours"], [5400, 2700, 7200]),
        (["0,123", "1,234"], [0.123, 1.234]),
        (["1.234", "5"], [1.234, 5]),
        (["1", "NA", "n/a", "None", "#DIV/0!", "NaN"], [1, *[np.nan] * 5]),
    ],
)
def test_numbers(cells, values):
    np.testing.assert_array_equal(read_numbers(column(*cells)).checked(), values)


@pytest.mark.parametrize(
    ("cell", "settings", "usual", "value"),
    [
        ("1,234", {"decimal": ","}, None, 1.234),
        ("1,234", {"decimal": "."}, ",", 1234),
        ("1,234", {"beside": "2,5"}, None, 1.234),
        ("1,234", {"beside": "2.5"}, ",", 1234),
        ("1.234", {"beside": "2,5"}, None, 1234),
        ("1,234", {"separator": ","}, None, 1234),
        ("1,234", {}, ",", 1.234),
        ("1.234", {"separator": ","}, ",", 1.234),
    ],
)
def test_what_decides_an_ambiguous_number(cell, settings, usual, value):
    assert read_numbers(column(cell, **settings), usual).checked()[0] == value


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("1,234", "--decimal"),
        ("abc", "not a number"),
        ("12abc", "not a number"),
        ("1.2.3", "not a number"),
        ("inf", "not a finite"),
        ("-Infinity", "not a finite"),
        ("1e39", "not a finite"),
    ],
)
def test_a_bad_number_is_named_with_its_place(cell, message):
    with pytest.raises(MltkError, match=f"t.csv, row 3, column 'x': .*{message}"):
        read_numbers(column("7", cell)).checked()


@pytest.mark.parametrize(
    "cells",
    [("17", "58%"), ("0.3%", "0.5"), ("$5", "5 €"), ("3 kg", "7 lb"), ("3 mW", "7 MW")],
)
def test_mixed_units_are_named(cells):
    with pytest.raises(MltkError, match="'x' mixes units") as error:
        read_numbers(column(*cells)).checked()
    assert f"{cells[0]!r} in row 2 and {cells[1]!r} in row 3" in str(error.value)


def test_a_unit_other_than_trainings_is_refused():
    assert list(read_numbers(column("3 kg", "4", "5"), unit="kg").checked()) == [3, 4, 5]
    for unit in ("kg", ""):
        with pytest.raises(MltkError, match="'7 lb' is not a number"):
            read_numbers(column("7 lb"), unit=unit).checked()


def inferred(cells):
    table = column(*cells).table
    task = Task(target="other")
    return fit_fields(table, np.arange(len(table)), TableOptions(), task, optional=True)


@pytest.mark.parametrize(
    ("layout", "unit"),
    [
        ("{}.25-", ""),
        ("{} km/h", "km/h"),
        ("kr {}", "kr"),
        ("0 days 00:{}:00", DURATION),
        ("{}:30", DURATION),
    ],
)
def test_a_column_with_a_unit_is_numbers(layout, unit):
    [field] = inferred(map(layout.format, range(10, 50)))
    assert isinstance(field, NumberField) and field.unit == unit


def test_a_few_values_with_a_unit_stay_categories():
    [field] = inferred(["36 months", "60 months"] * 20)
    assert field.levels == ("36 months", "60 months")


@pytest.mark.parametrize(
    ("layouts", "reason"),
    [
        (["{} kg", "{} lb"], "numbers in mixed units ('1 kg' in row 2 and '1 lb' in row 3)"),
        (["{}.5", "<{}", ">{}"], "numbers that cannot all be read ('<1' in row 3)"),
        (["{} janv. 2024"], "dates that cannot all be read ('1 janv. 2024' in row 2"),
        (["C{}", "user {}"], "identifiers"),
    ],
)
def test_a_column_is_dropped_for_its_real_cause(layouts, reason, caplog):
    assert not inferred(layout.format(n) for n in range(1, 30) for layout in layouts)
    assert f"Dropped as {reason}" in caplog.text


def test_dates_in_two_orders_are_named():
    cells = [layout.format(day) for layout in ("{}/01/2024", "02/{}/2024") for day in range(10, 25)]
    with pytest.raises(MltkError, match="'13/01/2024' in row 5 and '02/13/2024' in row 20"):
        inferred(cells)


@pytest.mark.parametrize(
    ("times", "sequences", "order"),
    [
        (["23:50", "23:55", "00:00", "00:05"], None, [0, 1, 2, 3]),
        (["00:05", "00:00", "23:55", "23:50"], None, [3, 2, 1, 0]),
        (["00:00", "23:50", "00:05", "23:55"], None, [1, 3, 0, 2]),
        (["20:00", "04:00", "12:00", "20:00", "04:00"], None, [0, 1, 2, 3, 4]),
        (["12:00", "08:00", "17:00", "10:00"], None, [1, 3, 0, 2]),
        (["01:00", "23:00"], None, [0, 1]),
        (["11:00 pm", "00:10", "1:00 am", "23:00"], [0, 1, 0, 1], [0, 2, 1, 3]),
        (["25:00:00", "23:00:00", "100:00:00"], None, [1, 0, 2]),
    ],
)
def test_times_of_day_may_pass_midnight(times, sequences, order):
    sequences = np.array(sequences or [0] * len(times))
    assert (
        list(np.lexsort((read_timestamps(column(*times), "--time", sequences), sequences))) == order
    )


def test_a_marker_of_ones_own():
    values = read_numbers(column("-999.0", "5", "Unknown", missing=("-999", "unknown"))).checked()
    np.testing.assert_array_equal(values, [np.nan, 5, np.nan])


@given(st.integers(-(10**12), 10**12), st.sampled_from([",.", ".,", " ,", "'."]))
def test_any_grouped_number_reads_back(cents, marks):
    text = f"{cents / 100:,.2f}".translate(str.maketrans(",.", marks))
    assert parse_number(text, marks[1]) == cents / 100


LAYOUTS = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d.%m.%Y",
    "%d-%m-%y",
    "%d %b %Y",
    "%d-%b-%y",
    "%B %d, %Y",
    "%A, %d %B %Y",
    "%Y%m%d",
    "%Y-%m-%dT%H:%M:%SZ",
    "%d/%m/%Y %H:%M",
    "%m/%d/%Y %I:%M:%S %p",
    "%b %d, %Y %I:%M %p",
]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_dates(layout):
    moments = [datetime.datetime(2024, 2, 1, 0, 30), datetime.datetime(1999, 12, 31, 12, 5)]
    cells = [moment.strftime(layout) for moment in moments]
    epoch = datetime.datetime(1970, 1, 1)
    days = [(datetime.datetime.strptime(c, layout) - epoch) / datetime.timedelta(1) for c in cells]
    np.testing.assert_allclose(read_dates(column(*cells, "NA")).checked(), [*days, np.nan], 1e-14)


def test_time_zones_and_typed_dates():
    assert list(read_dates(column("1970-01-02T06:00+06:00", "1970-01-02")).checked()) == [1, 1]
    frame = pd.DataFrame({"x": pd.to_datetime(["1970-01-03 12:00", None])})
    np.testing.assert_array_equal(
        read_dates(read_table(frame, ReadOptions())["x"]).values, [2.5, np.nan]
    )


@pytest.mark.parametrize(
    ("cell", "moment"),
    [
        ("31-Jan-70", "1970-01-31"),
        ("1/31/45", "1945-01-31"),
        ("31.01.39", "2039-01-31"),
        ("March 2024", "2024-03-01"),
        ("2024-01-31 10:00 GMT+2", "2024-01-31T08:00"),
        ("2024Q3", "2024-07-01"),
        ("9999-12-31T23:59:00.000000000", "9999-12-31T23:59"),
        ("29 Feb 2400", "2400-02-29"),
        ("0001-01-01", "0001-01-01"),
        ("6:30 pm", "1970-01-01T18:30"),
        ("45322.5", "2024-01-31T12:00"),
        ("1706659200000", "2024-01-31"),
    ],
)
def test_more_dates(cell, moment):
    expected = np.datetime64(moment, "m").astype(float) / 1440
    assert read_dates(column(cell)).checked()[0] == pytest.approx(expected, abs=1e-9)


def test_a_file_cannot_change_its_order_of_day_and_month_midway():
    cells = column("05/03/2024", "25/03/2024")
    first, second = (cells.table.take(np.array([row]))["x"] for row in (0, 1))
    read_dates(first, usual="mdy").checked()
    with pytest.raises(MltkError, match=r"row 3.*--date-order"):
        read_dates(second, usual="mdy").checked()


def test_points_that_may_group_thousands_among_semicolons():
    with pytest.raises(MltkError, match=r"row 3.*--decimal"):
        read_numbers(column("950", "1.200", "15.300")).checked()


def test_an_ambiguous_date_is_never_guessed():
    with pytest.raises(MltkError, match=r"row 2.*--date-order"):
        read_dates(column("01/02/1970")).checked()
    assert read_dates(column("01/02/1970", date_order="mdy")).checked()[0] == 1
    assert read_dates(column("01/02/1970"), usual="dmy").checked()[0] == 31
    assert read_dates(column("01/02/1970", beside="12/31/2020")).checked()[0] == 1
    assert read_dates(column("01/02/1970", beside="12/31/2020"), usual="dmy").checked()[0] == 31


@pytest.mark.parametrize("cell", ["2023-02-30", "2023-13-01", "soon", "450"])
def test_a_bad_date_is_named(cell):
    with pytest.raises(MltkError, match=r"row 3, column 'x'.*not a date"):
        read_dates(column("2023-01-01", cell)).checked()


def test_careless_spellings_are_one_category_and_codes_are_not():
    assert count_categories(column("Male", "male", "Male", "F")) == {"Male": 3, "F": 1}
    assert count_categories(column("AA", "Aa", "aa", "aa")) == {"AA": 1, "Aa": 1, "aa": 2}
    genotypes = {"AA": 62, "Aa": 30, "aa": 8}
    assert count_categories(column(*Counter(genotypes).elements())) == genotypes
    assert count_categories(column("NA", "EU", not_missing=("NA",))) == {"NA": 1, "EU": 1}
    assert count_categories(column("1", "1.0", "1", "2")) == {"1": 3, "2": 1}


def test_cells_find_their_category_where_that_is_unambiguous():
    matcher = Matcher(["Aa", "aa", "Café", "00501", "10", "0"])
    cells = ["aa", "AA", "CAFE\u0301", "501", "10.0", "0,0", "1", "?", "new"]
    assert list(matcher.positions(column(*cells))) == [
        1,
        Matcher.UNKNOWN,
        2,
        3,
        4,
        5,
        Matcher.UNKNOWN,
        Matcher.MISSING,
        Matcher.UNKNOWN,
    ]
    assert list(Matcher(["False", "True"]).positions(column("TRUE", "0", "yes"))) == [1, 0, 1]
