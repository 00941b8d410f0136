"""`mltk check`."""

import dataclasses
import functools
from collections.abc import Iterable
from pkgutil import resolve_name
from typing import Any

import click

from mltk.cli import families, flags
from mltk.cli.printing import print_json
from mltk.core import registry
from mltk.core.contract.family import Family
from mltk.core.errors import MltkError, counted

_PARTS = {  # Each is imported when it is asked for, as it needs torch.
    "--attention": "conformance:check_attention",
    "--head": "heads:check_head",
    "--data-kind": "kinds:check_kind",
}


def _for_family(family: Family) -> click.Command:
    tasks, kinds = click.Choice(list(family.heads)), click.Choice(family.kinds)
    own = [
        click.Option(["--task"], type=tasks, help="Check this task alone."),
        click.Option(["--kind"], type=kinds, help="Check this kind alone."),
        click.Option(["--json", "json"], is_flag=True, help="Print one JSON value."),
    ]
    own = [flag for flag in own if flag.name not in {o.name for o in family.own_options}]
    return flags.Sectioned(
        family.name,
        sections={"Options": own, **families.sections(family, "Network", "Training")},
        callback=functools.partial(_check, family),
        help=f"Test '{family.name}' against the plugin contract, on its built-in examples "
        "and never your data, for 8 epochs unless --epochs is given.",
    )


def _check(family: Family, /, json: bool, **values: Any) -> None:
    from mltk.exports.checks.conformance import check

    _report(family.name, check(family, flags.given(values)), json)


def _for_part(flag: str) -> click.Command:
    """Return the command that tests a plugin of another role than a family."""

    @click.command(help=f"Test the plugin that {flag} names.")
    @click.argument("name")
    @flags.as_json
    def command(name: str, as_json: bool) -> None:
        _report(name, resolve_name(f"mltk.exports.checks.{_PARTS[flag]}")(name.lower()), as_json)

    return command


def _report(name: str, results: Iterable[Any], json: bool) -> None:
    findings = []
    for finding in results:
        findings.append(finding)
        if not json:
            word, colour = ("FAIL", "red") if finding.problem else ("ok  ", "green")
            verdict = click.style(word, fg=colour)
            click.echo(f"{verdict}  {finding.kind}, {finding.task}: {finding.check}")
            if finding.problem:
                click.echo(f"      {finding.problem}")
    if json:
        print_json([dataclasses.asdict(finding) for finding in findings])
    if failed := sum(finding.problem is not None for finding in findings):
        raise MltkError(f"'{name}' failed {counted(failed, 'check')}.")
    if not json:
        click.echo(f"'{name}' passed all {len(findings)} checks.")


class _Group(families.FamilyGroup):
    """Takes a flag of `_PARTS`, or the name of an attention, in the place of a family."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        own = registry.entries(registry.ATTENTION).keys() - self.list_commands(ctx)
        flag, *value = args[0].split("=") if args else [""]
        if flag in _PARTS:
            args = [f"({flag})", *value, *args[1:]]
        elif args and args[0] in own and "--plugin" not in args:
            args = ["(--attention)", *args]
        return super().parse_args(ctx, args)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        flag = cmd_name.strip("()")
        return _for_part(flag) if flag in _PARTS else super().get_command(ctx, cmd_name)


command = _Group(
    "check",
    _for_family,
    subcommand_metavar="FAMILY [OPTIONS]",
    options_metavar="",
    help="Test a family against the plugin contract.\n\nFor each kind and task that it declares, "
    "it is trained briefly, exported and compared with torch. `--plugin FILE.py` takes the family "
    "from a single file, and `mltk check FAMILY --help` lists the options. "
    "`mltk check --attention NAME` tests a kind of attention, `mltk check --head NAME` a head, "
    "and `mltk check --data-kind NAME` a kind of data.",
)
