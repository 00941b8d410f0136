"""Joins preprocessing, network and postprocessing into one."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx

from mltk.core.contract.preprocessor import Invertible, Preprocessor
from mltk.core.contract.types import Graph
from mltk.core.errors import MltkError, error_summary
from mltk.core.onnx import length_groups
from mltk.core.onnx.builder import GraphBuilder, Value, ports
from mltk.core.onnx.joining import include
from mltk.core.onnx.passes import strip_metadata
from mltk.core.onnx.ports import Port
from mltk.exports.onnx.verify import open_graph
from mltk.exports.onnx.versions import lower_versions

Postprocessing = Callable[[GraphBuilder, Any], None]


def compose(
    before: onnx.ModelProto,
    network: onnx.ModelProto,
    after: Postprocessing,
    names: Sequence[str] = (),
) -> onnx.ModelProto:
    """Join the graphs. The network's first output is postprocessed, and its others pass through.

    With `names`, so many are postprocessed, as a dictionary.
    """
    graph = GraphBuilder("back")
    given, taken = include(graph, before), network.graph.input
    if len(given) != len(taken):
        raise MltkError(
            f"The network's graph has {len(taken)} inputs; it must have the example's {len(given)}."
        )
    return _finish(graph, given, network, after, names)


def compose_sampler(preprocessor: Preprocessor, sampler: Graph) -> onnx.ModelProto:
    """Wrap a verified network that takes `noise`, so that it gives examples in users' terms.

    For text, a prompt's tensors come first.
    """
    assert isinstance(preprocessor, Invertible)
    graph, given, feeds = GraphBuilder("back"), [], {}
    if "steps" in sampler.example:
        prompt = graph.input(Port("prompt", "string", ("batch",)))
        given = include(graph, preprocessor.to_onnx(), "", prompt)
        feeds["prompt"] = np.full(len(sampler.example["noise"]), "", object)
    whole = _finish(graph, given, sampler.proto, preprocessor.inverse_to_onnx)
    feeds |= {name: tensor.numpy() for name, tensor in list(sampler.example.items())[len(given) :]}
    try:
        open_graph(whole).run(feeds)
    except Exception as error:
        raise MltkError(
            "The sampler does not take and give what docs/guides/plugins.md says "
            f"({error_summary(error)})."
        ) from error
    return whole


def _finish(
    graph: GraphBuilder,
    given: Sequence[Value],
    network: onnx.ModelProto,
    after: Postprocessing,
    names: Sequence[str] = (),
) -> onnx.ModelProto:
    network = strip_metadata(network)
    if length_groups.suits(network, given) and len(given) == len(network.graph.input):
        values = length_groups.include_in_groups(graph, network, *given)
    else:
        values = include(graph, network, "network", *given)
    own = len(names) or 1
    after(graph, dict(zip(names, values, strict=False)) if names else values[0])
    for value, port in zip(values[own:], ports(network.graph.output[own:]), strict=True):
        if port.name in graph.named:
            raise MltkError(
                f"The network's output '{port.name}' has the name of a column or an answer. "
                "Rename it."
            )
        graph.output(value, port)
    graph.root.producer_name = graph.native.name = "mltk"
    return lower_versions(graph.model(pruned=True))
