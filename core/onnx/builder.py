"""The graph builder: ONNX nodes, written as arithmetic is in numpy.

graph = GraphBuilder("front")
x = graph.input(Port("x", "float32", ("batch", 3)))
graph.output(((x - mean) / spread).op("Tanh"), Port("y", "float32", ("batch", 3)))
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from mltk.core.onnx.ir import ir, ir_passes
from mltk.core.onnx.ports import PREFIX, REFUSAL, Array, Port

OPSET = 20  # The newest whose operators all ran on onnxruntime's CUDA provider.
_IR_VERSION = 10
_DOMAINS = {
    "LabelEncoder": ("ai.onnx.ml", 2),
    "Tokenizer": ("com.microsoft", 1),
    "TreeEnsemble": ("ai.onnx.ml", 5),
}


class GraphBuilder:
    """Builds a new model, or adds to the `model` given. `part` is in the name of all that it adds.

    Attributes:
        named: The inputs, and the values that were given a name or were included, by name.
        suffix: Of the names of the outputs that are added next.
        cursor: The node before which new ones go, if not at the end.
    """

    def __init__(self, part: str, model: ir.Model | None = None) -> None:
        empty = ir.Graph([], [], nodes=[], name=part, opset_imports={"": OPSET})
        self.root = ir.Model(empty, ir_version=_IR_VERSION) if model is None else model
        self.native = self.root.graph  # Or a body within it.
        self.depth = 0  # How many loops and branches it is inside.
        self.named: dict[str, Value] = {}
        self.suffix = ""
        self.cursor: ir.Node | None = None
        self._part, self._numbers = part, itertools.count()

    def input(self, port: Port) -> Value:
        """Add an input of the graph."""
        self.native.inputs.append(native := typed(ir.Value(name=port.name), port))
        self.named[port.name] = Value(self, native)
        return self.named[port.name]

    def constant(self, values: Array | np.generic) -> Value:
        name = self._new_name("constant")
        tensor = ir.serde.deserialize_tensor(numpy_helper.from_array(np.asarray(values), name))
        self.native.register_initializer(native := ir.Value(name=name, const_value=tensor))
        return Value(self, native)

    def op(self, kind: str, *inputs: Operand, **attributes: Any) -> Value:
        """Add any ONNX operator. A numpy value is a constant, and "" leaves an input out."""
        return self.ops(kind, 1, *inputs, **attributes)[0]

    def ops(
        self, kind: str, count: int, *inputs: Operand, refusal: str = "", **attributes: Any
    ) -> list[Value]:
        """Add a node with `count` outputs. If it fails, onnxruntime's error holds the `refusal`."""
        domain = ""
        if kind in _DOMAINS:
            domain, version = _DOMAINS[kind]
            self.root.opset_imports[domain] = max(version, self.root.opset_imports.get(domain, 0))
        name = self._new_name(kind)
        node = ir.node(
            kind,
            list(map(self._native, inputs)),
            {key: _plain(value) for key, value in attributes.items()},
            domain=domain,
            outputs=[ir.Value(name=f"{name}_{n}" if n else name) for n in range(count)],
            name=f"{name} {REFUSAL.format(refusal)}" if refusal else name,
        )
        if self.cursor is None:
            self.native.append(node)
        else:
            self.cursor.prepend(node)
        return [Value(self, output) for output in node.outputs]

    def body(self, function: Callable[..., Sequence[Value]], *inputs: Port | None) -> ir.Graph:
        """Return `function(graph, *inputs)` as a loop's or a branch's body. None is of any type."""
        inner = GraphBuilder(self._new_name("body").removeprefix(PREFIX), self.root)
        inner.native, inner.depth = ir.Graph([], [], nodes=[], name="body"), self.depth + 1
        for port in inputs:
            native = ir.Value(name=inner._new_name("input"))
            inner.native.inputs.append(typed(native, port) if port else native)
        results = function(inner, *(Value(inner, native) for native in inner.native.inputs))
        inner.native.outputs.extend(value.native for value in results)
        return inner.native

    def name(self, value: Value, name: str) -> Value:
        """Let a graph that is joined to this one find the value in `named`."""
        self.named[name] = self.op("Identity", value)
        self.named[name].native.name = name
        return self.named[name]

    def output(self, value: Value, port: Port) -> None:
        """Make a value an output of the graph."""
        self.native.outputs.append(typed(self.name(value, port.name + self.suffix).native, port))

    def model(self, *, pruned: bool = False) -> onnx.ModelProto:
        """Return the model; if `pruned`, without what no output needs, which would still be run."""
        if pruned:
            ir_passes.RemoveUnusedNodesPass()(self.root)
        return ir.to_proto(self.root)

    def _new_name(self, kind: str) -> str:
        return f"{PREFIX}{self._part}/{kind}_{next(self._numbers)}"

    def _native(self, operand: Operand) -> ir.Value | None:
        if isinstance(operand, Value):
            return operand.native
        if isinstance(operand, np.ndarray | np.generic):
            return self.constant(operand).native
        if isinstance(operand, str):
            return self.named[operand].native if operand else None
        number = np.int64(operand) if isinstance(operand, int) else np.float32(operand)
        return self.constant(number).native


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor in a graph that is being built. Each operation on it adds a node.

    It has `+ - * / % @ & ~ < > >=` and `x[indices]`. Its methods do as numpy's of their names do.
    """

    graph: GraphBuilder
    native: ir.Value

    __array_ufunc__ = None  # So that numpy leaves `array - value` to this class.

    def op(self, kind: str, *others: Operand, **attributes: Any) -> Value:
        """Add an ONNX operator whose first input this is."""
        return op(kind, self, *others, **attributes)

    def __add__(self, other: Operand) -> Value:
        return op("Add", self, other)

    def __sub__(self, other: Operand) -> Value:
        return op("Sub", self, other)

    def __rsub__(self, other: Operand) -> Value:
        return op("Sub", other, self)

    def __mul__(self, other: Operand) -> Value:
        return op("Mul", self, other)

    def __truediv__(self, other: Operand) -> Value:
        """Divide. A quotient of integers is rounded towards zero."""
        return op("Div", self, other)

    def __mod__(self, other: Operand) -> Value:
        return op("Mod", self, other)

    def __matmul__(self, other: Operand) -> Value:
        return op("MatMul", self, other)

    def __and__(self, other: Operand) -> Value:
        return op("And", self, other)

    def __or__(self, other: Operand) -> Value:
        return op("Or", self, other)

    def __invert__(self) -> Value:
        return op("Not", self)

    def __lt__(self, other: Operand) -> Value:
        return op("Less", self, other)

    def __gt__(self, other: Operand) -> Value:
        return op("Greater", self, other)

    def __ge__(self, other: Operand) -> Value:
        return op("GreaterOrEqual", self, other)

    def __getitem__(self, indices: Operand) -> Value:
        return op("Gather", self, indices)

    def equals(self, other: Operand) -> Value:
        return op("Equal", self, other)

    def cast(self, dtype: str) -> Value:
        return self.op("Cast", to=_element_type(dtype))

    def reshape(self, *shape: int) -> Value:
        return op("Reshape", self, ints(*shape))

    def squeeze(self, *axes: int) -> Value:
        return op("Squeeze", self, ints(*axes))

    def unsqueeze(self, *axes: int) -> Value:
        return op("Unsqueeze", self, ints(*axes))

    def slice(self, start: int, stop: int = np.iinfo(np.int64).max, axis: int = 0) -> Value:
        return op("Slice", self, ints(start), ints(stop), ints(axis))

    def max(self, *axes: int) -> Value:
        return op("ReduceMax", self, *([ints(*axes)] if axes else []), keepdims=0)

    def sum(self, axis: int) -> Value:
        return op("ReduceSum", self, ints(axis), keepdims=0)

    def cumsum(self, axis: int = 0) -> Value:
        """Add up integers, or count true elements, up to and including each."""
        return self.cast("int64").op("CumSum", axis)

    def size(self, axis: int = 0) -> Value:
        return op("Shape", self)[axis]

    def arange(self) -> Value:
        return op("Range", 0, self, 1)

    def full_like(self, fill: float | np.generic) -> Value:
        return op("Expand", fill, op("Shape", self))

    def lookup(self, table: Mapping[int, int] | Mapping[str, int], default: int) -> Value:
        """Map each element through a table."""
        keys: list[Any] = list(table)
        if isinstance(keys[0], str):
            attribute = ir.AttrStrings("keys_strings", keys)
        else:
            attribute = ir.AttrInt64s("keys_int64s", keys)
        values = ir.AttrInt64s("values_int64s", list(table.values()))
        entries = {each.name: each for each in (attribute, values)}
        return self.op("LabelEncoder", default_int64=default, **entries)

    def provided(self, condition: Value, refusal: str) -> Value:
        """Pass numbers on if `condition` holds. ONNX has no assertion, but it has bounds.

        Strings would be lost: of each slice of them, onnxruntime's Gather copies only the first.
        """
        return self.unsqueeze(0).op("Gather", (~condition).cast("int64"), refusal=refusal)

    def join_strings(self, pieces: Array, width: int) -> Value:
        """Join the `pieces` that each row `[batch, width]` picks. The first must be empty."""
        padded = 2 ** (width - 1).bit_length()
        strings = take(pieces, self.op("Pad", ints(0, 0, 0, padded - width)))
        while padded > 1:  # Neighbours are joined in pairs, which halves the width.
            even, odd = (strings.op("Slice", *map(ints, (start, padded, 1, 2))) for start in (0, 1))
            strings, padded = even.op("StringConcat", odd), padded // 2
        return strings.squeeze(1)

    # The rest are for vectors.

    def compress(self, keep: Value) -> Value:
        return op("Compress", self, keep, axis=0)

    def nonzero(self) -> Value:
        return op("NonZero", self).reshape(-1)

    def pad(self, before: int, after: int, fill: int | np.generic) -> Value:
        return op("Pad", self, ints(before, after), fill)

    def shift(self, places: int, fill: int | np.generic) -> Value:
        """Move the elements to the right, or to the left if `places` is negative."""
        if places > 0:
            return self.pad(places, 0, fill).slice(0, -places)
        return self.pad(0, -places, fill).slice(-places)


# An array is a constant, and so is a Python int, in int64, or a float, in float32. A string is the
# name of a value in `GraphBuilder.named`, and "" an optional input that is left out.
Operand = Value | Array | np.generic | float | str


def op(kind: str, *operands: Operand, **attributes: Any) -> Value:
    """Add a node to the innermost graph that one of the operands is in."""
    graphs = (operand.graph for operand in operands if isinstance(operand, Value))
    return max(graphs, key=lambda graph: graph.depth).op(kind, *operands, **attributes)


def where(condition: Value, chosen: Operand, otherwise: Operand) -> Value:
    return op("Where", condition, chosen, otherwise)


def take(table: Array, indices: Value) -> Value:
    return op("Gather", table, indices)


def last_at_most(table: Value, size: int, values: Value) -> Value:
    """Return the place of the last of a rising table's `size` entries that is at most each value.

    The first entry must be below them all. ONNX has no searchsorted, so this is a binary search.
    """
    places = values * 0
    for power in reversed(range((size - 1).bit_length())):
        further = (places + 2**power).op("Min", size - 1)
        places = where(table[further] > values, places, further)
    return places


def ints(*values: int) -> Array:
    return np.array(values, np.int64)


def do_while(
    body: Callable[..., Sequence[Value]],
    *state: Value,
    stacked: int = 0,
    given: Value | None = None,
) -> list[Value]:
    """Repeat `body(iteration, *state)`, and return the last state. Unless `given` holds, skip it.

    The body returns whether to go on, the next state, and then `stacked` more values. Those of all
    iterations are stacked, and follow the state in the result.
    """
    graph, counters = state[0].graph, (Port("", "int64", ()), Port("", "bool", ()))
    step = graph.body(lambda _, n, _go, *own: body(n, *own), *counters, *[None] * len(state))
    return graph.ops("Loop", len(state) + stacked, "", given or np.True_, *state, body=step)


def if_else(condition: Value, change: Callable[..., Value], value: Value, *others: Value) -> Value:
    """Return `change(value, *others)` if the condition holds, and otherwise the value."""

    def changed(inner: GraphBuilder) -> list[Value]:
        return [change(*(replace(each, graph=inner) for each in (value, *others)))]

    graph = value.graph
    same = graph.body(lambda inner: [inner.op("Identity", value)])
    return graph.op("If", condition, then_branch=graph.body(changed), else_branch=same)


def typed(value: ir.Value, port: Port) -> ir.Value:
    """Give a value the type and the shape of a port."""
    value.type, value.shape = ir.TensorType(_element_type(port.type)), ir.Shape(port.shape)
    return value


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


def _element_type(dtype: str) -> ir.DataType:
    return ir.DataType.STRING if dtype == "string" else ir.DataType.from_numpy(np.dtype(dtype))


def _plain(attribute: Any) -> Any:
    return attribute.tolist() if isinstance(attribute, np.ndarray | np.generic) else attribute
