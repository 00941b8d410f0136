"""Text as the answer."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from mltk.plugins import (
    Array,
    Charts,
    Feeds,
    Layout,
    Level,
    MeanMetric,
    Metrics,
    MltkError,
    Scorer,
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


class AsSequence(Layout):
    """An answer is up to `width` ids, and is padded with 0."""

    decodes = True

    def check(self, outputs: Tensor, target: Tensor) -> None:
        from torch import Tensor, int64

        ids = isinstance(outputs, Tensor) and outputs.dtype == int64
        if not ids or outputs.shape[:-1] != (len(target),):
            raise MltkError("In evaluation mode the network must decode: int64 [batch, length].")

    def flatten(self, outputs: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        from torch.nn.functional import pad

        return pad(outputs, (0, self.width - outputs.shape[1])), target

    def count(self, target: Tensor) -> int:
        return int((target > 0).sum())

    def unpad(self, outputs: Array, lengths: Array) -> Array:
        return np.pad(outputs, ((0, 0), (0, self.width)))[:, : self.width]


class TextScorer(Scorer["Generate"]):
    judged_by = "chrf"  # BLEU and exact matches are 0 for all weak models.

    def mean_metrics(self) -> list[MeanMetric]:
        return [MeanMetric("exact_match", self.answers["prediction"] == self.truth)]

    def charts(self) -> Charts:
        edits, label = self.rank()[0], "share of characters to change"
        return {"Distance from the true text": lambda axes: plots.histogram(axes, edits, label)}

    def rank(self) -> tuple[Array, Feeds]:
        from rapidfuzz.distance import Levenshtein

        written = self.answers["prediction"]
        edits = list(map(Levenshtein.normalized_distance, written, self.truth))
        return np.array(edits), {"true": self.truth, "written": written}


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
    scorer: ClassVar[type[TextScorer]] = TextScorer
    vocabulary: Vocabulary
    lengths: Lengths
    stretch: float
    smoothing: float = 0.0

    @classmethod
    def fit(cls, target: Target, options: Any) -> Self:
        from mltk.plugins.kinds.text.pairs import PairsPreprocessor

        source, training = target.preprocessor, target.examples.take(target.rows)
        assert isinstance(source, PairsPreprocessor)
        return cls(target.column.name, *source.fit_target(training, target.kind_options))

    def for_training(self, training: Training) -> Self:
        return replace(self, smoothing=training.label_smoothing)

    @property
    def outputs(self) -> int:
        return FIRST + len(self.vocabulary.tokens)

    @property
    def layout(self) -> Layout:
        return AsSequence(self.lengths.limit)

    def read(self, column: Column) -> tuple[Array, Array]:
        texts = np.array([" ".join(composed(text).split()) for text in column.texts()], object)
        return texts, texts != ""

    def encode(self, truth: Array) -> Array:
        from mltk.plugins.kinds.text.encoding import TokenEncoder

        ids = TokenEncoder(self.vocabulary, self.lengths.limit).ids(truth)
        return np.fromiter(np.split(ids.values, ids.starts[1:]), object, len(ids))

    def to_onnx(self, graph: GraphBuilder, outputs: Value) -> None:
        from mltk.plugins.kinds.text.onnx_graph import decode_in_onnx

        decode_in_onnx(graph, outputs, self.vocabulary, self.lengths.limit)

    def predict(self, outputs: Array) -> Feeds:
        texts, pieces = [], self.vocabulary.pieces
        for row in outputs[:, : self.lengths.limit].tolist():
            ids = row[: [*row, 0].index(0)]
            texts.append("".join([*pieces[0, ids[:1]], *pieces[1, ids[1:]]]))
        return {"prediction": np.array(texts, object)}

    def metrics(self, answers: Feeds, truth: Array) -> Metrics:
        """A token is what lies between spaces, or else a character."""
        from rapidfuzz.distance import Levenshtein
        from sacrebleu.metrics.bleu import BLEU
        from sacrebleu.metrics.chrf import CHRF

        by_character = self.vocabulary.unit == "characters"
        true, written = truth.tolist(), answers["prediction"].tolist()
        texts = zip(true, written, strict=True)
        pairs = [(a, b) if by_character else (a.split(), b.split()) for a, b in texts]
        edits = sum(Levenshtein.distance(a, b) for a, b in pairs)
        bleu = BLEU(tokenize="char" if by_character else "13a", force=True)
        return {
            "bleu": bleu.corpus_score(written, [true]).score,
            "chrf": CHRF().corpus_score(written, [true]).score,
            "exact_match": sum(a == b for a, b in pairs) / len(pairs),
            "token_error_rate": edits / sum(len(a) for a, _ in pairs),
        }

    def baseline(self, count: int) -> Feeds:
        return {"prediction": np.full(count, "", object)}
