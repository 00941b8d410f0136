"""`mltk review`."""

from pathlib import Path
from typing import Any

import click

import mltk
from mltk.cli import flags
from mltk.cli.printing import write_rows


@click.command("review")
@click.argument("run", type=flags.PATH, required=False)
@flags.output
@click.option(
    "--max-time",
    type=click.FloatRange(0),
    metavar="SECONDS",
    help="For training on each fold, where that is needed.  [default: 300]",
)
@flags.moved_data
@flags.plugin
def command(run: Path | None, output: Path | None, **settings: Any) -> None:
    """List the training examples whose label is probably wrong.

    Each is judged by a model that was not trained on it. The list is CSV, likeliest first. Mend
    its `label` column, and give it to `train --labels`. With no RUN, takes the newest in runs/.
    """
    from mltk.core.io.source import paths_read
    from mltk.core.runs import store
    from mltk.core.runs.config import SOURCES, read_config

    with paths_read() as inputs:
        found = mltk.review(run, **flags.given(settings))
    config = read_config((run or store.newest()) / store.CONFIG)
    columns = {str(name): column.to_numpy() for name, column in found.items()}
    inputs += map(Path, filter(None, [*map(config.get, SOURCES), *config.get("labels", ())]))
    write_rows([columns], output, inputs, "row")
