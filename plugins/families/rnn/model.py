"""The network of the `rnn` family."""

import torch
from torch import Tensor, nn

from mltk.plugins import (
    AudioShape,
    Dropout,
    FeatureInfo,
    ForecastShape,
    Head,
    Pooling,
    SequenceEncoder,
    SequenceShape,
    real_positions,
)

from . import Options
from .cells import CELLS

_STEM = ((16, 2), (32, 2), (48, 1), (64, 1))  # Each convolution's channels, and its stride in time.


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
            # Each sequence is reversed within its own length, so padding still comes last.
            # Packing would do the same, but loses the CPU's fused kernel.
            steps, batch = x.shape[:2]
            reversed_steps = (lengths - 1 - torch.arange(steps, device=x.device)[:, None]) % steps
            rows = (reversed_steps * batch + torch.arange(batch, device=x.device)).flatten()

            def reverse(values: Tensor) -> Tensor:
                return values.flatten(0, 1).index_select(0, rows).view(steps, batch, -1)

            states.append(reverse(self.cells[1](reverse(x))))
        return torch.cat(states, 2)

    def _as_operator(self, x: Tensor, lengths: Tensor) -> Tensor:
        """Emit ONNX's own operator, since torch's export unrolls an RNN and ignores lengths."""
        cells = list(self.cells.children())
        weights = [cell.weights() for cell in cells]  # type: ignore[operator]
        w, r, b, *peepholes = (torch.stack([one[name] for one in weights]) for name in weights[0])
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


class LastState(nn.Module):
    """A forecaster's backbone: the state after reading the patches from oldest to latest."""

    def __init__(self, options: Options, shape: ForecastShape) -> None:
        super().__init__()
        self.embed = nn.Linear(shape.features, options.embedding)
        inputs = [options.embedding, *[options.width] * (options.layers - 1)]
        self.layers = nn.ModuleList(Recurrent(options.cell, n, options.width, 1) for n in inputs)
        self.dropout = Dropout(options.dropout)

    def forward(self, patches: Tensor) -> Tensor:  # [B, L, D] -> [B, W]
        lengths = torch.full(patches.shape[:1], patches.shape[1], device=patches.device)
        states: Tensor = self.embed(patches).transpose(0, 1)
        for layer in self.layers:
            states = layer(self.dropout(states), lengths)
        return states[-1]


class SpectrogramRNN(nn.Module):
    """A backbone for sound: convolutions make a step of every four frames, read forwards."""

    def __init__(self, options: Options, shape: AudioShape) -> None:
        super().__init__()
        self.stem, channels, bands = nn.ModuleList(), 1, shape.config.mels
        for width, stride in _STEM:
            convolution = nn.Conv2d(channels, width, 3, (stride, 2), padding=1, bias=False)
            self.stem.append(nn.Sequential(convolution, nn.BatchNorm2d(width), nn.ReLU()))
            channels, bands = width, (bands + 1) // 2
        self.embed = nn.Linear(channels * bands, options.embedding)
        inputs = [options.embedding, *[options.width] * (options.layers - 1)]
        self.layers = nn.ModuleList(Recurrent(options.cell, n, options.width, 1) for n in inputs)
        self.dropout = Dropout(options.dropout)
        self.feature_info = [FeatureInfo(options.width, 4)]

    def features(self, spectrogram: Tensor, lengths: Tensor) -> list[Tensor]:
        x = spectrogram[:, None]  # [B, 1, frames, mels]
        for layer, (_, stride) in zip(self.stem, _STEM, strict=True):
            x = layer(x * real_positions(lengths, x.shape[2])[:, None, :, None])
            lengths = (lengths + (stride - 1)) // stride
        states = self.embed(x.permute(2, 0, 1, 3).flatten(2))
        for layer in self.layers:
            states = layer(self.dropout(states), lengths)
        return [states.transpose(0, 1)]


class RNN(nn.Module):
    def __init__(self, options: Options, shape: SequenceShape, head: Head) -> None:
        super().__init__()
        directions = 1 if options.causal else 2
        self.width = options.width
        features = directions * options.width
        self.encoder = SequenceEncoder(shape, options.embedding)
        inputs = [options.embedding, *[features] * (options.layers - 1)]
        self.layers = nn.ModuleList(
            Recurrent(options.cell, size, self.width, directions) for size in inputs
        )
        self.dropout = Dropout(options.dropout)
        self.pooling = None if head.level == "position" else Pooling(options.pooling, features)
        self.output = nn.Linear(features, head.outputs)

    def forward(self, steps: Tensor, lengths: Tensor) -> Tensor:
        return self.from_vectors(self.encoder(steps), lengths)

    def from_vectors(self, encoded: Tensor, lengths: Tensor) -> Tensor:  # -> [B, (L,) outputs]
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
