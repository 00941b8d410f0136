"""Columns of free text beside a table's others: which they are, and what is stored of them."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from safetensors.numpy import load, save

from mltk.plugins import (
    Array,
    Column,
    Features,
    Featurizer,
    Feeds,
    Port,
    Privacy,
    Supervision,
    Task,
    evenly_spaced,
    inform,
    listing,
    name_key,
    quoted,
)
from mltk.plugins.kinds.hashing import chained, hash_texts, word_counts
from mltk.plugins.kinds.sequences.batching import consecutive
from mltk.plugins.kinds.table.unusable import RARE
from mltk.plugins.kinds.text.encoding import sizes
from mltk.plugins.kinds.text.limits import MAX_CHARACTERS
from mltk.plugins.kinds.text.published import PublishedEncoder
from mltk.plugins.kinds.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    from mltk.plugins import Value

_WHO = (
    "customer|client|user|member|patient|passenger|employee|student|person|contact|owner|applicant"
    "|guest|buyer|driver|candidate"
)
_PERSON = re.compile(rf"({_WHO})?(full|first|last|sur|given|family)?name|{_WHO}")
_GLANCE = 4000  # Characters that are enough to tell what a cell is.
_ROWS = 64  # In a batch. A row takes 1 MB to count, and more to attend to.
_CHARACTERS = 2**17  # In a batch, padding included.


def text_batches(inputs: Feeds) -> Iterator[slice]:
    """Yield a table's rows a few at a time, and fewer where their texts are long."""
    lengths = np.zeros(len(next(iter(inputs.values()))), int)
    lengths += sum(sizes(values) for values in inputs.values() if values.dtype == object)
    return consecutive(lengths, _CHARACTERS, _ROWS)


@dataclass(frozen=True)
class TfidfProjection:
    """What `ngrams.py` has learnt of one column."""

    column: str
    vocabulary: Vocabulary
    weights: bytes  # In safetensors' format.


@dataclass(frozen=True)
class VectorProjection:
    """A pretrained encoder, with what `vectors.py` has learnt of all the columns."""

    published: PublishedEncoder
    weights: bytes  # In safetensors' format.


@dataclass(frozen=True)
class TextFeaturizer(Featurizer):
    """The modules that fit and write graphs import onnx, so each method imports its own."""

    flag = "text"
    description = "free text; '' if missing"
    decodes_requests = True
    order = 3  # Any column of phrases is text, so the others are asked first.

    ngrams: tuple[TfidfProjection, ...] = ()
    vectors: VectorProjection | None = None

    @classmethod
    def recognise(cls, column: Column, rows: Array, options: Any, task: Task) -> bool | str:
        if not (options.free_text and is_free_text(column)):
            return False
        texts = column.texts()[rows]
        if task.keep_rare or not _holds_names(column.name, texts):
            return True
        return _has_shared_word(texts, Privacy.of(column.table, rows, task)) or RARE

    def port(self, name: str) -> Port:
        return Port(name, "string", ("batch",))

    def decode(self, column: Column) -> Array:
        texts = np.where(column.present(), column.texts(), "")
        if any(len(text) > MAX_CHARACTERS for text in texts):
            column.table.source.notice(
                f"a text in {quoted(column.name)} has over {MAX_CHARACTERS:,} characters, and the "
                "rest of it does not count."
            )
        return np.array([text[:MAX_CHARACTERS] for text in texts], object)

    def batches(self, inputs: Feeds) -> Iterator[slice]:
        return text_batches(inputs)

    def fit_ngrams(self, inputs: Feeds, supervision: Supervision) -> tuple[Self, list[Features]]:
        from mltk.plugins.kinds.text.in_table import ngrams

        projections, features = [], []
        for name, texts in inputs.items():
            inform(f"Learning the n-grams of {listing([name])}.")
            personal = supervision.privacy.min_rows > 1 and _holds_names(name, texts)
            vocabulary, weights, own = ngrams.fit_transform(name, texts, supervision, personal)
            projections.append(TfidfProjection(name, vocabulary, save(weights)))
            features.append(own)
        return replace(self, ngrams=tuple(projections)), features

    def fit_transform(
        self, inputs: Feeds, supervision: Supervision, options: Any
    ) -> tuple[Self, list[Features]]:
        from mltk.plugins.kinds.text.in_table import vectors

        fitted, features = self.fit_ngrams(inputs, supervision)
        if self.vectors:  # A run of format 2 that goes on keeps its encoder.
            published, weights = self.vectors.published, load(self.vectors.weights)
            weights, more = vectors.fit_frozen(inputs, published, weights, supervision)
        elif found := vectors.fit_transform(
            inputs, _is_prose(inputs), features, supervision, options
        ):
            published, weights, more = found
        else:
            return fitted, features
        fitted = replace(fitted, vectors=VectorProjection(published, save(weights)))
        return replace(fitted, origin=published.origin), features + more

    def to_onnx(self, inputs: Mapping[str, Value]) -> Value:
        from mltk.plugins.kinds.text.in_table import ngrams, vectors

        parts = [
            ngrams.to_onnx(p.vocabulary, load(p.weights), inputs[p.column]) for p in self.ngrams
        ]
        if own := self.vectors:
            parts.append(vectors.to_onnx(own.published, load(own.weights), inputs.values()))
        return parts[0].op("Concat", *parts[1:], axis=1)

    def fingerprints(self, inputs: Feeds) -> Array:
        return functools.reduce(chained, map(hash_texts, inputs.values()))

    def rough_features(self, inputs: Feeds) -> Array:
        return np.hstack([word_counts(texts, 32) for texts in inputs.values()])

    def profiled(self, inputs: Feeds) -> Feeds:
        return {name: text_lengths(texts) for name, texts in inputs.items()}

    def stored_values(self) -> list[str]:
        return [f"of {quoted(p.column)}, {p.vocabulary.describe()}" for p in self.ngrams]


def text_lengths(texts: Array) -> Array:
    """Return how many characters each text has, or NaN if it is missing."""
    return np.array([len(text) or np.nan for text in texts], float)


def _is_prose(inputs: Feeds) -> bool:
    """Tell whether an encoder could know more of some column than its n-grams do."""
    return any(not _holds_names(name, texts) for name, texts in inputs.items())


def is_free_text(column: Column) -> bool:
    """Tell whether cells that are neither numbers nor dates are phrases, and not codes."""
    distinct = column.distinct[0]
    texts = [distinct[place][:_GLANCE] for place in evenly_spaced(len(distinct), 200)]
    words = np.mean([sum(any(map(str.isalpha, w)) for w in text.split()) for text in texts])
    # Chinese, Japanese and Thai have no spaces to count.
    unspaced = np.mean([sum(c >= "\u0e00" and c.isalpha() for c in text) for text in texts]) >= 6
    hardly_repeats = len(distinct) > max(20, column.present().sum() / 2)
    return bool(unspaced or words >= 2 if hardly_repeats else len(distinct) > 100 and words >= 5)


def _holds_names(name: str, texts: Sequence[str] | Array) -> bool:
    """Tell whether a column names people. Rare words of a name would be one person's statistic."""
    some = [texts[place] for place in evenly_spaced(len(texts), 200) if texts[place]]
    is_short = bool(some) and np.median([len(text.split()) for text in some]) <= 6
    return bool(_PERSON.fullmatch(name_key(name)) and is_short)


def _has_shared_word(texts: Array, privacy: Privacy) -> bool:
    folded = pd.Series([str(text).casefold() for text in texts])
    words = folded.str.findall(r"[^\W\d_]+").explode().dropna()
    codes, distinct = pd.factorize(words)
    return bool(privacy.shared(codes, len(distinct), words.index.to_numpy()).any())
