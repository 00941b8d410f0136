"""`mltk train`."""

import functools
import shlex
from typing import Any

import click

import mltk
from mltk.cli import families, flags
from mltk.cli.printing import print_json, print_scores
from mltk.core.family import Family


def _for_family(family: Family) -> click.Command:
    def path(name: str, metavar: str, text: str) -> click.Option:
        return click.Option([name], type=flags.PATH, metavar=metavar, help=text)

    run = [
        path("--valid", "DATA", "Validate on this, and train on all of DATA."),
        path("--test", "DATA", "Score this once, after training."),
        path("--out", "RUN", "The run folder.  [default: runs/FAMILY-DATA]"),
        path("--config", "FILE", "A TOML file of options; a flag beats it."),
        click.Option(["--resume"], is_flag=True, help="Go on with a run that was stopped."),
        click.Option(["--overwrite"], is_flag=True, help="Replace the run at --out."),
        click.Option(["--onnx"], is_flag=True, help="Export afterwards."),
        click.Option(["--json", "json"], is_flag=True, help="Print one JSON value."),
    ]
    return flags.Sectioned(
        family.name,
        params=[click.Argument(["data"], type=flags.PATH, required=False)],
        sections={
            **families.sections(family, "Network", "Data"),
            "Run": run,
            **families.sections(family, "Training", "Reading files"),
        },
        callback=functools.partial(_train, family),
        help=f"{family.description.summary}\n\nWith no DATA, trains on a built-in example.",
    )


def _train(family: Family, /, onnx: bool, json: bool, **values: Any) -> None:
    from mltk.core.runs import REPORT, example, read_record
    from mltk.core.training.team import Team

    plugin = family.entry.file
    run = mltk.train(family.name, plugin=plugin, **flags.given(values))
    if not Team.join().leads:
        return
    if not json:
        print_scores(run.metrics)
        click.echo(f"Saved the run in {run}, with a {REPORT}")
    model = mltk.export(run, plugin=plugin) if onnx else None
    if json:
        print_json({"run": run.path, "model": model, "metrics": run.metrics})
    elif model is None:
        named = ["--plugin", str(plugin)] if plugin else []
        click.echo(f"Next: {shlex.join(['mltk', 'export', '--onnx', str(run), *named])}")
    else:
        data = example(run.path) if read_record(run.path)["example"] else values["data"] or "DATA"
        click.echo(f"Wrote {model}")
        command = ["mltk", "predict", str(model), str(data), *flags.reading_again(values)]
        click.echo(f"Next: {shlex.join(command)}")


command = families.FamilyGroup(
    "train",
    _for_family,
    subcommand_metavar="FAMILY [DATA] [OPTIONS]",
    options_metavar="",
    help="Train a model on a file.\n\n`mltk train FAMILY --help` lists a family's options. "
    "`--plugin FILE.py` takes the family from a single file.",
)
