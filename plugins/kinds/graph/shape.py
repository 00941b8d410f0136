"""What a family is told about graphs."""

from dataclasses import dataclass, field
from typing import Any

from mltk.plugins.kinds.table.shape import TableShape


@dataclass(frozen=True)
class GraphShape:
    """A batch is one large graph. The network is called as `model(nodes, edges, weights, ...)`.

    nodes: float32 `[nodes, len(features)]`, scaled and one-hot.
    edges: int64 `[2, edges]`: sources, then targets, in order of target. An undirected edge is
        there in both directions, no edge is there twice, and each node has one to itself.
    weights: float32 `[edges]`, 1 on average, and 1 for a node's edge to itself.

    With an answer for each node there follows `asked`, int64 `[batch]`: the nodes to answer for.
    With one for each graph there follow `graph`, int64 `[nodes]`, which says whose each node is,
    and `sizes`, int64 `[batch]`, which counts each graph's nodes.

    A family that asks for them gets more, after those. If there are `edge_features`, it gets
    float32 `[edges, len(edge_features)]`, with 0 for a node's edge to itself. If there is a
    `table`, it gets that table's `numbers` and `categories`, with a row for each graph.

    Attributes:
        features: A name for each column of `nodes`.
        density: The share of the number features that are not 0.
        whole: Whether there is an answer for each graph, and not for each node.
        size: The nodes in a training graph, on average.
        degree: The edges that reach a node, on average, with its own.
        weighted: Whether an edge may weigh other than 1.
        fixed: Whether the model will only ever be given the training graph.
        edge_features: A name for each column of that tensor.
        table: What is known of each molecule as a whole.
    """

    features: tuple[str, ...]
    density: float
    whole: bool
    size: int
    degree: float
    weighted: bool = field(default=True, kw_only=True)
    fixed: bool = False
    edge_features: tuple[str, ...] = ()
    table: TableShape | None = None

    @property
    def axes(self) -> dict[str, int]:
        """The free axis of each tensor, by name."""
        names = ["weights", *(["graph", "sizes"] if self.whole else ["asked"])]
        names += ["edge_features"] if self.edge_features else []
        own = {"nodes": 0, "edges": 1} | dict.fromkeys(names, 0)
        return own | (self.table.axes if self.table else {})

    @property
    def parts(self) -> dict[str, Any]:
        """The shape that it has as each kind, for members of an ensemble."""
        return {"graph": self, **(self.table.parts if self.table else {})}
