"""What `--weight` needs beyond a weighted loss, for a weight of 2 to be the row twice.

Much in training counts rows: the steps of an epoch, the rows of a leaf or of a random sample. And
what validation decides must not hang on one row, however much that weighs.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from mltk.core.contract.head import Head
from mltk.core.contract.reader import Sketch
from mltk.core.data.dataset import Dataset
from mltk.core.data.examples import Examples
from mltk.core.data.fingerprints import first_equal
from mltk.core.data.task import Task
from mltk.core.onnx.ports import Array
from mltk.core.training.weighted import read_weights

_MOST_COUNTED = 20_000  # Rows that whole weights are spelt out to exactly.
_SPREAD_TO = 2000  # Rows, about, that any other weights of a small table are spread over.
_LEAST_TOTAL = 500  # That small weights are scaled up to, as long as light rows stay under 1.
_MOST_TIMES = 100  # That one input of a table of counts outweighs all the others.
_HEAVIEST = 5  # Fewer inputs than this cannot be all that matters.


def tempered(weights: Array, twins: Array | None = None) -> Array:
    """Return the weights, with those few that would drown the rest lowered to the next heaviest.

    Twins are weighed together and lowered alike, so the shares of their targets stay.
    """
    inputs = np.arange(len(weights)) if twins is None else np.unique(twins, return_inverse=True)[1]
    totals = np.bincount(inputs, weights)
    if len(totals) < 2 * _HEAVIEST:
        return weights
    usual = np.partition(totals, -_HEAVIEST)[-_HEAVIEST]
    huge = totals > max(4 * usual, np.minimum(totals, usual).sum() / 10)
    lowered: Array = weights * np.divide(usual, totals, np.ones(len(totals)), where=huge)[inputs]
    return lowered


def as_counts(weights: torch.Tensor) -> torch.Tensor:
    """Return weights as numbers of rows. Those too small for that, such as shares, scale up."""
    usual = tempered(weights.double().numpy(force=True))
    light = float(np.quantile(usual, 0.1))
    return weights * max(1, 1 / float(usual.mean()), min(1 / light, _LEAST_TOTAL / usual.sum()))


def repeat_rows(data: Dataset, head: Head) -> Dataset:
    """Return a small table with each example repeated, the copies sharing its count of rows."""
    if len(data) > _MOST_COUNTED or not data.cheap_to_repeat:
        return data
    if (weights := head.split_weights(data.target)[2]) is None:
        return data
    counts = as_counts(weights).double().numpy(force=True)
    copies = _copies(tempered(counts))
    rows = np.repeat(np.arange(len(data)), copies)
    return with_weights(data, rows, (counts / copies)[rows])


def _copies(counts: Array) -> Array:
    """Return how many rows each count is to become."""
    if (counts % 1).any() or counts.sum() > _MOST_COUNTED:
        share = min(1, _SPREAD_TO / counts.sum()) if len(counts) < _SPREAD_TO else 0
        counts = np.maximum(1, (share * counts).round())
    return counts.astype(int)


def ready_to_split(examples: Examples, task: Task, sketch: Sketch) -> Examples:
    """Return the examples, repeated if they are a table of counts: a row an input and a target.

    Were an input's "yes" to validate and its "no" to train, all that is learnt would seem wrong.
    So in a table too large to repeat, the rows of an input become twins.
    """
    table = examples.table
    if not task.weight or examples.context is not None or examples.groups is not None:
        return examples
    inputs = _row_ids(pd.DataFrame(sketch.features(examples)))
    targets = _row_ids(pd.DataFrame({name: table[name].distinct[1] for name in task.targets}))
    pairs = _row_ids(pd.DataFrame({"input": inputs, "target": targets}))
    shared = (np.bincount(inputs)[inputs] > 1).mean() >= 0.5
    if not shared or pairs.max() + 1 < len(table) or targets.max() > max(1, len(table) / 4):
        return examples
    counts, small = read_weights(table[task.weight]), len(table) < _SPREAD_TO
    if small and (counts % 1).any():  # Shares, of an unknown number of rows.
        table.source.copied = True
        counts = np.maximum(1, (counts * _SPREAD_TO / tempered(counts, inputs).sum()).round())
    if small:  # Past this, the other inputs would be lost in rounding.
        totals, lowered = np.bincount(inputs, counts), tempered(counts, inputs)
        counts = np.ceil(counts * np.minimum(1, _MOST_TIMES * lowered.sum() / totals)[inputs])
    copies = _copies(np.ceil(tempered(counts, inputs)) if small else counts)
    if examples.rest or (not small and copies.max() == 1):
        return replace(examples, twins=first_equal(1 + inputs))
    repeated = examples.take(rows := np.repeat(np.arange(len(table)), copies))
    # Whole numbers are read alike whatever the file's decimal mark is.
    each, rest = np.divmod(counts, copies)
    shares = each[rows] + (np.arange(len(rows)) - np.searchsorted(rows, rows) < rest[rows])
    repeated.table.cells[task.weight] = pa.array([f"{share:.0f}" for share in shares])
    return repeated


def input_ids(examples: Examples, task: Task) -> Array | None:
    """Return a number that an example shares with its twins, or those with the same cells."""
    table = examples.table
    cells = {name: table[name].distinct[1] for name in table.cells if name not in task.aside}
    if examples.twins is not None or examples.items is not None or not cells:
        return examples.twins
    return _row_ids(pd.DataFrame(cells))


def _row_ids(frame: pd.DataFrame) -> Array:
    return pd.factorize(pd.util.hash_pandas_object(frame, index=False))[0]


def with_weights(data: Dataset, rows: Array, weights: Array) -> Dataset:
    """Return the examples at these positions, with other weights."""
    part = data.to(torch.device("cpu")).subset(rows)
    part.target[:, -1] = torch.from_numpy(weights)
    return part.to(data.batch([0]).target.device)
