"""Twins and quick features of series."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from mltk.plugins import Array, Examples, Sketch, read_numbers
from mltk.plugins.kinds.hashing import hash_rows, hash_sequences
from mltk.plugins.kinds.series.steps import Steps


@dataclass(frozen=True)
class SeriesSketch(Sketch):
    columns: tuple[str, ...]

    def fingerprints(self, examples: Examples) -> Array:
        steps: Steps = examples.context
        assert examples.items is not None
        each = hash_sequences(hash_rows(self._values(steps)), steps.rows.owners)
        return np.take(each, examples.items if examples.groups is None else examples.groups)

    def features(self, examples: Examples) -> Array:
        steps: Steps = examples.context
        assert examples.items is not None
        by_sequence = pd.DataFrame(self._values(steps)).groupby(steps.rows.owners)
        summary = by_sequence.agg(["mean", "std", "first", "last"]).to_numpy(np.float32)
        return np.take(summary, examples.items, axis=0)

    def _values(self, steps: Steps) -> Array:  # -> [steps, columns], a sequence after another
        present = filter(steps.table.find, self.columns)
        columns = [read_numbers(steps.table[name]).values for name in present]
        return np.column_stack([np.zeros(len(steps.table)), *columns])[steps.rows.values]
