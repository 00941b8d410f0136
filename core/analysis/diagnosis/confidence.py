"""How far a validation score may be from the score on all such data."""

import math
from typing import Any

import numpy as np

from mltk.core.contract.scorer import Scorer
from mltk.core.scoring.uncertainty import interval, mean_intervals, units_of

_RISK = 0.05


def confidence_interval(scorer: Scorer[Any], models: int, epsilon: float) -> dict[str, Any]:
    """Bootstrap the head's metric. `models` were compared on these examples, as each epoch's was.

    The answers of one sequence or group are not independent, so those are drawn and counted.
    """
    units, bound = units_of(scorer.answers), None
    size = int(units.max()) + 1
    if means := scorer.mean_metrics():
        metric, each, finish = means[0]
        value: float | None = float(finish(np.average(each, weights=scorer.weights)))
        [ends] = mean_intervals(means[:1], scorer.answers)
        bound = hoeffding(size, models, epsilon) if each.dtype == bool else None
    else:
        value, ends = interval([scorer], metric := scorer.main_metric())
    return {
        "metric": metric,
        "value": value,
        "interval": ends or [value, value],
        "examples": size,
        "answers": len(units),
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
