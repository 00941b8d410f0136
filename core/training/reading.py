"""Reading a training's data, finding its task, and leaving out the rows that cannot be used."""

from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mltk.core.contract.head import Head, Supervised
from mltk.core.contract.kind import suffixes_read
from mltk.core.contract.preprocessor import Preprocessor
from mltk.core.contract.reader import Reader
from mltk.core.data.examples import Examples
from mltk.core.data.task import Task
from mltk.core.errors import MltkError, command_line, counted, inform, listing, notice, quoted
from mltk.core.io import labelling, unsupported
from mltk.core.io.table import Table
from mltk.core.io.tables import Data, path_of
from mltk.core.onnx.ports import Array
from mltk.core.options import override
from mltk.core.runs.config import EVENTS
from mltk.core.runs.loading import load_run
from mltk.core.settings import ReadOptions
from mltk.core.training.config import TrainConfig
from mltk.core.training.task import (
    check_head_options,
    choose_head,
    find_columns,
    has_target,
    heads_of,
    named_task,
)
from mltk.core.training.weighted import read_weights

_FEWEST_UNLABELLED = 50
_LISTED = 50  # Rows that show whether a column names files.


@dataclass(frozen=True)
class RawData:
    """The examples of DATA before they are split, and what they are to be trained for."""

    reader: Reader
    examples: Examples
    columns: list[str]  # As they were read, before the reader arranged them.
    sources: Mapping[str, Any]  # "data", and perhaps "valid" and "test".
    laid_out: Mapping[str, Any]  # The sources that were found inside a folder.
    task: Task
    head_type: type[Head]
    own_head: Head | None  # The family's, which needs no fitting.
    rows: Array  # The numbers of all the rows that were read. A user's `row` is a place in these.
    unlabelled: Examples | None  # Those with no target, if the family learns from them.
    chosen: Array  # The numbers of those that `--to-label` chose.

    @property
    def head_types(self) -> list[type[Head]]:
        return list(heads_of(self.task, self.head_type))


def read_data(config: TrainConfig, fresh: bool, model: Preprocessor | None = None) -> RawData:
    """Read DATA and find its task. `fresh` is for a model that nothing is known of yet."""
    family, kind, sources = config.family, config.kind, config.sources
    task = named_task(config, Task(load_run=load_run))
    head_type = family.named_head(kind, task.task)
    published = family.description.pretrained  # A table's own --pretrained is not the family's.
    task = replace(task, pretrained=published(config.options) if published else None)
    if fresh and (path := path_of(sources["data"], stem=True)) and path.is_dir():
        unsupported.check_folder(path, config.kind.suffixes)
    if task.pretrained and fresh:
        check_pretrained(config, task)
        kind.load("preprocessor", task.level, pretrained=True).prefetch(task)
    reader: Reader = kind.load("reader", task.level)(
        override(config.resolve(kind.options()), sources), config.resolve(ReadOptions()), task=task
    )
    reader = reader.for_model(model) if model else reader

    laid_out = reader.parts(sources["data"])
    laid_out = {n: path for n, path in laid_out.items() if n == "data" or n not in sources}
    if laid_out:
        inform(f"Found the parts {', '.join(map(str, laid_out.values()))}.")
        sources = {**sources, **laid_out}
    if EVENTS in sources:
        events: Any = sources[EVENTS]
        reader = replace(reader, reading=replace(reader.reading, events=events))
    if "valid" in sources and (task.group or task.order or task.valid_fraction):
        notice("There is validation data, so --group, --order and --valid-fraction split nothing.")
    expected = [name for name in (*task.aside, task.group, task.order) if name]
    examples = reader.read_or_sample(sources["data"], expected, task)
    chosen = examples.table.rows[: None if labelling.was_chosen(examples.table) else 0]
    if task.labels:
        examples, task, chosen = _with_labels(examples, task)
    columns, head = list(examples.table.cells), family.own_head(config.options)
    rows, unlabelled = examples.table.rows, None
    if head is None and issubclass(head_type or Supervised, Supervised):
        task = find_columns(examples, task)
        if fresh:
            _check_named_files(examples.table, config, task)
        examples = reader.arrange(examples, task, settled=False)
        task, head_type = choose_head(config, examples, task)
        if examples.rest:  # A sample may not do for the task that was chosen.
            examples = reader.arrange(examples, task, settled=True)
        present = has_target(examples.table, task)
        if _learns_from_unlabelled(config, task, examples, present):
            unlabelled = examples.take(np.flatnonzero(~present))
            examples = examples.take(np.flatnonzero(present))
        else:
            examples = _drop_unlabelled(examples, present)
        examples = _drop_zero_weights(examples, task)
        examples = _drop_bookkeeping(examples, config, task)
        if fresh:
            reader.check_unread(examples, task)
    elif task.aside:
        raise MltkError(
            f"The family '{family.name}' learns with no target. Leave out --target and --weight; "
            "--drop leaves out a column."
        )
    head_type = type(head) if head else head_type
    assert head_type
    check_head_options(config, heads_of(task, head_type))
    if task.weight and not head_type.has_loss:
        raise MltkError(f"The task '{task.task}' takes no --weight.")
    if task.weight and not family.uses_head_loss:
        raise MltkError(
            f"The family '{family.name}' cannot take --weight: it trains in its own way. Leave it "
            "out, or train another. (A family that can take it says any_head=True.)"
        )
    return RawData(
        reader,
        examples,
        columns,
        sources,
        laid_out,
        task,
        head_type,
        head,
        rows,
        unlabelled,
        chosen,
    )


def _with_labels(examples: Examples, task: Task) -> tuple[Examples, Task, Array]:
    """Also return the numbers of the rows that `--to-label` chose."""
    if examples.rest or examples.groups is not None or len(task.targets) > 1:
        raise MltkError("--labels is for one target, in a table that fits in the memory.")
    named = task.target or examples.target
    table, target, chosen = labelling.with_labels(examples.table, task.labels, named)
    return replace(examples, table=table), replace(task, target=target), table.rows[chosen]


def _learns_from_unlabelled(
    config: TrainConfig, task: Task, examples: Examples, present: Array
) -> bool:
    """Say whether the family can, and there are enough of them to be worth the time."""
    able = config.family.description.semi_supervised and task.pretrained and not task.weight
    suits = task.level == "example" and (task.target_type == "categorical" or task.max_latency)
    enough = present.any() and (~present).sum() >= max(_FEWEST_UNLABELLED, present.sum() / 4)
    return bool(able and suits and enough and examples.split is None)


def read_other_parts(data: RawData, head: Head) -> tuple[dict[str, Examples], float]:
    """Read the "valid" and "test" sources. Also return the share of new classes in the test."""
    parts, unknown_share, earlier = {}, 0.0, data.examples
    for name in filter(data.sources.__contains__, ("valid", "test")):
        other = _read_part(data, name)
        if isinstance(head, Supervised):
            if other.target and other.table.find(head.targets[0]) is None:  # Folders, by a table.
                other.table.cells[head.targets[0]] = other.table.cells[other.target]
            earlier = other = data.reader.arrange_other(other, earlier, data.task)
            by_layout = name == "test" and name in data.laid_out
            if by_layout and head.unknown(head.read_table(other.table)[0]).all():
                notice(f"Passed over {data.sources[name]}, which has none of the training classes.")
                continue
            other, share = drop_unknown(_drop_zero_weights(other, data.task), head)
            unknown_share = share if name == "test" else unknown_share
        parts[name] = other
    places = [(_place(data.sources[name]), part.table.source.table) for name, part in parts.items()]
    if len(set(places)) < len(places):
        notice("Passed over --test: it has the rows of --valid, which choose the model.")
        return {"valid": parts["valid"]}, 0.0
    return parts, unknown_share


def _place(data: Data) -> Hashable:
    return path.resolve() if (path := path_of(data, stem=True)) else id(data)


def _read_part(data: RawData, name: str) -> Examples:
    reader = data.reader
    if table := getattr(data.task, f"{name}_table"):
        reader = replace(reader, reading=replace(reader.reading, sheet=table, table=table))
    other = reader.read(data.sources[name], data.columns)
    own, first = other.table.source, data.examples.table.source
    if own.table and own.table == first.table and own.path.samefile(first.path):
        raise MltkError(
            f"--{name} would score the training rows, of the table {quoted(own.table)}. "
            f"Name two different ones, with --table and --{name}-table."
        )
    return other


def check_pretrained(config: TrainConfig, task: Task) -> None:
    if task.pretrained and (task.level or "example") not in config.kind.pretrained:
        what = f"--task {task.task}" if config.kind.pretrained else f"the kind '{config.kind.name}'"
        raise MltkError(f"--pretrained takes an encoder, which does not suit {what}. Leave it out.")


def sample_weights(examples: Examples, task: Task) -> Array:
    if task.weight and examples.table.find(task.weight):
        return read_weights(examples.table[task.weight])
    return np.ones(len(examples))


def drop_unknown(examples: Examples, head: Supervised) -> tuple[Examples, float]:
    """Return the examples that the head can score, and the share whose class is new."""
    examples = _drop_unlabelled(examples, head.read_table(examples.table)[1])
    column = examples.table[head.targets[0]]
    unknown = head.unknown(head.read_table(examples.table)[0])
    if unknown.all():
        raise column.fault(0, "is not a class of the training data, and no other row has one.")
    if unknown.any():
        notice(
            f"Skipped {counted(int(unknown.sum()), 'row')} of {examples.table.source} whose class "
            f"is not in the training data: {listing(dict.fromkeys(column.texts()[unknown]), 3)}."
        )
    return examples.take(np.flatnonzero(~unknown)), float(unknown.mean())


def _named_columns(table: Table, config: TrainConfig) -> list[str | None]:
    given = (value if isinstance(value, tuple) else [value] for value in config.values.values())
    return [table.find(name) for values in given for name in values if isinstance(name, str)]


def _check_named_files(table: Table, config: TrainConfig, task: Task) -> None:
    """Refuse a table that lists masks or recordings, whose names would be learnt in their place."""
    read = {
        *config.kind.suffixes,
        *(suffixes_read(in_table=True) if config.kind.joins_inputs else ()),
    }
    for name in table.cells:
        cells = {cell for cell in table.cells[name][:_LISTED].to_pylist() if isinstance(cell, str)}
        formats = Counter(unsupported.format_named(cell[-20:], read) for cell in cells)
        known = next((f for f, n in formats.items() if n > 0.8 * min(_LISTED, len(table))), None)
        place = f"{table.source}, column {quoted(name)}"
        if known is unsupported.IMAGE and name in task.targets and not task.task:
            raise MltkError(
                f"{place} names an image as each answer. For masks, train auto with --task "
                "segment; or give --target a column of classes or numbers."
            )
        recorded = known in (unsupported.SOUND, unsupported.VIDEO)
        if known and recorded and name not in (*task.aside, *_named_columns(table, config)):
            raise MltkError(
                f"{place} names files of {known.what}. {known.mend} To learn from the other "
                f"columns alone, pass --drop {command_line(name)}."
            )


def _drop_bookkeeping(examples: Examples, config: TrainConfig, task: Task) -> Examples:
    """Leave out what a labelling tool adds about its own work, unless an option names it."""
    table = examples.table
    if not labelling.bookkeeping_columns(table):
        return examples
    if unused := labelling.bookkeeping_columns(
        table, [*task.aside, *_named_columns(table, config)]
    ):
        notice(f"Left out the labelling's own columns, which new data lacks: {listing(unused)}.")
    cells = {name: column for name, column in table.cells.items() if name not in unused}
    return replace(examples, table=Table(table.source, cells, table.rows))


def _drop_zero_weights(examples: Examples, task: Task) -> Examples:
    """Return the examples that weigh more than 0, since the others are as good as absent."""
    if task.weight and not examples.table.find(task.weight):
        notice(f"{examples.table.source} has no {quoted(task.weight)}, so its rows count alike.")
    if (counts := sample_weights(examples, task) > 0).all():
        return examples
    if not counts.any():
        raise MltkError(f"Every row of {examples.table.source} has a weight of zero.")
    notice(f"Skipped {counted(int((~counts).sum()), 'row')} with the weight 0.")
    return examples.take(np.flatnonzero(counts))


def _drop_unlabelled(examples: Examples, present: Array) -> Examples:
    source = examples.table.source
    if not present.any():
        raise MltkError(f"No row of {source} has a target. Fill in a few for each answer.")
    if present.all():
        return examples
    rows = counted(int((~present).sum()), "row")
    if examples.groups is None and not examples.linked:
        notice(f"Skipped {rows} of {source} with no target.")
    else:
        notice(f"{source} has {rows} with no target, which the model sees and is not scored on.")
    return examples.take(np.flatnonzero(present))
