"""`mltk inspect`."""

from pathlib import Path

import click

import mltk
from mltk.cli import flags
from mltk.cli.printing import print_json, print_scores, print_table
from mltk.core.errors import printable
from mltk.core.runs.display import distillation_in_words


@click.command("inspect")
@click.argument("model", type=flags.PATH)
@flags.as_json
def command(model: Path, as_json: bool) -> None:
    """Show what a file takes and gives, and how to run it.

    MODEL is an .onnx file or an exported run.
    """
    loaded = mltk.load(model, device="cpu")
    about = loaded.metadata
    if as_json:
        print_json(about)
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
    notes = loaded.inspector.describe_inputs()
    notes |= {name: output.help for name, output in loaded.answers.items()}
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
    click.echo(f"\nTo run it with onnxruntime alone:\n\n{snippet(loaded)}")


def snippet(model: "mltk.Model") -> str:
    """Return a program that runs an exported file with nothing but onnxruntime and numpy."""
    typical, inputs = model.inspector.typical_inputs(), model.ports("inputs")
    lines = ["import numpy as np", "import onnxruntime as ort", ""]
    lines += [f"session = ort.InferenceSession({str(model.path)!r})", "inputs = {"]
    rows = {port.shape[0] for port in inputs.values()}
    for name, port in inputs.items():
        dtype = "object" if port.type == "string" else f"np.{port.type}"
        if name in typical:
            value = f"np.array([{typical[name]!r}], {dtype})"
        else:
            shape = [n if isinstance(n, int) else 1 if n in rows else 32 for n in port.shape]
            value = f"np.zeros({shape}, {dtype})"
        lines.append(f"    {name!r}: {value},")
    return "\n".join([*lines, "}", f"print(session.run({list(model.ports('outputs'))}, inputs))"])
