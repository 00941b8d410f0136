"""Tables that name files."""

import contextlib
import functools
import itertools
from collections.abc import Collection, Iterable
from pathlib import Path

from mltk.plugins import ID_NAME, MltkError, Table, listing, quoted
from mltk.plugins.kinds.files.folders import FileType


def file_columns(table: Table, file_type: FileType, aside: Collection[str] = ()) -> list[str]:
    """Return the columns whose cells mostly end as the names of such files do."""
    candidates, suffixes = [], file_type.suffixes
    for name, cells in table.cells.items():
        texts = [text.lower() for text in cells[:20].to_pylist() if text]
        if name.lower().endswith(suffixes):
            raise MltkError(
                f"{table.source} begins with {quoted(name)}, not a header. Pass --no-header."
            )
        if 2 * sum(text.endswith(suffixes) for text in texts) > len(texts) and name not in aside:
            candidates.append(name)
    return candidates


def file_column(table: Table, file_type: FileType, aside: Collection[str] = ()) -> str | None:
    """Return the one such column, if there is one."""
    if len(candidates := file_columns(table, file_type, aside)) > 1:
        raise MltkError(
            f"{table.source} names {file_type.noun}s in {listing(candidates)}. This model takes "
            f"one. In training, choose it with {file_type.flag}, or train auto, which takes them "
            "all; later, give it the name that it had in training."
        )
    return candidates[0] if candidates else None


def unread_columns(table: Table, used: Iterable[str | None]) -> list[str]:
    """Return the columns besides those `used` that a model might learn from."""
    taken = {table.find(name) for name in (*used, "split") if name}
    varied = (name for name in table.cells if len(table[name].distinct[0]) > 1)
    return [name for name in varied if name not in taken and not ID_NAME.search(name)]


class Finder:
    """Finds the files that a table names: by their path, or else by a search below its folder."""

    def __init__(self, table: Path | None, file_type: FileType) -> None:
        self._type = file_type
        self._folder = table.parent if table else Path()
        self._stem = table.name.split(".")[0].casefold() if table else ""

    def find(self, cell: str) -> Path:
        """Return the file that a cell names or, if none fits, the path as written."""
        written = Path(cell.replace("\\", "/") or "(an empty cell)")
        for base in (self._folder, Path(), self._folder / ".."):
            with contextlib.suppress(OSError):  # The cell may be too long to be a name.
                if (base / written).is_file():
                    return base / written
        files, folders = self._index
        folder, name = written.parent.name.casefold(), written.name.casefold()
        # If there is a folder `dog`, a missing dog/1.png must not be taken for cat/1.png.
        paths = files.get((folder if folder in folders else "", name), [])
        if len(paths) > 1:  # train.csv beside train/ and test/ means the first.
            paths = files.get((self._stem, name), paths)
        if len(paths) > 1:
            raise MltkError(
                f"{quoted(cell)} could be {paths[0]} or {paths[1]}. Add its folder in the table."
            )
        return paths[0] if paths else self._folder / written

    @functools.cached_property
    def _index(self) -> tuple[dict[tuple[str, str], list[Path]], set[str]]:
        """Files by folder and name, and the folders. A table may leave out a folder, or `.jpg`."""
        files: dict[tuple[str, str], list[Path]] = {}
        for path in self._type.files_in(self._folder):
            for folder, name in itertools.product({path.parent.name, ""}, (path.name, path.stem)):
                files.setdefault((folder.casefold(), name.casefold()), []).append(path)
        return files, {folder for folder, _ in files}
