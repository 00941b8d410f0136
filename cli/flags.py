"""Flags that come from option dataclasses, and those that several commands share."""

from collections import Counter
from pathlib import Path
from typing import Any

import click

from mltk.core.options import Option, options_of
from mltk.core.settings import ReadOptions

PATH = click.Path(path_type=Path)
_METAVARS = {int: "N", float: "X", str: "TEXT", Path: "PATH"}

as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON value.")
device = click.option(
    "--device", type=click.Choice(["auto", "cpu", "cuda"]), default="auto", help="Where to run."
)
plugin = click.option(
    "--plugin", type=PATH, metavar="FILE.py", help="The file that the run was trained with, if any."
)
output = click.option(
    "-o", "--output", type=PATH, metavar="FILE", help="[default: standard output]"
)
moved_data = click.option(
    "--data", type=PATH, metavar="DATA", help="What the run was trained on, if that has moved."
)


def valued(names: str, metavar: str, text: str, **settings: Any) -> click.Option:
    """Return a flag that takes a value. `names` may have its parameter's after its own."""
    return click.Option(names.split(), metavar=metavar, help=text, **settings)


def flag(option: Option, default: Any) -> click.Option:
    """Its value is left as text, or None, since `Option.parse` reads flags and TOML alike."""
    text, names = option.help, f"{option.flag} {option.name}"
    if default is not None and default is not False and default != ():
        text += f"  [default: {_as_typed(default)}]"
    if option.item is bool and not option.many:
        name = option.flag.removeprefix("--")
        opposite = f"--{name.removeprefix('no-')}" if name.startswith("no-") else f"--no-{name}"
        return click.Option([f"{option.flag}/{opposite}", option.name], default=None, help=text)
    metavar = "|".join(map(str, option.choices)) or _METAVARS.get(option.item, "TEXT")
    if option.const:
        return valued(names, "[NAME]", text, is_flag=False, flag_value=option.const)
    if option.count:
        return valued(
            names,
            " ".join([metavar] * option.count),
            text,
            nargs=option.count,
            multiple=option.repeated,
        )
    repeats = option.many and option.item in (str, Path)
    if option.many and not repeats:
        metavar += ",..."
    return valued(names, metavar, text, multiple=repeats)


def _as_typed(value: object) -> str:
    if isinstance(value, tuple):
        return ",".join(map(_as_typed, value))
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    return "on" if value is True else str(value)


def reading(command: click.Command) -> click.Command:
    command.params += [flag(option, option.default) for option in options_of(ReadOptions)]
    return command


def reading_again(values: dict[str, Any]) -> list[str]:
    """The flags that another command needs, to read the same file."""
    words = ["--no-header"] if values.get("no_header") else []
    for name in ("encoding", "separator", "sheet", "table", "events", "event_table"):
        if values[name] is not None:
            words += [f"--{name.replace('_', '-')}", str(values[name])]
    return words


def given(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None and value != ()}


def refuse_repeats(command: click.Command, parent: click.Context | None, args: list[str]) -> None:
    """Raise if a flag that takes one value has several, of which click would keep the last."""
    lenient = click.Context(command, parent, resilient_parsing=True, ignore_unknown_options=True)
    _, _, occurrences = command.make_parser(lenient).parse_args(list(args))
    for option, count in Counter(occurrences).items():
        if count == 1 or not isinstance(option, click.Option) or option.multiple:
            continue
        name = max(option.opts, key=len)
        if not option.is_flag:
            raise click.UsageError(f"{name} is given {count} times. Give it once.")
        if name in args and set(option.secondary_opts) & set(args):
            raise click.UsageError(f"{name} contradicts {option.secondary_opts[0]}. Give one.")


class Group(click.Group):
    """A group whose commands all refuse a repeated flag."""

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if command is not None:
            refuse_repeats(command, ctx, rest)
        return name, command, rest


class Sectioned(click.Command):
    """A command whose `--help` lists its flags under headings."""

    def __init__(
        self, *arguments: Any, sections: dict[str, list[click.Option]], **settings: Any
    ) -> None:
        super().__init__(*arguments, **settings)
        self.sections = sections
        self.params += [option for section in sections.values() for option in section]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, options in self.sections.items():
            if records := [record for option in options if (record := option.get_help_record(ctx))]:
                with formatter.section(title):
                    formatter.write_dl(records)
