"""Decodes many files, of which some may be unusable."""

import base64
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from mltk.plugins import Array, CellError, MltkError, Table, counted, inform, notice, quoted
from mltk.plugins.kinds.files.folders import printable

T = TypeVar("T")
MOST_THREADS = 8
NAMED = 10  # Unusable files that are named one by one.


class Unreadable(Exception):
    """One file cannot be used, for the reason in the message. The others still can."""


def in_parallel(
    work: Callable[[Any], T], items: Iterable[Any], workers: int = 0
) -> Iterator[T | Unreadable]:
    """Map `work` in threads, in order, a few items at a time. Decoders free the GIL."""

    def attempt(item: Any) -> T | Unreadable:
        try:
            return work(item)
        except Unreadable as error:
            return error

    workers = workers or min(os.cpu_count() or 1, MOST_THREADS)
    pending: deque[Future[T | Unreadable]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for item in items:
            if isinstance(item, np.ndarray) and not pending:  # Already decoded: no thread pays.
                yield attempt(item)
                continue
            pending.append(pool.submit(attempt, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def readable(
    work: Callable[[Any], T], items: Array, table: Table, noun: str, workers: int = 0
) -> Iterator[tuple[int, T]]:
    """Yield the position and the result of each item that can be read, and name the others."""
    skipped = 0
    for position, result in enumerate(in_parallel(work, items, workers)):
        item = items[position]
        if not isinstance(result, Unreadable):
            yield position, result
        elif (skipped := skipped + 1) <= NAMED:
            name = printable(item) if isinstance(item, Path) else f"row {table.rows[position]}"
            notice(f"Skipped {name}: {result}.")
        if position % 10_000 == 9_999 and isinstance(item, Path):
            inform(f"Decoded {position + 1:,} of {len(items):,} {noun}s.")
    if skipped == len(items):
        raise MltkError(f"No {noun} is left in a part of {table.source}. Mend those named.")
    if skipped > NAMED:
        notice(f"Skipped {counted(skipped - NAMED, f'more {noun}')} that cannot be read.")


def unusable(field: str, number: int, count: int, error: Exception) -> CellError:
    """Return the error for one of the `count` files that a request has in a field."""
    which, problem = f" of example {number}" if count > 1 else "", f"cannot be used: {error}."
    return CellError(
        f"The {quoted(field)}{which} {problem}", field=field, row=number, problem=problem
    )


def sent_bytes(value: Any, field: str, what: str) -> bytes:
    """Return the file that a client uploaded, or wrote in base64 or as a data URL."""
    if isinstance(value, bytes):
        return value
    try:
        text = value.partition(",")[2] if value.startswith("data:") else value
        return base64.b64decode("".join(text.split()).rstrip("=") + "==", b"-_")
    except (AttributeError, ValueError):
        raise MltkError(f"The field {quoted(field)} takes {what}'s bytes, in base64.") from None
