"""`mltk new`: fills in the templates of a plugin package."""

import re
import string
import tempfile
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

import click

from mltk.core import registry
from mltk.core.contract.hookspecs import API_VERSION
from mltk.core.contract.kind import KINDS
from mltk.core.errors import MltkError

_TEMPLATES = resources.files(__package__) / "templates"
_NETWORKS = {"text": "sequence", "series": "sequence"}  # These kinds share a template.
_INIT, _TEST = "src/$module/__init__.py", "tests/test_$module.py"


@dataclass(frozen=True)
class _Package:
    """One role's package. Its texts are templates too."""

    role: str
    group: str
    entry: str
    files: dict[str, str]  # The template of each. The first is the one to edit.
    check: str  # The arguments of the two commands that try it.
    train: str


_HEAD = _Package(
    "head",
    registry.HEADS,
    "$module:Head",
    {_INIT: "head.py", "README.md": "head.md"},
    check="--head $name",
    train="mlp --task $name",
)
_KIND = _Package(
    "kind",
    registry.KINDS,
    "$module:KIND",
    {
        "src/$module/preprocessor.py": "kind_preprocessor.py",
        "src/$module/reader.py": "kind_reader.py",
        _INIT: "kind.py",
        _TEST: "kind_test.py",
        "README.md": "kind.md",
    },
    check="--data-kind $name",
    train="mlp --kind $name",
)


def _family(kind: str) -> _Package:
    network, hooks = f"{_NETWORKS.get(kind, kind)}.py", f"{kind}_hooks.py"
    if not (_TEMPLATES / f"{network}.txt").is_file():
        raise MltkError(f"There is no network to start from for the kind '{kind}'.")
    hooks = hooks if (_TEMPLATES / f"{hooks}.txt").is_file() else "hooks.py"
    files = {
        "src/$module/model.py": network,
        _INIT: hooks,
        _TEST: "test.py",
        "README.md": "README.md",
    }
    return _Package("family", registry.FAMILIES, "$module", files, check="$name", train="$name")


@click.command("new")
@click.argument("name")
@click.option(
    "--kind",
    type=click.Choice(list(KINDS)),
    help="The kind of data that the family takes.  [default: table]",
)
@click.option("--head", is_flag=True, help="Write a head, which is a task, and not a family.")
@click.option("--data-kind", is_flag=True, help="Write a kind of data, and not a family.")
def command(name: str, kind: str | None, head: bool, data_kind: bool) -> None:
    """Write a plugin package with a working family, head or kind."""
    if head + data_kind + bool(kind) > 1:
        raise click.UsageError("Give one of --head, --data-kind and --kind, which is for a family.")
    kind = KINDS[kind].gives or kind if kind else "table"
    package = _HEAD if head else _KIND if data_kind else _family(kind)
    if not re.fullmatch(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*", name) or len(name) > 40:
        raise MltkError(
            f"A {package.role}'s name is lower-case letters, digits and hyphens, such as my-net; "
            f"not {name!r}."
        )
    if name == "onnx" or name in registry.entries(package.group):
        raise MltkError(f"The name '{name}' is taken by an installed package. Choose another.")
    if (folder := Path(f"mltk-{name}")).exists():
        raise MltkError(f"{folder} already exists. Remove it, or choose another name.")
    values = {
        "name": name,
        "identifier": name.replace("-", "_"),
        "kind": kind,
        "Kind": kind.title(),
    }
    values |= {"module": f"mltk_{values['identifier']}", "api": str(API_VERSION)}

    def fill(text: str) -> str:
        return string.Template(text).substitute(values)

    values |= {"role": package.role, "group": package.group, "entry": fill(package.entry)}
    with tempfile.TemporaryDirectory(prefix=".mltk-", dir=".") as draft:  # Whole or not at all.
        for place, template in (package.files | {"pyproject.toml": "pyproject.toml"}).items():
            (path := draft / folder / fill(place)).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(fill((_TEMPLATES / f"{template}.txt").read_text("utf-8")), "utf-8")
        (draft / folder).rename(folder)
    click.echo(f"Wrote {folder}/. Begin with {folder / fill(next(iter(package.files)))}. Next:")
    click.echo(f"  pip install -e ./{folder}")
    click.echo(fill(f"  mltk check {package.check}\n  mltk train {package.train} --onnx"))
