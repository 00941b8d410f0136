"""Text whose answer is text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from mltk.core.contract import Example
from mltk.core.errors import inform
from mltk.core.heads import Generate, Head
from mltk.core.kinds.schema import Examples
from mltk.core.kinds.sequences.ragged import Ragged
from mltk.core.kinds.sequences.shape import Lengths, PairShape
from mltk.core.kinds.text import aligned
from mltk.core.kinds.text.encoding import Encoding
from mltk.core.kinds.text.options import TextOptions, Unit
from mltk.core.kinds.text.schema import TextSchema
from mltk.core.kinds.text.vocabulary import count_chunks, learn_vocabulary
from mltk.core.readers.table import Table
from mltk.core.readers.tables import Data, path_of
from mltk.core.settings import Reading
from mltk.core.tensors import Array

if TYPE_CHECKING:
    from mltk.core.training.data import Dataset

_MOST_SYMBOLS = 300


@dataclass(frozen=True)
class PairsSchema(TextSchema):
    SAMPLE: ClassVar[tuple[int, int]] = (30, 20)
    BATCH: ClassVar[int] = 3000  # A beam or candidates multiply it.

    @classmethod
    def example(cls, task: str) -> Example:
        from mltk.core.kinds.text.examples import spelling

        return spelling()

    @classmethod
    def settled(cls, options: TextOptions, texts: Array) -> TextOptions:
        """Case may matter to the answer, unless the source has only one."""
        cased = any(text != text.lower() for text in texts) and any(
            text != text.upper() for text in texts
        )
        keep_case = cased if options.keep_case is None else options.keep_case
        unit, size = unit_and_size(count_chunks(texts, not keep_case), len(texts), options.unit)
        return replace(
            options, keep_case=keep_case, unit=unit, vocabulary=options.vocabulary or size
        )

    def own_head(self, examples: Examples, options: TextOptions) -> Head:
        assert self.target
        texts = examples.table[self.target].texts()
        chunks = count_chunks(texts, fold=False)
        unit, size = unit_and_size(chunks, len(texts), options.target_unit)
        vocabulary = learn_vocabulary(chunks, unit, False, options.vocabulary or size)
        encoding = Encoding(vocabulary, self.lengths.limit)
        counts = encoding.ids(texts).lengths
        encoding.say_cut(encoding.too_long(texts[counts == encoding.limit]))
        ratios = counts / self.encoding.ids(examples.table[self.column].texts()).lengths
        lengths = Lengths.of(counts, min(encoding.limit, 2 * int(counts.max()) + 8))
        inform(
            f"Answers: {unit}; {len(vocabulary.tokens):,} are known, and an answer has "
            f"{lengths.usual:,} on average."
        )
        return Generate(
            self.target, vocabulary, lengths, round(float(np.quantile(ratios, 0.995)), 2)
        )

    @property
    def shape(self) -> PairShape:
        return PairShape(**vars(super().shape))

    def tables(self, data: Data, reading: Reading, expected: Collection[str]) -> Iterator[Table]:
        pair = (self.column, str(self.target))
        path = None if isinstance(data, list) else path_of(data, stem=True)
        if path and (source := aligned.file_of(aligned.stem_of(path, pair), self.column)):
            if self.target in expected:
                return iter([aligned.read_aligned(path, pair, reading)])
            data = path if path.is_file() else source
        return super().tables(data, reading, expected)

    def dataset(self, examples: Examples, target: Array, options: TextOptions) -> Dataset:
        from mltk.core.kinds.sequences.dataset import PairsDataset

        texts = examples.table[self.column].texts()
        return PairsDataset(self.encoded(texts), Ragged.of_rows(target), texts)


def unit_and_size(chunks: Counter[str], texts: int, named: Unit | None) -> tuple[Unit, int | None]:
    """A subword must be seen often enough to be learnt, so a small set gets a small vocabulary."""
    total = chunks.total()
    lone = sum(count == 1 for count in chunks.values())
    letters = sum(len(chunk) * count for chunk, count in chunks.items())
    if named is not None:
        unit = named
    elif len(chunks) <= _MOST_SYMBOLS and lone < 0.002 * total and total > 1.5 * texts:
        unit = "symbols"
    else:
        unit = "characters" if letters < 25 * texts or total < 1.5 * texts else "subwords"
    floor = 2 * len({character for chunk in chunks for character in chunk})
    return unit, max(floor, min(8000, total // 80)) if unit == "subwords" else None
