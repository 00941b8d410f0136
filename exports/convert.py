"""The shared converter: a torch module to an ONNX graph whose sizes are free."""

import contextlib
import inspect
import io
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from mltk.core.contract import Graph
from mltk.core.errors import MltkError, gist
from mltk.core.graphs import OPSET
from mltk.exports.fusing import flattened


class Inputs(dict[str, Tensor]):
    """A kind's example, which knows the axes of each tensor that vary from call to call."""

    free: Mapping[str, Sequence[int]]


def to_onnx(
    model: nn.Module,
    example: Mapping[str, Tensor],
    *,
    outputs: Sequence[str] = ("outputs",),
    name: str = "model",
    metadata: Mapping[str, Any] | None = None,
    free: Mapping[str, Sequence[int]] | None = None,
) -> Graph:
    """Convert `model(*example.values())`, with the batch size and any length left free.

    Args:
        model: Returns one tensor, or a tuple with one for each name in `outputs`.
        example: Inputs by name, for two examples or more.
        outputs: Names for what the model returns. The first is what the head reads; the others
            become outputs of the exported file.
        name: "model", or the stem of a further file.
        metadata: JSON values to store in the file.
        free: For each input, the axes whose size varies. By default the kind's, if `example` is
            the dictionary that the hook was given, and otherwise the first.
    """
    free = free or (example.free if isinstance(example, Inputs) else {})
    sizes = [dict.fromkeys(free.get(name, [0]), torch.export.Dim.AUTO) for name in example]
    try:
        with quiet():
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
    except Exception as error:
        raise MltkError(_advice(error)) from error
    assert program is not None
    return Graph(flattened(program.model_proto), model, example, name, metadata or {})


def _takes_any(model: nn.Module) -> bool:
    """Whether `forward` is written with `*inputs`, which the converter counts as one argument."""
    parameters = list(inspect.signature(model.forward).parameters.values())
    return parameters[0].kind is inspect.Parameter.VAR_POSITIONAL


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """The exporter warns, logs and prints graphs; whatever matters arrives as an exception."""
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
        f"The network cannot be converted to ONNX ({gist(error)}). "
        "Write that step of `forward` with other torch operators."
    )
