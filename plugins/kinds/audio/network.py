"""The network around a backbone: it reads a clip in windows, and pools them.

A clip is cut into the fewest equal windows that are no longer than `shape.window`. A window's
vector has means and then maxima, and a clip's has the mean of the first and the maximum of the
second. So a short event in a long recording still shows.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from mltk.plugins import (
    FeatureInfo,
    Graph,
    GraphBuilder,
    Head,
    Port,
    Value,
    build_encoder,
    do_while,
    include,
    op,
    real_positions,
    to_onnx,
)
from mltk.plugins.kinds.audio.shape import AudioShape, PretrainedAudioShape

_TOGETHER = 4000  # Frames of the windows that are encoded at once.
_LONG = 720  # Frames, beyond which training pads a window to the full size.
_DIRECTIONS = 48  # In which normal sound may vary more than in the others.


class AudioEmbedder(nn.Module):
    """A clip to its vector. The `encoder` has `features` and `feature_info`, as a published one.

    Beside a published encoder's features, or with none, go statistics of the spectrogram itself.
    An encoder of speech has learnt to ignore just what tells two voices or two motors apart.
    """

    mean: Tensor
    spread: Tensor

    def __init__(self, shape: AudioShape, backbone: nn.Module | None = None) -> None:
        super().__init__()
        published = (
            build_encoder(shape.encoder) if isinstance(shape, PretrainedAudioShape) else None
        )
        self.encoder: Any = published.requires_grad_(False) if published else backbone
        self.window, self.mels, self.frozen = shape.window, shape.config.mels, backbone is None
        self.layers: list[FeatureInfo] = getattr(self.encoder, "feature_info", [])
        channels = sum(info.channels for info in self.layers)
        bands = self.mels if self.frozen else 0  # Of which there are statistics.
        self.averaged = channels + 3 * bands  # The numbers of a vector that are means.
        self.width = self.averaged + bands + channels
        self.statistics = slice(channels, self.averaged + bands)
        self.register_buffer("mean", torch.zeros(self.width))
        self.register_buffer("spread", torch.ones(self.width))

    def forward(self, spectrogram: Tensor, lengths: Tensor) -> Tensor:
        return self.read(self.pooled(spectrogram, lengths))

    def read(self, vectors: Tensor) -> Tensor:
        return (vectors - self.mean) / self.spread

    def of_windows(self, windows: Tensor, sizes: Tensor) -> Tensor:
        """Return what is pooled of each window."""
        return self.features(windows, sizes)

    def features(self, windows: Tensor, sizes: Tensor) -> Tensor:  # [N, T, mels] -> [N, width]
        real = real_positions(sizes, windows.shape[1])[..., None]
        windows, means, maxima = torch.where(real, windows, -1.0), [], []
        layers = self.encoder.features(windows, sizes) if self.encoder else []
        for layer, (channels, stride) in zip(layers, self.layers, strict=True):
            # A few frames of a Transformer's layers are far larger than all the others.
            # onnxruntime 1.17 crashes on loading a norm that has no bias.
            plain = layer.new_ones(channels), layer.new_zeros(channels)
            states = layer_norm(layer, (channels,), *plain) if self.frozen else layer
            mean, maximum = _pool(states, (sizes + (stride - 1)) // stride)
            means.append(mean)
            maxima.append(maximum)
        if self.frozen:
            mean, maximum = _pool(windows, sizes)
            variance = _pool((windows - mean[:, None]).square(), sizes)[0]
            earlier = torch.cat([windows[:, :1], windows], 1)[:, :-1]
            means += [mean, (variance + 1e-6).sqrt(), _pool((windows - earlier).abs(), sizes)[0]]
            maxima.insert(0, maximum)
        return torch.cat(means + maxima, 1)

    def each_window(
        self, spectrogram: Tensor, lengths: Tensor, function: Callable[[Tensor, Tensor], Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Return `function` of all the windows, clip after clip, and how many each clip has."""
        counts = (lengths + (self.window - 1)) // self.window
        owners, numbers = real_positions(counts, int(counts.max())).nonzero().T
        starts, stops = (n * lengths[owners] // counts[owners] for n in (numbers, numbers + 1))
        vectors = spectrogram.new_zeros(0)
        # Batch normalisation must see all of a step's windows at once.
        for own in torch.arange(len(owners)).split(len(owners) if self.training else self._group):
            sizes = stops[own] - starts[own]
            width = int(sizes.max())
            if self.training and width > _LONG:  # Each new shape of large tensors costs memory.
                width = self.window
            places = starts[own, None] + torch.arange(width, device=sizes.device)
            windows = spectrogram[owners[own, None], places.clamp(max=spectrogram.shape[1] - 1)]
            part = function(windows, sizes)
            # A list of small parts would keep the allocator from reusing the memory between them.
            vectors = vectors if len(vectors) else part.new_empty(len(owners), part.shape[1])
            vectors[own] = part
        return vectors, counts

    def pooled(self, spectrogram: Tensor, lengths: Tensor) -> Tensor:  # -> [B, width]
        vectors, counts = self.each_window(spectrogram, lengths, self.of_windows)
        if len(vectors) == len(counts):
            return vectors
        mean, maximum = _pool(
            nn.utils.rnn.pad_sequence(list(vectors.split(counts.tolist())), True), counts
        )
        return torch.cat([mean[:, : self.averaged], maximum[:, self.averaged :]], 1)

    def add_pooled(self, spectrogram: Value, lengths: Value) -> Value:
        """Write `pooled` into a graph. A loop takes a few windows at a time, to spare memory."""
        graph, mels = spectrogram.graph, self.mels
        counts = ((lengths + (self.window - 1)) / self.window).unsqueeze(1)
        numbers = counts.max().arange()
        real, sizes = numbers < counts, lengths.unsqueeze(1)
        origins = (lengths.size().arange() * spectrogram.size(1)).unsqueeze(1)
        starts, stops = (
            (origins + n * sizes / counts).reshape(-1).compress(real.reshape(-1))
            for n in (numbers, numbers + 1)
        )
        frames = spectrogram.reshape(-1, mels)
        example = {"windows": torch.zeros(3, 37, mels), "sizes": torch.tensor([37, 30, 21])}
        network = to_onnx(_Method(self, self.of_windows), example, free={"windows": [0, 1]}).proto

        def some_windows(step: Value, earlier: Value) -> list[Value]:
            first, last = ((n * self._group).unsqueeze(0) for n in (step, step + 1))
            start, stop = (ends.op("Slice", first, last) for ends in (starts, stops))
            places = start.unsqueeze(1) + (stop - start).max().arange()
            windows = frames[places.op("Min", frames.size() - 1)]
            [vectors] = include(step.graph, network, "window", windows, stop - start)
            return [last.squeeze(0) < starts.size(), op("Concat", earlier, vectors, axis=0)]

        width = self.of_windows(*example.values()).shape[1]
        [vectors] = do_while(some_windows, graph.constant(torch.zeros(0, width).numpy()))
        # A place beyond a clip's windows has its last one again, which changes no maximum.
        grid = vectors[(real.reshape(-1).cumsum() - 1).op("Reshape", real.op("Shape"))]
        weights = (real.cast("float32") / counts.cast("float32")).unsqueeze(2)
        mean = (grid * weights).sum(1).slice(0, self.averaged, axis=1)
        return op("Concat", mean, grid.max(1).slice(self.averaged, axis=1), axis=1)

    @property
    def _group(self) -> int:
        return max(1, _TOGETHER // self.window)


class AudioNetwork(AudioEmbedder):
    """Ends in one linear layer."""

    def __init__(self, shape: AudioShape, head: Head, backbone: nn.Module | None) -> None:
        super().__init__(shape, backbone)
        self.output = nn.Linear(self.width, head.outputs)

    def read(self, vectors: Tensor) -> Tensor:
        outputs: Tensor = self.output(super().read(vectors))
        return outputs


class AnomalyNetwork(AudioEmbedder):
    """A clip's score is the Mahalanobis distance of its strangest window from the normal ones.

    Their covariance has a few `directions` of its own, and is the same in all the others
    (probabilistic PCA; Tipping and Bishop, 1999). It holds no clip.
    """

    directions: Tensor
    shrinkage: Tensor

    def __init__(self, shape: AudioShape) -> None:
        super().__init__(shape)
        self.averaged = 0
        self.register_buffer("directions", torch.zeros(self.width, _DIRECTIONS))
        self.register_buffer("shrinkage", torch.zeros(_DIRECTIONS))

    def of_windows(self, windows: Tensor, sizes: Tensor) -> Tensor:  # -> [N, 1]
        scaled = (self.features(windows, sizes) - self.mean) / self.spread
        whitened = scaled - (scaled @ self.directions * self.shrinkage) @ self.directions.T
        return (whitened.square().mean(1, keepdim=True) + 1e-6).sqrt()

    def read(self, vectors: Tensor) -> Tensor:
        return vectors * 1


class _Method(nn.Module):
    """Gives a network's method to the converter, which takes a module."""

    def __init__(self, network: nn.Module, method: Callable[..., Tensor]) -> None:
        super().__init__()
        self.network, self._method = network, method
        self.eval()

    def forward(self, *inputs: Tensor) -> Tensor:
        return self._method(*inputs)


def _pool(states: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean and the maximum over the real positions of `[B, L, D]`."""
    real = real_positions(lengths, states.shape[1])[..., None].float()
    return (states * real).sum(1) / lengths[:, None], (states + (real - 1) * 1e4).amax(1)


def build_network(
    shape: AudioShape, head: Head, backbone: nn.Module | None, width: int
) -> nn.Module:
    """A backbone that has not been trained would add nothing to a score, so that takes none."""
    return AudioNetwork(shape, head, backbone) if head.has_loss else AnomalyNetwork(shape)


def export_network(model: AudioEmbedder, example: Mapping[str, Tensor]) -> Graph:
    graph, mels = GraphBuilder("network"), example["spectrogram"].shape[2]
    spectrogram = graph.input(Port("spectrogram", "float32", ("batch", "frames", mels)))
    pooled = model.add_pooled(spectrogram, graph.input(Port("lengths", "int64", ("batch",))))
    layers = getattr(model, "head_layers", nn.Identity())  # A head may bring some.
    with torch.no_grad():
        vectors = {"vectors": model.pooled(*example.values())}
    names = getattr(example, "outputs", ())
    last = to_onnx(
        _Method(model, lambda own: layers(model.read(own))), vectors, outputs=names
    ).proto
    for value, given in zip(include(graph, last, "last", pooled), last.graph.output, strict=True):
        sizes = (size.dim_value for size in given.type.tensor_type.shape.dim[1:])
        graph.output(value, Port(given.name, "float32", ("batch", *sizes)))
    return Graph(graph.model(), model, example)
