"""Reads graphs and molecules for training."""

import importlib.util
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from mltk.plugins import (
    Array,
    Data,
    Example,
    Examples,
    Level,
    Reader,
    Sketch,
    Task,
    hashed,
    path_of,
    read_blocks,
)
from mltk.plugins.kinds.graph.graphs import Graphs, Matrix
from mltk.plugins.kinds.graph.sources import holds_graphs, read_graphs
from mltk.plugins.kinds.hashing import chained, hash_rows, hash_sets
from mltk.plugins.kinds.table import smiles
from mltk.plugins.kinds.table.sketch import MoleculeSketch

_ROUNDS, _BUCKETS = 3, 64


class GraphReader(Reader):
    def example(self, task: Task) -> Example:
        categorical = task.target_type != "continuous"
        return clubs(categorical) if categorical or self.options.fixed_graph else trees()

    def recognise(self, data: Data) -> Level | None:
        """Know nodes with their edges, in memory or in a folder, and a table of molecules."""
        if isinstance(data, Mapping) and "nodes" in data and "edges" in data:
            return "example"
        if (path := path_of(data)) and path.is_dir():
            return "example" if holds_graphs(path) else None
        if self.options.smiles:
            return "example"
        molecules = next(read_blocks(data, self.reading)).find("smiles")
        return "example" if molecules and importlib.util.find_spec("rdkit") else None

    def read(self, data: Data, expected: Collection[str]) -> Examples:
        examples = read_graphs(data, self.reading, self.options, expected)
        assert examples.items is not None
        if (valid := examples.items >= 0).all():
            return examples
        return examples.take(smiles.rows_to_train_on(examples.table, valid))

    def arrange(self, examples: Examples, task: Task, settled: bool) -> Examples:
        if settled or (name := examples.context.smiles) is None:
            return examples
        return replace(examples, table=smiles.with_scaffolds(examples.table, name, task.group))

    def sketch(self, examples: Examples, task: Task) -> Sketch | None:
        """The nodes of one graph have no twins, since each has its own place in it."""
        if (graphs := examples.context).smiles:
            return MoleculeSketch(graphs.smiles)
        return None if graphs.graph is None else GraphSketch({*task.aside, *self.options.drop})


def clubs(categorical: bool) -> Example:
    """Generate one graph, in which friends say more of a person's club than the features do."""
    random, count = np.random.default_rng(0), 300
    club = np.arange(count) % 3
    source = np.repeat(np.arange(count), 3)
    step = np.where(random.random(len(source)) < 0.9, 3, 1) * random.integers(1, 99, len(source))
    names = np.array([f"p{number}" for number in range(count)], object)
    books, miles, tunes = (np.eye(3)[club] + random.normal(0, 0.7, (count, 3))).round(2).T
    nodes = pd.DataFrame({"id": names, "books": books, "miles": miles, "tunes": tunes})
    nodes["town"] = random.choice(["north", "south"], count)
    target = "club" if categorical else "fee"
    nodes[target] = np.array(["chess", "rowing", "choir"])[club] if categorical else 10 + 20 * club
    edges = pd.DataFrame({"source": names[source], "target": names[(source + step) % count]})
    return Example("clubs", {"nodes": nodes, "edges": edges}, {"target": target})


def trees() -> Example:
    """Generate graphs of red and blue nodes. The answer counts the edges that join the colours."""
    random = np.random.default_rng(0)
    sizes = random.integers(4, 16, 300)
    graph = np.repeat(np.arange(len(sizes)), sizes)
    first = (np.cumsum(sizes) - sizes)[graph]
    children = np.flatnonzero(np.arange(len(graph)) > first)
    parents = random.integers(first[children], children)
    red = random.random(len(graph)) < 0.5
    mixed = np.bincount(graph[children], red[children] != red[parents]).astype(int)
    colour = np.where(red, "red", "blue")
    tables = {
        "nodes": pd.DataFrame({"id": np.arange(len(graph)), "graph": graph, "colour": colour}),
        "edges": pd.DataFrame({"source": parents, "target": children}),
        "graphs": pd.DataFrame({"graph": np.arange(len(sizes)), "mixed": mixed}),
    }
    return Example("trees", tables, {"target": "mixed"})


class GraphSketch(Sketch):
    """Graphs are twins if the Weisfeiler-Lehman test cannot tell them apart."""

    def __init__(self, ignored: set[str]) -> None:
        self._ignored = ignored

    def fingerprints(self, examples: Examples) -> Array:
        graphs: Graphs = examples.context
        assert graphs.graph is not None and examples.items is not None
        each = hash_sets(self._colours(graphs, _ROUNDS), graphs.graph, graphs.graph.max() + 1)
        return np.take(each, examples.items)

    def features(self, examples: Examples) -> Array:
        graphs: Graphs = examples.context
        assert graphs.graph is not None and examples.items is not None
        counts = np.zeros((graphs.graph.max() + 1, _BUCKETS), np.float32)
        np.add.at(counts, (graphs.graph, self._colours(graphs, 1) % _BUCKETS), 1)
        return np.take(counts, examples.items, axis=0)

    def _colours(self, graphs: Graphs, rounds: int) -> Array:
        """Return a hash of what lies within so many steps of each node."""
        if isinstance(nodes := graphs.nodes, Matrix):
            colours = hash_rows(nodes.values)
        else:
            colours = np.zeros(len(nodes), np.uint64)
            for name in sorted(set(nodes.cells) - self._ignored - set(graphs.structural)):
                colours = chained(colours, hashed(nodes[name].texts()))
        sources, targets = np.hstack([graphs.edges, graphs.edges[::-1]])
        weights = np.ones(len(sources)) if graphs.weights is None else np.tile(graphs.weights, 2)
        for _ in range(rounds):
            messages = chained(colours[sources], hashed(weights))
            colours = chained(colours, hash_sets(messages, targets, len(colours)))
        return colours
