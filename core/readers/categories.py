"""Categories and class names: which spellings are the same one."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from decimal import Decimal

import numpy as np

from mltk.core.errors import listing, notice, quoted
from mltk.core.readers.table import Column, fold
from mltk.core.tensors import Array

MISSING, UNKNOWN = -1, -2
_NUMBER = re.compile(r"[-+]?[0-9]{1,30}([.,][0-9]{1,30})?")
_TRUTH = {"true": "1", "yes": "1", "y": "1", "t": "1", "false": "0", "no": "0", "n": "0", "f": "0"}


def learn_categories(column: Column, *, exact: bool = False) -> Counter[str]:
    """The categories in a column with their counts. Unless `exact`, spellings of one are merged."""
    texts, codes = column.distinct
    spellings: dict[str, Counter[str]] = {}
    for text, count in zip(texts, np.bincount(codes, minlength=len(texts)).tolist(), strict=True):
        if not column.is_missing(text):
            spellings.setdefault(text if exact else _by_look(text), Counter())[text] = count
    varied = [key for key, group in spellings.items() if len(group) > 1]
    careless = any(len(key) > 2 or not key.isalpha() for key in varied)
    counts: Counter[str] = Counter()
    merged = []
    for group in spellings.values():
        commonest = min(group, key=lambda text: (-group[text], text))
        # Case is meaning in short codes (genotypes Aa and aa), unless it is a rare slip.
        if careless or group[commonest] > 0.9 * group.total():
            counts[commonest] = group.total()
            merged += [text for text in group if text != commonest]
        else:
            counts += group
    if merged:
        notice(f"In {quoted(column.name)}, read {listing(merged, 3)} as the commoner spelling.")
    return counts


def _by_look(text: str) -> str:
    return re.sub(r"^(-?\d+)[.,]0$", r"\1", fold(text))


def in_order(names: Sequence[str]) -> list[str]:
    """Sorted as numbers if all are numbers, and otherwise alphabetically."""
    if all(_NUMBER.fullmatch(name) for name in names):
        return sorted(names, key=lambda name: (Decimal(name.replace(",", ".")), name))
    return sorted(names, key=lambda name: (fold(name), name))


def _by_value(text: str) -> str:
    """A spreadsheet turns 007 into 7 and 1.50 into 1,5."""
    if not _NUMBER.fullmatch(text):
        return fold(text)
    digits = f"{Decimal(text.replace(',', '.')):f}"
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def _by_truth(text: str) -> str:
    return _TRUTH.get(fold(text), _by_value(text))


class Matcher:
    """Finds the known category that a cell means, by the strictest reading that gives just one."""

    def __init__(self, names: Sequence[str]) -> None:
        keys: list[Callable[[str], str]] = [str, _by_look, _by_value]
        if {_by_truth(name) for name in names} == {"0", "1"}:
            keys.append(_by_truth)
        self._names = set(names)
        self._lookups = []
        for key in keys:
            lookup: dict[str, int] = {}
            for position, name in enumerate(names):
                lookup[key(name)] = UNKNOWN if key(name) in lookup else position
            self._lookups.append((key, lookup))

    def positions(self, column: Column) -> Array:
        """For each cell, its category's position among the names, or MISSING or UNKNOWN."""
        texts, codes = column.distinct
        found = [
            MISSING if text not in self._names and column.is_missing(text) else self.find(text)
            for text in texts
        ]
        return np.array(found, np.int64)[codes]

    def find(self, text: str) -> int:
        for key, lookup in self._lookups:
            if (position := lookup.get(key(text))) is not None:
                return position
        return UNKNOWN
