"""The network of the `rnn` family."""

import torch
from torch import Tensor, nn

from mltk.plugins import (
    Dropout,
    Head,
    Pooling,
    SequenceEncoder,
    SequenceShape,
)

from . import Options
from .cells import CELLS


class Recurrent(nn.Module):
    """One layer, forwards or both ways. The states at padded positions mean nothing."""

    def __init__(self, cell: str, features: int, width: int, directions: int) -> None:
        super().__init__()
        self.width = width
        self.cells = nn.ModuleList(CELLS[cell](features, width) for _ in range(directions))

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:  # [L, B, D] -> [L, B, directions W]
        if torch.onnx.is_in_onnx_export():
            return self._as_operator(x, lengths)
        states = [self.cells[0](x)]
        if len(self.cells) == 2:
            # Each sequence is turned round within its own length, so padding still comes last.
            # Packing would do the same, but loses the CPU's fused kernel.
            steps, batch = x.shape[:2]
            mirror = (lengths - 1 - torch.arange(steps, device=x.device)[:, None]) % steps
            rows = (mirror * batch + torch.arange(batch, device=x.device)).flatten()

            def turned(values: Tensor) -> Tensor:
                return values.flatten(0, 1).index_select(0, rows).view(steps, batch, -1)

            states.append(turned(self.cells[1](turned(x))))
        return torch.cat(states, 2)

    def _as_operator(self, x: Tensor, lengths: Tensor) -> Tensor:
        """torch's own export unrolls an RNN, or freezes its length, and knows no lengths."""
        cells = list(self.cells.children())
        each = [cell.weights() for cell in cells]  # type: ignore[operator]
        w, r, b, *peepholes = (torch.stack([one[name] for one in each]) for name in each[0])
        first = CELLS[type(cells[0]).__name__.lower()]
        [states] = torch.onnx.ops.symbolic_multi_out(
            first.operator,
            [x, w, r, b, lengths.int(), *([None, None, *peepholes] if peepholes else [])],
            {
                "hidden_size": self.width,
                "direction": "bidirectional" if len(cells) == 2 else "forward",
                **first.attributes,
            },
            dtypes=[x.dtype],
            shapes=[[x.shape[0], len(cells), x.shape[1], self.width]],
        )
        return states.transpose(1, 2).flatten(2)


class RNN(nn.Module):
    def __init__(self, options: Options, shape: SequenceShape, head: Head) -> None:
        super().__init__()
        directions = 1 if options.causal else 2
        self.width = options.width
        features = directions * options.width
        self.encoder = SequenceEncoder(shape, options.embedding)
        self.layers = nn.ModuleList(
            Recurrent(
                options.cell, features if depth else options.embedding, self.width, directions
            )
            for depth in range(options.layers)
        )
        self.dropout = Dropout(options.dropout)
        self.pooling = None if head.task == "tag" else Pooling(options.pooling, features)
        self.output = nn.Linear(features, head.outputs)

    def forward(self, steps: Tensor, lengths: Tensor) -> Tensor:
        return self.read(self.encoder(steps), lengths)

    def read(self, encoded: Tensor, lengths: Tensor) -> Tensor:  # -> [B, (L,) outputs]
        states = encoded.transpose(0, 1)
        for layer in self.layers:
            states = layer(self.dropout(states), lengths)
        states = states.transpose(0, 1)
        if self.pooling and self.pooling.how == "last":  # The state in which each direction ends.
            forwards, backwards = states[..., : self.width], states[..., self.width :]
            states = torch.cat([self.pooling(forwards, lengths), backwards[:, 0]], 1)
        elif self.pooling:
            states = self.pooling(states, lengths)
        outputs: Tensor = self.output(self.dropout(states))
        return outputs
