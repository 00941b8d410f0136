"""Finds plugins through entry points, and loads each alone so that none breaks another."""

import functools
import importlib.metadata
import importlib.util
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mltk.core.errors import MltkError, error_summary, suggestion

KINDS = "mltk.kinds"
ENCODERS = "mltk.encoders"
FAMILIES = "mltk.families"
HEADS = "mltk.heads"
ATTENTION = "mltk.attention"
READERS = "mltk.readers"
LISTENERS = "mltk.listeners"

Builder = Callable[..., Any]  # From `shape` and `head` to a network.


@dataclass(frozen=True)
class Entry:
    """A plugin that is known by name and not yet imported."""

    name: str
    package: str | None  # The distribution that brings it,
    file: Path | None  # or the single file that the user named.
    importer: Callable[[], Any]
    token: str | None = None  # Of a function that the user passed, within this process.

    @property
    def built_in(self) -> bool:
        return self.package == "mltk-onnx"

    def load(self) -> Any:
        try:
            return self.importer()
        except MltkError:
            raise
        except (Exception, SystemExit) as error:
            raise MltkError(f"{self} failed to import: {error_summary(error)}") from error

    def __str__(self) -> str:
        return f"The plugin '{self.name}' ({self.package or self.file or 'your code'})"


def entries(group: str) -> dict[str, Entry]:
    """Return the installed plugins of one group, by name."""
    return installed().get(group, {})


@functools.cache
def installed() -> dict[str, dict[str, Entry]]:
    """Return them for every group. A search reads all packages, so it is made once."""
    groups: dict[str, dict[str, list[importlib.metadata.EntryPoint]]] = {}
    found = importlib.metadata.entry_points()
    for group in (group for group in found.groups if group.startswith("mltk.")):
        for point in found.select(group=group):
            groups.setdefault(group, {}).setdefault(point.name, []).append(point)
    return {g: {n: _entry(n, points[n]) for n in sorted(points)} for g, points in groups.items()}


def _entry(name: str, points: list[importlib.metadata.EntryPoint]) -> Entry:
    packages = " and ".join(sorted(_name_of(point.dist) for point in points if point.dist))

    def importer() -> Any:
        if len(points) > 1:
            raise MltkError(f"The packages {packages} each bring a plugin '{name}'. Uninstall one.")
        return points[0].load()

    return Entry(name, packages, None, importer)


@functools.cache
def _name_of(package: importlib.metadata.Distribution) -> str:
    return package.name  # It parses the whole README each time.


def find_family(name: str, file: str | Path | None = None) -> Entry:
    """Return the installed family of this name or, if a file is given, the family in that file."""
    if file is not None:
        path = Path(file).expanduser().resolve()
        if not (path.is_file() and path.suffix == ".py"):
            raise MltkError(f"--plugin takes a Python file, and {file} is not one.")
        return Entry(name, None, path, lambda: _import_file(path, path.stat().st_mtime_ns))
    families = entries(FAMILIES)
    for spelling in (name, name.lower()):
        if spelling in families:
            return families[spelling]
    advice = suggestion(name, families)
    if name.endswith(".py"):
        advice = f"For a single file, pass --plugin {name}."
    elif name in entries(ATTENTION):
        advice = f"That is a kind of attention; pass --attention {name}."
    elif name in entries(HEADS):
        advice = f"That is a head; pass --task {name} to train, or --head {name} to check."
    elif Path(f"mltk-{name}").is_dir():
        advice = f"Install it first: pip install -e ./mltk-{name}"
    raise MltkError(f"There is no family '{name}'. {advice}")


@functools.cache
def _import_file(path: Path, modified: int) -> Any:
    """Run a file once for each time that it is saved."""
    spec = importlib.util.spec_from_file_location(f"_mltk_plugin_{abs(hash(path))}", path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = module  # Dataclasses look their module up there.
    if str(path.parent) not in sys.path:  # Last, so that its neighbours hide no package.
        sys.path.append(str(path.parent))
    spec.loader.exec_module(module)
    return module
