"""The shared converter: a torch module to an ONNX graph whose batch size is free."""

import contextlib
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


def to_onnx(
    model: nn.Module,
    example: Mapping[str, Tensor],
    *,
    outputs: Sequence[str] = ("outputs",),
    name: str = "model",
    metadata: Mapping[str, Any] | None = None,
) -> Graph:
    """Convert `model(*example.values())`, with the first size of every input left free.

    Args:
        model: Returns one tensor, or a tuple with one for each name in `outputs`.
        example: Inputs by name, for two examples or more.
        outputs: Names for what the model returns. The first is what the head reads; the others
            become outputs of the exported file.
        name: "model", or the stem of a further file.
        metadata: JSON values to store in the file.
    """
    free = [{0: torch.export.Dim.AUTO} for _ in example]
    try:
        with _quiet():
            program = torch.onnx.export(
                model,
                tuple(example.values()),
                input_names=list(example),
                output_names=list(outputs),
                dynamic_shapes=free,
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except Exception as error:
        raise MltkError(_advice(error)) from error
    assert program is not None
    return Graph(program.model_proto, model, example, name, metadata or {})


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns, logs and prints graphs; whatever matters arrives as an exception."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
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
