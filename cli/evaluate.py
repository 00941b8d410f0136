"""`mltk evaluate`."""

from pathlib import Path
from typing import Any

import click

import mltk
from mltk.cli import flags
from mltk.cli.printing import print_json, print_scores


@flags.reading
@click.command("evaluate")
@click.argument("model", type=flags.PATH)
@click.argument("data", type=flags.PATH)
@click.option("--target", metavar="COL", help="The true answers.  [default: as in training]")
@flags.device
@flags.as_json
def command(model: Path, data: Path, device: str, as_json: bool, **values: Any) -> None:
    """Score a model on DATA, beside a trivial baseline.

    MODEL is an .onnx file or an exported run. The baseline gives every example the training
    data's commonest class, or its mean. Word vectors are scored on a file of rated pairs or of
    analogies, or on a folder of such files.
    """
    scores = mltk.load(model, device=device).evaluate(data, **flags.given(values))
    if as_json:
        print_json(scores)
    elif "baseline" in scores and isinstance(scores.get("examples"), int):
        print_scores({"model": scores})
    else:  # A folder of tests for word vectors.
        for name, part in scores.items():
            print_scores({name: part})
            click.echo()
