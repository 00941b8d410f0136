"""Reads word vectors: word2vec's text and binary formats, GloVe's, and a run that learnt them."""

import functools
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mltk.core.errors import MltkError, gist, notice
from mltk.core.kinds.text.alphabet import plain
from mltk.core.kinds.text.conll import suffix
from mltk.core.kinds.text.vocabulary import FIRST, LONGEST, Vocabulary
from mltk.core.readers.source import Source
from mltk.core.readers.tables import path_of
from mltk.core.tensors import Array

MOST_VECTORS, LARGEST = 500_000, 4096
_HEADER = re.compile(r"\s*(\d{1,12})\s+(\d{1,12})\s*")


def table_for(vocabulary: Vocabulary, path: Path) -> Array:
    """A vector for each id, at a length that suits a layer's input; zeros where there is none."""
    words, vectors = read_vectors(path)
    table = np.zeros((FIRST + len(vocabulary.tokens), vectors.shape[1]), np.float32)
    rows: dict[int, int] = {}  # Of `The` and `the`, the first in the file is the commoner.
    for row, word in enumerate(words):
        if id_ := vocabulary.ids.get(plain(word, vocabulary.fold)[:LONGEST]):
            rows.setdefault(id_, row)
    known = vectors[list(rows.values())]
    known = known - known.mean(0)  # All of word2vec's vectors lean one way, which says nothing.
    table[list(rows)] = known / (known.std() or 1)
    return table


def read_vectors(path: Path) -> tuple[list[str], Array]:
    path_of(path)
    return _read(path, path.stat().st_mtime_ns)


@functools.lru_cache(maxsize=1)
def _read(path: Path, modified: int) -> tuple[list[str], Array]:
    if path.is_dir() or suffix(path) == ".onnx":
        return _of_run(path if path.is_dir() else path.parent)
    source = Source(path)
    entries = _binary(source) if suffix(path) == ".bin" else _text(source)
    held = list(itertools.islice(entries, MOST_VECTORS + 1))
    if not held:
        raise MltkError(f"{path} has no word vectors.")
    if len(held) > MOST_VECTORS:
        notice(f"Read the first {MOST_VECTORS:,} vectors of {path}.")
    words, vectors = zip(*held[:MOST_VECTORS], strict=True)
    if not np.isfinite(stacked := np.stack(vectors)).all():
        raise MltkError(f"{path} holds NaN or infinity, so it is not word vectors.")
    return list(words), stacked


def _text(source: Source) -> Iterator[tuple[str, Array]]:
    size = 0
    for number, line in enumerate(source.lines(), 1):
        cells = (
            re.split(r"[ \t]+", line.strip(" \t\r\n"))
            if "\t" in line or "  " in line
            else line.strip(" \r\n").split(" ")
        )
        if cells == [""] or (not size and _HEADER.fullmatch(line)):
            continue
        size = size or len(cells) - 1
        try:
            if not 0 < size <= min(LARGEST, len(cells) - 1):
                raise ValueError
            yield " ".join(cells[:-size]), np.array(cells[-size:], np.float32)  # GloVe has ". . ."
        except ValueError:
            raise MltkError(
                f"{source}, line {number} is not a word and then its numbers, as many as on the "
                "other lines. Give a word2vec or GloVe file; a binary one must end in .bin."
            ) from None


def _binary(source: Source) -> Iterator[tuple[str, Array]]:
    """After the header, each word, a space, and its little-endian floats."""
    try:
        with source.open() as stream:
            header = _HEADER.fullmatch(stream.readline(64).decode("latin-1"))
            if not header or not 0 < int(header[2]) <= LARGEST:
                raise ValueError("its first line is not a count and a size")
            for _ in range(int(header[1])):
                letters = itertools.islice(iter(lambda: stream.read(1), b" "), 1000)
                word = b"".join(letters).decode(errors="replace").lstrip("\n")
                yield word, np.frombuffer(stream.read(4 * int(header[2])), "<f4", int(header[2]))
    except (ValueError, EOFError) as error:
        raise MltkError(f"{source} is not a whole binary word2vec file ({gist(error)}).") from None


def _of_run(folder: Path) -> tuple[list[str], Array]:
    import torch

    from mltk.core.trained import load_trained

    trained = load_trained(folder)
    if trained.blueprint.head.task != "embed":
        raise MltkError(f"{folder} is a run of '{trained.family.name}', which has no word vectors.")
    words = trained.blueprint.schema.shape.tokens
    ids = torch.arange(FIRST, FIRST + len(words))
    with torch.no_grad():
        return list(words), trained.model(ids[:, None], torch.ones_like(ids)).numpy()
