"""What a family may learn from beside the labelled examples: rows with no target, and names."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mltk.core.contract.preprocessor import Preprocessor
from mltk.core.data.dataset import Dataset
from mltk.core.data.examples import Examples, evenly_spaced
from mltk.core.errors import inform, silenced
from mltk.core.io.table import fold_text
from mltk.core.runs.spec import ModelSpec
from mltk.core.training.planning import Planned

MOST = 30_000  # Finding their neighbours takes the square of this.


def kept_apart(planned: Planned, held: Sequence[Examples]) -> Examples | None:
    """Return the unlabelled examples, less the twins and the groups of those that are `held` out.

    A model that had read those would know its validation examples better than new ones.
    """
    pool, group = planned.data.unlabelled, planned.data.task.group
    if pool is None:
        return None
    if len(pool) > MOST:
        inform(f"Taking {MOST:,} of the {len(pool):,} rows with no target.")
    pool = pool.take(evenly_spaced(len(pool), MOST))
    near = np.zeros(len(pool), bool)
    if planned.sketch and held:
        count = sum(map(len, held))
        with silenced():
            near |= planned.sketch.twins([*held, pool])[count:] < count
    if group and pool.table.find(group):
        columns = (part.table[group] for part in held if part.table.find(group))
        taken = {fold_text(text) for column in columns for text in column.texts()}
        near |= [fold_text(text) in taken for text in pool.table[group].texts()]
    return None if near.all() else pool.take(np.flatnonzero(~near))


def numbered(loaded: Examples, preprocessor: Preprocessor, options: Any) -> Dataset:
    """Return examples as a data set in which the target of each is its position."""
    with silenced():
        return preprocessor.transform(loaded, np.arange(len(loaded)), options)


def class_names(spec: ModelSpec, example: Examples, options: Any) -> Dataset | None:
    """Return an example of each class that is its own name, if the names are made of words."""
    choices = next((output.choices for output in spec.head.describe() if output.choices), ())
    phrases = [re.sub(r"[\s_/.:>-]+|(?<=[a-z])(?=[A-Z])", " ", name).strip() for name in choices]
    words = {" ".join(re.findall(r"[^\W\d]{2,}", phrase)) for phrase in phrases}
    if len(words) < max(2, len(phrases) / 2):  # As with 1, 2, 3 or LABEL_1, LABEL_2.
        return None
    described = spec.preprocessor.from_phrases(phrases, example.table.source)
    if described is None:
        return None
    described = replace(described, target_type=example.target_type)
    return numbered(described, spec.preprocessor, options)
