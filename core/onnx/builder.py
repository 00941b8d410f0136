"""Writes small ONNX graphs by hand: the pre- and postprocessing of an exported file."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from mltk.core.onnx.ports import PREFIX, REFUSAL, Port

OPSET = 20  # The newest whose operators all ran on onnxruntime's CUDA provider.
IR_VERSION = 10
_DOMAINS = {"LabelEncoder": ("ai.onnx.ml", 2), "Tokenizer": ("com.microsoft", 1)}
_Value = str | NDArray[Any] | np.generic


class GraphBuilder:
    """Values are names. An array given in the place of one becomes a constant."""

    def __init__(self, part: str) -> None:
        self._prefix = f"{PREFIX}{part}/"
        self._graph = helper.make_graph([], part, [], [])
        self.opsets = {"": OPSET}
        self.suffix = ""  # Of the names of the outputs that are added next.

    def input(self, port: Port) -> str:
        self._graph.input.append(value_info(port))
        return port.name

    def op(self, kind: str, *inputs: _Value, **attributes: Any) -> str:
        return self.ops(kind, 1, *inputs, **attributes)[0]

    def ops(
        self, kind: str, count: int, *inputs: _Value, refusal: str = "", **attributes: Any
    ) -> list[str]:
        """Add a node with `count` outputs. If it fails, onnxruntime's error holds the `refusal`."""
        domain, version = _DOMAINS.get(kind, ("", OPSET))
        self.opsets[domain] = version
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        name = f"{self._prefix}{kind}_{len(self._graph.node)}"
        outputs = [name, *(f"{name}_{number}" for number in range(1, count))]
        title = f"{name} {REFUSAL.format(refusal)}" if refusal else name
        self._graph.node.append(
            helper.make_node(kind, names, outputs, name=title, domain=domain, **attributes)
        )
        return outputs

    def assert_that(self, condition: str, value: str, refusal: str) -> str:
        """Pass the value on if `condition` holds. ONNX has no assertion, but it has bounds."""
        index = self.cast(self.op("Not", condition), "int64")
        return self.op("Gather", self.op("Unsqueeze", value, ints(0)), index, refusal=refusal)

    def join_strings(self, pieces: NDArray[Any], places: str, width: int) -> str:
        """Join the `pieces` at each row of `places` `[batch, width]`. The first must be empty."""
        padded = 2 ** (width - 1).bit_length()
        strings = self.op("Gather", pieces, self.op("Pad", places, ints(0, 0, 0, padded - width)))
        while padded > 1:  # Neighbours are joined in pairs, which halves the width.
            bounds = ints(padded), ints(1), ints(2)
            even, odd = (self.op("Slice", strings, ints(start), *bounds) for start in (0, 1))
            strings, padded = self.op("StringConcat", even, odd), padded // 2
        return self.op("Squeeze", strings, ints(1))

    def cast(self, value: str, dtype: str) -> str:
        return self.op("Cast", value, to=_element_type(dtype))

    def name(self, value: str, name: str) -> None:
        """Let a later graph find this value."""
        self._graph.node.append(helper.make_node("Identity", [value], [name]))

    def output(self, value: str, port: Port) -> None:
        port = replace(port, name=port.name + self.suffix)
        self.name(value, port.name)
        self._graph.output.append(value_info(port))

    def model(self) -> onnx.ModelProto:
        opsets = [helper.make_opsetid(*opset) for opset in self.opsets.items()]
        return helper.make_model(self._graph, opset_imports=opsets, ir_version=IR_VERSION)

    def constant(self, value: NDArray[Any] | np.generic) -> str:
        name = f"{self._prefix}constant_{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name


def ints(*values: int) -> NDArray[np.int64]:
    return np.array(values, np.int64)


def value_info(port: Port) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(port.name, _element_type(port.type), port.shape)


def ports(values: Sequence[onnx.ValueInfoProto]) -> list[Port]:
    """Return the ports of a graph's inputs or outputs."""
    result = []
    for value in values:
        tensor = value.type.tensor_type
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type).name.replace("object", "string")
        shape = [
            dim.dim_value if dim.HasField("dim_value") else dim.dim_param
            for dim in tensor.shape.dim
        ]
        result.append(Port(value.name, dtype, tuple(shape)))
    return result


def _element_type(dtype: str) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype("object" if dtype == "string" else dtype))
