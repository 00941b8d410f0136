"""The model of the `auto` family: a weighted mean of other families' outputs."""

import functools
import itertools
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor, nn

from mltk import plugins
from mltk.plugins import FittedMember, Graph, Head, LogScale, Member


@dataclass(frozen=True)
class _Term:
    member: Member
    weight: float
    folds: int  # How many of the ensemble's models are this member's.


class Blend(nn.Module):
    """Takes the outputs of every model. Each member's are averaged, rescaled and weighted."""

    def __init__(self, parts: Sequence[_Term]) -> None:
        super().__init__()
        self.parts = parts
        self.scales = nn.ModuleList(
            LogScale() if part.member.log_scale else nn.Identity() for part in parts
        )

    def forward(self, *outputs: Tensor) -> Tensor:
        remaining, terms = iter(outputs), []
        for part, scale in zip(self.parts, self.scales, strict=True):
            own = torch.stack([next(remaining) for _ in range(part.folds)])
            terms.append(part.weight * scale(own.mean(0)))
        return torch.stack(terms).sum(0)


class Ensemble(nn.Module):
    """Its members are known only after training, so their names are stored beside the weights."""

    def __init__(self, shape: Any, head: Head) -> None:
        super().__init__()
        self._shape, self._head = shape, head
        self.models, self.blend = nn.ModuleList(), Blend([])
        self._tensors: list[slice] = []  # Which of the inputs each model takes.

    def set_members(self, members: Sequence[tuple[FittedMember, float]]) -> None:
        """Take these members, each with its weight."""
        self._build([_Term(fit.member, weight, len(fit.weights)) for fit, weight in members])
        stored = (weights for fit, _ in members for weights in fit.weights)
        for model, weights in zip(self.models, stored, strict=True):
            model.load_state_dict(weights)
        for scale, (fit, _) in zip(self.blend.scales, members, strict=True):
            scale.load_state_dict(fit.scale_weights)

    def forward(self, *inputs: Tensor) -> Tensor:  # -> [B, outputs]
        if not self.models:
            return torch.zeros(len(inputs[-1]), self._head.outputs, device=inputs[-1].device)
        outputs: Tensor = self.blend(*self._each(*inputs))
        return outputs

    def by_fold(self) -> list[Callable[..., Tensor]]:
        """Return, for each fold, the ensemble of the networks that did not train on it."""
        # A member that cross-validates holds all its folds in one model.
        parts, groups = self.blend.parts, self._by_member()
        folds = [own if len(own) > 1 else getattr(own[0], "by_fold", list)() for own in groups]
        tensors = (part.member.tensors(self._shape) for part in parts)
        members = list(zip(parts, self.blend.scales, tensors, strict=True))

        def forward(networks: Sequence[nn.Module], *inputs: Tensor) -> Tensor:
            terms = [
                part.weight * scale(network(*inputs[own]))
                for (part, scale, own), network in zip(members, networks, strict=True)
            ]
            return torch.stack(terms).sum(0)

        return [functools.partial(forward, networks) for networks in zip(*folds, strict=False)]

    def _by_member(self) -> list[list[nn.Module]]:
        models = iter(self.models)
        return [list(itertools.islice(models, part.folds)) for part in self.blend.parts]

    def _each(self, *inputs: Tensor) -> list[Tensor]:
        return [m(*inputs[own]) for m, own in zip(self.models, self._tensors, strict=True)]

    def to_onnx(self, example: Mapping[str, Tensor]) -> Graph:
        parts, graphs = self.blend.parts, []
        for part, own in zip(parts, self._by_member(), strict=True):
            graphs += part.member.export(own, example, self._shape, self._head)
        with torch.no_grad():
            outputs = {f"model_{n}": own for n, own in enumerate(self._each(*example.values()))}
        table = [{"member": str(p.member), "weight": p.weight} for p in parts]
        blend = plugins.to_onnx(self.blend, outputs, outputs=("blended",))
        return plugins.stack_graphs(graphs, blend, metadata={"members": table}, example=example)

    def get_extra_state(self) -> Tensor:
        text = json.dumps([asdict(part) for part in self.blend.parts])
        return torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)

    def set_extra_state(self, state: Tensor) -> None:
        """torch calls this before it loads the children, so they are there in time."""
        parts = json.loads(state.cpu().numpy().tobytes())
        self._build([_Term(Member(**p["member"]), p["weight"], p["folds"]) for p in parts])

    def _build(self, parts: Sequence[_Term]) -> None:
        self.blend = Blend(parts)
        self._tensors = [t for p in parts for t in [p.member.tensors(self._shape)] * p.folds]
        self.models = nn.ModuleList(
            part.member.build(self._shape, self._head) for part in parts for _ in range(part.folds)
        )
