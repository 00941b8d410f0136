"""Every form that sound comes in, as examples whose items are files, their bytes or samples."""

import contextlib
import io
import os
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mltk.plugins import (
    FILE,
    LABEL,
    Examples,
    Finder,
    MltkError,
    ReadOptions,
    Table,
    as_examples,
    as_items,
    file_column,
    file_columns,
    name_key,
    part_named,
    path_of,
    printable,
    read_table,
    sent_bytes,
    silenced,
    text_array,
)
from mltk.plugins.kinds.audio.decoding import CLIPS, Clip, Sound, from_samples

DATA_URL = "data:audio/"  # Begins a cell that holds its clip.
_FILE_COLUMN = re.compile("f(ile)?name|(file|audio|clip|wav)(name|path|file|id)?|path")


def read_untabled(data: Any, label: str = LABEL) -> Examples | None:
    """Read clips, with their classes in the column `label`. Return None for a table."""
    if (path := path_of(data)) and path.is_dir():
        return CLIPS.read_folder(path, label)
    if path:
        sounds: list[Sound] = [path] if CLIPS.matches(path) else []
    else:
        sounds = _in_memory(data)
    paths = [printable(sound) for sound in sounds if isinstance(sound, Path)]
    columns = {FILE: paths} if len(paths) == len(sounds) else {}
    return as_examples(path or Path("the data"), sounds, columns) if sounds else None


def _in_memory(data: Any) -> list[Sound]:
    if isinstance(data, Mapping) and "rate" in data and np.ndim(data["rate"]):
        return of_feeds(data) if getattr(data.get("audio"), "ndim", 0) == 2 else []
    items = data if isinstance(data, list | tuple) and not _is_pair(data) else [data]
    if any(isinstance(item, np.ndarray) for item in items):
        raise MltkError("Samples need their rate. Give each clip as (samples, rate).")
    sounds = [_sound(item) for item in items]
    return [] if None in sounds else [sound for sound in sounds if sound is not None]


def _is_pair(item: Any) -> bool:
    return (
        isinstance(item, tuple) and len(item) == 2 and isinstance(item[1], int | float | np.number)
    )


def _sound(item: Any) -> Sound | None:
    if isinstance(item, str | os.PathLike):
        return Path(item).expanduser()
    if _is_pair(item):
        return from_samples(*item)
    if isinstance(item, Mapping) and "rate" in item and not isinstance(item.get("audio", ""), str):
        return of_example(item)
    if isinstance(item, Mapping) and {"array", "sampling_rate"} <= item.keys():  # Of `datasets`.
        return from_samples(item["array"], item["sampling_rate"])
    content = item.read() if isinstance(item, io.BufferedIOBase | io.RawIOBase) else item
    return content if isinstance(content, bytes) else None


def of_feeds(feeds: Mapping[str, Any]) -> list[Sound]:
    """Return the clips of a batch of the file's own inputs."""
    names = [name for name in ("audio", "lengths", "rate") if name in feeds]
    if len({len(feeds[name]) for name in names}) > 1:
        raise MltkError("There must be a length and a rate for each clip.")
    rows = zip(*(feeds[name] for name in names), strict=True)
    return [of_example(dict(zip(names, row, strict=True))) for row in rows]


def of_example(example: Mapping[str, Any]) -> Clip:
    """Return the clip that has `audio`, a `rate` and perhaps its entry of `lengths`."""
    clip = from_samples(example["audio"], example.get("rate"))
    length = example.get("lengths", clip.size)
    if not (isinstance(length, int | np.integer) and 0 <= length <= clip.size):
        raise MltkError("A length must be from 1 to the number of samples.")
    return Clip(clip.samples[:length], clip.rate)


def clip_columns(table: Table, aside: Collection[str] = ()) -> list[str]:
    """Return the columns that name clips, if perhaps without their endings, or that hold them."""
    firsts = {name: str(cells[0]) for name, cells in table.cells.items() if name not in aside}
    held = (name for name, cell in firsts.items() if cell.startswith(DATA_URL))
    named = (name for name in firsts if _FILE_COLUMN.fullmatch(name_key(name)))
    folder = table.source.path.parent
    bare = (name for name in named if _names_a_clip(firsts[name], folder))
    return file_columns(table, CLIPS, aside) or [*held, *bare]


def _names_a_clip(stem: str, folder: Path) -> bool:
    """Look no deeper than two folders, since the table may be any, and lie anywhere."""
    if not re.fullmatch(r"\w[\w /+-]{0,200}", stem):
        return False
    paths = (path for above in ("", "*/", "*/*/") for path in folder.glob(f"{above}{stem}.*"))
    return any(map(CLIPS.matches, paths))


def clip_column(table: Table, aside: Collection[str] = ()) -> str | None:
    return file_column(table, CLIPS, aside) or next(iter(clip_columns(table, aside)), None)


def with_listed_columns(
    examples: Examples, folder: Path, wanted: Callable[[str], bool]
) -> Examples:
    """Add the `wanted` columns of a table that lies with a folder's clips, and names them."""
    assert examples.items is not None
    above = [folder / ".."] if part_named(folder.resolve().name) else []
    homes = dict.fromkeys([folder, CLIPS.unwrapped(folder), *above])
    for path in (path for home in homes for path in sorted(home.glob("*.[ct]sv"))):
        with silenced(), contextlib.suppress(MltkError):  # It need not be a table of these clips.
            listed = read_table(path, ReadOptions())
            names = [n for n in listed.cells if wanted(n) and not examples.table.find(n)]
            if names and (column := clip_column(listed)):
                finder = Finder(path, CLIPS)
                rows = {finder.find(c).resolve(): n for n, c in enumerate(listed[column].texts())}
                places = np.array([rows.get(own.resolve(), -1) for own in examples.items])
                if (places >= 0).mean() > 0.5:
                    texts = {n: np.append(listed[n].texts(), "")[places].tolist() for n in names}
                    return with_columns(examples, texts)
    return examples


def with_columns(examples: Examples, columns: Mapping[str, list[str]]) -> Examples:
    table = examples.table
    cells = table.cells | {name: text_array(texts) for name, texts in columns.items()}
    return replace(examples, table=Table(table.source, cells, table.rows))


def with_clips(table: Table, column: str, finder: Finder) -> Examples:
    """Return examples whose items are the column's clips."""
    sounds = [
        sent_bytes(cell, column, "a sound file") if cell.startswith(DATA_URL) else finder.find(cell)
        for cell in table[column].texts()
    ]
    others = [name for name in table.cells if name != column]
    return Examples(table, as_items(sounds), others[0] if len(others) == 1 else None)
