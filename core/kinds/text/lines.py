"""Text with no target, in which each line is an example: for a language model."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from mltk.core.contract import Example
from mltk.core.errors import MltkError
from mltk.core.heads import Generate
from mltk.core.kinds.schema import Examples
from mltk.core.kinds.sequences.shape import LineShape
from mltk.core.kinds.text.corpus import running_text
from mltk.core.kinds.text.options import TextOptions
from mltk.core.kinds.text.pairs import unit_and_size
from mltk.core.kinds.text.schema import TextSchema
from mltk.core.kinds.text.vocabulary import count_chunks
from mltk.core.readers.table import Table, text_array
from mltk.core.readers.tables import Data
from mltk.core.settings import Reading
from mltk.core.tensors import Array, Feeds

if TYPE_CHECKING:
    from mltk.core.graphs import GraphBuilder

MAX_CHARACTERS = 500_000_000
_PASSAGE = re.compile(r"(?s)\S.{0,999}(?=\s|$)|\S{1,1000}")  # A longer line is several examples.


@dataclass(frozen=True)
class LinesSchema(TextSchema):
    SAMPLE: ClassVar[tuple[int, int]] = (30, 100)
    BATCH: ClassVar[int] = 4000  # Each position has a logit for every token.

    @classmethod
    def example(cls, task: str) -> Example:
        from mltk.core.kinds.text.examples import reviews

        texts = reviews("classify").data
        assert not isinstance(texts, Mapping)
        return Example("reviews", texts.iloc[:, :1], {"task": task})

    @classmethod
    def read(
        cls, data: Data, reading: Reading, options: TextOptions, expected: Collection[str]
    ) -> Examples:
        source, column, texts = running_text(data, reading, options)
        rows, passages, size = [], [], 0
        for number, text in enumerate(texts, 1):
            found = _PASSAGE.findall(text)
            passages += found
            rows += [number] * len(found)
            if (size := size + len(text)) > MAX_CHARACTERS:
                raise MltkError(
                    f"{source} has over {MAX_CHARACTERS:,} characters. Train on a part."
                )
        if not passages:
            raise MltkError(f"{source} has no text.")
        return Examples(Table(source, {column: text_array(passages)}, np.array(rows)))

    @classmethod
    def settled(cls, options: TextOptions, texts: Array) -> TextOptions:
        """What is written must read as text does, so case is kept and no word is unknown."""
        keep_case = options.keep_case is not False
        unit, size = unit_and_size(count_chunks(texts, not keep_case), len(texts), options.unit)
        return replace(
            options,
            keep_case=keep_case,
            unit=unit,
            vocabulary=options.vocabulary or (size and min(size, 4000)),
        )

    @property
    def shape(self) -> LineShape:
        return LineShape(**vars(super().shape))

    def drawn_back(self, graph: GraphBuilder, drawn: str) -> None:
        Generate("", self.vocabulary, self.lengths, 1).back(graph, drawn)

    def drawn_columns(self, drawn: Feeds) -> Feeds:
        return {self.column: np.array([text.strip() for text in drawn["prediction"]], object)}
