"""The entry point: finds a command, and turns a user's mistakes into messages."""

import atexit
import gc
import io
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import click

from mltk.cli import flags
from mltk.core.errors import MltkError, naming_flags

COMMANDS = (
    "train",
    "export",
    "predict",
    "evaluate",
    "drift",
    "serve",
    "inspect",
    "runs",
    "diagnose",
    "review",
    "compare",
    "tune",
    "sample",
    "neighbours",
    "bench",
    "doctor",
    "gpu-check",
    "plugins",
    "new",
    "check",
)


class _ToStandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr, flush=True)  # Looked up now, for rich's bar.


class _Terminated(KeyboardInterrupt):
    """SIGTERM arrived."""


@contextmanager
def _sigterm_as_interrupt() -> Iterator[None]:
    """Let a command clean up, and say how to resume, before SIGTERM ends it as it would have."""

    def interrupt(*_: object) -> None:
        raise _Terminated

    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, interrupt)
    try:
        yield
    except _Terminated:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
        raise  # A container's first process outlives a signal that it does not handle.
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


class _Commands(flags.Group):
    def main(self, *arguments: Any, **settings: Any) -> Any:
        # What the stream's encoding lacks is spelt out, as Python does on standard error.
        stdout = sys.stdout
        if isinstance(stdout, io.TextIOWrapper) and (
            stdout.errors == "strict" or stdout.encoding != "utf-8"
        ):
            stdout.reconfigure(errors="backslashreplace")
        atexit.register(gc.freeze)  # Or Python would look for garbage in all of torch as it exits.
        with naming_flags():
            # On Windows, click would expand a column such as `$price` or a mark such as `?`.
            return super().main(*arguments, windows_expand_args=False, **settings)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"mltk.cli.{cmd_name.replace('-', '_')}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        log, handler = logging.getLogger("mltk"), _ToStandardError()
        level = log.level
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        log.propagate = False
        try:
            with _sigterm_as_interrupt():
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
      mltk train auto churn.csv --target Churn
      mltk export --onnx
      mltk predict runs/auto-churn today.csv
    """
