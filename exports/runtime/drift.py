"""`mltk drift`: which inputs have moved since training, from the exported file alone."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from mltk.core.data.profile import ANSWER, Bounds, Histogram
from mltk.core.errors import MltkError, notice, quoted, silenced, suggestion
from mltk.core.io.table import name_key
from mltk.core.io.tables import Data
from mltk.core.onnx.ports import Array
from mltk.exports.runtime.exported_file import ExportedFile

_LEAST = 0.05  # A smaller change in a share is not worth an alarm, however sure it is.
_FEW = 32
_RISK = 0.01  # Of an alarm in any column, for data that has not moved.


def drift(
    model: ExportedFile, data: Data, ignore: Sequence[str], reading: dict[str, Any]
) -> list[dict[str, Any]]:
    if not model.spec.preprocessor.follows_rows:
        raise MltkError(
            "A series always moves on from its training data. To see whether its forecasts have "
            f"got worse, backtest them on the new values: mltk evaluate {model.path} DATA"
        )
    inspector = model.spec.inspector
    histograms = msgspec.convert(model.metadata["profile"], dict[str, Histogram])
    bounds = {name: one for name, one in inspector.bounds().items() if name not in histograms}
    if not (histograms or bounds):
        raise MltkError(f"{model.path} holds nothing to compare data with. Export it again.")
    if bounds:
        notice(
            "This model is from an earlier mltk, so it knows only ranges, medians and categories."
        )
    watched = [*histograms, *bounds]
    left_out = _left_out(model, watched, ignore)
    tallies: dict[str, Any] = defaultdict(int)
    with silenced():  # Prediction's notices would say the same again.
        for block, answers in model.stream_answers(data, (), reading):
            if block.feeds:
                columns = inspector.profiled(block.feeds) | {
                    ANSWER.format(n): v for n, v in answers.items()
                }
                for name in columns.keys() & histograms:
                    tallies[name] += histograms[name].tally(columns[name])
                for name, known in bounds.items():
                    tallies[name] += _tally(known, columns[name])
    rows, seen = [], model.metadata["metrics"]["valid"]["examples"]
    for name in (name for name in watched if name in tallies and name not in left_out):
        tally, histogram = tallies[name], histograms.get(name)
        score = histogram.distance(tally) if histogram else _distance(tally)
        sizes = (histogram.count, tally.sum()) if histogram else (seen, tally[0])
        # Chance alone passes this in one column or another with that risk (Smirnov's bound).
        chance = math.sqrt(math.log(2 * len(tallies) / _RISK) / 2 * sum(1 / n for n in sizes))
        chance *= math.sqrt(histogram.design_effect) if histogram else 1
        rows.append({"column": name, "score": score, "drifted": score > max(_LEAST, chance)})
    return sorted(rows, key=lambda row: -row["score"])


def _left_out(model: ExportedFile, watched: list[str], ignore: Sequence[str]) -> set[str]:
    """Return the columns to ignore, and the one that says when a row happened."""
    columns = [*watched, *model.metadata["schema"].get("layout", ())]
    known = {name_key(name.strip("()")) for name in columns}
    if unknown := [name for name in ignore if name_key(name.strip("()")) not in known]:
        raise MltkError(
            f"{model.path} has no column {quoted(unknown[0])}. {suggestion(unknown[0], watched)}"
        )
    keys = {name_key(name.strip("()")) for name in ignore}
    left_out = {name for name in watched if name_key(name.strip("()")) in keys}
    time = name_key(model.metadata.get("split", {}).get("time") or "")
    for name in (name for name in watched if name_key(name) == time and name not in left_out):
        notice(f"Leaving out {quoted(name)}: it says when a row happened, so it always moves on.")
        left_out.add(name)
    return left_out


def _tally(bounds: Bounds, values: Array) -> Array:
    """Count all values, those unlike any in training, and those on each side of the median."""
    if bounds.limits is None:
        known = {*bounds.levels, *[""] * bounds.gaps}
        complete = len(known) < _FEW  # Of many levels, the rare ones were not kept.
        return np.array(
            [len(values), sum(v not in known for v in values if complete or not v), 0, 0]
        )
    odd = np.isnan(values) & (not bounds.gaps)
    least, median, greatest = bounds.limits
    slack = 1e-5 * (greatest - least)  # The limits were stored in float32.
    odd |= (values < least - slack) | (values > greatest + slack)
    return np.array(
        [len(values), odd.sum(), (values < median - slack).sum(), (values > median + slack).sum()]
    )


def _distance(tally: Array) -> float:
    odd, below, above = tally[1:] / tally[0]
    return float(max(odd, below - 0.5, above - 0.5))
