"""`mltk compare`."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import click

import mltk
from mltk.cli import families, flags
from mltk.cli.flags import valued
from mltk.cli.printing import print_json, print_table
from mltk.core.contract.kind import KINDS
from mltk.core.contract.tasks import installed_heads
from mltk.core.options import as_flags, options_of
from mltk.core.settings import ReadOptions, TaskOptions, Training


def _compare(data: Path, vary: tuple[str, ...], as_json: bool, **values: Any) -> None:
    varied: dict[str, list[str]] = {}
    for name, _, listed in (text.partition("=") for text in vary):
        if not (name and listed.strip(", ")):
            raise click.UsageError("--vary takes an option and its values, as in degree=1,2,3.")
        varied.setdefault(name.strip(), []).extend(filter(None, map(str.strip, listed.split(","))))
    result = mltk.compare(data, vary=varied, **flags.given(values))
    if as_json:
        print_json(result)
        return
    rows = {
        " ".join([row["family"], *as_flags(row["options"])]): row for row in result["candidates"]
    }
    keys = ("mean", "spread", "train", "seconds", "parameters")
    header = ("", result["metric"], "±", "in training", "seconds", "parameters")
    print_table(
        header, ([name, *map(row.get, keys)] for name, row in rows.items()), uniform="columns"
    )
    for name, row in rows.items():
        if row["error"]:
            click.echo(f"{name}: {row['error']}")
    click.echo(f"To train the best: {result['command']}")


def _flags(*groups: type, without: Collection[str] = ()) -> list[click.Option]:
    options = {option.name: option for group in groups for option in options_of(group)}
    return [flags.flag(option, None) for name, option in options.items() if name not in without]


_FAMILY = "A family to try. Repeatable. By default, all that take the data."
_VARY = "Try each value; write widths as 64x32,256. Repeatable."
_READING = [option.name for option in options_of(ReadOptions)]
_DATA = (
    TaskOptions,
    *(kind.options for kind in KINDS.values()),
    *(head.options for head in installed_heads().values()),
)

command = flags.Sectioned(
    "compare",
    params=[click.Argument(["data"], type=flags.PATH)],
    sections={
        "Comparing": [
            valued("--family", "NAME", _FAMILY, multiple=True),
            valued("--plugin", "FILE.py", "Try the family in this file too.", type=flags.PATH),
            valued("--vary", "OPTION=A,B", _VARY, multiple=True),
            valued("--folds", "N", "How many folds.  [default: 5]", type=int),
            valued("--max-time", "SECONDS", "For all the trainings.", type=click.FloatRange(0)),
            valued(
                "--config", "FILE", "Read DATA as this run's config.toml says.", type=flags.PATH
            ),
            click.Option(["--json", "as_json"], is_flag=True, help="Print one JSON value."),
        ],
        **families.by_kind(_flags(*_DATA, without=_READING), KINDS),
        "Training": _flags(Training, without=["max_time"]),
        "Reading files": _flags(ReadOptions),
    },
    callback=_compare,
    help="Cross-validate families and options side by side.",
)
