"""What is shown of a table."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from mltk.plugins import (
    Array,
    Bounds,
    Examples,
    Feeds,
    Inspector,
    counted,
    evenly_spaced,
    inform,
    listing,
    notice,
    quoted,
    silenced,
    text_columns,
)
from mltk.plugins.kinds.table.columns import TableColumns, warn_unknown
from mltk.plugins.kinds.table.fields import DateField, Field

if TYPE_CHECKING:
    from torch import Tensor

    from mltk.plugins import Batch, Dataset

_MOST_MASKS = 1000  # Columns. Their masks take the square, and no report has time to try more.
_LEAK_ROWS = 4000
_LEAK_ERROR = 0.02  # As a share of a constant prediction's error.


class TableInspector(Inspector):
    preprocessor: TableColumns

    def log_summary(self, train: Dataset) -> None:
        table = self.preprocessor
        self.log_renamed()
        types: dict[str, tuple[Field, ...]] = {
            "Numbers": table.numbers,
            "Categories": table.categories,
            "Dates": table.dates,
        }
        for title, fields in types.items():
            if fields:
                inform(f"{title}: {listing((field.name for field in fields), 20)}")
        for inputs in table.further:
            inform(inputs.featurizer.summary(inputs.kind))
        for molecule in table.molecules:
            inform(
                f"Of each molecule: {counted(len(molecule.descriptors), 'descriptor')}, "
                f"and counts of {counted(len(molecule.substructures), 'substructure')}."
            )
        if table.target is None or train.target.ndim > 1:
            return
        batch = train.batch(evenly_spaced(len(train), 10_000).tolist())
        features = table.shape.numbers + table.shape.categories
        # That a model of a text, or a descriptor, predicts the target well is no leak.
        fitted = {n.name for n in table.shape.numbers if n.derived}
        fitted |= {number.name for inputs in table.further for number in inputs.numbers}
        kept = [place for place, feature in enumerate(features) if feature.name not in fitted]
        names = [features[place].name for place in kept]
        columns = np.hstack([tensor.numpy() for tensor in batch.inputs])[:, kept]
        with warnings.catch_warnings(action="ignore"):  # scikit-learn's, about many classes.
            leaks = [names[position] for position in find_leaks(columns, batch.target.numpy())]
        if leaks:
            notice(
                f"Warning: the target follows almost exactly from {listing(leaks)}. If that is "
                "not known at the time of prediction, leave it out with --drop. If it names a "
                "thing that repeats, such as a patient, pass it to --group."
            )

    def log_renamed(self) -> None:
        for column, name in self.preprocessor.input_names.items():
            if name != self.preprocessor.usual_input_name(column):
                notice(f"The exported file takes the column {quoted(column)} as {quoted(name)}.")

    def describe_inputs(self) -> dict[str, str]:
        table = self.preprocessor
        lines = {field.name: field.description for field in table.fields}
        explained = {name: lines[column] for column, name in table.input_names.items()}
        for each in (inputs.featurizer for inputs in table.further):
            explained |= {port.name: each.describe(port.name) for port in each.more_ports}
        if table.wide:
            columns = listing((field.name for field in table.numbers), 3) or "no columns"
            explained[table.matrix] = f"{columns}, in the metadata's order; NaN if missing"
        return explained

    def preview(self, examples: Examples) -> Feeds:
        used = {field.name for field in self.preprocessor.fields}
        return text_columns(examples, *filter(used.__contains__, self.preprocessor.layout))

    def features(self, batch: Batch) -> tuple[list[str], Tensor]:
        import torch

        shape = self.preprocessor.shape
        return [c.name for c in shape.numbers + shape.categories], torch.cat(batch.inputs, 1)

    def monitored(self, feeds: Feeds) -> Feeds:
        table = self.preprocessor
        columns = {column: feeds[name] for column, name in table.input_names.items()}
        if table.wide:
            columns |= {f.name: feeds[table.matrix][:, n] for n, f in enumerate(table.numbers)}
        return columns

    def profiled(self, feeds: Feeds) -> Feeds:
        return self.monitored(feeds) | self._further(feeds)

    def _further(self, feeds: Feeds) -> Feeds:
        table, values = self.preprocessor, Feeds()
        for inputs in table.further:
            values |= inputs.featurizer.profiled(table.own_inputs(inputs, feeds))
        return values

    def bounds(self) -> dict[str, Bounds]:
        table = self.preprocessor
        bounds = {f.name: Bounds("" in f.levels, levels=f.levels) for f in table.categories}
        for field in table.measured:
            bounds[field.name] = replace(field.spread.bounds, is_date=isinstance(field, DateField))
        return bounds

    def reference(self, examples: Examples) -> Feeds:
        columns = self.monitored(feeds := self.preprocessor.decode_table(examples.table, {}))
        return {name: columns[name] for name in self.bounds()} | self._further(feeds)

    def warn_unknown(self, examples: Examples) -> None:
        unknown: dict[str, Counter[str]] = {}
        with silenced():
            self.preprocessor.decode_table(examples.table, unknown)
        warn_unknown(unknown)

    def column_masks(self) -> dict[str, list[list[bool]]]:
        if len(self.preprocessor.fields) > _MOST_MASKS:
            return {}
        parts = self.preprocessor.shape.numbers, self.preprocessor.shape.categories
        sources = dict.fromkeys(c.source for part in parts for c in part)
        own = (field.name for field in self.preprocessor.fields if field.name in sources)
        further = (n.source for inputs in self.preprocessor.further for n in inputs.numbers)
        names = dict.fromkeys([*own, *further])
        return {name: [[c.source == name for c in part] for part in parts] for name in names}


def find_leaks(columns: Array, target: Array) -> Iterator[int]:
    """Yield the columns from which alone a decision tree predicts held-out rows."""
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    rows = np.random.default_rng(0).permutation(len(target))[:_LEAK_ROWS]
    if len(rows) < 30:
        return
    train, test = rows[::2], rows[1::2]
    classes = target.dtype.kind == "i"

    def error(output: Array) -> float:
        return float(np.mean(output != target[test] if classes else (output - target[test]) ** 2))

    baseline = error(np.asarray(np.bincount(target).argmax() if classes else target.mean()))
    if classes and baseline * len(test) < 5:
        return
    min_distinct = min(3, len(np.unique(target)))
    tree = (DecisionTreeClassifier if classes else DecisionTreeRegressor)(random_state=0)
    for position in range(columns.shape[1]):
        # A tree takes milliseconds. It fails anyway unless neighbours in this column agree.
        ranked = target[rows[np.argsort(columns[rows, position])]]
        steps = ranked[1:] != ranked[:-1] if classes else np.diff(ranked) ** 2
        if steps.mean() > baseline / 2:
            continue
        values = columns[:, [position]]
        if len(np.unique(values[rows])) < min_distinct:  # Saves a tree a word, in a bag of words.
            continue
        predicted = tree.fit(values[train], target[train]).predict(values[test])
        if error(predicted) < _LEAK_ERROR * baseline:
            yield position
