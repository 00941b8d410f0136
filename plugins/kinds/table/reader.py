"""Reads a table for training."""

from collections.abc import Collection
from importlib import resources
from pathlib import Path

import numpy as np
import pandas as pd

from mltk.plugins import (
    Data,
    Example,
    Examples,
    Level,
    Reader,
    Sketch,
    Task,
    featurizers,
    files_in,
    parts_of,
    path_of,
    read_or_sample,
    read_table,
)
from mltk.plugins.kinds.table import smiles
from mltk.plugins.kinds.table.sketch import MoleculeSketch, TableSketch


class TableReader(Reader):
    def example(self, task: Task) -> Example:
        """Palmer penguins (CC0): Gorman and Palmer Station LTER; Horst, Hill and Gorman, 2020."""
        with (resources.files(__package__) / "penguins.csv").open("rb") as file:
            frame = pd.read_csv(file)
        targets = {"continuous": "body_mass_g", "multitarget": ("species", "body_mass_g")}
        target = targets.get(str(task.target_type), "species")
        return Example("penguins", frame, {"target": target} if task.target_type else {})

    def read(self, data: Data, expected: Collection[str]) -> Examples:
        name = self.options.smiles
        table = read_table(data, self.reading, [*expected, *filter(None, [name])])
        if name is None:
            return Examples(table)
        valid = np.array([molecule is not None for molecule in smiles.parse_molecules(table[name])])
        smiles.warn_invalid(table[name], valid)
        return Examples(table.take(smiles.rows_to_train_on(table, valid)))

    def read_or_sample(self, data: Data, expected: Collection[str], task: Task) -> Examples:
        if (path := path_of(data)) is None or self.options.smiles:
            return self.read(data, expected)
        table, rest = read_or_sample(path, self.reading, expected)
        return Examples(table, rest=rest)

    @staticmethod
    def parts(data: Data) -> dict[str, Path]:
        if not ((path := path_of(data)) and path.is_dir()):
            return {}
        return next(filter(None, (each.laid_out(path) for each in featurizers().values())), {})

    def recognise(self, data: Data) -> Level | None:
        """Know a folder that holds nothing but the parts of a table."""
        if not ((path := path_of(data)) and path.is_dir()):
            return None
        if self.parts(path):
            return "example"
        others = set(files_in(path)).difference(parts_of(path))
        return "example" if all(other.name[0] == "_" for other in others) else None

    def arrange(self, examples: Examples, task: Task, settled: bool) -> Examples:
        if settled or self.options.smiles is None:
            return examples
        return Examples(smiles.with_scaffolds(examples.table, self.options.smiles, task.group))

    def sketch(self, examples: Examples, task: Task) -> Sketch:
        if self.options.smiles:
            return MoleculeSketch(self.options.smiles)
        return TableSketch.of(examples.table, self.options, task)
