"""Finds the kind of some data, and the family to which one such as `auto` hands it on."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from mltk.core.contract.family import Family, load_family
from mltk.core.contract.kind import KINDS, flags_of, suffixes_read
from mltk.core.contract.tasks import head_for, load_head
from mltk.core.errors import MltkError, notice, silenced, suggestion
from mltk.core.io.tables import path_of
from mltk.core.io.unsupported import check_folder
from mltk.core.options import as_flags, options_of, override
from mltk.core.runs.config import SOURCES, parse_options, read_config
from mltk.core.settings import ReadOptions, TaskOptions
from mltk.core.training.config import recognise


def delegate(
    family: Family, given: Mapping[str, Any], config: Path | None
) -> tuple[Family, dict[str, Any]] | None:
    """Return another family and all that it is to be given, or None if this one keeps the data."""
    if family.description.delegate is None:
        return None
    merged = (read_config(config) if config else {}) | {
        name: value for name, value in given.items() if value is not None
    }
    if merged.pop("family", family.name) != family.name:
        return None  # That is refused when the config is resolved.
    kinds = _possible_kinds(merged)
    kind, level = _recognise(family, kinds, merged)
    own, usual = family.description.kinds[0], family.description.options()
    named = {o.name: merged[o.name] for o in family.own_options if o.name in merged}
    options = override(usual, parse_options(family, named))
    data = merged.get("data")
    several = isinstance(data, Mapping) and "nodes" in data
    if (path := path_of(data, stem=True)) and path.is_dir():
        check_folder(path, suffixes_read())  # Before any kind is said to suit it.
        several = True
    tabular = not several and (own in kinds or (own in KINDS[kind].contains and data is not None))
    choose = family.description.delegate
    gives = KINDS[kind].gives or kind
    if gives == own or (choice := choose(options, gives, level, tabular)) is None:
        return None
    other, settings = load_family(choice[0]), dict(choice[1])
    chosen = " ".join([other.name, *as_flags(settings)])
    notice(f"Reading the data as the kind '{kind}', and training {chosen}; --kind picks another.")

    known = {option.name: option for group in other.options.values() for option in group}
    defaults = asdict(usual)
    for name in sorted(named.keys() - known.keys()):
        with silenced():
            by_default = choose(override(options, {name: defaults[name]}), gives, level, tabular)
        if by_default == choice:
            notice(f"Ignoring --{name.replace('_', '-')}, which is not for this data.")
        del merged[name]
    for name, value in merged.items():  # A flag that tables repeat may take one value here.
        if name in known and not known[name].many and isinstance(value, list | tuple):
            merged[name] = value[0] if len(value) == 1 else value
    shared = {name: value for name, value in defaults.items() if name in known}
    return other, shared | settings | merged | {"kind": kind}


def _possible_kinds(given: Mapping[str, Any]) -> list[str]:
    """Return the kinds that have all the given flags, and the given task."""
    if "kind" in given:
        if (named := str(given["kind"]).lower()) not in KINDS:
            raise MltkError(f"There is no kind {named!r}. {suggestion(named, KINDS)}")
        return [named]
    flags = {name: flags_of(kind, given) for name, kind in KINDS.items()}
    for name in (name for name, kind in KINDS.items() if kind.pretrained):
        flags[name] |= {"pretrained", "freeze"}  # There they are the family's flags.
    flagged = given.keys() & set().union(*flags.values())
    task = str(given.get("task", "")).lower()
    kinds = [n for n in flags if flagged <= flags[n] and (not task or head_for(KINDS[n], task))]
    if not kinds:
        listed = " ".join(f"--{name.replace('_', '-')}" for name in sorted(flagged))
        raise MltkError(f"No kind of data takes all of {listed}{' --task' * bool(task)}.")
    return kinds


def _recognise(family: Family, kinds: list[str], given: Mapping[str, Any]) -> tuple[str, str]:
    """Return the kind of the data, and the level of its answers."""
    groups = (TaskOptions, ReadOptions, *(KINDS[kind].options for kind in kinds))
    names = {o.name for group in groups for o in options_of(group)}.difference(SOURCES)
    flags = {name: value for name, value in given.items() if name in names}
    named = load_head(str(given["task"]).lower()).level if "task" in given else None
    if "data" in given and (found := recognise(kinds, given["data"], parse_options(family, flags))):
        return found[0], named or found[1]
    usual = next((name for name in family.description.kinds if name in kinds), kinds[0])
    return usual, named or "example"
