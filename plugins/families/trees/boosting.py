"""Grows a booster on each fold, all in step, and stops on their pooled out-of-fold loss.

One number of rounds for all folds is chosen on five times the rows that each fold has alone.
Where some new rows will be twins of known ones, so much of that loss is on rows that were learnt.
"""

import math
import time
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mltk.plugins import Dataset, Job, as_counts, inform, notice, repeat_rows

from . import Options, library
from .model import BoostedTrees, matrix_of, threads_for
from .objectives import Objective

_ROUNDS_A_STEP = 10  # Between looks at the validation loss. Each look is a line of history.
_USUAL_DISTANCE = 30  # Rounds times the learning rate, by which most tables have converged.
_MOST_HURRIED = 0.15  # The learning rate.
_GAIN = 1e-4  # Patience is renewed by a loss that is lower by this share.
_FOR_REPEATS = 0.05  # The share by which remembering rows may raise the loss on unseen ones.


class _Fold:
    """One booster, and the sum of its trees on the rows that it is scored on."""

    def __init__(
        self, job: Job, train: Dataset, scored: list[Dataset], objective: Objective
    ) -> None:
        train = repeat_rows(train, job.head)
        matrix, self._valid = matrix_of(train), np.vstack(list(map(matrix_of, scored)))
        _, target, weights = job.head.split_weights(train.target.cpu())
        counts = torch.ones(len(target)) if weights is None else as_counts(weights)
        self._threads = threads_for(matrix)
        parameters = _parameters(job.options, matrix.shape[1]) | objective.parameters
        parameters |= {"seed": job.seed % 2**31, "num_threads": self._threads}
        if weighted := bool((counts != 1).any()):
            # LightGBM guesses a leaf's rows from its share of the Hessian, so beside a heavy row
            # the others would count as none.
            least = job.options.min_leaf * objective.curvature(target) / 2
            parameters |= {"min_data_in_leaf": 0, "min_sum_hessian_in_leaf": max(least, 1e-3)}
        self.booster = library.booster(
            data=matrix,
            label=target.contiguous().numpy() if objective.native else np.zeros(len(matrix)),
            weight=counts.contiguous().numpy() if weighted and objective.native else None,
            init_score=objective.start(len(matrix)).squeeze(),
            categorical_feature=list(range(len(job.shape.numbers), matrix.shape[1])),
            params=parameters,
        )
        self._rate = job.options.learning_rate
        self._custom = (
            None if objective.native else lambda s, _: objective.custom(target, counts, s)
        )
        self.boosted = np.zeros((len(self._valid), objective.width))

    def grow(self, rounds: int, rate: float) -> None:
        if rate != self._rate:
            self._rate = rate
            self.booster.reset_parameter({"learning_rate": rate})
        before = self.booster.current_iteration()
        for _ in range(rounds):
            self.booster.update(fobj=self._custom)
        if self.booster.current_iteration() > before:  # A round that finds no split adds nothing.
            scores = self.booster.predict(
                self._valid, start_iteration=before, raw_score=True, num_threads=self._threads
            )
            self.boosted += np.reshape(scores, self.boosted.shape)


def boost(job: Job) -> None:
    """Fit `job.model`, and log the outputs for the validation rows."""
    model, options, target = job.model, job.options, job.valid.target.cpu()
    assert isinstance(model, BoostedTrees)
    if model.boosters:
        notice(
            "Of the run given to --from, only the preprocessor is kept. The trees are grown anew."
        )
    began = time.monotonic()
    deadline = math.inf if options.max_time is None else began + options.max_time
    objective = Objective.of(job.head, job.train.target.cpu())
    pairs = job.folds()
    sizes = [len(valid) for _, valid in pairs]
    folds = []
    for n, (train, valid) in enumerate(pairs):
        learnt = pairs[(n + 1) % len(pairs)][1]  # A booster has learnt what validates the next.
        folds.append(_Fold(job, train, [valid, learnt] if job.repeats else [valid], objective))

    def outputs(learnt: bool = False) -> Tensor:
        parts = [
            np.split(fold.boosted, [size])[learnt] for fold, size in zip(folds, sizes, strict=True)
        ]
        return objective.outputs(np.concatenate([parts[n - learnt] for n in range(len(parts))]))

    best_loss, best_round, best_outputs, lengths = math.inf, 0, outputs(), [0] * len(folds)
    rounds, renewed, growing, least_unseen = 0, 0, time.monotonic(), math.inf
    most, patience, rates = options.rounds, options.patience, []
    if job.refitting:
        most, patience, rates = job.choices["rounds"], 0, job.choices["rates"]
    while rounds < most and not 0 < patience <= rounds - renewed:
        if rounds and time.monotonic() >= deadline:
            job.out_of_time(f"Stopped at --max-time, after {rounds:,} rounds.")
            break
        step, now = min(_ROUNDS_A_STEP, most - rounds), time.monotonic()
        timed = rounds and now > growing  # Windows' clock may not have ticked yet.
        possible = rounds * (deadline - growing) / (now - growing) if timed else math.inf
        if not job.refitting:
            rates.append(_hurried_rate(options, possible))
        for fold in folds:
            fold.grow(step, rates[rounds // _ROUNDS_A_STEP])
        rounds += step
        with torch.no_grad():
            loss = unseen = float(job.head.loss(current := outputs(), target))
            least_unseen = min(least_unseen, unseen)
            if job.repeats and unseen <= least_unseen + _FOR_REPEATS * abs(least_unseen):
                loss += job.repeats * (float(job.head.loss(outputs(learnt=True), target)) - unseen)
        if loss < best_loss - _GAIN * max(abs(loss), 0.1):
            renewed = rounds
        if loss < best_loss or job.refitting:
            best_loss, best_round, best_outputs = loss, rounds, current
            lengths = [fold.booster.current_iteration() for fold in folds]
        job.log({"rounds": rounds, "valid_loss": unseen, "seconds": time.monotonic() - began})

    model.bias.copy_(objective.bias)
    model.boosters = [
        library.booster(text=fold.booster.model_to_string(num_iteration=length))
        for fold, length in zip(folds, lengths, strict=True)
    ]
    job.valid_outputs(best_outputs)
    job.choices.update(rounds=best_round, rates=rates)
    loss = float(job.head.loss(best_outputs, target))
    inform(f"Kept {best_round:,} rounds of {rounds:,}, with validation loss {loss:.4f}.")


def _hurried_rate(options: Options, possible: float) -> float:
    """Return the learning rate, raised if the time limit leaves only so many rounds `possible`."""
    wanted = min(options.rounds, _USUAL_DISTANCE / options.learning_rate)
    hurried = min(options.learning_rate * wanted / max(possible, 1), _MOST_HURRIED)
    return max(options.learning_rate, hurried)


def _parameters(options: Options, columns: int) -> dict[str, Any]:
    return {
        "learning_rate": options.learning_rate,
        "num_leaves": options.leaves,
        "min_data_in_leaf": options.min_leaf,
        "feature_fraction": options.column_fraction or min(0.8, max(0.1, 2.5 / columns**0.5)),
        "feature_fraction_bynode": options.split_fraction,
        "bagging_fraction": options.row_fraction,
        "bagging_freq": 1,
        "lambda_l2": options.l2,
        "extra_trees": options.extra_trees,
        # One level against the rest. Splits on sets of levels overfit, and the preprocessor's
        # target statistics already put the levels of a large category in order.
        "max_cat_to_onehot": 2**20,
        "min_data_in_bin": 1,
        "use_missing": False,  # The preprocessor fills gaps, and flags them in a category.
        "feature_pre_filter": False,
        "metric": "none",
        "deterministic": True,
        "force_col_wise": True,
        "verbosity": -1,
    }
