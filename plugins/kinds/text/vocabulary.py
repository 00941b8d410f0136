"""The tokens that a model knows, and how they are learnt from text."""

import functools
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from mltk.plugins import Array, Ragged
from mltk.plugins.kinds.sequences.shape import FIRST
from mltk.plugins.kinds.text import Unit
from mltk.plugins.kinds.text.alphabet import MARK, composed, fit_alphabet, plain, role, words_in
from mltk.plugins.kinds.text.identifiers import HIDDEN, shape_token, tally

LONGEST = 32  # Words are told apart by this many characters, and no subword has more.

MOST_WORDS, _MOST_SUBWORDS = 100_000, 8000
_SUBWORD = 16  # Composed characters.
# A subword takes the space before it, and never joins letters to digits or punctuation.
_SPANS = r" ?[\p{L}\p{M}]+| ?\p{N}+| ?[^ ]\p{M}*"


@dataclass(frozen=True)
class Vocabulary:
    unit: Unit
    fold: bool  # Whether case, and the like, is ignored.
    alphabet: str  # Taken apart, as `plain` leaves it.
    tokens: tuple[str, ...]  # Composed, and commonest first.
    sort_marks: bool = False  # Whether the marks on a letter count as the same in any order.

    @property
    def whole(self) -> bool:
        """Whether text is split first and then looked up, and not split by the longest match."""
        return self.unit in ("words", "symbols")

    @functools.cached_property
    def ids(self) -> dict[str, int]:
        """By each token's plain spelling."""
        ids: dict[str, int] = {}
        for id_, token in enumerate(self.tokens, FIRST):
            ids.setdefault(plain(token, self.fold, self.sort_marks)[:LONGEST], id_)
        return ids

    @functools.cached_property
    def pieces(self) -> Array:
        """What each id adds to a text: `[0]` at its start, and `[1]` after that."""
        space = " " if self.whole else ""
        later = ["", "", *(space + token for token in self.tokens)]
        return np.array([[piece.lstrip(" ") for piece in later], later], object)

    @functools.cached_property
    def encoded(self) -> list[tuple[Array, int, Ragged]]:
        """The training texts, a limit and their ids, once `TokenEncoder.fit_ids` has had them."""
        return []

    def describe(self) -> str:
        """Say in a phrase what it holds of the training texts."""
        names = "" if self.unit == "characters" else ", among which may be names"
        return f"a vocabulary of {len(self.tokens):,} {self.unit}{names}"

    def split(self, text: str) -> list[str]:
        """Return the normalised spellings of a text's tokens, as the graph finds them."""
        text = plain(text, self.fold, self.sort_marks)
        if self.whole:
            return words_in(text) if self.unit == "words" else text.split()
        text = "".join(f" {chunk}" for chunk in text.split())[self.unit == "characters" :]
        result, start = [], 0
        while start < len(text):
            ends = range(min(start + self._longest, len(text)), start, -1)
            known = [end for end in ends if text[start:end] in self.ids]
            clean = (end for end in known if end == len(text) or role(text[end]) != MARK)
            end = next(clean, known[0] if known else start + 1)
            result.append(text[start:end])
            start = end
        return result

    @functools.cached_property
    def _longest(self) -> int:
        return max(map(len, self.ids), default=1)


def count_chunks(texts: Iterable[str], fold: bool) -> Counter[str]:
    """Count each normalised stretch between spaces. No token reaches across a space."""
    raw: Counter[str] = Counter()
    for text in texts:
        raw.update(text.split())
    counts: Counter[str] = Counter()
    for chunk, count in raw.items():
        for part in plain(chunk, fold).split():
            counts[part] += count
    return counts


def count_words(chunks: Mapping[str, int]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for chunk, count in chunks.items():
        for word in words_in(chunk):
            counts[word] += count
    return counts


def fit_vocabulary(
    chunks: Mapping[str, int],
    unit: Unit,
    fold: bool,
    most: int | None,
    least: int = 1,
    withheld: Collection[str] = (),
) -> Vocabulary:
    """Return the `most` commonest tokens of `chunks` that are seen at least `least` times.

    A word or symbol that is `withheld` counts as the token for its shape, and gives no subwords.
    """
    alphabet = fit_alphabet(chunks, fold)
    if unit in ("words", "symbols"):
        counts = count_words(chunks) if unit == "words" else Counter(chunks)
        for word in withheld:
            count = counts.pop(word)
            if shape := shape_token(*tally(word[:LONGEST])):
                counts[shape] += count
        tokens = commonest(counts, least)[: most or MOST_WORDS]
        return Vocabulary(unit, fold, alphabet, tuple(map(composed, tokens)), sort_marks=True)
    letters = Counter({" ": sum(chunks.values())})
    for chunk, count in chunks.items():
        for character in composed(chunk):
            letters[character] += count
    most = most or _MOST_SUBWORDS
    tokens = commonest(letters, least)[:most]
    if unit == "subwords":
        tokens = list(dict.fromkeys([*tokens, *_merges(chunks, most, withheld)]))
    short = (token for token in tokens if len(plain(token, fold)) <= LONGEST)
    return Vocabulary(unit, fold, alphabet, tuple(short)[:most], sort_marks=True)


def commonest(counts: Mapping[str, int], least: int) -> list[str]:
    return sorted((key for key in counts if counts[key] >= least), key=lambda k: (-counts[k], k))


def _merges(chunks: Mapping[str, int], size: int, withheld: Collection[str]) -> list[str]:
    """Byte-pair encoding's pieces (Sennrich et al., 2016), in the order that they were merged."""
    from tokenizers import Regex, Tokenizer, models, pre_tokenizers, trainers

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(_SPANS), "isolated")
    trainer = trainers.BpeTrainer(
        vocab_size=size, min_frequency=2, max_token_length=_SUBWORD, show_progress=False
    )

    def public(chunk: str) -> str:
        return "".join(HIDDEN if word in withheld else word for word in words_in(chunk))

    lines = (f" {composed(public(chunk))}" * count for chunk, count in chunks.items())
    tokenizer.train_from_iterator(lines, trainer)
    pieces: dict[str, int] = tokenizer.get_vocab()
    return sorted((piece for piece in pieces if HIDDEN not in piece), key=pieces.__getitem__)
