"""A published encoder under one linear layer."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from mltk.plugins import Graph, GraphBuilder, Head, Port
from mltk.plugins.encoders.bert import TextEncoder
from mltk.plugins.encoders.published.text_graph import EncoderGraph
from mltk.plugins.encoders.resnet import ResNet
from mltk.plugins.encoders.vit import VisionTransformer
from mltk.plugins.kinds.image.shape import PretrainedImageShape
from mltk.plugins.kinds.sequences.shape import PretrainedTextShape
from mltk.plugins.kinds.text.windows import pooled_vectors

_USUAL_SPREAD = 0.025  # Of a convolution's weights.


class PretrainedNetwork(nn.Module, ABC):
    """Gives `output((vectors - mean) / spread)`. The kind loads the published weights.

    With the vectors standardised, one range of penalties and one learning rate suit any encoder.
    """

    mean: Tensor
    spread: Tensor

    def __init__(self, encoder: nn.Module, width: int, outputs: int) -> None:
        super().__init__()
        self.encoder, self.output = encoder, nn.Linear(width, outputs)
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("spread", torch.ones(()))
        self.cpu_bf16 = False  # Whether the encoder runs in bfloat16, as it may while it is fitted.

    @staticmethod
    def of(shape: object, head: Head) -> "PretrainedNetwork":
        """Build the network for the shape that a kind gives under `--pretrained`."""
        if isinstance(shape, PretrainedTextShape):
            return _TextNetwork(shape, head.outputs)
        assert isinstance(shape, PretrainedImageShape)
        return _ImageNetwork(shape, head.outputs)

    @abstractmethod
    def _encode(self, *inputs: Tensor) -> Tensor:
        """Run the encoder on the kind's tensors."""

    def rates(self) -> dict[nn.Module, float]:
        """Return the multiples of the learning rate that parts of the network are tuned at."""
        return {}

    def to_graph(self, example: Mapping[str, Tensor]) -> Graph | None:
        """Return the network in ONNX, unless the shared converter is to make it."""
        return None

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.read(self.vectors(*inputs))

    def vectors(self, *inputs: Tensor) -> Tensor:
        """Return the encoder's vector for each example, or for each word."""
        with torch.autocast("cpu", torch.bfloat16) if self.cpu_bf16 else contextlib.nullcontext():
            return self._encode(*inputs).float()

    def read(self, vectors: Tensor) -> Tensor:
        outputs: Tensor = self.output((vectors - self.mean) / self.spread)
        return outputs


class _TextNetwork(PretrainedNetwork):
    encoder: TextEncoder

    def __init__(self, shape: PretrainedTextShape, outputs: int) -> None:
        config, self._by_word = shape.encoder, shape.by_word
        width = config.width if shape.by_word else config.vector_size
        super().__init__(TextEncoder(config), width, outputs)

    def _encode(self, *inputs: Tensor) -> Tensor:
        if self._by_word:
            return self.encoder.word_vectors(*inputs[:3])
        return self.encoder.pooled_vectors(*inputs)

    def to_graph(self, example: Mapping[str, Tensor]) -> Graph:
        graph = GraphBuilder("network")
        axes = {"steps": ("width",), "lengths": ()}
        if self._by_word:
            axes |= {"steps": ("windows", "width"), "sizes": ("windows",), "starts": ("length",)}
        inputs = [graph.input(Port(n, "int64", ("batch", *axes[n]))) for n in example]
        weights = {name: value.numpy() for name, value in self.encoder.state_dict().items()}
        encoder = EncoderGraph(self.encoder.config, weights)
        vectors = (
            encoder.word_vectors(*inputs[:3]) if self._by_word else pooled_vectors(encoder, *inputs)
        )
        weight, bias = (value.numpy() for value in self.output.state_dict().values())
        outputs = ((vectors - self.mean.numpy()) / self.spread.numpy()) @ weight.T + bias
        shape: tuple[int | str, ...] = ("batch", *axes.get("starts", ()), len(bias))
        graph.output(outputs, Port("outputs", "float32", shape))
        return Graph(graph.model(), self, example)


class _ImageNetwork(PretrainedNetwork):
    def __init__(self, shape: PretrainedImageShape, outputs: int) -> None:
        if vit := shape.encoder.vit:
            super().__init__(VisionTransformer(vit, shape.encoder.size), vit.width, outputs)
        else:
            assert shape.encoder.resnet
            super().__init__(ResNet(shape.encoder.resnet), shape.encoder.resnet.widths[-1], outputs)

    def _encode(self, *inputs: Tensor) -> Tensor:
        vectors: Tensor = self.encoder(*inputs)
        return vectors

    def rates(self) -> dict[nn.Module, float]:
        """Adam's step does not grow with the weights, whose size under batch norm is arbitrary."""
        layers = self.encoder.modules() if isinstance(self.encoder, ResNet) else ()
        return {
            c: c.weight.std().item() / _USUAL_SPREAD for c in layers if isinstance(c, nn.Conv2d)
        }
