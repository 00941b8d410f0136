"""Columns of free text beside a table's others: which they are, and what is stored of them."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from safetensors.numpy import load, save

from mltk.plugins import (
    Array,
    Batching,
    Column,
    Features,
    Featurizer,
    Feeds,
    Origin,
    Port,
    Privacy,
    Runner,
    Supervision,
    Task,
    concatenate,
    evenly_spaced,
    inform,
    listing,
    name_key,
    quoted,
)
from mltk.plugins.kinds.hashing import hash_texts, word_counts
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


class TextRowsBatching(Batching):
    """Runs a table's rows a few at a time, and fewer where their texts are long."""

    def run(self, feeds: Feeds, run: Runner) -> Feeds:
        lengths = sum(sizes(values) for values in feeds.values() if values.dtype == object)
        parts = list(consecutive(np.asarray(lengths), _CHARACTERS, _ROWS))
        if len(parts) < 2:
            return run(feeds)
        return concatenate([run({name: v[part] for name, v in feeds.items()}) for part in parts])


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
    batching = TextRowsBatching()

    ngrams: tuple[TfidfProjection, ...] = ()
    vectors: VectorProjection | None = None

    @classmethod
    def recognise(cls, column: Column, rows: Array, options: Any, task: Task) -> bool | str:
        if not (options.free_text and _is_free_text(column)):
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

    def fit_transform(
        self, inputs: Feeds, supervision: Supervision, options: Any
    ) -> tuple[Self, list[Features]]:
        from mltk.plugins.kinds.text.in_table import ngrams, vectors

        projections, features = [], []
        for name, texts in inputs.items():
            inform(f"Learning the n-grams of {listing([name])}.")
            personal = supervision.privacy.min_rows > 1 and _holds_names(name, texts)
            vocabulary, weights, own = ngrams.fit_transform(name, texts, supervision, personal)
            projections.append(TfidfProjection(name, vocabulary, save(weights)))
            features.append(own)
        fitted = replace(self, ngrams=tuple(projections))
        if self.vectors:  # A run that goes on keeps its encoder.
            published, weights = self.vectors.published, load(self.vectors.weights)
        elif source := options.pretrained:
            published = PublishedEncoder.read(source, np.concatenate(list(inputs.values())))
            weights = {n: np.ascontiguousarray(v) for n, v in published.weights(source).items()}
        else:
            return fitted, features
        weights, more = vectors.fit_transform(inputs, published, weights, supervision)
        return replace(fitted, vectors=VectorProjection(published, save(weights))), features + more

    def to_onnx(self, inputs: Mapping[str, Value]) -> Value:
        from mltk.plugins.kinds.text.in_table import ngrams, vectors

        parts = [
            ngrams.to_onnx(p.vocabulary, load(p.weights), inputs[p.column]) for p in self.ngrams
        ]
        if own := self.vectors:
            parts.append(vectors.to_onnx(own.published, load(own.weights), inputs.values()))
        return parts[0].op("Concat", *parts[1:], axis=1)

    def fingerprints(self, values: Array) -> Array:
        return hash_texts(values)

    def rough_features(self, values: Array) -> Array:
        return word_counts(values, 32)

    @property
    def origin(self) -> Origin | None:
        return self.vectors.published.origin if self.vectors else None

    def stored_values(self) -> list[str]:
        return [f"of {quoted(p.column)}, {p.vocabulary.describe()}" for p in self.ngrams]


def _is_free_text(column: Column) -> bool:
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
