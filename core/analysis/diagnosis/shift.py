"""Examples of any kind as rows of numbers, for a classifier that tells two sets apart."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.stats import ks_2samp
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict

from mltk.core.contract.inspector import Inspector
from mltk.core.data.dataset import Dataset
from mltk.core.data.examples import evenly_spaced
from mltk.core.onnx.ports import Array

_ROWS, _COLUMNS = 1500, 200


@dataclass(frozen=True)
class Features:
    names: list[str]
    values: Array  # [examples, len(names)]
    categories: int = 0  # How many of the last columns are ids.

    @staticmethod
    def of(inspector: Inspector, data: Dataset, most: int = _ROWS) -> "Features":
        rows = torch.from_numpy(evenly_spaced(len(data), most))
        batches = [data.batch(part) for part in rows.tensor_split(min(len(rows), data.steps(128)))]
        names, parts = zip(*map(inspector.features, batches), strict=True)
        tabular = batches[0].inputs if inspector.column_masks() else ()
        ids = sum(tensor.shape[1] for tensor in tabular if not tensor.is_floating_point())
        return Features(names[0], torch.cat(parts).cpu().numpy(), ids)


def shift(known: Features, new: Features) -> dict[str, Any]:
    """Return how well a classifier tells the two apart, and the columns that differ most."""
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
    some = both[:, evenly_spaced(both.shape[1], _COLUMNS)]
    chances = cross_val_predict(model, some, origin, cv=folds, method="predict_proba")
    auc = float(roc_auc_score(origin, chances[:, 1]))
    noise = np.sqrt((1 / sizes[0] + 1 / sizes[1]) / 12)
    return {
        "auc": auc,
        "apart": bool(auc > 0.5 + max(0.1, 3 * noise)),
        "columns": [{"name": name, "distance": gap} for name, gap in list(moved.items())[:10]],
    }


def _distance(known: Features, new: Features, column: int) -> float:
    """Return the Kolmogorov-Smirnov distance of numbers, or the total variation of categories."""
    old, now = known.values[:, column], new.values[:, column]
    if column < len(known.names) - known.categories:
        return float(ks_2samp(old, now, method="asymp").statistic)
    levels = int(max(old.max(), now.max())) + 1
    before, after = (np.bincount(v.astype(int), minlength=levels) / len(v) for v in (old, now))
    return float(np.abs(before - after).sum() / 2)
