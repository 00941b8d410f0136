"""How the product speaks: errors for a user's mistakes, notices for what it decided."""

import difflib
import keyword
import logging
import re
import shlex
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_log = logging.getLogger("mltk")
_silenced = ContextVar("silenced", default=False)
_recorded: ContextVar[list[str] | None] = ContextVar("recorded", default=None)
_in_command = [False]  # For every thread.
# What is quoted, and a whole command, is matched first so that it is left alone.
_FLAG = re.compile(
    r"""(?<!\w)'[^'\n]*'|"[^"\n]*"|`[^`\n]*`|\b(?:mltk|pip|torchrun) [a-z-]+ .*?(?=[.;,] |$)"""
    r"|(?<![^\s(])--(?P<name>[a-z][a-z0-9-]*)"
    r"(?: (?P<number>\d+(?:[.,]\d+)*(?:e-\d+)?)\b|(?:(?<=--task)|(?<=--kind)|(?<=--device)"
    r"|(?<=--absent))"
    r" (?!(?:takes|picks|overrides|is|or|and)\b)(?P<word>[a-z]+)\b)?",
    re.MULTILINE,
)
_TERMINAL_CODE = re.compile(r"(?:\x1b|\\x1b)\[[0-9;?]*[A-Za-z]")
_MARKS = "\u200c\u200d\u200e\u200f"  # Joiners, and marks of direction.
_SPELT_OUT = re.compile(r"\\[ux](200[c-f]|3000|a0)")


class MltkError(Exception):
    """A fault that the user can mend. The message names the cause, the place and the mend."""

    def __str__(self) -> str:
        return _for_caller(super().__str__())


class InputError(MltkError):
    """A fault in the data. `advice` names flags, so it is kept from a server's clients."""

    def __init__(self, cause: str, advice: str = "") -> None:
        super().__init__(f"{cause} {advice}".rstrip())
        self.cause = cause


class CellError(InputError):
    """A fault in one cell, whose parts are kept so that a form can mark the place."""

    def __init__(self, cause: str, advice: str = "", **parts: object) -> None:
        super().__init__(cause, advice)
        self.parts = parts


class LimitError(MltkError):
    """Input that is past a stated limit."""


@contextmanager
def naming_flags() -> Iterator[None]:
    """Let messages name flags within the block. A caller in Python is given keywords."""
    _in_command.append(True)
    try:
        yield
    finally:
        _in_command.pop()


def _for_caller(message: str) -> str:
    return message if _in_command[-1] else with_keywords(message)


def with_keywords(message: str) -> str:
    """Return a message in which flags are spelt as keywords: `date_order` for --date-order."""
    return _FLAG.sub(_as_keyword, message)


def _as_keyword(match: re.Match[str]) -> str:
    if not match["name"]:
        return match[0]
    name = match["name"].replace("-", "_") + "_" * keyword.iskeyword(match["name"])
    value = match["number"] or (match["word"] and f'"{match["word"]}"')
    value = f"[{value}]" if value and "," in value else value
    return f"`{name}={value}`" if value else f"`{name}`"


def check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise LimitError(f"The request has {count:,} {what}; the limit is {limit:,}.")


def notice(message: str) -> None:
    """Say what was decided for the user. Python shows this on standard error by default."""
    if (recorded := _recorded.get()) is not None:
        recorded.append(message)
    elif not _silenced.get():
        _log.warning(_for_caller(message))


def inform(message: str) -> None:
    """Report progress. The command line shows this; Python does at the logging level INFO."""
    if not _silenced.get():
        _log.info(_for_caller(message))


def is_informing() -> bool:
    return _log.isEnabledFor(logging.INFO) and not _silenced.get()


def is_silenced() -> bool:
    """Say whether a notice would go nowhere."""
    return _silenced.get() and _recorded.get() is None


@contextmanager
def silenced() -> Iterator[None]:
    """Give no notices and no progress from this thread, within the block."""
    tokens = _silenced.set(True), _recorded.set(None)
    try:
        yield
    finally:
        _silenced.reset(tokens[0])
        _recorded.reset(tokens[1])


@contextmanager
def recording() -> Iterator[list[str]]:
    """Collect this thread's notices in a list, within the block, and do not log them."""
    notices: list[str] = []
    token = _recorded.set(notices)
    try:
        yield notices
    finally:
        _recorded.reset(token)


def quoted(text: str) -> str:
    """Return a user's text, short enough for a message and with control characters spelt out."""
    return repr(text if len(text) <= 60 else f"{text[:30]}...{text[-27:]}")


def command_line(*words: object) -> str:
    """Return words as they are typed in this system's shell, where each stays one word of text."""
    quote = _windows_word if sys.platform == "win32" else shlex.quote
    return " ".join(quote(str(word)) for word in words)


def _windows_word(word: str) -> str:
    """Quote for both cmd and PowerShell where that can be done, and otherwise for PowerShell."""
    if re.fullmatch(r"[\w./\\:+-]+", word):
        return word
    if not re.search(r'[$`%!"“”„\r\n]|\\$', word):  # One of them would expand these, or end there.
        return f'"{word}"'
    return "'" + re.sub("['‘’‚‛]", r"\g<0>\g<0>", word) + "'"


def listing(names: Iterable[str], most: int = 8) -> str:
    """Return names as in `'a', 'b' and 3 more`."""
    names = list(names)
    shown = ", ".join(map(quoted, names[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def counted(count: int, noun: str, plural: str = "") -> str:
    """Return a count as in `1 row` or `2,000 rows`."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def suggestion(wanted: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest of the known names, or else lists them."""
    spelling = {name.casefold(): name for name in known}
    if close := difflib.get_close_matches(wanted.casefold(), spelling, n=1):
        return f"Did you mean {quoted(spelling[close[0]])}?"
    return f"Choose from {listing(spelling.values(), 20)}."


def error_summary(error: BaseException) -> str:
    """Return one of our errors' message, or another library's exception in one line."""
    if isinstance(error, MltkError):
        return str(error)
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:300]}" if lines else type(error).__name__


def printable(text: str) -> str:
    """Spell out control characters, which must not reach the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def readable(text: str) -> str:
    """Return text for a page: with no terminal codes, but with the joiners that scripts need.

    It may have been through `quoted`, which spells both out.
    """
    text = _SPELT_OUT.sub(lambda match: chr(int(match[1], 16)), _TERMINAL_CODE.sub("", text))
    return "".join(c if c in _MARKS else " " if c.isspace() else printable(c) for c in text)


def format_value(value: object) -> str:
    if isinstance(value, float):
        if abs(value) >= 1000:
            return f"{value:,.0f}"
        return f"{value:.3g}" if 1e-14 < abs(value) < 0.01 else f"{value:z.4f}"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return "-" if value is None else str(value)
