"""Arithmetic on the values of a graph, written as it is in numpy."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import helper

from mltk.core.onnx.builder import GraphBuilder, ints
from mltk.core.onnx.ports import PREFIX, Array, Port


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor in a graph that is being built. Each operation on it adds a node.

    A Python int becomes an int64 constant, and a float a float32 one.
    """

    graph: GraphBuilder
    name: str
    depth: int = 0  # How many loops it is inside.

    def op(self, kind: str, *others: Operand, **attributes: Any) -> Value:
        return op(kind, self, *others, **attributes)

    def __add__(self, other: Operand) -> Value:
        return op("Add", self, other)

    def __sub__(self, other: Operand) -> Value:
        return op("Sub", self, other)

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

    def __getitem__(self, indices: Operand) -> Value:
        return op("Gather", self, indices)

    def equals(self, other: Operand) -> Value:
        return op("Equal", self, other)

    def cast(self, dtype: str) -> Value:
        return Value(self.graph, self.graph.cast(self.name, dtype), self.depth)

    def reshape(self, *shape: int) -> Value:
        return op("Reshape", self, ints(*shape))

    def unsqueeze(self, *axes: int) -> Value:
        return op("Unsqueeze", self, ints(*axes))

    def slice(self, start: int, stop: int = np.iinfo(np.int64).max, axis: int = 0) -> Value:
        return op("Slice", self, ints(start), ints(stop), ints(axis))

    def max(self, *axes: int) -> Value:
        return op("ReduceMax", self, *([ints(*axes)] if axes else []), keepdims=0)

    def sum(self, axis: int) -> Value:
        return op("ReduceSum", self, ints(axis), keepdims=0)

    def size(self, axis: int = 0) -> Value:
        return op("Shape", self)[axis]

    def arange(self) -> Value:
        return op("Range", 0, self, 1)

    def full_like(self, fill: float | np.generic) -> Value:
        return op("Expand", fill, op("Shape", self))

    def lookup(self, table: Mapping[int, int] | Mapping[str, int], default: int) -> Value:
        """Map each element through a table."""
        keys = "keys_strings" if isinstance(next(iter(table)), str) else "keys_int64s"
        entries = {keys: list(table), "values_int64s": list(table.values())}
        return self.op("LabelEncoder", default_int64=default, **entries)

    # The rest are for vectors.

    def compress(self, keep: Value) -> Value:
        return op("Compress", self, keep, axis=0)

    def nonzero(self) -> Value:
        return op("NonZero", self).reshape(-1)

    def count(self) -> Value:
        """Count the true elements up to and including each."""
        return self.cast("int64").op("CumSum", 0)

    def pad(self, before: int, after: int, fill: int | np.generic) -> Value:
        return op("Pad", self, ints(before, after), fill)

    def shift(self, places: int, fill: int | np.generic) -> Value:
        """Move the elements to the right, or to the left if `places` is negative."""
        if places > 0:
            return self.pad(places, 0, fill).slice(0, -places)
        return self.pad(0, -places, fill).slice(-places)


Operand = Value | Array | np.generic | float


def op(kind: str, *operands: Operand, **attributes: Any) -> Value:
    """Add a node to the innermost graph that one of the operands is in."""
    inner = max((x for x in operands if isinstance(x, Value)), key=lambda value: value.depth)
    name = inner.graph.op(kind, *map(_input, operands), **attributes)
    return Value(inner.graph, name, inner.depth)


def where(condition: Value, chosen: Operand, otherwise: Operand) -> Value:
    return op("Where", condition, chosen, otherwise)


def take(table: Array, indices: Value) -> Value:
    return op("Gather", table, indices)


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
    outer = state[0]
    part = f"{outer.op('Identity').name.removeprefix(PREFIX)}/loop"
    builder = GraphBuilder(part)
    iteration = builder.input(Port(f"{PREFIX}{part}/iteration", "int64", ()))
    builder.input(Port(f"{PREFIX}{part}/condition", "bool", ()))
    names = [f"{PREFIX}{part}/state_{number}" for number in range(len(state))]
    results = body(*(Value(builder, name, outer.depth + 1) for name in (iteration, *names)))
    graph = builder.model().graph
    graph.input.extend(map(helper.make_empty_tensor_value_info, names))
    graph.output.extend(helper.make_empty_tensor_value_info(value.name) for value in results)
    start = np.True_ if given is None else given.name
    inputs: tuple[str | np.generic, ...] = ("", start, *(value.name for value in state))
    outputs = outer.graph.ops("Loop", len(state) + stacked, *inputs, body=graph)
    return [Value(outer.graph, name, outer.depth) for name in outputs]


def if_else(condition: Value, change: Callable[..., Value], value: Value, *others: Value) -> Value:
    """Return `change(value, *others)` if the condition holds, and otherwise the value."""
    outer, branches = value.graph, {}
    part = condition.name.removeprefix(PREFIX)
    for name, body in (("then", change), ("else", lambda same, *_: same.op("Identity"))):
        builder = GraphBuilder(f"{part}/{name}")
        result = body(*(Value(builder, each.name, value.depth + 1) for each in (value, *others)))
        model = builder.model()
        model.graph.output.append(helper.make_empty_tensor_value_info(result.name))
        outer.opsets |= {opset.domain: opset.version for opset in model.opset_import}
        branches[f"{name}_branch"] = model.graph
    return Value(outer, outer.op("If", condition.name, **branches), value.depth)


def _input(operand: Operand) -> str | Array | np.generic:
    if isinstance(operand, Value):
        return operand.name
    if isinstance(operand, np.ndarray | np.generic):
        return operand
    return np.int64(operand) if isinstance(operand, int) else np.float32(operand)
