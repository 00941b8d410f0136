"""`mltk gpu-check`."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from mltk.cli import flags
from mltk.cli.printing import print_json
from mltk.core import registry
from mltk.core.errors import MltkError, counted, listing, printable
from mltk.exports.checks.doctor import examine

if TYPE_CHECKING:
    from mltk.exports.checks.gpu import Result

# Networks that no family's first example has.
_FROM_SCRATCH: tuple[str, ...] = ("mlp:forecast", "rnn:tag", "transformer:generate", "cnn:audio")
_FROM_SCRATCH += ("cnn:detect", "cnn:segment")
_PRETRAINED: tuple[str, ...] = (
    "transformer:pretrained",
    "transformer:search:pretrained",
    "cnn:pretrained",
)
_PRETRAINED += ("cnn:audio:pretrained", "cnn:score:pretrained")
_HEADER: tuple[str, ...] = ("training, s", "difference", "in fp16", "CUDA graph")
_HEADER += 2 * ("batch", "torch, ms", "network, x", "file, ms", "CPU, ms")


@click.command("gpu-check")
@click.argument("cases", nargs=-1, metavar="[FAMILY[:TASK][:KIND][:pretrained]]...")
@click.option("--device", type=click.Choice(["cuda", "cpu"]), default="cuda", help="What to check.")
@click.option(
    "--jobs",
    type=click.IntRange(1, 64),
    metavar="N",
    help="Train this many at once.  [default: up to 8]",
)
@click.option("--from-scratch", is_flag=True, help="Leave out the cases that download a model.")
@flags.as_json
def command(
    cases: tuple[str, ...], device: str, jobs: int | None, from_scratch: bool, as_json: bool
) -> None:
    """Try every family and kind of data on the GPU, for a bug report.

    Each is trained on its built-in example, exported, compared with the CPU, timed beside torch
    and served beside the others. "x" is how many times faster than torch on the same device.
    """
    from mltk.exports.checks.gpu import check_cases, parse_case

    if not cases:
        cases = (*sorted(registry.entries(registry.FAMILIES)), *_FROM_SCRATCH)
        cases += () if from_scratch else _PRETRAINED
    for case in cases:
        parse_case(case)  # A mistake fails before anything is printed.
    install, width = {check.name: check.detail for check in examine()}, max(map(len, cases))

    def print_row(first: str, cells: Sequence[str]) -> None:
        aligned = (cell.rjust(len(title)) for cell, title in zip(cells, _HEADER, strict=True))
        click.echo("  ".join([printable(first).ljust(width), *aligned]), err=as_json)

    for name, detail in install.items():
        click.echo(f"{name:12} {detail}", err=as_json)
    print_row("", _HEADER)
    results = check_cases(cases, device, jobs, lambda result: print_row(result.case, _row(result)))
    if as_json:
        print_json({"install": install, "results": list(map(dataclasses.asdict, results))})
    else:
        click.echo(f"Served {counted(sum(r.requests or 0 for r in results), 'request')} alike.")
        for result in results:
            if result.problem:
                click.echo(f"FAIL  {result.case}, {result.problem}")
    if failed := [result.case for result in results if result.problem]:
        raise MltkError(f"Failed: {listing(failed, 30)}.")


def _row(result: "Result") -> list[str]:
    gaps = (result.difference, result.fp16_difference)
    row = [
        "-" if result.training_seconds is None else f"{result.training_seconds:.1f}",
        *("-" if gap is None else f"{gap:.0e}" for gap in gaps),
        {None: "-", True: "yes", False: "no"}[result.captured],
    ]
    for times in result.timings:
        row += [f"{times['batch']:,}", f"{times['torch_ms']:.3f}"]
        row += [f"{times['torch_ms'] / times['onnx_ms']:.2f}"]
        row += [f"{times[key]:.3f}" for key in ("raw_ms", "cpu_ms")]
    return row + ["-"] * (len(_HEADER) - len(row))
