"""Text whose answer is text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from mltk.plugins import (
    MIN_ROWS,
    Array,
    Data,
    Examples,
    Ragged,
    ReadOptions,
    Table,
    Task,
    counted,
    inform,
    notice,
    path_of,
)
from mltk.plugins.kinds.sequences.shape import Lengths, PairShape
from mltk.plugins.kinds.text import TextOptions, Unit, aligned
from mltk.plugins.kinds.text.encoding import TokenEncoder
from mltk.plugins.kinds.text.fitting import withhold
from mltk.plugins.kinds.text.identifiers import has_identifier, privacy_of, shared_in_texts
from mltk.plugins.kinds.text.preprocessor import LIMIT, TextPreprocessor
from mltk.plugins.kinds.text.vocabulary import Vocabulary, count_chunks, fit_vocabulary

if TYPE_CHECKING:
    from mltk.plugins import Dataset

_MOST_SYMBOLS = 300


@dataclass(frozen=True)
class PairsPreprocessor(TextPreprocessor):
    SAMPLE: ClassVar[tuple[int, int]] = (30, 20)
    BATCH: ClassVar[int] = 3000  # A beam or candidates multiply it.
    LIMITS: ClassVar[tuple[int, int | None]] = (LIMIT, None)  # An answer cannot be pooled.

    # What decides which identifiers the answers' vocabulary may hold.
    keep_rare: bool = False
    group: str | None = None

    @classmethod
    def fit(cls, examples: Examples, rows: Array, options: TextOptions, task: Task) -> Self:
        fitted = super().fit(examples, rows, options, task)
        return replace(fitted, keep_rare=task.keep_rare, group=task.group)

    @classmethod
    def settled(cls, options: TextOptions, texts: Array) -> TextOptions:
        """Keep case, which may matter to the answer, unless the source has only one."""
        cased = any(t != t.lower() for t in texts) and any(t != t.upper() for t in texts)
        keep_case = cased if options.keep_case is None else options.keep_case
        unit, size = unit_and_size(count_chunks(texts, not keep_case), len(texts), options.unit)
        size = options.vocabulary or size
        return replace(options, keep_case=keep_case, unit=unit, vocabulary=size)

    def fit_target(
        self, examples: Examples, options: TextOptions
    ) -> tuple[Vocabulary, Lengths, float]:
        """Return the answers' vocabulary, their lengths, and a high ratio to their sources'."""
        assert self.target
        texts = examples.table[self.target].texts()
        chunks = count_chunks(texts, fold=False)
        unit, size = unit_and_size(chunks, len(texts), options.target_unit)
        task = Task(keep_rare=self.keep_rare, group=self.group)
        privacy = privacy_of(examples.table, np.arange(len(texts)), task)
        withheld = withhold(chunks, shared_in_texts(texts, False, privacy), unit)
        vocabulary = fit_vocabulary(chunks, unit, False, options.vocabulary or size, 1, withheld)
        encoding = TokenEncoder(vocabulary, self.lengths.limit)
        counts = encoding.fit_ids(texts).lengths
        encoding.warn_truncated(encoding.too_long(texts[counts == encoding.limit]))
        ratios = counts / self.encoding.ids(examples.table[self.column].texts()).lengths
        lengths = Lengths.of(counts, min(encoding.limit, 2 * int(counts.max()) + 8))
        inform(
            f"Answers: {unit}; {len(vocabulary.tokens):,} are known, and an answer has "
            f"{lengths.usual:,} on average."
        )
        return vocabulary, lengths, round(float(np.quantile(ratios, 0.995)), 2)

    def too_long(self, texts: Iterable[str]) -> int:
        return TokenEncoder(self.vocabulary, self._answerable).too_long(texts)

    def warn_truncated(self, count: int) -> None:
        if count:
            notice(
                f"The answers to {counted(count, 'text')} of over {self._answerable:,} "
                f"{self.vocabulary.unit} may leave out the end: the longest in training had "
                f"{self.lengths.longest:,}. Split such a text into several."
            )

    @property
    def _answerable(self) -> int:
        """The longest source whose answer has room, as `fit_target` bounds an answer."""
        return min(self.lengths.limit, 2 * self.lengths.longest + 8)

    def stored_values(self) -> list[str]:
        return [*super().stored_values(), "the answers' vocabulary, and answers learnt by heart"]

    @property
    def shape(self) -> PairShape:
        return PairShape(**vars(super().shape))

    def tables(
        self, data: Data, reading: ReadOptions, expected: Collection[str]
    ) -> Iterator[Table]:
        pair = (self.column, str(self.target))
        path = None if isinstance(data, list) else path_of(data, stem=True)
        if path and (source := aligned.file_of(aligned.stem_of(path, pair), self.column)):
            if self.target in expected:
                return iter([aligned.read_aligned(path, pair, reading)])
            data = path if path.is_file() else source
        return super().tables(data, reading, expected)

    def transform(self, examples: Examples, target: Array, options: TextOptions) -> Dataset:
        from mltk.plugins.kinds.sequences.dataset import PairsDataset

        texts = examples.table[self.column].texts()
        return PairsDataset(texts, Ragged.of_rows(target), self.encoded)


def unit_and_size(chunks: Counter[str], texts: int, named: Unit | None) -> tuple[Unit, int | None]:
    """Choose a unit and a vocabulary's size: small for a small set, so that each token recurs."""
    total = chunks.total()
    lone = sum(n for c, n in chunks.items() if n == 1 or (n < MIN_ROWS and has_identifier(c)))
    letters = sum(len(chunk) * count for chunk, count in chunks.items())
    if named is not None:
        unit = named
    elif len(chunks) <= _MOST_SYMBOLS and lone < 0.002 * total and total > 1.5 * texts:
        unit = "symbols"
    else:
        unit = "characters" if letters < 25 * texts or total < 1.5 * texts else "subwords"
    floor = 2 * len({character for chunk in chunks for character in chunk})
    return unit, max(floor, min(8000, total // 80)) if unit == "subwords" else None
