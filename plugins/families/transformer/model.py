"""The network that classifies, regresses or tags."""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn

from mltk.plugins import (
    Dropout,
    ForecastShape,
    Graph,
    Head,
    Pooling,
    SequenceEncoder,
    SequenceShape,
    TextShape,
    to_onnx,
)

from . import Options
from .encoder import Encoder
from .sizes import Sizes


class Transformer(nn.Module):
    def __init__(self, options: Options, shape: SequenceShape, head: Head) -> None:
        super().__init__()
        tagging, lengths = head.level == "position", shape.lengths
        whole = isinstance(shape, TextShape) and not tagging
        width, dropout = (64, 0.3) if whole else (128, 0.15)
        sizes = Sizes.of(options, width=width, layers=2, positions="rotary", dropout=dropout)
        self.embed = SequenceEncoder(shape, sizes.width)
        reach = lengths.limit if tagging else lengths.window
        self.encoder = Encoder(sizes, lengths.span, options.causal, reach)
        self.pooling = None if tagging else Pooling(options.pooling, sizes.width)
        # The last state knows only its own window.
        self.window = lengths.window and options.pooling == "last" and self.encoder.window
        self.output = nn.Sequential(Dropout(sizes.dropout), nn.Linear(sizes.width, head.outputs))

    def forward(self, steps: Tensor, lengths: Tensor) -> Tensor:
        return self.from_vectors(self.embed(steps), lengths)

    def from_vectors(self, encoded: Tensor, lengths: Tensor) -> Tensor:  # -> [B, (L,) outputs]
        states = self.encoder(encoded, lengths)
        if self.window:
            places = 1 + torch.arange(states.shape[1], device=states.device)
            full = (places % self.window == 0) & (places < lengths[:, None])
            ends = (full | (places == lengths[:, None]))[..., None]
            states = torch.where(ends, states, 0.0).sum(1) / ends.float().sum(1)
        elif self.pooling:
            states = self.pooling(states, lengths)
        outputs: Tensor = self.output(states)
        return outputs


def export(model: Transformer, example: dict[str, Tensor]) -> Graph:
    graph = to_onnx(model, model.encoder.tracing_example(example), free={"steps": (0, 1)})
    return replace(graph, ties=lambda *inputs: model.encoder.ties(model, *inputs))


class PatchEncoder(nn.Module):
    """Gives the states of all patches side by side, `width` numbers in all."""

    def __init__(self, options: Options, shape: ForecastShape) -> None:
        super().__init__()
        sizes = Sizes.of(options, width=32, layers=2, positions="learnt", dropout=0.1)
        self.width = shape.patches * sizes.width
        self.embed = nn.Linear(shape.features, sizes.width)
        self.encoder = Encoder(sizes, shape.patches)
        self.dropout = Dropout(sizes.dropout)

    def forward(self, patches: Tensor) -> Tensor:  # [B, N, D] -> [B, width]
        lengths = torch.full(patches.shape[:1], patches.shape[1], device=patches.device)
        states: Tensor = self.dropout(self.encoder(self.embed(patches), lengths))
        return states.flatten(1) / math.sqrt(patches.shape[1])
