from dataclasses import replace

import torch
from torch import Tensor, nn

from mltk.plugins import Attention, AttentionSpec, MltkError, make_attention

_USUAL = ("local", "strided", "global", "linear")
_USUAL_IF_CAUSAL = ("local", "strided", "linear")


class Mixed(Attention):
    """A different variant in each head, as in BigBird (Zaheer et al., 2020).

    Heads take the names in `mix` in turn. It can be causal if they all can.
    """

    can_be_causal = True

    def __init__(self, spec: AttentionSpec) -> None:
        super().__init__(spec)
        if "mixed" in map(str.lower, spec.mix) or len(spec.mix) > spec.heads:
            raise MltkError(f"--mix takes up to --heads, {spec.heads}, variants other than mixed.")
        names = spec.mix or (_USUAL_IF_CAUSAL if spec.causal else _USUAL)
        self.each = [
            make_attention(names[head % len(names)], replace(spec, heads=1))
            for head in range(spec.heads)
        ]
        self.variants = nn.ModuleList(self.each)
        self.block = max(variant.block for variant in self.each)
        self.longest = min((v.longest for v in self.each if v.longest), default=None)

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor, real: Tensor) -> Tensor:
        heads = zip(self.variants, *(x.split(1, 1) for x in (queries, keys, values)), strict=True)
        return torch.cat([variant(q, k, v, real) for variant, q, k, v in heads], 1)

    def ties(self, queries: Tensor, keys: Tensor, real: Tensor) -> Tensor:
        heads = zip(self.each, queries.split(1, 1), keys.split(1, 1), strict=True)
        return torch.stack([variant.ties(q, k, real) for variant, q, k in heads]).any(0)
