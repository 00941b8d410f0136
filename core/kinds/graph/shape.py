"""What a family is told about graphs."""

from dataclasses import dataclass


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

    Attributes:
        features: A name for each column of `nodes`.
        density: The share of the number features that are not 0.
        whole: Whether there is an answer for each graph, and not for each node.
        size: The nodes in a training graph, on average.
        degree: The edges that reach a node, on average, with its own.
        fixed: Whether the model will only ever be given the training graph.
    """

    features: tuple[str, ...]
    density: float
    whole: bool
    size: int
    degree: float
    fixed: bool = False
