"""Gathers the rows of a long table into sequences."""

from dataclasses import dataclass, replace

import numpy as np

from mltk.plugins import (
    Array,
    Column,
    Examples,
    MltkError,
    Ragged,
    Table,
    Task,
    counted,
    fold_text,
    quoted,
    read_numbers,
    read_timestamps,
)
from mltk.plugins.kinds.sequences.batching import MAX_POSITIONS
from mltk.plugins.kinds.series import SeriesOptions

_USUAL_IDS = ("id", "sequence", "series", "sequence_id", "series_id")
_USUAL_TIMES = ("time", "step", "timestamp", "datetime", "date")


@dataclass(frozen=True)
class Steps:
    """The context of a series' examples. Their `items` are sequences, or places in `rows`."""

    table: Table
    rows: Ragged  # For each sequence, its rows of the table in order of time.
    id: str | None
    time: str | None


def check_ids(column: Column) -> None:
    """Refuse a row that belongs to no series."""
    if "" in (texts := column.distinct[0]):
        position = column.first(texts.index(""))
        raise column.fault(position, "is empty, and --id needs a value in every row.")


def gather(table: Table, id_: str | None, time: str | None) -> Steps:
    """Group rows into sequences, in the order of their first rows. With no id there is one."""
    owners = np.zeros(len(table), np.int64)
    if id_:
        check_ids(column := table[id_])
        owners = column.distinct[1].astype(np.int64)
    timestamps = read_timestamps(table[time], "--time", owners) if time else np.arange(len(table))
    order, lengths = np.lexsort((timestamps, owners)), np.bincount(owners)
    if lengths.max() > MAX_POSITIONS:
        raise MltkError(
            f"{table.source} has a sequence of over {MAX_POSITIONS:,} steps. Divide it with --id."
        )
    repeats = order[1:][(np.diff(timestamps[order]) == 0) & (np.diff(owners[order]) == 0)]
    if time and len(repeats):
        table.source.notice(
            f"{counted(len(repeats), 'row')} repeat a time within their sequence, as row "
            f"{table.rows[repeats.min()]} does; they stay in the file's order."
            + ("" if id_ else " If there are several sequences, pass --id.")
        )
    return Steps(table, Ragged(order, lengths), id_, time)


def answering(steps: Steps, target: str | None) -> Array:
    """Return each sequence's first row that has a target, or else its first row."""
    rows = steps.rows
    absent = ~_has_value(steps.table[target])[rows.values] if target else np.zeros(len(rows.values))
    first: Array = rows.values[np.lexsort((absent, rows.owners))[rows.starts]]
    return first


def differing(steps: Steps, target: str) -> Array:
    """Return the rows whose target is not that of their sequence."""
    column, rows = steps.table[target], steps.rows
    values = _comparable(column)
    usual = values[answering(steps, target)][rows.owners]
    differs = (values[rows.values] != usual) & _has_value(column)[rows.values]
    return np.compress(differs, rows.values)


def arrange(examples: Examples, options: SeriesOptions, task: Task, settled: bool) -> Examples:
    """Make an example of each sequence or, if the target changes within them, of each step."""
    table, target = examples.table, task.target
    assert target
    if not isinstance(options.id, str | None):
        raise MltkError("--id names one column here. Only a forecast (--horizon) takes several.")
    for flag, named in (("--id", options.id), ("--time", options.time)):
        if named and table[named].name == table[target].name:
            raise MltkError(f"{flag} and --target both name {quoted(named)}.")
    aside = (*task.aside, options.id, options.time, *options.drop)
    taken = {table[name].name for name in aside if name}

    def guess(usual: tuple[str, ...]) -> str | None:
        return next((name for name in map(table.find, usual) if name and name not in taken), None)

    id_ = table[options.id].name if options.id else guess(_USUAL_IDS)
    time = table[options.time].name if options.time else guess(_USUAL_TIMES)
    if id_ and not options.id and len(table[id_].distinct[0]) == len(table):
        id_ = None  # It numbers the rows.
    if time and not options.time:  # A guess must tell all the steps of a sequence apart.
        keys = np.stack([table[name].distinct[1] for name in (id_, time) if name], axis=1)
        time = time if len(np.unique(keys, axis=0)) == len(table) else None
    steps = gather(table, id_, time)
    mismatched = differing(steps, target)
    changing = len(np.unique(steps.rows.owners[np.isin(steps.rows.values, mismatched)]))
    changes = changing > max(1, 0.05 * len(steps.rows)) or changing == len(steps.rows)
    if task.level == "position" or (changes and not settled):
        places = np.arange(len(table))
        each = table.take(steps.rows.values)
        return replace(examples, table=each, items=places, groups=steps.rows.owners, context=steps)
    if len(mismatched):
        raise table[target].fault(
            mismatched[0],
            "differs from the rest of its sequence. Correct it or, for an answer at each step, "
            "pass --task tag.",
        )
    if id_ is None:
        raise MltkError(f"Name the column that tells {table.source}'s sequences apart with --id.")
    first = table.take(answering(steps, target))
    return replace(examples, table=first, items=np.arange(len(first)), context=steps)


def _has_value(column: Column) -> Array:
    """Return a mask of the cells that have a value. Among numbers, a dash has none."""
    return column.present(measured=not read_numbers(column, unit="").wrong.any())


def _comparable(column: Column) -> Array:
    """Return values that are equal for cells such as 1 and 1.0, or Yes and yes."""
    numbers = read_numbers(column, unit="")
    if not numbers.wrong.any():
        return numbers.values
    texts, codes = column.distinct
    return np.unique(list(map(fold_text, texts)), return_inverse=True)[1][codes]
