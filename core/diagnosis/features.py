"""Examples of any kind as rows of numbers, for a classifier that tells two sets apart."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.stats import ks_2samp
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict

from mltk.core.kinds.graph.shape import GraphShape
from mltk.core.kinds.image.shape import ImageShape
from mltk.core.kinds.schema import spaced
from mltk.core.kinds.sequences.shape import SeriesShape, TextShape
from mltk.core.kinds.table.shape import TableShape
from mltk.core.tensors import Array
from mltk.core.training.data import Batch, Dataset

_ROWS, _WORDS, _COLUMNS = 1500, 100, 200


@dataclass(frozen=True)
class Features:
    names: list[str]
    values: Array  # [examples, len(names)]
    categories: int = 0  # How many of the last columns are ids.

    @staticmethod
    def of(shape: Any, data: Dataset, most: int = _ROWS) -> "Features":
        rows = torch.from_numpy(spaced(len(data), most))
        parts = [
            _described(shape, data.batch(part))
            for part in rows.tensor_split(min(len(rows), data.steps(128)))
        ]
        values = torch.cat([part for _, part in parts]).cpu().numpy()
        return Features(
            parts[0][0], values, len(shape.categories) if isinstance(shape, TableShape) else 0
        )


def _described(shape: Any, batch: Batch) -> tuple[list[str], torch.Tensor]:
    first, *rest = batch.inputs
    if isinstance(shape, TableShape):
        return [c.name for c in shape.numbers + shape.categories], torch.cat([first, *rest], 1)
    if isinstance(shape, ImageShape):
        grid = torch.nn.functional.adaptive_avg_pool2d(first, 4).flatten(1)
        overall = [
            first.mean((1, 2, 3)),
            first.std((2, 3)).mean(1),
            first.diff(dim=3).abs().mean((1, 2, 3)),
        ]
        names = ["brightness", "contrast", "sharpness", *["layout"] * grid.shape[1]]
        return names, torch.cat([torch.stack(overall, 1), grid], 1)
    if isinstance(shape, GraphShape):
        if not shape.whole:
            degrees = rest[0][1].bincount(minlength=len(first))[:, None]
            return ["degree", *shape.features], torch.cat([degrees, first], 1)[rest[-1]]
        sizes = rest[-1][:, None]
        sums = first.new_zeros(len(sizes), first.shape[1]).index_add(0, rest[-2], first)
        return ["size", *shape.features], torch.cat([sizes, sums / sizes], 1)
    lengths = rest[0][:, None]
    if isinstance(shape, SeriesShape):
        moments = [lengths, first.sum(1) / lengths, first.square().sum(1) / lengths]
        return ["length", *shape.channels * 2], torch.cat(moments, 1)
    assert isinstance(shape, TextShape)
    words, ids = (
        ["unknown words", *shape.tokens[:_WORDS]],
        first if first.ndim == 2 else first[..., 0],
    )
    counts = (ids[..., None] == 1 + torch.arange(len(words), device=ids.device)).sum(1)
    return ["length", *words], torch.cat([lengths, counts / lengths], 1)


def shift(known: Features, new: Features) -> dict[str, Any]:
    """How well a classifier tells the two apart, and the columns that differ most."""
    sizes = len(known.values), len(new.values)
    moved: dict[str, float] = {}
    if min(sizes) < 6:
        return {"auc": None, "apart": False, "columns": []}
    gaps = np.array([_distance(known, new, column) for column in range(len(known.names))])
    # Chance alone reaches this in one column or another 1% of the time (Smirnov's bound).
    chance = np.sqrt(np.log(200 * len(gaps)) / 2 * (1 / sizes[0] + 1 / sizes[1]))
    for column in np.argsort(-gaps):
        if gaps[column] > max(0.1, chance):
            moved.setdefault(known.names[column], float(gaps[column]))
    both, origin = np.vstack([known.values, new.values]), np.repeat([0, 1], sizes)
    model = HistGradientBoostingClassifier(max_iter=40, max_depth=4, min_samples_leaf=5)
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    some = both[:, spaced(both.shape[1], _COLUMNS)]
    auc = float(
        roc_auc_score(
            origin, cross_val_predict(model, some, origin, cv=folds, method="predict_proba")[:, 1]
        )
    )
    noise = np.sqrt((1 / sizes[0] + 1 / sizes[1]) / 12)
    return {
        "auc": auc,
        "apart": bool(auc > 0.5 + max(0.1, 3 * noise)),
        "columns": [{"name": name, "distance": gap} for name, gap in list(moved.items())[:10]],
    }


def _distance(known: Features, new: Features, column: int) -> float:
    """From 0 to 1: Kolmogorov and Smirnov's for numbers, and the total variation for categories."""
    old, now = known.values[:, column], new.values[:, column]
    if column < len(known.names) - known.categories:
        return float(ks_2samp(old, now, method="asymp").statistic)
    levels = int(max(old.max(), now.max())) + 1
    shares = [
        np.bincount(values.astype(int), minlength=levels) / len(values) for values in (old, now)
    ]
    return float(np.abs(shares[0] - shares[1]).sum() / 2)
