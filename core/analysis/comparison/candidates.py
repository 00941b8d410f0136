"""What `mltk compare` is to try: families, each with every combination of the varied options."""

import contextlib
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mltk.core import registry
from mltk.core.contract.family import Family, load_family
from mltk.core.contract.head import Supervised
from mltk.core.contract.kind import KINDS
from mltk.core.errors import MltkError, notice, silenced, suggestion
from mltk.core.io.tables import Data
from mltk.core.options import options_of
from mltk.core.runs.loading import Plugin
from mltk.core.settings import Training
from mltk.core.training.config import resolve_config
from mltk.core.training.prepare import prepare_held
from mltk.core.training.validation.plan import SplitPlan

MAX_CANDIDATES = 500


@dataclass
class Candidate:
    family: Family
    varied: dict[str, Any]
    given: dict[str, Any]  # All that its training is given.
    plan: SplitPlan  # The same for all, so that they have the same folds.
    folds: list[dict[str, float]] = field(default_factory=list)
    error: str | None = None


def candidates(
    data: Data,
    names: Sequence[str],
    vary: Mapping[str, Sequence[Any]],
    given: Mapping[str, Any],
    plugin: Plugin | None,
) -> list[Candidate]:
    added = (
        [load_family(plugin if callable(plugin) else Path(plugin).stem, plugin)] if plugin else []
    )
    others = [name for name in dict.fromkeys(names) if name not in [f.name for f in added]]
    families = added + (list(map(load_family, others)) if names else _installed())
    known = {name for family in families for name in _names(family)}
    idle = {option.name for option in options_of(Training)}  # For a family with no loop.
    if (name := min((vary.keys() | (given.keys() - idle)) - known, default=None)) is not None:
        raise MltkError(f"None of the families has the option '{name}'. {suggestion(name, known)}")
    shared, plan = _find_task(data, families, given)
    if not names:
        families = [f for f in families if shared["kind"] in f.kinds and shared["task"] in f.heads]
    if math.prod(map(len, vary.values())) * len(families) > MAX_CANDIDATES:
        raise MltkError(f"That makes over {MAX_CANDIDATES} candidates. Vary fewer options.")
    result = []
    for family in families:
        known = _names(family)
        own = {name: values for name, values in vary.items() if name in known}
        fixed = {name: value for name, value in (shared | dict(given)).items() if name in known}
        for values in itertools.product(*own.values()):
            varied = dict(zip(own, values, strict=True))
            result.append(Candidate(family, varied, fixed | varied, plan))
    return result


def _names(family: Family) -> set[str]:
    idle = "Training" if family.description.training is None else None
    return {o.name for title, group in family.options.items() if title != idle for o in group}


def option_names(kind: str) -> set[str]:
    return {option.name for option in options_of(KINDS[kind].options)}


def _is_supervised(family: Family) -> bool:
    heads = () if family.description.head else family.heads.values()
    return any(issubclass(head, Supervised) for head in heads)


def _installed() -> list[Family]:
    result = []
    for name in registry.entries(registry.FAMILIES):
        try:
            family = load_family(name)
            result += [] if family.description.delegate else [family]  # It is made of the others.
        except MltkError as error:
            notice(f"{error} Going on without it.")
    return result


def _find_task(
    data: Data, families: list[Family], given: Mapping[str, Any]
) -> tuple[dict[str, Any], SplitPlan]:
    """Return the kind, task and target, and the split, by the first kind that can read the data."""
    flagged = given.keys() & set().union(*map(option_names, KINDS))
    kinds = [kind for kind in KINDS if flagged <= option_names(kind)]
    kinds = [str(given["kind"]).lower()] if "kind" in given else kinds
    errors: list[MltkError] = []
    for kind in kinds:
        able = [f for f in families if kind in f.kinds and _is_supervised(f)]
        for family in sorted(able, key=lambda f: -len(f.heads))[:1]:
            values = {name: value for name, value in given.items() if name in _names(family)}
            try:
                with silenced() if errors else contextlib.nullcontext():
                    config = resolve_config(family, {**values, "data": data, "kind": kind}, None)
                    prepared = prepare_held(config, log_sizes=False)  # The folds split it anew.
            except MltkError as error:
                errors.append(error)
                continue
            if errors:
                notice(f"Reading the data as the kind '{kind}'; --kind picks another.")
            if (task := prepared.task).target is None:
                raise MltkError("Comparing needs a target to score against.")
            target = task.targets if task.parts else task.target
            return {"kind": kind, "task": task.task, "target": target}, prepared.plan
    if errors:
        raise errors[0]
    raise MltkError("None of the families takes that kind of data, with a target.")
