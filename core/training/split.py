"""Chooses the validation examples, and the folds of a cross-validation."""

import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sklearn.model_selection import (
    GroupKFold,
    GroupShuffleSplit,
    KFold,
    StratifiedGroupKFold,
    StratifiedKFold,
)

from mltk.core.errors import MltkError, counted, quoted
from mltk.core.kinds.schema import Examples
from mltk.core.readers.moments import read_moments
from mltk.core.readers.table import Column, fold
from mltk.core.settings import Problem
from mltk.core.tensors import Array

MIN_EXAMPLES = 5


class Fold(NamedTuple):
    number: int
    among: int


def with_fold(examples: Examples, problem: Problem, fold: Fold) -> Examples:
    """With one fold as the test rows. What the data itself keeps for testing is left out.

    By `--order`, a fold is a stretch of time, and only what came before it is trained on.
    """
    split = np.full(len(examples), "train", object) if examples.split is None else examples.split
    rows = np.flatnonzero(np.isin(split, ("train", "valid")))
    table, folds = examples.table, np.zeros(len(rows), int)
    groups = _identities(table[problem.group]) if problem.group else examples.groups
    groups = None if groups is None else groups[rows]
    units = np.arange(len(rows)) if groups is None else groups
    if problem.order:
        units = _beginnings(read_moments(table[problem.order], "--order")[rows], groups)
    if len(np.unique(units)) < fold.among + bool(problem.order):
        raise MltkError(f"{table.source} has too few rows, groups or times for {fold.among} folds.")
    if problem.order:
        folds = np.searchsorted(np.sort(units), units) * (fold.among + 1) // len(units) - 1
    else:
        strata = np.zeros(len(rows), int)
        if problem.target and problem.task == "classify":
            strata = _identities(table[problem.target])[rows]
        layered = strata.any() and np.bincount(strata).max() >= fold.among
        makers = (KFold, StratifiedKFold) if groups is None else (GroupKFold, StratifiedGroupKFold)
        splitter = makers[bool(layered)](fold.among, shuffle=True, random_state=problem.seed)
        with warnings.catch_warnings(action="ignore"):  # About a class with fewer rows than folds.
            for number, (_, held) in enumerate(splitter.split(rows, strata, groups)):
                folds[held] = number
    if not (folds == fold.number).any():
        raise MltkError(f"The groups or times of {table.source} leave a fold empty. Lower --folds.")
    split = np.full(len(examples), "", object)
    split[rows[folds < fold.number if problem.order else folds != fold.number]] = "train"
    split[rows[folds == fold.number]] = "test"
    return replace(examples, split=split)


def divide(examples: Examples, problem: Problem, *, validate: bool) -> dict[str, Array]:
    """The positions of "train", "valid" and "test". Without `validate`, none is held out."""
    split = np.full(len(examples), "train") if examples.split is None else examples.split
    parts = {name: np.flatnonzero(split == name) for name in ("train", "valid", "test")}
    if not len(rows := parts["train"]):
        raise MltkError(f"No row of {examples.table.source} has a target and the split 'train'.")
    if validate and not len(parts["valid"]):
        valid = hold_out(examples if examples.split is None else examples.take(rows), problem)
        parts |= {"train": rows[~valid], "valid": rows[valid]}
    return parts


def hold_out(examples: Examples, problem: Problem) -> Array:
    """Which rows to validate on, as a mask. `problem` has its target and its task."""
    table = examples.table
    count = len(table)
    if count < MIN_EXAMPLES:
        raise MltkError(
            f"{table.source} has {counted(count, 'example')}; "
            f"training needs {MIN_EXAMPLES} or more."
        )
    # A small set gives up a fifth, for a score that means something; a large one need not.
    size = min(max(count / 10, min(count / 5, 500)), 10_000)
    if problem.task == "embed":  # Word vectors gain from every line, and are scored elsewhere.
        size = max(count / 100, min(count / 10, 200))
    share = problem.valid_fraction or size / count
    groups = _identities(table[problem.group]) if problem.group else examples.groups
    valid = np.zeros(count, bool)
    if problem.order:
        valid = _latest(
            read_moments(table[problem.order], "--order"), groups if problem.group else None, share
        )
    elif groups is not None and not problem.group and len(np.unique(groups)) < MIN_EXAMPLES:
        valid = _endings(groups, share)
    elif groups is not None:
        groups = np.unique(groups, return_inverse=True)[1]
        if groups.max() > 0:
            splitter = GroupShuffleSplit(
                1, test_size=min(share, 1 - 1.001 / (groups.max() + 1)), random_state=problem.seed
            )
            valid[next(splitter.split(groups, groups=groups))[1]] = True
    else:
        strata = np.zeros(count, int)
        if problem.target and problem.task == "classify":
            strata = _identities(table[problem.target])
        valid[_stratified(strata, share, problem.seed)] = True
    if valid.all() or not valid.any():
        name = problem.order or problem.group or problem.target or ""
        raise MltkError(
            f"The values of {quoted(name)} leave no way to split {table.source} into training "
            "and validation examples. Give more data, or validation data with --valid."
        )
    return valid


def _stratified(strata: Array, share: float, seed: int) -> Array:
    """Every stratum gives its share, and keeps one example to train on.

    scikit-learn's splitter refuses a class with a single example, which real tables have.
    """
    random = np.random.default_rng(seed)
    order = random.permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    spare = np.append(strata[order][1:] == strata[order][:-1], False)
    wanted = max(1, round(share * len(strata)))
    spaced = ((np.arange(wanted) + 0.5) * len(strata) / wanted).astype(int)
    chosen = spaced - ~spare[spaced]  # A stratum's last example stays; take the one before it.
    picked: Array = order[chosen[spare[chosen]]]
    return picked


def _endings(sequences: Array, share: float) -> Array:
    """Too few sequences to spare one each give their last positions."""
    after = np.searchsorted(sequences, sequences, "right") - np.arange(len(sequences))
    endings: Array = after <= share * np.bincount(sequences)[sequences]
    return endings


def _identities(column: Column) -> Array:
    """A number for each cell, the same for spellings that differ only in case."""
    texts, codes = column.distinct
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(fold(text), len(numbers)) for text in texts])[codes]


def _beginnings(moments: Array, groups: Array | None) -> Array:
    """A group counts as being of its first moment."""
    if groups is None:
        return moments
    first = np.full(groups.max() + 1, np.inf)
    np.minimum.at(first, groups, moments)
    found: Array = first[groups]
    return found


def _latest(moments: Array, groups: Array | None, share: float) -> Array:
    """Rows of one moment stay together."""
    moments = _beginnings(moments, groups)
    cut = np.sort(moments)[-max(1, round(share * len(moments)))]
    latest: Array = moments >= cut if cut > moments.min() else moments > cut
    return latest
