"""The four cells. Each reads one way, and gives its weights as ONNX's operator takes them."""

from typing import ClassVar

import torch
from torch import Tensor, nn


class Cell(nn.Module):
    layer: ClassVar[type[nn.RNN | nn.GRU | nn.LSTM]]
    operator: ClassVar[str]
    gates: ClassVar[tuple[int, ...]]  # For each of ONNX's gates, its place among torch's.
    attributes: ClassVar[dict[str, int]] = {}

    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.steps = self.layer(features, width)

    def forward(self, x: Tensor) -> Tensor:  # [L, B, features] -> [L, B, width]
        states: Tensor = self.steps(x)[0]
        return states

    def weights(self) -> dict[str, Tensor]:
        """Return the ONNX operator's inputs W, R and B, for one direction."""
        w, r, *biases = (
            torch.cat([weight.chunk(len(self.gates))[gate] for gate in self.gates])
            for weight in self.steps.parameters()
        )
        return {"W": w, "R": r, "B": torch.cat(biases)}


class Elman(Cell):
    """h' = tanh(W x + R h + b)   (Elman, 1990)"""

    layer, operator, gates = nn.RNN, "RNN", (0,)


class GRU(Cell):
    """Gated recurrent unit (Cho et al., 2014), with the reset after the product.

    r, z = sigmoid(W x + R h + b)
    n = tanh(W x + b + r (R h + b'))
    h' = (1 - z) n + z h
    """

    layer, operator, gates = nn.GRU, "GRU", (1, 0, 2)
    attributes: ClassVar[dict[str, int]] = {"linear_before_reset": 1}


class LSTM(Cell):
    """Long short-term memory (Hochreiter and Schmidhuber, 1997; Gers et al., 2000).

    i, f, o = sigmoid(W x + R h + b)
    c' = f c + i tanh(W x + R h + b)
    h' = o tanh(c')
    """

    layer, operator, gates = nn.LSTM, "LSTM", (0, 3, 1, 2)


class Peephole(LSTM):
    """An LSTM whose gates also see the memory, each unit its own (Gers and Schmidhuber, 2000).

    i, f = sigmoid(W x + R h + p c + b)
    o = sigmoid(W x + R h + p c' + b)
    """

    def __init__(self, features: int, width: int) -> None:
        super().__init__(features, width)
        self.peepholes = nn.Parameter(torch.zeros(3 * width))  # Input, output, forget.

    def forward(self, x: Tensor) -> Tensor:
        w, r, *biases = self.steps.parameters()
        to_input, to_output, to_forget = self.peepholes.chunk(3)
        h = c = x.new_zeros(x.shape[1], r.shape[1])
        states = []
        for drive in nn.functional.linear(x, w, biases[0] + biases[1]):
            i, f, g, o = torch.addmm(drive, h, r.T).chunk(4, 1)
            c = f.addcmul(to_forget, c).sigmoid() * c + i.addcmul(to_input, c).sigmoid() * g.tanh()
            h = o.addcmul(to_output, c).sigmoid() * c.tanh()
            states.append(h)
        return torch.stack(states)

    def weights(self) -> dict[str, Tensor]:
        return super().weights() | {"P": self.peepholes}


CELLS = {"elman": Elman, "gru": GRU, "lstm": LSTM, "peephole": Peephole}
