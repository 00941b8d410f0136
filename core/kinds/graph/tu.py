"""The TU Dortmund format: a text file for each of the edges, the nodes' graphs, and the labels."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from mltk.core.errors import MltkError, listing, notice
from mltk.core.kinds.graph.graphs import Graphs, Matrix
from mltk.core.kinds.schema import Examples
from mltk.core.readers.numbers import read_numbers
from mltk.core.readers.source import Source
from mltk.core.readers.table import Table, text_array
from mltk.core.readers.tables import NoRowsError, read_table
from mltk.core.settings import Reading
from mltk.core.tensors import Array

MAX_LABELS = 1000  # Different ones, in a column of node labels.
_NAME = re.compile(
    r"(.*)_(a|graph_indicator|(?:graph|node|edge)_(?:labels|attributes))\.txt(?:\.gz)?"
)


def find(entries: list[Path]) -> dict[str, Path]:
    """The files of a data set among a folder's, by their role."""
    found = {path: match for path in entries if (match := _NAME.fullmatch(path.name.lower()))}
    if len(names := {match[1] for match in found.values()}) > 1:
        raise MltkError(f"{entries[0].parent} has the sets {listing(sorted(names))}. Keep one.")
    parts = {match[2]: path for path, match in found.items()}
    for role in ("A", "graph_indicator"):
        if parts and role.lower() not in parts:
            raise MltkError(f"{entries[0].parent} has files in the TU format, but no _{role}.txt.")
    return parts


def read(parts: dict[str, Path], reading: Reading) -> Examples:
    reading = replace(reading, no_header=True, separator=reading.separator or ",", decimal=".")
    owners = read_table(parts["graph_indicator"], reading)
    numbers, graph = np.unique(_whole(owners, "1", np.inf, "graph"), return_inverse=True)

    def table(role: str, rows: int) -> Table:
        found = read_table(parts[role], reading)
        if len(found) != rows:
            raise MltkError(f"{found.source} has {len(found):,} rows, and needs {rows:,}.")
        return found

    try:
        pairs = read_table(parts["a"], reading)
        edges = np.stack([_whole(pairs, end, len(graph), "node") - 1 for end in "12"])
    except NoRowsError:
        edges = np.zeros((2, 0), np.int64)
    for position in np.flatnonzero(graph[edges[0]] != graph[edges[1]])[:1]:
        raise pairs["2"].fault(position, "is in another graph than the edge's other end.")
    if unused := [path.name for role, path in parts.items() if role.startswith("edge_")]:
        notice(f"Left out {listing(unused)}: edges have no features.")

    columns: dict[str, Array] = {}
    if "node_attributes" in parts:
        found = table("node_attributes", len(graph))
        columns |= {f"attribute_{n}": read_numbers(found[n]).checked() for n in found.cells}
    if "node_labels" in parts:
        columns |= _one_hot(table("node_labels", len(graph)))
    values = np.array(list(columns.values()), np.float32).reshape(-1, len(graph)).T

    cells, task = {"graph": text_array(map(str, numbers))}, None
    answers = Table(Source(parts["graph_indicator"], reading), {}, np.arange(len(numbers)) + 1)
    for role, meant in (("graph_labels", "classify"), ("graph_attributes", "regress")):
        if role in parts and task is None:
            answers, task = table(role, len(numbers)), meant
            first, *rest = answers.cells.items()
            cells |= {"label": first[1]} | {f"label_{name}": column for name, column in rest}
    graphs = Graphs(Matrix(tuple(columns), values), edges, graph=graph, id="graph")
    rows = Table(Source(answers.source.path), cells, answers.rows)
    return Examples(rows, np.arange(len(rows)), task and "label", task, context=graphs)


def _whole(table: Table, name: str, most: float, noun: str) -> Array:
    values = read_numbers(table[name]).values
    for position in np.flatnonzero(~((values % 1 == 0) & (values >= 1) & (values <= most)))[:1]:
        raise table[name].fault(position, f"is not a {noun}. They count from 1.")
    return values.astype(np.int64)


def _one_hot(labels: Table) -> dict[str, Array]:
    columns: dict[str, Array] = {}
    for name in labels.cells:
        values = read_numbers(labels[name]).checked()
        levels = np.unique(values[~np.isnan(values)])
        if len(levels) > MAX_LABELS:
            raise MltkError(f"{labels.source} has over {MAX_LABELS:,} different labels.")
        stem = "label" if name == "1" else f"label_{name}"
        columns |= {f"{stem}={level:.15g}": values == level for level in levels}
    return columns
