"""`mltk export`."""

import contextlib
import shlex
from pathlib import Path
from typing import Any

import click

import mltk
from mltk.cli import flags
from mltk.core import registry
from mltk.core.errors import MltkError
from mltk.core.family import Family

_FLAGS = "mltk.export"


class _WithFamilies(click.Command):
    """Has every family's flags too, since the run that says which family is yet to be parsed."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        words = [part for arg in args for part in arg.split("=", 1)]
        entries = list(registry.entries(registry.FAMILIES).values())
        if "--plugin" in words[:-1]:
            entries.append(registry.find_family("plugin", words[words.index("--plugin") + 1]))
        ctx.meta[_FLAGS] = found = dict[str, click.Option]()
        for entry in entries:
            with contextlib.suppress(MltkError):  # A broken family matters only to its own runs.
                found |= {o.name: flags.flag(o, o.default) for o in Family(entry).export_options}
        return super().parse_args(ctx, args)

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        *own, help_ = super().get_params(ctx)
        return [*own, *ctx.meta.get(_FLAGS, {}).values(), help_]


@click.command("export", cls=_WithFamilies)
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
@click.option(
    "--precision",
    type=click.Choice(["fp32", "fp16", "int8"], case_sensitive=False),
    help="Of the network.  [default: fp32]",
)
@click.option(
    "--max-loss",
    type=float,
    metavar="POINTS",
    help="What a lower precision may cost.  [default: 1]",
)
@flags.moved_data
@click.option("--triton", type=flags.PATH, metavar="DIR", help="Also write a Triton repository.")
@flags.plugin
def command(run: Path | None, output: Path | None, **settings: Any) -> None:
    """Write a run as one ONNX file, checked against torch.

    With no RUN, takes the newest in runs/.
    """
    path = mltk.export(run, output, **flags.given(settings))
    click.echo(path)
    size = f"{path.stat().st_size / 1000:,.0f} kB"
    click.echo(
        f"Wrote {size}. To see how to call it: mltk inspect {shlex.quote(str(path))}", err=True
    )
