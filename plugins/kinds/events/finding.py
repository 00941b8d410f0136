"""Finds a table of events, and the columns of ids and of times that join it to the rows."""

import itertools
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mltk.plugins import (
    ID_NAME,
    READERS,
    MltkError,
    ReadOptions,
    Table,
    entries,
    holds_dates,
    is_data,
    listing,
    notice,
    quoted,
    read_blocks,
    silenced,
)

_PARTS = {"data": "train(ing)?", "valid": "val(id(ation)?)?|dev", "test": "test(ing)?"}
_TIME_NAME = re.compile(
    r"(?i)(^|[\W_])(date|time|timestamp|datetime|ts|as.?of|cutoff|day)($|[\W_])"
)
_NEIGHBOURS = 8  # A folder with more tables than this is not one data set.


class Link(NamedTuple):
    id: str
    time: str
    event_id: str
    event_time: str


def find_link(rows: Table, names: Sequence[str], events: Table, options: Any) -> Link:
    """Return the columns that the options name, or else the only ones that fit."""
    if isinstance(options.id, tuple):
        raise MltkError("With --events, give one --id.")
    named = options.time
    if named and not (rows.find(named) or events.find(named)):
        rows[named]  # Raises, with a suggestion.
    time = _time_column(rows, names, named and rows.find(named), "--time")
    # One --time may name the column of either table.
    named = options.event_time or (named and events.find(named)) or events.find(time)
    event_time = _time_column(events, list(events.cells), named, "--event-time")
    if not (key := options.id or options.event_id):
        shared = [n for n in names if n != time and events.find(n) not in (None, event_time)]
        likely = shared if len(shared) == 1 else [name for name in shared if ID_NAME.search(name)]
        if len(likely) != 1:
            raise MltkError(
                f"Name with --id the column of {rows.source} that says whose events are whose, and "
                f"with --event-id that of {events.source}, if it has another name."
            )
        key = likely[0]
    if not (options.event_id or events.find(key)):
        raise MltkError(
            f"{events.source} has no column {quoted(key)}. Name its column of ids with --event-id: "
            f"it has {listing(events.cells)}."
        )
    return Link(rows[key].name, time, events[options.event_id or key].name, event_time)


def _time_column(table: Table, names: Sequence[str], named: str | None, flag: str) -> str:
    if named:
        return table[named].name
    dated = [name for name in names if holds_dates(table[name])]
    if len(likely := dated or [name for name in names if _TIME_NAME.search(name)]) == 1:
        return likely[0]
    what = "row holds" if flag == "--time" else "event happened"
    has = f"several columns of times, {listing(likely)}" if likely else "no column of dates"
    raise MltkError(
        f"{table.source} has {has}. Only the events before a row's own time may count, so name "
        f"with {flag} the column that says when each {what}."
    )


def laid_out(folder: Path) -> dict[str, Path]:
    """Return the parts of a folder such as `train.csv`, `test.csv` and `purchases.csv`."""
    tables = _tables_in(folder, entries(READERS))
    parts: dict[str, Path] = {}
    for part, words in _PARTS.items():
        own = [p for p in tables if re.search(rf"(?<![a-z])({words})(?![a-z])", p.name.lower())]
        parts |= {part: own[0]} if len(own) == 1 else {}
    others = [path for path in tables if path not in parts.values()]
    if "data" in parts and others and (rows := _top(parts["data"])):
        logs = [path for path in others if _are_events(rows, path)]
        return parts | {"events": logs[0]} if len(logs) == 1 else {}
    return {}


def suggest_neighbour(rows: Table) -> None:
    """Tell the user of a file in the rows' folder that looks like their events."""
    own, cache = rows.source.path, rows.source.cache
    if "neighbour" not in cache and own.is_file() and any(map(ID_NAME.search, rows.cells)):
        top = rows.take(np.arange(min(len(rows), 100)))
        dated = any(holds_dates(top[name]) for name in top.cells)
        # Only text and Parquet can be glanced at without reading all of the file.
        others = _tables_in(own.parent, ("csv", "tsv", "parquet")) if dated else []
        cache["neighbour"] = next((p for p in others if p != own and _are_events(top, p)), None)
    if other := cache.get("neighbour"):
        notice(f"{other} looks like these rows' events. To learn from them too, pass --events.")


def _tables_in(folder: Path, suffixes: Collection[str]) -> list[Path]:
    with suppress(OSError):  # The folder may not be the user's to list.
        files = itertools.islice(folder.iterdir(), 1000)
        named = (
            p for p in files if Path(p.name.lower().removesuffix(".gz")).suffix[1:] in suffixes
        )
        tables = sorted(path for path in named if path.is_file() and is_data(path))
        return tables if len(tables) <= _NEIGHBOURS else []
    return []


def _top(path: Path) -> Table | None:
    with silenced(), suppress(MltkError, OSError):
        return next(read_blocks(path, ReadOptions(all_rows=True)))
    return None


def _are_events(rows: Table, path: Path) -> bool:
    """Tell whether a file has the rows' ids and dates of its own, and is no other part of them."""
    if (other := _top(path)) is None:
        return False
    if 2 * sum(bool(other.find(name)) for name in rows.cells) > len(rows.cells) + 1:
        return False
    ids = any(ID_NAME.search(name) and other.find(name) for name in rows.cells)
    return ids and all(any(holds_dates(t[n]) for n in t.cells) for t in (rows, other))
