"""What a trained model's validation examples show: its mistakes, and what it leans on."""

import io
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

from mltk.core.analysis import formatting
from mltk.core.analysis.importance import Importance, permutation_importance
from mltk.core.analysis.outliers import outliers
from mltk.core.analysis.report import charts
from mltk.core.analysis.report.markup import Figure, Safe, folded, image, join, table, tag
from mltk.core.contract.scorer import Scorer, decimals_for, detail_tables
from mltk.core.errors import format_value
from mltk.core.onnx.ports import Array, Feeds
from mltk.core.scoring.charts import OfExamples, bars
from mltk.core.scoring.uncertainty import units_of
from mltk.core.training.job import Job
from mltk.core.training.prepare import PreparedData

_MISTAKES, _COLUMNS, _CHARACTERS, _NAMES = 10, 40, 240, 100
_UNFOLDED = 30  # Rows of a table.


def figures(scorer: Scorer[Any], *, of_examples: bool = False) -> Iterator[Safe]:
    """Yield the head's charts that sum examples up, or else those that show single ones."""
    for title, draw in scorer.charts().items():
        if isinstance(draw, OfExamples) == of_examples:
            yield charts.chart(title, draw)


def measure_importance(job: Job, prepared: PreparedData, validation: Feeds) -> Importance | None:
    head, masks = prepared.head, prepared.spec.inspector.column_masks()
    if head.output_names or not (head.has_loss and masks):
        return None
    return permutation_importance(job, head, masks, units_of(validation))


def importance(found: Importance) -> Safe:
    """Return the chart of the columns that matter, with a word on all the others."""
    notes = [formatting.columns_that_matter(found.rises)]
    if any(found.rises.values()):
        notes.insert(0, "These matter:")
    if not found.rises:
        notes = ["Not measured: every row has trained a part of this model, which has no by_fold."]
    elif len(found.rises) < found.columns:
        notes.append(
            f"There was time for only the first {len(found.rises):,} of {found.columns:,}."
        )
    words = tag("p", " ".join(notes), style="quiet")
    if not (rises := {name: rise for name, rise in found.rises.items() if rise}):
        return tag("figure", tag("figcaption", "Importance"), words)
    label = "rise in the loss when a column is shuffled"
    return tag("div", charts.chart("Importance", bars, rises, label), words)


def tables(scorer: Scorer[Any], run: str) -> Iterator[Safe]:
    """Yield the head's tables, such as that by class. `run` is as a command would name it."""
    for title, header, rows in detail_tables(scorer.details()):
        listed = table(header, rows[:_NAMES])
        yield tag("h2", title)
        yield folded(f"{min(len(rows), _NAMES)} rows", listed) if len(rows) > _UNFOLDED else listed
        if len(rows) > _NAMES:
            rest = f" lists the other {len(rows) - _NAMES:,}."
            yield tag("p", tag("code", f"mltk evaluate {run} DATA"), rest, style="quiet")


def outlying(prepared: PreparedData, validation: Feeds) -> Iterator[Safe]:
    few = outliers(prepared.spec.head, validation, prepared.valid.table.rows)
    if few and few["share"] > 0.5:
        yield tag("p", formatting.outliers(few), style="caution")


def mistakes(prepared: PreparedData, scorer: Scorer[Any]) -> tuple[str, Safe] | None:
    """Return a title, and a table of the examples that went worst."""
    badness, columns = scorer.rank()
    worst = np.argsort(-badness, kind="stable")[: min(_MISTAKES, int((badness > 0).sum()))]
    if not len(worst):
        return None
    examples = prepared.valid.take(worst)
    answers = _with_differences([values[worst].tolist() for values in columns.values()])
    shown = list(zip(columns, answers, strict=True))
    shown.append(("row", examples.table.rows.tolist()))
    inputs = list(prepared.spec.inspector.preview(examples).items())
    for name, values in inputs[:_COLUMNS]:
        shown.append((name, [_cell(scorer, *pair) for pair in zip(worst, values, strict=True)]))
    title = "The worst mistakes" if prepared.task.target else "The strangest examples"
    listed = table([name for name, _ in shown], zip(*(c for _, c in shown), strict=True))
    if len(inputs) <= _COLUMNS:
        return title, listed
    rest = f"These are the first {_COLUMNS} of {len(inputs):,} columns. Find the rest by the row."
    return title, join(listed, tag("p", rest, style="quiet"))


def _with_differences(columns: list[list[Any]]) -> list[list[Any]]:
    """Write numbers out if their usual digits would hide how those of one row differ."""
    rows = [
        sorted({v for v in row if isinstance(v, float) and np.isfinite(v)})
        for row in zip(*columns, strict=True)
    ]
    neighbours = [pair for row in rows for pair in itertools.pairwise(row)]
    decimals = max((decimals_for(high - low) for low, high in neighbours), default=0)
    if all(len(format_value(v).partition(".")[2]) >= decimals for pair in neighbours for v in pair):
        return columns
    return [
        [Figure(f"{v:z,.{decimals}f}") if isinstance(v, float) else v for v in own]
        for own in columns
    ]


def _cell(scorer: Scorer[Any], position: int, value: str | Array) -> str:
    if isinstance(value, str):
        return _cut(value)
    if (drawn := scorer.illustrate(position, value)) is None:
        return _thumbnail(value)
    Image.fromarray(drawn).save(file := io.BytesIO(), "JPEG", quality=90)
    return image(file.getvalue(), "jpeg", "the image, with its mistakes", "picture")


def _cut(text: str) -> str:
    return text if len(text) <= _CHARACTERS else f"{text[:_CHARACTERS]}…"


def _thumbnail(pixels: Array) -> Safe:
    picture = Image.fromarray(pixels.squeeze(2) if pixels.shape[2] == 1 else pixels)
    picture.thumbnail((96, 96))
    picture.save(file := io.BytesIO(), "PNG")
    return image(file.getvalue(), "png", "the image", "thumbnail")
