"""The schema of graphs: the nodes' features, what edges mean, and what is answered."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from mltk.core.contract import Example
from mltk.core.errors import MltkError, counted, inform, listing, notice
from mltk.core.kinds.graph import examples as generated
from mltk.core.kinds.graph import molecules
from mltk.core.kinds.graph.features import NodeFeatures
from mltk.core.kinds.graph.graphs import WEIGHTS, Graphs, Pieces, around, induced
from mltk.core.kinds.graph.options import GraphOptions
from mltk.core.kinds.graph.shape import GraphShape
from mltk.core.kinds.graph.sources import read_graphs, with_split
from mltk.core.kinds.schema import Block, Examples, Runner, Schema, spaced, with_layout
from mltk.core.readers.tables import Data, read_blocks
from mltk.core.sessions import Session
from mltk.core.settings import Problem, Reading
from mltk.core.tensors import Array, Feeds, Port, joined

if TYPE_CHECKING:
    import onnx

    from mltk.core.training.data import Dataset

_SAMPLE, _NEAR = 32, 100  # Graphs to verify on, and the nodes of one that is cut from a large one.
_BUDGET = 16_384  # Nodes and edges in a batch of graphs that is predicted.


@dataclass(frozen=True)
class GraphSchema(Schema):
    features: NodeFeatures
    whole: bool
    directed: bool
    weight: float | None  # The mean in training, if edges had weights.
    id: str | None  # The nodes' column that edges referred to.
    smiles: str | None
    layout: tuple[str, ...]  # Of a table of molecules, to read one with no header by.
    density: float  # These three are as in GraphShape.
    size: int
    degree: float
    checksum: int | None = None  # Of the training graph, if no other is taken.

    @classmethod
    def example(cls, task: str) -> Example:
        return generated.clubs(task) if task == "classify" else generated.trees()

    @classmethod
    def example_for(cls, task: str, options: GraphOptions) -> Example:
        return generated.clubs(task) if options.fixed_graph else cls.example(task)

    @classmethod
    def read(
        cls, data: Data, reading: Reading, options: GraphOptions, expected: Collection[str]
    ) -> Examples:
        examples = read_graphs(data, reading, options, expected)
        assert examples.items is not None
        if examples.items.max() < 0:
            raise MltkError(f"No row of {examples.table.source} holds a molecule.")
        if bad := int((examples.items < 0).sum()):
            notice(f"Skipped {counted(bad, 'row')} with no molecule.")
            return examples.take(np.flatnonzero(examples.items >= 0))
        return examples

    @classmethod
    def learn(
        cls, examples: Examples, rows: Array, options: GraphOptions, problem: Problem
    ) -> Self:
        """One graph's nodes are all seen in training, so all count towards the statistics."""
        graphs: Graphs = examples.context
        assert examples.items is not None
        whole, seen = graphs.graph is not None, np.ones(graphs.count, bool)
        if graphs.graph is not None:
            seen = np.isin(graphs.graph, examples.items[rows])
        if whole and options.fixed_graph:
            raise MltkError(
                "This model would be tied to one graph (--fixed-graph), so it can answer for that "
                "graph's nodes, and not for whole graphs."
            )
        features, feeds = NodeFeatures.of(graphs, np.flatnonzero(seen), options, problem)
        inside, weight = seen[graphs.edges[1]], None
        if graphs.weights is not None and (graphs.weights[inside] > 0).any():
            weight = float(np.nanmean(graphs.weights[inside], dtype=float))
        ends = graphs.edges[:, inside] if options.directed else np.sort(graphs.edges[:, inside], 0)
        distinct = len(np.unique((ends[0] * graphs.count + ends[1])[ends[0] != ends[1]]))
        numbers = feeds["nodes"][seen]
        schema = cls(
            features,
            whole,
            options.directed,
            weight,
            options.id if whole else graphs.id,
            graphs.smiles,
            tuple(examples.table.cells) if graphs.smiles else (),
            float(np.count_nonzero(numbers) / numbers.size) if numbers.size else 1.0,
            round(len(numbers) / (len(rows) if whole else 1)),
            1 + distinct * (1 if options.directed else 2) / len(numbers),
        )
        graphs.made["feeds"] = feeds = schema._with_edges(feeds, graphs)
        if not options.fixed_graph:
            return schema
        notice("This model is tied to the training graph, and will refuse any other.")
        [checksum] = schema._through_front(feeds, checksum=True)
        return replace(schema, checksum=int(checksum))

    def review(self, train: Dataset) -> None:
        names = [field.name for field in self.features.fields]
        inform(f"Node features: {listing(names, 12) or 'none'}")
        edges = f"{'directed' if self.directed else 'undirected'}{', weighted' * bool(self.weight)}"
        inform(
            f"An answer for each {'graph' if self.whole else 'node'}. A graph has {self.size:,} "
            f"nodes{' on average' * self.whole}, and a node {self.degree - 1:.1f} edges ({edges})."
        )

    @property
    def inputs(self) -> list[Port]:
        ports = [*self.features.inputs, Port("edges", "int64", (2, "edges"))]
        ports += [Port(WEIGHTS, "float32", ("edges",))] if self.weight else []
        return ports + ([Port("graph", "int64", ("nodes",))] if self.whole else [])

    @functools.cached_property
    def shape(self) -> GraphShape:
        table = self.features.shape
        names = [number.name for number in table.numbers]
        names += [f"{c.name}={level}" for c in table.categories for level in c.levels]
        fixed = self.checksum is not None
        return GraphShape(
            tuple(names or ["1"]), self.density, self.whole, self.size, self.degree, fixed
        )

    def front(self) -> onnx.ModelProto:
        from mltk.core.kinds.graph import front

        return front.build(self)

    def stream(self, data: Data, reading: Reading, expected: Collection[str]) -> Iterator[Block]:
        """Molecules come in blocks. Other graphs are one, since an edge may be anywhere."""
        if self.smiles is None:
            found = read_graphs(data, reading, GraphOptions(id=self.id), expected, self.whole)
            name = found.context.id
            shown = {name: found.table[name].texts()} if name else {}
            yield Block(found.table, self.decode(found.context), shown, split=found.split)
            return
        for table in read_blocks(data, reading, {*expected, *self.layout}):
            alone = len(table.cells) == 1 and reading.no_header
            table = table if alone else with_layout(table, self.layout, self.features.target)
            name = "1" if alone else table.find(self.smiles) or table.find("smiles") or self.smiles
            found = with_split(molecules.read(table, name))
            assert found.items is not None
            pieces = Pieces(self.decode(found.context)) if found.context.count else None
            breaks = np.flatnonzero(np.diff(found.items < 0)) + 1
            for rows in np.split(np.arange(len(table)), breaks):
                items, part = found.items[rows], found.take(rows)
                feeds = pieces.take(items) if pieces and items[0] >= 0 else {}
                yield Block(part.table, feeds, split=part.split)

    def answer(self, feeds: Feeds, run: Runner) -> Feeds:
        if not self.whole:
            return run(feeds)
        pieces = Pieces(feeds)
        batch = np.cumsum(pieces.nodes.lengths + pieces.edges.lengths) // _BUDGET
        batches = np.split(np.arange(len(pieces)), np.flatnonzero(np.diff(batch)) + 1)
        return joined([run(pieces.take(rows)) for rows in batches])

    def dataset(self, examples: Examples, target: Array, options: GraphOptions) -> Dataset:
        import torch

        from mltk.core.kinds.graph.dataset import GraphsDataset, NodesDataset

        graphs: Graphs = examples.context
        assert examples.items is not None
        if (graphs.graph is not None) != self.whole:
            each = "graph" if self.whole else "node"
            raise MltkError(
                f"{examples.table.source} needs an answer for each {each}, as DATA has."
            )
        if "tensors" not in graphs.made:
            arrays = self._through_front(self.decode(graphs))
            graphs.made["tensors"] = (
                Pieces(dict(zip(("nodes", "edges", WEIGHTS, "graph"), arrays, strict=False)))
                if self.whole
                else {"cpu": tuple(map(torch.from_numpy, arrays[:3]))}
            )
        kind = GraphsDataset if self.whole else NodesDataset
        return kind(graphs.made["tensors"], examples.items, target)

    def sample(self, examples: Examples) -> Feeds:
        """Always with `graph`. Of one large graph: neighbourhoods, a lone node and the hub."""
        feeds, items = self.decode(examples.context), examples.items
        assert items is not None
        chosen = items[spaced(len(items), _SAMPLE)]
        if self.whole:
            return Pieces(feeds).take(chosen)
        if self.checksum is not None:
            return feeds | {"graph": np.zeros(len(feeds["nodes"]), np.int64)}
        hub = int(np.bincount(feeds["edges"].ravel(), minlength=1).argmax())
        members = [around(feeds["edges"], centre, _NEAR) for centre in (*chosen[::2], hub)]
        return induced(feeds, [*members, chosen[:1]])

    def answer_counts(self, sample: Feeds) -> Array:
        sizes = np.bincount(sample["graph"])
        return np.ones_like(sizes) if self.whole else sizes

    def take(self, feeds: Feeds, positions: Array) -> Feeds:
        taken = Pieces(feeds).take(positions if self.checksum is None else positions[:1])
        return {port.name: taken[port.name] for port in self.inputs}

    def explain(self) -> dict[str, str]:
        each = "each listed once or both ways" if not self.directed else "directed"
        return self.features.explain() | {
            "edges": f"sources, then targets, as rows of `nodes` from 0; {each}",
            WEIGHTS: "0 or more; NaN for the usual weight",
            "graph": "each node's graph, from 0",
        }

    def shown(self, examples: Examples) -> list[str | None]:
        return [examples.context.id, examples.context.smiles]

    def typical(self) -> dict[str, object]:
        return self.features.typical()

    def decode(self, graphs: Graphs) -> Feeds:
        if "feeds" not in graphs.made:
            graphs.made["feeds"] = self._with_edges(self.features.decode(graphs), graphs)
        feeds: Feeds = graphs.made["feeds"]
        return feeds

    def _with_edges(self, features: Feeds, graphs: Graphs) -> Feeds:
        feeds, count = features | {"edges": graphs.edges}, graphs.edges.shape[1]
        weighted = graphs.weights is not None and (self.weight or (graphs.weights > 0).any())
        if count and bool(weighted) != bool(self.weight):
            had, now = ("", "the usual one") if self.weight else ("no ", "the same")
            notice(f"In training the edges had {had}weights, so each of these is given {now}.")
        if self.weight:
            blank = np.full(count, np.nan, np.float32)
            feeds[WEIGHTS] = blank if graphs.weights is None else graphs.weights
        return feeds if graphs.graph is None else feeds | {"graph": graphs.graph}

    def _through_front(self, feeds: Feeds, *, checksum: bool = False) -> list[Array]:
        from mltk.core.kinds.graph import front

        proto = front.build(self, checksum=checksum)
        # Copies, or onnxruntime's whole arena would live as long as they do.
        return [v.copy() for v in Session(proto.SerializeToString(), threads=1).run(feeds).values()]
