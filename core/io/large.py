"""A table that is too large to hold: a fair sample of it, and the other rows in blocks."""

import contextlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mltk.core.errors import counted, inform, notice, recording
from mltk.core.io.parts import parts_of
from mltk.core.io.table import Table, text_array
from mltk.core.io.tables import TooLargeError, read_blocks, read_table
from mltk.core.onnx.ports import Array
from mltk.core.settings import ReadOptions

LARGE = 30_000_000  # Cells. As text, they take about a gigabyte.
LARGE_TEXT = 150_000_000  # Bytes of running text, which take as much to tokenise.
_RUNNING = 48  # Bytes that a cell of running text takes on average, with Arrow's offset of 8.
_SAMPLE = 0.2  # Of what may be held, and within these bounds on the rows:
_FEWEST, _MOST = 10_000, 200_000


@dataclass(frozen=True)
class LargeTable:
    """What is needed to read a table again, without the rows of its sample."""

    path: Path
    reading: ReadOptions
    expected: Collection[str]
    columns: tuple[str, ...]
    sampled: Array  # The numbers of the sample's rows, sorted.
    count: int  # Of all the rows.

    def blocks(self, rank: int, size: int) -> Iterator[Table]:
        """Yield the rows that are not in the sample: every `size`-th, from the `rank`-th on."""
        count = 0
        for block in _read_blocks(self.path, self.reading, self.expected):
            places = np.searchsorted(self.sampled, block.rows).clip(max=len(self.sampled) - 1)
            others = np.flatnonzero(self.sampled[places] != block.rows)
            own, count = others[(rank - count) % size :: size], count + len(others)
            if len(own):
                table = block.take(own)
                absent = [name for name in self.columns if name not in table.cells]
                # In JSON Lines, a key may first appear far down the file.
                table.cells |= {name: text_array([""] * len(own)) for name in absent}
                yield table


def read_or_sample(
    path: Path, reading: ReadOptions, expected: Collection[str]
) -> tuple[Table, LargeTable | None]:
    """Return the whole table if it may be held, and otherwise a sample and the rest."""
    if path.is_dir():
        inform(f"Reading {counted(len(parts_of(path)), 'file')} in {path} as one table.")
    with _unrepeated_notices():
        with contextlib.suppress(TooLargeError):
            return read_table(path, reading, expected, share=_share_of_memory), None
        inform(f"{path} is too large to hold, so it is read in blocks: first for a sample.")
        table, rest = _sample(path, reading, expected)
    if len(table) == rest.count:
        return table, None
    inform(
        f"Types, statistics and validation rows come from {len(table):,} of its "
        f"{rest.count:,} rows, drawn at random."
    )
    return table, rest


def _share_of_memory(block: Table) -> float:
    """Return how much of what may be held this block takes. A whole table may take up to 1."""
    sizes = [cells.nbytes for cells in block.cells.values()]
    text = sum(size for size in sizes if size > _RUNNING * len(block))
    return float(len(block) * len(sizes) / LARGE + text / LARGE_TEXT)


def _sample(
    path: Path, reading: ReadOptions, expected: Collection[str]
) -> tuple[Table, LargeTable]:
    """Read the file once. Each row draws a number, and those with the lowest are the sample."""
    parts = parts_of(path) if path.is_dir() else [path]
    if all(part.suffix.lower() in (".parquet", ".pq") for part in parts):
        reading = replace(reading, all_rows=True)  # A program wrote them, with no totals.
    random, cut, count, wanted = np.random.default_rng(0), 1.0, 0, 0
    tables: list[Table] = []
    draws = np.zeros(0)
    for block in _read_blocks(path, reading, expected):
        if not wanted:
            wanted = min(max(round(_SAMPLE * len(block) / _share_of_memory(block)), _FEWEST), _MOST)
        own, count = random.random(len(block)), count + len(block)
        tables.append(block.take(np.flatnonzero(own < cut)).as_text())
        if len(draws := np.append(draws, own[own < cut])) > 1.5 * wanted:
            cut = np.partition(draws, wanted)[wanted]
            tables = [Table.join(tables).take(np.flatnonzero(draws < cut))]
            draws = draws[draws < cut]
    table = Table.join(tables).take(np.sort(np.argsort(draws)[:wanted]))
    table = table.trimmed() if reading.no_header else table
    return table, LargeTable(path, reading, expected, tuple(table.cells), table.rows, count)


def _read_blocks(path: Path, reading: ReadOptions, expected: Collection[str]) -> Iterator[Table]:
    return read_blocks(path, reading, expected, native=reading.all_rows)


@contextlib.contextmanager
def _unrepeated_notices() -> Iterator[None]:
    """Give each of the block's notices once, at its end. The top of a large file is read twice."""
    messages: list[str] = []
    try:
        with recording() as messages:
            yield
    finally:
        for message in dict.fromkeys(messages):
            notice(message)
