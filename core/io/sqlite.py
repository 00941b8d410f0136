"""Reads one table or view of an SQLite database, which is never written to."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import pandas as pd

from mltk.core.errors import MltkError, listing, quoted
from mltk.core.io import unsupported
from mltk.core.io.source import Source
from mltk.core.io.table import block_rows

_NAMES = r"""
    SELECT name FROM sqlite_master
    WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite\_%' ESCAPE '\' ORDER BY name
"""


def read(source: Source) -> Iterator[pd.DataFrame]:
    """Yield the rows of `--table` in blocks. Those of a table with row ids come in their order."""
    with source.path.open("rb") as stream:
        head = stream.read(unsupported.HEAD)
    if not head.startswith(unsupported.SQLITE):
        if source.path.suffix.lower() == ".gz":
            raise MltkError(f"{source} is compressed, and a database is read in place. Unpack it.")
        unsupported.check_content(source.path, head)
        raise MltkError(
            f"{source} is no SQLite database, or is encrypted. If it is text, name it .csv."
        )
    uri = _uri(source.path, logs_ahead=head[18:19] == b"\2")
    with closing(sqlite3.connect(uri, uri=True, check_same_thread=False)) as database:
        source.table = _choose(source, database)
        if source.reading.encoding != "utf-8":  # SQLite stores whatever bytes it was given.
            database.text_factory = lambda text: text.decode(source.reading.encoding)
        # An index that holds every column would give the rows in its own order.
        rows = database.execute(f"SELECT * FROM {_identifier(source.table)} NOT INDEXED")
        columns = [column[0] for column in rows.description]
        while block := rows.fetchmany(block_rows(len(columns))):
            yield _without_binary(source, pd.DataFrame(block, columns=columns, dtype=object))


def _uri(path: Path, logs_ahead: bool) -> str:
    """Not `as_uri`, which makes a host of a Windows share's name. SQLite refuses a host."""
    path = path.resolve()
    whole = path.as_posix() if path.as_posix().startswith("/") else f"/{path.as_posix()}"
    # Even a reader of a database in WAL mode makes files beside it. With no log, none is needed.
    frozen = logs_ahead and not (os.access(path.parent, os.W_OK) or Path(f"{path}-wal").exists())
    return f"file://{quote(whole, '/:')}?{'immutable=1' if frozen else 'mode=ro'}"


def _identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _choose(source: Source, database: sqlite3.Connection) -> str:
    """Return the only table, or the one that is named. To guess might answer the wrong rows."""
    listed = database.execute("PRAGMA table_list")  # Before SQLite 3.37, this lists nothing.
    internal = {name for _, name, kind, *_ in listed if kind == "shadow"} | {"android_metadata"}
    names: list[str] = [name for (name,) in database.execute(_NAMES) if name not in internal]
    if not names:
        raise MltkError(f"{source} has no tables.")
    only = names[0] if len(names) == 1 else None
    if wanted := source.reading.table:
        return source.named_table(wanted, names, "table", only)
    if only:
        return only
    raise MltkError(
        f"{source} has the tables {listing(names, 20)}. Name DATA's with --table, and each other "
        "with --valid-table, --test-table or --event-table."
    )


def _without_binary(source: Source, frame: pd.DataFrame) -> pd.DataFrame:
    """Empty the BLOBs that are not text, such as photos, whose bytes would be learnt as words."""
    for name, cells in frame.items():
        if bytes in set(map(type, cells)) and (binary := cells.map(_is_binary).astype(bool)).any():
            source.notice(f"the column {quoted(str(name))} has binary data, which is not read.")
            frame.loc[binary, [name]] = None
    return frame


def _is_binary(cell: object) -> bool:
    try:
        return isinstance(cell, bytes) and "\0" in cell.decode()
    except UnicodeDecodeError:
        return True
