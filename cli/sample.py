"""`mltk sample`."""

import sys
from pathlib import Path
from typing import Any

import click

import mltk
from mltk.cli import flags
from mltk.core import files
from mltk.core.errors import MltkError, counted, inform


@click.command("sample")
@click.argument("model", type=flags.PATH)
@click.option("-n", "--count", type=int, default=10, metavar="N", help="How many.  [default: 10]")
@click.option("--seed", type=int, metavar="N", help="The same seed gives the same examples.")
@click.option("--prompt", metavar="TEXT", help="What each text begins with.")
@click.option(
    "--temperature",
    type=float,
    metavar="X",
    help="Of text: below 1 is safer, and above bolder.  [default: 1]",
)
@flags.output
def command(model: Path, output: Path | None, **settings: Any) -> None:
    """Draw new examples like the training data.

    MODEL is an .onnx file or an exported run, of a family that learnt with no target. Rows are
    written as CSV, and texts one to a line.
    """
    from mltk.core.io.tables import has_own_reader

    sampler = mltk.load(model, device="cpu").sampler
    blocks = sampler.blocks(**flags.given(settings))
    if output is None or str(output) == "-":
        sampler.write(blocks, sys.stdout.buffer)
        sys.stdout.buffer.flush()
        return
    if output.suffix.lower() in (".onnx", ".gz") or has_own_reader(output):
        raise MltkError(
            "The examples are plain text. Give the file a name that ends in .csv or .txt."
        )
    with files.atomic_write(output) as stream:
        sampler.write(blocks, stream)
    inform(f"Wrote {counted(settings['count'], 'example')} to {output}.")
