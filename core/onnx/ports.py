"""The words in which graphs' inputs and outputs are described, without importing onnx."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Feeds = dict[str, Array]  # Arrays by name, as onnxruntime takes them.

# Begins every inner name of an exported file, so that none can equal a column's.
PREFIX = "mltk/"
MASK = f"{PREFIX}present"  # In tagging, the preprocessing's mask of what is not padding,
SEQUENCE = f"{PREFIX}sequence"  # and among answers that are scored, the sequence of each,
WEIGHT = f"{PREFIX}weight"  # its weight,
UNIT = f"{PREFIX}unit"  # its group or set of twins,
PERIOD = f"{PREFIX}period"  # and its stretch of time.
REFUSAL = "<<{}>>"  # In the name of a node that fails on purpose: why.


@dataclass(frozen=True)
class Port:
    """An input or an output. `type` is a numpy type's name or "string"; a named size is free."""

    name: str
    type: str
    shape: tuple[int | str, ...]


def concatenate(blocks: Sequence[Feeds]) -> Feeds:
    return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}


@dataclass(frozen=True)
class Output:
    """How an output of the file becomes columns of `predict`, and a field of the server's JSON.

    Attributes:
        help: A few words for `mltk inspect`.
        choices: The values that it can have, if they are few.
        labels: For a vector, the name of each entry. Its column is `prefix` and then that name.
        keyed: Whether JSON has such a vector as an object with those keys, or else as a list.
        target: Of several targets, the one that it is about. Its name ends in `_` and that.
        separator: If it is several labels in one text, what joins them.
        thresholds: For probabilities, the one from which a label is predicted, where there is one.
        abstain: For probabilities, the one that the likeliest must reach to be predicted.
    """

    name: str
    help: str = ""
    choices: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    prefix: str = ""
    keyed: bool = True
    target: str = ""
    separator: str = ""
    thresholds: dict[str, float] = field(default_factory=dict, hash=False)
    abstain: float | None = None

    def columns(self, values: Array) -> Feeds:
        if not self.labels:
            return {self.name: values}
        return {self.prefix + name: v for name, v in zip(self.labels, values.T, strict=True)}


def tensor_difference(answers: Feeds, expected: Feeds) -> float:
    """Return the greatest gap between tensors; for floats, relative to a size above one."""
    gaps = [
        (answers[name] != values).any()
        if values.dtype == object
        else np.abs(answers[name].astype(float) - values).max(initial=0)
        / (np.abs(values).max(initial=1) if values.dtype.kind == "f" else 1)
        for name, values in expected.items()
    ]
    return float(np.max(gaps, initial=0))
