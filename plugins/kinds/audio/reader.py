"""Reads clips for training: folders, and tables that name them."""

import itertools
import re
import shlex
from collections.abc import Collection
from pathlib import Path

import numpy as np

from mltk.plugins import (
    FILE,
    ID_NAME,
    LABEL,
    Data,
    Example,
    Examples,
    Finder,
    Level,
    MltkError,
    Reader,
    Sketch,
    Table,
    Task,
    counted,
    file_columns,
    files_in,
    listing,
    name_key,
    notice,
    path_of,
    quoted,
    read_blocks,
    read_table,
)
from mltk.plugins.kinds.audio import AudioOptions
from mltk.plugins.kinds.audio.decoding import CLIPS, check_extra
from mltk.plugins.kinds.audio.example import tones
from mltk.plugins.kinds.audio.groups import names_a_source
from mltk.plugins.kinds.audio.sketch import AudioSketch
from mltk.plugins.kinds.audio.sources import DATA_URL, clip_column, read_untabled, with_clips

_LOOKED_AT = 2000  # Files of a folder.
# What listings say of their clips, and a model is not to learn from.
_BOOKKEEPING = re.compile(
    r".*(split|fold|subset|licen[cs]e|samplerate|samplingrate)|take|duration(ms|s|sec)?|channels|sr"
)
_NORMAL = re.compile(r"(?<![a-z])(normal|good|ok|healthy)(?![a-z])", re.IGNORECASE)
_STRANGE = re.compile(r"(?<![a-z])(ab|not.?|non.?)(normal|ok|good)|anomal", re.IGNORECASE)


class AudioReader(Reader):
    def example(self, task: Task) -> Example:
        return tones(task)

    @staticmethod
    def parts(data: Data) -> dict[str, Path]:
        path = path_of(data)
        return CLIPS.parts(path) if path and path.is_dir() else {}

    def can_read(self, data: Data) -> bool:
        if (path := path_of(data)) and path.is_dir():  # Each clip may have a file of notes.
            files = list(itertools.islice(files_in(path), _LOOKED_AT))
            return 3 * sum(map(CLIPS.matches, files)) >= len(files) > 0
        if self.options.audio_column or (path and CLIPS.matches(path)):
            return True
        return bool(self._columns(next(read_blocks(data, self.reading))))

    def recognise(self, data: Data) -> Level | None:
        """Know folders of clips, and tables that have nothing else to learn from."""
        if not self.can_read(data):
            return None
        if (path := path_of(data)) and (path.is_dir() or CLIPS.matches(path)):
            return "example"
        table = next(read_blocks(data, self.reading))
        names = self.options.audio_column or self._columns(table)
        names = [names] if isinstance(names, str) else names
        # With no --target, one of the others is that.
        others = len(self._unread(table, names, self.task)) - (not self.task.target)
        return "example" if len(names) == 1 and (others <= 0 or self.task.task == "score") else None

    def _columns(self, table: Table) -> list[str]:
        dropped = [table.find(name) or name for name in self.options.drop]
        held = [name for name, cells in table.cells.items() if str(cells[0]).startswith(DATA_URL)]
        return file_columns(table, CLIPS, dropped) or held

    def read(self, data: Data, expected: Collection[str]) -> Examples:
        check_extra()
        if (examples := read_untabled(data)) is None:
            table = read_table(data, self.reading, expected)
            return with_clips(table, find_column(table, self.options), Finder(path_of(data), CLIPS))
        return self._of_folder(examples)

    def _of_folder(self, examples: Examples) -> Examples:
        otherwise = "To score new clips by how strange they are beside these, pass --task score."
        CLIPS.check_classes(examples, otherwise)
        return examples

    def check_unread(self, examples: Examples, task: Task) -> None:
        table = examples.table
        column = find_column(table, self.options)
        if not (unread := self._unread(table, [column], task)):
            return
        if not self.options.audio_column:
            raise MltkError(
                f"{table.source} has clips in {quoted(column)}, and also {listing(unread)}. To "
                "learn from both, train auto, trees or mlp on it as a table. For the clips alone, "
                f"pass --audio-column {shlex.quote(column)}."
            )
        notice(f"Learning from the clips alone, and not from {listing(unread)}.")

    def _unread(self, table: Table, clips: list[str], task: Task) -> list[str]:
        """Return the other columns that a model might learn from."""
        used = (*clips, *task.aside, task.group, task.order, *self.options.drop)
        taken = {table.find(name) for name in used if name}
        return [
            name
            for name in table.cells
            if name not in taken
            and len(table[name].distinct[0]) > 1
            and not (ID_NAME.search(name) or names_a_source(name))
            and not _BOOKKEEPING.fullmatch(name_key(name))
        ]

    def sketch(self, examples: Examples, task: Task) -> Sketch:
        return AudioSketch(task, tuple(self.options.drop))


class NormalReader(AudioReader):
    """For scores: reads the normal clips alone, where folders or names tell them from others."""

    @staticmethod
    def parts(data: Data) -> dict[str, Path]:
        path = path_of(data)
        return CLIPS.parts(path, classes=False) if path and path.is_dir() else {}

    def read(self, data: Data, expected: Collection[str]) -> Examples:
        examples = super().read(data, expected)
        table = examples.table
        names = table[FILE].texts() if table.find(FILE) else np.full(len(table), "")
        labels = table[LABEL].texts() if table.find(LABEL) else np.full(len(table), "")
        strange = np.array([bool(_STRANGE.search("/".join(Path(n).parts[-2:]))) for n in names])
        normal = np.array([bool(_NORMAL.search(x) and not _STRANGE.search(x)) for x in labels])
        kept = normal if normal.any() else ~strange
        if not kept.any():
            raise MltkError(f"No clip of {table.source} is normal, going by their names.")
        if not kept.all():
            notice(
                f"Left out {counted(int((~kept).sum()), 'clip')} of {table.source} not named as "
                "normal. `mltk evaluate --target label` says how well such ones are found."
            )
        return examples.take(np.flatnonzero(kept))

    def _of_folder(self, examples: Examples) -> Examples:
        return examples


def find_column(table: Table, options: AudioOptions) -> str:
    if options.audio_column:
        return table[options.audio_column].name
    if column := clip_column(table, [table.find(name) or name for name in options.drop]):
        return column
    raise MltkError(
        f"{table.source} has no column of sound files' names, such as 1.wav. If its names lack "
        "their endings, give it to --audio-column."
    )
