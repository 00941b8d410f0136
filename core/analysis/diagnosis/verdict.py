"""The decision tree from a run's losses to a verdict. Losses are in units of the baseline's."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from mltk.core.analysis import formatting
from mltk.core.analysis.diagnosis.trials import Trial
from mltk.core.errors import counted, listing
from mltk.core.onnx.ports import Array
from mltk.core.options import as_flags
from mltk.core.scoring.uncertainty import error_of_mean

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
    unknown_share: float  # The share of test examples that were left out, for a class that is new.
    outliers: Mapping[str, Any] | None  # The few validation rows that carry much of the loss.
    baseline: Array  # The losses of the trivial model, on the answers of `valid`.
    over_baseline: Mapping[str, Any] | None  # How the run compares with it, if it has a target.
    columns_matter: bool  # Whether shuffling one raises the validation loss beyond chance.
    time_limit: float | None  # If training ran into it.

    @property
    def beats_baseline(self) -> bool:
        return self.over_baseline is None or self.over_baseline["verdict"] == "better"

    @property
    def has_learnt(self) -> bool:
        """Whether it beats the baseline for certain, or by much on examples too few to be sure."""
        gain = self.baseline.mean() - self.valid.mean()
        behind = self.over_baseline and self.over_baseline["value"] >= 0  # It is judged by a loss.
        return bool(self.beats_baseline or (gain > _DROP * self.scale and not behind))


def decide(evidence: Evidence, trials: Callable[[], Sequence[Trial]]) -> Verdict:
    """Reach a verdict. `trials` trains other models, so it is called only as a last resort."""
    if verdict := _outliers(evidence):
        return verdict
    if not evidence.has_learnt and not any(_finds_signal(t, evidence) for t in trials()):
        return _mismatch(evidence) or _out_of_time(evidence) or _no_signal(evidence, trials())
    if verdict := _overfitting(evidence) or _mismatch(evidence):
        return verdict
    train, valid = evidence.train.mean(), evidence.valid.mean()
    both = f"The loss is {train:.3g} in training and {valid:.3g} in validation."
    if valid - train > _GAP * evidence.scale:
        both += " That gap is wide, but does not show overfitting for certain."
    if evidence.has_learnt and 0 <= train < _LOW * evidence.scale:
        return _good(evidence, f"{both} In training there is nothing left to gain.")
    if not (tried := trials()):
        return _out_of_time(evidence) or Verdict(
            "unclear", f"{both} No other model could be tried in the time."
        )
    better = sorted((t for t in tried if _is_better(t, evidence)), key=lambda t: t.valid.mean())
    if any(0 <= line.get("train_loss", -1) < _LOW * evidence.scale for line in evidence.history):
        better = [t for t in better if _ORDER[t.role]]  # Its later epochs did optimise fully.
    for trial in sorted(better, key=lambda t: (_ORDER[t.role], list(t.change) != ["max_time"])):
        # A little from retraining does not explain a lot from a more flexible model.
        if valid - trial.valid.mean() > (valid - better[0].valid.mean()) / 3:
            return _beaten_by(trial, train, valid)
    if not evidence.has_learnt:
        able = (trial for trial in tried if _finds_signal(trial, evidence))
        verdict = _beaten_by(min(able, key=lambda trial: trial.valid.mean()), train, valid)
        return replace(
            verdict, evidence=f"{verdict.evidence} That beats the baseline, and this run does not."
        )
    return _good(evidence, f"{both} {_what_is_left(tried, evidence)}")


def _good(evidence: Evidence, text: str) -> Verdict:
    """Call a run good only if it had the time that it needed, and surely beats the baseline."""
    if verdict := _out_of_time(evidence):
        return verdict
    if evidence.beats_baseline:
        return Verdict("good", text)
    return Verdict(
        "unclear",
        f"{text} The validation examples are too few to be sure that it beats the baseline.",
    )


def _finds_signal(trial: Trial, evidence: Evidence) -> bool:
    """Tell whether another model clearly beats the trivial one."""
    gains = evidence.baseline - trial.valid
    better = trial.valid.mean() < evidence.valid.mean()
    return bool(better and gains.mean() > min(2 * error_of_mean(gains), _DROP * evidence.scale))


def _no_signal(evidence: Evidence, tried: Sequence[Trial]) -> Verdict:
    compared = evidence.over_baseline
    assert compared
    how = "worse than" if compared["verdict"] == "worse" else "not clearly better than"
    text = (
        f"In validation the model is {how} the trivial one: its {compared['metric']} differs by "
        f"{compared['value']:+.3g}."
    )
    text += f" Nor did any of {counted(len(tried), 'other model')} beat it." if tried else ""
    if evidence.columns_matter:
        return Verdict("unclear", f"{text} Yet some columns do matter, so there is a signal.")
    advice = "It needs other inputs, or more examples."
    return Verdict("no_signal", f"Nothing beats the baseline. {text} {advice}", needs_data=True)


def _out_of_time(evidence: Evidence) -> Verdict | None:
    if (limit := evidence.time_limit) is None:
        return None
    return Verdict(
        "optimisation",
        f"Training ran out of time at --max-time {limit:g}, with a validation loss of "
        f"{evidence.valid.mean():.3g}. How good the model could be is not known.",
        {"max_time": round(max(60, 4 * limit))},
    )


def _what_is_left(tried: Sequence[Trial], evidence: Evidence) -> str:
    """Call the loss noise only if no other model lowered it, and no few rows make it."""
    best = min(tried, key=lambda trial: trial.valid.mean())
    if evidence.valid.mean() - best.valid.mean() > _GAIN * evidence.scale:
        return (
            f"Another model ({' '.join([best.role, *as_flags(best.change)])}) reached "
            f"{best.valid.mean():.3g} in validation, which is not enough to be sure of a fault."
        )
    left = "What is left looks like noise, or needs other inputs."
    if evidence.outliers:
        left = "Much of what is left comes from a few rows."
    return f"None of {counted(len(tried), 'other model')} was clearly better. {left}"


def _outliers(evidence: Evidence) -> Verdict | None:
    """A few rows add so much to the validation loss that it says little of the model."""
    if not (few := evidence.outliers):
        return None
    others = few["mean_of_others"]
    if few["mean"] - others < max(_GAP * evidence.scale, others - evidence.train.mean()):
        return None
    kept = ""
    if len(evidence.history) > 1:
        best = min(evidence.history, key=lambda line: line["valid_loss"])
        kept = f" That loss chose epoch {best['epoch']:g} of {len(evidence.history)}."
    advice = "Look for a mistake there. If there is none, judge the model on other rows too."
    return Verdict("outliers", f"{formatting.outliers(few)}{kept} {advice}")


def _overfitting(evidence: Evidence) -> Verdict | None:
    train, valid, scale = evidence.train.mean(), evidence.valid.mean(), evidence.scale
    significant = valid - train > 2 * error_of_mean(evidence.valid) or valid > scale
    if valid - train > _GAP * scale and train < min(0.65 * valid, 0.8 * scale) and significant:
        return Verdict(
            "overfitting",
            f"The training loss is {train:.3g}, and the validation loss {valid:.3g}. The model has "
            "learnt what is peculiar to its examples. More data helps most; or hold it back.",
        )
    epochs = [line for line in evidence.history if {"train_loss", "valid_loss"} <= line.keys()]
    if epochs and valid > 2 * _GAP * scale:  # The kept epoch hides what came after it.
        last, best = epochs[-1], min(line["valid_loss"] for line in epochs)
        if last["train_loss"] < 0.35 * best and last["valid_loss"] > best + _GAP * scale:
            return Verdict(
                "overfitting",
                f"Training drove its loss down to {last['train_loss']:.3g}, while the validation "
                f"loss rose from {best:.3g} to {last['valid_loss']:.3g}. An early epoch was kept.",
            )
    return None


def is_worse_on_test(evidence: Evidence) -> bool:
    if evidence.test is None:
        return False
    drop = evidence.test.mean() - evidence.valid.mean()
    noise = (error_of_mean(evidence.test) ** 2 + error_of_mean(evidence.valid) ** 2) ** 0.5
    return bool(drop > max(_DROP * evidence.scale, min(2 * noise, evidence.scale)))


def _mismatch(evidence: Evidence) -> Verdict | None:
    if evidence.unknown_share > _NEW:
        return Verdict(
            "mismatch",
            f"{evidence.unknown_share:.0%} of the test examples have a class that training never "
            "saw. Add such examples to the training data.",
            needs_data=True,
        )
    if evidence.test is None:
        return None
    valid, test, shift = evidence.valid.mean(), evidence.test.mean(), evidence.shift
    # A model that has learnt nothing has another fault first, unless the test is far worse still.
    learnt = test > valid + evidence.scale or valid < 0.9 * evidence.scale
    if not (learnt and is_worse_on_test(evidence) and shift and shift["apart"]):
        return None
    moved = listing(column["name"] for column in shift["columns"])
    return Verdict(
        "mismatch",
        f"The loss is {valid:.3g} in validation and {test:.3g} on the test data, and a classifier "
        f"tells the two apart (AUC {shift['auc']:.2f}). "
        + (f"What moved: {moved}." if moved else "No single column moved; their relation did."),
    )


def _is_better(trial: Trial, evidence: Evidence) -> bool:
    """Demand a gain in training and in validation both: fitting the noise is no remedy."""
    gains = evidence.valid - trial.valid
    least = (_TREES if trial.role == "boosted trees" else _GAIN) * evidence.scale
    trains_lower = trial.train.mean() < evidence.train.mean() - _GAIN * evidence.scale / 2
    noise = min(2 * error_of_mean(gains), evidence.scale)
    return bool(trains_lower and gains.mean() > max(least, noise))


def _beaten_by(trial: Trial, train: float, valid: float) -> Verdict:
    who = {
        "retrained": "The same network, retrained briefly,",
        "simpler": "A simpler network, which this one could imitate,",
        "more flexible": "Retraining does not help, but a more flexible network",
        "boosted trees": "Retraining does not help, but a model of boosted trees",
    }[trial.role]
    flags = f" ({' '.join(as_flags(trial.change))})" if trial.change else ""
    moves = "lowers" if trial.train.mean() < train else "moves"
    return Verdict(
        "model_bias" if _ORDER[trial.role] else "optimisation",
        f"{who} {moves} the training loss from {train:.3g} to {trial.train.mean():.3g}, and the "
        f"validation loss from {valid:.3g} to {trial.valid.mean():.3g}{flags}.",
        trial.change,
    )
