"""Finds the columns that are two sides of one thing, and fits what is stored of each pair."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mltk.plugins import (
    ID_NAME,
    Array,
    MltkError,
    Privacy,
    Table,
    Task,
    evenly_spaced,
    fold_text,
    quoted,
    read_numbers,
    silenced,
)
from mltk.plugins.kinds.table.fields import DateField, NumberField, matrix_type
from mltk.plugins.kinds.table.inference import fit_field
from mltk.plugins.kinds.text.in_table.featurizer import TextFeaturizer, is_free_text
from mltk.plugins.kinds.text.published import PublishedEncoder

_SIDES = (
    *(("left", "right"), ("l", "r"), ("ltable", "rtable"), ("a", "b"), ("1", "2"), ("x", "y")),
    *(("first", "second"), ("one", "two"), ("source", "target")),
)
_NUMBERING = {"id", "qid", "index", "idx", "key", "row"}  # Such names only number the records.
_ROWS = 2000
_CORRELATION, _SURE = 0.15, 4  # Of the target with two texts' overlap; and in standard errors.


@dataclass(frozen=True)
class Pair:
    """Two columns. They are texts, unless each has a field."""

    left: str
    right: str
    numbers: tuple[NumberField, ...] = ()
    dates: tuple[DateField, ...] = ()

    @property
    def names(self) -> tuple[str, str]:
        return self.left, self.right

    @property
    def fields(self) -> Sequence[NumberField | DateField]:
        return self.numbers or self.dates

    @property
    def title(self) -> str:
        return f"{self.left} and {self.right}"


@dataclass(frozen=True)
class Comparison:
    """All that is stored. It is found with the first four fields, and fitting gives the rest."""

    pairs: tuple[Pair, ...] = ()
    numbering: tuple[str, ...] = ()  # Columns that only number the records.
    symmetric: bool = True  # Until it is fitted: whether the sides are named alike.
    phrases: tuple[str, ...] = ()  # The columns that could be read as text by themselves,
    alone: TextFeaturizer | None = None  # and their n-grams, if the sides are told apart.
    frequencies: bytes = b""  # As `overlap.py` has them.
    published: PublishedEncoder | None = None
    weights: bytes = b""  # The encoder's, in safetensors' format.

    @property
    def texts(self) -> list[str]:
        return [name for pair in self.pairs if not pair.fields for name in pair.names]


def find(
    table: Table, names: Sequence[str], rows: Array, options: Any, task: Task
) -> Comparison | None:
    """Return the pairs that were named or, if the target follows their likeness, that are found."""
    by_name = _named_alike(names)
    numbering = [pair for pair, stem in by_name.items() if set(stem) <= _NUMBERING and stem]
    if options.compare:
        named = [(table[left].name, table[right].name) for left, right in options.compare]
        every = [name for pair in named for name in pair]
        if odd := next((n for n in every if n not in names or every.count(n) > 1), None):
            raise MltkError(
                f"{quoted(odd)} is given to --compare, and has another use. Choose one."
            )
    elif not options.free_text:
        return None
    elif not (named := [pair for pair in by_name if pair not in numbering]):
        others = [name for name in names if not ID_NAME.search(name)]
        named = [(others[0], others[1])] if len(others) == 2 else []
    with silenced():
        pairs = [_fit(table, pair, rows, task) for pair in named]
    alike = all(pair in by_name or pair[::-1] in by_name for pair in named)
    if not (options.compare or any(_target_follows(table, p, rows, task, alike) for p in pairs)):
        return None
    unused = (name for pair in numbering if pair not in named for name in pair)
    texts = (name for pair in pairs if not pair.fields for name in pair.names)
    phrases = tuple(name for name in texts if is_free_text(table[name]))
    return Comparison(tuple(pairs), tuple(unused), alike, phrases)


def _words(name: str) -> tuple[str, ...]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return tuple(re.findall(r"[^\W\d_]+|\d+", fold_text(spaced)))


def _named_alike(names: Sequence[str]) -> dict[tuple[str, str], tuple[str, ...]]:
    """Return pairs such as `left_name` and `right_name`, each with the rest of its words."""
    by_words = {_words(name): name for name in names}
    found: list[dict[tuple[str, str], tuple[str, ...]]] = []
    for left, right in _SIDES:
        pairs: dict[tuple[str, str], tuple[str, ...]] = {}
        for words, name in by_words.items():
            for at in (at for at in sorted({0, len(words) - 1}) if words[at : at + 1] == (left,)):
                other, *third = ((*words[:at], own, *words[at + 1 :]) for own in (right, "3", "c"))
                taken = any(name in pair for pair in pairs)
                if other in by_words and not (taken or any(map(by_words.get, third))):
                    pairs[name, by_words[other]] = words[:at] + words[at + 1 :]
        found.append(pairs)
    return max(found, key=len)


def _fit(table: Table, names: tuple[str, str], rows: Array, task: Task) -> Pair:
    privacy = Privacy.of(table, rows, task)
    fields = [fit_field(table[name], rows, privacy, None, True, False) for name in names]
    numbers = tuple(field for field in fields if isinstance(field, NumberField))
    dates = tuple(field for field in fields if isinstance(field, DateField))
    # Numbers that name something, as a barcode does, are the same or they are not.
    if len(numbers) == 2 and not ID_NAME.search(names[0]):
        dtype = matrix_type(numbers)  # Or 19.99 in float32 would differ from itself in float64.
        return Pair(*names, numbers=tuple(replace(field, dtype=dtype) for field in numbers))
    return Pair(*names, dates=dates if len(dates) == 2 else ())


def _target_follows(table: Table, pair: Pair, rows: Array, task: Task, alike: bool) -> bool:
    """Tell whether the target goes with how much two columns of text have in common."""
    columns = [table[name] for name in pair.names]
    if pair.fields or any(len(column.distinct[0]) <= 20 for column in columns):
        return False
    if not (alike or all(map(is_free_text, columns))):
        return False
    some = rows[evenly_spaced(len(rows), _ROWS)]
    sides = [column.take(some).texts() for column in columns]
    # Overlap goes with the texts' lengths, and the target may follow just those.
    sizes = np.log1p([[len(text) for text in side] for side in sides]).T
    sizes = np.column_stack([sizes, sizes**2, sizes.prod(1), np.ones(len(some))])
    overlaps = np.array(list(map(overlap, *sides)))
    overlaps -= sizes @ np.linalg.lstsq(sizes, overlaps)[0]
    target = table[str(task.target)]
    if task.target_type == "continuous":
        values = pd.Series(read_numbers(target).values[some]).rank().fillna(0)
        answers = values.to_numpy()[:, None]
    else:
        codes = target.distinct[1][some]
        answers = codes[:, None] == np.argsort(-np.bincount(codes))[:10]
    both = np.column_stack([overlaps, answers])
    both = (both - both.mean(0)) / both.std(0).clip(1e-9)
    correlation = np.abs(both[:, 0] @ both[:, 1:]).max() / len(some)
    return bool(correlation > max(_CORRELATION, _SURE / len(some) ** 0.5))


def overlap(left: str, right: str) -> float:
    """Return the share of two texts' runs of three characters that both have."""
    first, second = (
        {text[at : at + 3] for at in range(len(text) - 2)}
        for text in (fold_text(left[:500]), fold_text(right[:500]))
    )
    return len(first & second) / (len(first | second) or 1)
