"""`/upload`: a CSV file or a workbook in, and its rows with their answers out, as CSV."""

import contextlib
import io
import itertools
import json
import re
import zipfile
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self
from urllib.parse import parse_qsl

import msgspec
import numpy as np
import pyarrow.compute as pc
from starlette.types import Scope

from mltk.core.contract.adapter import MAX_CELLS, MAX_POSITIONS
from mltk.core.data.examples import Block
from mltk.core.errors import (
    InputError,
    LimitError,
    MltkError,
    check_limit,
    quoted,
    recording,
    suggestion,
    with_keywords,
)
from mltk.core.files import temporary_folder
from mltk.core.io.source import Source
from mltk.core.io.table import Table
from mltk.core.io.tables import read_table, reader_for
from mltk.core.onnx.ports import Feeds, renamed
from mltk.core.settings import ReadOptions
from mltk.exports.runtime import active
from mltk.exports.runtime.writing import write_csv
from mltk.exports.server.bodies import read_form
from mltk.exports.server.limits import HTTPError, body_too_large, invalid
from mltk.exports.server.served import MAX_NOTES, Call, Reply, ServedModel

_SWITCHES = ("no_header", "all_rows")
_TO_LABEL = "to_label"
OPTIONS = ("encoding", "sheet", "separator", "decimal", "date_order", *_SWITCHES, _TO_LABEL)
_ZIP = b"PK\x03\x04"
_OTHER_FORMATS = (
    b"\xd0\xcf\x11\xe0",
    b"PAR1",
    b"SQLite format 3\0",
    b"\x1f\x8b",
    b"%PDF",
    b"\x89PNG",
    b"\xff\xd8\xff",
)
_SHEET_ROWS = 2**20  # A spreadsheet may save this many, most of them empty.
_PREVIEW_ROWS, _PREVIEW_CELLS = 200, 10_000
_NOTES_BYTES = 3000  # Proxies refuse long headers.


@dataclass(slots=True)
class UploadCall(Call):
    """The file is the body or a form's one file. Options are in the query or in the form."""

    fields: list[tuple[str, str]] = field(default_factory=list)

    async def unpack(self, scope: Scope) -> None:
        form = await read_form(scope, self.body, 1, "file=@rows.csv")
        [self.body], self.fields = form

    def decode(self) -> tuple[Hashable, int]:
        if not self.served.adapter.takes_tables:
            cause = "This model's examples are not the rows of a table."
            raise HTTPError(415, self.served.model.missing_kind or cause)
        return id(self), 0  # It shares no batch, and is decoded as it is answered.

    @classmethod
    def answer(cls, calls: Sequence[Self]) -> list[Reply]:
        return [call.reply() for call in calls]

    def reply(self) -> Reply:
        with self._saved() as path, recording() as notices:
            try:
                given = dict([*parse_qsl(self.query.decode("latin-1")), *self.fields])
                reading = self._reading(path, given)
                _check_size(self.served, Source(path, reading))
                notices.clear()  # The reading proper gives them again.
                answered = _answered(self.served, path, reading)
                marks = _marks((first := next(answered))[0].table)
                answered = itertools.chain([first], answered)
                if _TO_LABEL in given:
                    blocks = [_to_label(self.served, answered, given[_TO_LABEL])]
                else:
                    blocks = [_columns(self.served, *pair) for pair in answered]
                count = write_csv(
                    (inputs | answers for inputs, answers in blocks), csv := io.BytesIO(), *marks
                )
            except MltkError as error:
                status = 413 if isinstance(error, LimitError) else 422
                raise HTTPError(status, _for_client(_with_usable_advice(error), path)) from None
        notes = [_for_client(text, path) for text in notices[:MAX_NOTES]]
        if b"application/json" in self.headers.get(b"accept", b""):
            whole = {
                "count": count,
                "notes": notes,
                "csv": csv.getvalue().decode(),
                "separator": marks[0],
            }
            return Reply(200, msgspec.json.encode(_preview(blocks) | whole))
        while len(listed := json.dumps(notes).encode()) > _NOTES_BYTES:
            notes.pop()
        headers = [(b"content-type", b"text/csv; charset=utf-8"), (b"mltk-notes", listed)]
        return Reply(200, csv.getvalue(), headers)

    @contextlib.contextmanager
    def _saved(self) -> Iterator[Path]:
        """Write the file under a name of our own, whose ending follows from its first bytes."""
        if (content := self.content()).startswith(_OTHER_FORMATS):
            raise HTTPError(415, "The file is neither CSV nor xlsx. Save the table as one of them.")
        if content.startswith(_ZIP) and not zipfile.is_zipfile(io.BytesIO(content)):
            raise invalid("The workbook is damaged or cut short. Save it again.")
        with temporary_folder() as folder:
            path = folder / ("upload.xlsx" if content.startswith(_ZIP) else "upload.csv")
            path.write_bytes(content)
            yield path

    def _reading(self, path: Path, given: dict[str, Any]) -> ReadOptions:
        if (name := min(given.keys() - OPTIONS, default=None)) is not None:
            raise invalid(f"There is no option {quoted(name)}. {suggestion(name[:60], OPTIONS)}")
        given = {name: value for name, value in given.items() if name != _TO_LABEL}
        for name in given.keys() & _SWITCHES:
            given[name] = {"true": True, "false": False}.get(given[name], given[name])
        return self.served.model.read_options(path, given)


def _check_size(served: ServedModel, source: Source) -> None:
    """Refuse a file that is past a limit, before any of it is decoded."""
    limits = served.limits
    try:
        if source.path.suffix == ".xlsx":
            with zipfile.ZipFile(source.path) as archive:
                unpacked = sum(member.file_size for member in archive.infolist())
            if unpacked > (most := limits.max_body * 2**20):
                raise body_too_large(most)
        filled = cells = 0
        for number, row in enumerate(reader_for(source.path)(source)):
            filled += any(cell not in (None, "") for cell in row)
            cells += len(row)
            check_limit(filled - 1, limits.max_rows, "rows or more below its header")
            check_limit(number, limits.max_rows + _SHEET_ROWS, "lines or more")
            check_limit(cells, MAX_CELLS, "cells or more")
        for name, limit in served.adapter.character_limits().items():
            table = read_table(source.path, source.reading, [name])
            names = [column] if (column := table.find(name)) else table.cells  # It may be any.
            characters = sum(len(text) for one in names for text in table[one].texts())
            check_limit(characters, limit, f"characters in {quoted(name)}")
    except (HTTPError, LimitError):
        raise
    except Exception:  # If the file is at fault, the reading proper says how.
        return


def _answered(
    served: ServedModel, path: Path, reading: ReadOptions
) -> Iterator[tuple[Block, Feeds]]:
    """Yield each block with the file's outputs, for as long as the upload is within the limits."""
    adapter, model, preprocessor = served.adapter, served.model, served.adapter.preprocessor
    width = sum(len(output.labels) or 1 for output in served.answers.values())
    rows, oddities = 0, np.zeros((), int)
    for block in preprocessor.stream(path, reading, ()):
        rows, inputs = rows + len(block.table), set(block.columns)
        if adapter.answers_rows:
            inputs.update(block.table.cells)
            check_limit(rows, served.limits.max_rows, "rows or more")
        check_limit(rows * (len(inputs) + width), MAX_CELLS, "cells or more, with its answers")
        if block.groups is not None:
            longest = int(np.unique(block.groups, return_counts=True)[1].max())
            check_limit(longest, MAX_POSITIONS, "words or steps in a sequence")
        if block.feeds:
            oddities = oddities + model.monitor.count(block.feeds)
            yield block, preprocessor.batching.run(block.feeds, served.run)
        else:
            yield block, model.blank_answers(len(block.table))
    if oddities.ndim:
        model.monitor.warn(oddities, rows)


def _marks(table: Table) -> tuple[str, str]:
    """Return the separator and the decimal mark with which answers open as their file does."""
    source = table.source
    if source.separator not in ";\t|":
        return ",", "."
    if mark := source.reading.decimal or source.decimal:
        return source.separator, mark
    cells = (table[name].cells for name in table.cells)
    has_points = any(
        pc.match_substring_regex(own, r"^\D{0,4}\d*\.\d+[^.]*$").true_count for own in cells
    )
    return source.separator, "," if source.separator == ";" and not has_points else "."


def _columns(served: ServedModel, block: Block, outputs: Feeds) -> tuple[Feeds, Feeds]:
    """Return a block's columns of inputs, and of answers."""
    model, table, inputs = served.model, block.table, block.columns
    if served.adapter.answers_rows:
        inputs = {name: table[name].texts() for name in table.cells} | inputs
    if model.lists_hits:
        rows = np.nonzero(outputs["prediction"] != "")[0]
        answers, inputs = model.as_hits(outputs, {}), {n: v[rows] for n, v in inputs.items()}
    else:
        answers = model.as_columns(outputs, {})
    return renamed(inputs, answers), answers


def _to_label(
    served: ServedModel, answered: Iterator[tuple[Block, Feeds]], count: str
) -> tuple[Feeds, Feeds]:
    if not (count.isascii() and count.isdigit() and len(count) < 10):
        raise MltkError(f"--to-label takes a number of rows, not {quoted(count)}.")
    columns = active.to_label(served.model, answered, int(count), [])
    *_, last = columns
    return {name: values for name, values in columns.items() if name != last}, {last: columns[last]}


def _preview(blocks: Sequence[tuple[Feeds, Feeds]]) -> dict[str, Any]:
    """Return the first rows, for the page. The last `answers` of the columns are the model's."""
    names = [*blocks[0][0], *blocks[0][1]]
    most = max(1, min(_PREVIEW_ROWS, _PREVIEW_CELLS // len(names)))
    rows: list[tuple[Any, ...]] = []
    for inputs, answers in blocks[:most]:
        columns = (values[: most - len(rows)].tolist() for values in (inputs | answers).values())
        rows += zip(*columns, strict=True)
    return {"columns": names, "answers": len(blocks[0][1]), "rows": rows}


def _with_usable_advice(error: MltkError) -> str:
    """Return an error's message, less any advice on options that an upload does not have."""
    if not isinstance(error, InputError):
        return str(error)
    named = re.findall(
        r"`(\w+)", with_keywords(str(error)).removeprefix(with_keywords(error.cause))
    )
    return str(error) if set(named) <= set(OPTIONS) else error.cause


def _for_client(message: str, path: Path) -> str:
    """Return a message with no path of the server's, and with options as a request spells them."""
    message = with_keywords(message.replace(str(path), "the file"))
    return message[:1].upper() + message[1:]
