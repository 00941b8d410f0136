"""Files that a person fills in: those of `predict --to-label` and of `review`."""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from mltk.core.errors import MltkError, counted, inform, listing, quoted
from mltk.core.io.label_studio import label_studio_columns
from mltk.core.io.numbers import read_numbers
from mltk.core.io.table import Table, fold_text, text_array
from mltk.core.io.tables import read_table
from mltk.core.onnx.ports import Array
from mltk.core.settings import ReadOptions

ROW, LABEL, PREDICTION, PROBABILITY = OWN_COLUMNS = "row", "label", "prediction", "probability"


def bookkeeping_columns(table: Table, kept: Collection[str | None] = ()) -> list[str]:
    """Return the columns that tell of the labelling, which no new example will have."""
    names = label_studio_columns(table)
    if {ROW, PREDICTION} <= table.cells.keys() and (names or next(iter(table.cells)) == ROW):
        names += [ROW, PREDICTION]
    return [name for name in names if name not in kept]


def read_labels(path: Path, count: int | None = None) -> tuple[Table, Array]:
    """Return such a file, and the place in the data of each of its rows, which has `count`."""
    table = read_table(path, ReadOptions(), [ROW])
    if not table.find(ROW):
        raise MltkError(
            f"{table.source} has no column '{ROW}'. --labels takes a file of `predict --to-label` "
            "or of `review`, filled in."
        )
    places = read_numbers(column := table[ROW]).checked()
    known = (places % 1 == 0) & (places >= 0) & (places < (np.inf if count is None else count))
    if not known.all():
        raise column.fault(int(known.argmin()), "is not the number of a row of the data, from 0.")
    return table, places.astype(int)


def was_chosen(table: Table) -> bool:
    """Say whether a table's rows are those of `--to-label`, which are harder than most."""
    return ROW in bookkeeping_columns(table) and PROBABILITY not in table.cells


def with_labels(data: Table, paths: Sequence[Path], target: str | None) -> tuple[Table, str, Array]:
    """Return the data with each file's labels over its own, their column, and which were chosen."""
    chosen = np.zeros(len(data), bool)
    for path in paths:
        table, places = read_labels(path, len(data))
        target = (target and (data.find(target) or target)) or _target_of(table, data)
        column = table[target if table.find(target) or not table.find(LABEL) else LABEL]
        _check_same_rows(data, table, places, target)
        if not (given := column.present()).any():
            raise MltkError(f"{table.source} has no label in {quoted(column.name)}. Fill some in.")
        labels = data[target].texts() if data.find(target) else np.full(len(data), "", object)
        changed = int((labels[places[given]] != column.texts()[given]).sum())
        labels[places[given]] = column.texts()[given]
        chosen[places[given]] |= was_chosen(table)
        inform(f"Took {counted(changed, 'label')} from {table.source}.")
        data = Table(data.source, data.cells | {target: text_array(labels)}, data.rows)
    assert target
    return data, target, chosen


def _target_of(table: Table, data: Table) -> str:
    """Return the one column of a file that the data lacks, or else has mostly empty."""
    added = [n for n in table.cells if n not in (*bookkeeping_columns(table), PROBABILITY)]
    unfilled = [name for name in added if not data.find(name)]
    unfilled = unfilled or [name for name in added if data[name].present().mean() < 0.5]
    if len(unfilled) != 1 or (
        unfilled == [LABEL] and table.find(PROBABILITY) and not data.find(LABEL)
    ):
        raise MltkError(f"Name the column to predict with --target: there are {listing(added)}.")
    return data.find(unfilled[0]) or unfilled[0]


def _check_same_rows(data: Table, table: Table, places: Array, target: str) -> None:
    """Refuse labels for other data. A spreadsheet may have respelt some cells, but hardly most."""
    shared = [n for n in data.cells if n not in (*OWN_COLUMNS, target) and n in table.cells]

    def same(name: str) -> Array:
        pairs = zip(data[name].texts()[places], table[name].texts(), strict=True)
        return np.array([fold_text(a).lstrip("'") == fold_text(b).lstrip("'") for a, b in pairs])

    if shared:  # The column that best tells rows apart.
        name = max(shared, key=lambda name: same(name).sum() and len(table[name].distinct[0]))
        if (alike := same(name)).mean() < 0.9:
            first = int(alike.argmin())
            raise MltkError(
                f"{table.source} is not about {data.source} as it is now: the {quoted(name)} of "
                f"its `{ROW}` {places[first]} differs. Rows may be added only at the data's end."
            )
