"""Finds the column to predict, and what kind of answer it holds."""

from dataclasses import replace

import numpy as np

from mltk.core.errors import MltkError, counted, inform, listing, notice, quoted
from mltk.core.family import Family
from mltk.core.kinds.schema import Examples
from mltk.core.readers.numbers import read_numbers
from mltk.core.readers.table import Column, Table
from mltk.core.settings import Problem
from mltk.core.tensors import Array

MOST_NUMERIC_CLASSES = 20
_EACH = {"classify": "a class", "regress": "a number"}
_USUAL_TARGETS = ("target", "label", "class", "y")


def find_target(table: Table, named: str | None) -> str:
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


def with_task(family: Family, examples: Examples, problem: Problem) -> Problem:
    """The problem with its task and, for tagging, what each position's answer is."""
    assert problem.target
    column, tasks = examples.table[problem.target], family.description.tasks
    if examples.groups is None:
        task = problem.task or examples.task or _infer(family, column, tasks)
        if task not in tasks:
            raise MltkError(f"The family '{family.name}' cannot {task}.")
        return replace(problem, task=task)
    if "tag" not in tasks or problem.task == "generate":
        raise MltkError(
            f"{examples.table.source} has an answer for each position of a sequence, which "
            f"takes --task tag, and a family that can do it."
        )
    told = [task for task in (problem.each, problem.task, examples.task) if task in _EACH]
    each = told[0] if told else _infer(family, column, tuple(_EACH), "--each")
    inform(f"Task: tag, with {_EACH[each]} for each position.")
    return replace(problem, task="tag", each="classify" if each == "classify" else "regress")


def has_target(column: Column, problem: Problem) -> Array:
    """Among numbers, classes or not, a dash or a spreadsheet's error is a missing value."""
    if problem.task == "generate":  # "null" is a word.
        return np.asarray(column.texts() != "")
    numbers = _numbers(column)
    varied = numbers is not None and bool(numbers.min() < numbers.max())
    return column.present(measured=varied or "regress" in (problem.task, problem.each))


def _numbers(column: Column) -> Array | None:
    """The values of a column of numbers. A slip or two among them is an error later."""
    numbers = read_numbers(column)
    present: Array = numbers.values[~np.isnan(numbers.values)]
    return present if len(present) > 9 * numbers.wrong.sum() else None


def _infer(family: Family, column: Column, tasks: tuple[str, ...], flag: str = "--task") -> str:
    numbers = _numbers(column)
    if numbers is None:
        task, holds, mend = "classify", "text", ""
        if "generate" in tasks and len(column.distinct[0]) > max(20, 0.5 * len(column.cells)):
            task, holds, mend = "generate", "text that hardly repeats", " --task overrides this."
    else:
        # In a table too short for 20 values, a number that hardly repeats is still a quantity.
        most = min(MOST_NUMERIC_CLASSES, max(4, 0.75 * len(numbers)))
        distinct = len(np.unique(numbers))
        task = "regress" if distinct > most or "classify" not in tasks else "classify"
        holds, mend = counted(distinct, "different number"), f" {flag} overrides this."
    if task not in tasks:
        raise MltkError(
            f"{quoted(column.name)} holds {holds}, "
            f"and the family '{family.name}' cannot {task}.{mend}"
        )
    (notice if mend else inform)(f"Task: {task}, since {quoted(column.name)} holds {holds}.{mend}")
    return task
