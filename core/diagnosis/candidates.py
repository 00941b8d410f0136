"""What `mltk compare` is to try: families, each with every combination of the varied options."""

import contextlib
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from mltk.core import registry
from mltk.core.errors import MltkError, hushed, notice, suggestion
from mltk.core.family import Family, load_family
from mltk.core.kinds import KINDS
from mltk.core.options import options_of
from mltk.core.readers.tables import Data
from mltk.core.settings import Training
from mltk.core.training.prepare import prepare
from mltk.core.training.request import settle

MAX_CANDIDATES = 500
_SCORED = ("classify", "regress", "tag", "generate")


@dataclass
class Candidate:
    family: Family
    varied: dict[str, Any]
    given: dict[str, Any]  # All that its training is told.
    folds: list[dict[str, float]] = field(default_factory=list)
    error: str | None = None


def candidates(
    data: Data, names: Sequence[str], vary: Mapping[str, Sequence[Any]], given: Mapping[str, Any]
) -> list[Candidate]:
    families = [load_family(name) for name in dict.fromkeys(names)] or _installed()
    known = {name for family in families for name in _names(family)}
    idle = {option.name for option in options_of(Training)}  # For a family with no loop.
    for name in (vary.keys() | (given.keys() - idle)) - known:
        raise MltkError(f"None of the families has the option '{name}'. {suggestion(name, known)}")
    settled = _problem(data, families, given)
    if not names:
        families = [
            f
            for f in families
            if settled["kind"] in f.description.kinds and settled["task"] in f.description.tasks
        ]
    if math.prod(map(len, vary.values())) * len(families) > MAX_CANDIDATES:
        raise MltkError(f"That makes over {MAX_CANDIDATES} candidates. Vary fewer options.")
    found = []
    for family in families:
        known = _names(family)
        own = {name: values for name, values in vary.items() if name in known}
        fixed = {name: value for name, value in (settled | dict(given)).items() if name in known}
        for values in itertools.product(*own.values()):
            varied = dict(zip(own, values, strict=True))
            found.append(Candidate(family, varied, fixed | varied))
    return found


def _names(family: Family) -> set[str]:
    idle = "Training" if family.description.training is None else None
    return {o.name for title, group in family.options.items() if title != idle for o in group}


def _installed() -> list[Family]:
    found = []
    for name in registry.entries(registry.FAMILIES):
        try:
            found.append(load_family(name))
        except MltkError as error:
            notice(f"{error} Going on without it.")
    return found


def _problem(data: Data, families: list[Family], given: Mapping[str, Any]) -> dict[str, Any]:
    """The kind, the task and the target: those of the first kind as which the data can be read."""
    own = {
        name: {option.name for option in options_of(kind.options)} for name, kind in KINDS.items()
    }
    told = given.keys() & set().union(*own.values())
    order = sorted(KINDS, key=lambda name: (name != "table", name != "text"))
    kinds = (
        [str(given["kind"]).lower()] if "kind" in given else [k for k in order if told <= own[k]]
    )
    errors: list[MltkError] = []
    for kind in kinds:
        able = [
            f
            for f in families
            if kind in f.description.kinds and set(f.description.tasks) & set(_SCORED)
        ]
        for family in sorted(able, key=lambda f: -len(f.description.tasks))[:1]:
            values = {name: value for name, value in given.items() if name in _names(family)}
            try:
                with hushed() if errors else contextlib.nullcontext():
                    request = settle(family, {**values, "data": data, "kind": kind}, None)
                    problem = prepare(family, request.kind, request.sources, request.values).problem
            except MltkError as error:
                errors.append(error)
                continue
            if errors:
                notice(f"Reading the data as the kind '{kind}'; --kind picks another.")
            if problem.task not in _SCORED:
                raise MltkError("Comparing needs a target to score against.")
            return {"kind": kind, "task": problem.task, "target": problem.target}
    raise (
        errors[0]
        if errors
        else MltkError("None of the families takes that kind of data, with a target.")
    )
