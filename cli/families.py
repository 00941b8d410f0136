"""A command whose first word is a family, and whose flags are that family's."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from mltk.cli import flags
from mltk.core import registry
from mltk.core.contract.family import Family, load_family, who_takes
from mltk.core.contract.kind import KINDS
from mltk.core.errors import MltkError
from mltk.core.options import options_of
from mltk.core.settings import Training

_FILE = "mltk.plugin"


class FamilyGroup(flags.Group):
    def __init__(self, name: str, make: Callable[[Family], click.Command], **settings: Any) -> None:
        super().__init__(name, **settings)
        self._make = make

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """`--plugin` may stand anywhere, and is taken out first: the other flags come from it."""
        args = [
            part
            for arg in args
            for part in (arg.split("=", 1) if arg.startswith("--plugin=") else [arg])
        ]
        if (count := args.count("--plugin")) > 1:
            raise click.UsageError(f"--plugin is given {count} times. Give it once.", ctx)
        if count:
            at = args.index("--plugin")
            if at + 1 == len(args):
                raise click.UsageError("--plugin takes a Python file.", ctx)
            ctx.meta[_FILE] = file = Path(args[at + 1])
            del args[at : at + 2]
            first = args[0] if args else ""
            if first != file.stem and (
                not re.fullmatch(r"\w[\w-]*", first) or Path(first).exists()
            ):
                args.insert(0, file.stem)  # The family's name may be left out.
        elif args and args[0].startswith("-") and args[0] not in ctx.help_option_names:
            raise click.UsageError(
                f"Name the family first, as in: mltk {self.name} mlp {args[0]} ...", ctx
            )
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.NoSuchOption as error:
            flag, family = error.option_name, ctx.invoked_subcommand
            if advice := who_takes(flag.removeprefix("--").replace("-", "_")):
                refusal = f"No such option '{flag}' for the family '{family}'. {advice}"
                raise click.UsageError(refusal, error.ctx) from error
            raise

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(registry.entries(registry.FAMILIES))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        return self._make(load_family(cmd_name, ctx.meta.get(_FILE)))

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows = []
        for name in self.list_commands(ctx):
            try:
                rows.append((name, load_family(name).description.summary))
            except MltkError:
                rows.append((name, "Does not load; `mltk plugins` says why."))
        with formatter.section("Families"):
            formatter.write_dl(rows)


def sections(family: Family, *titles: str) -> dict[str, list[click.Option]]:
    """A family's flags under their headings, showing its own defaults."""
    by_title = {
        title: [flags.flag(o, o.default) for o in family.options[title]] for title in titles
    }
    training = family.description.training
    defaults = (
        vars(training) if isinstance(training, Training) else {}
    )  # Else they follow the data.
    if "Training" in by_title:
        by_title["Training"] = [
            flags.flag(o, defaults.get(o.name)) for o in family.options["Training"]
        ]
        for option in by_title["Training"]:
            option.hidden = training is None
    return by_title


def by_kind(options: list[click.Option], kinds: Iterable[str]) -> dict[str, list[click.Option]]:
    """Return the flags about the data under headings, with one for each kind's own."""
    owners: dict[str | None, list[str]] = {}
    for kind in kinds:
        for option in options_of(KINDS[kind].options):
            owners.setdefault(option.name, []).append(kind)
    sections: dict[str, list[click.Option]] = {"Data": []}
    for each in options:
        names = owners.get(each.name, [])
        title = f"{names[0].capitalize()} data" if len(names) == 1 else "Data"
        sections.setdefault(title, []).append(each)
    return sections
