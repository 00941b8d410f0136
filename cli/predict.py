"""`mltk predict`."""

import sys
from pathlib import Path
from typing import Any

import click

import mltk
from mltk.cli import flags
from mltk.core import files
from mltk.core.errors import MltkError, counted, inform


@flags.reading
@click.command("predict")
@click.argument("model", type=flags.PATH)
@click.argument("data", type=flags.PATH)
@click.option(
    "--keep", multiple=True, metavar="COL", help="Copy this column to the answers. Repeatable."
)
@click.option("-o", "--output", type=flags.PATH, metavar="FILE", help="[default: standard output]")
@flags.device
def command(
    model: Path, data: Path, keep: tuple[str, ...], output: Path | None, device: str, **reading: Any
) -> None:
    """Answer each example in DATA, as CSV.

    MODEL is an .onnx file or an exported run.
    """
    from mltk.exports.runtime.writing import write_csv

    loaded = mltk.load(model, device=device)
    blocks = loaded._answer_blocks(data, keep, flags.given(reading))
    if output is None or str(output) == "-":
        write_csv(blocks, sys.stdout.buffer)
        sys.stdout.buffer.flush()
        return
    if output.resolve() in (data.resolve(), loaded.path.resolve()):
        raise MltkError(f"-o {output} would overwrite an input. Choose another name.")
    if output.suffix.lower() in (".gz", ".json", ".jsonl", ".parquet", ".xlsx"):
        raise MltkError(
            f"The answers are CSV. Name the file {output.stem.removesuffix('.csv')}.csv."
        )
    with files.replacing(output) as stream:
        count = write_csv(blocks, stream)
    inform(f"Wrote {counted(count, 'answer')} to {output}.")
