"""The words in which graphs' inputs and outputs are described, without importing onnx."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mltk.core.errors import MltkError, quoted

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

    def admits(self, shape: Sequence[int], empty_axes: Sequence[str] = ()) -> bool:
        """Say whether a tensor may have this shape. Only the `empty_axes` may have size 0."""
        return len(shape) == len(self.shape) and all(
            size == axis if isinstance(axis, int) else size > 0 or axis in empty_axes
            for size, axis in zip(shape, self.shape, strict=True)
        )

    def convert(self, values: Array | list[Any]) -> Array:
        """Return an array, or a flat list from JSON, in this type. Nothing may be lost."""
        name, strings = f"The input {quoted(self.name)}", self.type == "string"
        allowed = {str, type(None)} if strings else {int, float, bool, type(None)}
        if isinstance(values, list) and not allowed.issuperset(map(type, values)):
            raise MltkError(
                f"{name} takes {'strings' if strings else 'numbers'}, or null if missing."
            )
        if strings:
            return np.array([text or "" for text in values], object)
        try:
            given = np.array(values, float) if isinstance(values, list) else values
        except OverflowError:
            raise MltkError(f"{name} has a number that is too large.") from None
        with np.errstate(all="ignore"):
            converted = given.astype(self.type)
        if (np.isinf(converted) if converted.dtype.kind == "f" else converted != given).any():
            raise MltkError(f"{name} has a number that is not a finite {self.type}.")
        return converted


def concatenate(blocks: Sequence[Feeds]) -> Feeds:
    return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}


def renamed(inputs: Feeds, taken: Collection[str]) -> Feeds:
    """Return columns of the input, each with `input_` before a name that an answer has taken."""
    columns: Feeds = {}
    for name, values in inputs.items():
        while name in taken or name in columns:
            name = f"input_{name}"
        columns[name] = values
    return columns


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
        listed: Whether it is `[batch, k, ...]`, for a list of hits such as boxes. `predict` then
            gives a row for each hit whose `prediction` is not "".
        ranked: Whether such a row also has its hit's `rank`, from 1.
        column: The name of its column, if not its own.
        per_pixel: Whether it has the height and the width of the input. It then has no column.
        palette: For a mask, each class's number and its colour, as in (1, "#00ff00").
        unit: What its numbers are in, such as "kg" or "$".
        hidden: Whether it is only for scoring, and is in no column and no JSON.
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
    listed: bool = False
    column: str = ""
    per_pixel: bool = False
    palette: tuple[tuple[int, str], ...] = ()
    hidden: bool = False
    ranked: bool = False
    unit: str = ""

    @property
    def is_scalar(self) -> bool:
        """Whether it is one value for each answer."""
        return not (self.labels or self.listed or self.per_pixel or self.hidden)

    def columns(self, values: Array) -> Feeds:
        if self.per_pixel or self.hidden:
            return {}
        if not self.labels:
            return {self.column or self.name: values}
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
