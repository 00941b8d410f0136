"""One file that is being read, and what has been found out about how it was written."""

import codecs
import gzip
import io
import itertools
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, cast

from mltk.core.errors import MltkError, notice
from mltk.core.settings import Reading

MAX_LINE = 16_000_000  # Characters.


@dataclass
class Source:
    """What a reader is given. `path`, `open` and `lines` are for any reader's use."""

    path: Path
    reading: Reading = field(default_factory=Reading)
    # A file is read a block at a time. What one block shows holds for those after it.
    _typed: bool = False  # Its numbers were not text, and were spelt here with a point.
    _favours_point: bool = False  # It is typed, or has commas between its cells.
    _semicolons: bool = False
    _decimal: str | None = None
    _date_orders: dict[str, str] = field(default_factory=dict)  # By column.
    _said: set[str] = field(default_factory=set)

    def open(self) -> BinaryIO:
        """The file's bytes, unzipped if its name ends in `.gz`."""
        if self.path.suffix.lower() == ".gz":
            return cast(BinaryIO, gzip.open(self.path))
        return self.path.open("rb")

    def lines(self) -> Iterator[str]:
        """The file's lines with their ends, in the encoding that the user named."""
        for line in self._pieces():
            if len(line) > MAX_LINE:
                raise MltkError(f"{self} has a line of over {MAX_LINE:,} characters.")
            yield line

    def _records(self) -> Iterator[str]:
        """Lines of plain text. In a file that has line feeds, a lone carriage return ends none."""
        lines = self.lines()
        top = list(itertools.islice(lines, 100))
        fed, held = any(line.endswith("\n") for line in top), []
        for line in itertools.chain(top, lines):
            held.append(line)
            if not (fed and line.endswith("\r")):
                yield "".join(held)
                held.clear()
        if held:
            yield "".join(held)

    def _pieces(self) -> Iterator[str]:
        """Lines, of which one that is too long comes in several parts."""
        encoding = self.reading.encoding
        try:
            codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
            with io.TextIOWrapper(self.open(), codec, newline="") as text:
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

    def _notice(self, message: str) -> None:
        """Said once for the file, however many blocks give cause for it."""
        if message not in self._said:
            self._said.add(message)
            notice(f"{self}: {message}")

    def __str__(self) -> str:
        return str(self.path)
