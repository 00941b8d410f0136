"""One file that is being read, and what has been found out about how it was written."""

import codecs
import gzip
import io
import itertools
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, cast

from mltk.core.errors import MltkError, is_silenced, notice, quoted, suggestion
from mltk.core.io import unsupported
from mltk.core.settings import ReadOptions

MAX_LINE = 16_000_000  # Characters.
_WATCHERS: list[list[Path]] = []  # Not a context variable, since any thread may read.


@contextmanager
def paths_read() -> Iterator[list[Path]]:
    """Collect the paths of the sources made within the block, such as a folder's tables."""
    paths: list[Path] = []
    _WATCHERS.append(paths)
    try:
        yield paths
    finally:
        _WATCHERS.pop()


@dataclass
class Source:
    """What a reader is given. `path`, `open` and `lines` are for any reader's use."""

    path: Path
    # The user's options on how it was written.
    reading: ReadOptions = field(default_factory=ReadOptions)
    # A file is read a block at a time. What one block shows holds for those after it.
    typed: bool = False  # Its numbers were not text, and were spelt here with a point.
    favours_point: bool = False  # It is typed, or has commas between its cells.
    separator: str = ","  # Of its cells, if it is delimited text.
    table: str | None = None  # The one that was read, if the file is a database or a workbook.
    decimal: str | None = None
    date_orders: dict[str, str] = field(default_factory=dict)  # By column.
    expected: Collection[str] = ()  # The columns that the options or the model name.
    repeats: dict[str, list[str]] = field(default_factory=dict)  # A heading's later columns.
    derived: tuple[str, ...] = ()  # Columns that were added to the file's own.
    parts: list[tuple[int, Path]] = field(default_factory=list)  # Each after so many rows.
    native: bool = False  # Whether typed numbers stay numbers, until a column is asked for.
    indents: dict[tuple[str, str], int] = field(default_factory=dict)  # By text and its spans.
    copied: bool = False  # Whether rows were repeated for weights that count no observations.
    cache: dict[str, Any] = field(default_factory=dict)  # What kinds keep from block to block.
    _notices: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        for paths in _WATCHERS:
            paths.append(self.path)

    def named_table(self, wanted: str, names: Sequence[str], noun: str, only: str | None) -> str:
        """Return the table or sheet of a name. Without it, the `only` one that may stand in."""
        if own := [name for name in names if name.casefold() == wanted.casefold()]:
            return wanted if wanted in own else own[0]
        if only and wanted != self.reading.sheet:  # --table may be meant for another file.
            self.notice(f"it has no {noun} {quoted(wanted)}, so its only one is read.")
            return only
        raise MltkError(f"{self} has no {noun} {quoted(wanted)}. {suggestion(wanted, names)}")

    def open(self) -> BinaryIO:
        """Open the file's bytes, unzipped if its name ends in `.gz`."""
        if self.path.suffix.lower() == ".gz":
            return cast(BinaryIO, gzip.open(self.path))
        return self.path.open("rb")

    def lines(self) -> Iterator[str]:
        """Yield the file's lines with their ends, in the encoding that the user named."""
        for line in self.pieces():
            if len(line) > MAX_LINE:
                raise MltkError(f"{self} has a line of over {MAX_LINE:,} characters.")
            yield line

    def records(self) -> Iterator[str]:
        """Yield lines of plain text. Among line feeds, a lone carriage return ends no line."""
        lines = self.lines()
        top = list(itertools.islice(lines, 100))
        has_line_feeds, pending = any(line.endswith("\n") for line in top), []
        for line in itertools.chain(top, lines):
            pending.append(line)
            if not (has_line_feeds and line.endswith("\r")):
                yield "".join(pending)
                pending.clear()
        if pending:
            yield "".join(pending)

    def pieces(self) -> Iterator[str]:
        """Yield the decoded lines. One that is too long comes in several parts."""
        encoding = self.reading.encoding
        try:
            codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
            with io.TextIOWrapper(self.open(), codec, newline="") as text:
                head = cast(io.BufferedReader, text.buffer).peek(unsupported.HEAD)
                unsupported.check_content(self.path, head[: unsupported.HEAD])
                while line := text.readline(MAX_LINE + 1):
                    if "\0" in line:
                        raise UnicodeError
                    yield line
        except LookupError:
            raise MltkError(f"--encoding {encoding} is not a known text encoding.") from None
        except UnicodeError:
            raise MltkError(
                f"{self} is not {encoding} text. Name its encoding, such as "
                "--encoding cp1252 or --encoding utf-16, or save it as UTF-8."
            ) from None
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise MltkError(f"{self} is not a whole gzip file: {error}.") from None

    def notice(self, message: str) -> None:
        """Give a notice once for the file, however many blocks give cause for it."""
        if message not in self._notices and not is_silenced():
            self._notices.add(message)
            notice(f"{self}: {message}")

    def place(self, row: int) -> str:
        """Return the file and the row, for a message. In a folder, they are the part's."""
        before, path = max((part for part in self.parts if part[0] < row), default=(0, self.path))
        return f"{path}, row {row - before}"

    def __str__(self) -> str:
        return str(self.path)
