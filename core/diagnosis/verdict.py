"""The tree that an experienced person walks. Losses are in units of the trivial model's."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from mltk.core.diagnosis.experiments import error_of_mean
from mltk.core.diagnosis.trials import Trial
from mltk.core.errors import listing
from mltk.core.options import as_flags
from mltk.core.tensors import Array

_LOW = 0.03  # A training loss that leaves nothing to gain.
_GAP = 0.2  # Between training and validation, that is overfitting.
_DROP = 0.1  # Between validation and test, that needs a cause.
_NEW = 0.02  # Of the test examples, in classes that training lacked.
_GAIN = 0.05  # By which another model is clearly better.
_TREES = 0.12  # The same for trees, which are of another family and often a little ahead.
_ORDER = {"retrained": 0, "simpler": 0, "more flexible": 1, "boosted trees": 2}


@dataclass(frozen=True)
class Verdict:
    name: str
    evidence: str
    change: Mapping[str, Any] = field(default_factory=dict)  # The options to try next.
    needs_data: bool = False  # No option mends it.


@dataclass(frozen=True)
class Evidence:
    train: Array  # The losses of single answers.
    valid: Array
    test: Array | None
    scale: float  # The trivial model's loss.
    history: Sequence[Mapping[str, float]]
    shift: Mapping[str, Any] | None
    strange: float  # The share of test examples that were left out, for a class that is new.


def walk(found: Evidence, trials: Callable[[], Iterable[Trial]]) -> Verdict:
    """`trials` trains other models, so it is called only if the losses leave the question open."""
    if verdict := _overfitting(found) or _mismatch(found):
        return verdict
    train, valid = found.train.mean(), found.valid.mean()
    if 0 <= train < _LOW * found.scale:
        return Verdict(
            "good", f"The loss is low in training ({train:.3g}) and in validation ({valid:.3g})."
        )
    tried = list(trials())
    if not tried:
        return Verdict(
            "good",
            f"Validation ({valid:.3g}) is close to training ({train:.3g}). "
            "No other model could be tried in the time.",
        )
    better = sorted((t for t in tried if _is_better(t, found)), key=lambda t: t.valid.mean())
    for trial in sorted(better, key=lambda t: (_ORDER[t.role], list(t.change) != ["max_time"])):
        # A little from retraining does not explain a lot from a more flexible model.
        if valid - trial.valid.mean() > (valid - better[0].valid.mean()) / 3:
            name = "model_bias" if _ORDER[trial.role] else "optimisation"
            return Verdict(name, _told(trial, train, valid), trial.change)
    return Verdict(
        "good",
        f"Validation ({valid:.3g}) is close to training ({train:.3g}), and none of {len(tried)} "
        "other models was clearly better. What is left looks like noise, or needs other inputs.",
    )


def _overfitting(found: Evidence) -> Verdict | None:
    train, valid, scale = found.train.mean(), found.valid.mean(), found.scale
    sure = valid - train > 2 * error_of_mean(found.valid) or valid > scale
    if valid - train > _GAP * scale and train < min(0.65 * valid, 0.8 * scale) and sure:
        return Verdict(
            "overfitting",
            f"The training loss is {train:.3g}, and the validation loss {valid:.3g}. The model has "
            "learnt what is peculiar to its examples. More data helps most; or hold it back.",
        )
    if found.history and valid > 2 * _GAP * scale:  # The kept epoch hides what came after it.
        last, best = found.history[-1], min(line["valid_loss"] for line in found.history)
        if last["train_loss"] < 0.35 * best and last["valid_loss"] > best + _GAP * scale:
            return Verdict(
                "overfitting",
                f"Training drove its loss down to {last['train_loss']:.3g}, while the validation "
                f"loss rose from {best:.3g} to {last['valid_loss']:.3g}. An early epoch was kept.",
            )
    return None


def is_worse_on_test(found: Evidence) -> bool:
    if found.test is None:
        return False
    drop = found.test.mean() - found.valid.mean()
    noise = (error_of_mean(found.test) ** 2 + error_of_mean(found.valid) ** 2) ** 0.5
    return bool(drop > max(_DROP * found.scale, min(2 * noise, found.scale)))


def _mismatch(found: Evidence) -> Verdict | None:
    if found.strange > _NEW:
        return Verdict(
            "mismatch",
            f"{found.strange:.0%} of the test examples have a class that training never saw. "
            "Add such examples to the training data.",
            needs_data=True,
        )
    # A model that has learnt nothing has another fault first, unless the test is far worse still.
    far = found.test is not None and found.test.mean() > found.valid.mean() + found.scale
    learnt = far or found.valid.mean() < 0.9 * found.scale
    if found.test is None or not (
        learnt and is_worse_on_test(found) and found.shift and found.shift["apart"]
    ):
        return None
    moved = listing(column["name"] for column in found.shift["columns"])
    return Verdict(
        "mismatch",
        f"The loss is {found.valid.mean():.3g} in validation and {found.test.mean():.3g} on the "
        f"test data, and a classifier tells the two apart (AUC {found.shift['auc']:.2f}). "
        + (f"What moved: {moved}." if moved else "No single column moved; their relation did."),
    )


def _is_better(trial: Trial, found: Evidence) -> bool:
    """In training and in validation both: fitting the noise more closely is no mend."""
    gains = found.valid - trial.valid
    least = (_TREES if trial.role == "boosted trees" else _GAIN) * found.scale
    trains_lower = trial.train.mean() < found.train.mean() - _GAIN * found.scale / 2
    return bool(
        trains_lower and gains.mean() > max(least, min(2 * error_of_mean(gains), found.scale))
    )


def _told(trial: Trial, train: float, valid: float) -> str:
    who = {
        "retrained": "The same network, retrained briefly,",
        "simpler": "A simpler network, which this one could imitate,",
        "more flexible": "Retraining does not help, but a more flexible network",
        "boosted trees": "Retraining does not help, but a model of boosted trees",
    }[trial.role]
    flags = f" ({' '.join(as_flags(trial.change))})" if trial.change else ""
    return (
        f"{who} lowers the training loss from {train:.3g} to {trial.train.mean():.3g}, and the "
        f"validation loss from {valid:.3g} to {trial.valid.mean():.3g}{flags}."
    )
