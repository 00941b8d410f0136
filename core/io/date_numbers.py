"""Dates that are stored as numbers, such as Unix times and 202401311230.

One cell does not show which it is, so training decides from the whole column.
"""

import re

import numpy as np
import pandas as pd

from mltk.core.io.table import Column
from mltk.core.onnx.ports import Array

_LAYOUTS = ("%Y%m%d%H%M%S", "%Y%m%d%H%M", "%Y%m%d%H", "%y%m%d%H%M%S", "%y%m%d%H%M")
# The milliseconds in a unit, and the count at the start of 1970.
_UNITS = {
    "s": (1000, 0),
    "signed s": (1000, 0),  # Dates that reach back to 1970, among which 0 is no stand-in.
    "signed ms": (1, 0),
    "julian": (86_400_000, 2_440_587.5),
}
_NUMBER = re.compile(r"-?[0-9]{6,14}(\.[0-9]+)?")  # Shorter ones are a spreadsheet's, or stand-ins.
_DAY = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])")
_YEAR = 31_557_600_000  # Milliseconds.


def find_number_format(column: Column) -> str | None:
    """Return the layout or the unit of a column's numbers, if `read_dates` needs to be told."""
    if not (texts := list(filter(_is_number, column.distinct[0]))):
        return None
    if 2 * len(texts) <= sum(not column.is_missing(t, measured=True) for t in column.distinct[0]):
        return None
    for layout in _LAYOUTS:
        if np.isnat(_moments(texts[:1000], layout)).mean() < 0.1:
            return layout
    values = np.array(texts, float)
    if (size := np.median(np.abs(values))) >= 1e10:
        # Far from 1970, milliseconds are known by their length, and a shorter number is a fault.
        return "signed ms" if values[np.abs(values) >= 1e10].min() < 5 * _YEAR else None
    if size >= 1e8:
        return "signed s" if values.min() < 0 else "s"
    return "julian" if 2.4e6 <= size < 2.5e6 else None


def as_iso(texts: list[str], number_format: str) -> list[str]:
    """Return the texts with ISO dates for the numbers, and "" for those that are no dates."""
    spelt, zeros = np.array(texts, object), ("0", "0.0") if "signed" in number_format else ()
    places = np.flatnonzero([_is_number(text) or text in zeros for text in texts])
    moments = _moments(list(spelt[places]), number_format)
    valid = (moments >= np.datetime64("1000")) & (moments < np.datetime64("10000"))
    # Thirteen digits are milliseconds, whatever training had.
    others = [text if len(text) == 13 else "" for text in spelt[places]]
    spelt[places] = np.where(valid, moments.astype(str), np.array(others, object))
    return list(spelt)


def _is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text) and not _DAY.fullmatch(text))


def _moments(texts: list[str], number_format: str) -> Array:
    if number_format in _UNITS:
        unit, start = _UNITS[number_format]
        counts = (np.array(texts, float) - start) * unit
        return np.asarray(counts.clip(-1e18, 1e18).round().astype("datetime64[ms]"))
    width = len(number_format) + 2 * ("%Y" in number_format)
    digits = pd.Series(texts, dtype=object).str.removesuffix(".0")  # A gap makes floats in pandas.
    if "%y" in number_format:
        digits = digits.str.zfill(width)
    digits = digits.where(digits.str.len() == width)
    moments = pd.to_datetime(digits, format=number_format, errors="coerce")
    plausible = moments.between("1900", "2100")
    return np.asarray(moments.where(plausible).to_numpy("datetime64[ms]"))
