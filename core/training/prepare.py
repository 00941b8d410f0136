"""From a user's data to tensors: read, find the target, split, learn the schema and the head."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mltk.core.blueprint import Blueprint
from mltk.core.errors import MltkError, counted, inform, listing, notice
from mltk.core.family import Family
from mltk.core.heads import HEADS, Classify, Head, Language, Score, Supervised
from mltk.core.kinds import Kind
from mltk.core.kinds.schema import Examples
from mltk.core.options import override
from mltk.core.readers.tables import Data
from mltk.core.settings import Problem, Reading
from mltk.core.tensors import Array, Feeds
from mltk.core.training.data import Dataset
from mltk.core.training.split import Fold, divide, with_fold
from mltk.core.training.target import find_target, has_target, with_task

_TARGETLESS = {head.task: head for head in (Score(), Language())}


@dataclass(frozen=True)
class Prepared:
    problem: Problem  # With the target and the task as they were found.
    blueprint: Blueprint
    datasets: dict[str, Dataset]  # "train", "valid" and perhaps "test".
    truths: dict[str, Array]  # Empty if there is no target.
    groups: dict[str, Array | None]  # In tagging, the sequence of each truth.
    valid: Examples
    sample: Feeds
    held_out: list[int]  # The numbers of the rows of DATA that validate.
    strange: float  # The share of the test examples that were left out, as their class is new.


def prepare(
    family: Family,
    kind: Kind,
    sources: Mapping[str, Data],
    values: Mapping[str, Any],
    known: Blueprint | None = None,
    fold: Fold | None = None,
) -> Prepared:
    """With `known`, nothing is learnt from the data. With `fold`, that is the test part."""
    problem, reading = override(Problem(), values), override(Reading(), values)
    options = override(kind.options(), values)
    problem = replace(problem, task=family.task(kind, problem.task))
    reader = kind.schema_for(problem.task)

    found = reader.parts(sources["data"])
    found = {name: path for name, path in found.items() if name == "data" or name not in sources}
    if found:
        inform(f"Found the parts {', '.join(map(str, found.values()))}.")
        sources = {**sources, **found}
    if "valid" in sources and (problem.group or problem.order or problem.valid_fraction):
        notice("There is validation data, so --group, --order and --valid-fraction split nothing.")
    expected = [name for name in (problem.target, problem.group, problem.order) if name]
    examples = reader.read(sources["data"], reading, options, expected)
    columns = list(examples.table.cells)
    if family.description.head is None and problem.task not in _TARGETLESS:
        target = find_target(examples.table, problem.target or examples.target)
        problem = replace(problem, target=target)
        examples = reader.arrange(examples, options, problem, settled=False)
        problem = with_task(family, examples, problem)
        examples = _labelled(examples, has_target(examples.table[target], problem))
    elif problem.target:
        raise MltkError(
            f"The family '{family.name}' learns with no target. Leave out --target; "
            "--drop leaves out a column."
        )

    # A family that is fitted without the loop chooses nothing on validation, so a fold needs none.
    closed = fold is not None and family.description.training is None
    examples = with_fold(examples, problem, fold) if fold else examples
    places = divide(examples, problem, validate="valid" not in sources and not closed)
    places |= {"valid": places["train"]} if closed else {}
    rows = places["train"]
    head = known.head if known else _head(family, examples, rows, problem, values)
    schema = (
        known.schema
        if known
        else kind.schema_for(problem.task).learn(examples, rows, options, problem)
    )
    head = head or schema.own_head(examples.take(rows), options)
    assert head

    parts = {name: examples.take(at) for name, at in places.items() if len(at) or name != "test"}
    strange = 0.0
    for name in filter(sources.__contains__, ("valid", "test")):
        other = reader.read(sources[name], reading, options, columns)
        if isinstance(head, Supervised):
            if other.target and other.table.find(head.target) is None:  # Folders, beside a table.
                other.table.cells[head.target] = other.table.cells[other.target]
            other = reader.arrange(other, options, problem, settled=True)
            by_layout = name == "test" and name in found
            if by_layout and head.unknown(head.read(other.table[head.target])[0]).all():
                notice(f"Passed over {found[name]}, which has none of the training classes.")
                continue
            other, share = _known(other, head)
            strange = share if name == "test" else strange
        parts[name] = other
    parts = {name: schema.usable(part) for name, part in parts.items()}

    truths, targets = {}, {name: np.zeros(len(part), np.int64) for name, part in parts.items()}
    if isinstance(head, Supervised):
        truths = {name: head.read(part.table[head.target])[0] for name, part in parts.items()}
        targets = {name: head.encode(truth) for name, truth in truths.items()}
    datasets = {name: schema.dataset(part, targets[name], options) for name, part in parts.items()}
    if not (known or fold):
        schema.review(datasets["train"])
    if isinstance(head, Classify):
        inform(f"Classes: {listing(head.classes, 12)}")
    inform("Examples: " + ", ".join(f"{len(data):,} {name}" for name, data in datasets.items()))
    return Prepared(
        problem,
        Blueprint(kind.name, schema, head, reading.missing),
        datasets,
        truths,
        {name: part.groups for name, part in parts.items()},
        parts["valid"],
        schema.sample(parts["valid"]),
        examples.table.rows[places["valid"]].tolist(),
        strange,
    )


def _head(
    family: Family, examples: Examples, rows: Array, problem: Problem, values: Mapping[str, Any]
) -> Head | None:
    if problem.task == "generate":
        return None
    if problem.task in _TARGETLESS:
        return _TARGETLESS[problem.task]
    if family.description.head is not None:
        return family.description.head(override(family.description.options(), values))
    head = HEADS[f"tag/{problem.each}" if problem.task == "tag" else str(problem.task)]
    assert issubclass(head, Supervised) and problem.target
    return head.learn(examples.table[problem.target], rows, problem)


def _labelled(examples: Examples, present: Array) -> Examples:
    source = examples.table.source
    if not present.any():
        raise MltkError(f"No row of {source} has a target.")
    if present.all():
        return examples
    rows = counted(int((~present).sum()), "row")
    if examples.groups is None and not examples.linked:
        notice(f"Skipped {rows} of {source} with no target.")
    else:
        notice(f"{source} has {rows} with no target, which the model sees and is not scored on.")
    return examples.take(np.flatnonzero(present))


def _known(examples: Examples, head: Supervised) -> tuple[Examples, float]:
    """Those with a target that the head can score, and the share whose class is new."""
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
    return examples.take(np.flatnonzero(~strange)), float(strange.mean())
