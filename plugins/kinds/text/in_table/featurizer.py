"""A column of free text, beside a table's others."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mltk.plugins import (
    Array,
    Batching,
    Column,
    Feeds,
    Privacy,
    Runner,
    concatenate,
    evenly_spaced,
    name_key,
    quoted,
)
from mltk.plugins.kinds.sequences.batching import consecutive
from mltk.plugins.kinds.text.encoding import sizes
from mltk.plugins.kinds.text.limits import MAX_CHARACTERS

_WHO = (
    "customer|client|user|member|patient|passenger|employee|student|person|contact|owner|applicant"
    "|guest|buyer|driver|candidate"
)
_PERSON = re.compile(rf"({_WHO})?(full|first|last|sur|given|family)?name|{_WHO}")
_GLANCE = 4000  # Characters that are enough to tell what a cell is.
_ROWS = 64  # In a batch. A row takes 1 MB to count, and more to attend to.
_CHARACTERS = 2**17  # In a batch, padding included.


@dataclass(frozen=True)
class TextField:
    """What is learnt from the column is in its `TextEncoder`."""

    name: str

    def decode(self, column: Column) -> Array:
        texts = np.where(column.present(), column.texts(), "")
        if any(len(text) > MAX_CHARACTERS for text in texts):
            column.table.source.notice(
                f"a text in {quoted(self.name)} has over {MAX_CHARACTERS:,} characters, and the "
                "rest of it does not count."
            )
        return np.array([text[:MAX_CHARACTERS] for text in texts], object)


class TextRowsBatching(Batching):
    """Runs a table's rows a few at a time, and fewer where their texts are long."""

    def run(self, feeds: Feeds, run: Runner) -> Feeds:
        lengths = sum(sizes(values) for values in feeds.values() if values.dtype == object)
        parts = list(consecutive(np.asarray(lengths), _CHARACTERS, _ROWS))
        if len(parts) < 2:
            return run(feeds)
        return concatenate([run({name: v[part] for name, v in feeds.items()}) for part in parts])


def is_free_text(column: Column) -> bool:
    """Tell whether cells that are neither numbers nor dates are phrases, and not codes."""
    distinct = column.distinct[0]
    texts = [distinct[place][:_GLANCE] for place in evenly_spaced(len(distinct), 200)]
    words = np.mean([sum(any(map(str.isalpha, w)) for w in text.split()) for text in texts])
    # Chinese, Japanese and Thai have no spaces to count.
    unspaced = np.mean([sum(c >= "\u0e00" and c.isalpha() for c in text) for text in texts]) >= 6
    hardly_repeats = len(distinct) > max(20, column.present().sum() / 2)
    return bool(unspaced or words >= 2 if hardly_repeats else len(distinct) > 100 and words >= 5)


def holds_names(name: str, texts: Sequence[str] | Array) -> bool:
    """Tell whether a column names people. Rare words of a name would be one person's statistic."""
    some = [texts[place] for place in evenly_spaced(len(texts), 200) if texts[place]]
    is_short = bool(some) and np.median([len(text.split()) for text in some]) <= 6
    return bool(_PERSON.fullmatch(name_key(name)) and is_short)


def has_shared_word(texts: Array, privacy: Privacy) -> bool:
    words = (
        pd.Series([str(text).casefold() for text in texts])
        .str.findall(r"[^\W\d_]+")
        .explode()
        .dropna()
    )
    codes, distinct = pd.factorize(words)
    return bool(privacy.shared(codes, len(distinct), words.index.to_numpy()).any())
