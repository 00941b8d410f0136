"""The contract for a kind of attention, which the entry point group `mltk.attention` finds."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from mltk.core import registry
from mltk.core.errors import MltkError, suggestion


@dataclass(frozen=True, kw_only=True)
class AttentionSpec:
    """What a variant is built for. Each takes the settings that it has a use for.

    Attributes:
        size: Of a head's queries and keys.
        length: Of the longest sequence in training.
        causal: No position may be influenced by a later one.
        window, stride, slots, features, centroids, mix: The transformer's options of those names.
    """

    heads: int
    size: int
    length: int
    causal: bool = False
    window: int = 16
    stride: int = 16
    slots: int = 16
    features: int = 64
    centroids: bool = False
    mix: tuple[str, ...] = ()


class Attention(nn.Module):
    """Mixes values across the positions of a sequence.

    Attributes:
        can_be_causal: Whether it obeys `spec.causal`.
        longest: The greatest length that it takes, if it has one.
        block: The size of the pieces that it cuts a sequence into. It is exported on several
            of them, and checked on either side of one.
    """

    can_be_causal: bool = False
    longest: int | None = None
    block: int = 1

    def __init__(self, spec: AttentionSpec) -> None:
        super().__init__()
        self.spec = spec

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor, real: Tensor) -> Tensor:
        """Three of `[batch, heads, length, size]` to one. Values may have another size.

        `real` `[batch, length]` is true for a sequence's first positions, at least one, and false
        for the padding after them. What comes out at the padding may be anything finite.
        """
        raise NotImplementedError

    def forward_replicated(
        self, queries: Tensor, keys: Tensor, values: Tensor, real: Tensor
    ) -> Tensor:
        """Do as `forward` does, in an export whose padding repeats the last real position.

        A variant overrides this only if that lets it mask the padding more cheaply.
        """
        mixed: Tensor = self(queries, keys, values, real)
        return mixed

    def ties(self, queries: Tensor, keys: Tensor, real: Tensor) -> Tensor:
        """Say for each sequence whether a hard choice is so close that rounding could turn it."""
        return torch.zeros_like(real[:, 0])


def make_attention(name: str, spec: AttentionSpec) -> Attention:
    """Build the installed variant of this name, or raise if it cannot do what `spec` asks."""
    installed = registry.entries(registry.ATTENTION)
    entry = installed.get(name) or installed.get(name.lower())
    if entry is None:
        raise MltkError(f"There is no attention '{name}'. {suggestion(name, installed)}")
    variant = load_variant(entry)
    if spec.causal and not variant.can_be_causal:
        raise MltkError(
            f"The attention '{name}' cannot be causal. Choose one that can, as full can."
        )
    if variant.longest is not None and spec.length > variant.longest:
        raise MltkError(
            f"The attention '{name}' takes {variant.longest:,} positions at most, and the data has "
            f"{spec.length:,}. Pass --max-length {variant.longest}, or choose another."
        )
    attention = variant(spec)
    attention.register_forward_pre_hook(_check_length)
    return attention


def load_variant(entry: registry.Entry) -> type[Attention]:
    variant = entry.load()
    if not (isinstance(variant, type) and issubclass(variant, Attention)):
        raise MltkError(f"{entry} must be a subclass of mltk.plugins.Attention.")
    return variant


def _check_length(attention: Attention, inputs: tuple[Tensor, ...]) -> None:
    length = inputs[0].shape[2]
    if attention.longest is not None and isinstance(length, int) and length > attention.longest:
        raise MltkError(
            f"{type(attention).__name__} attention takes {attention.longest:,} positions at most, "
            f"not {length:,}."
        )
