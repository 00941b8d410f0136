"""Readers for the formats whose cells have types: Parquet, JSON and Excel workbooks."""

import io
import itertools
import json
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from typing import Any

import pandas as pd

from mltk.core.errors import MltkError, listing, notice, quoted, suggestion
from mltk.core.readers.source import Source
from mltk.core.readers.table import block_rows

MAX_UNPACKED = 2**30  # Bytes of a workbook or a JSON document; neither can be read in blocks.


def read_parquet(source: Source) -> Iterator[pd.DataFrame]:
    import pyarrow.parquet as pq

    # Reading ahead would hold the whole file in memory.
    with pq.ParquetFile(source.path, pre_buffer=False, buffer_size=2**20) as file:
        for batch in file.iter_batches(block_rows(len(file.schema_arrow))):
            frame = batch.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
            yield frame.filter(regex=r"^(?!__index_level_\d+__$)")  # pandas' own row labels.


def read_json(source: Source) -> Iterator[pd.DataFrame]:
    """An object a line or, whatever the file's suffix, one document that spans lines."""
    lines = (line for line in source.lines() if line.strip())
    first, second = next(lines, "").strip(), next(lines, "")
    a_row_a_line = first.startswith("{") and first.endswith("}") and second
    return _read_lines(source) if a_row_a_line or not first else _read_document(source)


def _read_lines(source: Source) -> Iterator[pd.DataFrame]:
    lines = ((number, line) for number, line in enumerate(source.lines(), 1) if line.strip())
    return _frames(source, ((n, _parse(line, f"{source}, line {n}")) for n, line in lines))


def _read_document(source: Source) -> Iterator[pd.DataFrame]:
    """A list of objects, an object of columns, or one row."""
    text = io.StringIO()
    for line in source.lines():
        if text.write(line) and text.tell() > MAX_UNPACKED:
            raise MltkError(f"{source} is over 1 GiB. Save it as JSON Lines, which has no limit.")
    value = _parse(text.getvalue(), str(source))
    if isinstance(value, dict) and all(isinstance(v, dict | list) for v in value.values()):
        return iter([pd.DataFrame(value, dtype=object)])  # Columns, as pandas writes by default.
    return _frames(source, enumerate(value if isinstance(value, list) else [value], 1))


def _parse(text: str, place: str) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise MltkError(f"{place} is nested too deeply for a row of a table.") from None
    except ValueError as error:
        raise MltkError(f"{place} is not JSON: {error}.") from error


def _frames(source: Source, records: Iterable[tuple[int, Any]]) -> Iterator[pd.DataFrame]:
    records = iter(records)
    keys: dict[str, None] = {}  # A key that a row leaves out is a missing value.
    while block := dict(itertools.islice(records, block_rows(max(len(keys), 100)))):
        for number, record in block.items():
            if not isinstance(record, dict):
                raise MltkError(f'{source}, row {number} is not an object such as {{"age": 31}}.')
            keys.update(dict.fromkeys(record))
        index = pd.Index(list(block), name="row")
        rows = [[_spelt(row.get(key), "true", "false") for key in keys] for row in block.values()]
        yield pd.DataFrame(rows, index, list(keys), dtype=object)


def _spelt(cell: Any, true: str, false: str) -> Any:
    """A truth value as its format writes it, so that a class comes back under that name."""
    return true if cell is True else false if cell is False else cell


def read_workbook(source: Source) -> Iterator[tuple[Any, ...]]:
    import openpyxl

    with zipfile.ZipFile(source.path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED:
            raise MltkError(f"{source} unpacks to over 1 GiB. Save it as CSV or Parquet.")
    with source.open() as stream:
        with warnings.catch_warnings(action="ignore"):  # About styles, which are not read.
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        sheet = _choose_sheet(source, book.worksheets)
        width = 0
        for row in sheet.iter_rows(values_only=True):
            width = max(width, len(row))  # A workbook does not store a row's last empty cells.
            yield (*(_spelt(c, "TRUE", "FALSE") for c in row), *[None] * (width - len(row)))


def _choose_sheet(source: Source, sheets: list[Any]) -> Any:
    for sheet in sheets:
        sheet.reset_dimensions()  # Some programs record a wrong size, which would cut the table.
    if (wanted := source.reading.sheet) is not None:
        for sheet in sheets:
            if sheet.title.casefold() == wanted.casefold():
                return sheet
        titles = [sheet.title for sheet in sheets]
        raise MltkError(f"{source} has no sheet {quoted(wanted)}. {suggestion(wanted, titles)}")

    def has_table(sheet: Any) -> bool:
        rows = sheet.iter_rows(max_row=100, values_only=True)
        return sum(sum(cell is not None for cell in row) > 1 for row in rows) > 1

    tables = [s for s in sheets if s.sheet_state == "visible" and has_table(s)] or sheets[:1]
    if others := [sheet.title for sheet in tables[1:]]:
        notice(f"Reading the sheet {quoted(tables[0].title)}; --sheet picks {listing(others)}.")
    return tables[0]
