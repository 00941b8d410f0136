"""`mltk export`."""

import shlex
from pathlib import Path
from typing import Any

import click

import mltk
from mltk.cli import flags


@click.command("export")
@click.argument("run", type=flags.PATH, required=False)
@click.option("--onnx", is_flag=True, expose_value=False, help="Write ONNX, the one format.")
@click.option("-o", "--output", type=flags.PATH, metavar="FILE", help="[default: RUN/model.onnx]")
@click.option(
    "--threshold",
    type=float,
    metavar="P",
    help="With two classes, predict the positive one from this probability.",
)
@click.option(
    "--positive", metavar="CLASS", help="[default: yes, true or 1, or else the rarer class]"
)
@click.option("--tensors", is_flag=True, help="The network alone, with standard operators only.")
@click.option(
    "--word-vectors", type=flags.PATH, metavar="FILE", help="Also write word2vec's text format."
)
@flags.plugin
def command(run: Path | None, output: Path | None, **settings: Any) -> None:
    """Write a run as one ONNX file, checked against torch.

    With no RUN, takes the newest in runs/.
    """
    path = mltk.export(run, output, **settings)
    click.echo(path)
    size = f"{path.stat().st_size / 1000:,.0f} kB"
    click.echo(
        f"Wrote {size}. To see how to call it: mltk inspect {shlex.quote(str(path))}", err=True
    )
