"""The options that `mltk tune` varies, and the values that it may give each."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import optuna

from mltk.core.contract.family import Family
from mltk.core.contract.types import Range
from mltk.core.errors import MltkError
from mltk.core.options import Option

Space = dict[str, Range | Sequence[Any]]

_FACTOR = 4  # With no space given, a number may be this many times more or less than its default.
_OF_THE_LOOP = {
    "learning_rate": Range(1e-4, 2e-2, log=True),
    "weight_decay": Range(1e-4, 1, log=True),
}


def search_space(family: Family, fixed: Collection[str]) -> Space:
    """Return the family's own space, or one made from its options, less the `fixed` options."""
    space: Space = dict(family.description.search or {})
    if not space:
        ranges = {option.name: _around_default(option) for option in family.options["Network"]}
        space = {name: values for name, values in ranges.items() if values is not None}
        space |= {} if family.description.training is None else _OF_THE_LOOP
    space = {name: values for name, values in space.items() if name not in fixed}
    if not space:
        raise MltkError(
            f"'{family.name}' has no option left to tune. An option that is given stays fixed."
        )
    return space


def _around_default(option: Option) -> Range | Sequence[Any] | None:
    default = option.default
    if default is None:
        return None
    if option.many:
        if option.item is not int or not default:
            return None
        scaled = (tuple(_bounded(option, math.ceil(n * f)) for n in default) for f in (0.5, 1, 2))
        return list(dict.fromkeys(scaled))
    if option.choices or option.item is bool:
        return option.choices or (False, True)
    if option.item is float and option.min == 0 and option.max is not None and option.max <= 1:
        return Range(0.0, min(option.max, max(0.5, 2.0 * default)))  # A share, such as dropout.
    if option.item not in (int, float) or default <= 0:
        return None
    low = max(1, default // _FACTOR) if option.item is int else default / _FACTOR
    low, high = (option.item(_bounded(option, value)) for value in (low, default * _FACTOR))
    return Range(low, high, log=True) if low < high else None


def _bounded(option: Option, value: float) -> Any:
    value = value if option.min is None else max(value, option.min)
    return value if option.max is None else min(value, option.max)


def suggest(trial: optuna.Trial, space: Space) -> dict[str, Any]:
    """Return a value for each option of the space."""
    values: dict[str, Any] = {}
    for name, choices in space.items():
        if not isinstance(choices, Range):  # By their text, since Optuna stores no tuples.
            by_text = {str(choice): choice for choice in choices}
            values[name] = by_text[str(trial.suggest_categorical(name, list(by_text)))]
        elif isinstance(choices.low, int) and isinstance(choices.high, int):
            values[name] = trial.suggest_int(name, choices.low, choices.high, log=choices.log)
        else:
            drawn = trial.suggest_float(name, choices.low, choices.high, log=choices.log)
            values[name] = min(max(float(f"{drawn:.3g}"), choices.low), choices.high)
    return values
