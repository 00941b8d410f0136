"""Reads clips for training: folders, and tables that name them."""

import itertools
import re
from collections.abc import Collection
from pathlib import Path

import numpy as np

from mltk.plugins import (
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
    command_line,
    counted,
    files_in,
    listing,
    name_key,
    notice,
    path_of,
    quoted,
    read_blocks,
    read_table,
    unread_columns,
)
from mltk.plugins.kinds.audio import AudioOptions
from mltk.plugins.kinds.audio.decoding import CLIPS, check_extra
from mltk.plugins.kinds.audio.example import tones
from mltk.plugins.kinds.audio.groups import names_a_source
from mltk.plugins.kinds.audio.normal import find_faulty
from mltk.plugins.kinds.audio.sketch import AudioSketch
from mltk.plugins.kinds.audio.sources import (
    clip_column,
    clip_columns,
    read_untabled,
    with_clips,
    with_listed_columns,
)

_LOOKED_AT = 2000  # Files of a folder.
# What listings say of their clips, and a model is not to learn from.
_BOOKKEEPING = re.compile(
    r".*(split|fold|subset|licen[cs]e|samplerate|samplingrate)|take|duration(ms|s|sec)?|channels|sr"
)
_NOTES = (".txt", ".json", ".csv", ".tsv", ".lab", ".xml", ".textgrid", ".md", ".pdf", "")


class AudioReader(Reader):
    def example(self, task: Task) -> Example:
        return tones(task)

    @staticmethod
    def parts(data: Data) -> dict[str, Path]:
        path = path_of(data)
        return CLIPS.parts(path) if path and path.is_dir() else {}

    def can_read(self, data: Data) -> bool:
        if (path := path_of(data)) and path.is_dir():
            files = list(itertools.islice(files_in(path), _LOOKED_AT))
            others = sum(not (CLIPS.matches(own) or own.suffix.lower() in _NOTES) for own in files)
            return sum(map(CLIPS.matches, files)) > others
        if self.options.audio_column or (path and CLIPS.matches(path)):
            return True
        return bool(self._columns(next(read_blocks(data, self.reading))))

    def recognise(self, data: Data) -> Level | None:
        """Know folders of clips, and tables that have nothing else to learn from."""
        if (path := path_of(data)) and (path.is_dir() or CLIPS.matches(path)):
            return "example" if self.can_read(data) else None
        table, named = next(read_blocks(data, self.reading)), self.options.audio_column
        if len(names := [named] if named else self._columns(table)) != 1:
            return None
        # With no --target, one of the others is that.
        others = len(self._unread(table, names, self.task)) - (not self.task.target)
        return "example" if others <= 0 or self.task.task == "score" else None

    def _columns(self, table: Table) -> list[str]:
        return clip_columns(table, [table.find(name) or name for name in self.options.drop])

    def read(self, data: Data, expected: Collection[str]) -> Examples:
        check_extra()
        if (examples := read_untabled(data)) is None:
            table = read_table(data, self.reading, expected)
            return with_clips(table, find_column(table, self.options), Finder(path_of(data), CLIPS))
        if (path := path_of(data)) and path.is_dir():
            asked = set(map(name_key, expected)) - {name_key(self.task.target or LABEL)}
            examples = with_listed_columns(
                examples, path, lambda n: names_a_source(n) or name_key(n) in asked
            )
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
                f"pass --audio-column {command_line(column)}."
            )
        notice(f"Learning from the clips alone, and not from {listing(unread)}.")

    def _unread(self, table: Table, clips: list[str], task: Task) -> list[str]:
        """Return the other columns that a model might learn from."""
        used = (*clips, *task.aside, task.group, task.order, *self.options.drop)
        return [
            name
            for name in unread_columns(table, used)
            if not (names_a_source(name) or _BOOKKEEPING.fullmatch(name_key(name)))
        ]

    def sketch(self, examples: Examples, task: Task) -> Sketch:
        return AudioSketch(task)


class NormalReader(AudioReader):
    """For scores: reads the normal clips alone, where folders or names tell them from others."""

    @staticmethod
    def parts(data: Data) -> dict[str, Path]:
        path = path_of(data)
        return CLIPS.parts(path, classes=False) if path and path.is_dir() else {}

    def read(self, data: Data, expected: Collection[str]) -> Examples:
        examples = super().read(data, expected)
        source, faulty = examples.table.source, find_faulty(examples)
        if faulty.all():
            raise MltkError(f"No clip of {source} is normal, going by their names.")
        if faulty.any():
            notice(
                f"Left out {counted(int(faulty.sum()), 'clip')} of {source} marked as not normal. "
                "`mltk evaluate` with --target says how well such ones are found."
            )
        elif unread := self._unread(
            examples.table, [find_column(examples.table, self.options)], self.task
        ):
            notice(f"Every clip of {source} is learnt as normal, whatever its {listing(unread)}.")
        return examples.take(np.flatnonzero(~faulty))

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
