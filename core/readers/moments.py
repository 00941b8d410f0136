"""A column that puts rows in order: dates, times of day or numbers."""

import numpy as np

from mltk.core.readers.dates import looks_like_date, read_dates
from mltk.core.readers.numbers import read_numbers
from mltk.core.readers.table import Column
from mltk.core.tensors import Array


def read_moments(column: Column, flag: str) -> Array:
    texts, _ = column.distinct
    dated = any(map(looks_like_date, texts[:100]))
    values = (read_dates(column) if dated else read_numbers(column)).checked()
    for position in np.flatnonzero(np.isnan(values))[:1]:
        raise column.fault(
            position, f"is missing, and {flag} needs a date or a number in every row."
        )
    return values
