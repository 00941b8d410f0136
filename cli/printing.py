"""Results, on standard output. A user's text is never read as markup."""

import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import click

from mltk.core import files
from mltk.core.errors import MltkError, counted, format_value, inform, printable


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2, default=str))


def write_rows(blocks: Iterable[Any], output: Path | None, inputs: list[Path], noun: str) -> None:
    """Write blocks of columns to a file that is none of the `inputs`, or else print them as CSV."""
    from mltk.exports.runtime.writing import write_csv, writer_for

    if output is None or str(output) == "-":
        write_csv(blocks, sys.stdout.buffer)
        sys.stdout.buffer.flush()
        return
    _check_is_no_input(output, inputs)
    write = writer_for(output)
    with files.atomic_write(output) as stream:
        count = write(blocks, stream)
        _check_is_no_input(output, inputs)  # Reading a folder may have added to them.
    inform(f"Wrote {counted(count, noun)} to {output}.")


def _check_is_no_input(output: Path, inputs: list[Path]) -> None:
    if output.exists() and any(path.exists() and path.samefile(output) for path in set(inputs)):
        raise MltkError(f"-o {output} would overwrite an input. Choose another name.")


def print_table(
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    uniform: Literal["columns", "rows"] | None = None,
) -> None:
    """Print a table. Each of the `uniform` lines holds one quantity, and gets the same decimals."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    rows = list(rows)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for position, title in enumerate(header):
        numeric = all(_is_numeric(row[position]) for row in rows)
        table.add_column(
            Text(_encodable(title)), justify="right" if numeric else "left", overflow="fold"
        )
    lines: Iterable[Iterable[str]]
    if uniform == "columns":
        lines = zip(*map(_aligned, zip(*rows, strict=True)), strict=True)
    else:
        lines = (_aligned(row) if uniform else map(format_value, row) for row in rows)
    for cells in lines:
        table.add_row(*(Text(_encodable(cell)) for cell in cells))
    console = Console(width=None if sys.stdout.isatty() else 240)
    with console.capture() as captured:
        console.print(table)
    click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


def _is_numeric(cell: object) -> bool:
    return not isinstance(cell, str) or bool(re.fullmatch(r"[\d.]+[%x]|[-\d.,]+ to [-\d.,]+", cell))


def _aligned(cells: Sequence[object]) -> list[str]:
    """Give the smallest of the numbers four digits, or four decimals.

    The first number is the one of interest. If that would hide it, each gets its own format.
    """
    sizes = [abs(cell) for cell in cells if isinstance(cell, float) and cell]
    if not sizes or sizes[0] < 0.001:
        return list(map(format_value, cells))
    decimals = 4 - sum(min(sizes) >= power for power in (1, 10, 100, 1000))
    return [f"{c:z,.{decimals}f}" if isinstance(c, float) else format_value(c) for c in cells]


def _encodable(text: str) -> str:
    """Return a cell as standard output will spell it, so that its width is measured rightly."""
    encoding = sys.stdout.encoding or "utf-8"
    return printable(text).encode(encoding, "backslashreplace").decode(encoding)


def print_scores(parts: Mapping[str, Mapping[str, Any]]) -> None:
    """Each metric on each part of the data, beside the trivial baseline."""
    from mltk.core.contract.scorer import score_table

    print_table(*score_table(parts), uniform="rows")
    first = next(iter(parts.values()))
    if "positive" in first:
        click.echo(
            f"Precision and recall are for {first['positive']!r}, "
            f"at a threshold of {first['threshold']}."
        )
