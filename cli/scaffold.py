"""Fills in the templates of a new plugin package."""

import re
import string
import tempfile
from importlib import resources
from pathlib import Path

from mltk.core import registry
from mltk.core.contract.hookspecs import API_VERSION
from mltk.core.errors import MltkError

_TEMPLATES = {"text": "sequence", "series": "sequence"}
_HOOKS = {"forecast": "forecast_hooks.py"}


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
