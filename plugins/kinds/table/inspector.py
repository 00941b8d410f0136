"""What is shown of a table."""

from __future__ import annotations

import warnings
from collections import Counter
from typing import TYPE_CHECKING

import numpy as np

from mltk.plugins import (
    Bounds,
    Examples,
    Feeds,
    Inspector,
    counted,
    describe_unit,
    evenly_spaced,
    inform,
    listing,
    notice,
    quoted,
    silenced,
    text_columns,
)
from mltk.plugins.kinds.table.columns import TableColumns, warn_unknown
from mltk.plugins.kinds.table.fields import Field

if TYPE_CHECKING:
    from torch import Tensor

    from mltk.plugins import Batch, Dataset

_MOST_MASKS = 1000  # Columns. Their masks take the square, and no report has time to try more.


class TableInspector(Inspector):
    preprocessor: TableColumns

    def log_summary(self, train: Dataset) -> None:
        from mltk.plugins.kinds.table.leaks import find_leaks

        table = self.preprocessor
        self.log_renamed()
        types: dict[str, tuple[Field, ...]] = {
            "Numbers": table.numbers,
            "Categories": table.categories,
            "Dates": table.dates,
            **{inputs.kind.capitalize(): inputs.fields for inputs in table.further},
        }
        for title, fields in types.items():
            if fields:
                inform(f"{title}: {listing((field.name for field in fields), 20)}")
        self.log_molecules()
        if table.target is None or train.target.ndim > 1:
            return
        batch = train.batch(evenly_spaced(len(train), 10_000).tolist())
        features = table.shape.numbers + table.shape.categories
        # That a model of a text, or a descriptor, predicts the target well is no leak.
        further = {field.name for field in table.input_fields}
        fitted = {n.name for n in table.shape.numbers if n.derived or n.source in further}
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

    def log_molecules(self) -> None:
        for field in self.preprocessor.molecules:
            inform(
                f"Of each molecule: {counted(len(field.descriptors), 'descriptor')}, "
                f"and counts of {counted(len(field.substructures), 'substructure')}."
            )

    def log_renamed(self) -> None:
        for column, name in self.preprocessor.input_names.items():
            if name != self.preprocessor.usual_input_name(column):
                notice(f"The exported file takes the column {quoted(column)} as {quoted(name)}.")

    def describe_inputs(self) -> dict[str, str]:
        table = self.preprocessor
        lines = {field.name: "a number; NaN if missing" for field in table.numbers}
        lines |= {
            f.name: "a fraction, 0.48 for 48%; NaN if missing" for f in table.numbers if f.percents
        }
        lines |= {
            f.name: f"{describe_unit(f.unit)}; NaN if missing" for f in table.numbers if f.unit
        }
        lines |= {
            f.name: f"an amount in {quoted(f.currency)}; NaN if missing"
            for f in table.numbers
            if f.currency and not f.unit
        }
        for date in table.dates:
            lines[date.name] = (
                f"days since 1970-01-01{' in UTC' if date.zone else ''}; NaN if missing"
            )
        lines |= {field.name: field.featurizer.description for field in table.input_fields}
        lines |= {
            field.name: f"of {quoted(field.name)}: RDKit's descriptors, then counts of Morgan "
            "substructures, both in the metadata's order"
            for field in table.molecules
        }
        for field in table.categories:
            lines[field.name] = f"{listing(filter(None, field.levels), 5)}; '' if missing"
        explained = {name: lines[column] for column, name in table.input_names.items()}
        if table.wide:
            columns = listing((field.name for field in table.numbers), 3)
            explained[table.matrix] = (
                f"{columns or 'no columns'}, in the metadata's order; NaN if missing"
            )
        return explained

    def typical_inputs(self) -> dict[str, object]:
        table = self.preprocessor
        values: dict[str, object] = {field.name: field.levels[0] for field in table.categories}
        values |= {f.name: f.missing for f in table.input_fields if np.ndim(f.missing) == 0}
        values |= {field.name: field.typical for field in table.numbers}
        values |= {field.name: float(f"{field.spread.centre:.7g}") for field in table.dates}
        return {
            name: values[column] for column, name in table.input_names.items() if column in values
        }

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
            columns |= zip(
                (field.name for field in table.numbers), feeds[table.matrix].T, strict=True
            )
        return columns

    def bounds(self) -> dict[str, Bounds]:
        table = self.preprocessor
        bounds = {f.name: Bounds("" in f.levels, levels=f.levels) for f in table.categories}
        for fields, is_date in ((table.numbers, False), (table.dates, True)):
            for field in fields:
                stats = field.spread
                digits = 5 - int(np.floor(np.log10(stats.scale)))  # Edges are float32.
                least, greatest = (
                    round(stats.centre + stats.scale * (stats.edges or (0,))[i], digits)
                    for i in (0, -1)
                )
                bounds[field.name] = Bounds(
                    stats.gaps, (least, stats.centre, greatest), (), is_date
                )
        return bounds

    def reference(self, examples: Examples) -> Feeds:
        columns = self.monitored(self.preprocessor.decode_table(examples.table, {}))
        return {name: columns[name] for name in self.bounds()}

    def warn_unknown(self, examples: Examples) -> None:
        unknown: dict[str, Counter[str]] = {}
        with silenced():
            self.preprocessor.decode_table(examples.table, unknown)
        warn_unknown(unknown)

    def column_masks(self) -> dict[str, list[list[bool]]]:
        if len(self.preprocessor.fields) > _MOST_MASKS:
            return {}
        parts = self.preprocessor.shape.numbers, self.preprocessor.shape.categories
        names = (field.name for field in self.preprocessor.fields)
        return {name: [[c.source == name for c in part] for part in parts] for name in names}
