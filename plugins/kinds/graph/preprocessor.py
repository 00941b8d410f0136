"""The way from graphs to the network's tensors."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from mltk.plugins import (
    Array,
    Block,
    Data,
    Examples,
    Feeds,
    MltkError,
    Preprocessor,
    ReadOptions,
    Session,
    Table,
    Task,
    evenly_spaced,
    listing,
    notice,
    read_blocks,
    with_layout,
)
from mltk.plugins.kinds.graph import GraphOptions, blocks, molecules
from mltk.plugins.kinds.graph.batching import GraphBatching
from mltk.plugins.kinds.graph.features import fit_edges, fit_nodes, fit_table
from mltk.plugins.kinds.graph.graphs import EDGE_FEATURES, WEIGHTS, Graphs, Pieces, around, induced
from mltk.plugins.kinds.graph.inputs import GraphInputs
from mltk.plugins.kinds.graph.sources import read_graphs, with_split
from mltk.plugins.kinds.table import smiles
from mltk.plugins.kinds.table.columns import warn_unknown
from mltk.plugins.kinds.table.fields import warn_far

if TYPE_CHECKING:
    import onnx

    from mltk.plugins import Dataset

_SAMPLE, _NEAR = 32, 100  # Graphs to verify on, and the nodes of one that is cut from a large one.


@dataclass(frozen=True)
class GraphPreprocessor(GraphInputs, Preprocessor):
    @classmethod
    def fit(cls, examples: Examples, rows: Array, options: GraphOptions, task: Task) -> Self:
        """Fit on the training graphs, or on all the nodes of one graph, since training sees all."""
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
        features, feeds = fit_nodes(graphs, examples.table, np.flatnonzero(seen), options, task)
        inside, weight = seen[graphs.edges[1]], None
        if graphs.weights is not None and (graphs.weights[inside] > 0).any():
            weight = float(np.nanmean(graphs.weights[inside], dtype=float))
        ends = graphs.edges[:, inside] if options.directed else np.sort(graphs.edges[:, inside], 0)
        keys = np.sort((ends[0] * graphs.count + ends[1])[ends[0] != ends[1]])
        distinct = np.count_nonzero(np.diff(keys, prepend=-1))  # np.unique is ten times slower.
        numbers = feeds["nodes"][seen]
        preprocessor = cls(
            features,
            whole,
            options.directed,
            weight,
            options.id if whole else graphs.id,
            graphs.smiles,
            examples.table.layout if graphs.smiles else (),
            float(np.count_nonzero(numbers) / numbers.size) if numbers.size else 1.0,
            round(len(numbers) / (len(rows) if whole else 1)),
            1 + int(distinct) * (1 if options.directed else 2) / len(numbers),
            edge_features=fit_edges(graphs, np.flatnonzero(inside), options, task),
            table=fit_table(graphs, examples.table, rows, options, task),
            stereo=bool(graphs.smiles and options.edge_features),
            release=smiles.RDKitRelease.installed(molecules.measure) if graphs.smiles else None,
        ).reserve(())
        if preprocessor.features == features:  # No column of the nodes has had to give its name up.
            graphs.made["feeds"] = preprocessor._with_edges(feeds, graphs)
        if not options.fixed_graph:
            return preprocessor
        notice("This model is tied to the training graph, and will refuse any other.")
        [checksum] = preprocessor._preprocess(preprocessor.decode(graphs), checksum=True)
        return replace(preprocessor, checksum=int(checksum))

    def reserve(self, outputs: Collection[str]) -> Self:
        """Also keep the inputs of the nodes, the edges and the table from sharing a name."""
        edges = self.edge_features and self.edge_features.reserve(outputs)
        taken = [*outputs, *(port.name for port in (edges.inputs if edges else ()))]
        table = self.table and self.table.reserve([*taken, "nodes", "edges", "graph"])
        nodes = self.features.reserve(taken)
        return replace(self, features=nodes, edge_features=edges, table=table)

    def stored_values(self) -> list[str]:
        columns = (self.features, self.edge_features)
        named = sum(len(c.levels) for part in columns if part for c in part.shape.categories)
        phrases = [f"the names of up to {named:,} categories of nodes or edges"] if named else []
        if any(field.spread.edges for part in columns if part for field in part.numbers):
            phrases.append("medians and ranges of numbers")
        if self.checksum is not None:
            phrases.append("what the network learnt of the training graph's own structure")
        return phrases + (self.table.stored_values() if self.table else [])

    @property
    def batching(self) -> GraphBatching:
        return GraphBatching(self)

    def to_onnx(self) -> onnx.ModelProto:
        from mltk.plugins.kinds.graph import onnx_graph

        return onnx_graph.build(self)

    def stream(
        self, data: Data, reading: ReadOptions, expected: Collection[str]
    ) -> Iterator[Block]:
        """Yield molecules in blocks, and other graphs as one, since an edge may be anywhere."""
        if self.smiles is None:
            options = GraphOptions(id=self.id, edge_features=bool(self.edge_features))
            examples = read_graphs(data, reading, options, expected, self.whole)
            name = examples.context.id
            shown = {name: examples.table[name].texts()} if name else {}
            feeds = self.decode(examples.context)
            for own in filter(None, (self.features, self.edge_features)):
                warn_far(own.numbers, feeds[own.matrix], own.axis.removesuffix("s"))
            yield Block(examples.table, feeds, shown, split=examples.split)
            return
        unknown: dict[str, Counter[str]] = {}
        for table in read_blocks(data, reading, {*expected, *self.layout}):
            alone = len(table.cells) == 1 and reading.no_header
            table = table if alone else with_layout(table, self.layout, self.features.target)
            name = "1" if alone else table.find(self.smiles) or table.find("smiles") or self.smiles
            examples = with_split(molecules.read(table, name, self.stereo, self.release))
            assert examples.items is not None
            for rows in smiles.runs(valid := examples.items >= 0):
                part = examples.take(rows)
                feeds = self.pieces(part, unknown) if valid[rows[0]] else {}
                yield Block(part.table, feeds, split=part.split)
        warn_unknown(unknown)

    def transform(self, examples: Examples, target: Array, options: GraphOptions) -> Dataset:
        from mltk.plugins import Tensors
        from mltk.plugins.kinds.graph.dataset import GraphsDataset, NodesDataset

        graphs: Graphs = examples.context
        assert examples.items is not None
        if (graphs.graph is not None) != self.whole:
            source, each = examples.table.source, "graph" if self.whole else "node"
            raise MltkError(f"{source} needs an answer for each {each}, as DATA has.")
        if "tensors" not in graphs.made:
            made = self._preprocess(self.decode(graphs))
            arrays = dict(zip(self.shape.axes, made, strict=False))
            if self.whole:
                axes = {"nodes": "nodes", "weights": "edges", EDGE_FEATURES: "edges"}
                graphs.made["tensors"] = Pieces(arrays, axes | {"sizes": "batch"})
            else:
                graphs.made["tensors"] = {"cpu": Tensors.from_numpy(arrays)}
        if not self.whole:
            return NodesDataset(graphs.made["tensors"], examples.items, target)
        table = self.table.tensors(self._decode_table(examples, {})) if self.table else {}
        return GraphsDataset(graphs.made["tensors"], examples.items, table, target)

    def sample(self, examples: Examples) -> Feeds:
        """Return graphs or, of one large graph, neighbourhoods, a lone node and the hub."""
        feeds, items = self.decode(examples.context), examples.items
        assert items is not None
        chosen = items[spaced := evenly_spaced(len(items), _SAMPLE)]
        if self.whole:
            return self.pieces(examples.take(spaced), {})
        if self.checksum is not None:
            return feeds | {"graph": np.zeros(len(feeds["nodes"]), np.int64)}
        hub = int(np.bincount(feeds["edges"].ravel(), minlength=1).argmax())
        members = around(feeds["edges"], [*chosen[::2], hub], _NEAR)
        return induced(feeds, self.axes, [*members, chosen[:1]])

    def pieces(self, examples: Examples, unknown: dict[str, Counter[str]]) -> Feeds:
        """Return the file's inputs for whole graphs. `unknown` counts unseen categories."""
        graphs: Graphs = examples.context
        assert examples.items is not None
        if "pieces" not in graphs.made:
            graphs.made["pieces"] = Pieces(self.decode(graphs), self.axes)
        feeds: Feeds = graphs.made["pieces"].take(examples.items)
        return feeds | self._decode_table(examples, unknown)

    def _decode_table(self, examples: Examples, unknown: dict[str, Counter[str]]) -> Feeds:
        if self.table is None:
            return {}
        table = examples.table  # New data may call its molecules by another name.
        cells = table.cells | {self.smiles: table.cells[examples.context.smiles]}
        return self.table.decode_table(Table(table.source, cells, table.rows), unknown)  # type: ignore[arg-type]

    def decode(self, graphs: Graphs) -> Feeds:
        if "feeds" not in graphs.made:
            graphs.made["feeds"] = self._with_edges(self.features.decode(graphs.nodes), graphs)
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
        if self.edge_features and graphs.edge_features is not None:
            feeds |= self.edge_features.decode(graphs.edge_features)
        elif self.edge_features and count:
            names = listing(field.name for field in self.edge_features.fields)
            raise MltkError(f"The edges lack {names}, which the model needs.")
        elif self.edge_features:
            feeds |= self.edge_features.of_no_edges()
        return feeds if graphs.graph is None else feeds | {"graph": graphs.graph}

    def _preprocess(self, feeds: Feeds, *, checksum: bool = False) -> list[Array]:
        from mltk.plugins.kinds.graph import onnx_graph

        proto = onnx_graph.build(replace(self, table=None), checksum=checksum)
        session = Session(proto.SerializeToString(), threads=1)
        if not (self.whole or self.checksum is not None or checksum) and blocks.is_large(feeds):
            return self._in_blocks(feeds, session)
        # Copies, or onnxruntime's whole arena would live as long as they do.
        return [values.copy() for values in session.run(feeds).values()]

    def _in_blocks(self, feeds: Feeds, session: Session) -> list[Array]:
        """Preprocess one large graph. Whole, that takes several hundred bytes for each edge."""
        count, listed = len(feeds["nodes"]), feeds["edges"].shape[1]
        most, stop = count + listed * (1 if self.directed else 2), 0
        nodes = np.empty((count, len(self.shape.features)), np.float32)
        edges, weights = np.empty((2, most), np.int64), np.empty(most, np.float32)
        features = np.empty((most, len(self.shape.edge_features)), np.float32)
        for block in blocks.node_blocks(feeds["edges"], count, self.directed):
            rows, ends, own, _, *rest = session.run(block.take(feeds, self.axes, feeds)).values()
            nodes[block.nodes[block.own]] = rows[block.own]
            first, last = np.searchsorted(ends[1], [block.own.start, block.own.stop])
            place, stop = slice(stop, stop + last - first), stop + last - first
            edges[:, place], weights[place] = block.nodes[ends[:, first:last]], own[first:last]
            features[place] = rest[0][first:last] if rest else 0
        arrays = [nodes, edges[:, :stop], weights[:stop], np.arange(count)]
        return [*arrays, features[:stop]] if self.edge_features else arrays
