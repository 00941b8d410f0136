"""The numbers that compare two sides. Some are mutual, and the others are of each side."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mltk.plugins import Array, Value, op, where
from mltk.plugins.kinds.pair import overlap
from mltk.plugins.kinds.pair.columns import Pair
from mltk.plugins.kinds.table.spellings import nan_if_marked

Title = tuple[str, str]  # What is compared, and the measure.
WHOLE = "the whole records"


@dataclass
class Measures:
    mutual: list[Value] = field(default_factory=list)
    mutual_titles: list[Title] = field(default_factory=list)
    sides: tuple[list[Value], list[Value]] = field(default_factory=lambda: ([], []))
    side_titles: list[Title] = field(default_factory=list)

    def matrices(self) -> list[Value]:
        """Return the mutual measures, the left side's and the right side's."""
        return [op("Concat", *own, axis=1) for own in (self.mutual, *self.sides)]

    def titles(self, symmetric: bool) -> list[Title]:
        sides = ("the less", "the greater") if symmetric else ("left", "right")
        return self.mutual_titles + [(w, f"{t}, {s}") for s in sides for w, t in self.side_titles]

    def add_sides(self, left: Value, right: Value, titles: Sequence[Title]) -> None:
        for own, values in zip(self.sides, (left, right), strict=True):
            own.append(values.reshape(-1, len(titles)))
        self.side_titles += titles


def measure(pairs: Sequence[Pair], inputs: Mapping[str, Value], frequencies: Array) -> Measures:
    measures = Measures()
    if texts := [pair for pair in pairs if not pair.fields]:
        sides = [[inputs[pair.names[side]] for pair in texts] for side in (0, 1)]
        names = [pair.title for pair in texts] + ([WHOLE] if len(texts) > 1 else [])
        _add_texts(measures, overlap.measure(sides, frequencies), names)
    for pair in (pair for pair in pairs if pair.fields):
        _add_quantities(measures, pair, [inputs[name] for name in pair.names])
    return measures


def _add_texts(measures: Measures, found: overlap.Overlap, names: Sequence[str]) -> None:
    def titles(measure: str, units: Sequence[str] = overlap.UNITS) -> list[Title]:
        return [(name, measure.format(unit)) for name in names for unit in units]

    (left, right), shared = found.totals, found.shared
    cosine = shared / (left * right).op("Sqrt").op("Max", 1e-6)
    for values, title in ((cosine, "cosine of {}"), (_log1p(shared), "{} in common")):
        measures.mutual.append(values.op("Flatten"))
        measures.mutual_titles += titles(title)
    shares = (shared / own.op("Max", 1e-6) for own in found.totals)
    measures.add_sides(next(shares), next(shares), titles("share of {} in common"))
    measures.add_sides(_log1p(left - shared), _log1p(right - shared), titles("other {}"))
    measures.add_sides(
        found.codes[0], found.codes[1], titles("code found {}", ("in part", "whole"))
    )


def _add_quantities(measures: Measures, pair: Pair, raw: list[Value]) -> None:
    """Numbers and dates: how far each is above the other, which is 0 if either is missing."""
    for place, own in enumerate(pair.numbers):
        raw[place] = nan_if_marked(raw[place], own.markers, own.dtype)
    left, right = (values.cast("float64").unsqueeze(1) for values in raw)
    sides = []
    for value, other in ((left, right), (right, left)):
        excess = where(value > other, value - other, np.float64(0))
        size = value.op("Abs") + other.op("Abs")
        level = value if pair.numbers else value - np.float64(pair.dates[0].spread.centre)
        parts = [excess, where(value > other, excess / size, np.float64(0)), level]
        joined = op("Concat", *parts, axis=1).cast("float32")
        known = where(joined.op("IsNaN"), 0.0, joined)
        squashed = known.op("Sign") * _log1p(known.op("Abs").op("Min", 1e30))
        sides.append(op("Concat", squashed, value.op("IsNaN").cast("float32"), axis=1))
    titles = ("excess", "relative excess", "value", "is missing")
    measures.add_sides(sides[0], sides[1], [(pair.title, title) for title in titles])
    measures.mutual.append(left.equals(right).cast("float32"))
    measures.mutual_titles.append((pair.title, "are equal"))


def _log1p(values: Value) -> Value:
    return (values + 1.0).op("Log")


def records(pairs: Sequence[Pair], inputs: Mapping[str, Value], separator: str) -> list[Value]:
    """Return each side's texts as one, and the two together in their order and sorted."""
    sides = []
    for side in (0, 1):
        record, *others = (inputs[pair.names[side]] for pair in pairs if not pair.fields)
        for text in others:
            record = _joined(record, " ", text)
        sides.append(record)
    left, right = sides
    ranks = left.graph.ops("Unique", 3, op("Concat", left, right, axis=0))[2].reshape(2, -1)
    swap = ranks[0] > ranks[1]
    alphabetical = _joined(where(swap, right, left), separator, where(swap, left, right))
    return [left, right, _joined(left, separator, right), alphabetical]


def _joined(first: Value, between: str, second: Value) -> Value:
    return first.op("StringConcat", np.array(between, object)).op("StringConcat", second)


# How the encoder's vectors are read. These work on tensors and on a graph's values alike.


def apart(vectors: Sequence[Any], symmetric: bool) -> list[Any]:
    left, right, *_ = vectors
    product, difference = left * right, left - right
    blocks = [product.sum(1).unsqueeze(1), product, difference * difference]
    return blocks if symmetric else [*blocks, left, right]


def together(vectors: Sequence[Any]) -> list[Any]:
    return [vectors[2]]
