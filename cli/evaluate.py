"""`mltk evaluate`."""

from pathlib import Path
from typing import Any

import click

import mltk
from mltk.cli import flags
from mltk.cli.printing import print_json, print_scores, print_table
from mltk.core.errors import printable


@flags.reading
@click.command("evaluate")
@click.argument("model", type=flags.PATH)
@click.argument("data", type=flags.PATH)
@click.option("--target", metavar="COL", help="The true answers.  [default: as in training]")
@click.option("--against", type=flags.PATH, metavar="MODEL", help="Compare with this one too.")
@click.option(
    "--metric", metavar="NAME", help="What to compare by.  [default: log loss for classes, or RMSE]"
)
@click.option(
    "--fail-if-worse",
    is_flag=True,
    help="Exit with 3 if MODEL is clearly worse than the other, or than the baseline.",
)
@click.option(
    "--require",
    multiple=True,
    metavar="FLOOR",
    help="Exit with 3 unless this holds, as in 'auc>=0.8'. Repeatable.",
)
@click.option("--by", metavar="COL", help="Also score each value or range of this column.")
@click.option("--none-label", metavar="CLASS", help="The true class for which abstaining is right.")
@flags.device
@flags.as_json
def command(model: Path, data: Path, device: str, as_json: bool, **values: Any) -> None:
    """Score a model on DATA, beside a trivial baseline.

    MODEL is an .onnx file or an exported run. The baseline gives every example the training
    data's commonest class, or its mean; a forecast is backtested beside the seasonal naive one.
    Word vectors are scored on a file of rated pairs or of analogies, or on a folder of such files.
    """
    scores = mltk.load(model, device=device).evaluate(data, **flags.given(values))
    if as_json:
        print_json(scores)
    elif "baseline" in scores and isinstance(scores.get("examples"), int):
        _print(scores)
    else:  # A folder of tests for word vectors.
        for name, part in scores.items():
            print_scores({name: part})
            click.echo()
    for failure in scores.get("failures", ()):
        click.echo(printable(f"Failed: {failure}"), err=True)
    if scores.get("failures"):
        raise SystemExit(3)


def _print(scores: dict[str, Any]) -> None:
    from mltk.core.contract.scorer import detail_tables
    from mltk.exports.runtime.gate import in_words

    tables = scores
    if other := scores.get("against"):
        print_scores({"model": scores, "against": other})
        both = {"per_segment_model": scores, "per_segment_against": other}
        tables = {title: own.get("per_segment") for title, own in both.items()}
    else:
        print_scores({"model": scores})
        if "calibration_error" in scores:
            click.echo(f"The expected calibration error is {scores['calibration_error']:.4f}.")
    for title, header, rows in detail_tables(tables):
        click.echo(f"\n{printable(title)}:")
        print_table(header, rows, uniform="columns")
    for key, rival in {"difference": "", "over_baseline": "the baseline"}.items():
        if key in scores:
            click.echo(in_words(scores[key], rival))
