"""An answer for each position of a sequence: a class, or a number."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from mltk.plugins import (
    MASK,
    SEQUENCE,
    Array,
    Feeds,
    Layout,
    Level,
    Metrics,
    MltkError,
    Port,
    Supervised,
    Target,
    length_mask,
)
from mltk.plugins.heads.classify import Classify
from mltk.plugins.heads.classify.options import ClassOptions, DecisionOptions
from mltk.plugins.heads.classify.scorer import ClassScorer
from mltk.plugins.heads.regress import Regress
from mltk.plugins.heads.tag import viterbi
from mltk.plugins.kinds.text.entities import is_unknown, legal_transitions, marks_spans, spans

if TYPE_CHECKING:
    from torch import Tensor

    from mltk.plugins import Column, GraphBuilder, Value

_SLIPS = 0.02  # The share of illegal steps that still passes for slips in the labelling.


class PerPosition(Layout):
    """An example is a sequence, with an answer at each position."""

    def check(self, outputs: Tensor, target: Tensor) -> None:
        self._require(outputs, "batch, length", [*target.shape, self.width])

    def flatten(self, outputs: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        if target.ndim == 1:
            return outputs, target
        given = _given(target)
        return outputs[given], target[given]

    def rows(self, target: Tensor) -> int:
        return int(_given(target).sum())

    def unpad(self, outputs: Array, lengths: Array) -> Array:
        real: Array = outputs[length_mask(lengths, outputs.shape[1])]
        return real

    def sequences(self, outputs: Array, lengths: Array) -> Feeds:
        real = length_mask(lengths, outputs.shape[1])
        return {SEQUENCE: np.where(real, np.arange(len(real))[:, None], -1)}


class Tag(Supervised):
    """The network gives `[batch, length, outputs]`, and a target is `[batch, length]`.

    Padding, and a position whose answer is not given, have the target -1 or NaN.
    """

    task: ClassVar[str] = "tag"
    level: ClassVar[Level] = "position"
    options: ClassVar[type] = ClassOptions

    @property
    def layout(self) -> Layout:
        return PerPosition(self.outputs)

    def add_output(self, graph: GraphBuilder, value: Value, port: Port) -> None:
        """Answer padding with "" and 0."""
        blank = np.array("", object) if port.type == "string" else np.zeros((), port.type)
        mask = graph.named[MASK].unsqueeze(-1) if port.shape[1:] else graph.named[MASK]
        shape = ("batch", "length", *port.shape[1:])
        graph.output(mask.op("Where", value, blank), Port(port.name, port.type, shape))


def _given(target: Tensor) -> Tensor:
    return ~target.isnan() if target.is_floating_point() else target >= 0


@dataclass(frozen=True)
class TagNumbers(Tag, Regress):
    each: ClassVar[str] = Regress.task
    options: ClassVar[type] = Regress.options


class _SpanScorer(ClassScorer):
    head: TagClasses
    leads_with = "span_f1"  # Most words are in no entity, so finding none is 95% accurate.

    @classmethod
    def of_outputs(cls, head: Any, kept: Feeds) -> Self:
        """Decode each sequence whole. In a padded batch, padding has the sequence -1."""
        scorer = super().of_outputs(head, kept)
        if head.legal and head.threshold is None:
            real, legal = kept[SEQUENCE] >= 0, legal_transitions(head.classes)
            starts = np.flatnonzero(np.diff(kept[SEQUENCE][real])) + 1
            each = np.split(kept["outputs"][real].astype(float), starts)
            tags = np.concatenate([viterbi.decode(logits, legal, head.edge) for logits in each])
            scorer.answers["prediction"][real] = np.array(head.classes, object)[tags]
        return scorer

    def details(self) -> dict[str, Any]:
        details, classes = super().details(), self.head.classes
        if marks_spans(classes):
            both = _spans(self.head, self.answers, self.truth)
            details["per_type"] = {
                type_: _span_scores(*({span for span in one if span[2] == type_} for one in both))
                for type_ in sorted({name[2:] for name in classes if name.upper() != "O"})
            }
        return details


@dataclass(frozen=True)
class TagClasses(Tag, Classify):
    each: ClassVar[str] = Classify.task
    scorer: ClassVar[type[ClassScorer]] = _SpanScorer
    legal: bool = False  # Whether tags mark spans, and are decoded into a sequence that can.

    @classmethod
    def fit(cls, target: Target, options: ClassOptions) -> Self:
        """Decode legally if training's tags are so. Under IOB1 and IO, an I may begin a span."""
        head = super().fit(target, options)
        if not (marks_spans(head.classes) and head.edge >= 0):
            return head
        tags, groups = head.read(target.column)[0], np.asarray(target.examples.groups)
        before = np.where(np.diff(groups, prepend=-1) == 0, np.roll(tags, 1), head.edge)
        marked = target.rows[tags[target.rows] != head.edge]
        slips = ~legal_transitions(head.classes)[before[marked], tags[marked]]
        # A tag that is not known may have been the B, so a word after a gap is not judged.
        places = np.asarray(target.examples.items)
        judged = (np.diff(places, prepend=-1) == 1)[marked]
        return replace(head, legal=bool((slips & judged).sum() <= _SLIPS * len(marked)))

    def extended(self, target: Target) -> Self:
        head = super().extended(target)
        return replace(head, legal=self.legal and marks_spans(head.classes))

    @property
    def edge(self) -> int:
        return next((place for place, name in enumerate(self.classes) if name.upper() == "O"), -1)

    def read(self, column: Column) -> tuple[Array, Array]:
        truth, present = super().read(column)
        if marks_spans(self.classes):
            texts, codes = column.distinct
            present = present & ~np.array(list(map(is_unknown, texts)))[codes]
        return truth, present

    def for_export(self, options: DecisionOptions, validation: Feeds) -> Self:
        if options.abstain is not None:
            raise MltkError('A tagger cannot --abstain, since "" is its answer to padding.')
        return super().for_export(options, validation)

    def _choose_in_onnx(self, graph: GraphBuilder, logits: Value) -> Value:
        if not self.legal:
            return super()._choose_in_onnx(graph, logits)
        return viterbi.decode_in_onnx(graph, logits, legal_transitions(self.classes), self.edge)

    def metrics(self, answers: Feeds, truth: Array) -> Metrics:
        scores = super().metrics(answers, truth)
        if not marks_spans(self.classes):
            return scores
        overall = _span_scores(*_spans(self, answers, truth))
        named = {f"span_{name}": overall[name] for name in ("f1", "precision", "recall")}
        return {"accuracy": scores.pop("accuracy"), **named, **scores}


def _spans(head: Classify, answers: Feeds, truth: Array) -> list[set[tuple[int, int, str]]]:
    """Return the true spans, and the predicted ones."""
    true_tags = np.array([*head.classes, "O", "O"], object)[truth]  # -2 is an unknown class.
    return [spans(tags, answers[SEQUENCE]) for tags in (true_tags, answers["prediction"])]


def _span_scores(real: set[Any], given: set[Any]) -> dict[str, float]:
    right = len(real & given)
    return {
        "precision": right / max(1, len(given)),
        "recall": right / max(1, len(real)),
        "f1": 2 * right / max(1, len(real) + len(given)),
        "support": len(real),
    }
