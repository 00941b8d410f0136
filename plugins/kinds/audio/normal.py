"""Tells normal clips from faulty ones, by their folders, their names or a table's column."""

import re
from itertools import takewhile
from pathlib import Path

import numpy as np

from mltk.plugins import LABEL, NORMAL, Array, Examples
from mltk.plugins.kinds.audio.sources import with_columns

_FAULT = re.compile(
    r"(?<![a-z])(?<!no.)((ab|not.?|non.?)(normal|ok|good)|(is.?)?(anomal|fault|defect(?!.?free))|broken)",
    re.IGNORECASE,
)
_YES = re.compile(r"1(\.0)?|true|yes", re.IGNORECASE)
_STATES = 20  # The most values of a column that says in what state a machine was.


def find_faulty(examples: Examples) -> Array:
    """Return which clips are said not to be normal."""
    table, faulty = examples.table, _faulty_by_path(examples)
    for name in table.cells:
        texts, codes = table[name].distinct
        if 1 < len(texts) <= _STATES and len(texts) < len(table):
            normal = np.array([bool(NORMAL.fullmatch(text)) for text in texts])
            marked = [
                _FAULT.search(t) or (_FAULT.search(name) and _YES.fullmatch(t)) for t in texts
            ]
            faulty |= (~normal if normal.any() else np.array(list(map(bool, marked))))[codes]
    return faulty


def with_verdicts(examples: Examples) -> Examples:
    """For scoring: if their paths say which clips are faulty, make that their label."""
    if not (faulty := find_faulty(examples)).any():
        return examples
    return with_columns(examples, {LABEL: np.where(faulty, "abnormal", "normal").tolist()})


def _faulty_by_path(examples: Examples) -> Array:
    """Read only the parts of the paths that differ, since all may lie in `anomaly-data`."""
    assert examples.items is not None
    paths = [own.parts if isinstance(own, Path) else () for own in examples.items]
    shared = len(list(takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False))))
    return np.array([any(map(_FAULT.search, parts[shared:])) for parts in paths])
