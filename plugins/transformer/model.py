"""The network that classifies, regresses or tags."""

from dataclasses import replace

from torch import Tensor, nn

from mltk.plugins import (
    Dropout,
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


class Transformer(nn.Module):
    def __init__(self, options: Options, shape: SequenceShape, head: Head) -> None:
        super().__init__()
        tagging, lengths = head.task == "tag", shape.lengths
        dropout = 0.3 if isinstance(shape, TextShape) and not tagging else 0.15
        options = options.settled(layers=2, positions="rotary", dropout=dropout)
        self.embed = SequenceEncoder(shape, options.width)
        reach = lengths.limit if tagging else None  # Other sequences have been cut already.
        self.encoder = Encoder(options, lengths.longest, options.causal, reach)
        self.pooling = None if tagging else Pooling(options.pooling, options.width)
        self.output = nn.Sequential(
            Dropout(options.dropout or 0.0), nn.Linear(options.width, head.outputs)
        )

    def forward(
        self, steps: Tensor, lengths: Tensor
    ) -> Tensor:  # -> [B, outputs] or [B, L, outputs]
        states = self.encoder(self.embed(steps), lengths)
        outputs: Tensor = self.output(self.pooling(states, lengths) if self.pooling else states)
        return outputs


def exported(model: Transformer, example: dict[str, Tensor]) -> Graph:
    graph = to_onnx(model, model.encoder.lengthened(example), free={"steps": (0, 1)})
    return replace(graph, ties=lambda *inputs: model.encoder.ties(model, *inputs))
