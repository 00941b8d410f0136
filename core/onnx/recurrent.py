"""Rewrites recurrent operators so that they take no `sequence_lens`.

cuDNN reads that input on the host, which a CUDA graph cannot replay, and with it OpenVINO gives
other states for the shorter sequences of a batch.
"""

from typing import Any

import onnx

from mltk.core.onnx.builder import Value, op
from mltk.core.onnx.ir import ir
from mltk.core.onnx.passes import rewrite

RECURRENT = ("RNN", "GRU", "LSTM")
_LENGTHS = 4  # Its place among the operators' inputs.


def without_sequence_lens(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return a model that gives the same outputs without that input."""
    return rewrite(model, "recurrent", _masked_states)


def _can_rewrite(node: ir.Node) -> bool:
    """The final states need the lengths, and a list of activations has some for each direction."""
    return (
        node.op_type in RECURRENT
        and any(value is not None for value in node.inputs[_LENGTHS : _LENGTHS + 1])
        and not any(value.name for value in node.outputs[1:])
        and not ("activations" in node.attributes or node.attributes.get_int("layout"))
    )


def _masked_states(node: ir.Node, *inputs: Any) -> list[Value] | None:  # -> [L, directions, B, H]
    """Padding comes last, so it cannot reach a real position in a pass that runs forwards.

    A backward pass is therefore a forward one over sequences that are each reversed within their
    own length. The states at padded positions are zeroed, as the operator leaves them.
    """
    if not _can_rewrite(node):
        return None
    direction = node.attributes.get_string("direction", "forward")
    attributes = {name: value for name, value in node.attributes.items() if name != "direction"}
    passes = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    steps, lengths, states = inputs[0], inputs[_LENGTHS].cast("int64"), []
    for index, backwards in enumerate(passes):
        own = [  # The weights and the first states have a row for each direction.
            value.slice(index, index + 1) if value and place != _LENGTHS else ""
            for place, value in enumerate(inputs[1:], 1)
        ]
        ordered = steps.op("ReverseSequence", lengths) if backwards else steps
        output = ordered.op(node.op_type, *own, **attributes).squeeze(1)
        states.append((output.op("ReverseSequence", lengths) if backwards else output).unsqueeze(1))
    real = steps.size().arange().unsqueeze(1, 2, 3) < lengths.unsqueeze(1)
    return [op("Concat", *states, axis=1) * real.cast("float32")]
