"""Reads one table or view of an SQLite database, which is never written to."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import pandas as pd

from mltk.core.errors import MltkError, listing, quoted, suggestion
from mltk.core.io import unsupported
from mltk.core.io.source import Source
from mltk.core.io.table import block_rows, name_key

_NAMES = r"""
    SELECT name FROM sqlite_master
    WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite\_%' ESCAPE '\' ORDER BY name
"""


def read(source: Source) -> Iterator[pd.DataFrame]:
    """Yield the rows of `--table` in blocks, in the order in which they are stored."""
    with source.path.open("rb") as stream:
        head = stream.read(unsupported.HEAD)
    if not head.startswith(unsupported.SQLITE):
        if source.path.suffix.lower() == ".gz":
            raise MltkError(f"{source} is compressed, and a database is read in place. Unpack it.")
        unsupported.check_content(source.path, head)
        raise MltkError(
            f"{source} is no SQLite database, or is encrypted. If it is text, name it .csv."
        )
    with closing(sqlite3.connect(_uri(source.path), uri=True, check_same_thread=False)) as database:
        database.execute("PRAGMA trusted_schema = OFF")  # A view may call only harmless functions.
        source.table = _choose(source, database)
        # An index that holds every column would give the rows in its own order.
        rows = database.execute(f"SELECT * FROM {_identifier(source.table)} NOT INDEXED")
        columns = [column[0] for column in rows.description]
        while block := rows.fetchmany(block_rows(len(columns))):
            yield pd.DataFrame(block, columns=columns, dtype=object)


def _uri(path: Path) -> str:
    """Not `as_uri`, which makes a host of a Windows share's name. SQLite refuses a host."""
    whole = path.resolve().as_posix()
    return f"file://{quote(whole if whole.startswith('/') else f'/{whole}', '/:')}?mode=ro"


def _identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _choose(source: Source, database: sqlite3.Connection) -> str:
    """Return the table that is named, or the only one, or the only one with the named columns."""
    names: list[str] = [name for (name,) in database.execute(_NAMES)]
    if not names:
        raise MltkError(f"{source} has no tables.")
    if (wanted := source.reading.table) is not None:
        if own := [name for name in names if name.casefold() == wanted.casefold()]:
            return wanted if wanted in own else own[0]
        raise MltkError(f"{source} has no table {quoted(wanted)}. {suggestion(wanted, names)}")
    if len(names) == 1:
        return names[0]
    expected = set(map(name_key, source.expected))
    fitting = [name for name in names if expected <= _column_keys(database, name)]
    if len(fitting) != 1:
        raise MltkError(
            f"{source} has the tables {listing(fitting or names, 20)}. Name one with --table or, "
            "if it holds events, with --event-table."
        )
    source.notice(f"reading the table {quoted(fitting[0])}; --table picks another.")
    return fitting[0]


def _column_keys(database: sqlite3.Connection, table: str) -> set[str]:
    try:
        columns = database.execute("SELECT name FROM pragma_table_xinfo(?)", [table])
        return {name_key(name) for (name,) in columns}
    except sqlite3.OperationalError:  # A view of a table that has gone, or an extension's table.
        return set()
