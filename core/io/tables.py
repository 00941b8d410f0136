"""The one way in for tables: a path, a DataFrame or records, as a whole or in blocks."""

import itertools
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mltk.core import files, registry
from mltk.core.errors import MltkError, error_summary, listing, silenced, suggestion
from mltk.core.io import grid, parts, spans, unsupported
from mltk.core.io.source import Source
from mltk.core.io.summaries.rows import without_summaries
from mltk.core.io.table import Table, block_rows
from mltk.core.settings import ReadOptions

Data = str | os.PathLike[str] | pd.DataFrame | Mapping[str, Any] | Sequence[Any]

MAX_CELLS = 250_000_000  # Of a table that is held whole, as for training.


class NoRowsError(MltkError):
    """A table is empty, or has only its header."""


def path_of(data: object, *, stem: bool = False) -> Path | None:
    """Return the existing file or folder that `data` names, or None if the data is in memory.

    With `stem`, it may also be the part of some files' names before their endings.
    """
    if not isinstance(data, str | os.PathLike):
        return None
    path = Path(data).expanduser()
    if not (path.exists() or (stem and files.with_stem(path))):
        siblings = [str(other) for other in itertools.islice(path.parent.glob("*"), 1000)]
        near = suggestion(str(path), siblings)
        if len(parts := files.with_stem(path)) > 1:
            raise MltkError(
                f"{path} does not exist, but {listing(part.name for part in parts)} do. Name one "
                "or, for aligned files, give their endings to --pair."
            )
        raise MltkError(f"{path} does not exist. {near if near.startswith('Did') else ''}".strip())
    return path


class TooLargeError(MltkError):
    """A table has more cells than may be held whole."""


def read_table(
    data: Data,
    reading: ReadOptions,
    expected: Collection[str] = (),
    name: str = "the data",
    *,
    share: Callable[[Table], float] = lambda block: len(block) * len(block.cells) / MAX_CELLS,
) -> Table:
    """Read a whole table. Messages call data in memory by `name`.

    `share` gives a block's part of what may be held.
    """
    blocks, held = [], 0.0
    for block in _all_blocks(data, reading, expected, name):
        blocks.append(block)
        if (held := held + share(block)) > 1:
            raise TooLargeError(
                f"{block.source} has over {MAX_CELLS:,} cells. Train on a sample of it."
            )
    table = Table.join(blocks)
    if _may_have_totals(data, reading):
        [table] = without_summaries([table])
    return table.trimmed() if reading.no_header else table


def read_blocks(
    data: Data, reading: ReadOptions, expected: Collection[str] = (), *, native: bool = False
) -> Iterator[Table]:
    """Yield a table in blocks of bounded size.

    `expected` names columns, to help find the header.
    With `native`, which is for `all_rows`, typed numbers become text only when they are asked for.
    """
    blocks = _all_blocks(data, reading, expected, "the data", native)
    return without_summaries(blocks) if _may_have_totals(data, reading) else blocks


def _may_have_totals(data: Data, reading: ReadOptions) -> bool:
    """Lists and dictionaries, such as a request's, come from a program and are all data."""
    return not reading.all_rows and isinstance(data, str | os.PathLike | pd.DataFrame)


def _all_blocks(
    data: Data, reading: ReadOptions, expected: Collection[str], name: str, native: bool = False
) -> Iterator[Table]:
    path = path_of(data)
    source = Source(path or Path(name), reading, expected=expected, native=native)
    blocks = _from_file(source) if path else _from_frames(source, [as_frame(data)], 0)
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


def _from_file(source: Source) -> Iterator[Table]:
    if source.path.is_dir():
        yield from parts.blocks(source, _from_file)
        return
    read = reader_for(source.path)
    try:
        result = read(source)
        items: Iterator[Any] = iter([result] if isinstance(result, pd.DataFrame) else result)
        for first in items:
            whole: Iterator[Any] = itertools.chain([first], items)
            if isinstance(first, pd.DataFrame):
                yield from _from_frames(source, whole, first=1)
            else:
                yield from grid.blocks(source, whole)
    except MltkError:
        raise
    except Exception as error:  # Each format's library has its own exceptions for a bad file.
        raise MltkError(f"Cannot read {source} ({error_summary(error)}).") from error


def has_own_reader(path: Path) -> bool:
    """Whether a file's name is that of a table in another format than delimited text."""
    return _suffix(path) in registry.entries(registry.READERS).keys() - {"csv", "tsv"}


def is_workbook(data: Data | None) -> bool:
    return (path := path_of(data, stem=True)) is not None and _suffix(path) == "xlsx"


def has_tables(data: Data | None) -> bool:
    """Say whether the data is a file whose tables or sheets have names."""
    path = path_of(data, stem=True)
    return path is not None and _suffix(path) in ("xlsx", "db", "db3", "sqlite", "sqlite3")


def with_named_table(data: Data, option: str) -> Data:
    """Return the data, as the file in which an option such as `test_table` names a table."""
    if not has_tables(path := path_of(data)):
        flag = "--" + option.replace("_", "-")
        raise MltkError(
            f"{flag} names a table, but {path or 'the data'} is no database or workbook."
        )
    return data


def same_table(path: Path, *options: Mapping[str, Any]) -> bool:
    """Say whether each command's options lead to the same table of a file."""
    readings = {ReadOptions(sheet=own.get("sheet"), table=own.get("table")) for own in options}
    if len(readings) == 1 or not has_tables(path):
        return True
    with silenced():
        heads = (next(_from_file(Source(path, reading)), None) for reading in readings)
        return len({head.source.table if head else None for head in heads}) == 1


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix[1:]


def reader_for(path: Path) -> Callable[[Source], Any]:
    suffix, readers = _suffix(path), registry.entries(registry.READERS)
    if suffix not in readers:
        unsupported.check_name(path)
    read: Callable[[Source], Any] = readers.get(suffix, readers["csv"]).load()
    return read


def _from_frames(source: Source, frames: Iterable[pd.DataFrame], first: int) -> Iterator[Table]:
    """Yield blocks whose rows count from `first`, unless an index named "row" numbers them."""
    source.typed = source.favours_point = True
    for frame in frames:
        numbered = frame.index.name == "row"
        rows = frame.index.to_numpy() if numbered else first + np.arange(len(frame))
        first += len(frame)
        if levels := [n for n in frame.index.names if n not in (None, "row") and n not in frame]:
            frame = frame.reset_index(levels)  # A named index is a column in any file.
        size = block_rows(frame.shape[1] // 16)  # No Python object is made for a typed cell.
        for start in range(0, len(frame), size):
            part = slice(start, start + size)
            table = Table.of_frame(source, frame.iloc[part], rows[part])
            spans.note_indents(frame.iloc[part], table)
            yield table
