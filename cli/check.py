"""`mltk check`."""

import dataclasses
import functools
from typing import Any

import click

from mltk.cli import families, flags
from mltk.cli.printing import print_json
from mltk.core.errors import MltkError, counted
from mltk.core.family import Family


def _for_family(family: Family) -> click.Command:
    own = [
        click.Option(
            ["--task"], type=click.Choice(family.description.tasks), help="Check this task alone."
        ),
        click.Option(["--json", "json"], is_flag=True, help="Print one JSON value."),
    ]
    return flags.Sectioned(
        family.name,
        sections={"Options": own, **families.sections(family, "Network", "Training")},
        callback=functools.partial(_check, family),
        help=f"Test '{family.name}' against the plugin contract, on its built-in examples "
        "and never your data, for 8 epochs unless --epochs is given.",
    )


def _check(family: Family, /, json: bool, **values: Any) -> None:
    from mltk.exports.conformance import check

    findings = []
    for finding in check(family, flags.given(values)):
        findings.append(finding)
        if not json:
            verdict = (
                click.style("FAIL", fg="red")
                if finding.problem
                else click.style("ok  ", fg="green")
            )
            click.echo(f"{verdict}  {finding.kind}, {finding.task}: {finding.check}")
            if finding.problem:
                click.echo(f"      {finding.problem}")
    if json:
        print_json([dataclasses.asdict(finding) for finding in findings])
    if failed := sum(finding.problem is not None for finding in findings):
        raise MltkError(f"'{family.name}' failed {counted(failed, 'check')}.")
    if not json:
        click.echo(f"'{family.name}' passed all {len(findings)} checks.")


command = families.FamilyGroup(
    "check",
    _for_family,
    subcommand_metavar="FAMILY [OPTIONS]",
    options_metavar="",
    help="Test a family against the plugin contract.\n\nFor each kind and task that it declares, "
    "it is trained briefly, exported and compared with torch. `--plugin FILE.py` takes the family "
    "from a single file, and `mltk check FAMILY --help` lists the options.",
)
