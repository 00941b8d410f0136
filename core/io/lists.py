"""Cells that hold a list, as JSON, Python, numpy, R, Postgres or Spark writes one."""

import ast
import contextlib
import json
import re
import warnings
from typing import Any

from mltk.core.io.table import Column

_ENCLOSED = re.compile(r"\[(.*)\]|\{(.*)\}|c?\((.*)\)", re.DOTALL)
_CALL = re.compile(r"(?:array|frozenset|list)\(([\[{].*[\]}])(?:,\s*dtype=[^()]+)?\)", re.DOTALL)
_EMPTY = ("set()", "frozenset()", "character(0)")
_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_SCALAR = r"[-+]?\d++(?:\.\d*+)?(?:e[-+]?\d++)?|True|False|None|nan"
# Python would join numpy's `['a' 'b']` into one string, so a flat list is not left to it.
_LITERAL = re.compile(rf"\s*+(?:np\.\w+\(|np\.|u)?({_STRING}|{_SCALAR})_?\)?(?:\s*+,|\s++|\Z)")
_UNQUOTED = re.compile(r"""\s*+(?:"((?:[^"\\]|\\.)*+)"\s*+|(?!['"])([^][{}",;|]*+))(?:[,;|]|\Z)""")
_PLAINLY_A_LIST = re.compile(r"""[\w(]*[\[({]\s*(np\.\w+\(|u)?['"\[({]|\[[-\d\s.,]*\]\Z""")
_UNREADABLE = (ValueError, TypeError, SyntaxError, MemoryError, RecursionError)


def parse_list(text: str) -> list[Any] | dict[Any, Any] | None:
    """Return what a cell holds, or None if it is neither a list nor a dictionary."""
    if text in _EMPTY:
        return []
    text = call[1] if (call := _CALL.fullmatch(text)) else text
    if not (enclosed := _ENCLOSED.fullmatch(text)):
        return None
    with contextlib.suppress(*_UNREADABLE):
        value: list[Any] | dict[Any, Any] = json.loads(text)
        return value or []
    inside = enclosed[enclosed.lastindex or 0].strip()
    with contextlib.suppress(*_UNREADABLE):
        if (items := _items(_LITERAL, inside)) is not None:
            return [_literal(item[1]) for item in items]
    if _PLAINLY_A_LIST.match(text):
        with contextlib.suppress(*_UNREADABLE):
            nested = _evaluated(text)
            return nested if isinstance(nested, dict) else list(nested)
    if text.endswith(")") or (items := _items(_UNQUOTED, inside)) is None:
        return None
    return [
        item[2].strip() if item[1] is None else re.sub(r"\\(.)", r"\1", item[1]) for item in items
    ]


def _items(pattern: re.Pattern[str], text: str) -> list[re.Match[str]] | None:
    """Return the matches that make up the whole text, if they do."""
    items, place = [], 0
    while place < len(text):
        if not (item := pattern.match(text, place)):
            return None
        items.append(item)
        place = item.end()
    return items


def _literal(text: str) -> str:
    if text[0] not in "'\"":
        return text
    return str(_evaluated(text)) if "\\" in text else text[1:-1]


def _evaluated(text: str) -> Any:
    with warnings.catch_warnings(action="ignore"):  # About an escape that Python does not know.
        return ast.literal_eval(text)


def is_plainly_a_list(text: str) -> bool:
    """Say whether a cell opens as only a list would. `[spam]` and `(0, 10)` may be classes."""
    return _PLAINLY_A_LIST.match(text) is not None


def read_lists(column: Column) -> list[list[str]] | None:
    """Return the items of each distinct cell, if every cell is a list or is missing."""
    texts, lists = column.distinct[0], []
    for text in texts:
        if not isinstance(items := [] if column.is_missing(text) else parse_list(text), list):
            return None
        lists.append(list(map(str, items)))
    if set(texts) <= {"", *_EMPTY, "{}", "()"} or any(map(is_plainly_a_list, texts)):
        return lists
    filled = [items for items in lists if items]
    combined = len(set(map(len, filled))) > 1 or len(set().union(*filled)) < len(filled)
    return lists if combined else None
