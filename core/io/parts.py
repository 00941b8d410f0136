"""A folder of CSV or Parquet files that are the parts of one table, as Spark writes them."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from mltk.core import files
from mltk.core.errors import MltkError, listing
from mltk.core.io.source import Source
from mltk.core.io.table import Table
from mltk.core.io.unsupported import file_types

_PART = re.compile(r".*\.(parquet|pq|(csv|tsv)(\.gz)?)", re.IGNORECASE)
_NULL = "__HIVE_DEFAULT_PARTITION__"
_ROLE = re.compile(r"(^|[\W_])(train(ing)?|test(ing)?|val(id(ation)?)?|dev|nodes?|edges?)([\W_]|$)")


def parts_of(folder: Path) -> list[Path]:
    """Return the parts, in order of name. Names such as `_SUCCESS` are a writer's own notes."""
    inside = ((path, path.relative_to(folder).parts) for path in files.files_in(folder))
    named = {p: names for p, names in inside if _PART.fullmatch(p.name)}
    named = {p: names for p, names in named.items() if not any(n[0] == "_" for n in names)}
    roles: dict[str | None, str] = {}  # The first file of each role, such as train or test.
    for name in map("/".join, named.values()):
        roles.setdefault(match[2] if (match := _ROLE.search(name.lower())) else None, name)
    if not named:
        raise MltkError(
            f"{folder} holds {file_types(files.files_in(folder))}, and no CSV or Parquet file. If "
            "one is a table, name it. Texts in a file each must first be put in a table, with "
            "their answers."
        )
    if len(roles) > 1:
        raise MltkError(
            f"{folder} is a folder. Name the table inside it: by their names, "
            f"{listing(roles.values(), 3)} are not parts of one."
        )
    return list(named)


def blocks(whole: Source, read: Callable[[Source], Iterator[Table]]) -> Iterator[Table]:
    """Yield the blocks of each part, with rows that count on from part to part.

    A folder named `year=2024` gives the parts within it that column, as in Hive.
    """
    names: set[str] = set()
    last = 0
    for path in parts_of(whole.path):
        whole.parts.append((before := last, path))
        folders = (name.partition("=") for name in path.relative_to(whole.path).parts[:-1])
        constants = {unquote(key): unquote(value) for key, equals, value in folders if equals}
        for block in read(own := replace(whole, path=path, parts=[])):
            cells = block.cells | {
                key: pa.repeat(
                    pa.scalar("" if value == _NULL else value, pa.large_string()), len(block)
                )
                for key, value in constants.items()
                if key not in block.cells
            }
            if differing := (names := names or set(cells)) ^ cells.keys():
                raise MltkError(
                    f"{path} differs from the parts before it in the columns "
                    f"{listing(sorted(differing))}. If they are not one table, name one file."
                )
            last = before + int(block.rows[-1])
            source = replace(own, path=whole.path, parts=whole.parts)
            yield Table(source, cells, before + block.rows)
