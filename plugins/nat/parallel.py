"""What the three methods share: a decoder whose positions all see one another."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from mltk.plugins import Dataset, Graph, Head, Teacher, TextShape, notice, to_onnx

from ..transformer.translator import EncoderDecoder

TIE = 1e-4


class Chooser(nn.Module):
    """A network that can say by how much each example's closest hard choice was won."""

    margins: list[Tensor] | None = None

    def choose(self, merits: Tensor, counted: Tensor) -> Tensor:
        """The argmax over the last axis. `counted` masks the choices that matter."""
        if self.margins is not None:
            best, second = merits.topk(2).values.unbind(-1)
            self.note(best - second, counted)
        return merits.argmax(-1)

    def note(self, gaps: Tensor, counted: Tensor) -> None:
        if self.margins is not None:
            self.margins.append(gaps.masked_fill(~counted, torch.inf).flatten(1).amin(1))


class Parallel(EncoderDecoder, Chooser):
    def forward(self, steps: Tensor, lengths: Tensor) -> Tensor:
        return self.answer(*self.encode(steps, lengths)) * (steps[:, :1] > 0)  # None to no text.

    def answer(self, memory: Tensor, real: Tensor) -> Tensor:
        raise NotImplementedError

    def loss(self, steps: Tensor, lengths: Tensor, target: Tensor, smoothing: float) -> Tensor:
        raise NotImplementedError

    def study(self, data: Dataset) -> None:
        """Look over the training examples once, before the first step."""

    def decode(self, x: Tensor, slots: Tensor, memory: Tensor, real: Tensor) -> Tensor:
        """The states for inputs `[B, T, D]`, of which `slots` `[B, T]` are in use."""
        states: Tensor = self.decoder(self.placed(x), slots[:, None, None], memory, real)
        return states

    def start_from(self, teacher: Teacher, shape: TextShape, head: Head) -> None:
        """Take the teacher's encoder and its decoder, each if it means the same here."""
        own, given = self.state_dict(), teacher.model.state_dict()
        alike = isinstance(teacher.model, EncoderDecoder) and teacher.model.design == self.design
        sides = {"encoder": ("embed.", "encoder."), "decoder": ("decoder.",)}
        for (side, prefixes), shared in zip(
            sides.items(), teacher.shares_ids(shape, head), strict=True
        ):
            names = [name for name in own | given if name.startswith(prefixes)]
            alike = (
                alike
                and shared
                and all(n in own and n in given and given[n].shape == own[n].shape for n in names)
            )
            if not alike:
                notice(
                    f"The {side} starts from random weights: "
                    "the teacher's has other sizes or tokens."
                )
                continue
            self.load_state_dict({name: given[name] for name in names}, strict=False)


def exported(network: Chooser, model: Parallel, example: dict[str, Tensor]) -> Graph:
    def ties(steps: Tensor, lengths: Tensor) -> Tensor:
        network.margins = model.margins = margins = list[Tensor]()
        network(steps, lengths)
        network.margins = model.margins = None
        closest = torch.stack([gaps.reshape(len(steps), -1).amin(1) for gaps in margins]).amin(0)
        return (closest < TIE) | model.encoder.ties(model.encode, steps, lengths)

    graph = to_onnx(network, model.encoder.lengthened(example), free={"steps": (0, 1)})
    return replace(graph, ties=ties)
