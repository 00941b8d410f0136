"""What the three methods share: a decoder whose positions all see one another."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from mltk.plugins import Dataset, Generate, Graph, Head, Teacher, TextShape, notice, to_onnx

from ..transformer.encoder_decoder import EncoderDecoder
from . import Options

TIE = 1e-4


class MarginRecorder(nn.Module):
    """A network that can say by how much each example's closest hard choice was won."""

    margins: list[Tensor] | None = None

    def choose(self, scores: Tensor, mask: Tensor) -> Tensor:
        """Return the argmax over the last axis. `mask` marks the choices that matter."""
        if self.margins is not None:
            best, second = scores.topk(2).values.unbind(-1)
            self.record_margin(best - second, mask)
        return scores.argmax(-1)

    def record_margin(self, gaps: Tensor, mask: Tensor) -> None:
        if self.margins is not None:
            self.margins.append(gaps.masked_fill(~mask, torch.inf).flatten(1).amin(1))


class Parallel(EncoderDecoder, MarginRecorder):
    def __init__(self, options: Options, shape: TextShape, head: Generate) -> None:
        super().__init__(options, shape, head)
        self.register_load_state_dict_pre_hook(_match_depth)  # type: ignore[no-untyped-call]

    def forward(self, steps: Tensor, lengths: Tensor) -> Tensor:
        return self.answer(*self.encode(steps, lengths)) * (steps[:, :1] > 0)  # Empty stays empty.

    def answer(self, memory: Tensor, real: Tensor) -> Tensor:
        raise NotImplementedError

    def loss(self, steps: Tensor, lengths: Tensor, target: Tensor, smoothing: float) -> Tensor:
        raise NotImplementedError

    def prepare(self, data: Dataset) -> None:
        """Look over the training examples once, before the first step."""

    def decode(self, x: Tensor, slots: Tensor, memory: Tensor, real: Tensor) -> Tensor:
        """Return the states for inputs `[B, T, D]`, of which `slots` `[B, T]` are in use."""
        states: Tensor = self.decoder(self.add_positions(x), slots[:, None, None], memory, real)
        return states

    def warm_start(self, teacher: Teacher, shape: TextShape, head: Head) -> None:
        """Copy the teacher's encoder and decoder, each if its sizes and token ids are the same."""
        own, given = self.state_dict(), teacher.model.state_dict()
        alike = getattr(teacher.model, "architecture", None) == self.architecture
        sides = {"encoder": ("embed.", "encoder."), "decoder": ("decoder.",)}
        for side, shared in zip(sides, teacher.shares_ids(shape, head), strict=True):
            names = [name for name in own | given if name.startswith(sides[side])]
            fits = all(n in own and n in given and given[n].shape == own[n].shape for n in names)
            alike = alike and shared and fits
            if alike:
                self.load_state_dict({name: given[name] for name in names}, strict=False)
            else:
                reason = "the teacher's has other sizes or tokens"
                notice(f"The {side} starts from random weights: {reason}.")


def _match_depth(model: Parallel, weights: dict[str, Tensor], prefix: str, *_: object) -> None:
    """Leave out the decoder's layers that training did."""
    stem = f"{prefix}decoder.blocks."
    if stored := {
        name.removeprefix(stem).split(".")[0] for name in weights if name.startswith(stem)
    }:
        del model.decoder.blocks[len(stored) :]


def export(network: MarginRecorder, model: Parallel, example: dict[str, Tensor]) -> Graph:
    def ties(steps: Tensor, lengths: Tensor) -> Tensor:
        network.margins = model.margins = margins = list[Tensor]()
        network(steps, lengths)
        network.margins = model.margins = None
        closest = torch.stack([gaps.reshape(len(steps), -1).amin(1) for gaps in margins]).amin(0)
        return (closest < TIE) | model.encoder.ties(model.encode, steps, lengths)

    graph = to_onnx(network, model.encoder.tracing_example(example), free={"steps": (0, 1)})
    return replace(graph, ties=ties)
