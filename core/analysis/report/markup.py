"""HTML in which anything that is not `Safe` is escaped."""

import base64
import html
from collections.abc import Iterable, Sequence

from mltk.core.errors import format_value, printable

_LONG = 24  # Characters, from which a table's cell is wrapped.


class Safe(str):
    """Markup that this package made."""

    __slots__ = ()


def join(*parts: object) -> Safe:
    safe = (p if isinstance(p, Safe) else html.escape(printable(format_value(p))) for p in parts)
    return Safe("".join(safe))


def tag(name: str, *parts: object, style: str = "") -> Safe:
    """Return an element. `name` and `style`, a class of the style sheet, are never a user's."""
    return Safe(f"<{name}{f' class={style}' if style else ''}>{join(*parts)}</{name}>")


def folded(summary: str, content: Safe) -> Safe:
    return tag("details", tag("summary", summary), content)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Safe:
    rows = list(rows)
    has_text = (any(isinstance(row[n], str) for row in rows) for n in range(len(header)))
    styles = ["" if text else "number" for text in has_text]

    def line(cell: str, values: Sequence[object]) -> Safe:
        cells = (tag("div", v, style="long") if _is_long(v) else v for v in values)
        return tag("tr", *(tag(cell, v, style=s) for v, s in zip(cells, styles, strict=True)))

    whole = tag("table", line("th", header), *(line("td", row) for row in rows))
    return Safe(f"<div class=scroll tabindex=0>{whole}</div>")


def _is_long(value: object) -> bool:
    return type(value) is str and len(value) > _LONG


def image(content: bytes, kind: str, title: str, style: str = "chart") -> Safe:
    """Return an embedded image, in which an SVG can run no script and fetch nothing."""
    source = f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
    return Safe(f'<img class={style} alt="{html.escape(title)}" src="{source}">')
