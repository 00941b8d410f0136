"""Fills in the templates of a new plugin package."""

import re
import string
import tempfile
from importlib import resources
from pathlib import Path

from mltk.core import hookspecs, registry
from mltk.core.errors import MltkError

_TEMPLATES = {"text": "sequence", "series": "sequence"}


def scaffold(name: str, kind: str) -> tuple[Path, Path]:
    """Write `mltk-NAME/`, whole or not at all. Returns it, and the Python package in it."""
    if not re.fullmatch(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*", name) or len(name) > 40:
        raise MltkError(
            "A family's name is lower-case letters, digits and hyphens, such as my-net; "
            f"not {name!r}."
        )
    folder, module = Path(f"mltk-{name}"), f"mltk_{name.replace('-', '_')}"
    if name == "onnx" or name in registry.entries(registry.FAMILIES):
        raise MltkError(f"The name '{name}' is taken by an installed package. Choose another.")
    if folder.exists():
        raise MltkError(f"{folder} already exists. Remove it, or choose another name.")
    package = Path("src", module)
    layout = {
        "pyproject.toml": Path("pyproject.toml"),
        "README.md": Path("README.md"),
        "hooks.py": package / "__init__.py",
        f"{_TEMPLATES.get(kind, kind)}.py": package / "model.py",
        "test.py": Path("tests", f"test_{module}.py"),
    }
    values = {
        "name": name,
        "module": module,
        "kind": kind,
        "Kind": kind.title(),
        "api": hookspecs.API_VERSION,
    }
    with tempfile.TemporaryDirectory(prefix=".mltk-", dir=".") as draft:
        for template, place in layout.items():
            text = (resources.files(__package__) / "templates" / f"{template}.txt").read_text(
                "utf-8"
            )
            (draft / folder / place).parent.mkdir(parents=True, exist_ok=True)
            (draft / folder / place).write_text(string.Template(text).substitute(values), "utf-8")
        (draft / folder).rename(folder)
    return folder, folder / package
