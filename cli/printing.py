"""Results, on standard output. A user's text is never read as markup."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click

from mltk.core.errors import figure, printable


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2, default=str))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    rows = list(rows)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for position, title in enumerate(header):
        numeric = all(not isinstance(row[position], str) for row in rows)
        table.add_column(
            Text(printable(title)), justify="right" if numeric else "left", overflow="fold"
        )
    for row in rows:
        table.add_row(*(Text(printable(figure(cell))) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else 240)
    with console.capture() as captured:
        console.print(table)
    click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


def print_scores(parts: Mapping[str, Mapping[str, Any]]) -> None:
    """Each metric on each part of the data, beside the trivial baseline."""
    from mltk.core.heads.head import score_table

    print_table(*score_table(parts))
    first = next(iter(parts.values()))
    if "positive" in first:
        click.echo(
            f"Precision and recall are for {first['positive']!r}, "
            f"at a threshold of {first['threshold']}."
        )
