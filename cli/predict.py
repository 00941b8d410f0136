"""`mltk predict`."""

from pathlib import Path
from typing import Any

import click

import mltk
from mltk.cli import flags
from mltk.cli.printing import write_rows
from mltk.core.errors import MltkError


@flags.reading
@click.command("predict")
@click.argument("model", type=flags.PATH)
@click.argument("data", type=flags.PATH)
@click.option(
    "--keep", multiple=True, metavar="COL", help="Copy this column to the answers. Repeatable."
)
@click.option("--keep-all", is_flag=True, help="Copy every column to the answers.")
@click.option("--spans", is_flag=True, help="For BIO tags, give a row for each entity.")
@click.option("--explain", is_flag=True, help="For a table, add the effect of each column.")
@click.option(
    "--reasons",
    type=click.IntRange(1),
    metavar="N",
    help="For a table, add the N columns that count most, each with its value and effect.",
)
@click.option(
    "--draw", type=flags.PATH, metavar="DIR", help="Write the photos with their answers drawn."
)
@click.option("--masks", type=flags.PATH, metavar="DIR", help="Write each photo's mask, as PNG.")
@click.option(
    "--to-label",
    type=click.IntRange(1),
    metavar="N",
    help="Give only the N rows that are most worth labelling next, with a column to fill in.",
)
@flags.output
@flags.device
def command(
    model: Path,
    data: Path,
    keep: tuple[str, ...],
    keep_all: bool,
    spans: bool,
    explain: bool,
    reasons: int | None,
    draw: Path | None,
    masks: Path | None,
    to_label: int | None,
    output: Path | None,
    device: str,
    **reading: Any,
) -> None:
    """Answer each example in DATA.

    MODEL is an .onnx file or an exported run. The answers are CSV, unless the name given to -o
    ends in .parquet, .jsonl or .csv.gz.
    """
    from mltk.core.io.source import paths_read
    from mltk.exports.runtime.active import label_files
    from mltk.exports.runtime.exported_file import ALL

    loaded = mltk.load(model, device=device)
    if spans and (explain or reasons):
        raise MltkError("--spans is for tags, and --explain and --reasons for tables. Choose one.")
    asked = data, ALL if keep_all else keep, flags.given(reading)
    added = explain, reasons or 0, {"draw": draw, "masks": masks}
    with paths_read() as inputs:
        inputs += map(Path, filter(None, [data, loaded.path, reading["events"]]))
        inputs += label_files(loaded)
        if to_label:
            others = bool(spans or explain or reasons or draw or masks)
            blocks = iter([loaded.rows_to_label(data, to_label, flags.given(reading), others)])
        else:
            blocks = loaded.span_blocks(*asked) if spans else loaded.answer_blocks(*asked, *added)
        write_rows(blocks, output, inputs, "row" if to_label else "answer")
