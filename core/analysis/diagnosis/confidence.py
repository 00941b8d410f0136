"""How far a validation score may be from the score on all such data."""

import math
from typing import Any

import numpy as np

from mltk.core.contract.head import Head, Supervised
from mltk.core.onnx.ports import WEIGHT, Feeds
from mltk.core.scoring.uncertainty import interval, mean_intervals, units_of

_RISK = 0.05


def confidence_interval(
    head: Head, validation: Feeds, models: int, epsilon: float
) -> dict[str, Any]:
    """Bootstrap the head's metric. `models` were compared on these examples, as each epoch's was.

    The answers of one sequence or group are not independent, so those are drawn and counted.
    """
    answers, truth = head.answers(validation), validation.get("truth", np.zeros(0))
    size, bound = int(units_of(answers).max()) + 1, None
    if means := head.mean_metrics(answers, truth):
        metric, each, finish = means[0]
        value: float | None = float(finish(np.average(each, weights=answers.get(WEIGHT))))
        [ends] = mean_intervals(means[:1], answers)
        bound = hoeffding(size, models, epsilon) if each.dtype == bool else None
    else:
        assert isinstance(head, Supervised)
        value, ends = interval([(head, answers)], metric := head.judge(answers))
    return {
        "metric": metric,
        "value": value,
        "interval": ends or [value, value],
        "examples": size,
        "answers": len(validation["outputs"]),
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
