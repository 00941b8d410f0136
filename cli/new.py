"""`mltk new`: fills in the templates of a plugin package."""

import re
import string
import tempfile
from importlib import resources
from pathlib import Path

import click

from mltk.core import registry
from mltk.core.contract.hookspecs import API_VERSION
from mltk.core.contract.kind import KINDS
from mltk.core.errors import MltkError

_TEMPLATES = {"text": "sequence", "series": "sequence"}
_HOOKS = {"forecast": "forecast_hooks.py"}


@click.command("new")
@click.argument("name")
@click.option(
    "--kind",
    type=click.Choice(list(KINDS)),
    help="The kind of data that the family takes.  [default: table]",
)
@click.option("--head", is_flag=True, help="Write a head, which is a task, and not a family.")
def command(name: str, kind: str | None, head: bool) -> None:
    """Write a plugin package with a small working family or head."""
    if head and kind:
        raise click.UsageError("--kind is for a family. The head takes every kind of data.")
    folder, source = scaffold_head(name) if head else scaffold_family(name, kind or "table")
    check, train = (f"--head {name}", f"mlp --task {name}") if head else (name, name)
    click.echo(f"Wrote {folder}/. The {'head' if head else 'network'} is in {source}. Next:")
    click.echo(f"  pip install -e ./{folder}\n  mltk check {check}\n  mltk train {train} --onnx")


def scaffold_family(name: str, kind: str) -> tuple[Path, Path]:
    """Write a family's package. Return its folder, and the file that holds the network."""
    module = _module_name(name)
    network = Path("src", module, "model.py")
    layout = {
        "README.md": Path("README.md"),
        _HOOKS.get(kind, "hooks.py"): network.with_name("__init__.py"),
        f"{_TEMPLATES.get(kind, kind)}.py": network,
        "test.py": Path("tests", f"test_{module}.py"),
    }
    values = {"role": "family", "group": registry.FAMILIES, "entry": module}
    folder = _write_package(name, layout, values | {"kind": kind, "Kind": kind.title()})
    return folder, folder / network


def scaffold_head(name: str) -> tuple[Path, Path]:
    """Write a head's package. Return its folder, and the file that holds the head."""
    module = _module_name(name)
    source = Path("src", module, "__init__.py")
    values = {"role": "head", "group": registry.HEADS, "entry": f"{module}:Head"}
    folder = _write_package(name, {"head.md": Path("README.md"), "head.py": source}, values)
    return folder, folder / source


def _module_name(name: str) -> str:
    return f"mltk_{name.replace('-', '_')}"


def _write_package(name: str, layout: dict[str, Path], values: dict[str, str]) -> Path:
    """Write `mltk-NAME/`, whole or not at all, with each template at its place in `layout`."""
    if not re.fullmatch(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*", name) or len(name) > 40:
        raise MltkError(
            f"A {values['role']}'s name is lower-case letters, digits and hyphens, such as my-net; "
            f"not {name!r}."
        )
    folder = Path(f"mltk-{name}")
    if name == "onnx" or name in registry.entries(values["group"]):
        raise MltkError(f"The name '{name}' is taken by an installed package. Choose another.")
    if folder.exists():
        raise MltkError(f"{folder} already exists. Remove it, or choose another name.")
    layout = {"pyproject.toml": Path("pyproject.toml"), **layout}
    values = {**values, "name": name, "module": _module_name(name), "api": str(API_VERSION)}
    templates = resources.files(__package__) / "templates"
    with tempfile.TemporaryDirectory(prefix=".mltk-", dir=".") as draft:
        for template, place in layout.items():
            text = (templates / f"{template}.txt").read_text("utf-8")
            (draft / folder / place).parent.mkdir(parents=True, exist_ok=True)
            (draft / folder / place).write_text(string.Template(text).substitute(values), "utf-8")
        (draft / folder).rename(folder)
    return folder
