"""A published encoder under one linear layer."""

import contextlib
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from mltk.plugins import Encoder, Graph, GraphBuilder, Head, Port, build_encoder


class PretrainedNetwork(nn.Module):
    """Gives `output((vectors - mean) / spread)`. The kind loads the published weights.

    With the vectors standardised, one range of penalties and one learning rate suit any encoder.
    """

    mean: Tensor
    spread: Tensor

    def __init__(self, encoder: Encoder, head: Head) -> None:
        super().__init__()
        self.encoder, self.output = encoder, nn.Linear(encoder.width, head.outputs)
        self.register_buffer("mean", torch.zeros(encoder.width))
        self.register_buffer("spread", torch.ones(()))
        self.cpu_bf16 = False  # Whether the encoder runs in bfloat16, as it may while it is fitted.
        self._axes = ("batch", "length") if head.level == "position" else ("batch",)

    @staticmethod
    def of(shape: Any, head: Head) -> "PretrainedNetwork":
        """Build the network for the shape that a kind gives under `--pretrained`."""
        return PretrainedNetwork(build_encoder(shape.encoder), head)

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.read(self.vectors(*inputs))

    def vectors(self, *inputs: Tensor) -> Tensor:
        """Return the encoder's vector for each example, or for each word."""
        with torch.autocast("cpu", torch.bfloat16) if self.cpu_bf16 else contextlib.nullcontext():
            vectors: Tensor = self.encoder(*inputs).float()
        return vectors

    def read(self, vectors: Tensor) -> Tensor:
        outputs: Tensor = self.output((vectors - self.mean) / self.spread)
        return outputs

    def to_graph(self, example: Mapping[str, Tensor]) -> Graph | None:
        """Return the network in ONNX, unless the shared converter is to make it."""
        graph, inputs = GraphBuilder("network"), []
        for name, tensor in example.items():
            axes = ("batch", *(f"{name}_{axis}" for axis in range(1, tensor.ndim)))
            inputs.append(graph.input(Port(name, tensor.numpy().dtype.name, axes)))
        if (vectors := self.encoder.add_nodes(*inputs)) is None:
            return None
        weight, bias = (value.numpy() for value in self.output.state_dict().values())
        outputs = ((vectors - self.mean.numpy()) / self.spread.numpy()) @ weight.T + bias
        graph.output(outputs, Port("outputs", "float32", (*self._axes, len(bias))))
        return Graph(graph.model(), self, example)
