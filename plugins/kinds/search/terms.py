"""The word index, for BM25 (Robertson and Zaragoza, 2009), made from the encoder's own tokens.

A text has a term for each word, and one for the first letters of each token, which makes "heated"
meet "heating". So the file needs no second tokeniser, and no language needs a stemmer. A term is
known by a hash: for a word the sum of its tokens' codes, and for a stem a negative code.
"""

import json
import zlib
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mltk.plugins import Array, Ragged
from mltk.plugins.kinds.text.subwords.tokenizer import Tokenizer

LEVELS = 255  # Of a posting's weight.
_STEM = 5  # Letters.
_K1, _B = 1.2, 0.75
_MOST_POSTINGS = 20_000  # Of a term; its weakest are dropped. It bounds a query's time.
_BLOCK = 10_000  # Passages.


class Codes(NamedTuple):
    """For each token. One with no letter or digit has the codes 0."""

    words: Array
    stems: Array
    continues: Array  # Whether it goes on with the word before it.

    @staticmethod
    def of(tokenizer: Tokenizer, size: int) -> "Codes":
        library = tokenizer.library
        prefix = json.loads(tokenizer.definition)["model"].get("continuing_subword_prefix")
        codes = Codes(np.zeros(size, np.int32), np.zeros(size, np.int32), np.zeros(size, bool))
        special = library.get_added_tokens_decoder()
        for token, number in library.get_vocab().items():
            inside = token.startswith(prefix) if prefix else not token.startswith(("▁", "Ġ"))
            text = (token.removeprefix(prefix) if prefix else token.lstrip("▁Ġ")).casefold()
            if any(map(str.isalnum, text)) and number not in special:
                codes.words[number] = 1 + zlib.crc32(text.encode()) % (2**31 - 1)
                codes.stems[number] = -1 - zlib.crc32(text[:_STEM].encode()) % (2**31 - 1)
                codes.continues[number] = inside
        return codes

    def terms(self, texts: Ragged) -> tuple[Array, Array]:
        """Return each term's key and text. A special token at each text's end parts the words."""
        words = self.words[texts.values].astype(np.int64)
        ends = (words > 0) & ~np.append(self.continues[texts.values[1:]], False)
        keys = [np.diff(words.cumsum()[ends], prepend=0), self.stems[texts.values[words > 0]]]
        owners = texts.owners
        return np.concatenate(keys), np.concatenate([owners[ends], owners[words > 0]])


class Postings(NamedTuple):
    """The passages of each term. The first stands for every unknown term, and weighs nothing."""

    keys: Array  # int64 [terms], rising.
    idf: Array  # float32 [terms]
    offsets: Array  # int32 [terms + 1], of each term's entries in the next two.
    passages: Array  # int32
    weights: Array  # uint8: the term's count there, saturated, in LEVELS.

    @staticmethod
    def of(passages: Ragged, codes: Codes) -> "Postings":
        count = len(passages)
        blocks = np.array_split(np.arange(count), -(-count // _BLOCK))
        found = [_counted(*codes.terms(passages.take(rows)), rows) for rows in blocks]
        keys, owners, counts = map(np.concatenate, zip(*found, strict=True))
        keys, terms, frequency = np.unique(keys, return_inverse=True, return_counts=True)
        telling = (frequency <= count / 2) | (count < 20)
        terms, owners, counts = (values[telling[terms]] for values in (terms, owners, counts))
        sizes = np.bincount(owners, counts, count)
        saturated = counts / (counts + _K1 * (1 - _B + _B * sizes[owners] / max(sizes.mean(), 1)))
        weights = np.ceil(LEVELS * saturated).astype(np.uint8)

        order = np.lexsort((~weights, terms))
        ranks = np.arange(len(order)) - np.searchsorted(terms[order], terms[order])
        kept = order[ranks < _MOST_POSTINGS]
        kept = kept[np.lexsort((owners[kept], terms[kept]))]  # In the order of the memory.
        idf = np.log1p((count - frequency + 0.5) / (frequency + 0.5))[telling]
        return Postings(
            np.append(np.iinfo(np.int64).min, keys[telling]),
            np.append(0, idf).astype(np.float32),
            np.cumsum([0, 1, *frequency[telling].clip(max=_MOST_POSTINGS)]).astype(np.int32),
            np.append(0, owners[kept]).astype(np.int32),
            np.append(0, weights[kept]).astype(np.uint8),
        )

    def scores(self, queries: Ragged, codes: Codes, count: int) -> Array:
        """Return `[queries, count]`: each passage's BM25, as a share of the most it could be."""
        keys, owners = codes.terms(queries)
        terms = np.searchsorted(self.keys, keys, "right") - 1
        terms[self.keys[terms] != keys] = 0
        used, columns = np.unique(terms, return_inverse=True)
        asked = sparse.csr_array((self.idf[terms], (owners, columns)), (len(queries), len(used)))
        shape = len(self.keys), count
        index = sparse.csr_array((self.weights, self.passages, self.offsets), shape)[used]
        most = LEVELS * asked.sum(1).clip(1e-6)[:, None]
        return np.asarray((asked @ index).toarray() / most, np.float32)


def _counted(keys: Array, owners: Array, rows: Array) -> tuple[Array, Array, Array]:
    """Return each different pair of a key and its passage among `rows`, and how often it comes."""
    distinct, terms = np.unique(keys, return_inverse=True)
    pairs, counts = np.unique(terms * len(rows) + owners, return_counts=True)
    places, own = np.divmod(pairs, len(rows))
    return distinct[places], rows[own].astype(np.int32), counts.astype(np.float32)
