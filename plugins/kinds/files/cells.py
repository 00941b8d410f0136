"""A column of file names as a further input of a table."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from mltk.plugins import Array, Column, evenly_spaced, quoted
from mltk.plugins.kinds.files.decoding import NAMED, Unreadable, in_parallel
from mltk.plugins.kinds.files.folders import FileType
from mltk.plugins.kinds.files.listings import Finder

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class FileCell:
    """One cell's file, which is opened only when its batch is run."""

    content: Any  # A path; or what a request sent, decoded; or None if it is missing.
    column: Column | None = None
    position: int = 0

    @property
    def size(self) -> int:
        return getattr(self.content, "size", 0)

    def report(self, cause: str, noun: str) -> None:
        """Name the row of a file that cannot be used."""
        assert self.column
        source = self.column.table.source
        named, cell = source.cache.setdefault(noun, set()), self.column.cite(self.position)
        if len(named) < NAMED or cell in named:
            named.add(cell)
            source.notice(f"{quoted(self.column.name)} has {cell}: {cause}. It counts as missing.")
        else:
            source.notice(f"more {noun}s cannot be used, and count as missing.")


@dataclass(frozen=True)
class FileCells:
    """Finds and opens the files that a column names. `noun` is for one of them."""

    file_type: FileType
    noun: str

    def recognise(self, column: Column) -> bool | str:
        """Say whether a column names such files, or give a reason to leave it out."""
        names = [text for text in column.distinct[0] if not column.is_missing(text)]
        some = [names[place] for place in evenly_spaced(len(names), 20)]
        if 2 * sum(name.lower().endswith(self.file_type.suffixes) for name in some) <= len(some):
            return False
        distinct = 2 * len(names) > column.present().sum()  # Or else they may be categories.
        if not any(_is_file(self._finder(column).find(name)) for name in some):
            lost = f"names of {self.noun}s that were not found, such as {quoted(some[0])}"
            return distinct and lost
        return distinct or len(names) > 20

    def decode(self, column: Column) -> Array:
        """Return a `FileCell` for each row. Rows that name one file share it."""
        (texts, codes), finder = column.distinct, self._finder(column)
        cells, lost = np.full(len(texts), FileCell(None)), []
        firsts = np.unique(codes, return_index=True)[1]
        for code, text in enumerate(texts):
            if not column.is_missing(text):
                cell = FileCell(path := finder.find(text), column, int(firsts[code]))
                if _is_file(path):
                    cells[code] = cell
                else:
                    lost.append(cell)
        if len(lost) >= NAMED and not any(cell.content for cell in cells):
            raise column.fault(
                lost[0].position,
                f"does not exist, nor does any other {self.noun} of that column. Give each cell "
                "one path, from the table's own folder.",
            )
        for cell in lost:
            cell.report("it does not exist", self.noun)
        return np.take(cells, codes)

    def opened(self, cells: Iterable[FileCell], work: Callable[[Path], T], blank: T) -> list[T]:
        """Return `work` of each cell's file, or the `blank` if it is missing or cannot be used."""
        cells = list(cells)
        files = {cell: cell.content for cell in cells if isinstance(cell.content, Path)}
        results = {c: c.content for c in cells if c not in files and c.content is not None}
        for cell, result in zip(files, in_parallel(work, files.values()), strict=True):
            if isinstance(result, Unreadable):
                cell.report(str(result), self.noun)
            else:
                results[cell] = result
        return [results.get(cell, blank) for cell in cells]

    def _finder(self, column: Column) -> Finder:
        source, key = column.table.source, f"{self.noun} finder"
        finder: Finder = source.cache.setdefault(key, Finder(source.path, self.file_type))
        return finder


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # The cell is too long to be a name.
        return False
