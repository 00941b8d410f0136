"""What a trained model's validation examples show: its mistakes, and what it leans on."""

import io
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from mltk.core.heads import Classify, Generate, Regress, Score
from mltk.core.kinds.schema import Examples, Schema, spaced
from mltk.core.kinds.table.schema import TableSchema
from mltk.core.kinds.text.sentences import Sentences
from mltk.core.report import charts
from mltk.core.report.markup import Safe, image, table
from mltk.core.tensors import Array, Feeds
from mltk.core.training.job import Job
from mltk.core.training.prepare import Prepared

_MISTAKES, _COLUMNS, _CHARACTERS = 10, 12, 240
_SECONDS, _ROWS, _REPEATS = 5, 1000, 3  # For the importance of columns.


def figures(job: Job, prepared: Prepared, validation: Feeds) -> Iterator[Safe]:
    head, truth = job.head, validation.get("truth", np.zeros(0))
    answers = head.answers(validation["outputs"])
    if isinstance(head, Classify):
        chances = answers["probabilities"]
        yield charts.chart("Confusion", charts.confusion, head.classes, truth, chances.argmax(1))
        yield charts.chart(
            "Calibration", charts.calibration, chances.max(1), chances.argmax(1) == truth
        )
    elif isinstance(head, Regress):
        yield charts.chart("Residuals", charts.residuals, answers["prediction"], truth)
        yield charts.chart("Calibration", charts.mean_by_prediction, answers["prediction"], truth)
    elif isinstance(head, Generate):
        label = "share of characters to change"
        yield charts.chart(
            "Distance from the true text", charts.histogram, _edits(answers, truth), label
        )
    elif isinstance(head, Score):
        yield charts.chart("Scores", charts.histogram, answers["prediction"], "higher is stranger")
    schema = prepared.blueprint.schema
    if (
        isinstance(schema, TableSchema)
        and isinstance(head, Classify | Regress)
        and (found := importance(job, schema))
    ):
        yield charts.chart(
            "Importance", charts.bars, found, "rise in the loss when a column is shuffled"
        )


def importance(job: Job, schema: TableSchema) -> dict[str, float]:
    """By permutation (Breiman, 2001). Empty if the table is too wide for the time."""
    head, deadline = job.head, time.monotonic() + _SECONDS
    assert isinstance(head, Classify | Regress)
    batch = job.valid.batch(spaced(len(job.valid), _ROWS).tolist())
    random = torch.Generator().manual_seed(0)

    def loss(inputs: list[torch.Tensor]) -> float:
        with torch.no_grad():
            return float(
                head.losses(job.model(*inputs).cpu().numpy(), batch.target.cpu().numpy()).mean()
            )

    found, before = {}, loss(list(batch.inputs))
    for field in schema.fields:
        # A date's weekday and a number's flag for gaps are shuffled with it.
        masks = [
            batch.target.new_tensor([c.source == field.name for c in part], dtype=torch.bool)
            for part in (schema.shape.numbers, schema.shape.categories)
        ]
        orders = (torch.randperm(len(batch.target), generator=random) for _ in range(_REPEATS))
        after = [
            loss([x[order].where(m, x) for x, m in zip(batch.inputs, masks, strict=True)])
            for order in orders
        ]
        found[field.name] = float(np.mean(after)) - before
        if time.monotonic() > deadline:
            return {}
    return found


def mistakes(job: Job, prepared: Prepared, validation: Feeds) -> tuple[str, Safe] | None:
    """A title, and the examples with the greatest loss."""
    head, outputs, truth = job.head, validation["outputs"], validation.get("truth", np.zeros(0))
    answers, title = head.answers(outputs), "The worst mistakes"
    given = answers["prediction"]
    if isinstance(head, Classify):
        named = np.array(head.classes, object)[truth]
        badness = head.losses(outputs, truth) * (named != given)
        columns = {
            "true": named,
            "predicted": given,
            "probability": answers["probabilities"].max(1),
        }
    elif isinstance(head, Regress):
        badness, columns = np.abs(given - truth), {"true": truth, "predicted": given}
    elif isinstance(head, Generate):
        badness, columns = _edits(answers, truth), {"true": truth, "written": given}
    elif isinstance(head, Score):
        badness, columns, title = given - given.min(), {"score": given}, "The strangest examples"
    else:
        return None
    worst = np.argsort(-badness, kind="stable")[: min(_MISTAKES, int((badness > 0).sum()))]
    if not len(worst):
        return None
    shown = [(name, values[worst].tolist()) for name, values in columns.items()]
    shown += _inputs(prepared.blueprint.schema, prepared.valid, worst)
    return title, table(
        [name for name, _ in shown], zip(*(cells for _, cells in shown), strict=True)
    )


def _inputs(schema: Schema, examples: Examples, rows: Array) -> list[tuple[str, list[object]]]:
    some = examples.take(rows)
    found: list[tuple[str, list[object]]] = [("row", some.table.rows.tolist())]
    names = [name for name in schema.shown(examples) if name and name in some.table.cells]
    if some.items is not None and some.items.ndim == 4:
        found.append(("image", list(map(_thumbnail, some.items))))
    for name in names[:_COLUMNS]:
        texts = some.table[name].texts()
        if some.items is not None and some.items.ndim == 4:  # Not the folders above its class.
            texts = np.array(["/".join(Path(text).parts[-2:]) for text in texts], object)
        found.append((name, [t if len(t) <= _CHARACTERS else f"{t[:_CHARACTERS]}…" for t in texts]))
    if isinstance(examples.context, Sentences) and some.items is not None:
        words, owners = examples.context.words.values, examples.context.words.owners
        near = (np.arange(max(0, at - 5), min(len(words), at + 6)) for at in some.items)
        found.append(
            (
                "in",
                [
                    " ".join(words[n[owners[n] == owners[at]]])
                    for n, at in zip(near, some.items, strict=True)
                ],
            )
        )
    return found


def _thumbnail(pixels: Array) -> Safe:
    picture = Image.fromarray(pixels.squeeze(2) if pixels.shape[2] == 1 else pixels)
    picture.thumbnail((96, 96))
    picture.save(file := io.BytesIO(), "PNG")
    return image(file.getvalue(), "png", "the image", "thumbnail")


def _edits(answers: Feeds, truth: Array) -> Array:
    from rapidfuzz.distance import Levenshtein

    return np.array(list(map(Levenshtein.normalized_distance, answers["prediction"], truth)))
