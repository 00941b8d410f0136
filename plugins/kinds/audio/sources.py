"""Every form that sound comes in, as examples whose items are files, their bytes or samples."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mltk.plugins import (
    FILE,
    LABEL,
    Examples,
    Finder,
    MltkError,
    Table,
    as_examples,
    as_items,
    file_column,
    path_of,
    printable,
    sent_bytes,
)
from mltk.plugins.kinds.audio.decoding import CLIPS, Clip, Sound, from_samples

DATA_URL = "data:audio/"  # Begins a cell that holds its clip.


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
    return item if isinstance(item, bytes) else None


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


def clip_column(table: Table, aside: Collection[str] = ()) -> str | None:
    """Return the column that names clips, or holds them."""
    holding = (n for n, cells in table.cells.items() if str(cells[0]).startswith(DATA_URL))
    return file_column(table, CLIPS, aside) or next(holding, None)


def with_clips(table: Table, column: str, finder: Finder) -> Examples:
    """Return examples whose items are the column's clips."""
    sounds = [
        sent_bytes(cell, column, "a sound file") if cell.startswith(DATA_URL) else finder.find(cell)
        for cell in table[column].texts()
    ]
    others = [name for name in table.cells if name != column]
    return Examples(table, as_items(sounds), others[0] if len(others) == 1 else None)
