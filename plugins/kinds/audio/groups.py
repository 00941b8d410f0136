"""Finds which clips have one speaker or come from one recording, by a column or by their names."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from mltk.plugins import Array, Grouping, Table, Task, name_key, quoted

DERIVED = "source by file name"  # The column that is made of the names.
_SOURCE = re.compile(
    "(speaker|spk|talker|sprecher|locuteur|locutor|hablante|actor|reader|singer|artist|performer|subject|participant|patient|client"
    "|individual|recording|session|(source|src|orig(inal)?|parent)(clip|file|recording)"
    "|video|song|track|fs(?=id)|yt(?=id)|user(?=id|name))(id|name|no|nr|number)?"
)
_FEW = 5  # Groups.
_WORDS = 6  # Of a name, that are tried.
_COMPARED = 2000  # Clips.
_EVIDENT = 0.3  # The share of the way from chance to certainty.


def names_a_source(column: str) -> bool:
    return bool(_SOURCE.fullmatch(name_key(column)))


def find_grouping(table: Table, task: Task) -> Grouping | None:
    """Return the column of speakers or recordings that has the fewest, and can be held out."""
    if table.find(DERIVED):
        # The reason is stored in the exported file, so it must name nobody.
        return Grouping(
            DERIVED,
            f"A part of the clips' names puts them in {len(table[DERIVED].distinct[0]):,} groups "
            "that each sound alike, as one speaker or one recording does.",
        )
    taken = {table.find(name) for name in task.aside}
    names = [name for name in table.cells if names_a_source(name) and name not in taken]
    codes = {name: _codes(table[name].texts()) for name in names}
    able = [name for name in names if _can_hold_out(codes[name], _classes(table, task))]
    if not able:
        return None
    name = min(able, key=lambda name: codes[name].max())
    return Grouping(name, f"Clips with one {quoted(name)} sound alike.")


def sources_in_names(
    paths: Sequence[Path], table: Table, task: Task, features: Array
) -> Array | None:
    """Return the part of each path that names its source, if one does.

    `7_anna_12` has a speaker and a take, and only the sound can tell which is which: a clip is
    most like another of its own source.
    """
    classes, found = _classes(table, task), []
    targets = [_codes(table[name].texts()) for name in task.targets]
    for parts in _name_parts(paths):
        codes = _codes(parts)
        # A few folders that each have their own number or labels are the answers, and no sources.
        answers = codes.max() < _FEW and not all(_can_hold_out(codes, own) for own in targets)
        if np.sum(np.bincount(codes) > 1) > 2 and _can_hold_out(codes, classes) and not answers:
            found.append((_likeness(codes, classes, features), codes.max(), parts))
    least = max(_EVIDENT, 0.8 * max((likeness for likeness, *_ in found), default=0))
    evident = [each for each in found if each[0] >= least]
    return min(evident, key=lambda each: each[1])[2] if evident else None


def _name_parts(paths: Sequence[Path]) -> Iterator[Array]:
    """Yield each way to take a part of the paths: a folder, a word, or all but the end."""
    words = [re.split(r"[\s_.-]+", path.stem) for path in paths]
    ways = [[path.parent.name for path in paths], ["_".join(own[:-1]) for own in words]]
    ways.append([path.stem.rstrip("0123456789") for path in paths])
    ways += [["".join(own[n : n + 1]) for own in words] for n in range(_WORDS)]
    return (np.array(parts, object) for parts in ways)


def _codes(texts: Array) -> Array:
    """Number the values. Each empty one stands alone."""
    return np.asarray(pd.factorize(np.where(texts == "", np.arange(len(texts)), texts))[0])


def _classes(table: Table, task: Task) -> Array:
    """Number the combinations of those targets that are classes."""
    named = [str(part.target) for part in task.parts or [task] if part.target_type == "categorical"]
    columns = [np.zeros(len(table), int), *(_codes(table[name].texts()) for name in named)]
    return np.unique(np.column_stack(columns), axis=0, return_inverse=True)[1].ravel()


def _can_hold_out(codes: Array, classes: Array) -> bool:
    """Say whether some clips share a group, and nearly all classes are in several."""
    groups = np.bincount(np.unique(np.c_[classes, codes], axis=0)[:, 0])
    sizes = np.bincount(codes)
    return bool(1 < sizes.max() < 0.8 * len(codes) and (groups[classes] > 1).mean() > 0.8)


def _likeness(codes: Array, classes: Array, features: Array) -> float:
    """Return Cohen's kappa for a clip's nearest of its class being of its group, less its error."""
    draws = np.random.default_rng(0).random(codes.max() + 1)[codes]
    if np.bincount(codes).max() > _COMPARED / 10:  # Whole groups would be too few.
        draws = np.random.default_rng(0).random(len(codes))
    rows = np.argsort(draws, kind="stable")[:_COMPARED]
    vectors, codes, classes = features[rows], codes[rows], classes[rows]
    vectors = (vectors - vectors.mean(0)) / vectors.std(0).clip(1e-3)
    rivals = (classes[:, None] == classes) & ~np.eye(len(rows), dtype=bool)
    partners = rivals & (codes[:, None] == codes)
    if not (judged := partners.any(1)).any():
        return 0
    closeness = np.where(rivals, 2 * vectors @ vectors.T - np.square(vectors).sum(1), -np.inf)
    hits = partners[np.arange(len(rows)), closeness.argmax(1)][judged]
    chance = (partners.sum(1)[judged] / rivals.sum(1)[judged]).mean()
    error = np.sqrt(chance * (1 - chance) / len(hits))
    return float((hits.mean() - 2 * error - chance) / max(1 - chance, 1e-9))
