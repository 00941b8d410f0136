"""Results, on standard output. A user's text is never read as markup."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click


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


def printable(text: str) -> str:
    """Control characters in a column's name must not reach the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def figure(value: object) -> str:
    if isinstance(value, float):
        if abs(value) >= 1000:
            return f"{value:,.0f}"
        return f"{value:.4f}" if abs(value) >= 0.01 or not value else f"{value:.3g}"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return "-" if value is None else str(value)


def print_scores(parts: Mapping[str, Mapping[str, Any]]) -> None:
    """Each metric on each part of the data, beside the trivial baseline."""
    first = next(iter(parts.values()))
    header = ["", *(title for name in parts for title in (name, "baseline"))]
    rows = [
        [
            metric,
            *(v for scores in parts.values() for v in (scores[metric], scores["baseline"][metric])),
        ]
        for metric in first["baseline"]
    ]
    rows.append(["examples", *(v for scores in parts.values() for v in (scores["examples"], None))])
    print_table(header, rows)
    if "positive" in first:
        click.echo(
            f"Precision and recall are for {first['positive']!r}, "
            f"at a threshold of {first['threshold']}."
        )
