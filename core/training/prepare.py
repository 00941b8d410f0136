"""From a user's data to tensors: read, find the target, split, learn the schema and the head."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mltk.core.blueprint import Blueprint
from mltk.core.errors import MltkError, counted, inform, listing, notice, quoted
from mltk.core.family import Family
from mltk.core.heads import HEADS, Classify, Head
from mltk.core.kinds import Kind
from mltk.core.kinds.schema import Examples
from mltk.core.options import override
from mltk.core.readers.numbers import read_numbers
from mltk.core.readers.table import Column, Table
from mltk.core.readers.tables import Data
from mltk.core.settings import Problem, Reading
from mltk.core.tensors import Array, Feeds
from mltk.core.training.data import Dataset
from mltk.core.training.split import hold_out

MOST_NUMERIC_CLASSES = 20
_USUAL_TARGETS = ("target", "label", "class", "y")


@dataclass(frozen=True)
class Prepared:
    problem: Problem  # With the target and the task as they were found.
    blueprint: Blueprint
    datasets: dict[str, Dataset]  # "train", "valid" and perhaps "test".
    truths: dict[str, Array]
    sample: Feeds
    held_out: list[int]  # The numbers of the rows of DATA that validate.


def prepare(
    family: Family, kind: Kind, sources: Mapping[str, Data], values: Mapping[str, Any]
) -> Prepared:
    problem, reading = override(Problem(), values), override(Reading(), values)
    options = override(kind.options(), values)

    found = kind.schema.parts(sources["data"])
    found = {name: path for name, path in found.items() if name == "data" or name not in sources}
    if found:
        inform(f"Found the parts {', '.join(map(str, found.values()))}.")
        sources = {**sources, **found}
    if "valid" in sources and (problem.group or problem.order or problem.valid_fraction):
        notice("There is validation data, so --group, --order and --valid-fraction split nothing.")
    expected = [name for name in (problem.target, problem.group, problem.order) if name]
    examples = kind.schema.read(sources["data"], reading, options, expected)
    target = _target(examples.table, problem.target or examples.target)
    task = _task(family, examples.table[target], problem.task or examples.task)
    problem = replace(problem, target=target, task=task)
    column = examples.table[target]
    examples = _labelled(
        examples, column.present(measured=task == "regress" or _is_numeric(column))
    )

    valid = np.zeros(len(examples), bool)
    if "valid" not in sources:
        valid = hold_out(examples.table, problem)
    rows = np.flatnonzero(~valid)
    head = HEADS[task].learn(examples.table[target], rows, problem)
    schema = kind.schema.learn(examples, rows, options, problem)

    parts = {"train": examples.take(rows), "valid": examples.take(np.flatnonzero(valid))}
    for name in ("valid", "test"):
        if name in sources:
            other = kind.schema.read(sources[name], reading, options, list(examples.table.cells))
            if other.target and other.table.find(target) is None:  # Folders, beside a table.
                other.table.cells[target] = other.table.cells[other.target]
            if (
                name == "test"
                and name in found
                and head.unknown(head.read(other.table[target])[0]).all()
            ):
                notice(f"Passed over {found[name]}, which has none of the training classes.")
            else:
                parts[name] = _known(other, head)
    parts = {name: schema.usable(part) for name, part in parts.items()}
    truths = {name: head.read(part.table[target])[0] for name, part in parts.items()}
    datasets = {
        n: schema.dataset(part, head.encode(truths[n]), options) for n, part in parts.items()
    }
    schema.review(datasets["train"])
    if isinstance(head, Classify):
        inform(f"Classes: {listing(head.classes, 12)}")
    inform("Examples: " + ", ".join(f"{len(data):,} {name}" for name, data in datasets.items()))
    blueprint = Blueprint(kind.name, schema, head, reading.missing)
    sample = schema.sample(parts["valid"])
    return Prepared(
        problem, blueprint, datasets, truths, sample, examples.table.rows[valid].tolist()
    )


def _target(table: Table, named: str | None) -> str:
    if named is not None:
        return table[named].name
    usual = [found for name in _USUAL_TARGETS if (found := table.find(name))]
    if len(usual) != 1 or (usual[0].lower() == "y" and table.find("z")):
        raise MltkError(
            "Name the column to predict with --target. "
            f"{table.source} has {listing(table.cells, 20)}."
        )
    notice(f"Predicting the column {quoted(usual[0])}; --target names another.")
    return usual[0]


def _task(family: Family, column: Column, named: str | None) -> str:
    tasks = family.description.tasks
    if named is not None:
        if named.lower() not in tasks:
            raise MltkError(
                f"The family '{family.name}' takes --task {' or '.join(tasks)}, not {named!r}."
            )
        return named.lower()
    numbers = read_numbers(column)
    present = numbers.values[~np.isnan(numbers.values)]
    distinct = len(np.unique(present))
    if len(present) <= 9 * numbers.wrong.sum():  # Among numbers, a slip or two is an error later.
        task, holds, mend = "classify", "text", ""
    else:
        # In a table too short for 20 values, a number that hardly repeats is still a quantity.
        most = min(MOST_NUMERIC_CLASSES, max(4, 0.75 * len(present)))
        task = "regress" if distinct > most or "classify" not in tasks else "classify"
        holds, mend = counted(distinct, "different number"), " --task overrides this."
    if task not in tasks:
        raise MltkError(
            f"{quoted(column.name)} holds {holds}, "
            f"and the family '{family.name}' cannot {task}.{mend}"
        )
    (notice if mend else inform)(f"Task: {task}, since {quoted(column.name)} holds {holds}.{mend}")
    return task


def _is_numeric(column: Column) -> bool:
    """Among numbers, classes or not, a dash or a spreadsheet's error is a missing value."""
    numbers = read_numbers(column)
    values = numbers.values[~np.isnan(numbers.values)]
    return len(values) > 9 * numbers.wrong.sum() and bool(values.min() < values.max())


def _labelled(examples: Examples, present: Array) -> Examples:
    source = examples.table.source
    if not present.any():
        raise MltkError(f"No row of {source} has a target.")
    if present.all():
        return examples
    notice(f"Skipped {counted(int((~present).sum()), 'row')} of {source} with no target.")
    return examples.take(np.flatnonzero(present))


def _known(examples: Examples, head: Head) -> Examples:
    """Of validation or test examples, those with a target that the head can score."""
    examples = _labelled(examples, head.read(examples.table[head.target])[1])
    column = examples.table[head.target]
    strange = head.unknown(head.read(column)[0])
    if strange.all():
        raise column.fault(0, "is not a class of the training data, and no other row has one.")
    if strange.any():
        notice(
            f"Skipped {counted(int(strange.sum()), 'row')} of {examples.table.source} whose class "
            f"is not in the training data: {listing(dict.fromkeys(column.texts()[strange]), 3)}."
        )
    return examples.take(np.flatnonzero(~strange))
