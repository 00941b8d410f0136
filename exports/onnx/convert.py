"""The shared converter: a torch module to an ONNX graph whose sizes are free."""

import contextlib
import functools
import inspect
import io
import logging
import pkgutil
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from mltk.core.collector import fewer_collections
from mltk.core.contract.family import Family
from mltk.core.contract.types import Graph
from mltk.core.errors import MltkError, error_summary
from mltk.core.onnx.builder import OPSET
from mltk.core.onnx.passes import clear_notes
from mltk.core.training.setup import MAX_BYTES
from mltk.exports.onnx.operators import UnsupportedError
from mltk.exports.onnx.optimize import fuse_linear
from mltk.exports.onnx.tracing import trace

_REGISTRY = "torch.onnx._internal.exporter._registration:ONNXRegistry"


class Inputs(dict[str, Tensor]):
    """A kind's example, which knows the axes of each tensor that vary from call to call."""

    free: Mapping[str, Sequence[int]]
    outputs: Sequence[str] = ()  # If the head takes several, a name for each.


def export_network(
    family: Family, model: nn.Module, example: Inputs, export_options: Any = None, **arguments: Any
) -> dict[str, Graph]:
    """Return the graphs of a family's export hook by name. `arguments` are the hook's others."""
    if "export" in family.own_hooks:
        arguments["export_options"] = export_options or family.description.export_options()
        result = family.call("export", model=model, example=example, **arguments)
    else:
        result = to_onnx(model, example)
    graphs = result if isinstance(result, list | tuple) else [result]
    names = [graph.name if isinstance(graph, Graph) else "" for graph in graphs]
    plain = all(re.fullmatch(r"[\w-]+", name) for name in names)
    if not plain or "model" not in names or len(set(names)) < len(names):
        raise MltkError(
            f"{family.entry}: mltk_export must return to_onnx(model, example), or a "
            "list of graphs with different plain names, one of them 'model'."
        )
    for graph in graphs:
        sizes = (len(tensor.raw_data) for tensor in graph.proto.graph.initializer)
        if (size := sum(sizes)) > MAX_BYTES:
            raise MltkError(f"The graph takes {size / 2**30:.1f} GB; ONNX holds under 2 GB.")
    return dict(zip(names, graphs, strict=True))


def to_onnx(
    model: nn.Module,
    example: Mapping[str, Tensor],
    *,
    outputs: Sequence[str] = (),
    name: str = "model",
    metadata: Mapping[str, Any] | None = None,
    free: Mapping[str, Sequence[int]] | None = None,
) -> Graph:
    """Convert `model(*example.values())`, with the batch size and any length left free.

    Args:
        model: Returns one tensor, or a tuple with one for each name in `outputs`.
        example: Inputs by name, for two examples or more.
        outputs: Names for what the model returns. The first is what the head reads, or the first
            few if it has `output_names`; the others become outputs of the exported file.
        name: "model", or the stem of a further file.
        metadata: JSON values to store in the file.
        free: For each input, the axes whose size varies. By default the kind's, if `example` is
            the dictionary that the hook was given, and otherwise the first.
    """
    if isinstance(example, Inputs):
        free, outputs = free or example.free, outputs or example.outputs
    free, outputs = free or {}, outputs or ["outputs"]
    axes = [list(free.get(name, [0])) for name in example]
    try:
        proto = _convert(model, example, outputs, axes)
    except Exception as error:  # The network's own code runs here, and may raise anything.
        raise MltkError(_advice(error)) from error
    return Graph(fuse_linear(proto), model, example, name, metadata or {})


def _convert(
    model: nn.Module, example: Mapping[str, Tensor], outputs: Sequence[str], axes: list[list[int]]
) -> onnx.ModelProto:
    if all(own == [0] for own in axes):
        with contextlib.suppress(UnsupportedError):
            return trace(model, example, outputs)
    sizes = [dict.fromkeys(own, torch.export.Dim.AUTO) for own in axes]
    with quiet(), fewer_collections(), _one_registry(), _without_gradients():
        program = torch.onnx.export(
            model,
            tuple(example.values()),
            input_names=list(example),
            output_names=list(outputs),
            dynamic_shapes=[tuple(sizes)] if _takes_any(model) else sizes,
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    clear_notes(proto := program.model_proto)
    return proto


@contextlib.contextmanager
def _without_gradients() -> Iterator[None]:
    """With gradients on, torch 2.11 cannot convert a parameter times a whole number.

    With them off, its Transformer layers would take a fused path that has no form in ONNX.
    """
    fused = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with torch.no_grad():
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fused)


@contextlib.contextmanager
def _one_registry() -> Iterator[None]:
    """Let conversions share torch's table of operators, which it takes a second to build anew.

    `torch.onnx.export` takes no table, so its constructor is cached for as long as the call lasts.
    """
    with contextlib.ExitStack() as undo:
        # It is private, so a later torch may move it.
        with contextlib.suppress(ImportError, AttributeError, KeyError):
            registry = pkgutil.resolve_name(_REGISTRY)
            undo.callback(setattr, registry, "from_torchlib", vars(registry)["from_torchlib"])
            registry.from_torchlib = _cached(registry.from_torchlib)
        yield


@functools.cache
def _cached(function: Callable[..., object]) -> object:
    return staticmethod(functools.cache(function))


def _takes_any(model: nn.Module) -> bool:
    """Say whether `forward` takes `*inputs`, which the converter counts as one argument."""
    parameters = list(inspect.signature(model.forward).parameters.values())
    return parameters[0].kind is inspect.Parameter.VAR_POSITIONAL


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Silence the exporter's warnings, logs and graphs; what matters arrives as an exception."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    logging.root.addHandler(idle := logging.NullHandler())  # Or logging.info() would install one.
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.root.removeHandler(idle)
        logging.disable(before)


def _advice(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    if "data-dependent" in str(error):
        return (
            "The network cannot be converted: a Python `if` or loop depends on a tensor's values, "
            "and a graph holds only one way through. Use torch.where or torch.cond instead."
        )
    return (
        f"The network cannot be converted to ONNX ({error_summary(error)}). "
        "Write that step of `forward` with other torch operators."
    )
