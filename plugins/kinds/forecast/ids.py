"""Tells the series of a long table apart by their ids."""

import string
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from mltk.plugins import Array, Table, fold_text, listing, quoted, text_array, without_zeros
from mltk.plugins.kinds.forecast.frequency import Frequency
from mltk.plugins.kinds.forecast.times import read_times
from mltk.plugins.kinds.series.steps import check_ids


def series_numbers(table: Table, ids: Sequence[str]) -> Array:
    """Number the series in the order of their ids, so that the rows' order has no effect."""
    for name in ids:
        check_ids(table[name])
    return group_numbers(table, ids)


def series_name(table: Table, ids: Sequence[str], row: int) -> str:
    names = [quoted(table[name].cells[int(row)].as_py()) for name in ids]
    return f"the series {', '.join(names)}" if names else "the one series"


def separating_column(table: Table, keys: Sequence[str]) -> str | None:
    """Return a column of few values that tells apart the rows with the same `keys`, if many are."""
    if group_numbers(table, keys).max() + 1 >= 0.8 * len(table):
        return None
    few = (name for name in table.cells if len(table[name].distinct[0]) <= len(table) / 3)
    return next((name for name in few if is_unique(table, [*keys, name])), None)


def is_unique(table: Table, names: Sequence[str]) -> bool:
    return bool(group_numbers(table, names).max() + 1 == len(table))


def group_numbers(table: Table, names: Sequence[str]) -> Array:
    numbers = np.zeros(len(table), np.int64)
    for texts, codes in (table[name].distinct for name in names):
        ranks = np.argsort(np.argsort(np.array(texts, object)))
        numbers = np.unique(numbers * len(texts) + ranks[codes], return_inverse=True)[1]
    return numbers


def with_merged_ids(table: Table, ids: Sequence[str], time: str | None) -> Table:
    """Write each id in its commonest spelling, as categories are, unless case tells codes apart.

    It does where two spellings have rows at the same `time`, which a log has none of to go by.
    """
    for name in ids:
        texts, codes = table[name].distinct
        sizes, keys = np.bincount(codes), [without_zeros(fold_text(text)) for text in texts]
        ranked = sorted(range(len(texts)), key=lambda code: (-sizes[code], texts[code]))
        commonest = {keys[code]: code for code in reversed(ranked)}
        meant = np.array([commonest[key] for key in keys])
        if not len(rarer := np.flatnonzero(meant != np.arange(len(texts)))):
            continue
        if time:
            merged = _with_column(table, name, text_array(texts).take(meant[codes]))
            apart, together = (group_numbers(each, [*ids, time]) for each in (table, merged))
            shared = np.bincount(together[np.unique(apart, return_index=True)[1]])[together] > 1
            clashes = np.bincount(codes, shared)[rarer]
            distinct = (clashes > 1) & (2 * clashes > sizes[rarer])
        else:  # Short codes, such as a and A, of like sizes.
            short = np.array([len(keys[code]) <= 2 and keys[code].isalpha() for code in rarer])
            distinct = short & (2 * sizes[rarer] > sizes[meant[rarer]])
        distinct |= any(_is_mixed_case(texts[n]) and _is_mixed_case(texts[meant[n]]) for n in rarer)
        meant[rarer[distinct]] = rarer[distinct]
        for some, reading in (
            (rarer[~distinct], "as the commoner spelling"),
            (rarer[distinct], "as a series of its own, though only its case sets it apart"),
        ):
            if len(some):
                spellings = listing((texts[code] for code in some), 3)
                table.source.notice(f"in {quoted(name)}, read {spellings} {reading}.")
        table = _with_column(table, name, text_array(texts).take(meant[codes]))
    return table


def _is_mixed_case(text: str) -> bool:
    """Tell a code such as aB3x from anything that a person would type."""
    return text not in (text.lower(), text.upper(), text.capitalize(), string.capwords(text))


def with_new_series_dated(
    table: Table, ids: Sequence[str], time: str, has_target: Array, frequency: Frequency | None
) -> Table:
    """Give the time of the latest value to a row with no time, if its series has no value."""
    column = table[time]
    if not (undated := ~column.present(measured=True)).any():
        return table
    owners = series_numbers(table, ids)
    undated &= (np.bincount(owners, has_target) == 0)[owners]
    if not (undated.any() and has_target.any()):
        return table
    rows = np.flatnonzero(has_target)
    times = (frequency.read if frequency else read_times)(table.take(rows)[time], owners[rows])
    sources = np.where(undated, rows[times.instants.argmax()], np.arange(len(table)))
    return _with_column(table, time, column.cells.take(sources))


def _with_column(table: Table, name: str, cells: pa.Array) -> Table:
    return Table(table.source, table.cells | {name: cells}, table.rows)
