"""`mltk inspect`."""

from pathlib import Path

import click

import mltk
from mltk.cli import flags
from mltk.cli.printing import print_json, print_scores, print_table
from mltk.core.errors import MltkError, printable
from mltk.core.runs.display import distillation_in_words
from mltk.exports.runtime.programs import program


@click.command("inspect")
@click.argument("model", type=flags.PATH)
@click.option(
    "--code",
    type=click.Choice(["python", "node"], case_sensitive=False),
    help="Print only a program that calls it, with no mltk.",
)
@flags.as_json
def command(model: Path, code: str | None, as_json: bool) -> None:
    """Show what a file takes and gives, and how to run it.

    MODEL is an .onnx file or an exported run.
    """
    if code and as_json:
        raise MltkError("--code prints a program, and --json the metadata. Give one of them.")
    loaded = mltk.load(model, device="cpu")
    about = loaded.metadata
    if as_json:
        print_json(about)
        return
    if code:  # Source files are UTF-8, whatever the terminal's encoding is.
        click.echo(program(loaded, code).encode())
        return
    target = repr(about["head"]["target"]) if "target" in about["head"] else about["kind"]
    click.echo(f"{loaded.path}: {about['family']}, task {about['task']}, on {target}")
    if loaded.missing_kind:
        click.echo(loaded.missing_kind)
    elif origin := loaded.spec.preprocessor.origin:
        click.echo(printable(f"It started from {origin}."))
    if "distillation" in about:
        click.echo(printable(distillation_in_words(about["distillation"])))
    click.echo(f"It differed from torch by at most {about['export_error']:.1e} when exported.")
    if oldest := about.get("oldest_onnxruntime"):
        click.echo(f"It runs on onnxruntime {oldest} and newer.")
    click.echo()
    notes = loaded.describe_inputs()
    notes |= {name: o.help or (o.unit and f"unit: {o.unit}") for name, o in loaded.answers.items()}
    for side in ("inputs", "outputs"):
        rows = [
            (name, port.type, f"[{', '.join(map(str, port.shape))}]", notes.get(name, ""))
            for name, port in loaded.ports(side).items()
        ]
        print_table((side.removesuffix("s"), "type", "shape", ""), rows)
        click.echo()
    print_scores(about["metrics"])
    if split := about.get("split", {}).get("summary"):
        click.echo(printable(f"It was validated on {split}."))
    for title, value in about["details"].items():
        if isinstance(value, list) and value and all(isinstance(row, dict) for row in value):
            click.echo(f"\n{printable(title).capitalize()}:")
            print_table(list(value[0]), ([row.get(key) for key in value[0]] for row in value))
        else:
            click.echo(printable(f"{title}: {value}"))
    click.echo(f"\nTo run it with onnxruntime alone:\n\n{program(loaded, 'python')}")
