"""A table of any of Arrow's types means the same as a DataFrame, as Parquet and as CSV."""

import datetime
import decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings, strategies as st

import mltk
from mltk.core.io.dates import read_dates
from mltk.core.io.numbers import read_numbers
from mltk.core.io.tables import read_table
from mltk.core.settings import ReadOptions

DAY = datetime.timedelta(1)
EPOCH = datetime.datetime(1970, 1, 1)
WORDS = st.sampled_from(["yes", "no", "Café", "a, b", "007", "日本"])
TIMES = st.datetimes(datetime.datetime(1000, 1, 2), datetime.datetime(9999, 12, 30)).map(
    lambda time: time.replace(microsecond=0, fold=0)
)
RECENT = st.integers(0, 2**31).map(lambda seconds: EPOCH + datetime.timedelta(seconds=seconds))
SPANS = st.integers(-(10**7), 10**7).map(lambda seconds: datetime.timedelta(seconds=seconds))


def numbers(column):
    return read_numbers(column).checked()


def days(column):
    return read_dates(column).checked()


def texts(column):
    return [text or np.nan for text in column.texts()]


def since_1970(time):
    return (datetime.datetime(*time.timetuple()[:6]) - EPOCH) / DAY


def time_of_day(time):
    return since_1970(datetime.datetime.combine(EPOCH, time))


# Each type with values of it, how a column of them is read, and what one value means.
TYPES = [
    *((t, st.integers(-128, 127), numbers, float) for t in (pa.int8(), pa.int16(), pa.int32())),
    (pa.int64(), st.integers(-(2**53), 2**53), numbers, float),
    (pa.uint64(), st.integers(0, 2**64 - 1), numbers, float),
    (pa.float16(), st.integers(-99, 99).map(lambda n: np.float16(n / 4)), numbers, float),
    (pa.float32(), st.integers(-9999, 9999).map(lambda n: n / 100), numbers, float),
    (pa.float64(), st.floats(-1e30, 1e30), numbers, float),
    *(
        (
            t(9, 3),
            st.integers(-(10**8), 10**8).map(lambda n: decimal.Decimal(n) / 1000),
            numbers,
            float,
        )
        for t in (getattr(pa, f"decimal{bits}", None) for bits in (32, 128, 256))
        if t  # pyarrow 18 has no decimal32.
    ),
    *(
        (pa.duration(u), SPANS, numbers, datetime.timedelta.total_seconds)
        for u in ("s", "us", "ns")
    ),
    (
        pa.duration("ms"),
        st.integers(0, 99).map(lambda n: n * DAY),
        numbers,
        datetime.timedelta.total_seconds,
    ),
    *((t, TIMES.map(datetime.datetime.date), days, since_1970) for t in (pa.date32(), pa.date64())),
    *((pa.timestamp(unit), TIMES, days, since_1970) for unit in ("s", "ms", "us")),
    *(
        (pa.timestamp("ns", zone), RECENT, days, since_1970)
        for zone in (None, "Europe/Paris", "+05:30")
    ),
    *(
        (t, RECENT.map(datetime.datetime.time), days, time_of_day)
        for t in (pa.time32("s"), pa.time64("us"))
    ),
    (pa.bool_(), st.booleans(), texts, str),
    (pa.null(), st.none(), texts, str),
    *((t, WORDS, texts, str) for t in (pa.string(), pa.large_string(), pa.string_view())),
    (pa.dictionary(pa.int8(), pa.string()), WORDS, texts, str),
    *(
        (t, WORDS.map(str.encode), texts, bytes.decode)
        for t in (pa.binary(), pa.large_binary(), pa.binary_view())
    ),
    (pa.binary(2), st.sampled_from([b"ab", b"cd"]), texts, bytes.decode),
]


@pytest.mark.parametrize(
    ("arrow_type", "values", "read", "meaning"), TYPES, ids=[str(t[0]) for t in TYPES]
)
def test_every_arrow_type(arrow_type, values, read, meaning, tmp_path):
    if "view" in str(arrow_type) and int(pa.__version__.split(".")[0]) < 21:
        pytest.skip("This pyarrow cannot write views to Parquet.")

    @settings(max_examples=5)
    @given(st.lists(values, min_size=2, max_size=5))
    def check(cells):
        table = pa.table(
            {"x": pa.array([*cells, None], arrow_type), "row": ["r"] * (len(cells) + 1)}
        )
        expected = [np.nan if cell is None else meaning(cell) for cell in [*cells, None]]
        pq.write_table(table, tmp_path / "t.parquet")
        frame = table.to_pandas()
        # pandas would write bytes as b'yes'.
        written = frame.assign(x=expected) if meaning is bytes.decode else frame
        written.to_csv(tmp_path / "t.csv", index=False)
        typed = table.to_pandas(types_mapper=pd.ArrowDtype)
        for data in (frame, typed, tmp_path / "t.parquet", tmp_path / "t.csv"):
            column = read_table(data, ReadOptions())["x"]
            close = pytest.approx(expected, abs=0 if read is texts else 1e-9, nan_ok=True)
            assert list(read(column)) == close

    check()


FRAME = pd.DataFrame(
    {
        **{
            f: pd.period_range("2001-01-01", periods=4, freq=f)
            for f in ("Y", "Q", "M", "W", "D", "h")
        },
        "band": pd.cut([1, 2, 3, 4], 2),
        "code": pd.Categorical([12345678902, 7, None, 7]),
    }
)


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(4),
        pd.RangeIndex(1990, 2010, 5, name="year"),
        pd.Index(list("abcd"), name="shop"),
        pd.MultiIndex.from_product([["a", "b"], [1, 2]], names=["shop", "week"]),
    ],
    ids=repr,
)
def test_pandas_own_types_and_indexes(index):
    frame = FRAME.assign(band=FRAME["band"].astype("interval")).set_axis(index)
    frame.to_parquet("t.parquet")
    frame.to_csv("t.csv", index=index.names != [None])
    tables = [read_table(data, ReadOptions()) for data in ("t.csv", "t.parquet", frame)]
    cells = [[(name, column.to_pylist()) for name, column in t.cells.items()] for t in tables]
    assert cells[0] == cells[1] == cells[2]


def test_the_end_of_time_as_spark_writes_it():
    table = pa.table({"x": pa.array([datetime.datetime(9999, 12, 31)], pa.timestamp("us"))})
    pq.write_table(table, "t.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert list(read_table("t.parquet", ReadOptions())["x"].texts()) == ["9999-12-31"]


@pytest.mark.parametrize(
    ("name", "first", "kept"), [("n", 990, False), ("n", 1960, True), ("age", 18, True)]
)
def test_a_row_counter_may_start_anywhere(name, first, kept):
    frame = pd.DataFrame(
        {name: first + np.arange(50), "u": np.arange(50) % 7 / 2, "y": np.arange(50) % 11 / 3}
    )
    run = mltk.train("linear", frame, target="y", task="regress")
    assert (f'"name": "{name}"' in (run.path / "schema.json").read_text("utf-8")) == kept
