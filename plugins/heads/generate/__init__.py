"""Text as the answer."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from mltk.plugins import (
    Array,
    Charts,
    Feeds,
    Level,
    MeanMetric,
    Metrics,
    Supervised,
    Target,
    TargetType,
    Training,
)
from mltk.plugins.heads import plots
from mltk.plugins.kinds.sequences.shape import FIRST, Lengths
from mltk.plugins.kinds.text.alphabet import composed
from mltk.plugins.kinds.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    from torch import Tensor

    from mltk.plugins import Column, GraphBuilder, Value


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
    level: ClassVar[Level] = "sequence"
    target_type: ClassVar[TargetType] = "text"
    has_loss: ClassVar[bool] = False
    judged_by: ClassVar[str] = "chrf"  # BLEU and exact matches are 0 for all weak models.
    vocabulary: Vocabulary
    lengths: Lengths
    stretch: float
    smoothing: float = 0.0

    @classmethod
    def fit(cls, target: Target, options: Any) -> Self:
        from mltk.plugins.kinds.text.pairs import PairsPreprocessor

        source, training = target._preprocessor, target._examples.take(target.rows)
        assert isinstance(source, PairsPreprocessor)
        return cls(target.column.name, *source.fit_target(training, target._kind_options))

    def for_training(self, training: Training) -> Self:
        return replace(self, smoothing=training.label_smoothing)

    @property
    def outputs(self) -> int:
        return FIRST + len(self.vocabulary.tokens)

    def output_shape(self, target: Tensor) -> tuple[int | None, ...]:
        return (len(target), None)

    def flatten(self, outputs: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        from torch.nn.functional import pad

        return pad(outputs, (0, self.lengths.limit - outputs.shape[1])), target

    def count(self, target: Tensor) -> int:
        return int((target > 0).sum())

    def read(self, column: Column) -> tuple[Array, Array]:
        texts = np.array([" ".join(composed(text).split()) for text in column.texts()], object)
        return texts, texts != ""

    def encode(self, truth: Array) -> Array:
        from mltk.plugins.kinds.text.encoding import TextEncoder

        ids = TextEncoder(self.vocabulary, self.lengths.limit).ids(truth)
        return np.fromiter(np.split(ids.values, ids.starts[1:]), object, len(ids))

    def to_onnx(self, graph: GraphBuilder, outputs: Value) -> None:
        from mltk.plugins.kinds.text.decoding import decode_in_onnx

        decode_in_onnx(graph, outputs, self.vocabulary, self.lengths.limit)

    def predict(self, outputs: Array) -> Feeds:
        texts, pieces = [], self.vocabulary.pieces
        for row in outputs[:, : self.lengths.limit].tolist():
            ids = row[: [*row, 0].index(0)]
            texts.append("".join([*pieces[0, ids[:1]], *pieces[1, ids[1:]]]))
        return {"prediction": np.array(texts, object)}

    def unpad(self, outputs: Array, lengths: Array) -> Array:
        return np.pad(outputs, ((0, 0), (0, self.lengths.limit)))[:, : self.lengths.limit]

    def metrics(self, answers: Feeds, truth: Array) -> Metrics:
        from mltk.plugins.heads import metrics

        by_character = self.vocabulary.unit == "characters"
        return metrics.of_texts(truth.tolist(), answers["prediction"].tolist(), by_character)

    def baseline(self, count: int) -> Feeds:
        return {"prediction": np.full(count, "", object)}

    def mean_metrics(self, answers: Feeds, truth: Array) -> list[MeanMetric]:
        return [MeanMetric("exact_match", answers["prediction"] == truth)]

    def charts(self, answers: Feeds, truth: Array) -> Charts:
        edits, label = self.rank(answers, truth)[0], "share of characters to change"
        return {"Distance from the true text": lambda axes: plots.histogram(axes, edits, label)}

    def rank(self, answers: Feeds, truth: Array) -> tuple[Array, Feeds]:
        from rapidfuzz.distance import Levenshtein

        edits = list(map(Levenshtein.normalized_distance, answers["prediction"], truth))
        return np.array(edits), {"true": truth, "written": answers["prediction"]}
