"""Puts a kind's graphs around a sampler's network, so that it gives examples in users' terms."""

import numpy as np
import onnx
from onnx import helper

from mltk.core.contract.preprocessor import Invertible, Preprocessor
from mltk.core.contract.types import Graph
from mltk.core.errors import MltkError, error_summary
from mltk.core.onnx.passes import rename, strip_metadata
from mltk.exports.onnx.compose import compose
from mltk.exports.onnx.verify import open_graph


def compose_sampler(preprocessor: Preprocessor, graph: Graph) -> onnx.ModelProto:
    """Wrap a verified network that takes `noise`; for text, a prompt's tensors come first."""
    assert isinstance(preprocessor, Invertible)
    network, prompted = strip_metadata(graph.proto), "steps" in graph.example
    empty = helper.make_model(onnx.GraphProto(), opset_imports=[])
    before = preprocessor.to_onnx() if prompted else empty
    rename(before.graph, lambda name: "prompt" if name == "text" else name, "")
    own = network.graph.input[len(before.graph.output) :]
    before.graph.input.extend(own)
    before.graph.output.extend(own)
    whole = compose(before, network, preprocessor.inverse_to_onnx)
    feeds = {value.name: graph.example[value.name].numpy() for value in own}
    feeds |= {"prompt": np.full(len(feeds["noise"]), "", object)} if prompted else {}
    try:
        open_graph(whole).run(feeds)
    except Exception as error:
        raise MltkError(
            "The sampler does not take and give what docs/hooks/exporting.md says "
            f"({error_summary(error)})."
        ) from error
    return whole
