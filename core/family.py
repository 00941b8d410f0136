"""A loaded family: its hooks, with the defaults behind them and the listeners beside them."""

import functools
from typing import Any

import pluggy

from mltk.core import hookspecs, registry
from mltk.core.contract import Description, Event
from mltk.core.errors import MltkError, gist, notice, suggestion
from mltk.core.kinds import KINDS, Kind
from mltk.core.options import Option, options_of
from mltk.core.settings import Problem, Reading, Training

HOOKS = ("describe", "build", "train", "loss", "export", "event")
# What `mltk train` and `mltk check` take besides the options in dataclasses.
_RESERVED = {
    *("family", "data", "valid", "test", "out", "config", "resume", "overwrite", "plugin"),
    *("onnx", "json", "help"),
}
_FOR_EXPORT = {
    *("run", "output", "onnx", "threshold", "positive", "tensors", "plugin", "word_vectors"),
    *("precision", "max_loss", "data", "triton", "json", "help"),
}


class Family:
    """One family, checked against the contract."""

    def __init__(self, entry: registry.Entry) -> None:
        self.entry = entry
        self.name = entry.name
        self.module = entry.load()
        manager = _manager(entry, self.module)
        self.own_hooks = [hook for hook in HOOKS if _hook(manager, hook).get_hookimpls()]
        if "build" not in self.own_hooks:
            raise MltkError(f"{entry} has no mltk_build hook. Every family needs one.")
        self._manager = manager
        # A default never stands behind a family's own hook: it would run too if that gave None.
        defaults = registry.entries(registry.DEFAULTS)["defaults"]
        self._defaults = _manager(defaults, defaults.load())
        try:
            self.description = self._checked(self.call("describe"))
            self.options = self._options()
            self.export_options = _unreserved(self.description.export_options, _FOR_EXPORT)
        except Exception as error:
            cause = error if isinstance(error, MltkError) else gist(error)
            raise MltkError(f"{entry} cannot describe itself. {cause}") from error

    def call(self, hook: str, /, **arguments: Any) -> Any:
        manager = self._manager if hook in self.own_hooks else self._defaults
        return _hook(manager, hook)(**arguments)

    def tasks(self, kind: Kind) -> list[str]:
        return [task for task in self.description.tasks if task in kind.tasks]

    def task(self, kind: Kind, named: str | None) -> str | None:
        """The task, if it is known before the data is read."""
        tasks = self.tasks(kind)
        if named is None:
            return tasks[0] if len(tasks) == 1 and tasks[0] not in ("classify", "regress") else None
        if named.lower() not in tasks:
            on = f" on {kind.name}" if len(self.description.kinds) > 1 else ""
            raise MltkError(
                f"The family '{self.name}' takes --task {' or '.join(tasks)}{on}, not {named!r}."
            )
        return named.lower()

    def announce(self, event: Event) -> None:
        """Tell the family and the listeners. One that fails is reported and not told again."""
        for entry, manager in list(self._audience.items()):
            try:
                manager.hook.mltk_event(event=event)
            except Exception as error:
                notice(f"{entry} failed on the event '{event.name}' ({gist(error)}); going on.")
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
        for name in ("data", "example", "head", "smaller", "larger"):
            if not (getattr(description, name) is None or callable(getattr(description, name))):
                raise MltkError(f"`{name}` must be a function.")
        for kind in description.kinds:
            if kind not in KINDS:
                raise MltkError(f"There is no kind '{kind}'. {suggestion(kind, KINDS)}")
        known = {task: None for kind in description.kinds for task in KINDS[kind].tasks}
        for task in description.tasks - known.keys():
            raise MltkError(f"There is no task '{task}'. {suggestion(task, known)}")
        return description

    def _options(self) -> dict[str, list[Option]]:
        """All that `train` takes for this family, under the headings that `--help` shows."""
        kinds = {o.name: o for k in self.description.kinds for o in options_of(KINDS[k].options)}
        problem = [
            o for o in options_of(Problem) if o.name != "each" or "tag" in self.description.tasks
        ]
        shared = {
            "Data": [*problem, *kinds.values()],
            "Training": options_of(Training),
            "Reading files": options_of(Reading),
        }
        taken = _RESERVED | {option.name for group in shared.values() for option in group}
        return {"Network": _unreserved(self.description.options, taken), **shared}


def _unreserved(group: type, taken: set[str]) -> list[Option]:
    own = options_of(group)
    for option in own:
        if option.name in taken:
            raise MltkError(f"{option.flag} is one of mltk's own options. Rename the field.")
    return own


def load_family(name: str, file: Any = None) -> Family:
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
    """A fresh manager that holds one plugin, after the checks that pluggy leaves out."""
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
        meant = (marked and marked.get("specname")) or name
        if meant not in known and not (marked and marked.get("optionalhook")):
            raise MltkError(f"{entry} has an unknown hook '{name}'. {suggestion(name, known)}")
        if marked is None:
            raise MltkError(f"{entry} has {name} without @hookimpl above it. Add the decorator.")
    try:
        manager.register(module, entry.name)
    except pluggy.PluginValidationError as error:
        raise MltkError(f"{entry} does not fit a hook: {' '.join(str(error).split())}") from error
    for hook in HOOKS:
        for implementation in _hook(manager, hook).get_hookimpls():
            for name in implementation.kwargnames:  # pluggy would never pass these.
                raise MltkError(f"{entry} gives mltk_{hook}'s `{name}` a default. Remove it.")
    return manager
