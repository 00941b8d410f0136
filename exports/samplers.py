"""Puts a kind's graphs around a sampler's network, so that it gives examples in users' terms."""

import numpy as np
import onnx
from onnx import helper

from mltk.core.contract import Graph
from mltk.core.errors import MltkError, gist
from mltk.core.kinds.schema import Schema
from mltk.exports.compose import compose, rename, tidied
from mltk.exports.verify import open_graph


def whole_sampler(schema: Schema, graph: Graph) -> onnx.ModelProto:
    """The network has been verified. It takes `noise`; for text, a prompt's tensors come first."""
    network, prompted = tidied(graph.proto), "steps" in graph.example
    front = schema.front() if prompted else helper.make_model(onnx.GraphProto(), opset_imports=[])
    rename(front.graph, lambda name: "prompt" if name == "text" else name, "")
    own = network.graph.input[len(front.graph.output) :]
    front.graph.input.extend(own)
    front.graph.output.extend(own)
    whole = compose(front, network, schema.drawn_back)
    feeds = {value.name: graph.example[value.name].numpy() for value in own}
    try:
        open_graph(whole).run(
            feeds | ({"prompt": np.full(len(feeds["noise"]), "", object)} if prompted else {})
        )
    except Exception as error:
        raise MltkError(
            f"The sampler does not take and give what docs/hooks.md says ({gist(error)})."
        ) from error
    return whole
