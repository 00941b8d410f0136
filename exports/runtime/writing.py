"""Writes answers as CSV that is safe to open in a spreadsheet."""

import csv
import io
import math
import re
from collections.abc import Iterable
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from mltk.core.errors import notice
from mltk.core.tensors import Array, Feeds

_FORMULA = re.compile(r"[=+\-@\t\r]")
_HARMLESS = re.compile(r"[-+]+|[-+][0-9.,]+([eE][-+]?[0-9]+)?%?")


def write_csv(blocks: Iterable[Feeds], stream: BinaryIO) -> int:
    """Write a header and every block's rows, and return how many those were."""
    count, guarded = 0, False
    for columns in blocks:
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        if not count:
            writer.writerow(map(as_text, columns))
        writer.writerows(zip(*map(_cells, columns.values()), strict=True))
        stream.write(text.getvalue().encode())
        count += len(next(iter(columns.values())))
        texts = (
            text for values in columns.values() if values.dtype == object for text in set(values)
        )
        guarded = guarded or any(text and as_text(text) != text for text in texts)
    if guarded:
        notice("Text that starts like a spreadsheet formula has an apostrophe put before it.")
    return count


def as_text(cell: str) -> str:
    """A spreadsheet would run `=cmd()`; with an apostrophe before it, it shows it."""
    return f"'{cell}" if _FORMULA.match(cell) and not _HARMLESS.fullmatch(cell) else cell


def _cells(values: Array) -> list[str]:
    if values.dtype == object:
        return [as_text(value or "") for value in values]
    if values.dtype.kind == "M":
        return [text.replace("NaT", "") for text in values.astype(str).tolist()]
    if values.dtype == np.float64:  # A sampler's. Arrow would write a large whole number as 1e+10.
        return [
            "" if math.isnan(value) else f"{value:.0f}" if value.is_integer() else repr(value)
            for value in values.tolist()
        ]
    # Arrow writes the fewest digits that read back to the same float32.
    cells: list[str] = pa.array(values, from_pandas=True).cast(pa.string()).to_pylist()
    return cells
