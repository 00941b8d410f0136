"""Tags that mark spans (BIO, and BIOES or BILOU), and the entities that they make."""

import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from mltk.plugins import Array

_SPAN_TAG = re.compile(r"O|[BIESLU](-.+)?", re.IGNORECASE)
_UNKNOWN = re.compile(r"[\W_]+|\W?(unk|unknown|x|pad|ignore)\W?|-1|-100", re.IGNORECASE)


class Sentence(NamedTuple):
    text: str
    bounds: list[tuple[int, int]]  # Each word's first character, and the one after its last.

    @classmethod
    def of_words(cls, words: Sequence[str]) -> "Sentence":
        stops = np.cumsum([len(word) + 1 for word in words]).tolist()
        bounds = [(stop - 1 - len(word), stop - 1) for word, stop in zip(words, stops, strict=True)]
        return cls(" ".join(words), bounds)

    @classmethod
    def at_spaces(cls, text: str) -> "Sentence":
        return cls(text, [word.span() for word in re.finditer(r"\S+", text)])

    @property
    def words(self) -> list[str]:
        return [self.text[start:stop] for start, stop in self.bounds]


def marks_spans(tags: Collection[str]) -> bool:
    begins = any(tag[:2].upper() in ("B", "B-", "I-") for tag in tags)
    return begins and all(map(_SPAN_TAG.fullmatch, tags))


def is_unknown(tag: str) -> bool:
    """Say whether a tag, among those that mark spans, stands for one that is not known."""
    return _UNKNOWN.fullmatch(tag) is not None


def legal_transitions(tags: Sequence[str]) -> Array:
    """Return `[before, after]`: whether one tag may follow another. An O stands for an edge."""
    roles, types = np.array([tag[0].upper() for tag in tags]), np.array([tag[2:] for tag in tags])
    is_open, continues = np.isin(roles, ["B", "I"])[:, None], np.isin(roles, ["I", "E", "L"])
    must_close = is_open & np.isin(roles, ["E", "L"]).any()
    return np.where(continues, is_open & (types[:, None] == types), ~must_close)


def spans(tags: Array, sequences: Array) -> set[tuple[int, int, str]]:
    """Return each span's first position, last position and type.

    As in CoNLL's scorer, an I that follows no tag of its type begins a span. E and L end one,
    and S and U are a whole one.
    """
    ranges: list[tuple[int, int, str]] = []
    open_ = None  # The sequence and the type of a span that may go on.
    for position, (tag, sequence) in enumerate(zip(tags, sequences.tolist(), strict=True)):
        role, type_ = tag[0].upper(), tag[2:]
        if role in "IEL" and open_ == (sequence, type_):
            ranges[-1] = (ranges[-1][0], position, type_)
        elif role != "O":
            ranges.append((position, position, type_))
        open_ = (sequence, type_) if role in "BI" else None
    return set(ranges)


def entities(
    sentence: Sentence, tags: Sequence[str], chances: Sequence[float]
) -> list[dict[str, Any]]:
    """Return a sentence's entities. Each has the probability of its least likely tag."""
    return [
        {
            "start": (start := sentence.bounds[first][0]),
            "end": (end := sentence.bounds[last][1]),
            "label": label,
            "text": sentence.text[start:end],
            "probability": min(chances[first : last + 1]),
        }
        for first, last, label in sorted(spans(np.array(tags, object), np.zeros(len(tags))))
    ]
