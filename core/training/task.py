"""Finds the column to predict, the type of answer that it holds, and the head for it."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from mltk.core.contract.head import Head
from mltk.core.contract.tasks import installed_heads, load_head
from mltk.core.data.examples import Examples
from mltk.core.data.task import TargetType, Task
from mltk.core.errors import MltkError, counted, inform, listing, notice, quoted, silenced
from mltk.core.io.categories import has_class
from mltk.core.io.labels import as_classes, find_separator, has_labels, holds_labels, looks_joined
from mltk.core.io.numbers import read_numbers
from mltk.core.io.spans import holds_spans, span_columns
from mltk.core.io.table import Column, Table
from mltk.core.onnx.ports import Array
from mltk.core.options import options_of
from mltk.core.settings import ReadOptions
from mltk.core.training.config import TrainConfig, given_task

MOST_NUMERIC_CLASSES = 20
_USUAL_TARGETS = ("target", "label", "class", "y")
Heads = dict[str, type[Head]]


def named_task(config: TrainConfig, task: Task) -> Task:
    """Fill in what the options and the layout of the data say, before it is read."""
    task = given_task(config.values, task)
    limit = getattr(config.options, "max_latency", None)
    task = replace(task, max_time=config.max_time, max_latency=limit)
    task = replace(task, task=task.task or _implied_task(config, task))
    if head := config.family.named_head(config.kind, task.task):
        task = replace(task, task=head.task, level=head.level)
    return task


def _implied_task(config: TrainConfig, task: Task) -> str | None:
    options = config.resolve(config.kind.options()), config.resolve(ReadOptions())
    reader = config.kind.load("reader", None)(*options, task=task)
    level = None
    with silenced(), suppress(MltkError):  # The data is read again, and its faults are told then.
        level = None if config.example else reader.implied_level(config.sources["data"])
    heads = config.family.heads_for(config.kind).values()
    if head := next((head for head in heads if head.level == level), None):
        notice(f"Task: {head.task}, as the layout of the data shows. --task overrides this.")
    return head.task if head else None


def find_columns(examples: Examples, task: Task) -> Task:
    """Return the task with its columns' names as the data spells them."""
    table = examples.table
    task = replace(
        task,
        target=_find_target(table, task.target or examples.target),
        parts=tuple(Task(target=table[name].name) for name in task.targets) if task.parts else (),
        weight=task.weight and table[task.weight].name,
    )
    if repeated := [name for name in task.aside if task.aside.count(name) > 1]:
        raise MltkError(f"{quoted(repeated[0])} is named twice among --target and --weight.")
    return task


def _find_target(table: Table, named: str | None) -> str:
    if named is not None:
        return table[named].name
    usual = [column for name in _USUAL_TARGETS if (column := table.find(name))]
    usual = usual or span_columns(table)
    if len(usual) != 1 or (usual[0].lower() == "y" and table.find("z")):
        raise MltkError(
            "Name the column to predict with --target: "
            f"{table.source} has {listing(table.cells, 20)}."
        )
    table.check_unrepeated(usual[0])
    notice(f"Predicting the column {quoted(usual[0])}; --target names another.")
    return usual[0]


def choose_head(config: TrainConfig, examples: Examples, task: Task) -> tuple[Task, type[Head]]:
    """Return the head that was named or that suits the target, and the task with its facts."""
    heads, column = config.family.heads_for(config.kind), examples.table[str(task.target)]
    if "example" not in config.kind.levels and "position" not in config.kind.levels:
        head = heads[task.task or next(iter(heads))]  # The kind's own, which takes all targets.
    elif examples.groups is None:
        if task.each:
            raise MltkError("--each is for tagging, not for one answer an example. Leave it out.")
        if holds_spans(column):
            raise MltkError(
                f"{quoted(column.name)} holds spans of characters, which train a tagger of words. "
                "Train auto, rnn or transformer on it, with one --target and no --task."
            )
        whole = {name: head for name, head in heads.items() if head.level != "position"}
        if task.parts:
            return _choose_heads(config, examples, task, whole)
        name = _chosen_by_option(config, whole, task.task, column) or task.task
        head = heads[name or _infer(config.family.name, whole, column, examples, "--task")]
    elif task.parts or task.weight:
        raise MltkError(
            f"{examples.table.source} has an answer for each position of a sequence. That takes "
            "one --target, and no --weight."
        )
    else:
        tagging = [name for name, head in heads.items() if head.level == "position"]
        if not tagging or task.level not in (None, "example", "position"):
            raise MltkError(
                f"{examples.table.source} has an answer for each position of a sequence, which "
                f"takes --task tag, and a family that can do it."
            )
        head = heads[task.task if task.task in tagging else tagging[0]]
        inferred = False
        if head.target_type is None:  # It does another task at each position.
            single = {name: h for name, h in installed_heads().items() if h.level == "example"}
            each = task.each or (task.task if task.task in single else None)
            inferred = not (each or examples.target_type)
            head = load_head(head.task, each or _infer("", single, column, examples, "--each"))
        if not inferred:  # Else `_infer` has said it.
            answer = "a number" if head.target_type == "continuous" else "a class"
            inform(f"Task: {head.task}, with {answer} for each position.")
    facts = {"level": head.level, "target_type": head.target_type}
    return replace(task, task=head.task, each=head.each, **facts), head  # type: ignore[arg-type]


def _chosen_by_option(
    config: TrainConfig, heads: Heads, named: str | None, column: Column
) -> str | None:
    """Return the task that an option calls for, as --interval does, if it refines the named one."""
    plain = [head for task, head in heads.items() if task in config.family.description.tasks]
    common = {
        o.name for head in ([heads[named]] if named else plain) for o in options_of(head.options)
    }
    for task, head in heads.items():
        given = {o.name for o in options_of(head.options)} & config.values.keys() - common
        suits = head.target_type != "continuous" or _numbers(column) is not None
        if given and suits and issubclass(head, heads[named] if named else Head):
            return task
    return None


def _choose_heads(
    config: TrainConfig, examples: Examples, task: Task, heads: Heads
) -> tuple[Task, type[Head]]:
    """Choose a head for each of several targets, and the one that holds them all."""
    holder = next((head for head in heads.values() if head.target_type == "multitarget"), None)
    if holder is None:
        raise MltkError(f"The family '{config.family.name}' takes one --target.")
    named, single = (
        None if task.task == holder.task else task.task,
        replace(examples, target_type=None),
    )
    parts = tuple(choose_head(config, single, replace(p, task=named))[0] for p in task.parts)
    if odd := [p for p in parts if p.target_type not in ("categorical", "continuous")]:
        raise MltkError(
            f"Each of several targets is a class or a number, and {quoted(str(odd[0].target))} "
            f"would take the task '{odd[0].task}'. Train on it alone."
        )
    task = replace(task, task=named or holder.task, level=holder.level, parts=parts)
    return replace(task, target_type=holder.target_type), holder


def heads_of(task: Task, head: type[Head]) -> list[type[Head]]:
    """Return the head, and the head of each of several targets."""
    return [head, *(load_head(str(part.task)) for part in task.parts if part.task)]


def check_head_options(config: TrainConfig, heads: list[type[Head]]) -> None:
    """Refuse an option that only another head would use."""
    head, own = heads[-1], {option.name for head in heads for option in options_of(head.options)}
    for task, other in config.family.heads.items():
        for option in options_of(other.options):
            if option.name not in own and config.values.get(option.name) not in (
                None,
                option.default,
            ):
                raise MltkError(
                    f"{option.flag} is not for the task '{head.each or head.task}'. "
                    f"Leave it out, or pass --task {task}."
                )


def has_target(table: Table, task: Task) -> Array:
    """Return which rows have a target. Among numbers, a dash or a spreadsheet's error is none."""
    if task.parts:
        return np.asarray(np.any([has_target(table, part) for part in task.parts], axis=0))
    column = table[str(task.target)]
    if task.target_type == "multilabel":
        return has_labels(column)
    if task.target_type in ("text", "annotation"):  # "null" is a word, and [] a list of no boxes.
        return np.asarray(column.texts() != "")
    column = as_classes(column)
    numbers = _numbers(column)
    varied = numbers is not None and bool(numbers.min() < numbers.max())
    if varied or task.target_type == "continuous":
        return column.present(measured=True)
    return has_class(column)


def _numbers(column: Column) -> Array | None:
    """Return the values, if it is a column of numbers. A slip or two is an error later."""
    numbers = read_numbers(column)
    few = len(column.distinct[0]) <= min(MOST_NUMERIC_CLASSES, 0.75 * len(column.cells))
    if numbers.unit and few:  # Such as 2 stars and 3 stars, which are the names of classes.
        return None
    present: Array = numbers.values[~np.isnan(numbers.values)]
    return present if len(present) > 9 * numbers.wrong.sum() else None


def _types_of_target(column: Column) -> tuple[list[TargetType], str]:
    """Return the types that the column could be, the likeliest first, and words for why."""
    if holds_labels(column):
        return ["multilabel"], "lists"
    if (numbers := _numbers(column)) is None:
        if len(column.distinct[0]) > max(20, 0.5 * len(column.cells)):
            return ["text", "categorical"], "text that hardly repeats"
        return ["categorical"], "text"
    # In a table too short for 20 values, a number that hardly repeats is still a quantity.
    distinct = len(np.unique(numbers))
    few = distinct <= min(MOST_NUMERIC_CLASSES, max(4, 0.75 * len(numbers)))
    return ["categorical", "continuous"] if few else ["continuous"], counted(
        distinct, "different number"
    )


def _infer(family: str, heads: Heads, column: Column, examples: Examples, flag: str) -> str:
    declared = examples.target_type
    types, holds = ([declared], "") if declared else _types_of_target(column)
    advice = "" if holds == "text" else f" {flag} overrides this."
    if not (suited := [n for t in types for n, head in heads.items() if head.target_type == t]):
        needed = next(n for n, head in installed_heads().items() if head.target_type == types[-1])
        why = f"{quoted(column.name)} holds {holds}, and the" if holds else "The"
        raise MltkError(f"{why} family '{family}' cannot {needed}.{advice if holds else ''}")
    if holds:
        task = suited[0] if flag == "--task" else f"tag, to {suited[0]} each position"
        line = f"Task: {task}, since {quoted(column.name)} holds {holds}.{advice}"
        (notice if advice else inform)(line)
    if (
        heads[suited[0]].target_type == "categorical"
        and not declared
        and _numbers(column) is None
        and looks_joined(column)
    ):
        notice(
            f"Warning: {quoted(column.name)} looks like labels joined by "
            f"{find_separator(column)!r}, and each of their {len(column.distinct[0]):,} "
            "combinations is taken as one class. To predict the labels, pass --task multilabel."
        )
    return suited[0]
