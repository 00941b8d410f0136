"""A model that is just enough to show whether a device works."""

import numpy as np

from mltk.core.onnx.builder import GraphBuilder
from mltk.core.onnx.ports import Port

INPUT = {"x": np.arange(9, dtype=np.float32).reshape(1, 1, 3, 3)}
ANSWER = [8, 12, 20, 24]


def tiny_model() -> bytes:
    """Return a model with a convolution and a product, which need cuDNN and cuBLAS."""
    graph = GraphBuilder("probe")
    image = graph.input(Port("x", "float32", (1, 1, 3, 3)))
    sums = image.op("Conv", np.ones((1, 1, 2, 2), np.float32)).op("Flatten")
    graph.output(sums @ np.eye(4, dtype=np.float32), Port("y", "float32", (1, 4)))
    content: bytes = graph.model().SerializeToString()
    return content
