"""Chooses the columns that get an encoder which learns from the target, and fits those."""

import re
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Self, TypeVar

import numpy as np
from safetensors.numpy import load, save
from torch import Tensor

from mltk.plugins import Array, Dataset, Feeds, Supervision, inform, listing, name_key, notice
from mltk.plugins.kinds.table import TableOptions, target_statistics
from mltk.plugins.kinds.table.columns import TableColumns
from mltk.plugins.kinds.table.encoders import describe, standardise
from mltk.plugins.kinds.table.fields import MAX_LEVELS
from mltk.plugins.kinds.table.inputs import FurtherInputs, featurizer_runner

T = TypeVar("T", bound=TableColumns)
_MUCH, _BY_CHANCE = 0.01, 10  # A share of the variance, and one times the number of rows.
_POSTCODE = re.compile(r"(^zip|(zip|post|postal)code|^plz)$")
_MOST_ENCODED = 64  # Columns with target statistics: those with the most values.


class CrossFittedDataset(Dataset):
    """Training examples whose last numbers may be target statistics.

    A fold's statistics hold the targets of the other folds. A model that is to be validated on one
    of those could read them back, so it trains on statistics that are worked out without that one.
    """

    statistics: target_statistics.OutOfFold | None = None

    def training_fold(self, rows: Tensor) -> Self:
        part = self.subset(rows)
        if self.statistics:
            numbers, values = part.tensors["numbers"], self.statistics(rows.cpu().numpy())
            numbers[:, -values.shape[1] :] = numbers.new_tensor(values)
        part.statistics = None
        return part


def fit_encoders(
    table: T, feeds: Feeds, options: TableOptions, supervision: Supervision
) -> tuple[T, list[Array], target_statistics.OutOfFold | None]:
    """Return the table with its encoders, and their out-of-fold values for the rows of `feeds`.

    The last result gives the target statistics among those again, for some of the rows.
    """
    columns = {column: feeds[name] for column, name in table.input_names.items()}
    further, statistics, out_of_fold, values = [], None, None, list[Array]()
    for place, inputs in enumerate(table.further):
        own, now = table.own_inputs(inputs, feeds), time.monotonic()
        deadline = now + (supervision.deadline - now) / (len(table.further) - place)
        assert supervision.beside is not None
        beside = np.hstack([supervision.beside, *values])
        fitted, matrix = _fit_further(
            inputs, own, replace(supervision, beside=beside, deadline=deadline), options
        )
        if fitted.columns:
            further.append(fitted)
            values.append(standardise(matrix, fitted.numbers))
    most = options.many_levels or MAX_LEVELS
    sizes = {f.name: len(f.levels) + len(f.rare) + len(f.pools) for f in table.categories}
    many = sorted((n for n in sizes if sizes[n] > most), key=lambda n: -sizes[n])
    codes = _codes(table, columns, options, supervision)
    pooled = [field.name for field in table.categories if field.pooled]
    _suggest_keep_rare({name: columns[name] for name in (*pooled, *codes)}, supervision)
    if names := [*many, *codes][:_MOST_ENCODED]:
        inform(f"Counts and target means: {listing(names, 20)}")
        encoded = {name: columns[name] for name in names}
        encoded |= {f.name: f.pooling(columns[f.name]) for f in table.categories if f.name in names}
        statistics, out_of_fold = target_statistics.fit(encoded, supervision)
        values.append(out_of_fold())
    return replace(table, further=tuple(further), target_encoder=statistics), values, out_of_fold


def _fit_further(
    inputs: FurtherInputs, own: Feeds, supervision: Supervision, options: TableOptions
) -> tuple[FurtherInputs, Array]:
    """Return one kind's inputs as they are stored, and their numbers out of fold."""
    if inputs.seen:
        return inputs, _recall(inputs, own)
    if inputs.numbers:  # It was fitted with no encoder, so none is tried again.
        options = replace(options, try_pretrained=False)
    featurizer, parts = inputs.featurizer.fit_transform(own, supervision, options)
    matrix = np.hstack([np.zeros((len(supervision.target), 0)), *(part.values for part in parts)])
    titles = [(f"{p.column}: {title}", p.column) for p in parts for title in p.titles]
    seen = b""
    if featurizer.origin and featurizer.columns:
        keys = featurizer.fingerprints({name: own[name] for name in featurizer.columns})
        seen = save({"keys": keys, "values": np.ascontiguousarray(matrix, np.float32)})
    return inputs.holding(featurizer, describe(matrix, titles), seen), matrix


def _recall(inputs: FurtherInputs, own: Feeds) -> Array:
    """Return the numbers that rows had in training, and the graph's for rows that are new."""
    featurizer, seen = inputs.featurizer, load(inputs.seen)
    keys, first = np.unique(seen["keys"], return_index=True)
    wanted = featurizer.fingerprints(own)
    places = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
    matrix: Array = seen["values"][first[places]]
    if (new := keys[places] != wanted).any():
        run = featurizer_runner(featurizer, lambda values: [featurizer.to_onnx(values)], threads=0)
        [matrix[new]] = run({name: values[new] for name, values in own.items()})
    return matrix


def _suggest_keep_rare(columns: Mapping[str, Array], supervision: Supervision) -> None:
    """Say so if the values that are too rare to store would explain much of the target."""
    residual = supervision.residuals[:, supervision.residuals.std(0).argmax()] if columns else 0

    def explained(means: Array) -> float:
        agreement = max(0, np.sum(means * residual))
        return float(agreement**2 / (np.square(means).sum() * np.square(residual).sum() or 1))

    means = {n: target_statistics.rare_means(own, supervision) for n, own in columns.items()}
    by_chance = _BY_CHANCE / len(supervision.target)
    useful = [name for name in means if explained(means[name]) > by_chance]
    if useful and (share := explained(np.sum([means[n] for n in useful], 0))) > _MUCH:
        notice(
            f"The rare values of {listing(useful)} are left out, though alone they would explain "
            f"{share:.0%} of the target's variance. --keep-rare puts them in the file."
        )


def _is_postcode(name: str, values: Array) -> bool:
    """Near postcodes are often near places, so the test of codes passes over them."""
    return bool(_POSTCODE.search(name_key(name))) and not (np.nan_to_num(values) % 1).any()


def _codes(
    table: TableColumns,
    columns: Mapping[str, Array],
    options: TableOptions,
    supervision: Supervision,
) -> list[str]:
    """Return the columns of numbers that are also to be read as codes, and say which act so."""
    declared = set(map(name_key, options.numeric))
    codes = [
        field.name
        for field in table.numbers
        if field.name in columns  # A wide table's numbers have no inputs of their own.
        and name_key(field.name) not in declared
        and (
            _is_postcode(field.name, columns[field.name])
            or target_statistics.acts_as_code(columns[field.name], supervision.residuals)
        )
    ]
    if codes:
        reading = "both as numbers and as codes" if options.codes else "as quantities"
        notice(
            f"The whole numbers in {listing(codes)} act as codes, and are read {reading}. "
            "--categorical reads a column as categories alone."
        )
    return codes if options.codes else []
