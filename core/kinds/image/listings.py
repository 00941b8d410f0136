"""Tables that name image files."""

import functools
from pathlib import Path

from mltk.core.errors import MltkError, listing
from mltk.core.kinds.image.decoding import SUFFIXES
from mltk.core.kinds.image.folders import images_in
from mltk.core.readers.table import Table


def file_column(table: Table) -> str | None:
    """The column whose cells mostly end as image files' names do."""
    found = []
    for name, cells in table.cells.items():
        texts = [text.lower() for text in cells[:20].to_pylist() if text]
        if 2 * sum(text.endswith(SUFFIXES) for text in texts) > len(texts):
            found.append(name)
    if len(found) > 1:
        raise MltkError(
            f"{table.source} names images in {listing(found)}. Choose with --image-column."
        )
    return found[0] if found else None


class Finder:
    """Finds files from a table's folder: by their path, or else by name anywhere below it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def find(self, cell: str) -> Path:
        """If no one file fits, the path as written, which then fails to be read."""
        written = Path(cell.replace("\\", "/"))
        path = self._folder / written
        try:
            if path.is_file():
                return path
            if written.is_file():
                return written
        except OSError:  # The cell is too long to be a name.
            return path
        alike = self._by_name.get(written.name.casefold(), [])
        if len(alike) > 1:
            alike = [other for other in alike if other.parent.name == written.parent.name]
        return alike[0] if len(alike) == 1 else path

    @functools.cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        """Under each file's name and its stem, since tables often leave `.jpg` out."""
        files: dict[str, list[Path]] = {}
        for path in images_in(self._folder):
            for key in (path.name, path.stem):
                files.setdefault(key.casefold(), []).append(path)
        return files
