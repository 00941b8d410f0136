"""The figures that each task is judged by."""

import numpy as np
from sklearn import metrics

from mltk.core.tensors import Array


def of_classes(
    truth: Array, chosen: Array, probabilities: Array, positive: int | None
) -> dict[str, float | None]:
    """Classes are positions; a negative `truth` is a class that the model does not have."""
    known = np.flatnonzero(truth >= 0)
    found = {"accuracy": float(metrics.accuracy_score(truth, chosen)), "auc": None}
    if positive is None:
        del found["auc"]
        found["macro_f1"] = float(metrics.f1_score(truth, chosen, average="macro", zero_division=0))
    else:
        actual = truth == positive
        if 0 < actual.sum() < len(actual):
            found["auc"] = float(metrics.roc_auc_score(actual, probabilities[:, positive]))
        figures = metrics.precision_recall_fscore_support(
            actual, chosen == positive, average="binary", zero_division=0
        )
        found |= dict(zip(("precision", "recall", "f1"), map(float, figures[:3]), strict=True))
    chances = probabilities[known, truth[known]].astype(float).clip(1e-15, 1)
    return {**found, "log_loss": float(0.0 - np.log(chances).mean()) if len(known) else None}


def of_numbers(truth: Array, predicted: Array) -> dict[str, float | None]:
    return {
        "rmse": float(metrics.root_mean_squared_error(truth, predicted)),
        "mae": float(metrics.mean_absolute_error(truth, predicted)),
        "r2": float(metrics.r2_score(truth, predicted)) if np.ptp(truth) else None,
    }


def of_texts(truth: list[str], written: list[str], by_character: bool) -> dict[str, float | None]:
    """A token is what lies between spaces, or else a character."""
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
