"""`mltk new`."""

import click

from mltk.cli.scaffold import scaffold_family, scaffold_head
from mltk.core.contract.kind import KINDS


@click.command("new")
@click.argument("name")
@click.option(
    "--kind",
    type=click.Choice(list(KINDS)),
    help="The kind of data that the family takes.  [default: table]",
)
@click.option("--head", is_flag=True, help="Write a head, which is a task, and not a family.")
def command(name: str, kind: str | None, head: bool) -> None:
    """Write a plugin package with a small working family or head."""
    if head and kind:
        raise click.UsageError("--kind is for a family. The head takes every kind of data.")
    folder, source = scaffold_head(name) if head else scaffold_family(name, kind or "table")
    check, train = (f"--head {name}", f"mlp --task {name}") if head else (name, name)
    click.echo(f"Wrote {folder}/. The {'head' if head else 'network'} is in {source}. Next:")
    click.echo(f"  pip install -e ./{folder}\n  mltk check {check}\n  mltk train {train} --onnx")
