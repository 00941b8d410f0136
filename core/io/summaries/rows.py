"""Leaves out the rows that sum up other rows: totals, subtotals and averages, under any label."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import astuple, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mltk.core.errors import counted, quoted, silenced
from mltk.core.io.numbers import FLOAT32_MAX, is_number, read_numbers
from mltk.core.io.summaries.evidence import Sheet
from mltk.core.io.summaries.search import find_summaries
from mltk.core.io.table import Column, Table
from mltk.core.io.units import parse_duration, split_unit
from mltk.core.onnx.ports import Array

_LEFT, _RIGHT = 24, 8  # The columns of a wide table that are looked at.
_NAMED = 8  # Rows that the notice names.
_BLANKS = pa.array(["", "-", "–", "—", "NA", "N/A", "n/a", "NaN"], pa.large_string())
_TOTALS = pa.array(
    [
        case(word) + end
        for word in ("total", "totals", "grand total", "sum")
        for case in (str.lower, str.capitalize, str.title, str.upper)
        for end in ("", ":")
    ],
    pa.large_string(),
)


def without_summaries(blocks: Iterable[Table]) -> Iterator[Table]:
    """Yield a table's blocks without their summary rows, and name those in a notice."""
    names: list[str] = []
    numeric: list[str] = []
    earlier: Sheet | None = None
    named: list[str] = []
    count = 0
    for block, following in itertools.pairwise(itertools.chain(blocks, [None])):
        assert block is not None
        if not names:
            names = list(block.cells)
            names = names[:_LEFT] + names[_LEFT:][-_RIGHT:]
            numeric = [name for name in names if _holds_numbers(block.cells[name])]
        if len(names) < 2 or not block.cells.keys() >= set(names):
            yield block
            continue
        own = _to_sheet(block, names, numeric)
        sheet = own if earlier is None else _join(earlier, own)
        summary = find_summaries(sheet, top=earlier is None, bottom=following is None)
        summary[-1] |= following is None and _is_stale_total(
            sheet, [block.cells[n][-1].as_py() for n in names if n not in numeric]
        )
        if following is not None:
            earlier = _condense(sheet.take(~summary), len(own) // 8)
        summary = summary[len(sheet) - len(own) :]
        count += int(summary.sum())
        named += [_name(block, row) for row in np.flatnonzero(summary)[: _NAMED - len(named)]]
        if count and following is None:
            more = f" and {count - len(named):,} more" if count > len(named) else ""
            block.source.notice(
                f"left out {counted(count, 'row')} of totals or averages of other rows: "
                f"{', '.join(named)}{more}. --all-rows keeps them."
            )
        if not summary.all():
            yield block.take(np.flatnonzero(~summary)) if summary.any() else block


def _holds_numbers(cells: pa.Array) -> bool:
    sample = cells.take(np.arange(0, len(cells), len(cells) // 24 + 1))
    texts = sample.filter(pc.invert(pc.is_in(sample, _BLANKS))).to_pylist()
    numbers = sum(
        is_number(split_unit(text).text) or (" day" in text and parse_duration(text) is not None)
        for text in texts
    )
    return numbers > 0.6 * len(texts)


def _to_sheet(block: Table, names: list[str], numeric: list[str]) -> Sheet:
    # This reading must neither speak nor settle the decimal mark for the one that counts.
    table = Table(replace(block.source, _notices=set()), block.cells, block.rows)
    with silenced():
        columns = {
            name: read_numbers(Column(name, table.cells[name], table)).values for name in numeric
        }
    values = np.array(list(columns.values())).reshape(-1, len(block)).T
    values[np.abs(values) > FLOAT32_MAX] = np.nan

    def among(name: str, texts: pa.Array) -> Array:
        return np.asarray(pc.is_in(block.cells[name], texts))

    blank = [np.isnan(columns[n]) if n in columns else among(n, _BLANKS) for n in names]
    labelled = among(names[0], _TOTALS)
    labelled = labelled & (labelled.sum() == 1)  # Otherwise it may be a category.
    dates = [_has_date(block.cells[n]) for n in names if n not in columns]
    dated = np.any([np.zeros(len(block), bool), *dates], 0)
    counts = (~np.isnan(values)).astype(float)
    return Sheet(values, counts, np.array(blank).T, labelled, dated)


def _has_date(cells: pa.Array) -> Array:
    """Mask the cells that are whole dates. Among days, 2024-01 is the label of a month's total."""
    lengths = np.asarray(pc.utf8_length(cells))
    in_digits = pc.match_substring_regex(cells, r"^\d+[-/.]\d[-\d/.:TZ+ ]*$")
    return np.asarray(np.asarray(in_digits) & (lengths >= np.median(lengths) - 2))


def _is_stale_total(sheet: Sheet, texts: list[str]) -> bool:
    """Tell whether the last row is called a total and looks like one, though it does not add up.

    `texts` are its cells in the columns of text, where a number would be a count of the rows.
    """
    if len(sheet) < 2 or not sheet.labelled[-1]:
        return False
    gap = (sheet.blank[-1] & ~sheet.blank[:-1].any(0)).any()
    sizes = np.nan_to_num(np.abs(sheet.values / np.maximum(sheet.counts, 1)))
    return bool(gap or any(map(str.isdigit, texts)) or (sizes[-1] > 3 * sizes[:-1].max(0)).any())


def _join(first: Sheet, second: Sheet) -> Sheet:
    return Sheet(*map(np.concatenate, zip(astuple(first), astuple(second), strict=True)))


def _condense(sheet: Sheet, keep: int) -> Sheet:
    """Add up all but the last `keep` rows into one, so that memory does not grow with the file."""
    cut = max(0, len(sheet) - keep)
    sums, counts = (running[[cut]] for running in sheet.running)
    no = np.zeros(1, bool)
    lead = Sheet(sums, counts, np.zeros((1, sheet.blank.shape[1]), bool), no, no)
    return _join(lead, sheet.take(slice(cut, None)))


def _name(block: Table, row: int) -> str:
    texts = (cells[int(row)].as_py() for cells in itertools.islice(block.cells.values(), _LEFT))
    label = next((text for text in texts if text and not is_number(split_unit(text).text)), None)
    return f"row {block.rows[row]}" + (f" ({quoted(label)})" if label else "")
