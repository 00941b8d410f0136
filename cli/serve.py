"""`mltk serve`."""

from pathlib import Path
from typing import Any

import click

from mltk.cli import flags
from mltk.core.options import options_of
from mltk.exports.server.limits import Limits


@click.command("serve")
@click.argument("models", metavar="MODEL...", type=flags.PATH, nargs=-1, required=True)
@click.option("--host", default="127.0.0.1", show_default=True, help="0.0.0.0 for every interface.")
@click.option("--no-key", is_flag=True, help="Answer other machines with no MLTK_API_KEY.")
@click.option(
    "--port",
    type=click.IntRange(0, 65_535),
    default=8000,
    metavar="N",
    help="0 for any free one.  [default: 8000]",
)
@click.option(
    "--workers",
    type=click.IntRange(1, 256),
    default=1,
    metavar="N",
    help="Processes.  [default: 1]",
)
@click.option(
    "--threads",
    type=click.IntRange(1, 1024),
    metavar="N",
    help="For each model.  [default: a worker's CPUs, less one]",
)
@click.option("--reload", is_flag=True, help="Take up a file when it is replaced.")
@click.option(
    "--graph",
    type=flags.PATH,
    metavar="DATA",
    help="Answer for the nodes of this graph, by their ids.",
)
@flags.device
def command(models: tuple[Path, ...], **settings: Any) -> None:
    """Answer requests over HTTP, with a page to try the models on.

    Each MODEL is an .onnx file or an exported run. A request is plain JSON, an uploaded table or
    the Open Inference Protocol. With MLTK_API_KEY in the environment, it needs that key.
    A --host that other machines can reach needs a key, or --no-key.
    """
    from mltk.exports.server.running import serve

    serve(models, **flags.given(settings))


command.params += [flags.flag(option, option.default) for option in options_of(Limits)]
