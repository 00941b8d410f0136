"""Writes LightGBM's boosters as one `TreeEnsemble` node (ai.onnx.ml, version 5)."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from torch import Tensor

from mltk.plugins import GraphBuilder, Port, Value, ints

from .model import BoostedTrees

_MODES = {"<=": 0, "==": 4}  # BRANCH_LEQ and BRANCH_EQ.


class _Forest:
    """The operator's attributes, gathered a tree at a time."""

    def __init__(self) -> None:
        self._roots: list[int] = []
        self._splits: list[tuple[int, int, float]] = []  # The column, the mode and the threshold.
        self._branches: list[list[int]] = []  # The true and the false child, and which are leaves.
        self._leaves: list[tuple[int, float]] = []  # The output, and what is added to it.
        # These add nothing, and avoid two faults of onnxruntime before 1.24. It takes a root for a
        # leaf if one child is the leaf n and the other the split n, which only a second tree can
        # meet (its issue 24679). And it misreads a forest that has only "==" (24636).
        for _ in range(2):
            self.add(_stump({"leaf_value": 0}), 0, 0)

    def add(self, root: Mapping[str, Any], output: int, weight: float) -> None:
        """Add a tree of LightGBM's `dump_model()`."""
        if "leaf_value" in root:
            if not root["leaf_value"]:
                return
            root = _stump(root)
        self._roots.append(len(self._splits))
        pending = [(root, [0, 0, 0, 0], 0)]  # A node, its parent's branches, and its side.
        while pending:
            node, parent, side = pending.pop()
            if "leaf_value" in node:
                parent[side], parent[2 + side] = len(self._leaves), 1
                self._leaves.append((output, weight * node["leaf_value"]))
                continue
            parent[side] = len(self._splits)
            mode = _MODES[node["decision_type"]]
            self._splits.append((node["split_feature"], mode, float(node["threshold"])))
            self._branches.append(branches := [0, 0, 0, 0])
            pending += [(node["left_child"], branches, 0), (node["right_child"], branches, 1)]

    def attributes(self) -> dict[str, Any]:
        columns, modes, thresholds = zip(*self._splits, strict=True)
        true_ids, false_ids, true_leaves, false_leaves = zip(*self._branches, strict=True)
        outputs, values = zip(*self._leaves, strict=True)
        return {
            "tree_roots": self._roots,
            "nodes_featureids": columns,
            "nodes_modes": numpy_helper.from_array(np.array(modes, np.uint8)),
            "nodes_splits": numpy_helper.from_array(_round_down(np.array(thresholds))),
            "nodes_truenodeids": true_ids,
            "nodes_trueleafs": true_leaves,
            "nodes_falsenodeids": false_ids,
            "nodes_falseleafs": false_leaves,
            "leaf_targetids": outputs,
            "leaf_weights": numpy_helper.from_array(np.array(values, np.float32)),
        }


def _stump(leaf: Mapping[str, Any]) -> dict[str, Any]:
    """Return a tree that always ends in `leaf`. The operator has no tree without a split."""
    split = {"split_feature": 0, "decision_type": "<=", "threshold": 0}
    return {**split, "left_child": leaf, "right_child": leaf}


def _round_down(thresholds: Any) -> Any:
    """Return float32 thresholds that send every float32 the same way as these float64 ones."""
    nearest = thresholds.astype(np.float32)
    return np.where(nearest > thresholds, np.nextafter(nearest, np.float32("-inf")), nearest)


def matrix_input(graph: GraphBuilder, example: Mapping[str, Tensor]) -> Value:
    """Add the inputs `numbers` and `categories`, and return what `as_matrix` makes of them."""
    numbers, categories = (
        graph.input(Port(name, tensor.numpy().dtype.name, ("batch", tensor.shape[1])))
        for name, tensor in example.items()
    )
    return numbers.op("Concat", categories.cast("float32"), axis=1)


def to_onnx(model: BoostedTrees, example: Mapping[str, Tensor]) -> onnx.ModelProto:
    """Return the graph from `numbers` and `categories` to the model's outputs."""
    forest, outputs = _Forest(), len(model.bias)
    width = model.boosters[0].num_model_per_iteration()
    for booster in model.boosters:
        for position, tree in enumerate(booster.dump_model()["tree_info"]):
            forest.add(tree["tree_structure"], position % width, 1 / len(model.boosters))
    graph = GraphBuilder("trees")
    scores = matrix_input(graph, example).op("TreeEnsemble", n_targets=width, **forest.attributes())
    boosted = scores.op("Pad", ints(0, outputs - width, 0, 0))  # The first outputs are constant.
    graph.output(boosted + model.bias.numpy(), Port("outputs", "float32", ("batch", outputs)))
    return graph.model()
