"""What training's inputs were like, for noticing that later ones differ."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from mltk.core.data.privacy import BY_ROWS, Privacy
from mltk.core.errors import counted, notice, quoted
from mltk.core.onnx.ports import Array

ANSWER = "({})"  # The name of an output's histogram, which no input's is likely to have.
_CUTS, _LEVELS = 21, 50
_MARGIN = 0.5  # A number is far outside if it passes training's range by this share of its width.


@dataclass(frozen=True)
class Bounds:
    """What a preprocessor knows of one input, in a file of any format."""

    gaps: bool  # Whether it was ever missing.
    limits: tuple[float, float, float] | None = None  # Near a number's least, median and greatest.
    levels: tuple[str, ...] = ()
    is_date: bool = False

    @property
    def span(self) -> str:
        least, _, greatest = self.limits or (0, 0, 0)
        ends = (
            np.datetime64(round(x), "D") if self.is_date else f"{x:z.6g}" for x in (least, greatest)
        )
        return " to ".join(map(str, ends))

    @functools.cached_property
    def fences(self) -> tuple[float, float]:
        """The numbers beyond which one is far outside training's range."""
        least, _, greatest = self.limits or (-np.inf, 0, np.inf)
        return least - _MARGIN * (greatest - least), greatest + _MARGIN * (greatest - least)

    def warn_far(self, name: str, count: int, noun: str = "row") -> None:
        notice(
            f"{quoted(name)} is far outside training's range, {self.span}, in "
            f"{counted(count, noun)}. The answers there are guesses."
        )


@dataclass(frozen=True)
class Histogram:
    """The shares of values between `cuts`, or of `levels` and then of all others; last, of gaps."""

    count: int
    shares: tuple[float, ...]
    cuts: tuple[float, ...] = ()
    levels: tuple[str, ...] = ()
    other_shares: tuple[float, ...] = ()  # Any shares between these and `shares` are as usual.
    design_effect: float = 1.0  # How many rows are worth one, as those of one thing are alike.

    @classmethod
    def of(cls, values: Array, known: Sequence[str] = (), privacy: Privacy = BY_ROWS) -> Self:
        """Of strings, name only those that are `known`, so that no rare value is given away."""
        if values.dtype == object:
            common = pd.Series(values).value_counts().index
            blank = cls(0, (), levels=tuple(common[common.isin([k for k in known if k])][:_LEVELS]))
        else:
            present = values[np.isfinite(values)]
            ranks = np.linspace(0, 1, _CUTS)
            cuts = np.zeros(1)
            if len(present):
                cuts = privacy.quantiles(values, np.quantile(present, ranks, method="nearest"))
            blank = cls(0, (), tuple(cuts.tolist()))
        shares = (blank.tally(values) / len(values)).round(5)
        return cls(len(values), tuple(shares.tolist()), blank.cuts, blank.levels)

    @classmethod
    def of_answers(cls, new: Array, familiar: Array | None, known: Sequence[str]) -> Self:
        """Describe the answers to `new` examples and, if they are known, to `familiar` ones.

        The first may come from the models of folds, and the second from memory. What the file gives
        for data that has not moved lies between them.
        """
        both = [new] if familiar is None else [new, familiar]
        blank = cls.of(whole := np.concatenate(both), known)
        if blank.cuts:  # An answer that many rows share must not be at a cut, since it is rounded.
            cuts = np.array(blank.cuts)
            blank = cls(0, (), tuple((cuts + 1e-3 * whole.std() + 1e-6 * np.abs(cuts)).tolist()))
        shares = [tuple((blank.tally(own) / len(own)).round(5).tolist()) for own in both]
        other = shares[1] if familiar is not None else ()
        return replace(blank, count=min(map(len, both)), shares=shares[0], other_shares=other)

    def among(self, values: Array, units: Array | None) -> Self:
        """Return the histogram with the design effect of its values, whose rows are in `units`."""
        if units is None or len(units) != len(values):
            return self
        bins = self._bins(values)
        marked = bins <= np.median(bins) if self.cuts else bins == np.bincount(bins).argmax()
        effect = np.square(np.bincount(units, marked - marked.mean())).sum() / len(marked)
        return replace(self, design_effect=round(max(1.0, float(effect / (marked.var() or 1))), 2))

    def tally(self, values: Array) -> Array:
        return np.bincount(self._bins(values), minlength=len(self.cuts or self.levels) + 2)

    def _bins(self, values: Array) -> Array:
        size = len(self.cuts or self.levels) + 2
        if self.cuts:
            bins = np.where(np.isnan(values), size - 1, np.searchsorted(self.cuts, values))
        else:
            bins = pd.Index(self.levels, dtype=object).get_indexer(pd.Index(values, dtype=object))
            bins = np.where(values == "", size - 1, np.where(bins < 0, size - 2, bins))
        return bins

    def distance(self, tally: Array) -> float:
        """Return the greatest change in a share: of a level, of gaps, or of values up to a cut."""
        changes = tally / tally.sum() - [self.shares, self.other_shares or self.shares]
        if self.cuts:
            changes[:, :-1] = changes[:, :-1].cumsum(1)
        return float(np.where(changes.prod(0) > 0, np.abs(changes).min(0), 0).max())
