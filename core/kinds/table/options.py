"""What a user can say about a table's columns."""

from dataclasses import dataclass

from mltk.core.options import option


@dataclass(frozen=True)
class TableOptions:
    drop: tuple[str, ...] = option((), "Leave this column out. Repeatable.")
    numeric: tuple[str, ...] = option((), "Read this column as numbers. Repeatable.")
    categorical: tuple[str, ...] = option((), "Read this column as categories. Repeatable.")
    date: tuple[str, ...] = option((), "Read this column as dates. Repeatable.")
