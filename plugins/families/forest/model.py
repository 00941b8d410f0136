"""The model of the `forest` family: trees as tensors, in torch and in a graph."""

import copy
from collections.abc import Mapping

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn

from mltk.plugins import MIN_ROWS, GraphBuilder, Port, op

from ..trees.model import as_matrix
from ..trees.onnx_graph import matrix_input

_SMOOTHING = 0.005  # Of a residual's range. It keeps a class that no tree saw possible.
_LEAST_GAP = 1e-6
_GATHERED = 4096  # Values of leaves for a row at once.


class Link(nn.Module):
    """Turns the mean m of residuals that lie between l and h into a head's outputs.

        y = b + w_0 m + w_1 log(m - l) + w_2 log(h - m)

    For a number the first term is all that it takes. For a class, m - l is its probability.
    """

    low: Tensor
    high: Tensor
    bias: Tensor
    weights: Tensor

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.register_buffer("low", torch.full((outputs,), -1.0))
        self.register_buffer("high", torch.ones(outputs))
        self.register_buffer("bias", torch.zeros(outputs))
        self.register_buffer("weights", torch.zeros(3, outputs))

    def cover(self, residuals: Tensor) -> Tensor:  # -> bool [3, outputs]: the terms that it has
        """Take the ends that many rows share, as a class's do. Any other is somebody's target."""
        low, high = residuals.aminmax(dim=0)
        margin = _SMOOTHING * (high - low).clamp(min=1e-3)
        shared = [((residuals - end).abs() < 1e-6).sum(0) >= MIN_ROWS for end in (low, high)]
        margin = margin.where(shared[0] & shared[1], _SMOOTHING)
        self.low, self.high = (low - margin) * shared[0], (high + margin) * shared[1]
        return torch.stack([torch.ones_like(shared[0]), *shared])

    def set(self, weights: Tensor, constant: Tensor) -> None:
        """Take the weights, and the bias with which a mean of 0 gives the best constant."""
        self.weights = weights
        self.bias = constant - (self.terms(torch.zeros_like(constant)[None])[0] * weights).sum(0)

    def terms(self, means: Tensor) -> Tensor:  # [B, outputs] -> [B, 3, outputs]
        gaps = (gap.clamp(min=_LEAST_GAP).log() for gap in (means - self.low, self.high - means))
        return torch.stack([means, *gaps], 1)

    def forward(self, means: Tensor) -> Tensor:
        return self.bias + (self.terms(means) * self.weights).sum(1)


class Forest(nn.Module):
    """A row goes to a split's first child if its column is at most the threshold.

    A child is the number of a split or, if it is negative, `~leaf`. A leaf has a value an output.
    """

    roots: Tensor  # [folds, trees]
    columns: Tensor
    thresholds: Tensor
    branches: Tensor  # [splits, 2]
    values: Tensor  # [leaves, outputs]

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.link = Link(outputs)
        self.register_buffer("roots", torch.zeros(1, 1, dtype=torch.int32))
        self.register_buffer("columns", torch.zeros(1, dtype=torch.int32))
        self.register_buffer("thresholds", torch.zeros(1))
        self.register_buffer("branches", torch.full((1, 2), ~0, dtype=torch.int32))
        self.register_buffer("values", torch.zeros(1, outputs))
        self.register_load_state_dict_pre_hook(_match_sizes)  # type: ignore[no-untyped-call]

    def forward(self, numbers: Tensor, categories: Tensor) -> Tensor:  # -> [B, outputs]
        outputs: Tensor = self.link(self.means(numbers, categories))
        return outputs

    def means(self, numbers: Tensor, categories: Tensor) -> Tensor:  # -> [B, outputs]
        matrix = torch.from_numpy(as_matrix(numbers, categories)).to(numbers.device)
        places = self.roots.flatten().long().repeat(len(matrix))
        descending = torch.arange(len(places), device=places.device)
        while len(descending):
            splits, rows = places[descending], descending // self.roots.numel()
            above = matrix[rows, self.columns[splits]] > self.thresholds[splits]
            places[descending] = children = self.branches[splits, above.long()].long()
            descending = descending[children >= 0]
        leaves = (~places).view(len(matrix), self.roots.numel())
        return nn.functional.embedding_bag(leaves, self.values, mode="mean")

    def by_fold(self) -> list["Forest"]:
        """Return a model for each fold's trees alone."""
        models = [copy.copy(self) for _ in self.roots]
        for model, roots in zip(models, self.roots, strict=True):
            model._buffers = self._buffers | {"roots": roots[None]}
        return models

    def to_onnx(self, example: Mapping[str, Tensor]) -> onnx.ModelProto:
        """The operator gives one number for a leaf, so that is the leaf's row of a table."""
        graph, children = GraphBuilder("forest"), self.branches.numpy()
        roots, is_leaf = self.roots.flatten().numpy(), children < 0
        # onnxruntime before 1.24 misreads a root whose children are the leaf n and the split n
        # (its issue 24679). With two leaves before the first, that cannot be.
        numbers, leaves = np.where(is_leaf, ~children + 2, children), len(self.values)
        trees = np.zeros(leaves, int)
        trees[~children[is_leaf]] = np.searchsorted(roots, is_leaf.nonzero()[0], "right") - 1
        found = matrix_input(graph, example).op(
            "TreeEnsemble",
            n_targets=len(roots),
            tree_roots=roots,
            nodes_featureids=self.columns.numpy(),
            nodes_modes=numpy_helper.from_array(np.zeros(len(children), np.uint8)),
            nodes_splits=numpy_helper.from_array(self.thresholds.numpy()),
            nodes_truenodeids=numbers[:, 0],
            nodes_trueleafs=is_leaf[:, 0].astype(int),
            nodes_falsenodeids=numbers[:, 1],
            nodes_falseleafs=is_leaf[:, 1].astype(int),
            leaf_targetids=np.pad(trees, (2, 0)),
            leaf_weights=numpy_helper.from_array(np.arange(-2, leaves, dtype=np.float32)),
        )
        # A few trees at a time, or with many outputs their leaves would fill the memory.
        table, found = graph.constant(self.values.numpy()), found.cast("int64")
        step = max(1, _GATHERED // self.values.shape[1])
        groups = (found.slice(start, start + step, axis=1) for start in range(0, len(roots), step))
        means = op("Sum", *(table[group].sum(1) for group in groups)) / float(len(roots))
        link = {name: values.numpy() for name, values in self.link.state_dict().items()}
        gaps = means - link["low"], link["high"] - means
        terms = means, *(gap.op("Max", _LEAST_GAP).op("Log") for gap in gaps)
        first, *others = (term * w for term, w in zip(terms, link["weights"], strict=True))
        outputs = first.op("Sum", *others, link["bias"])
        graph.output(outputs, Port("outputs", "float32", ("batch", len(link["bias"]))))
        return graph.model()


def _match_sizes(model: Forest, weights: dict[str, Tensor], prefix: str, *_: object) -> None:
    for name, buffer in model.named_buffers(recurse=False):
        if (stored := weights.get(prefix + name)) is not None:
            setattr(model, name, buffer.new_empty(stored.shape))
