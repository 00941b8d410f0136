"""Chooses the validation examples, and the folds of a cross-validation."""

import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mltk.core.data.examples import Examples
from mltk.core.data.fingerprints import connected, first_equal
from mltk.core.data.task import Task
from mltk.core.errors import MltkError, counted, quoted
from mltk.core.io.categories import identities
from mltk.core.io.table import Table
from mltk.core.io.timestamps import read_clock
from mltk.core.onnx.ports import Array

MIN_EXAMPLES = 5
HELD, LEARNT = 1, 2  # What the run of `--from` did with an example.
FOLDS = 5  # Of a family that cross-validates, and of the encoders that learn from the target.
_FEWEST_FOLDED, _MOST_FOLDED = 10, 200_000  # Rows. More gain too little for five times the work.


class NoRowsError(MltkError):
    """A split leaves nothing to train on, as a gap does in an early fold."""


class Fold(NamedTuple):
    number: int
    among: int


def with_fold(examples: Examples, task: Task, fold: Fold) -> Examples:
    """Make one fold the test rows. What the data itself keeps for testing is left out.

    By `--order`, a fold is a stretch of time, and only what came before it is trained on.
    """
    split = np.full(len(examples), "train", object) if examples.split is None else examples.split
    rows = np.flatnonzero(np.isin(split, ("train", "valid")))
    used = examples.take(rows)
    table, folds, groups = used.table, np.zeros(len(rows), int), _groups(used, task)
    units = groups if groups is not None else used.twins
    times = _starts(used, task)
    units = units if times is None else times
    if len(rows if units is None else np.unique(units)) < fold.among + (times is not None):
        raise MltkError(f"{table.source} has too few rows, groups or times for {fold.among} folds.")
    if times is not None:
        folds = stretches(times, fold.among + 1) - 1
    else:
        strata = _strata(used, task)
        stratified = strata.any() and np.bincount(strata).max() >= fold.among
        from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold

        makers = (KFold, StratifiedKFold) if groups is None else (GroupKFold, StratifiedGroupKFold)
        splitter = makers[bool(stratified)](fold.among, shuffle=True, random_state=task.seed)
        first, places = _draws(used) if groups is None else (np.arange(len(rows)),) * 2
        with warnings.catch_warnings(action="ignore"):  # About a class with fewer rows than folds.
            for number, (_, held) in enumerate(splitter.split(first, strata[first], groups)):
                folds[np.isin(places, held)] = number
    test = folds == fold.number
    train = (~test if times is None else folds < fold.number) & ~too_near(used, task, test)
    if not (test.any() and train.any()):
        raise NoRowsError(
            f"The groups or times of {table.source} leave a fold empty. Lower --folds."
        )
    split = np.full(len(examples), "", object)
    split[rows[train]], split[rows[test]] = "train", "test"
    return replace(examples, split=split)


def divide(
    examples: Examples, task: Task, *, validate: bool, calibrate: bool = False
) -> dict[str, Array]:
    """Return the positions of "train", "valid" and "test". Only `validate` holds any out."""
    split = np.full(len(examples), "train") if examples.split is None else examples.split
    parts = {name: np.flatnonzero(split == name) for name in ("train", "valid", "test")}
    if not len(rows := parts["train"]):
        raise MltkError(f"No row of {examples.table.source} has a target and the split 'train'.")
    asked = {}
    if calibrate:  # The error of a range's coverage falls with the root of this part's size.
        size = min(max(len(rows) / 10, min(len(rows) / 5, 1000)), 5000)
        asked["calibration"] = replace(task, valid_fraction=size / len(rows))
    if validate and not len(parts["valid"]):
        asked["valid"] = task
    whole, held = examples if len(rows) == len(examples) else examples.take(rows), rows[:0]
    left = np.arange(len(rows))
    for name, own in asked.items():
        chosen = hold_out(whole.take(left) if len(held) else whole, own)
        parts[name], held, left = rows[left[chosen]], np.append(held, left[chosen]), left[~chosen]
    if asked:
        near = too_near(whole, task, np.isin(np.arange(len(rows)), held))
        parts["train"] = rows[left[~near[left]]]
    if not len(parts["train"]):
        source = examples.table.source
        if task.gap_size:
            raise NoRowsError(
                f"--gap {task.gap} leaves no row of {source} to train on. Shorten it."
            )
        raise NoRowsError(f"Every row of {source} is the twin of one that validates. Give more.")
    return parts


def too_near(examples: Examples, task: Task, held: Array) -> Array:
    """Mask the rows that would give the `held` ones away: their twins, and those in the gap."""
    near = np.zeros(len(examples), bool)
    if examples.twins is not None:
        near |= np.isin(examples.twins, examples.twins[held])
    if task.gap_size and held.any():
        times = times_of(examples.table, task)
        near |= times + task.gap_size > times[held].min() + 1e-6
    return near


def can_cross_validate(examples: Examples, task: Task) -> bool:
    """Tell whether folds can stand in for held-out rows: the user chose none, and it pays."""
    split = np.full(len(examples), "train") if examples.split is None else examples.split
    if task.order or task.valid_fraction or (split == "valid").any():
        return False
    if task.labels and examples.earlier is not None:  # Some rows may not validate.
        return False
    rows = np.flatnonzero(split == "train")
    units = independent_units(examples, task)
    if units is not None and examples.twins is not None:
        leaders, places = _leaders(examples)
        if (units != units[leaders[places]]).any():  # Folds of groups would part some twins.
            return False
    count = len(rows if units is None else np.unique(units[rows]))
    return count >= _FEWEST_FOLDED and len(rows) <= _MOST_FOLDED


def assign_folds(examples: Examples, task: Task, target: Array) -> Array:
    """Return a fold for each example: a stretch of time, whole groups, or a share of each class."""
    random, count = np.random.default_rng(task.seed), len(examples)
    table, (first, places) = examples.table, _draws(examples)
    groups = _groups(examples, task) if task.group and table.find(task.group) else None
    folds: Array = np.zeros(count, int)
    if task.order and table.find(task.order) and (times := _starts(examples, task)) is not None:
        folds = stretches(times, FOLDS)
    elif groups is not None:
        folds = dealt(groups, FOLDS, random)
    if np.ptp(folds := folds[first[places]]):
        return folds
    ranks = np.lexsort((random.random(len(first)), target.reshape(count, -1)[first, 0]))
    return np.take(np.argsort(ranks) % FOLDS, places)


def dealt(groups: Array, folds: int, random: np.random.Generator) -> Array:
    """Return each row's fold. Groups are dealt in turn, largest first, so that folds are even."""
    _, codes, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    return np.take(np.argsort(np.lexsort((random.random(len(sizes)), -sizes))) % folds, codes)


def stretches(times: Array, count: int) -> Array:
    """Return which of so many stretches of time, with about as many rows each, each row is in."""
    return np.searchsorted(np.sort(times), times) * count // len(times)


def hold_out(examples: Examples, task: Task) -> Array:
    """Return a mask of the rows to validate on."""
    table = examples.table
    count = len(table)
    if count < MIN_EXAMPLES:
        raise MltkError(
            f"{table.source} has {counted(count, 'example')}; "
            f"training needs {MIN_EXAMPLES} or more."
        )
    # A small set gives up a fifth, for a score that means something; a large one need not.
    size = min(max(count / 10, min(count / 5, 500)), 10_000)
    share = task.valid_fraction or examples.valid_share or size / count
    groups = _groups(examples, task)
    if examples.earlier is not None and (examples.earlier == LEARNT).any():
        return _of_unlearnt(examples, task, groups, share)
    valid = np.zeros(count, bool)
    if (times := _starts(examples, task)) is not None:
        valid = latest(times, share)
    elif (
        examples.groups is not None
        and not task.group
        and len(np.unique(examples.groups)) < MIN_EXAMPLES
    ):
        valid = _endings(examples.groups, share)
    elif groups is not None:
        groups = np.unique(groups, return_inverse=True)[1]
        if groups.max() > 0:
            from sklearn.model_selection import GroupShuffleSplit  # Slow to import.

            splitter = GroupShuffleSplit(
                1, test_size=min(share, 1 - 1.001 / (groups.max() + 1)), random_state=task.seed
            )
            valid[next(splitter.split(groups, groups=groups))[1]] = True
            if task.group and not 2 / 3 < valid.mean() / share < 3 / 2:
                valid = _small_groups(groups, share, task.seed, valid)
            if task.group_found:
                valid = _with_every_class(_strata(examples, task), groups, share, task.seed, valid)
    else:
        first, places = _draws(examples)
        valid = np.isin(places, _stratified(_strata(examples, task)[first], share, task.seed))
        if examples.twins is not None and not 2 / 3 < valid.mean() / share < 3 / 2:
            valid = _small_groups(places, share, task.seed, valid)
    if valid.all() or not valid.any():
        name = task.order or task.group or task.target or ""
        raise MltkError(
            f"The values of {quoted(name)} leave no way to split {table.source} into training "
            "and validation examples. Give more data, or validation data with --valid."
        )
    return valid


def _with_every_class(strata: Array, groups: Array, share: float, seed: int, valid: Array) -> Array:
    """If the groups that were drawn leave a class on one side, return a stratified draw."""
    from sklearn.model_selection import StratifiedGroupKFold

    def on_both_sides(mask: Array) -> int:
        return len(np.intersect1d(strata[mask], strata[~mask]))

    folds = min(max(2, round(1 / share)), groups.max() + 1, np.bincount(strata).max())
    if folds < 2 or on_both_sides(valid) == len(np.unique(strata)):
        return valid
    splitter = StratifiedGroupKFold(folds, shuffle=True, random_state=seed)
    with warnings.catch_warnings(action="ignore"):  # About a class with fewer rows than folds.
        held = np.isin(np.arange(len(groups)), next(splitter.split(groups, strata, groups))[1])
    return held if on_both_sides(held) > on_both_sides(valid) else valid


def _of_unlearnt(examples: Examples, task: Task, groups: Array | None, share: float) -> Array:
    """Hold out what the run of `--from` held out, and then up to half of the rows that are new."""
    assert examples.earlier is not None
    earlier, valid = examples.earlier, np.zeros(len(examples), bool)
    if groups is not None:
        np.maximum.at(most := np.zeros(groups.max() + 1, int), groups, earlier)
        earlier = most[groups]
    if (count := int((earlier < LEARNT).sum())) < MIN_EXAMPLES:
        raise MltkError(
            f"The run of --from has trained on all but {count} of the rows of "
            f"{examples.table.source}, or on their groups, so they cannot judge it. Add new ones, "
            "or pass --valid; --split random validates on them all the same."
        )
    # By time, the latest validate, whichever they are.
    held = (earlier == HELD) & (not task.order)
    new, wanted = (earlier < LEARNT) & ~held, share * len(examples)
    of_new = min(max(share, 0.5), max(share, (wanted - held.sum()) / max(1, new.sum())))
    shares = ((wanted - of_new * new.sum()) / max(1, held.sum()), of_new)
    for rows, own in zip(map(np.flatnonzero, (held, new)), shares, strict=True):
        few = len(rows) < MIN_EXAMPLES or (groups is not None and not np.ptp(groups[rows]))
        if few or own > 0.8:
            valid[rows] = held[rows] | (not held.any())
        elif own > 0:
            valid[rows] = hold_out(examples.take(rows), replace(task, valid_fraction=own))
    return valid


def repeats_to_come(examples: Examples) -> float:
    """Estimate the share of new examples that will have a twin among these, as Good and Turing do.

    That holds where some examples happen to repeat. Where most do, they were copied, and it is 0.
    """
    share = float((np.bincount(places := _leaders(examples)[1])[places] > 1).mean())
    return share if 0.05 <= share <= 0.5 else 0.0


def independent_units(examples: Examples, task: Task) -> Array | None:
    """Return a number that each example shares with those that must stay on its side, if any do."""
    return examples.twins if (groups := _groups(examples, task)) is None else groups


def _groups(examples: Examples, task: Task) -> Array | None:
    """Return each example's group or sequence. Those that have twins in common are made one."""
    groups = identities(examples.table[task.group]) if task.group else examples.groups
    if groups is None or examples.twins is None:
        return groups
    joined = connected(len(groups), first_equal(1 + groups), first_equal(1 + examples.twins))
    # If twins chain most groups together, those of the held-out rows are left out in their place.
    largest = np.bincount(joined).max()
    return joined if largest <= max(len(groups) / 4, 1.5 * np.bincount(groups).max()) else groups


def _leaders(examples: Examples) -> tuple[Array, Array]:
    """Return the position of one example of each set of twins, and each one's place among those."""
    twins = np.arange(len(examples)) if examples.twins is None else examples.twins
    _, first, places = np.unique(twins, return_index=True, return_inverse=True)
    return first, places


def _draws(examples: Examples) -> tuple[Array, Array]:
    """Return the examples to draw from, and the place among them of the one that each follows.

    A few twins just follow their first, so that they do not change every other row's part.
    """
    first, places = _leaders(examples)
    few = len(first) > 0.99 * len(examples)
    return (np.arange(len(examples)), first[places]) if few else (first, places)


def _strata(examples: Examples, task: Task) -> Array:
    if task.target and task.level == "example" and task.target_type == "categorical":
        return identities(examples.table[task.target])
    return np.zeros(len(examples), int)


def _small_groups(groups: Array, share: float, seed: int, otherwise: Array) -> Array:
    """Mask about that share of the rows, where a few groups are large, as common scaffolds are."""
    sizes, wanted = np.bincount(groups), share * len(groups)
    small = np.random.default_rng(seed).permutation(np.flatnonzero(sizes <= wanted / 2))
    if sizes[small].sum() < wanted:
        return otherwise
    return np.isin(groups, small[: np.searchsorted(sizes[small].cumsum(), wanted) + 1])


def _stratified(strata: Array, share: float, seed: int) -> Array:
    """Take its share of every stratum, and leave it one example to train on.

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
    """Mask each sequence's last positions, for when there are too few to spare a whole one."""
    after = np.searchsorted(sequences, sequences, "right") - np.arange(len(sequences))
    endings: Array = after <= share * np.bincount(sequences)[sequences]
    return endings


def times_of(table: Table, task: Task) -> Array:
    return read_clock(table[str(task.order)], fill=task.order_found).times


def _starts(examples: Examples, task: Task) -> Array | None:
    """Return each row's time or, with `--group`, its group's first. None if those are all one."""
    if not task.order:
        return None
    times = times_of(examples.table, task)
    if not task.group:
        return times
    groups = identities(examples.table[task.group])
    first = np.full(groups.max() + 1, np.inf)
    np.minimum.at(first, groups, times)
    return np.take(first, groups) if np.ptp(first[groups]) else None


def latest(times: Array, share: float) -> Array:
    """Mask the latest rows. Those of one time stay together."""
    cut = np.sort(times)[-max(1, round(share * len(times)))]
    mask: Array = times >= cut if cut > times.min() else times > cut
    return mask
