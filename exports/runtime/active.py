"""`predict --to-label`: active learning. Picks rows that are uncertain, and unlike each other."""

import contextlib
import hashlib
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from mltk.core.contract.head import Supervised
from mltk.core.data.examples import Block
from mltk.core.errors import MltkError, counted, notice
from mltk.core.io import labelling
from mltk.core.io.numbers import read_numbers
from mltk.core.io.table import Table
from mltk.core.io.tables import Data, path_of, same_table
from mltk.core.onnx.ports import Array, Feeds, concatenate, renamed
from mltk.core.runs import store
from mltk.core.runs.config import read_config
from mltk.core.runs.spec import read_head
from mltk.exports.runtime.exported_file import ExportedFile

MOST = 10_000
_CANDIDATES = 5  # For each row that is wanted, so many of the most uncertain are compared.
_WIDTH = 128  # Of the sketch of an example's inputs.
_NEAREST = 1e-6  # The least distance between two rows.


def can_choose(model: ExportedFile) -> bool:
    """Say whether the model has one target, and one answer for each row."""
    stored = model.metadata
    one_target = "target" in stored["head"] and not any(o.target for o in model.answers.values())
    return stored["level"] == "example" and one_target and model.spec.preprocessor.follows_rows


def to_label(
    model: ExportedFile, answered: Iterable[tuple[Block, Feeds]], count: int, files: list[Path]
) -> Feeds:
    """Return the rows to label, of those that have no target, in the data or in the `files`.

    They have their `row`, the data's columns, an empty one for the target, and the `prediction`.
    """
    if not (can_choose(model) and isinstance(head := read_head(model.metadata), Supervised)):
        raise MltkError("--to-label is for a model with one target, and one answer for each row.")
    if not 1 <= count <= MOST:
        raise MltkError(f"--to-label takes from 1 to {MOST:,} rows, not {count:,}.")
    kept: list[Feeds] = []
    start, random = 0, np.random.default_rng(0)
    earlier = [labelling.read_labels(path, head.target)[0] for path in files]
    for block, answers in answered:
        table, rows = block.table, start + np.arange(len(block.table))
        start += len(table)
        if not block.feeds:
            continue
        target = table.find(head.target)
        labelled = _is_labelled(table, rows, head.target, earlier)
        shown = {name: table[name].texts() for name in table.layout if name != target}
        shown |= {n: v for n, v in block.columns.items() if n == "file" and not shown}
        own = {labelling.ROW: rows, head.target: np.full(len(rows), "", object)}
        own |= {} if head.target == labelling.PREDICTION else {"prediction": answers["prediction"]}
        columns = {labelling.ROW: rows} | renamed(shown, own) | own
        unsure = head.scorer(head, answers).uncertainty()
        if unsure is None and not kept:
            notice("The model does not say how sure it is, so the rows are chosen for variety.")
        unsure = 1 + 1e-3 * random.random(len(rows)) if unsure is None else unsure
        columns |= {"\0unsure": unsure, "\0features": _features(block.feeds, answers, len(rows))}
        columns["\0inputs"] = _hashes(block.feeds, rows)
        kept = [_most_unsure([*kept, _take(columns, ~labelled)], count)]
    if not kept or not len(kept[0][labelling.ROW]):
        raise MltkError(f"Every row has its {head.target!r}. Give data with rows that have none.")
    del kept[0]["\0inputs"]
    chosen = spread_out(kept[0].pop("\0unsure"), kept[0].pop("\0features"), count)
    if len(chosen) < count:
        notice(f"Found only {counted(len(chosen), 'different row')} with no target.")
    return _take(kept[0], chosen)


def spread_out(uncertainty: Array, features: Array, count: int) -> Array:
    """Return, in turn, the row with the most uncertainty times distance from those before it."""
    unit = _unit(features)
    distance = np.ones(len(unit), np.float32)
    chosen: list[int] = []
    for _ in range(min(count, len(unit))):
        chosen.append(int(np.argmax((1e-9 + uncertainty) * np.sqrt(distance))))
        distance = np.minimum(distance, (1 - unit @ unit[chosen[-1]]).clip(_NEAREST))
        distance[chosen[-1]] = 0
    return np.array(chosen)


def label_files(model: ExportedFile) -> list[Path]:
    """Return the files of `--labels` that the run beside the model was given."""
    return [Path(file) for file in _config(model).get("labels", ()) if Path(file).is_file()]


def labels_of(model: ExportedFile, data: Data, reading: dict[str, Any]) -> list[Path]:
    """Return the `label_files`, if they were given for this data."""
    with contextlib.suppress(MltkError, OSError, KeyError):
        config, path = _config(model), path_of(data)
        if path and path.samefile(config["data"]) and same_table(path, config, reading):
            return label_files(model)
    return []


def _config(model: ExportedFile) -> dict[str, Any]:
    run = model.path if model.path.is_dir() else model.path.parent  # It may not be exported.
    with contextlib.suppress(MltkError):
        return read_config(run / store.CONFIG)
    return {}


def _is_labelled(block: Table, rows: Array, target: str, labelled: list[Table]) -> Array:
    """Mask the rows that have a target, or whose number or cells a `labelled` table has."""
    done = block[target].present() if block.find(target) else np.zeros(len(block), bool)
    for table in labelled:
        if table.find(labelling.ROW):
            done |= np.isin(rows, read_numbers(table[labelling.ROW]).values)
        if names := labelling.shared_columns(table, block, target):
            known, own = (
                zip(*(labelling.cell_keys(side[name]) for name in names), strict=True)
                for side in (table, block)
            )
            done |= list(map(set(known).__contains__, own))
    return done


def _most_unsure(parts: list[Feeds], count: int) -> Feeds:
    """Return the candidates among these. Copies of one example would crowd out all others."""
    names = dict.fromkeys(name for part in parts for name in part)  # JSON lines may add a column.
    blank = [np.full(len(part[labelling.ROW]), "", object) for part in parts]
    every = concatenate([dict.fromkeys(names, b) | p for b, p in zip(blank, parts, strict=True)])
    first = np.unique(every["\0inputs"], return_index=True)[1]
    order = first[np.argsort(-every["\0unsure"][first], kind="stable")]
    return _take(every, order[: max(_CANDIDATES * count, 200)])


def _hashes(feeds: Feeds, rows: Array) -> Array:
    """Return a number for each row, which its copies share."""
    inputs = [values for values in feeds.values() if len(values) == len(rows)] or [rows]
    cells = (map(_as_bytes, values.reshape(len(rows), -1)) for values in inputs)
    return np.array(
        [hashlib.blake2b(b"".join(own)).digest()[:8] for own in zip(*cells, strict=True)]
    )


def _as_bytes(values: Array) -> bytes:
    return repr(values.tolist()).encode() if values.dtype == object else values.tobytes()


def _features(feeds: Feeds, answers: Feeds, count: int) -> Array:
    """Return vectors that are near if examples have like inputs, and like probabilities."""
    sketch = np.zeros((count, _WIDTH), np.float32)
    for name, values in feeds.items():
        if len(values) != count or not values.size:
            continue
        flat, offset = values.reshape(count, -1), zlib.crc32(name.encode())
        if flat.dtype == object:
            for row, texts in enumerate(flat):
                words = " ".join(texts)[:2000].lower().split()
                places = [zlib.crc32(word.encode(), offset) % _WIDTH for word in words]
                sketch[row, places] += 1 / np.sqrt(max(1, len(words)))
        else:  # Random Fourier features of a number's size, or of the means of a picture's bands.
            parts = np.array_split(flat, min(flat.shape[1], _WIDTH), 1)
            means = np.nan_to_num(np.stack([part.mean(1) for part in parts], 1))
            mixing = np.random.default_rng(offset).normal(size=(len(parts), _WIDTH))
            sketch += _unit(np.sin(1 + np.arcsinh(means) @ mixing * 2 / len(parts) ** 0.5))
    chances = np.sqrt(answers.get("probabilities", np.zeros((count, 0))))
    return np.hstack([_unit(sketch), _unit(chances)]).astype(np.float32)


def _unit(vectors: Array) -> Array:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12))


def _take(columns: Feeds, rows: Array) -> Feeds:
    return {name: values[rows] for name, values in columns.items()}
