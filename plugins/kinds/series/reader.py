"""Reads a long table of series for training."""

from collections.abc import Collection

import numpy as np

from mltk.plugins import Data, Example, Examples, Reader, Sketch, Task, read_table
from mltk.plugins.kinds.series import steps
from mltk.plugins.kinds.series.examples import waves
from mltk.plugins.kinds.series.sketch import SeriesSketch
from mltk.plugins.kinds.table.inference import fit_fields
from mltk.plugins.kinds.table.options import ColumnOptions


class SeriesReader(Reader):
    def example(self, task: Task) -> Example:
        return waves(task)

    def read(self, data: Data, expected: Collection[str]) -> Examples:
        keys = filter(None, (self.options.id, self.options.time))
        return Examples(read_table(data, self.reading, [*expected, *keys]))

    def arrange(self, examples: Examples, task: Task, settled: bool) -> Examples:
        return steps.arrange(examples, self.options, task, settled)

    def sketch(self, examples: Examples, task: Task) -> Sketch:
        whole: steps.Steps = examples.context
        options = ColumnOptions((*self.options.drop, *filter(None, (whole.id, whole.time))))
        rows = np.arange(len(whole.table))
        fields = fit_fields(whole.table, rows, options, task, numbers_only=True)
        return SeriesSketch(tuple(field.name for field in fields))
