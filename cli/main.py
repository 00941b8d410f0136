"""The entry point: finds a command, and turns a user's mistakes into messages."""

import logging
import os
import sys
from importlib import import_module
from typing import Any

import click

from mltk.core.errors import MltkError

COMMANDS = (
    "train",
    "export",
    "predict",
    "evaluate",
    "serve",
    "inspect",
    "diagnose",
    "compare",
    "sample",
    "neighbours",
    "bench",
    "doctor",
    "plugins",
    "new",
    "check",
)


class _ToStandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr, flush=True)  # Looked up now, for rich's bar.


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"mltk.cli.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        log, handler = logging.getLogger("mltk"), _ToStandardError()
        level = log.level
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        log.propagate = False
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # As in `mltk predict ... | head`, which click ends quietly.
            raise
        except (MltkError, OSError) as error:
            if os.environ.get("MLTK_DEBUG"):
                raise
            raise click.ClickException(str(error)) from error
        except KeyboardInterrupt:
            ctx.exit(130)
        finally:
            log.removeHandler(handler)
            log.setLevel(level)
            log.propagate = True


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="mltk-onnx", prog_name="mltk")
def main() -> None:
    """Train a model on your own file, and leave with one verified ONNX file.

    \b
      mltk train mlp churn.csv --target Churn
      mltk export --onnx
      mltk predict runs/mlp-churn today.csv
    """
