"""Graphs as they were read, and as batches."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mltk.plugins import Array, Feeds, Ragged, Table, concatenate

WEIGHTS, EDGE_FEATURES = "edge_weights", "edge_features"
Axes = Mapping[str, str]  # What the rows of each array stand for: "nodes", "edges", "batch".


@dataclass(frozen=True)
class Matrix:
    """Features from a format that has only numbers."""

    names: tuple[str, ...]
    values: Array  # float32 [nodes or edges, len(names)]
    levels: tuple[str, ...] = ()  # The names of flags for values that the data happened to have.


@dataclass(frozen=True, eq=False)
class Graphs:
    """All the nodes and edges of some data."""

    nodes: Table | Matrix
    edges: Array  # int64 [2, edges]: positions among the nodes.
    weights: Array | None = None
    graph: Array | None = None  # Where whole graphs are answered: each node's, from 0.
    id: str | None = None  # The column that names what is answered,
    smiles: str | None = None  # the one that the graphs were parsed from,
    structural: tuple[str, ...] = ()  # and those of the nodes that are no features.
    edge_features: Table | Matrix | None = None  # If they were asked for, and there are any.
    made: dict[str, Any] = field(default_factory=dict)  # Shared by training and validation.

    @property
    def count(self) -> int:
        return len(self.nodes if isinstance(self.nodes, Table) else self.nodes.values)


class Pieces:
    """A graph that falls into numbered pieces, any of which can be put together as a batch.

    `arrays` has `edges`, `graph`, and arrays with a row for each node, edge or piece.
    """

    def __init__(self, arrays: Feeds, axes: Axes) -> None:
        self._arrays, self._axes = arrays, axes
        graph = arrays["graph"]
        self.nodes = grouped(graph)
        self.edges = grouped(graph[arrays["edges"][1]], len(self.nodes))

    def __len__(self) -> int:
        return len(self.nodes)

    @functools.cached_property
    def _ranks(self) -> Array:
        """Each node's position within its piece."""
        ranks = np.empty_like(self.nodes.values)
        ranks[self.nodes.values] = np.arange(len(ranks)) - self.nodes.starts[self.nodes.owners]
        return ranks

    def take(self, positions: Array) -> Feeds:
        nodes, edges = self.nodes.take(positions), self.edges.take(positions)
        ends = self._ranks[self._arrays["edges"][:, edges.values]] + nodes.starts[edges.owners]
        made = {"edges": np.ascontiguousarray(ends), "graph": nodes.owners}
        rows = {"nodes": nodes.values, "edges": edges.values, "batch": positions}
        return {
            name: made[name] if name in made else values[rows[self._axes[name]]]
            for name, values in self._arrays.items()
        }


def grouped(owners: Array, count: int = 0) -> Ragged:
    return Ragged(np.argsort(owners, kind="stable"), np.bincount(owners, minlength=count))


def united(graphs: list[Feeds]) -> Feeds:
    """Single graphs as one batch."""
    sizes = np.array([len(feeds["nodes"]) for feeds in graphs])
    starts = sizes.cumsum() - sizes
    edges = np.hstack([feeds["edges"] + start for feeds, start in zip(graphs, starts, strict=True)])
    rest = concatenate([{n: v for n, v in feeds.items() if n != "edges"} for feeds in graphs])
    return rest | {"edges": edges, "graph": np.repeat(np.arange(len(graphs)), sizes)}


def induced(feeds: Feeds, axes: Axes, members: list[Array]) -> Feeds:
    """Return one graph's subgraphs on these sets of nodes, as the pieces of a batch."""
    chosen, kept, ends = Ragged.of_rows(members), [], []
    among = np.flatnonzero(np.isin(feeds["edges"], chosen.values).all(axis=0))
    for nodes, start in zip(members, chosen.starts, strict=True):
        place = np.full(len(feeds["nodes"]), -1)
        place[nodes] = start + np.arange(len(nodes))
        moved = place[feeds["edges"][:, among]]
        kept.append(np.flatnonzero(moved.min(axis=0) >= 0))
        ends.append(moved[:, kept[-1]])
    rows = {"nodes": chosen.values, "edges": among[np.concatenate(kept)]}
    return {
        name: np.hstack(ends) if name == "edges" else values[rows[axes[name]]]
        for name, values in feeds.items()
    } | {"graph": chosen.owners}


def around(edges: Array, centres: list[int], most: int) -> list[Array]:
    """Return, for each centre, up to `most` of the nodes within two steps of it."""
    members = [np.array([centre]) for centre in centres]
    for _ in range(2):
        some = edges[:, np.isin(edges, np.concatenate(members)).any(axis=0)]
        reached = (np.setdiff1d(some[::-1][np.isin(some, near)], near) for near in members)
        members = [np.concatenate(pair)[:most] for pair in zip(members, reached, strict=True)]
    return members
