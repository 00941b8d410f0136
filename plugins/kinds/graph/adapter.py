"""A graph is `{"nodes": [...], "edges": [...]}`, and a molecule is its SMILES."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mltk.plugins import (
    CELL_SCHEMA,
    MAX_CELLS,
    Adapter,
    Block,
    Feeds,
    Json,
    MltkError,
    ReadOptions,
    Runner,
    array_schema,
    cell_text,
    check_limit,
    concatenate,
    listing,
    object_schema,
    quoted,
    read_table,
)
from mltk.plugins.kinds.graph import molecules
from mltk.plugins.kinds.graph.edges import COLUMNS, ENDS, GRAPHS, WEIGHT_NAMES, listed_in
from mltk.plugins.kinds.graph.graphs import WEIGHTS, Pieces, united
from mltk.plugins.kinds.graph.listed import IDS
from mltk.plugins.kinds.records import cells, member, only_one
from mltk.plugins.kinds.table import smiles
from mltk.plugins.kinds.table.adapter import ASPIRIN, MAX_DESCRIBED, control, typical
from mltk.plugins.kinds.table.columns import warn_unknown

MAX_GRAPH = 1_000_000  # The nodes and edges of a request.
MAX_SMILES = 500_000  # Characters.


def make_adapter(preprocessor: Any, reading: ReadOptions) -> Adapter:
    return (MoleculeAdapter if preprocessor.smiles else GraphAdapter)(preprocessor, reading)


class _Graphs(Adapter):
    empty_axes = ("edges",)

    def size(self, items: list[Any]) -> int:
        return sum(feeds["nodes"].size + 64 * feeds["edges"].size for feeds, _ in items)

    def answer(self, items: list[Any], run: Runner) -> Feeds:
        if self.many:
            return concatenate([run(feeds) for feeds, _ in items])
        outputs: Feeds = self.preprocessor.batching.run(united([feeds for feeds, _ in items]), run)
        return outputs

    def check(self, feeds: Feeds) -> None:
        check_limit(len(feeds["nodes"]) + feeds["edges"].shape[1], MAX_GRAPH, "nodes and edges")
        if WEIGHTS in feeds and (feeds[WEIGHTS] < 0).any():
            raise MltkError(f"The input {quoted(WEIGHTS)} has a weight below 0.")
        if (graph := feeds.get("graph")) is not None:
            if not np.array_equal(numbers := np.unique(graph), np.arange(len(numbers))):
                raise MltkError("The input 'graph' numbers the graphs from 0, with no gaps.")
            if np.not_equal(*graph.take(feeds["edges"], mode="clip")).any():
                raise MltkError("One of the 'edges' joins two graphs.")

    def answer_tensors(self, feeds: Feeds, run: Runner) -> Feeds:
        return run(feeds)


class GraphAdapter(_Graphs):
    script = Path(__file__).with_name("page.js")

    def __init__(self, preprocessor: Any, reading: ReadOptions) -> None:
        super().__init__(preprocessor, reading)
        self.many = not self.preprocessor.whole
        features = self.preprocessor.features
        self._numbers = [field.name for field in features.numbers]
        fields = [field.name for field in features.fields]
        self._names = [*filter(None, [self.preprocessor.id]), *IDS, *fields]
        # In a model of whole graphs, the preprocessor's id may name those.
        ids = [self.preprocessor.id] if self.many and self.preprocessor.id else []
        self._id = next(name for name in (*ids, *IDS) if name not in fields)
        of_edges = self.preprocessor.edge_features
        self._edge_fields = of_edges.fields if of_edges else ()

    def items(self, examples: list[Any]) -> list[tuple[Feeds, Json]]:
        decoded, size, cell_count = [], 0, 0
        for example in examples:
            if type(example) is not dict or type(nodes := member(example, ["nodes"])) is not list:
                raise MltkError("A graph needs the field 'nodes': a list, with an object for each.")
            if type(edges := listed_in(example, MAX_GRAPH)) is not list:
                raise MltkError("The field 'edges' takes a list of pairs.")
            size += len(nodes) + len(edges)
            check_limit(size, MAX_GRAPH, "nodes and edges")
            cell_count += len(nodes) * len(self._names)
            cell_count += len(edges) * len(self._edge_fields)
            check_limit(cell_count, MAX_CELLS, "cells")
            edges = self._edges(edges, example.get(WEIGHTS))
            nodes = list(map(self._node, nodes))
            only_one(nodes, GRAPHS if self.preprocessor.whole else (), "Node")
            nodes = cells(nodes, self._names, "Node")
            if self.preprocessor.features.fields and not all(nodes):
                raise MltkError(
                    f"Node {nodes.index({})} lacks fields such as {quoted(self._names[-1])}."
                )
            # The empty column keeps the rows of a graph whose nodes have no features.
            table = pd.DataFrame(nodes, dtype=object)
            data = {"nodes": table if table.shape[1] else table.assign(blank=""), "edges": edges}
            [block] = self.preprocessor.stream(data, self.reading, ())
            labels = {name: ids.tolist() for name, ids in block.columns.items()}
            decoded.append((block.feeds, labels))
        return decoded

    def _node(self, node: Any) -> Any:
        if type(node) is list and len(node) != len(self._numbers):
            raise MltkError(
                f"A row of 'nodes' needs {len(self._numbers):,} numbers, not {len(node):,}."
            )
        return dict(zip(self._numbers, node, strict=True)) if type(node) is list else node

    def _edges(self, edges: list[Any], weights: Any) -> list[Json]:
        if any(type(edge) is list and len(edge) not in (2, 3) for edge in edges):
            raise MltkError("Each of the 'edges' is [source, target] or [source, target, weight].")
        keys = ("source", "target", "weight")
        named = [dict(zip(keys, e, strict=False)) if type(e) is list else e for e in edges]
        rows = cells(named, [*COLUMNS, *(field.name for field in self._edge_fields)], "Edge")
        if weights is None:
            return rows
        if type(weights) is not list or len(weights) != len(rows):
            raise MltkError(
                f"The field {quoted(WEIGHTS)} takes a list with a number for each edge."
            )
        return [row | {"weight": weight} for row, weight in zip(rows, weights, strict=True)]

    def labels(self, item: tuple[Feeds, Json]) -> tuple[int, Json]:
        return len(item[0]["nodes"]), item[1]

    def prepared(self, answered: Iterable[tuple[Block, Feeds]]) -> Adapter:
        if not self.many:
            return super().prepared(answered)
        [(block, outputs)] = answered
        return NodeAdapter(self.preprocessor, self.reading, block.columns, outputs)

    def example(self) -> Json:
        node = {field.name: typical(field) for field in self.preprocessor.features.fields}
        own = {field.name: typical(field) for field in self._edge_fields}
        edge = {"source": 0, "target": 1, **own} if own else [0, 1]
        return {"nodes": [node, node], "edges": [edge]}

    def fields(self) -> list[Json]:
        """Return grids of the nodes and of the edges, which name the nodes by their ids."""
        features = list(map(control, self.preprocessor.features.fields))
        own = {"type": "code", "unique": True}
        ids = {"name": self._id, **own, "counts": True, "aliases": IDS}
        ends = [
            {"name": names[0], **own, "aliases": names, "refers": "nodes"}
            for names in zip(*ENDS, strict=True)
        ]
        if self.preprocessor.weight:
            ends.append({"name": "weight", "type": "number", "aliases": WEIGHT_NAMES})
        of_edges = [*ends, *map(control, self._edge_fields)]
        hint = "An edge joins two nodes, by their ids."
        return [
            {
                "name": "nodes",
                "type": "grid",
                "noun": "node",
                "columns": [ids, *features],
                "keys": GRAPHS,
            },
            {"name": "edges", "type": "grid", "noun": "edge", "columns": of_edges, "hint": hint},
        ]

    def json_schema(self) -> Json:
        node = object_schema({f.name: CELL_SCHEMA for f in self.preprocessor.features.fields})
        pair = array_schema(CELL_SCHEMA) | {"minItems": 2, "maxItems": 3}
        if self._edge_fields:
            names = ["source", "target", *(field.name for field in self._edge_fields)]
            pair = object_schema(dict.fromkeys(names, CELL_SCHEMA))
        nodes = array_schema({"anyOf": [node, array_schema(CELL_SCHEMA)]})
        return object_schema({"nodes": nodes, "edges": array_schema(pair)})


class NodeAdapter(_Graphs):
    """An example names a node of one graph, for all of whose nodes the file has been run."""

    def __init__(self, preprocessor: Any, reading: ReadOptions, ids: Feeds, outputs: Feeds) -> None:
        super().__init__(preprocessor, reading)
        numbers = np.arange(len(next(iter(outputs.values())))).astype(str)
        self._name, names = next(iter(ids.items()), ("id", numbers))
        self._places = {name: place for place, name in enumerate(names.tolist())}
        self._repeated = {name for name, count in Counter(names.tolist()).items() if count > 1}
        self._outputs = outputs

    def items(self, examples: list[Any]) -> list[int]:
        names = [self._name, *IDS]
        if any(type(example) is dict and "edges" in example for example in examples):
            raise MltkError("This model has its graph already. Send the ids of its nodes.")
        rows = cells([{"id": member(example, names)} for example in examples], ["id"], "Example")
        ids = [cell_text(row["id"]).strip() for row in rows]
        if unknown := [name for name in ids if name not in self._places]:
            raise MltkError(f"The graph has no node {listing(unknown)}.")
        if repeated := [name for name in ids if name in self._repeated]:
            raise MltkError(
                f"Several graphs have a node {listing(repeated)}. Give each its own id."
            )
        return [self._places[name] for name in ids]

    def size(self, items: list[int]) -> int:
        return len(items)

    def answer(self, items: list[int], run: Runner) -> Feeds:
        places = np.array(items, int)
        return {name: values[places] for name, values in self._outputs.items()}

    def example(self) -> Json:
        return {self._name: "0"}  # A real id would tell every client of somebody.

    def json_schema(self) -> Json:
        node = {"type": ["number", "string"]}
        return {"anyOf": [node, object_schema({self._name: node})]}

    def fields(self) -> list[Json]:
        return [{"name": self._name, "type": "code"}]


class MoleculeAdapter(_Graphs):
    takes_tables = True

    def __init__(self, preprocessor: Any, reading: ReadOptions) -> None:
        super().__init__(preprocessor, reading)
        smiles.require_rdkit()
        table = self.preprocessor.table
        self._others = [f for f in table.fields if f not in table.molecules] if table else []
        self._limit = MAX_DESCRIBED if table and table.molecules else MAX_SMILES

    def items(self, examples: list[Any]) -> list[tuple[Feeds, Json]]:
        names = ("smiles", self.preprocessor.smiles)
        rows = cells([{"smiles": member(example, names)} for example in examples], names, "Example")
        characters = sum(len(str(row["smiles"])) for row in rows)
        check_limit(characters, self._limit, "characters of SMILES")
        if self._others:
            check_limit(len(rows) * len(self._others), MAX_CELLS, "cells")
            others = cells(examples, [field.name for field in self._others], "Example")
            rows = [own | row for own, row in zip(others, rows, strict=True)]
        fitted, table = self.preprocessor, read_table(rows, self.reading)
        decoded = molecules.read(table, "smiles", fitted.stereo, fitted.release)
        assert decoded.items is not None
        if len(invalid := np.flatnonzero(decoded.items < 0)):
            raise decoded.table["smiles"].fault(invalid[0], smiles.INVALID)
        unknown: dict[str, Counter[str]] = {}
        pieces = Pieces(self.preprocessor.pieces(decoded, unknown), self.preprocessor.axes)
        warn_unknown(unknown)
        return [(pieces.take(item), {}) for item in decoded.items[:, None]]

    def character_limits(self) -> dict[str, int]:
        return {self.preprocessor.smiles: self._limit}

    def example(self) -> Json:
        return {"smiles": ASPIRIN} | {field.name: typical(field) for field in self._others}

    def json_schema(self) -> Json:
        others = {field.name: CELL_SCHEMA for field in self._others}
        molecule = object_schema({"smiles": {"type": "string"}} | others)
        return molecule if self._others else {"anyOf": [{"type": "string"}, molecule]}

    def fields(self) -> list[Json]:
        return [{"name": "smiles", "type": "text", "each_line": True}, *map(control, self._others)]
