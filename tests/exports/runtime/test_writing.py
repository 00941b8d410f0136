"""What is written as CSV reads back cell for cell, and no cell starts a formula."""

import csv
import io

import numpy as np
from hypothesis import given, strategies as st

from mltk.exports.runtime.writing import write_csv

TEXTS = st.text('x1=+@,;"\r\n\t é', max_size=6)


@given(
    st.lists(TEXTS, min_size=1, max_size=3, unique=True), st.lists(TEXTS, min_size=1, max_size=4)
)
def test_any_text_reads_back(names, texts):
    stream = io.BytesIO()
    write_csv([dict.fromkeys(names, np.array(texts, object))], stream)
    rows = list(csv.reader(io.StringIO(stream.getvalue().decode(), newline="")))
    assert [[cell.removeprefix("'") for cell in row] for row in rows] == [
        names,
        *([text] * len(names) for text in texts),
    ]
    assert not any(cell.startswith(("=", "@", "\r", "\t")) for row in rows for cell in row)


def test_missing_numbers_are_empty_cells():
    stream = io.BytesIO()
    write_csv([{"a": np.array([0.1, np.nan], np.float32), "b": np.array([1, 2])}], stream)
    assert stream.getvalue() == b"a,b\n0.1,1\n,2\n"
