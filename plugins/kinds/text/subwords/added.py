"""Added tokens, such as `[MASK]`, which are found in a text before it is split into words."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

from mltk.plugins import Value, where
from mltk.plugins.kinds.text.subwords import trie
from mltk.plugins.kinds.text.subwords.stream import ADDED, BOUNDARY, NOTHING, Config, require

_MOST_NORMALIZED = 200  # Each is compared with each.


@dataclass(frozen=True)
class AddedTokens:
    """The codes of the tokens that are found in the raw text, and in the normalised text."""

    raw: dict[str, int]
    normalized: dict[str, int]

    @staticmethod
    def of(config: Config, normalize: Callable[[str], str] | None) -> "AddedTokens":
        tokens = config["added_tokens"]
        require(not any(t["single_word"] for t in tokens), "added tokens that must be whole words")
        require(not any(t["content"][0].isspace() for t in tokens), "added tokens of spaces")
        raw = {t["content"]: ADDED + t["id"] for t in tokens if not t["normalized"]}
        late = {t["content"]: ADDED + t["id"] for t in tokens if t["normalized"]}
        if normalize is None and not (raw and _overlap([*raw, *late])):
            return AddedTokens(raw | late, {})
        late = {normalize(token) if normalize else token: code for token, code in late.items()}
        require(not _overlap(list(late)), "added tokens that can overlap")
        return AddedTokens(raw, late)

    @property
    def ids(self) -> dict[int, int]:
        """The id that each code above the characters stands for. A boundary's is NOTHING."""
        codes = (*self.raw.values(), *self.normalized.values())
        return {BOUNDARY: NOTHING} | {code: code - ADDED for code in codes}

    def find_normalized(self, codes: Value) -> Value:
        """Replace each of the normalised tokens in a stream by its code."""
        if not self.normalized:
            return codes
        entries = [(list(map(ord, token)), code) for token, code in self.normalized.items()]
        tokens = trie.match(codes, entries).max(0)
        starts, places = tokens > NOTHING, codes.size().arange()
        ends = places + tokens.lookup({code: len(token) for token, code in entries}, 0)
        inside = places < ends.compress(starts).pad(1, 0, 0)[starts.cumsum()]
        return where(starts, tokens, codes).compress(starts | ~inside)


def _overlap(tokens: list[str]) -> bool:
    """Say whether two matches of these tokens could share a character."""
    return len(tokens) > _MOST_NORMALIZED or any(
        (first != second and first in second)
        or any(second.startswith(first[cut:]) for cut in range(1, len(first)))
        for first, second in itertools.product(tokens, repeat=2)
    )
