"""Reads word vectors: word2vec's text and binary formats, GloVe's, and a run that learnt them."""

import functools
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mltk.plugins import Array, MltkError, RunLoader, Source, error_summary, notice, path_of
from mltk.plugins.kinds.sequences.shape import FIRST
from mltk.plugins.kinds.text.alphabet import plain
from mltk.plugins.kinds.text.conll import suffix
from mltk.plugins.kinds.text.vocabulary import LONGEST, Vocabulary

MOST_VECTORS, LARGEST = 500_000, 4096
_HEADER = re.compile(r"\s*(\d{1,12})\s+(\d{1,12})\s*")


def table_for(vocabulary: Vocabulary, words: list[str], vectors: Array) -> Array:
    """Return a vector for each id, scaled to suit a layer's input; zeros where there is none."""
    table = np.zeros((FIRST + len(vocabulary.tokens), vectors.shape[1]), np.float32)
    rows: dict[int, int] = {}  # Of `The` and `the`, the first in the file is the commoner.
    for row, word in enumerate(words):
        if id_ := vocabulary.ids.get(plain(word, vocabulary.fold)[:LONGEST]):
            rows.setdefault(id_, row)
    known = vectors[list(rows.values())]
    known = known - known.mean(0)  # All of word2vec's vectors lean one way, which says nothing.
    table[list(rows)] = known / (known.std() or 1)
    return table


def read_vectors(path: Path, load_run: RunLoader | None = None) -> tuple[list[str], Array]:
    path_of(path)
    return _read(path, path.stat().st_mtime_ns, load_run)


@functools.lru_cache(maxsize=1)
def _read(path: Path, modified: int, load_run: RunLoader | None) -> tuple[list[str], Array]:
    if path.is_dir() or suffix(path) == ".onnx":
        assert load_run
        return _of_run(load_run(path if path.is_dir() else path.parent))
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
        uneven = "\t" in line or "  " in line  # Otherwise a plain split does, and is quicker.
        stripped = line.strip(" \t\r\n")
        cells = re.split(r"[ \t]+", stripped) if uneven else stripped.split(" ")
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
        cause = error_summary(error)
        raise MltkError(f"{source} is not a whole binary word2vec file ({cause}).") from None


def _of_run(trained: Any) -> tuple[list[str], Array]:
    import torch

    if trained.spec.level != "corpus":
        family = trained.family.name
        raise MltkError(f"{trained.path} is a run of '{family}', which has no word vectors.")
    words = trained.spec.preprocessor.shape.tokens
    ids = torch.arange(FIRST, FIRST + len(words))
    with torch.no_grad():
        return list(words), trained.model(ids[:, None], torch.ones_like(ids)).numpy()
