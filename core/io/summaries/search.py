"""Searches a table's numbers for the rows that sum up others: at either end, and in between."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from mltk.core.io.summaries.evidence import FOOTER, Sheet, near, surprise, weigh
from mltk.core.onnx.ports import Array

_FOOTER_BITS, _SUBTOTAL_BITS = 12, 16  # The evidence that is needed.
_KEYS = 3  # Columns in which the start of a subtotal's run is looked for.


def find_summaries(sheet: Sheet, *, top: bool, bottom: bool) -> Array:
    """Return a mask of the summary rows. `top` and `bottom` say which ends are the table's."""
    kept = np.arange(len(sheet))
    with np.errstate(all="ignore"):
        for _ in range(8 if sheet.values.size else 0):  # Subtotals go first, and then their total.
            down = sheet if len(kept) == len(sheet) else sheet.take(kept)
            up = down.upside_down()
            ends = [down, up] if top and bottom else [down] if bottom else []
            searches = [(_footer, view) for view in ends]
            for search, view in [*searches, (_subtotals, down), (_subtotals, up)]:
                if len(rows := search(view)):
                    kept = np.delete(kept, rows if view is down else len(kept) - 1 - rows)
                    break
            else:
                break
    return np.asarray(np.bincount(kept, minlength=len(sheet)) == 0)


def _footer(sheet: Sheet) -> Array:
    """Return the rows at the end that sum up all those above them."""
    size = len(sheet)
    rows = np.arange(max(2, size - FOOTER), size)
    bits = weigh(sheet, rows, 0 * rows, sheet.values[rows])
    if len(totals := rows[bits >= _FOOTER_BITS + np.log2(size - rows)]):
        first = totals[0]
        if not all(_is_statistic(sheet, row, first) for row in range(first + 1, size)):
            return totals[:1]
        while first > rows[0] and _is_statistic(sheet, first - 1, first - 1, strict=True):
            first -= 1
        return np.arange(first, size)

    # Or several rows that are empty in the same places: a total for each category, or Min and Max.
    alike = np.logical_and.accumulate((sheet.blank[rows] == sheet.blank[-1]).all(1)[::-1])[::-1]
    rows = rows[alike & (rows >= 0.75 * size)]
    together = sheet.values[rows][::-1].cumsum(0)[::-1]
    if len(totals := rows[weigh(sheet, rows, 0 * rows, together) >= 2 * _FOOTER_BITS]):
        return np.arange(totals[0], size)
    if len(rows) > 1 and all(_is_statistic(sheet, i, rows[0], strict=True) for i in rows.tolist()):
        return rows
    return rows[:0]


def _is_statistic(sheet: Sheet, row: int, end: int, *, strict: bool = False) -> bool:
    """Tell whether a row of a footer holds a statistic of the rows above `end`, such as a maximum.

    Unless `strict`, it follows a total, and either its numbers or its empty cells will do.
    """
    gap = bool((sheet.blank[row] & ~sheet.blank[:end].any(0)).any())
    if gap != strict:
        return gap
    cells, body = sheet.values[row], pd.DataFrame(sheet.values[:end])
    statistics = (body.sum(), body.mean(), body.median(), body.min(), body.max(), body.count())
    expected = np.array([*statistics, body.std(), body.std(ddof=0)], float)
    close = near(sheet, cells, expected, 0)
    bits = np.where(close, surprise(sheet, np.broadcast_to(cells, close.shape), expected), 0).sum(1)
    most = close.sum(1) >= max(1 + strict, 0.75 * (~np.isnan(cells)).sum())
    return bool((most & (bits >= strict * 10)).any())


def _runs(sheet: Sheet) -> Iterator[tuple[Array, Array]]:
    """Yield rows that may sum up a run just above them, and where those runs start."""
    size, sums = len(sheet), sheet.running[0]
    spread, digit = sheet.profile.spread, sheet.profile.digit
    signed = np.array([len(cells) > 0 and cells[0] < 0 for cells in sheet.ranked])
    keys = np.lexsort((-spread / digit, signed))[:_KEYS].tolist()
    # With no sign, a sum is at least the cell above it. Only a row with a gap may have few sums.
    rising = (sheet.values[1:] > sheet.values[:-1]) | signed
    likely = sheet.blank[1:].any(1) | (2 * rising.sum(1) >= (sheet.values[1:] != 0).sum(1))
    likely |= (sheet.values[1:] == sheet.values[:-1]).all(1)
    for key in {*keys, len(signed) - 1}:  # A lone sum tends to be in the last column.
        cells, running = sheet.values[:, key], sums[:, key]
        large_enough = signed[key] | (cells[1:] >= cells[:-1])
        rows = 1 + np.flatnonzero(likely & (cells[1:] != 0) & large_enough)
        order, wanted = np.argsort(running, kind="stable"), running[rows] - cells[rows]
        rounding = min(digit[key], 1) * np.minimum(spread[key] / digit[key] / 1000, 4)
        slack = rounding + 1e-6 * abs(cells[rows])
        starts = order[np.minimum(np.searchsorted(running[order], wanted - slack), size)]
        close = (np.abs(running[starts] - wanted) <= slack) & (starts < rows)
        yield rows[close], starts[close]
    gaps = sheet.blank.sum(0)  # Rows with the same empty cell may each close a group, with a mean.
    for column in np.flatnonzero((gaps > 0) & (gaps <= size / 3))[:_KEYS]:
        rows = np.flatnonzero(sheet.blank[:, column])
        starts = np.append(0, rows[:-1] + 1)
        yield rows[starts < rows], starts[starts < rows]


def _subtotals(sheet: Sheet) -> Array:
    """Return the rows that sum up a run just above them. Runs that adjoin pool their evidence."""
    pairs = np.unique(np.concatenate([rows * len(sheet) + starts for rows, starts in _runs(sheet)]))
    rows, starts = np.divmod(pairs, len(sheet))
    bits = weigh(sheet, rows, starts, sheet.values[rows])
    bits = np.where(rows - starts > 1, bits, np.minimum(bits, 0)) - np.log2(rows - starts)
    if not (bits > 6).any():
        return np.arange(0)
    best: dict[int, tuple[float, int]] = {}  # For a row: its chain's bits, and the row before.
    found: set[int] = set()
    possible = (part[bits > -np.inf].tolist() for part in (rows, starts, bits))
    for row, start, own in zip(*possible, strict=True):
        alone = (-np.log2(len(sheet)) / (1 + (start == 0)), -1)
        before, link = max(alone, (best[start - 1][0], start - 1) if start - 1 in best else alone)
        best[row] = max(best.get(row, (-np.inf, -1)), (before + own - 2, link))
        like_the_last = (
            link >= 0 and sheet.blank[row].any() and (sheet.blank[row] == sheet.blank[link]).all()
        )
        if before + own - 2 >= _SUBTOTAL_BITS and (own > 6 or like_the_last):
            while row >= 0 and row not in found:
                found.add(row)
                row = best[row][1]
    return np.array(sorted(found), int)
