"""What a kind of data registers under `mltk.kinds`, and the table of those that are installed."""

import functools
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, make_dataclass, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Literal

from mltk.core import registry
from mltk.core.data.task import Level
from mltk.core.errors import MltkError, error_summary, suggestion
from mltk.core.options import NoOptions, options_of

Component = str | Callable[..., Any]


@dataclass(frozen=True)
class Components:
    """A kind's four classes. One that is given as `"module:name"` is imported on first use."""

    reader: Component
    preprocessor: Component
    adapter: Component = "mltk.core.contract.adapter:Adapter"
    inspector: Component = "mltk.core.contract.inspector:Inspector"


@dataclass(frozen=True)
class Recipe:
    """The part of a model that is the same for every family, given as `Components` are."""

    network: Component  # From the shape, the head, the backbone and its width to the network.
    training: Component  # From the shape and the number of examples to the default `Training`.
    fit: Component  # Takes the `Job`.
    export: Component | None = None  # From the network and an example to its `Graph`.


@dataclass(frozen=True, kw_only=True)
class Kind:
    """A kind of data. Every installed one is loaded for `--help`, so keep its module light.

    Attributes:
        name: That of its entry point.
        levels: Its classes for each level of answers. A head of another level cannot take it.
        summary: One line for `mltk plugins`.
        options: A frozen dataclass, each of whose fields becomes a flag of `mltk train`.
        batch_sizes: Those that `mltk bench` times.
        order: Kinds are asked to recognise data in this order, lowest first.
        suffixes: Those of files that it reads, such as "wav", which would otherwise be refused.
        packages: Libraries that it decodes with, which its package's extra of the same name
            installs. `mltk doctor` looks for them, and `export --docker` pins them.
        requires: An option that it cannot do without, and that therefore picks it.
        pretrained: Its classes for each level at which it can feed a published encoder.
        pretrained_family: The family to suggest for that.
        gives: Another kind, whose tensors and shape it gives. That kind's families take it too.
        optional_tensors: The tensors that each of some options adds, for a family that takes them.
        contains: Other kinds whose tensors may be among its own, for members of an ensemble.
        featurizer: Its `Featurizer`, with which it can be a further input of another kind.
        input_options: The flags that it then adds to that kind's.
        joins_inputs: Whether it takes other kinds as further inputs.
        recipe: How it makes a whole model around a family's `Backbone`.
        migrate: A function from the JSON that a run or a file stored of a model, whose "schema" is
            the preprocessor, to that JSON as it is written today. Every model passes through it.
    """

    name: str
    levels: Mapping[Level, Components] = field(default_factory=dict)
    summary: str = ""
    options: type = NoOptions
    batch_sizes: tuple[int, ...] = (1, 32, 128)
    order: int = 0
    suffixes: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()
    requires: str = ""
    pretrained: Mapping[Level, Components] = field(default_factory=dict)
    pretrained_family: str = ""
    gives: str = ""
    optional_tensors: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    contains: tuple[str, ...] = ()
    featurizer: Component | None = None
    input_options: type = NoOptions
    joins_inputs: bool = False
    recipe: Recipe | None = None
    migrate: Component | None = None

    def load(
        self,
        component: Literal["reader", "preprocessor", "adapter", "inspector"],
        level: Level | None,
        pretrained: bool = False,
    ) -> Any:
        """Import one of the classes for a level. Those of the first stand in for any other."""
        levels = self.pretrained if pretrained and self.pretrained else self.levels
        components = levels.get(level or "example", next(iter(levels.values())))
        return self.resolve(getattr(components, component))

    def resolve(self, component: Component) -> Any:
        """Import one of its classes or functions, if it is given by name."""
        try:
            return resolve_name(component) if isinstance(component, str) else component
        except Exception as error:
            raise MltkError(
                f"The kind '{self.name}' failed to import {component}: {error_summary(error)}"
            ) from error


def load_kind(name: str) -> Kind:
    """Return an installed kind, with the options of any kinds that can be its further inputs."""
    if not (kind := _registered(name)).joins_inputs:
        return kind
    groups = [other.input_options for other in _working() if other.featurizer]
    return replace(kind, options=_joined_options(*groups, kind.options))


def featurizers(options: Any = None) -> dict[str, Any]:
    """Return the `Featurizer` class of each installed kind that has one, in their order.

    One that fails to import is left out, unless one of its flags is among the `options`.
    """
    found = {}
    for kind in (kind for kind in _working() if kind.featurizer):
        try:
            found[kind.name] = kind.resolve(kind.featurizer or "")
        except MltkError:  # `mltk plugins` reports it.
            own = options_of(kind.input_options)
            if any(getattr(options, o.name, o.default) != o.default for o in own):
                raise
    return dict(sorted(found.items(), key=lambda item: item[1].order))


def flags_of(kind: Kind, given: Mapping[str, Any]) -> set[str]:
    """Return the names of a kind's options. A further input's count only with what it requires.

    That may be among the `given` options, or be a part of the folder that is the data.
    """
    names, data = {option.name for option in options_of(kind.options)}, given.get("data")
    if not kind.joins_inputs:
        return names
    is_folder = isinstance(data, str | os.PathLike) and Path(data).expanduser().is_dir()
    present = {*given, *(kind.load("reader", None).parts(data) if is_folder else ())}
    for other in _working():
        if other.featurizer and other.requires and other.requires not in present:
            names -= {option.name for option in options_of(other.input_options)}
    return names


def suffixes_read(in_table: bool = False) -> set[str]:
    """Return those of the files that an installed kind reads: in folders, or named in a table."""
    able = (kind for kind in _working() if (kind.featurizer if in_table else kind.levels))
    return {suffix for kind in able for suffix in kind.suffixes}


@functools.cache
def _joined_options(*groups: type) -> type:
    bases = tuple(group for group in dict.fromkeys(groups) if group is not NoOptions)
    return make_dataclass("Options", [], bases=bases, frozen=True)


def _working() -> list[Kind]:
    kinds = []
    for name in registry.entries(registry.KINDS):
        with suppress(MltkError):  # `mltk plugins` reports it.
            kinds.append(_registered(name))
    return sorted(kinds, key=lambda kind: kind.order)


def _registered(name: str) -> Kind:
    entries = registry.entries(registry.KINDS)
    if name not in entries:
        raise MltkError(
            f"There is no kind '{name}'. If a plugin brings it, install that. "
            + suggestion(name, entries)
        )
    return _checked(entries[name])


@functools.cache
def _checked(entry: registry.Entry) -> Kind:
    """Load a kind and check it once, since looking up a table goes through all the others."""
    name, kind, entries = entry.name, entry.load(), registry.entries(registry.KINDS)
    if not (isinstance(kind, Kind) and kind.name == name and (kind.levels or kind.featurizer)):
        raise MltkError(f'{entry} must be a Kind that has name="{name}" and `levels`.')
    if kind.gives and kind.gives not in entries:
        advice = suggestion(kind.gives, entries)
        raise MltkError(f"{entry} gives '{kind.gives}', which is no kind. {advice}")
    for group in (kind.options, kind.input_options):
        options_of(group)
    return kind


class _InstalledKinds(Mapping[str, Kind]):
    """Listing them leaves out any that fails to load, or that can only be a further input."""

    def __getitem__(self, name: str) -> Kind:
        return load_kind(name)

    def __contains__(self, name: object) -> bool:
        return name in registry.entries(registry.KINDS)

    def __iter__(self) -> Iterator[str]:
        return (kind.name for kind in _working() if kind.levels)

    def __len__(self) -> int:
        return sum(1 for _ in self)


KINDS = _InstalledKinds()
