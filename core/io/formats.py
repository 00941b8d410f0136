"""Readers for the formats whose cells have types: Parquet, JSON and Excel workbooks."""

import io
import itertools
import json
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from mltk.core.errors import MltkError, counted, listing, notice, quoted
from mltk.core.io import label_studio, unsupported
from mltk.core.io.source import Source
from mltk.core.io.table import block_rows

MAX_UNPACKED = 2**30  # Bytes of a workbook or a JSON document; neither can be read in blocks.
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")
# A cell of a sheet's XML with a formula and no value. Text that came out empty has t="str".
_UNSAVED = (
    rb'<c r="(\w+)"(?![^<>]*t="str")[^<>]*><f[^<>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v>%s</v>)?</c>'
)


def read_parquet(source: Source) -> Iterator[pd.DataFrame]:
    import pyarrow.parquet as pq

    # Converting a period has pandas tell Arrow of its own types.
    pa.array(pd.period_range("2000", periods=1).array)

    def dtype(arrow_type: Any) -> pd.ArrowDtype | None:
        of_pandas = getattr(arrow_type, "extension_name", "").startswith("pandas.")
        return None if of_pandas else pd.ArrowDtype(arrow_type)

    # Reading ahead would hold the whole file in memory. Spark's times overflow as nanoseconds.
    options = {"pre_buffer": False, "buffer_size": 2**20, "coerce_int96_timestamp_unit": "us"}
    with pq.ParquetFile(source.path, **options) as file:
        index = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
        start = 0
        for batch in file.iter_batches(block_rows(len(file.schema_arrow))):
            frame = batch.to_pandas(types_mapper=dtype, ignore_metadata=True)
            for level in reversed(index):  # pandas' row labels come first, as in its CSV files.
                if isinstance(level, str) and level in frame:
                    frame.insert(0, level, frame.pop(level))
                elif isinstance(level, dict) and level["name"] not in (None, *frame):  # A range.
                    rows = start + np.arange(len(frame))
                    frame.insert(0, level["name"], level["start"] + level["step"] * rows)
            start += len(frame)
            yield frame.loc[:, [not _UNNAMED_INDEX.fullmatch(str(name)) for name in frame]]


def read_json(source: Source) -> Iterator[pd.DataFrame]:
    """Read JSON Lines, or one document that spans lines, whatever the file's suffix."""
    lines = (line for line in source.lines() if line.strip())
    first, second = next(lines, "").strip(), next(lines, "")
    if first and not (first.startswith("{") and first.endswith("}") and second):
        return _read_document(source)
    rows = ((number, line) for number, line in enumerate(source.lines(), 1) if line.strip())
    return _frames(source, ((n, _parse(line, f"{source}, line {n}")) for n, line in rows))


def _read_document(source: Source) -> Iterator[pd.DataFrame]:
    """Read a list of objects, an object of columns, or one row."""
    text = io.StringIO()
    for line in source.lines():
        if text.write(line) and text.tell() > MAX_UNPACKED:
            raise MltkError(f"{source} is over 1 GiB. Save it as JSON Lines, which has no limit.")
    value = _parse(text.getvalue(), str(source))
    if isinstance(value, dict) and {"images", "annotations", "categories"} <= value.keys():
        raise MltkError(
            f"{source} lists objects in images, as COCO does, and is no table. Train auto or cnn "
            "on it."
        )
    if isinstance(value, dict) and all(isinstance(v, dict | list) for v in value.values()):
        return iter([pd.DataFrame(value, dtype=object)])  # Columns, as pandas writes by default.
    return _frames(source, enumerate(value if isinstance(value, list) else [value], 1))


class _RepeatedKey(Exception):
    pass


def _to_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs) and (keys := [k for k, value in pairs if members[k] != value]):
        raise _RepeatedKey(quoted(keys[0]))
    return members


_JSON = json.JSONDecoder(object_pairs_hook=_to_dict)


def _parse(text: str, place: str) -> Any:
    try:
        return _JSON.decode(text)
    except _RepeatedKey as error:
        raise MltkError(f"{place} gives {error} two values in one object. Rename one.") from None
    except RecursionError:
        raise MltkError(f"{place} is nested too deeply for a row of a table.") from None
    except ValueError as error:
        raise MltkError(f"{place} is not JSON: {error}.") from error


def _frames(source: Source, records: Iterable[tuple[int, Any]]) -> Iterator[pd.DataFrame]:
    records = iter(records)
    keys: dict[str, None] = {}  # A key that a row leaves out is a missing value.
    while block := dict(itertools.islice(records, block_rows(max(len(keys), 100)))):
        numbers, flat = [], []
        for number, record in block.items():
            if not isinstance(record, dict):
                raise MltkError(f'{source}, row {number} is not an object such as {{"age": 31}}.')
            for row in label_studio.flattened(record):
                keys.update(dict.fromkeys(row))
                numbers.append(number)
                flat.append(row)
        index = pd.Index(numbers, name="row")
        rows = [[_spell(row.get(key), "true", "false") for key in keys] for row in flat]
        yield pd.DataFrame(rows, index, list(keys), dtype=object)


def _spell(cell: Any, true: str, false: str) -> Any:
    """Spell a boolean as its format does, so that a class comes back under that name."""
    return true if cell is True else false if cell is False else cell


def read_workbook(source: Source) -> Iterator[tuple[Any, ...]]:
    import openpyxl

    if not zipfile.is_zipfile(source.path):
        with source.open() as stream:
            unsupported.check_content(source.path, stream.read(unsupported.HEAD))
    with zipfile.ZipFile(source.path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED:
            raise MltkError(f"{source} unpacks to over 1 GiB. Save it as CSV or Parquet.")
        name = "xl/workbook.xml"
        uncalculated = name in archive.namelist() and b'fullCalcOnLoad="1"' in archive.read(name)
    with source.open() as stream:
        with warnings.catch_warnings(action="ignore"):  # About styles, which are not read.
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        sheet = _choose_sheet(source, book.worksheets)
        source.table = sheet.title
        _warn_unsaved_formulas(source, sheet, uncalculated)
        width = 0
        for row in sheet.iter_rows(values_only=True):
            width = max(width, len(row))  # A workbook does not store a row's last empty cells.
            yield (*(_spell(c, "TRUE", "FALSE") for c in row), *[None] * (width - len(row)))


def _warn_unsaved_formulas(source: Source, sheet: Any, uncalculated: bool) -> None:
    """Name the formulas that a program wrote and no spreadsheet has worked out.

    openpyxl shows a cell's formula or its value, and to load the sheet twice would be slow.
    XlsxWriter saves 0 for each, and marks the workbook as `uncalculated`.
    """
    pattern = re.compile(_UNSAVED % (b"0?" if uncalculated else b""))
    count, first, rest = 0, b"", b""
    with sheet._get_source() as xml:
        while chunk := xml.read(2**20):
            rows, end, rest = (rest[-(2**20) :] + chunk).rpartition(b"</c>")
            cells = pattern.findall(rows + end)
            count, first = count + len(cells), first or b"".join(cells[:1])
    if count:
        source.notice(
            f"no value was saved for {counted(count, 'formula')}, as in {first.decode()}, "
            "which leaves empty cells or zeros. Open the workbook in a spreadsheet, and save it."
        )


def _choose_sheet(source: Source, sheets: list[Any]) -> Any:
    for sheet in sheets:
        sheet.reset_dimensions()  # Some programs record a wrong size, which would cut the table.
    titled = {sheet.title: sheet for sheet in sheets}
    if wanted := source.reading.sheet:
        return titled[source.named_table(wanted, list(titled), "sheet", None)]

    def has_table(sheet: Any) -> bool:
        rows = sheet.iter_rows(max_row=100, values_only=True)
        return sum(sum(cell is not None for cell in row) > 1 for row in rows) > 1

    tables = [s for s in sheets if s.sheet_state == "visible" and has_table(s)] or sheets[:1]
    if wanted := source.reading.table:
        only = tables[0].title if len(tables) == 1 else None
        return titled[source.named_table(wanted, list(titled), "sheet", only)]
    if others := [sheet.title for sheet in tables[1:]]:
        notice(f"Reading the sheet {quoted(tables[0].title)}; --sheet picks {listing(others)}.")
    return tables[0]
