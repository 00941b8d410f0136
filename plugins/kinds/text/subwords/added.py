"""Added tokens, such as `[MASK]`, which are found in a text before it is split into words."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mltk.plugins import Value, op, take, where
from mltk.plugins.kinds.text.subwords import stream, trie
from mltk.plugins.kinds.text.subwords.stream import ADDED, BOUNDARY, NOTHING, Config, require


@dataclass(frozen=True)
class AddedTokens:
    """The codes of the tokens that are found in the raw text, and in the normalised text."""

    raw: dict[str, int]
    normalized: dict[str, int]

    @staticmethod
    def of(config: Config, normalize: Callable[[str], str] | None) -> "AddedTokens":
        tokens = config["added_tokens"]
        require(not any(t["single_word"] for t in tokens), "added tokens that must be whole words")
        raw = {t["content"]: ADDED + t["id"] for t in tokens if not t["normalized"]}
        late = {t["content"]: ADDED + t["id"] for t in tokens if t["normalized"]}
        # Only BPE keeps spaces, and so minds which of them another added token has taken.
        spaced = raw if config["model"]["type"] == "BPE" else raw | late
        require(not any(token[0].isspace() for token in spaced), "added tokens of spaces")
        return AddedTokens(raw, {normalize(t) if normalize else t: c for t, c in late.items()})

    @property
    def ids(self) -> dict[int, int]:
        """The id that each code above the characters stands for. A boundary's is NOTHING."""
        codes = (*self.raw.values(), *self.normalized.values())
        return {BOUNDARY: NOTHING} | {code: code - ADDED for code in codes}

    def find_normalized(self, codes: Value) -> Value:
        """Replace normalised tokens in a stream by their codes: the leftmost, and the longest."""
        if not self.normalized:
            return codes
        tokens, places = sorted(self.normalized, key=len), codes.size().arange()
        entries = [(list(map(ord, token)), number) for number, token in enumerate(tokens)]
        longest = trie.match(codes, entries).max(0)
        ends = places + take(np.array([*map(len, tokens), 1]), longest)
        # A place is sure to start something if all that starts before it has ended.
        zeros, ones = places.full_like(0).pad(0, 1, 0), places.full_like(1)
        ended = op("ScatterElements", zeros, ends, ones, reduction="add").cumsum()
        sure = ended.equals(zeros.size().arange())
        starts = stream.follow(sure.slice(0, -1).nonzero(), where(sure[ends], NOTHING, ends))
        found = take(np.array([*map(self.normalized.get, tokens), NOTHING]), longest)
        return where(longest > NOTHING, found, codes).compress(starts)
