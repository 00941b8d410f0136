"""What all charts share: the colours, and names that are short and can still be told apart."""

from __future__ import annotations

import re
import textwrap
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from mltk.core.errors import readable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BLUE, ORANGE, GREY = "#2667c9", "#e07b26", "#8a8f98"
# Hebrew, Arabic and their neighbours. Unless isolated, they reorder the text around them.
RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")
_BARS = 15
_CONTEXT = 8  # The most characters of a word to keep on each side of a difference.


@dataclass(frozen=True)
class OfExamples:
    """Marks a chart of single examples. The report, which is passed on, leaves it out."""

    draw: Callable[[Axes], None]

    def __call__(self, axes: Axes) -> None:
        self.draw(axes)


def bars(axes: Axes, values: Mapping[str, float], label: str) -> None:
    names = sorted(values, key=values.__getitem__)[-_BARS:]
    axes.barh(range(len(names)), [values[name] for name in names], color=BLUE)
    axes.set_yticks(range(len(names)), short_names(names, 24))
    figure: Any = axes.figure
    figure.set_figheight(0.9 + 0.2 * len(names))
    some = f"the greatest {len(names)} of {len(values):,}" if len(names) < len(values) else ""
    axes.set(xlabel=textwrap.fill(label, 30), ylabel=some)


def short_names(names: Sequence[str], width: int) -> list[str]:
    """Cut names to about `width`, but keep each word in which one first differs from another."""
    names = list(map(readable, names))
    short = [_cut(name, names, width * len(name) // (text_width(name) or 1)) for name in names]
    short = short if len(set(short)) == len(set(names)) else names
    return [f"\u2068{name}\u2069" if RIGHT_TO_LEFT.search(name) else name for name in short]


def text_width(text: str) -> int:
    """Return about how many Latin letters wide a text is. A Chinese character is two."""
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def _cut(name: str, names: Sequence[str], width: int) -> str:
    from rapidfuzz.distance import Prefix

    if len(name) <= width:
        return name
    kept: set[int] = set()
    for place in {Prefix.similarity(name, other) for other in names if other != name}:
        place = min(place, len(name) - 1)  # It is the beginning of the other.
        before = len(re.split(r"[\W_]", name[:place][-_CONTEXT:])[-1])
        after = len(re.split(r"[\W_]", name[place + 1 :][:_CONTEXT])[0])
        kept.update(range(place - before, place + 1 + after))
    # The room that is left goes to what follows the first difference, and then to the beginning.
    rest = [*range(min(kept, default=0), len(name)), *range(len(name))]
    if min(kept, default=0) < _CONTEXT:  # Names that are not drawn may begin as this one does.
        kept.update(range(len(name) - _CONTEXT, len(name)))
    kept.update(range(min(_CONTEXT, len(name))))
    for place in rest:
        if len(kept) < width - 1:
            kept.add(place)
    marked = "".join(c if place in kept else "\0" for place, c in enumerate(name))
    return re.sub("\0+", "…", marked)
