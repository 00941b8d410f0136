"""The labels in a cell: a list of them, a vector of 0 and 1, or names with a mark between them."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from mltk.core.io import label_studio
from mltk.core.io.lists import is_plainly_a_list, parse_list, read_lists
from mltk.core.io.table import Column
from mltk.core.onnx.ports import Array

SEPARATORS = (";", "|", ",")  # In order of preference.
_HASH, _LINE_BREAK = "#", "\n"
_MARKS = {
    _HASH: re.compile(r"(?<=\S)#(?=[^#\s./])"),  # As doccano joins. Not in C#, C#.NET or bug #7.
    _LINE_BREAK: re.compile(r"[\r\n]+"),
}
_BIT = re.compile(r"(1(\.0*)?|true|t)|0(\.0*)?|false|f", re.IGNORECASE)
_BARE_VECTOR = re.compile(r"[01]{2,}|[01]([\s,;|]+[01])+")
_NUMBER = re.compile(r"[-+]?\d+(\.\d*)?(e[-+]?\d+)?")


def has_labels(column: Column) -> Array:
    """Return which rows were labelled. An empty cell is an example to which no label applies."""
    empty = (column.texts() == "") & label_studio.annotated(column.table)
    return np.asarray(column.present() | empty)


def listed_labels(text: str) -> list[str] | None:
    """Return the labels of a cell that is a flat list, or a dictionary that chooses some."""
    if (value := parse_list(text)) is None:
        return None
    if (chosen := label_studio.choices(value)) is not None:
        return chosen
    if isinstance(value, dict):
        flags = _bits(list(map(str, value.values())))
        return list(map(str, itertools.compress(value, flags))) if flags else None
    if any(isinstance(item, list | tuple | dict) for item in value):
        return None
    return [str(item).strip() for item in value]


def split_labels(text: str, separator: str | None) -> list[str]:
    """Return a cell's labels. The separator is for a cell that is no list."""
    if (labels := listed_labels(text)) is None:
        mark = _MARKS.get(separator or "")
        labels = mark.split(text) if mark else text.split(separator) if separator else [text]
    return [label.strip() for label in labels if label.strip()]


def split_known(text: str, separator: str, is_known: Callable[[str], bool]) -> list[str]:
    """Return a cell's labels by the reading that finds most of a model's, `separator`'s first."""
    if all(map(is_known, labels := split_labels(text, separator))):
        return labels
    readings = [labels, [text], *(split_labels(text, mark) for mark in (*SEPARATORS, *_MARKS))]
    return max(readings, key=lambda reading: sum(map(is_known, reading)))


def find_separator(column: Column) -> str | None:
    """Return the mark that joins labels in a column: the one that leaves the fewest of them."""
    texts = column.distinct[0]
    bare = [text for text in texts if listed_labels(text) is None]
    usual = [mark for mark in SEPARATORS if any(mark in text for text in bare)][:1]
    others = [mark for mark, pattern in _MARKS.items() if any(map(pattern.search, bare))]
    marks: list[str | None] = [*usual, *others]
    if len(bare) < len(texts):  # Beside lists, Label Studio writes a lone label as it is.
        marks.insert(0, None)
    elif not usual and _LINE_BREAK not in others:
        marks.append(None)
    if len(marks) == 1:
        return marks[0]
    return min(
        marks, key=lambda mark: len({one for text in texts for one in split_labels(text, mark)})
    )


def looks_joined(column: Column) -> bool:
    """Say whether a column's many values are mostly combinations of fewer labels."""
    texts, separator = column.distinct[0], find_separator(column)
    if separator is None:
        return False
    lists = [split_labels(text, separator) for text in texts]
    return sum(len(labels) > 1 for labels in lists) > 1 and len(set().union(*lists)) < len(texts)


def holds_labels(column: Column) -> bool:
    """Say whether a target has several labels a cell, and cannot be meant as classes."""
    texts = column.distinct[0]
    if any(read_lists(column) or ()):
        return True
    if any(is_plainly_a_list(text) and isinstance(parse_list(text), dict) for text in texts):
        return 2 * len(texts) <= len(column.cells) or any(map(listed_labels, texts))
    if not any(mark in text for text in texts for mark in _MARKS):
        return False
    if (separator := find_separator(column)) not in _MARKS or not looks_joined(column):
        return False
    labels = {label for text in texts for label in split_labels(text, separator)}
    return 2 * len(labels.intersection(texts)) >= len(labels)  # A#1 and A#2 are names.


def as_classes(column: Column) -> Column:
    """Return the column with the class in the place of each list of one, or one-hot vector."""
    texts = column.distinct[0]
    if not any(map(is_plainly_a_list, texts)):
        return column
    # Among intervals such as (1,2], [0,1] is no vector.
    widths = {len(as_vector(text) or ()) for text in texts if not column.is_missing(text)}
    return column.respelt([as_class(text, vectors=len(widths) == 1) for text in texts])


def as_class(text: str, *, vectors: bool = True) -> str:
    labels = listed_labels(text) if is_plainly_a_list(text) else None
    if vectors and labels and len(vector := as_vector(text) or []) > 1:
        labels = [str(position) for position, flag in enumerate(vector) if flag]
    return text if labels is None or len(labels) > 1 else "".join(labels)


def check_flat(column: Column) -> None:
    """Refuse a target whose cells hold something that would be misread as labels."""
    for place, text in enumerate(column.distinct[0]):
        if is_plainly_a_list(text) and listed_labels(text) is None:
            broken = parse_list(text) is None
            problem = "opens as a list, and is not a whole one." if broken else "is nested."
            raise column.fault(
                column.first(place),
                f'{problem} Labels are a flat list, such as ["a", "b"]; boxes, ratings and '
                "other annotations are not read.",
            )


def _bits(items: Sequence[str]) -> list[bool] | None:
    matches = list(map(_BIT.fullmatch, items))
    return [bool(m[1]) for m in matches if m] if matches and all(matches) else None


def as_vector(text: str) -> list[bool] | None:
    """Return the flags of a cell such as `[0, 1, 1]`, `0 1 1` or `011`."""
    if _BARE_VECTOR.fullmatch(text):
        return [digit == "1" for digit in text if digit in "01"]
    return _bits(listed_labels(text) or ())


def is_vector(text: str) -> bool:
    """Say whether a cell can only be a vector. `[0, 1]` and `101` may name labels."""
    return len(as_vector(text) or ()) > 2 and not text.isdigit()


def vector_width(column: Column) -> int:
    """Return the length of a column's multi-hot vectors, or 0 if its cells name their labels."""
    texts = column.distinct[0]
    filled = [text for text in texts if not column.is_missing(text) and parse_list(text) != []]
    widths = Counter(len(as_vector(text) or ()) for text in filled)
    # A few cells that are no such vector are slips, which `flagged` reports.
    if (len(widths) == 1 and min(widths) > 1) or 2 * sum(map(is_vector, filled)) > len(filled):
        return max(widths.keys() - {0}, key=widths.__getitem__)
    lists = [listed_labels(text) or [] for text in filled]
    if len(set(map(len, lists))) == 1 and all(_NUMBER.fullmatch(i) for one in lists for i in one):
        odd = (text for text, items in zip(filled, lists, strict=True) if not _are_ids(items))
        if (text := next(odd, None)) is not None:
            raise column.fault(
                column.first(texts.index(text)),
                "is a vector of numbers. For labels, each must be 0 or 1.",
                "To predict the numbers, give each a column and a --target of its own.",
            )
    return 0


def _are_ids(numbers: list[str]) -> bool:
    return len(set(numbers)) == len(numbers) and all(float(n).is_integer() for n in numbers)


def flagged_positions(column: Column, place: int, width: int) -> list[str]:
    """Return the positions that are set in a distinct cell, which must be a vector so wide."""
    text = column.distinct[0][place]
    if column.is_missing(text) or parse_list(text) == []:
        return []
    if len(vector := as_vector(text) or []) != width:
        raise column.fault(
            column.first(place), f"is not a vector with a 0 or a 1 for each of {width} labels."
        )
    return [str(position) for position, flag in enumerate(vector) if flag]
