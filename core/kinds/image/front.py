"""The graph from pixels of any size to the network's tensor, in two stages.

Resizing goes from uint8 to uint8, so training can keep its result in a quarter of the memory.
"""

from collections.abc import Callable

import numpy as np
import onnx

from mltk.core.graphs import GraphBuilder, ints
from mltk.core.kinds.image.shape import ImageShape
from mltk.core.tensors import INNER, Port

Stage = Callable[[GraphBuilder, str, ImageShape], tuple[str, Port]]


def build(raw: Port, shape: ImageShape, *stages: Stage) -> onnx.ModelProto:
    graph = GraphBuilder("front")
    value = graph.input(raw)
    for stage in stages:
        value, port = stage(graph, value, shape)
    graph.output(value, port)
    return graph.model()


def resize(graph: GraphBuilder, pixels: str, shape: ImageShape) -> tuple[str, Port]:
    size = (shape.height, shape.width, shape.channels)
    sizes = graph.op("Concat", graph.op("Shape", pixels, end=1), ints(*size), axis=0)
    # Without exclude_outside, antialiasing gives too much weight to the pixels at the border.
    resized = graph.op(
        "Resize", pixels, "", "", sizes, mode="linear", antialias=1, exclude_outside=1
    )
    return resized, Port(f"{INNER}resized", "uint8", ("batch", *size))


def scale(graph: GraphBuilder, pixels: str, shape: ImageShape) -> tuple[str, Port]:
    planes = graph.cast(graph.op("Transpose", pixels, perm=[0, 3, 1, 2]), "float32")
    mean, std = (255 * np.array(v, np.float32)[:, None, None] for v in (shape.mean, shape.std))
    scaled = graph.op("Mul", graph.op("Sub", planes, mean), 1 / std)
    return scaled, Port(
        f"{INNER}image", "float32", ("batch", shape.channels, shape.height, shape.width)
    )
