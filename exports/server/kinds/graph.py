"""A graph is `{"nodes": [...], "edges": [...]}`, and a molecule is its SMILES."""

from typing import Any

import numpy as np
import pandas as pd

from mltk.core.blueprint import Blueprint
from mltk.core.errors import quoted
from mltk.core.kinds.graph import molecules
from mltk.core.kinds.graph.edges import COLUMNS, GRAPHS, listed_in
from mltk.core.kinds.graph.graphs import WEIGHTS, Pieces, united
from mltk.core.kinds.graph.listed import IDS
from mltk.core.kinds.schema import Runner
from mltk.core.readers.tables import read_table
from mltk.core.tensors import Feeds, joined
from mltk.exports.server.kinds.adapter import (
    CELL,
    Adapter,
    Json,
    array,
    cells,
    member,
    obj,
    only_one,
)
from mltk.exports.server.kinds.table import typical
from mltk.exports.server.limits import MAX_CELLS, MAX_GRAPH, MAX_SMILES, check_most, invalid


class _Graphs(Adapter):
    stacks = False

    def size(self, items: list[Any]) -> int:
        return sum(feeds["nodes"].size + 64 * feeds["edges"].size for feeds, _ in items)

    def answer(self, items: list[Any], run: Runner) -> Feeds:
        if self.many:
            return joined([run(feeds) for feeds, _ in items])
        outputs: Feeds = self.schema.answer(united([feeds for feeds, _ in items]), run)
        return outputs

    def check(self, feeds: Feeds) -> None:
        check_most(len(feeds["nodes"]) + feeds["edges"].shape[1], MAX_GRAPH, "nodes and edges")
        if WEIGHTS in feeds and (feeds[WEIGHTS] < 0).any():
            raise invalid(f"The input {quoted(WEIGHTS)} has a weight below 0.")
        if (graph := feeds.get("graph")) is not None:
            if not np.array_equal(numbers := np.unique(graph), np.arange(len(numbers))):
                raise invalid("The input 'graph' numbers the graphs from 0, with no gaps.")
            if np.not_equal(*graph.take(feeds["edges"], mode="clip")).any():
                raise invalid("One of the 'edges' joins two graphs.")

    def answer_tensors(self, feeds: Feeds, run: Runner) -> Feeds:
        return run(feeds)


class GraphAdapter(_Graphs):
    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.many = not self.schema.whole
        features = self.schema.features
        self._numbers = [field.name for field in features.numbers]
        self._names = [*filter(None, [self.schema.id]), *IDS, *(f.name for f in features.fields)]

    def items(self, examples: list[Any]) -> list[tuple[Feeds, Json]]:
        found, size, cell_count = [], 0, 0
        for example in examples:
            if type(example) is not dict or type(nodes := member(example, ["nodes"])) is not list:
                raise invalid("A graph needs the field 'nodes': a list, with an object for each.")
            edges = self._edges(listed_in(example), example.get(WEIGHTS))
            size += len(nodes) + len(edges)
            check_most(size, MAX_GRAPH, "nodes and edges")
            cell_count += len(nodes) * len(self._names)
            check_most(cell_count, MAX_CELLS, "cells")
            nodes = list(map(self._node, nodes))
            only_one(nodes, GRAPHS * self.schema.whole, "Node")
            nodes = cells(nodes, self._names, "Node")
            if self.schema.features.fields and not all(nodes):
                raise invalid(
                    f"Node {nodes.index({})} lacks fields such as {quoted(self._names[-1])}."
                )
            # The empty column keeps the rows of a graph whose nodes have no features.
            table = pd.DataFrame(nodes, dtype=object)
            data = {"nodes": table if table.shape[1] else table.assign(blank=""), "edges": edges}
            [block] = self.schema.stream(data, self.reading, ())
            found.append((block.feeds, {name: ids.tolist() for name, ids in block.columns.items()}))
        return found

    def _node(self, node: Any) -> Any:
        if type(node) is list and len(node) != len(self._numbers):
            raise invalid(
                f"A row of 'nodes' needs {len(self._numbers):,} numbers, not {len(node):,}."
            )
        return dict(zip(self._numbers, node, strict=True)) if type(node) is list else node

    def _edges(self, edges: Any, weights: Any) -> list[Json]:
        if type(edges) is not list:
            raise invalid("The field 'edges' takes a list of pairs.")
        if any(type(edge) is list and len(edge) not in (2, 3) for edge in edges):
            raise invalid("Each of the 'edges' is [source, target] or [source, target, weight].")
        keys = ("source", "target", "weight")
        named = (
            dict(zip(keys, edge, strict=False)) if type(edge) is list else edge for edge in edges
        )
        rows = cells(list(named), COLUMNS, "Edge")
        if weights is None:
            return rows
        if type(weights) is not list or len(weights) != len(rows):
            raise invalid(f"The field {quoted(WEIGHTS)} takes a list with a number for each edge.")
        return [row | {"weight": weight} for row, weight in zip(rows, weights, strict=True)]

    def labels(self, item: tuple[Feeds, Json]) -> tuple[int, Json]:
        return len(item[0]["nodes"]), item[1]

    def example(self) -> Json:
        node = {field.name: typical(field) for field in self.schema.features.fields}
        return {"nodes": [node, node], "edges": [[0, 1]]}

    def json_schema(self) -> Json:
        node = obj({field.name: CELL for field in self.schema.features.fields})
        pair = array(CELL) | {"minItems": 2, "maxItems": 3}
        parts = {"nodes": array({"anyOf": [node, array(CELL)]}), "edges": array(pair)}
        return obj(parts)


class MoleculeAdapter(_Graphs):
    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        molecules.require_rdkit()

    def items(self, examples: list[Any]) -> list[tuple[Feeds, Json]]:
        names = ("smiles", self.schema.smiles)
        rows = cells([{"smiles": member(example, names)} for example in examples], names, "Example")
        check_most(sum(len(str(row["smiles"])) for row in rows), MAX_SMILES, "characters of SMILES")
        found = molecules.read(read_table(rows, self.reading), "smiles")
        assert found.items is not None
        for row in np.flatnonzero(found.items < 0)[:1]:
            raise found.table["smiles"].fault(row, "is not a SMILES that RDKit reads.")
        pieces = Pieces(self.schema.decode(found.context))
        return [(pieces.take(item), {}) for item in found.items[:, None]]

    def example(self) -> Json:
        return {"smiles": "CC(=O)Oc1ccccc1C(=O)O"}

    def json_schema(self) -> Json:
        return {"anyOf": [{"type": "string"}, obj({"smiles": {"type": "string"}})]}

    def fields(self) -> list[Json]:
        return [{"name": "smiles", "type": "text"}]
