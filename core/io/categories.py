"""Categories and class names: which spellings are the same one."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal

import numpy as np
import pyarrow.compute as pc

from mltk.core.errors import listing, notice, quoted
from mltk.core.io.table import Column, Table, fold_text
from mltk.core.io.typed import is_text
from mltk.core.onnx.ports import Array

# The names that columns of identifiers usually have.
ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|key|index|idx|no\.?|nr\.?)$|^(#|row.?(num(ber)?)?|unnamed: \d+)$)"
    r"|(?i:(customer|client|user|member|patient|passenger|employee|account|order|invoice|product"
    r"|transaction|record|serial)[\W_]?(id|num|number)$)"
    r"|[a-z]I[dD]$|^(?i:id)[\W_]"
)
NUMBER_PATTERN = re.compile(r"[-+]?[0-9]{1,30}([.,][0-9]{1,30})?")
_TRUE, _FALSE = ("true", "yes", "y", "t"), ("false", "no", "n", "f")
_BOOLEANS = dict.fromkeys(_TRUE, "1") | dict.fromkeys(_FALSE, "0")
_ANSWERS = {*_BOOLEANS, "pos", "neg", "pass", "fail", "good", "bad", "high", "low", "ham", "spam"}


_REGION = re.compile(
    r"(?i)europe|asia([ -]pacific)?|africa|oceania|(south|latin) america|emea|apac"
)


def has_category(column: Column) -> Array:
    """Return which cells are not missing, where `NA` among codes such as `EU` is one of those."""
    texts, codes = column.distinct
    present = [not column.is_missing(text) for text in texts]
    for text in ("NA", "na"):
        if text in texts and text.lower() not in column.table.own_markers:
            others = [other for other, kept in zip(texts, present, strict=True) if kept]
            present[texts.index(text)] |= _is_code(text, others, column.table)
    return np.array(present, bool)[codes]


def has_class(column: Column) -> Array:
    """Return which cells of a target name a class, and say how words such as `NA` were read."""
    (texts, codes), present = column.distinct, has_category(column)
    source = column.table.source
    for code in np.unique(codes[~column.present()]):
        text, place = texts[code], f"{quoted(texts[code])} in {quoted(column.name)}"
        if present[column.first(code)]:
            source.notice(f"{place} is a class, like the other codes. --missing {text} skips it.")
        elif text[:1].isalpha() and text.lower() not in column.table.own_markers:
            source.notice(f"{place} stands for no value. --not-missing {text} makes it a class.")
    return present


def _is_code(text: str, others: Sequence[str], table: Table) -> bool:
    """Tell North America or Namibia from the `NA` that R writes for no value."""
    alike = re.compile("[A-Z]{2,5}" if text.isupper() else "[a-z]{2}")
    codes = [
        other for other in others if alike.fullmatch(other) and fold_text(other) not in _ANSWERS
    ]
    if 2 * len(codes) <= len(others) and not any(map(_REGION.fullmatch, others)):
        return False
    if text not in table.evidence:
        table.evidence[text] = next(_numbers_with(text, table), None)
    return table.evidence[text] is None


def _numbers_with(text: str, table: Table) -> Iterator[str]:
    """Yield the columns of numbers that have this text in some cells."""
    for name, cells in table.cells.items():
        if is_text(cells) and (marked := pc.equal(cells, text)).true_count:
            rest = cells.filter(pc.invert(marked))[:100]
            if pc.match_substring_regex(rest, r"^[-+]?[\d.,]+$").true_count > len(rest) / 2:
                yield name


def count_categories(column: Column, *, exact: bool = False) -> Counter[str]:
    """Count a column's categories. Unless `exact`, the spellings of one are merged."""
    texts, codes = column.distinct
    spellings: dict[str, Counter[str]] = {}
    sizes = np.bincount(codes[has_category(column)], minlength=len(texts))
    for text, count in zip(texts, sizes.tolist(), strict=True):
        if count:
            spellings.setdefault(text if exact else _spelling_key(text), Counter())[text] = count
    varied = [key for key, group in spellings.items() if len(group) > 1]
    inconsistent = any(len(key) > 2 or not key.isalpha() for key in varied)
    counts: Counter[str] = Counter()
    merged = []
    for group in spellings.values():
        commonest = min(group, key=lambda text: (-group[text], text))
        # Case is meaning in short codes (genotypes Aa and aa), unless it is a rare slip.
        if inconsistent or group[commonest] > 0.9 * group.total():
            counts[commonest] = group.total()
            merged += [text for text in group if text != commonest]
        else:
            counts += group
    if merged:
        notice(f"In {quoted(column.name)}, read {listing(merged, 3)} as the commoner spelling.")
    return counts


def identities(column: Column) -> Array:
    """Return a number for each cell, the same for spellings that differ only in case."""
    texts, codes = column.distinct
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(fold_text(text), len(numbers)) for text in texts])[codes]


def _spelling_key(text: str) -> str:
    return re.sub(r"^(-?\d+)[.,]0$", r"\1", fold_text(text)).replace(" days 00:00:00", " days")


def in_order(names: Sequence[str]) -> list[str]:
    """Sort the names as numbers if all are numbers, and otherwise alphabetically."""
    if all(NUMBER_PATTERN.fullmatch(name) for name in names):
        return sorted(names, key=lambda name: (Decimal(name.replace(",", ".")), name))
    return sorted(names, key=lambda name: (fold_text(name), name))


def _numeric_key(text: str) -> str:
    """Return a key that survives a spreadsheet's turning 007 into 7 and 1.50 into 1,5."""
    if not NUMBER_PATTERN.fullmatch(text):
        return fold_text(text)
    digits = f"{Decimal(text.replace(',', '.')):f}"
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def _boolean_key(text: str) -> str:
    return _BOOLEANS.get(fold_text(text), _numeric_key(text))


class Matcher:
    """Finds the known category that a cell means, by the strictest reading that gives just one."""

    MISSING, UNKNOWN = -1, -2

    def __init__(self, names: Sequence[str]) -> None:
        keys: list[Callable[[str], str]] = [str, _spelling_key, _numeric_key]
        self._is_boolean = {_boolean_key(name) for name in names} == {"0", "1"}
        if self._is_boolean:
            keys.append(_boolean_key)
        self._names = {name: position for position, name in enumerate(names)}
        self._lookups = []
        for key in keys:
            lookup: dict[str, int] = {}
            for position, name in enumerate(names):
                lookup[key(name)] = self.UNKNOWN if key(name) in lookup else position
            self._lookups.append((key, lookup))

    @property
    def aliases(self) -> dict[str, int]:
        """The names, and the other words that mean one, but for case, spacing and zeros."""
        others = [*_BOOLEANS, "0", "1"] if self._is_boolean else []
        for name in self._names:
            if (days := name.removesuffix(" 00:00:00")).endswith(" days"):
                others += [days, f"{days} 00:00:00"]
        return {text: at for text in others if (at := self.find(text)) >= 0} | self._names

    def positions(self, column: Column) -> Array:
        """Return each cell's position among the names, or MISSING or UNKNOWN."""
        texts, codes = column.distinct
        positions = [
            self.MISSING if column.is_missing(t) and not self._is_name(t) else self.find(t)
            for t in texts
        ]
        return np.array(positions, np.int64)[codes]

    def _is_name(self, text: str) -> bool:
        return not self._names.keys().isdisjoint((text, text.upper(), text.lower()))

    def find(self, text: str) -> int:
        for key, lookup in self._lookups:
            if (position := lookup.get(key(text))) is not None:
                return position
        return self.UNKNOWN
