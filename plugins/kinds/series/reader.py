"""Reads a long table of series for training."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mltk.plugins import (
    Array,
    Data,
    Example,
    Examples,
    Reader,
    Sketch,
    Task,
    read_numbers,
    read_table,
)
from mltk.plugins.kinds.hashing import hash_rows, hash_sequences
from mltk.plugins.kinds.series import steps
from mltk.plugins.kinds.series.steps import Steps
from mltk.plugins.kinds.table import ColumnOptions
from mltk.plugins.kinds.table.inference import fit_fields


class SeriesReader(Reader):
    def example(self, task: Task) -> Example:
        return waves(task)

    def read(self, data: Data, expected: Collection[str]) -> Examples:
        keys = filter(None, (self.options.id, self.options.time))
        return Examples(read_table(data, self.reading, [*expected, *keys]))

    def arrange(self, examples: Examples, task: Task, settled: bool) -> Examples:
        return steps.arrange(examples, self.options, task, settled)

    def sketch(self, examples: Examples, task: Task) -> Sketch:
        whole: Steps = examples.context
        options = ColumnOptions((*self.options.drop, *filter(None, (whole.id, whole.time))))
        rows = np.arange(len(whole.table))
        fields = fit_fields(whole.table, rows, options, task, numbers_only=True)
        return SeriesSketch(tuple(field.name for field in fields))


def waves(task: Task) -> Example:
    """Generate noisy motion in a plane, with its direction, its radius, or each step's side."""
    random, frames = np.random.default_rng(0), []
    wanted = "position" if task.level == "position" else str(task.target_type)
    for number in range(200):
        steps = np.arange(random.integers(8, 25))
        radius, turn = random.uniform(1, 3), random.choice([-1, 0, 1])
        angle = random.uniform(0, 2 * np.pi) + 0.6 * turn * steps
        x, y = radius * np.array([np.cos(angle), np.sin(angle)])
        answers: dict[str, dict[str, object]] = {
            "categorical": {"motion": ("anticlockwise", "still", "clockwise")[1 - turn]},
            "continuous": {"radius": round(radius, 2)},
            "position": {"side": np.where(x > 0, "right", "left")},
        }
        answer = answers.get(wanted, answers["categorical"])
        seen = (np.array([x, y]) + random.normal(0, 0.1, (2, len(steps)))).round(3)
        columns = {"id": number, "step": steps, "x": seen[0], "y": seen[1]}
        frames.append(pd.DataFrame(columns | answer))
    options = {"target": next(iter(answer)), "id": "id", "time": "step"}
    return Example("waves", pd.concat(frames, ignore_index=True), options)


@dataclass(frozen=True)
class SeriesSketch(Sketch):
    """Twins and quick features of series."""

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
