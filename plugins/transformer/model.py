"""The network that classifies, regresses or tags."""

from torch import Tensor, nn

from mltk.plugins import Dropout, Head, Pooling, SequenceEncoder, SequenceShape, TextShape

from . import Options
from .encoder import Encoder


class Transformer(nn.Module):
    def __init__(self, options: Options, shape: SequenceShape, head: Head) -> None:
        super().__init__()
        tagging, lengths = head.task == "tag", shape.lengths
        usual = 0.3 if isinstance(shape, TextShape) and not tagging else 0.15
        dropout = usual if options.dropout is None else options.dropout
        self.embed = SequenceEncoder(shape, options.width)
        reach = lengths.limit if tagging else None  # Other sequences have been cut already.
        self.encoder = Encoder(options, lengths.longest, dropout, options.causal, reach)
        self.pooling = None if tagging else Pooling(options.pooling, options.width)
        self.output = nn.Sequential(Dropout(dropout), nn.Linear(options.width, head.outputs))

    def forward(
        self, steps: Tensor, lengths: Tensor
    ) -> Tensor:  # -> [B, outputs] or [B, L, outputs]
        states = self.encoder(self.embed(steps), lengths)
        outputs: Tensor = self.output(self.pooling(states, lengths) if self.pooling else states)
        return outputs
