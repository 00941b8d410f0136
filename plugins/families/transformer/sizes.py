"""The options of a stack, with every default filled in."""

import re
from dataclasses import dataclass

from mltk.plugins import AttentionSpec, MltkError

from . import Stack


@dataclass(frozen=True)
class Sizes:
    options: Stack
    width: int
    layers: int
    positions: str
    dropout: float

    @staticmethod
    def of(options: Stack, *, width: int, layers: int, positions: str, dropout: float) -> "Sizes":
        """Resolve the options. The keywords are the task's defaults for those left unset."""
        width, positions = options.width or width, options.positions or positions
        if width % (options.heads * (2 if positions == "rotary" else 1)):
            raise MltkError(
                f"--width {width} must be a multiple of --heads {options.heads}, "
                "and for rotary positions of twice that."
            )
        attention = options.attention.lower()
        if options.mix and attention != "mixed":
            raise MltkError("--mix goes with --attention mixed.")
        if options.centroids and "cluster" not in " ".join((attention, *options.mix)):
            raise MltkError("--centroids goes with --attention cluster.")
        dropout = dropout if options.dropout is None else options.dropout
        return Sizes(options, width, options.layers or layers, positions, dropout)

    @property
    def heads(self) -> int:
        return self.options.heads

    @property
    def size(self) -> int:
        """The size of one attention head."""
        return self.width // self.heads

    def spec(self, length: int, causal: bool) -> AttentionSpec:
        options = self.options
        return AttentionSpec(
            heads=self.heads,
            size=self.size,
            length=length,
            causal=causal,
            window=options.window,
            stride=options.stride,
            slots=options.slots,
            features=options.features,
            centroids=options.centroids,
            mix=tuple(re.findall(r"[^\s,]+", ",".join(options.mix))),
        )
