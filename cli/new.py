"""`mltk new`."""

import click

from mltk.cli.scaffold import scaffold
from mltk.core.kinds import KINDS


@click.command("new")
@click.argument("name")
@click.option(
    "--kind",
    type=click.Choice(list(KINDS)),
    default="table",
    show_default=True,
    help="The kind of data that the family takes.",
)
def command(name: str, kind: str) -> None:
    """Write a plugin package with a small working family."""
    folder, package = scaffold(name, kind)
    click.echo(f"Wrote {folder}/. The network is in {package / 'model.py'}. Next:")
    click.echo(f"  pip install -e ./{folder}\n  mltk check {name}\n  mltk train {name} --onnx")
