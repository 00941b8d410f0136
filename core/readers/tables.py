"""The one way in for tables: a path, a DataFrame or records, as a whole or in blocks."""

import itertools
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mltk.core import files, registry
from mltk.core.errors import MltkError, gist, listing, suggestion
from mltk.core.readers import grid
from mltk.core.readers.source import Source
from mltk.core.readers.table import Table, block_rows
from mltk.core.settings import Reading

Data = str | os.PathLike[str] | pd.DataFrame | Mapping[str, Any] | Sequence[Any]

MAX_CELLS = 250_000_000  # Of a table that is held whole, as for training.
_UNREAD = {"xls", "ods", "numbers", "pkl", "pickle", "zip", "pdf", "docx", "png", "jpg", "onnx"}


class NoRowsError(MltkError):
    """A table is empty, or has only its header."""


def path_of(data: object, *, stem: bool = False) -> Path | None:
    """The existing file or folder that `data` names, or None if the data is in memory.

    With `stem`, it may also be the part of some files' names before their endings.
    """
    if not isinstance(data, str | os.PathLike):
        return None
    path = Path(data).expanduser()
    if not (path.exists() or (stem and files.with_stem(path))):
        beside = [str(other) for other in itertools.islice(path.parent.glob("*"), 1000)]
        near = suggestion(str(path), beside)
        if len(parts := files.with_stem(path)) > 1:
            raise MltkError(
                f"{path} does not exist, but {listing(part.name for part in parts)} do. Name one "
                "or, for aligned files, give their endings to --pair."
            )
        raise MltkError(f"{path} does not exist. {near if near.startswith('Did') else ''}".strip())
    return path


def read_table(
    data: Data, reading: Reading, expected: Collection[str] = (), name: str = "the data"
) -> Table:
    held, cells = [], 0
    for block in read_blocks(data, reading, expected, name):
        held.append(block)
        cells += len(block) * len(block.cells)
        if cells > MAX_CELLS:
            raise MltkError(
                f"{block.source} has over {MAX_CELLS:,} cells. Train on a sample of it."
            )
    table = Table.join(held)
    return table.trimmed() if reading.no_header else table


def read_blocks(
    data: Data, reading: Reading, expected: Collection[str] = (), name: str = "the data"
) -> Iterator[Table]:
    """A table in blocks of bounded size.

    `expected` names columns, to help find the header. Messages call data in memory by `name`.
    """
    path = path_of(data)
    source = Source(path or Path(name), reading)
    blocks = _of_file(source, expected) if path else _of_frames(source, [as_frame(data)], first=0)
    empty = True
    for block in blocks:
        empty = False
        yield block
    if empty:
        raise NoRowsError(f"{source} has no rows of data.")


def as_frame(data: Any) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, pd.Series):
        data = data.to_dict()
    if isinstance(data, Mapping) and not any(map(pd.api.types.is_list_like, data.values())):
        data = [data]
    try:
        return pd.DataFrame(data, dtype=None if isinstance(data, np.ndarray) else object)
    except (TypeError, ValueError) as error:
        raise MltkError(
            f"The data is not a table ({error}). Give a path, a DataFrame, a dictionary of "
            "columns or a list of dictionaries."
        ) from error


def _of_file(source: Source, expected: Collection[str]) -> Iterator[Table]:
    read = _reader(source.path)
    try:
        result = read(source)
        items: Iterator[Any] = iter([result] if isinstance(result, pd.DataFrame) else result)
        for first in items:
            whole: Iterator[Any] = itertools.chain([first], items)
            if isinstance(first, pd.DataFrame):
                yield from _of_frames(source, whole, first=1)
            else:
                yield from grid.blocks(source, whole, expected)
    except MltkError:
        raise
    except Exception as error:  # Each format's library has its own exceptions for a bad file.
        raise MltkError(f"Cannot read {source} ({gist(error)}).") from error


def _reader(path: Path) -> Callable[[Source], Any]:
    if path.is_dir():
        raise MltkError(f"{path} is a folder. Name the table inside it.")
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix[1:]
    readers = registry.entries(registry.READERS)
    if suffix in _UNREAD and suffix not in readers:
        raise MltkError(f"{path} is not in a format that is read. Save the table as CSV or xlsx.")
    read: Callable[[Source], Any] = readers.get(suffix, readers["csv"]).load()
    return read


def _of_frames(source: Source, frames: Iterable[pd.DataFrame], first: int) -> Iterator[Table]:
    """Rows are numbered from `first`, unless the reader numbers them in an index named "row"."""
    source._typed = source._favours_point = True
    for frame in frames:
        rows = (
            frame.index.to_numpy() if frame.index.name == "row" else first + np.arange(len(frame))
        )
        first += len(frame)
        size = block_rows(frame.shape[1] // 16)  # No Python object is made for a typed cell.
        for start in range(0, len(frame), size):
            part = slice(start, start + size)
            yield Table.of_frame(source, frame.iloc[part], rows[part])
