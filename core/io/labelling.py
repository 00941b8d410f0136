"""Files that a person fills in: those of `predict --to-label` and of `review`."""

import difflib
import re
from collections.abc import Collection, Sequence
from pathlib import Path, PurePath

import numpy as np

from mltk.core.errors import MltkError, counted, inform, listing, notice, quoted
from mltk.core.io.label_studio import label_studio_columns
from mltk.core.io.numbers import read_numbers
from mltk.core.io.table import Column, Table, fold_text, text_array
from mltk.core.io.tables import read_table
from mltk.core.onnx.ports import Array
from mltk.core.settings import ReadOptions

ROW, LABEL, PREDICTION, PROBABILITY = _OF_REVIEW = "row", "label", "prediction", "probability"
_MOST_CLASSES = 1000  # Among which slips of the pen are looked for.


def bookkeeping_columns(table: Table, kept: Collection[str | None] = ()) -> list[str]:
    """Return the columns that tell of the labelling, which no new example will have."""
    names = label_studio_columns(table)
    if _has_own_columns(table):
        own = [ROW, PREDICTION, *([PROBABILITY] if _is_review(table) else [])]
        names += [table[name].name for name in own]
    return [name for name in names if name not in kept]


def was_chosen(table: Table) -> bool:
    """Say whether a table's rows are those of `--to-label`, which are harder than most."""
    return _has_own_columns(table) and not _is_review(table)


def read_labels(path: Path, target: str) -> tuple[Table, Column]:
    """Return the rows of a file that were filled in, and their labels."""
    table = read_table(path, ReadOptions(), [ROW, target])
    name = LABEL if _is_review(table) or (table.find(LABEL) and not table.find(target)) else target
    if not (given := table[name].present()).any():
        raise MltkError(f"{table.source} has no label in {quoted(name)}. Fill some in.")
    table = table.take(np.flatnonzero(given))
    return table, table[name]


def with_labels(data: Table, paths: Sequence[Path], target: str | None) -> tuple[Table, str, Array]:
    """Return the data with each file's labels over its own, their column, and which were chosen."""
    target = data.find(target) or target if target else _target_of(paths[0], data)
    chosen = np.zeros(len(data), bool)
    for path in paths:
        table, column = read_labels(path, target)
        places = _locate(table, data, shared_columns(table, data, target))
        labels = data[target].texts() if data.find(target) else np.full(len(data), "", object)
        _tell_of_slips(column, labels)
        changed = int((labels[places] != column.texts()).sum())
        labels[places], chosen[places] = column.texts(), chosen[places] | was_chosen(table)
        some = f", of which {changed:,} change the data" if changed < len(table) else ""
        inform(f"Took {counted(len(table), 'label')} from {table.source}{some}.")
        data = Table(data.source, data.cells | {target: text_array(labels)}, data.rows)
    return data, target, chosen


def shared_columns(table: Table, data: Table, target: str) -> list[str]:
    """Return the inputs of the data that a labelled file has too."""
    own = {*bookkeeping_columns(table), ROW, LABEL, data.find(target)}
    return [name for name in data.cells if name not in own and table.find(name)]


def cell_keys(column: Column) -> Array:
    """Return what is left of each cell after a spreadsheet has saved it, or a file has moved."""

    def key(text: str) -> str:
        text = PurePath(text).name if column.name == "file" else text.lstrip("'")
        return re.sub(r"^0+(?=\d)|[.,]0*$|(?<=\d[.,]\d)0+$", "", fold_text(text)).replace(",", ".")

    texts, codes = column.distinct
    return np.array(list(map(key, texts)), object)[codes]


def _has_own_columns(table: Table) -> bool:
    return {ROW, PREDICTION} <= set(map(str.lower, table.cells))


def _is_review(table: Table) -> bool:
    """In a file of `--to-label`, a `probability` would be the data's, and before `prediction`."""
    names = list(map(str.lower, table.cells))
    return set(_OF_REVIEW) <= set(names) and names.index(PROBABILITY) > names.index(PREDICTION)


def _target_of(path: Path, data: Table) -> str:
    """Return the one column of a file that the data lacks, or else has mostly empty."""
    table = read_table(path, ReadOptions(), [ROW])
    names = [name for name in table.cells if name not in (*bookkeeping_columns(table), ROW)]
    unfilled = [name for name in names if not data.find(name)]
    unfilled = unfilled or [name for name in names if data[name].present().mean() < 0.5]
    if _is_review(table):
        unfilled = [LABEL] if data.find(LABEL) else []
    if len(unfilled) != 1:
        raise MltkError(f"Name the column to predict with --target: there are {listing(names)}.")
    return data.find(unfilled[0]) or unfilled[0]


def _locate(table: Table, data: Table, shared: Sequence[str]) -> Array:
    """Return each row's place in the data: its `row` if the cells there agree, or else by them."""
    if not (table.find(ROW) or shared):
        raise MltkError(
            f"{table.source} has no column '{ROW}', nor any input of {data.source} by which to "
            "find its rows. --labels takes a file of `predict --to-label` or `review`, filled in."
        )
    stated = read_numbers(table[ROW]).checked() if table.find(ROW) else np.full(len(table), -1.0)
    exists = (stated % 1 == 0) & (stated >= 0) & (stated < len(data))
    places = np.where(exists, stated, -1).astype(int)
    if not shared:
        if exists.all():
            return places
        raise table[ROW].fault(int(exists.argmin()), "is not the number of a row of the data.")
    sizes = {name: len(table[name].distinct[0]) for name in shared}
    shared = [name for name in shared if sizes[name] > 0.9 * max(sizes.values())]  # The telling.
    theirs, ours = ([cell_keys(side[name]) for name in shared] for side in (table, data))
    agree = exists & np.any([a == b[places] for a, b in zip(theirs, ours, strict=True)], 0)
    if agree.all():
        return places
    found: dict[tuple[str, ...], list[int]] = {}
    for place, key in enumerate(zip(*ours, strict=True)):
        found.setdefault(key, []).append(place)
    for row in np.flatnonzero(~agree).tolist():
        if len(matches := found.get(tuple(keys[row] for keys in theirs), [])) != 1:
            how = "is in several rows" if matches else "is in no row"
            raise table[shared[0]].fault(
                row, f"{how} of {data.source}, so its label has no place. Mend it, or remove it."
            )
        [places[row]] = matches
    return places


def _tell_of_slips(column: Column, known: Array) -> None:
    """Name any label that no earlier row has, and that is nearly one that they do."""
    classes = {fold_text(label): label for label in set(known) if label}
    if len(classes) > _MOST_CLASSES or not any(map(str.isalpha, "".join(classes))):
        return
    for label in column.distinct[0][:_MOST_CLASSES]:
        near = difflib.get_close_matches(fold_text(label), classes, 1, 0.9)
        if near and fold_text(label) not in classes:
            notice(
                f"{column.table.source} has the new label {quoted(label)}. If that is "
                f"{quoted(classes[near[0]])}, mend it, or it will be a class of its own."
            )
