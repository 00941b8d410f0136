"""A loaded family: its hooks, and the listeners beside them."""

from __future__ import annotations

import contextlib
import copy
import functools
from dataclasses import replace
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import pluggy

from mltk.core import registry
from mltk.core.contract import hookspecs
from mltk.core.contract.from_code import entry_of
from mltk.core.contract.kind import KINDS, Kind
from mltk.core.contract.types import Description, Event
from mltk.core.errors import MltkError, error_summary, notice, suggestion
from mltk.core.options import NoOptions, Option, options_of
from mltk.core.settings import ReadOptions, TaskOptions, Training

if TYPE_CHECKING:
    from mltk.core.contract.head import Head

HOOKS = ("describe", "build", "train", "loss", "export", "event")
# These say which files a command works on. A family's option wins over any other of mltk's flags.
_RESERVED = {"plugin", "onnx", "json", "help"}
_FOR_TRAIN = {"family", "data", "valid", "test", "out", "config", "resume", "overwrite"}
_FOR_EXPORT = {"run", "output"}


class Family:
    """One family, checked against the contract."""

    def __init__(self, entry: registry.Entry) -> None:
        self.entry = entry
        self.name = entry.name
        self.module = entry.load()
        manager = _manager(entry, self.module)
        self.own_hooks = [hook for hook in HOOKS if _hook(manager, hook).get_hookimpls()]
        self._manager = manager
        try:
            described = self.call("describe") if "describe" in self.own_hooks else Description()
            self.description = self._checked(described)
            self.own_options = _unreserved(self.description.options, _FOR_TRAIN)
            self.export_options = _unreserved(self.description.export_options, _FOR_EXPORT)
        except Exception as error:
            raise MltkError(f"{entry} cannot describe itself. {error_summary(error)}") from error
        only_backbones = set(self.description.kinds) <= set(self.description.backbones)
        if "build" not in self.own_hooks and not only_backbones:
            raise MltkError(f"{entry} has no mltk_build hook. Add one.")

    def call(self, hook: str, /, **arguments: Any) -> Any:
        """Call one of `own_hooks`. What stands for any other is its caller's to know."""
        return _hook(self._manager, hook)(**arguments)

    def for_kind(self, kind: Kind) -> Family:
        """Return the family as it is for a kind, whose recipe may take the place of its hooks."""
        recipe, backbone = kind.recipe, self.description.backbones.get(kind.gives or kind.name)
        if recipe is None or backbone is None:
            return self
        hooks = SimpleNamespace(
            mltk_build=hookspecs.hookimpl(
                lambda options, shape, head: kind.resolve(recipe.network)(
                    shape, head, *backbone.build(options, shape)
                )
            ),
            mltk_train=hookspecs.hookimpl(lambda job: kind.resolve(recipe.fit)(job)),
        )
        own_hooks = ["build", "train"]
        if export := recipe.export:
            own_hooks.append("export")
            hooks.mltk_export = hookspecs.hookimpl(
                lambda model, example: kind.resolve(export)(model, example)
            )

        def training(options: Any, shape: Any, examples: int) -> Training:
            return backbone.training(options, kind.resolve(recipe.training)(shape, examples))

        family = copy.copy(self)
        family.heads, family._audience = self.heads, self._audience
        family._manager, family.own_hooks = _manager(self.entry, hooks), own_hooks
        family.export_options = []
        family.description = replace(
            self.description,
            training=training,
            unused=backbone.unused,
            export_options=NoOptions,
            any_head=True,
            semi_supervised=False,
        )
        return family

    @functools.cached_property
    def kinds(self) -> tuple[str, ...]:
        """Those that it lists, and then any installed kind that gives the tensors of one."""
        listed = self.description.kinds
        alike = (name for name, kind in KINDS.items() if kind.gives in listed)
        return tuple(dict.fromkeys((*listed, *alike)))

    @property
    def uses_head_loss(self) -> bool:
        """Whether it learns through `head.loss` alone, by its word or as the shared loop does."""
        own_way = "loss" in self.own_hooks or self.description.training is None
        return bool(self.description.any_head or not own_way)

    @functools.cached_property
    def heads(self) -> dict[str, type[Head]]:
        from mltk.core.contract.tasks import family_heads  # Heads import numpy.

        try:
            return family_heads(self.description, self.uses_head_loss)
        except MltkError as error:
            raise MltkError(f"{self.entry} cannot describe itself. {error}") from error

    def heads_for(self, kind: Kind) -> dict[str, type[Head]]:
        from mltk.core.contract.tasks import takes

        return {task: head for task, head in self.heads.items() if takes(kind, head)}

    def tasks(self, kind: Kind) -> list[str]:
        """Return the tasks that it lists, and not those that it supports without listing them."""
        return [task for task in self.description.tasks if task in self.heads_for(kind)]

    def own_head(self, options: Any) -> Head | None:
        return self.description.head(options) if self.description.head else None

    def named_head(self, kind: Kind, named: str | None) -> type[Head] | None:
        """Return the head, if it is known before the data is read."""
        heads = self.heads_for(kind)
        if named is None:
            only, *others = heads.values()
            return None if others or (only.level == "example" and only.target_type) else only
        heads = {h.stands_for: h for h in heads.values() if h.stands_for} | heads
        if named.lower() not in heads:
            on = f" on {kind.name}" if len(self.kinds) > 1 else ""
            raise MltkError(
                f"The family '{self.name}' takes --task {' or '.join(heads)}{on}, not {named!r}."
            )
        return heads[named.lower()]

    @property
    def can_refit(self) -> bool:
        declared = self.description.refit
        return "train" not in self.own_hooks if declared is None else declared

    def announce(self, event: Event) -> None:
        """Tell the family and the listeners. One that fails is reported and not told again."""
        for entry, manager in list(self._audience.items()):
            try:
                manager.hook.mltk_event(event=event)
            except Exception as error:
                cause = error_summary(error)
                notice(f"{entry} failed on the event '{event.name}' ({cause}); going on.")
                del self._audience[entry]

    @functools.cached_property
    def _audience(self) -> dict[registry.Entry, pluggy.PluginManager]:
        audience = {self.entry: self._manager}
        for entry in registry.entries(registry.LISTENERS).values():
            try:
                audience[entry] = load_listener(entry)
            except MltkError as error:
                notice(f"{error} Going on without it.")
        return audience

    @staticmethod
    def _checked(description: object) -> Description:
        if not isinstance(description, Description):
            raise MltkError("mltk_describe must return a Description.")
        for names in (description.kinds, description.tasks):
            if isinstance(names, str) or not names:
                raise MltkError('kinds and tasks are tuples of names, such as ("table",).')
        if not (
            isinstance(description.training, Training | None) or callable(description.training)
        ):
            raise MltkError("`training` must be a Training, a function that returns one, or None.")
        functions = ("data", "example", "head", "pretrained", "smaller", "larger", "unused")
        for name in (*functions, "delegate", "migrate"):
            if not (getattr(description, name) is None or callable(getattr(description, name))):
                raise MltkError(f"`{name}` must be a function.")
        for kind in description.kinds:
            if kind not in KINDS:
                raise MltkError(f"There is no kind '{kind}'. {suggestion(kind, KINDS)}")
        installed = registry.entries(registry.HEADS)
        if unknown := [t for t in description.tasks if t not in installed and not description.head]:
            raise MltkError(f"There is no task '{unknown[0]}'. {suggestion(unknown[0], installed)}")
        return description

    @functools.cached_property
    def options(self) -> dict[str, list[Option]]:
        """All that `train` takes, under the headings of `--help`. The first of a name wins."""
        kinds = [*(KINDS if self.description.delegate else ()), *self.kinds]
        sections: dict[str, list[type]] = {
            "Data": [TaskOptions, *(KINDS[kind].options for kind in kinds)],
            "Training": [Training],
            "Reading files": [ReadOptions],
        }
        sections["Data"] += [head.options for head in self.heads.values()]
        options, taken = {"Network": self.own_options}, {option.name for option in self.own_options}
        if not any(head.level == "position" for head in self.heads.values()):
            taken.add("each")
        for title, groups in sections.items():
            listed = [option for group in groups for option in options_of(group)]
            options[title] = [*{o.name: o for o in listed if o.name not in taken}.values()]
            taken.update(option.name for option in listed)
        return options


def _unreserved(group: type, reserved: set[str]) -> list[Option]:
    own = options_of(group)
    if clashes := [option.flag for option in own if option.name in reserved | _RESERVED]:
        raise MltkError(f"{clashes[0]} is one of mltk's own options. Rename the field.")
    return own


def load_family(name: str | registry.Builder, file: Any = None) -> Family:
    if not isinstance(name, str) or callable(file):
        return Family(entry_of(file if isinstance(name, str) else name))
    return Family(registry.find_family(name, file))


def load_listener(entry: registry.Entry) -> pluggy.PluginManager:
    manager = _manager(entry, entry.load())
    if not manager.hook.mltk_event.get_hookimpls():
        raise MltkError(f"{entry} is a listener with no mltk_event hook.")
    return manager


def _hook(manager: pluggy.PluginManager, hook: str) -> pluggy.HookCaller:
    caller: pluggy.HookCaller = getattr(manager.hook, f"mltk_{hook}")
    return caller


def _manager(entry: registry.Entry, module: Any) -> pluggy.PluginManager:
    """Return a fresh manager that holds one plugin, after the checks that pluggy leaves out."""
    version = getattr(module, "MLTK_API", hookspecs.API_VERSION)
    if version not in range(1, hookspecs.API_VERSION + 1):
        raise MltkError(
            f"{entry} was written for plugin API {version!r}, and this mltk offers "
            f"{hookspecs.API_VERSION}. Upgrade mltk, or install an older release of the plugin."
        )
    manager = pluggy.PluginManager("mltk")
    manager.add_hookspecs(hookspecs)
    known = [f"mltk_{hook}" for hook in HOOKS]
    for name in dir(module):
        marked = manager.parse_hookimpl_opts(module, name)
        if marked is None and not (name.startswith("mltk_") and callable(getattr(module, name))):
            continue
        hook_name = (marked and marked.get("specname")) or name
        if hook_name not in known and not (marked and marked.get("optionalhook")):
            raise MltkError(f"{entry} has an unknown hook '{name}'. {suggestion(name, known)}")
        if marked is None:
            raise MltkError(f"{entry} has {name} without @hookimpl above it. Add the decorator.")
    try:
        manager.register(module, entry.name)
    except pluggy.PluginValidationError as error:
        raise MltkError(f"{entry} does not fit a hook: {' '.join(str(error).split())}") from error
    for hook in HOOKS:
        for implementation in _hook(manager, hook).get_hookimpls():
            if names := implementation.kwargnames:  # pluggy would never pass these.
                raise MltkError(f"{entry} gives mltk_{hook}'s `{names[0]}` a default. Remove it.")
    return manager


def who_takes(name: str) -> str | None:
    """Return a sentence that names the families that have an option, if some do."""
    takers = []
    for other in registry.entries(registry.FAMILIES):
        with contextlib.suppress(MltkError):  # A broken plugin has no say here.
            groups = load_family(other).options.values()
            takers += [other] * any(option.name == name for group in groups for option in group)
    return f"It is for {', '.join(takers)}." if takers else None
