"""`mltk drift`."""

from pathlib import Path
from typing import Any

import click

import mltk
from mltk.cli import flags
from mltk.cli.printing import print_json, print_table


@flags.reading
@click.command("drift")
@click.argument("model", type=flags.PATH)
@click.argument("data", type=flags.PATH)
@click.option("--ignore", multiple=True, metavar="COL", help="Leave this column out. Repeatable.")
@click.option("--fail-if-drifted", is_flag=True, help="Exit with 3 if any column has drifted.")
@flags.device
@flags.as_json
def command(
    model: Path, data: Path, device: str, as_json: bool, fail_if_drifted: bool, **values: Any
) -> None:
    """Say which inputs have moved since training. It needs no labels.

    MODEL is an .onnx file or an exported run. A score is the greatest change in a share of the
    rows: of a category, of gaps, or of the numbers up to some value.
    """
    rows = mltk.load(model, device=device).drift(data, **flags.given(values))
    drifted = sum(row["drifted"] for row in rows)
    if as_json:
        print_json(rows)
    else:
        cells = ((r["column"], r["score"], "drifted" if r["drifted"] else "") for r in rows)
        print_table(("column", "score", ""), cells)
        click.echo(f"Drifted: {drifted} of {len(rows)}.")
    if fail_if_drifted and drifted:
        raise SystemExit(3)
