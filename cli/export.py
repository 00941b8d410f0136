"""`mltk export`."""

import contextlib
from pathlib import Path
from typing import Any

import click

import mltk
from mltk.cli import flags
from mltk.core import registry
from mltk.core.collector import fewer_collections
from mltk.core.contract.family import Family
from mltk.core.errors import MltkError, command_line
from mltk.core.options import Option, options_of

_FLAGS = "mltk.export"
_DATA = Option("data", None, Path, False, (), "What the run was trained on, if that has moved.")


class _WithPlugins(click.Command):
    """Has every head's and family's flags. The run's own family wins where names are the same."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        from mltk.core.contract.tasks import export_options
        from mltk.exports.onnx.options import ExportOptions

        words = [part for arg in args for part in arg.split("=", 1)]
        entries, own = list(registry.entries(registry.FAMILIES).values()), None
        if "--plugin" in words[:-1]:
            entries.append(
                own := registry.find_family("plugin", words[words.index("--plugin") + 1])
            )
        options = {
            o.name: o for o in (*export_options().values(), *options_of(ExportOptions), _DATA)
        }
        for entry in entries:
            with contextlib.suppress(MltkError):  # A broken family matters only to its own runs.
                for option in Family(entry).export_options:
                    if (
                        option.name not in options
                        or entry is own
                        or entry.name == _family_of(words)
                    ):
                        options[option.name] = option
        ctx.meta[_FLAGS] = [flags.flag(option, option.default) for option in options.values()]
        flags.refuse_repeats(self, ctx, args)  # Only now are the families' flags known.
        return super().parse_args(ctx, args)

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        *own, help_ = super().get_params(ctx)
        return [*own, *ctx.meta.get(_FLAGS, []), help_]


def _family_of(words: list[str]) -> object:
    from mltk.core.runs import store

    runs = [Path(word) for word in words if (Path(word) / store.RECORD).is_file()]
    return store.read_record(runs[0] if runs else store.newest())["family"]


@click.command("export", cls=_WithPlugins)
@click.argument("run", type=flags.PATH, required=False)
@click.option("--onnx", is_flag=True, expose_value=False, help="Write ONNX, the only format.")
@click.option("-o", "--output", type=flags.PATH, metavar="FILE", help="[default: RUN/model.onnx]")
@flags.plugin
@fewer_collections()
def command(run: Path | None, output: Path | None, **settings: Any) -> None:
    """Write a run as one ONNX file, checked against torch.

    With no RUN, takes the newest in runs/.
    """
    path = mltk.export(run, output, **flags.given(settings))
    click.echo(path)
    size = f"{path.stat().st_size / 1000:,.0f} kB"
    click.echo(f"Wrote {size}. To see how to call it: mltk inspect {command_line(path)}", err=True)
