"""Text with no target, in which each line is an example: for a language model."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from mltk.plugins import Array, Feeds, Invertible, listing, notice
from mltk.plugins.kinds.sequences.shape import LineShape
from mltk.plugins.kinds.text import TextOptions
from mltk.plugins.kinds.text.alphabet import plain
from mltk.plugins.kinds.text.pairs import unit_and_size
from mltk.plugins.kinds.text.preprocessor import LIMIT, TextPreprocessor
from mltk.plugins.kinds.text.vocabulary import count_chunks

if TYPE_CHECKING:
    from mltk.plugins import GraphBuilder, Value


@dataclass(frozen=True)
class LinesPreprocessor(TextPreprocessor, Invertible):
    SAMPLE: ClassVar[tuple[int, int]] = (30, 100)
    BATCH: ClassVar[int] = 4000  # Each position has a logit for every token.
    LIMITS: ClassVar[tuple[int, int | None]] = (LIMIT, LIMIT)

    @classmethod
    def settled(cls, options: TextOptions, texts: Array) -> TextOptions:
        """Keep case and leave no word unknown, so that what is written reads as text does."""
        keep_case = options.keep_case is not False
        unit, size = unit_and_size(count_chunks(texts, not keep_case), len(texts), options.unit)
        size = options.vocabulary or (size and min(size, 4000))
        return replace(options, keep_case=keep_case, unit=unit, vocabulary=size)

    def stored_values(self) -> list[str]:
        return [*super().stored_values(), "texts learnt by heart, which it can write out"]

    @property
    def shape(self) -> LineShape:
        return LineShape(**vars(super().shape))

    def inverse_to_onnx(self, graph: GraphBuilder, drawn: Value) -> None:
        from mltk.plugins.kinds.text.onnx_graph import decode_in_onnx

        decode_in_onnx(graph, drawn, self.vocabulary, self.lengths.limit)

    def inverse_transform(self, drawn: Feeds) -> Feeds:
        return {self.column: np.array([text.strip() for text in drawn["prediction"]], object)}

    def check_prompt(self, prompt: str) -> None:
        vocabulary = self.vocabulary
        parts = vocabulary.split(prompt) if vocabulary.whole else plain(prompt, vocabulary.fold)
        known = vocabulary.ids if vocabulary.whole else f" {vocabulary.alphabet}"
        if unknown := [part for part in dict.fromkeys(parts) if part not in known]:
            notice(
                f"The model does not know {listing(unknown)} of the prompt, and leaves that out."
            )
