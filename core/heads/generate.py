"""Text as the answer."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from mltk.core.heads.head import Metrics, Supervised
from mltk.core.kinds.sequences.shape import Lengths
from mltk.core.kinds.text.alphabet import composed
from mltk.core.kinds.text.vocabulary import FIRST, Vocabulary
from mltk.core.readers.table import Column
from mltk.core.tensors import Array, Feeds, Port

if TYPE_CHECKING:
    from torch import Tensor

    from mltk.core.graphs import GraphBuilder


@dataclass(frozen=True)
class Generate(Supervised):
    """The network decodes: it gives int64 ids `[batch, any length]`, and a 0 ends a text.

    A target has the same form, padded with 0. The id 1 is an unknown token, which is written as
    nothing. The family has a loss of its own.

    Attributes:
        lengths: Of the training targets, in tokens. No answer is longer than `lengths.limit`.
        stretch: All but a few training targets have at most this many times their source's tokens.
        smoothing: `--label-smoothing`, for the family's loss.
    """

    task: ClassVar[str] = "generate"
    has_loss: ClassVar[bool] = False
    vocabulary: Vocabulary
    lengths: Lengths
    stretch: float
    smoothing: float = 0.0

    @property
    def outputs(self) -> int:
        return FIRST + len(self.vocabulary.tokens)

    def shape(self, target: Tensor) -> tuple[int | None, ...]:
        return (len(target), None)

    def answered(self, outputs: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        from torch.nn.functional import pad

        return pad(outputs, (0, self.lengths.limit - outputs.shape[1])), target

    def count(self, target: Tensor) -> int:
        return int((target > 0).sum())

    def read(self, column: Column) -> tuple[Array, Array]:
        texts = np.array([" ".join(composed(text).split()) for text in column.texts()], object)
        return texts, texts != ""

    def encode(self, truth: Array) -> Array:
        from mltk.core.kinds.text.encoding import Encoding

        ids = Encoding(self.vocabulary, self.lengths.limit).ids(truth)
        return np.fromiter(np.split(ids.values, ids.starts[1:]), object, len(ids))

    @functools.cached_property
    def _pieces(self) -> Array:
        """What each id adds to a text: `[0]` at its start, and `[1]` after that."""
        space = " " * self.vocabulary.whole
        later = ["", "", *(space + token for token in self.vocabulary.tokens)]
        return np.array([[piece.lstrip(" ") for piece in later], later], object)

    def back(self, graph: GraphBuilder, outputs: str) -> None:
        from mltk.core.graphs import ints

        limit, axis = self.lengths.limit, np.int64(1)
        width = 2 ** math.ceil(math.log2(limit))
        ids = graph.op("Slice", outputs, ints(0), ints(limit), ints(1))
        ids = graph.op(
            "Slice", graph.op("Pad", ids, ints(0, 0, 0, width)), ints(0), ints(width), ints(1)
        )
        ends = graph.op("CumSum", graph.op("Sub", np.int64(1), graph.op("Sign", ids)), axis)
        ids = graph.op("Where", graph.op("Equal", ends, np.int64(0)), ids, np.int64(0))
        rows = graph.op("Add", ids, self.outputs * np.sign(np.arange(width)))
        pieces = graph.op("Gather", self._pieces.ravel(), rows)
        while width > 1:  # Neighbours are joined in pairs, which halves the width.
            even, odd = (
                graph.op("Slice", pieces, ints(i), ints(width), ints(1), ints(2)) for i in (0, 1)
            )
            pieces, width = graph.op("StringConcat", even, odd), width // 2
        graph.output(graph.op("Squeeze", pieces, ints(1)), Port("prediction", "string", ("batch",)))

    def answers(self, outputs: Array) -> Feeds:
        texts = []
        for row in outputs[:, : self.lengths.limit].tolist():
            ids = row[: [*row, 0].index(0)]
            texts.append("".join([*self._pieces[0, ids[:1]], *self._pieces[1, ids[1:]]]))
        return {"prediction": np.array(texts, object)}

    def difference(self, answers: Feeds, expected: Feeds) -> float:
        return float((answers["prediction"] != expected["prediction"]).any())

    def metrics(self, answers: Feeds, truth: Array) -> Metrics:
        from mltk.core import metrics

        by_character = self.vocabulary.unit == "characters"
        return metrics.of_texts(truth.tolist(), answers["prediction"].tolist(), by_character)

    def trivial(self, count: int) -> Feeds:
        return {"prediction": np.full(count, "", object)}
