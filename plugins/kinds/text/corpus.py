"""Running text with no target, held as integer ids."""

from __future__ import annotations

import unicodedata
from collections import Counter
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from mltk.plugins import Array, Examples, Feeds, Lexicon, MltkError, Ragged, Task, evenly_spaced
from mltk.plugins.kinds.sequences.shape import FIRST, Lengths
from mltk.plugins.kinds.text import TextOptions
from mltk.plugins.kinds.text.alphabet import plain
from mltk.plugins.kinds.text.encoding import TokenEncoder
from mltk.plugins.kinds.text.fitting import withhold
from mltk.plugins.kinds.text.identifiers import SHAPES, privacy_of, shared_in_lines
from mltk.plugins.kinds.text.limits import MAX_TOKENS
from mltk.plugins.kinds.text.preprocessor import LIMIT, TextBase
from mltk.plugins.kinds.text.vocabulary import LONGEST, fit_vocabulary

if TYPE_CHECKING:
    from mltk.plugins import Dataset

_PASSAGE = 256  # Ids in a training example.


@dataclass(frozen=True)
class CorpusPreprocessor(TextBase, Lexicon):
    """An example is a passage of ids, with 0 between lines. Unknown words are left out."""

    @classmethod
    def fit(cls, examples: Examples, rows: Array, options: TextOptions, task: Task) -> Self:
        if options.vectors:
            raise MltkError("--vectors is for families that use word vectors, not learn them.")
        if options.target_unit:
            raise MltkError("--target-unit is for --task generate. Leave it out.")
        corpus, fold = examples.context, not options.keep_case
        lines = corpus.lines.take(rows)
        counts = np.bincount(lines.values, minlength=len(corpus.chunks))
        chunks: Counter[str] = Counter()
        for chunk, count in zip(corpus.chunks, counts.tolist(), strict=True):
            for part in plain(chunk, fold).split() if count else ():
                chunks[part] += count
        # A small corpus has few words that occur five times.
        least = options.min_count or int(np.clip(np.log10(counts.sum()) * 2 - 7, 1, 5))
        unit = options.unit or "words"
        shared = shared_in_lines(corpus.chunks, lines, fold, privacy_of(examples.table, rows, task))
        withheld = withhold(chunks, shared, unit)
        vocabulary = fit_vocabulary(chunks, unit, fold, options.vocabulary, least, withheld)
        tokens = [token for token in vocabulary.tokens if token not in SHAPES]  # They are no words.
        if vocabulary.unit == "words":  # Punctuation would take up places in every window.
            tokens = [token for token in tokens if unicodedata.category(token[0])[0] != "P"]
        vocabulary = replace(vocabulary, tokens=tuple(tokens))
        if len(vocabulary.tokens) < 2:
            raise MltkError(
                f"{examples.table.source} has under two words that occur {least} times or more. "
                "Give more text, or lower --min-count."
            )
        window = None if options.max_length else LIMIT
        lengths = Lengths(_PASSAGE, _PASSAGE, options.max_length or MAX_TOKENS, window)
        seen = len(vocabulary.tokens)
        return cls(corpus.column, (corpus.column,), None, lengths, vocabulary, seen, 0)

    def transform(self, examples: Examples, target: Array, options: TextOptions) -> Dataset:
        from mltk.plugins.kinds.sequences.dataset import SequenceDataset

        corpus = examples.context
        lines = corpus.lines.take(examples.items)
        used, chunks = np.unique(lines.values, return_inverse=True)
        tokens = TokenEncoder(self.vocabulary, 1024).ids(np.array(corpus.chunks, object)[used])
        known = tokens.values >= FIRST
        # One more chunk, a lone 0, ends each line.
        counts = np.bincount(tokens.owners[known], minlength=len(tokens))
        tokens = Ragged(np.append(tokens.values[known], np.int32(0)), np.append(counts, 1))
        chunks = np.insert(chunks.astype(np.int32), np.cumsum(lines.lengths), len(used))
        parts = np.array_split(chunks, 1 + len(chunks) // 1_000_000)
        ids = np.concatenate([tokens.take(part).values for part in parts])
        passages = Ragged(ids, np.array([len(ids)])).pieces(_PASSAGE)
        return SequenceDataset(passages, np.zeros(len(passages), np.int64))

    def sample(self, examples: Examples) -> Feeds:
        corpus = examples.context
        lines = corpus.lines.take(examples.take(evenly_spaced(len(examples), 63)).items)
        words = np.split(np.array(corpus.chunks, object)[lines.values], lines.starts[1:])
        texts = [" ".join(line)[: 8 * LONGEST] for line in words]
        return {"text": np.array([*texts[:8], "", *texts[8:]], object)}

    @property
    def words(self) -> tuple[str, ...]:
        return self.vocabulary.tokens

    def position(self, word: str) -> int:
        spelt = plain(word.strip(), self.vocabulary.fold)[:LONGEST]
        return self.vocabulary.ids.get(spelt, FIRST - 1) - FIRST
