"""Writes a picture for each example, as `predict --draw` and `--masks` do."""

import contextlib
import io
import os
from pathlib import Path

from PIL import Image, PngImagePlugin

from mltk.core import files
from mltk.core.data.examples import Block
from mltk.core.errors import MltkError
from mltk.core.io.tables import Data, path_of
from mltk.core.onnx.ports import Feeds
from mltk.exports.runtime.exported_file import ExportedFile

_MARK = "Drawn by mltk"  # In each picture's comment. No file without it is ever replaced.


class Album:
    """A folder of pictures. Each is named as its photo is, with any folders below the data's."""

    def __init__(
        self, model: ExportedFile, flag: str, folder: str | os.PathLike[str], data: Data
    ) -> None:
        self._model, self._flag, self._data = model, flag, path_of(data)
        self.folder = Path(folder).expanduser()
        self.written: set[Path] = set()
        if self._data and self.folder.resolve().is_relative_to(self._data.resolve()):
            raise MltkError(
                f"--{flag} {folder} is inside the data, where its pictures would later be taken "
                "for photos. Choose a folder outside it."
            )

    def add(self, block: Block, answers: Feeds) -> None:
        if not block.feeds:
            return
        model = self._model
        pictures = model.spec.inspector.pictures(self._flag, block.feeds, answers, model.answers)
        names = block.columns.get("file", block.table.rows)
        for name, picture in zip(names, pictures, strict=True):
            content, is_photo = io.BytesIO(), picture.mode == "RGB"
            if is_photo:
                picture.save(content, "JPEG", quality=92, comment=_MARK)
            else:
                (notes := PngImagePlugin.PngInfo()).add_text("comment", _MARK)
                picture.save(content, "PNG", pnginfo=notes)
            path = self._free_path(Path(str(name)), ".jpg" if is_photo else ".png")
            files.write(path, content.getvalue())
            self.written.add(path)

    def _free_path(self, photo: Path, suffix: str) -> Path:
        data = self._data
        below = photo.relative_to(data) if data and data in photo.parents else Path(photo.name)
        path, number = self.folder / below.with_suffix(suffix), 1
        while path in self.written:
            path = path.with_name(f"{below.stem}-{(number := number + 1)}{suffix}")
        if path.exists() and not _was_drawn(path):
            raise MltkError(f"--{self._flag} would overwrite {path}. Choose another folder.")
        return path


def _was_drawn(path: Path) -> bool:
    with contextlib.suppress(OSError), Image.open(path, formats=("JPEG", "PNG")) as picture:
        return picture.info.get("comment") in (_MARK, _MARK.encode())
    return False
