"""How far a validation score may be from the score on all such data."""

import math
from typing import Any

import numpy as np

from mltk.core.heads import Classify, Head, Regress, Supervised
from mltk.core.tensors import SEQUENCE, Feeds

_RISK = 0.05
_DRAWS = 2000


def certainty(head: Head, validation: Feeds, models: int, epsilon: float) -> dict[str, Any]:
    """`models` is how many were compared on these examples, as each epoch's was.

    The answers of one sequence are not independent, so sequences are what is drawn and counted.
    """
    given, truth = head.answers(validation["outputs"])["prediction"], validation.get("truth")
    if isinstance(head, Regress):
        metric, each = "rmse", np.square(given - truth)
    elif isinstance(head, Classify):
        metric, each = "accuracy", given == np.array(head.classes, object)[truth]
    elif isinstance(head, Supervised):
        metric, each = "exact_match", given == truth
    else:
        metric, each = "mean", given.reshape(len(given), -1).mean(1)
    units = np.unique(validation.get(SEQUENCE, np.arange(len(each))), return_inverse=True)[1]
    totals, counts, size = np.bincount(units, each), np.bincount(units), int(units.max()) + 1
    random = np.random.default_rng(0)
    draws = (random.integers(size, size=size) for _ in range(_DRAWS))
    means = [totals[rows].sum() / counts[rows].sum() for rows in draws]
    figures = np.array([each.mean(), *np.quantile(means, [_RISK / 2, 1 - _RISK / 2])])
    value, *interval = (np.sqrt(figures) if metric == "rmse" else figures).tolist()
    bound = hoeffding(size, models, epsilon) if each.dtype == bool else None
    return {
        "metric": metric,
        "value": value,
        "interval": interval,
        "examples": size,
        "hoeffding": bound,
    }


def hoeffding(rows: int, models: int, epsilon: float) -> dict[str, Any]:
    """P(some model's error rate is off by more than eps) <= 2 |H| exp(-2 N eps^2)."""
    needed = math.log(2 * models / _RISK) / 2  # N eps^2, for that chance to be 5%.
    return {
        "models": models,
        "within": math.sqrt(needed / rows),
        "epsilon": epsilon,
        "chance": min(1.0, 2 * models * math.exp(-2 * rows * epsilon**2)),
        "rows_needed": math.ceil(needed / epsilon**2),
    }
