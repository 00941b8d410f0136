"""The figures that each task is judged by."""

from collections.abc import Sequence

import numpy as np
from sklearn import metrics

from mltk.plugins import Array
from mltk.plugins.heads.classify.thresholds import ABSTAINED


def of_classes(
    truth: Array, chosen: Array, probabilities: Array, positive: int | None, weights: Array | None
) -> dict[str, float | None]:
    """Score positions of classes. A negative `truth` is a class that the model does not have."""
    known = np.flatnonzero(truth >= 0)
    scores = {
        "accuracy": float(metrics.accuracy_score(truth, chosen, sample_weight=weights)),
        "auc": None,
    }
    if positive is None:
        del scores["auc"]
        seen = np.setdiff1d(np.union1d(truth, chosen), [ABSTAINED])
        how = {"labels": seen, "average": "macro", "sample_weight": weights, "zero_division": 0}
        scores["macro_f1"] = float(metrics.f1_score(truth, chosen, **how))
    else:
        actual = truth == positive
        if 0 < actual.sum() < len(actual):
            scores["auc"] = float(
                metrics.roc_auc_score(actual, probabilities[:, positive], sample_weight=weights)
            )
        figures = metrics.precision_recall_fscore_support(
            actual, chosen == positive, average="binary", sample_weight=weights, zero_division=0
        )
        scores |= dict(zip(("precision", "recall", "f1"), map(float, figures[:3]), strict=True))
    chances = probabilities[known, truth[known]].astype(float).clip(1e-15, 1)
    counts = np.ones(len(known)) if weights is None else weights[known]
    log_loss = float(0.0 - counts @ np.log(chances) / counts.sum()) if counts.sum() else None
    return {**scores, "log_loss": log_loss}


def auc_terms(scores: Array, hits: Array, weights: Array) -> Array:
    """Return a value for each example whose mean is the AUC, and varies as it does (DeLong)."""
    places = np.unique(scores, return_inverse=True)[1]
    yes, no = (np.bincount(places, weights * own) for own in (hits, ~hits))
    below, above = (no.cumsum() - no / 2) / no.sum(), 1 - (yes.cumsum() - yes / 2) / yes.sum()
    auc, share = below @ yes / yes.sum(), yes.sum() / weights.sum()
    terms: Array = np.where(
        hits, auc + (below[places] - auc) / share, auc + (above[places] - auc) / (1 - share)
    )
    return terms


def of_labels(
    truth: Array, chosen: Array, probabilities: Array, weights: Array | None
) -> dict[str, float | None]:
    """Score matrices `[examples, labels]`. The means over labels take those that occur."""
    occur, how = np.flatnonzero(truth.any(0)), {"sample_weight": weights, "zero_division": 0}
    precisions = [
        metrics.average_precision_score(
            truth[:, label], probabilities[:, label], sample_weight=weights
        )
        for label in occur
    ]
    each = metrics.f1_score(truth, chosen, average=None, **how)[occur]
    return {
        "micro_f1": float(metrics.f1_score(truth, chosen, average="micro", **how)),
        "macro_f1": float(each.mean()) if len(occur) else None,
        "mean_average_precision": float(np.mean(precisions)) if len(occur) else None,
        "exact_match": float(metrics.accuracy_score(truth, chosen, sample_weight=weights)),
    }


def by_name(
    names: Sequence[str], truth: Array, chosen: Array, weights: Array | None
) -> dict[str, dict[str, float]]:
    """Return the precision, recall, F1 and support of each class, or of each label."""
    figures = metrics.precision_recall_fscore_support(
        truth, chosen, labels=range(len(names)), sample_weight=weights, zero_division=0
    )
    rows = zip(*(values.tolist() for values in figures), strict=True)
    titles = ("precision", "recall", "f1", "support")
    return {n: dict(zip(titles, row, strict=True)) for n, row in zip(names, rows, strict=True)}


def of_numbers(truth: Array, predicted: Array, weights: Array | None) -> dict[str, float | None]:
    return {
        "rmse": float(metrics.root_mean_squared_error(truth, predicted, sample_weight=weights)),
        "mae": float(metrics.mean_absolute_error(truth, predicted, sample_weight=weights)),
        "r2": float(metrics.r2_score(truth, predicted, sample_weight=weights))
        if np.ptp(truth)
        else None,
    }


def of_texts(truth: list[str], written: list[str], by_character: bool) -> dict[str, float | None]:
    """Score texts. A token is what lies between spaces, or else a character."""
    from rapidfuzz.distance import Levenshtein
    from sacrebleu.metrics.bleu import BLEU
    from sacrebleu.metrics.chrf import CHRF

    pairs = [
        (a, b) if by_character else (a.split(), b.split())
        for a, b in zip(truth, written, strict=True)
    ]
    bleu = BLEU(tokenize="char" if by_character else "13a", force=True)
    return {
        "bleu": bleu.corpus_score(written, [truth]).score,
        "chrf": CHRF().corpus_score(written, [truth]).score,
        "exact_match": sum(a == b for a, b in pairs) / len(pairs),
        "token_error_rate": sum(Levenshtein.distance(a, b) for a, b in pairs)
        / sum(len(a) for a, _ in pairs),
    }
