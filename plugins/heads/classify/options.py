"""The options of heads that predict classes."""

import math
import re
from dataclasses import dataclass

import numpy as np

from mltk.plugins import Array, MltkError, option, quoted, suggestion


@dataclass(frozen=True)
class ClassOptions:
    class_weights: str | None = option(
        None, "How much each class counts in the loss: balanced, or a list such as yes=5,no=1."
    )
    no_calibrate: bool = option(False, "Leave the probabilities as the network gives them.")


THRESHOLD_HELP = (
    "Predict the positive class, or give a box, from this probability on, or from the one that "
    "meets a goal: f1, precision=0.9, recall=0.8, or cost=1:5 for a false alarm against a miss. It "
    "needs two classes, or boxes."
)


@dataclass(frozen=True)
class DecisionOptions:
    threshold: float | str | None = option(None, THRESHOLD_HELP)
    positive: str | None = option(
        None, "The positive one of two classes. By default yes, true or 1, or else the rarer."
    )
    abstain: float | str | None = option(
        None,
        'Predict "" where the likeliest class has a probability under this; or answer as many as '
        "a goal allows, as in accuracy=0.95.",
    )


def position_of(name: str, classes: tuple[str, ...]) -> int:
    from mltk.plugins import Matcher

    position = Matcher(classes).find(str(name).strip())
    if position < 0:
        raise MltkError(f"There is no class {quoted(str(name))}. {suggestion(str(name), classes)}")
    return position


def parse_class_weights(
    given: str | None, classes: tuple[str, ...], counts: Array
) -> tuple[float, ...] | None:
    if given is None:
        return None
    if given.lower() == "balanced":
        return tuple((counts.sum() / len(classes) / np.maximum(counts, 1)).tolist())
    pair = r"(.+?)=\s*([0-9]*\.?[0-9]+)\s*(?:,|$)"  # A class's name may hold = or a comma.
    weights = [1.0] * len(classes)
    for name, weight in re.findall(pair, given):
        weights[position_of(name, classes)] = float(weight)
    if re.sub(pair, "", given).strip() or not all(0 < weight < math.inf for weight in weights):
        raise MltkError(
            f"--class-weights takes balanced or weights above 0, as in {classes[-1]}=5; "
            f"not {given!r}."
        )
    return tuple(weights)
