"""`mltk diagnose`."""

import textwrap
from pathlib import Path
from typing import Any

import click

import mltk
from mltk.cli import flags
from mltk.cli.printing import print_json, print_table
from mltk.core.analysis import formatting


@click.command("diagnose")
@click.argument("run", type=flags.PATH, required=False)
@click.option(
    "--test", type=flags.PATH, metavar="DATA", help="Examples as the model will meet them."
)
@click.option("--test-table", metavar="NAME", help="Their table or sheet, in --test or in DATA.")
@click.option(
    "--epsilon", type=float, metavar="X", help="A margin for the error rate.  [default: 0.01]"
)
@flags.moved_data
@flags.plugin
@flags.as_json
def command(run: Path | None, as_json: bool, **settings: Any) -> None:
    """Say why a run is poor, and what to try next.

    It retrains a few times, for no longer in all than twice the run's training, or a minute.
    With no RUN, takes the newest in runs/.
    """
    result = mltk.diagnose(run, **flags.given(settings))
    if as_json:
        print_json(result)
        return
    print_table(*formatting.models(result))
    if result["gradient_flow"]:
        click.echo()
        print_table(*formatting.layers(result))
    for title, text in formatting.paragraphs(result).items():
        click.echo("\n" + textwrap.fill(f"{title}. {text}", 100))
    click.secho(f"\nVerdict: {result['verdict']}", bold=True)
    click.echo(textwrap.fill(result["evidence"], 100, break_on_hyphens=False))
    click.echo(f"Next: {result['next']}")
