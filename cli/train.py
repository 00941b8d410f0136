"""`mltk train`."""

import functools
from pathlib import Path
from typing import Any

import click

import mltk
from mltk.cli import families, flags
from mltk.cli.printing import print_json, print_scores
from mltk.core.collector import fewer_collections
from mltk.core.contract.family import Family
from mltk.core.contract.kind import KINDS
from mltk.core.errors import command_line

_FIRST = ("target", "pretrained", "drop", "max_time", "test", "out", "onnx")  # In `--help`.


def sections(family: Family) -> dict[str, list[click.Option]]:
    """Return the flags of a training, under their headings."""
    path = functools.partial(flags.valued, type=flags.PATH)
    run = [
        path("--valid", "DATA", "Validate on this, and train on all of DATA."),
        path("--test", "DATA", "Score this once, after training."),
        path("--out", "RUN", "The run folder.  [default: runs/FAMILY-DATA]"),
        path("--config", "FILE", "A TOML file of options; a flag beats it."),
        path("--from from_", "RUN", "Go on from this finished run."),
        click.Option(["--resume"], is_flag=True, help="Go on with a run that was stopped."),
        click.Option(["--overwrite"], is_flag=True, help="Replace the run at --out."),
        click.Option(["--onnx"], is_flag=True, help="Export afterwards."),
        click.Option(["--json", "json"], is_flag=True, help="Print one JSON value."),
    ]
    kinds = KINDS if family.description.delegate else family.kinds
    every = {
        **families.sections(family, "Network"),
        "Run": run,
        **families.by_kind(families.sections(family, "Data")["Data"], kinds),
        **families.sections(family, "Training", "Reading files"),
    }
    shown = {o.name: o for section in every.values() for o in section if not o.hidden}
    first = [shown[name] for name in _FIRST if name in shown]
    rest = {title: [o for o in section if o not in first] for title, section in every.items()}
    return {"Most used": first, **rest}


def _for_family(family: Family) -> click.Command:
    return flags.Sectioned(
        family.name,
        params=[click.Argument(["data"], type=flags.PATH, required=False)],
        sections=sections(family),
        callback=functools.partial(run_and_report, "train", family),
        help=f"{family.description.summary}\n\nWith no DATA, trains on a built-in example.",
    )


def _refuse_data_as_model(family: Family, values: dict[str, Any]) -> None:
    """Raise if `--pretrained`, whose value is optional, has taken the DATA that follows it."""
    optional = {o.name for group in family.options.values() for o in group if o.const}
    named = values["data"] or values["config"]
    if named or "pretrained" not in optional or not values["pretrained"]:
        return
    path = Path(values["pretrained"])
    if path.exists() and path.suffix != ".safetensors" and not (path / "config.json").exists():
        raise click.UsageError(
            f"--pretrained took {path} for a model. If that is the data, put it before the flag."
        )


@fewer_collections()
def run_and_report(function: str, family: Family, /, onnx: bool, json: bool, **values: Any) -> None:
    """Call `mltk.train` or `mltk.tune`, print the scores, and export if asked."""
    from mltk.core.runs.store import REPORT, example, read_record
    from mltk.core.training.distributed import World

    _refuse_data_as_model(family, values)
    plugin = family.entry.file
    run = getattr(mltk, function)(family.name, plugin=plugin, **flags.given(values))
    if not World.join().is_main:
        return
    if not json:
        print_scores(run.metrics)
        click.echo(f"Saved the run in {run}, with a {REPORT}")
    model = mltk.export(run, plugin=plugin) if onnx else None
    if json:
        print_json({"run": run.path, "model": model, "metrics": run.metrics})
    elif model is None:
        named = ["--plugin", str(plugin)] if plugin else []
        click.echo(f"Next: {command_line('mltk', 'export', '--onnx', str(run), *named)}")
    else:
        given = values.get("queries") or values["data"] or "DATA"
        data = example(run.path) if read_record(run.path)["example"] else given
        click.echo(f"Wrote {model}")
        command = ["mltk", "predict", str(model), *_reading_again(family, data, values)]
        click.echo(f"Next: {command_line(*command)}")


def _reading_again(family: Family, data: str | Path, values: dict[str, Any]) -> list[str]:
    """Return what `predict` needs to read the data. A folder's rows and events must be named."""
    for kind in [KINDS[name] for name in family.kinds if Path(data).is_dir()]:
        if kind.joins_inputs and "events" in (parts := kind.load("reader", None).parts(data)):
            data = parts.get("test", parts["data"])
            values = values | {"events": values["events"] or parts["events"]}
            break
    return [str(data), *flags.reading_again(values)]


command = families.FamilyGroup(
    "train",
    _for_family,
    subcommand_metavar="FAMILY [DATA] [OPTIONS]",
    options_metavar="",
    help="Train a model on a file.\n\n`mltk train FAMILY --help` lists a family's options. "
    "`--plugin FILE.py` takes the family from a single file.",
)
