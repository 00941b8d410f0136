"""How the product speaks: errors for a user's mistakes, notices for what it decided."""

import difflib
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_log = logging.getLogger("mltk")
_hushed = ContextVar("hushed", default=False)


class MltkError(Exception):
    """A fault that the user can mend. The message names the cause, the place and the mend."""


def notice(message: str) -> None:
    """Say what was decided for the user. Python shows this on standard error by default."""
    if not _hushed.get():
        _log.warning(message)


def inform(message: str) -> None:
    """Report progress. The command line shows this; Python does at the logging level INFO."""
    if not _hushed.get():
        _log.info(message)


def is_informing() -> bool:
    return _log.isEnabledFor(logging.INFO) and not _hushed.get()


@contextmanager
def hushed() -> Iterator[None]:
    """Within the block, this thread gives no notices and no progress."""
    token = _hushed.set(True)
    try:
        yield
    finally:
        _hushed.reset(token)


def quoted(text: str) -> str:
    """A user's text, short enough for a message and with control characters spelt out."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listing(names: Iterable[str], most: int = 8) -> str:
    """`'a', 'b' and 3 more`."""
    names = list(names)
    shown = ", ".join(map(quoted, names[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def counted(count: int, noun: str) -> str:
    """`1 row`, `2,000 rows`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def suggestion(wanted: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of the known names, or else lists them."""
    spelling = {name.casefold(): name for name in known}
    if close := difflib.get_close_matches(wanted.casefold(), spelling, n=1):
        return f"Did you mean {quoted(spelling[close[0]])}?"
    return f"Choose from {listing(spelling.values(), 20)}."


def gist(error: BaseException) -> str:
    """Another library's exception in one line."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:300]}" if lines else type(error).__name__


def printable(text: str) -> str:
    """Control characters in a column's name must not reach the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def figure(value: object) -> str:
    if isinstance(value, float):
        if abs(value) >= 1000:
            return f"{value:,.0f}"
        return f"{value:.4f}" if abs(value) >= 0.01 or not value else f"{value:.3g}"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return "-" if value is None else str(value)
