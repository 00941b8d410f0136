"""Spells typed cells as text, so that they mean what they would in a CSV file."""

from __future__ import annotations

import contextlib
import datetime
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

_TEXT = pa.large_string()


def text_array(texts: Iterable[str]) -> Any:
    return pc.utf8_trim_whitespace(pa.array(texts, pa.large_string()))


def cell_text(value: Any) -> str:
    """Spell a typed cell as a CSV file would hold it."""
    if isinstance(value, str):
        return value
    if value is None or value is pd.NA or value is pd.NaT:
        return ""
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else str(value).removesuffix(".0")
    if isinstance(value, datetime.date):
        return value.isoformat().removesuffix("T00:00:00")
    if isinstance(value, np.datetime64):
        return cell_text(pd.Timestamp(value))
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return str(pd.Timedelta(value)).replace("NaT", "")
    if isinstance(value, bytes | bytearray):  # Impala and older Hive store text as bytes.
        return value.decode(errors="backslashreplace")
    return str(value.tolist() if isinstance(value, np.ndarray) else value)


def typed_numbers(series: pd.Series[Any]) -> Any:
    """Return a column that Arrow holds as numbers, as it is; or else None."""
    kind = getattr(series.dtype, "pyarrow_dtype", pa.null())
    if not (pa.types.is_integer(kind) or kind in (pa.float32(), pa.float64())):
        return None
    values = pa.array(series.array)
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values


def is_text(cells: Any) -> bool:
    return bool(cells.type == _TEXT)


def as_text(cells: Any) -> Any:
    return cells if is_text(cells) else _arrow_text(cells)


def series_text(series: pd.Series[Any]) -> Any:
    """Spell a column of a DataFrame, as an Arrow array of trimmed text with no nulls."""
    types, dtype = pd.api.types, series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        codes = series.cat.codes.to_numpy()
        levels = series_text(pd.Series(dtype.categories))
        return levels.take(pa.array(codes, mask=codes < 0)).fill_null("")
    if isinstance(dtype, pd.ArrowDtype):
        return _arrow_text(pa.table({"": series})[0].combine_chunks())
    numeric = types.is_integer_dtype(dtype) or types.is_float_dtype(dtype)
    if numeric or isinstance(dtype, pd.StringDtype):
        with contextlib.suppress(pa.ArrowException, TypeError):  # Arrow has no sparse type.
            return _arrow_text(pa.table({"": series})[0].combine_chunks())
    return text_array([cell_text(value) for value in series])


def _arrow_text(values: Any) -> Any:
    types = pa.types
    if types.is_dictionary(values.type):
        return _arrow_text(values.dictionary).take(values.indices).fill_null("")
    if types.is_float16(values.type):
        return text_array(list(map(cell_text, values.to_numpy(zero_copy_only=False))))
    if types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, values)
    if types.is_float64(values.type):  # Codes with gaps; they must not become 1.2e+10.
        with contextlib.suppress(pa.ArrowInvalid):
            values = values.cast(pa.int64())
    textual = values.type in (pa.string(), pa.large_string(), pa.string_view())
    if textual or types.is_integer(values.type) or types.is_floating(values.type):
        return pc.utf8_trim_whitespace(values.cast(pa.large_string()).fill_null(""))
    return text_array(list(map(cell_text, values.to_pylist())))
