"""Writes answers in the format that a file's name asks for. CSV is made safe for a spreadsheet."""

import functools
import gzip
import itertools
import math
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import BinaryIO, cast

import msgspec
import numpy as np
import pyarrow as pa

from mltk.core.errors import MltkError, notice
from mltk.core.io.tables import has_own_reader
from mltk.core.onnx.ports import Array, Feeds

_FORMULA = re.compile(r"[=+\-@\t\r]")
# A spreadsheet may split at another separator, and what follows that could start a formula.
_NEEDS_QUOTES = re.compile(r'["\r\n]|[,;\t]\s*[=+\-@]')
_HARMLESS = re.compile(r"[-+]+|[-+][0-9.,]+([eE][-+]?[0-9]+)?(%| °?[A-Za-z]+| days \+[0-9:.]+)?")
Writer = Callable[[Iterable[Feeds], BinaryIO], int]  # It returns the count of rows.


def write_csv(
    blocks: Iterable[Feeds], stream: BinaryIO, separator: str = ",", decimal: str = "."
) -> int:
    """Write a header and every block's rows, and return how many those were."""
    count, guarded = 0, False
    for number, columns in enumerate(blocks):
        rows = list(
            zip(*(_format_column(v, separator, decimal) for v in columns.values()), strict=True)
        )
        header = [] if number else [tuple(_format_text(name, separator) for name in columns)]
        # A row of one empty cell is quoted, or it would be an empty line, which is no row.
        lines = ((separator.join(row) or '""') + "\n" for row in header + rows)
        stream.write("".join(lines).encode())
        count += len(next(iter(columns.values())))
        texts = (
            text for values in columns.values() if values.dtype == object for text in set(values)
        )
        guarded = guarded or any(text and as_text(text) != text for text in texts)
    if guarded:
        notice("Text that starts like a spreadsheet formula has an apostrophe put before it.")
    return count


def as_text(cell: str) -> str:
    """Put an apostrophe before text such as `=cmd()`, which a spreadsheet would run."""
    return f"'{cell}" if _FORMULA.match(cell) and not _HARMLESS.fullmatch(cell) else cell


def _format_text(cell: str | None, separator: str) -> str:
    # Not csv.writer: before Python 3.13 it leaves a carriage return unquoted if lines end in \n.
    text = as_text(cell or "")
    is_plain = separator not in text and not _NEEDS_QUOTES.search(text)
    return text if is_plain else '"' + text.replace('"', '""') + '"'


def _format_column(values: Array, separator: str, decimal: str) -> list[str]:
    if values.dtype == object:
        return list(map(functools.cache(lambda cell: _format_text(cell, separator)), values))
    if values.dtype.kind == "f" and decimal != ".":
        return [text.replace(".", decimal) for text in _format_column(values, separator, ".")]
    if values.dtype.kind == "M":
        return [text.replace("NaT", "") for text in values.astype(str).tolist()]
    if values.dtype == np.float64:  # A sampler's. Arrow would write a large whole number as 1e+10.
        return [
            "" if math.isnan(value) else f"{value:.0f}" if value.is_integer() else repr(value)
            for value in values.tolist()
        ]
    # Arrow writes the fewest digits that read back to the same float32.
    cells: list[str] = (
        pa.array(values, from_pandas=True).cast(pa.string()).fill_null("").to_pylist()
    )
    return cells


def writer_for(path: Path) -> Writer:
    name = path.name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    writers = {".jsonl": _write_jsonl, ".ndjson": _write_jsonl, ".parquet": _write_parquet}
    if (has_own_reader(path) and suffix not in writers) or name.endswith(".parquet.gz"):
        raise MltkError(f"Cannot write {path.name}. Name a .csv, .csv.gz, .jsonl or .parquet file.")
    write = writers.get(suffix, write_csv)

    def zipped(blocks: Iterable[Feeds], stream: BinaryIO) -> int:
        with gzip.GzipFile("", "wb", 6, stream, mtime=0) as inner:
            return write(blocks, cast(BinaryIO, inner))

    return zipped if name.endswith(".gz") else write


def _to_arrow(columns: Feeds) -> pa.Table:
    types = {
        name: pa.string() if values.dtype == object else None for name, values in columns.items()
    }
    return pa.table({n: pa.array(v, types[n], from_pandas=True) for n, v in columns.items()})


def _write_jsonl(blocks: Iterable[Feeds], stream: BinaryIO) -> int:
    count = 0
    for table in map(_to_arrow, blocks):
        # By way of text, a float32 is written as 0.1 and not as 0.10000000149011612.
        short = [
            c.cast("string").cast("float64") if c.type == "float32" else c for c in table.columns
        ]
        stream.write(
            msgspec.json.Encoder().encode_lines(pa.table(short, table.column_names).to_pylist())
        )
        count += len(table)
    return count


def _write_parquet(blocks: Iterable[Feeds], stream: BinaryIO) -> int:
    from pyarrow.parquet import ParquetWriter

    tables, count = map(_to_arrow, blocks), 0
    with ParquetWriter(stream, (first := next(tables)).schema) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table.cast(first.schema))
            count += len(table)
    return count
