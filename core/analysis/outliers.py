"""Finds whether a few validation rows carry much of the loss."""

from typing import Any

import numpy as np

from mltk.core.contract.head import Head, Supervised
from mltk.core.onnx.ports import WEIGHT, Array, Feeds
from mltk.core.settings import Training

_MOST_ROWS = 10
_SHARE = 0.02  # Of the answers, that are few. Of normal errors, it takes 6% to carry a third.
_BY_CHANCE = 10  # One answer may well have this many times the mean loss.


def outliers(head: Head, validation: Feeds, rows: Array) -> dict[str, Any] | None:
    """Return the fewest of `rows` that carry over a third of the loss, if they are few."""
    import torch

    if not (isinstance(head, Supervised) and head.has_loss and head.layout.by_row):
        return None
    outputs, truth = validation["outputs"], validation["truth"]
    if head.output_names or not len(outputs) == len(rows) >= 2 * _BY_CHANCE:
        return None
    tensors = map(torch.from_numpy, (outputs, head.encode(truth)))
    losses = head.for_training(Training()).losses(*tensors).double().numpy()
    weights = validation.get(WEIGHT, np.ones(len(losses)))
    parts = losses * weights
    if parts.min() < 0 or not parts.any():  # A share of such a loss means nothing.
        return None
    order = np.argsort(-parts, kind="stable")
    shares = parts[order].cumsum() / parts.sum()
    count = 1 + int(np.argmax(shares > max(1 / 3, _BY_CHANCE / len(parts))))
    if count > np.clip(_SHARE * len(parts), 1, _MOST_ROWS):
        return None
    # Those that are about as bad belong with them.
    count = min(_MOST_ROWS, int((parts >= parts[order[count - 1]] / 2).sum()))
    return {
        "rows": rows[order[:count]].tolist(),
        "share": float(shares[count - 1]),
        "answers": len(parts),
        "mean": float(np.average(losses, weights=weights)),
        "mean_of_others": float(np.average(losses[order[count:]], weights=weights[order[count:]])),
    }
