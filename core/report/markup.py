"""HTML in which anything that is not `Safe` is escaped."""

import base64
import html
from collections.abc import Iterable, Sequence

from mltk.core.errors import figure, printable


class Safe(str):
    """Markup that this package made."""

    __slots__ = ()


def join(*parts: object) -> Safe:
    return Safe(
        "".join(p if isinstance(p, Safe) else html.escape(printable(figure(p))) for p in parts)
    )


def tag(name: str, *parts: object, style: str = "") -> Safe:
    """`name` and `style`, a class of the style sheet, are never a user's."""
    return Safe(f"<{name}{f' class={style}' if style else ''}>{join(*parts)}</{name}>")


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Safe:
    rows = list(rows)
    styles = [
        "number" * all(not isinstance(row[n], str) for row in rows) for n in range(len(header))
    ]

    def line(cell: str, values: Sequence[object]) -> Safe:
        return tag(
            "tr", *(tag(cell, value, style=s) for value, s in zip(values, styles, strict=True))
        )

    return tag(
        "div", tag("table", line("th", header), *(line("td", row) for row in rows)), style="scroll"
    )


def image(content: bytes, kind: str, title: str, style: str = "chart") -> Safe:
    """As an image, an SVG can run no script and fetch nothing."""
    source = f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
    return Safe(f'<img class={style} alt="{html.escape(title)}" src="{source}">')
