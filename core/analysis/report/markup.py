"""HTML in which anything that is not `Safe` is escaped."""

import base64
import html
import re
from collections.abc import Iterable, Sequence

from mltk.core.errors import format_value, readable
from mltk.core.scoring.charts import RIGHT_TO_LEFT, text_width

_LONG = 12  # Characters, from which a table's cell is wrapped.
_QUOTED = re.compile(r"((?<!\w)'[^']*'|“[^“”]*”)")


class Safe(str):
    """Markup that this package made."""

    __slots__ = ()


class Figure(str):
    """A number that has been written out, and is set in a table as numbers are."""

    __slots__ = ()


def join(*parts: object) -> Safe:
    return Safe("".join(p if isinstance(p, Safe) else _escaped(format_value(p)) for p in parts))


def _escaped(text: str) -> str:
    """Isolate any name in quotes that runs from right to left, or it would reorder its sentence."""
    pieces = _QUOTED.split(readable(text))
    return "".join(
        f"<bdi>{html.escape(piece)}</bdi>"
        if n % 2 and RIGHT_TO_LEFT.search(piece)
        else html.escape(piece)
        for n, piece in enumerate(pieces)
    )


def tag(name: str, *parts: object, style: str = "") -> Safe:
    """Return an element. `name` and `style`, a class of the style sheet, are never a user's."""
    return Safe(f"<{name}{f' class={style}' if style else ''}>{join(*parts)}</{name}>")


def folded(summary: str, content: Safe) -> Safe:
    return tag("details", tag("summary", summary), content)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Safe:
    rows = list(rows)
    has_text = (
        any(isinstance(row[n], str) and not isinstance(row[n], Figure) for row in rows)
        for n in range(len(header))
    )
    styles = ["" if text else "number" for text in has_text]

    def line(cell: str, values: Sequence[object]) -> Safe:
        cells = zip(map(_cell, values), styles, strict=True)
        return tag("tr", *(tag(cell, content, style=style) for content, style in cells))

    whole = tag("table", line("th", header), *(line("td", row) for row in rows))
    return Safe(f"<div class=scroll tabindex=0>{whole}</div>")


def _cell(value: object) -> object:
    """Wrap a long text, and let each run in its own direction."""
    if type(value) is not str:
        return value
    if text_width(value) > _LONG:
        return Safe(f"<div class=long dir=auto>{html.escape(readable(value))}</div>")
    return Safe(f"<bdi>{join(value)}</bdi>") if RIGHT_TO_LEFT.search(value) else value


def image(content: bytes, kind: str, title: str, style: str = "chart") -> Safe:
    """Return an embedded image, in which an SVG can run no script and fetch nothing."""
    source = f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
    return Safe(f'<img class={style} alt="{html.escape(readable(title))}" src="{source}">')
