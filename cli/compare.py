"""`mltk compare`."""

from pathlib import Path
from typing import Any

import click

import mltk
from mltk.cli import flags
from mltk.cli.printing import print_json, print_table
from mltk.core.kinds import KINDS
from mltk.core.options import as_flags, options_of
from mltk.core.settings import Problem, Reading, Training


def _compare(data: Path, vary: tuple[str, ...], as_json: bool, **values: Any) -> None:
    varied: dict[str, list[str]] = {}
    for name, _, listed in (text.partition("=") for text in vary):
        if not (name and listed.strip(", ")):
            raise click.UsageError("--vary takes an option and its values, as in degree=1,2,3.")
        varied.setdefault(name.strip(), []).extend(filter(None, map(str.strip, listed.split(","))))
    found = mltk.compare(data, vary=varied, **flags.given(values))
    if as_json:
        print_json(found)
        return
    rows = {
        " ".join([row["family"], *as_flags(row["options"])]): row for row in found["candidates"]
    }
    keys = ("mean", "spread", "train", "seconds", "parameters")
    print_table(
        ("", found["metric"], "±", "in training", "seconds", "parameters"),
        ([name, *map(row.get, keys)] for name, row in rows.items()),
    )
    for name, row in rows.items():
        if row["error"]:
            click.echo(f"{name}: {row['error']}")
    click.echo(f"To train the best: {found['command']}")


def _flags(*groups: type) -> list[click.Option]:
    options = {option.name: option for group in groups for option in options_of(group)}
    return [flags.flag(option, None) for name, option in options.items() if name != "max_time"]


command = flags.Sectioned(
    "compare",
    params=[click.Argument(["data"], type=flags.PATH)],
    sections={
        "Comparing": [
            click.Option(
                ["--family"],
                multiple=True,
                metavar="NAME",
                help="Repeatable. By default, all that take the data.",
            ),
            click.Option(
                ["--vary"],
                multiple=True,
                metavar="OPTION=A,B",
                help="Try each value; write widths as 64x32,256. Repeatable.",
            ),
            click.Option(["--folds"], type=int, metavar="N", help="[default: 5]"),
            click.Option(
                ["--max-time"], type=click.FloatRange(0), metavar="SECONDS", help="For it all."
            ),
            click.Option(
                ["--config"],
                type=flags.PATH,
                metavar="FILE",
                help="Read DATA as this run's config.toml says.",
            ),
            click.Option(["--json", "as_json"], is_flag=True, help="Print one JSON value."),
        ],
        "Data": _flags(Problem, *(kind.options for kind in KINDS.values())),
        "Training": _flags(Training),
        "Reading files": _flags(Reading),
    },
    callback=_compare,
    help="Cross-validate families and options side by side.",
)
