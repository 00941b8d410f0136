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
    Head,
    Level,
    Metrics,
    MltkError,
    Port,
    Supervised,
    Target,
)
from mltk.plugins.heads.classify import Classify
from mltk.plugins.heads.classify.options import ClassOptions, DecisionOptions
from mltk.plugins.heads.regress import Regress
from mltk.plugins.heads.tag import viterbi
from mltk.plugins.kinds.text.entities import is_unknown, legal_transitions, marks_spans, spans

if TYPE_CHECKING:
    from torch import Tensor

    from mltk.plugins import Column, GraphBuilder, Value

_SLIPS = 0.02  # The share of illegal steps that still passes for slips in the labelling.


class Tag(Supervised):
    """The network gives `[batch, length, outputs]`, and a target is `[batch, length]`.

    Padding, and a position whose answer is not given, have the target -1 or NaN.
    """

    task: ClassVar[str] = "tag"
    level: ClassVar[Level] = "position"
    options: ClassVar[type] = ClassOptions

    @classmethod
    def for_each(cls, task: str) -> type[Head]:
        heads: dict[str | None, type[Head]] = {head.each: head for head in (TagClasses, TagNumbers)}
        if task not in heads:
            raise MltkError(f"The task '{task}' cannot give an answer for each position.")
        return heads[task]

    def output_shape(self, target: Tensor) -> tuple[int | None, ...]:
        return (*target.shape, self.outputs)

    def flatten(self, outputs: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        if target.ndim == 1:
            return outputs, target
        given = _given(target)
        return outputs[given], target[given]

    def unpad(self, outputs: Array, lengths: Array) -> Array:
        real: Array = outputs[np.arange(outputs.shape[1]) < lengths[:, None]]
        return real

    def count(self, target: Tensor) -> int:
        return int(_given(target).sum())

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


@dataclass(frozen=True)
class TagClasses(Tag, Classify):
    each: ClassVar[str] = Classify.task
    legal: bool = False  # Whether tags mark spans, and are decoded into a sequence that can.

    @classmethod
    def fit(cls, target: Target, options: ClassOptions) -> Self:
        """Decode legally if training's tags are so. Under IOB1 and IO, an I may begin a span."""
        head = super().fit(target, options)
        if not (marks_spans(head.classes) and head._edge >= 0):
            return head
        tags, groups = head.read(target.column)[0], np.asarray(target._examples.groups)
        before = np.where(np.diff(groups, prepend=-1) == 0, np.roll(tags, 1), head._edge)
        marked = target.rows[tags[target.rows] != head._edge]
        slips = ~legal_transitions(head.classes)[before[marked], tags[marked]]
        # A tag that is not known may have been the B, so a word after a gap is not judged.
        places = np.asarray(target._examples.items)
        judged = (np.diff(places, prepend=-1) == 1)[marked]
        return replace(head, legal=bool((slips & judged).sum() <= _SLIPS * len(marked)))

    def extended(self, target: Target) -> Self:
        head = super().extended(target)
        return replace(head, legal=self.legal and marks_spans(head.classes))

    @property
    def _edge(self) -> int:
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
        return viterbi.decode_in_onnx(graph, logits, legal_transitions(self.classes), self._edge)

    def answers(self, kept: Feeds) -> Feeds:
        """Decode each sequence whole. In a padded batch, padding has the sequence -1."""
        answers = super().answers(kept)
        if self.legal and self.threshold is None:
            real, legal = kept[SEQUENCE] >= 0, legal_transitions(self.classes)
            starts = np.flatnonzero(np.diff(kept[SEQUENCE][real])) + 1
            each = np.split(kept["outputs"][real].astype(float), starts)
            tags = np.concatenate([viterbi.decode(logits, legal, self._edge) for logits in each])
            answers["prediction"][real] = np.array(self.classes, object)[tags]
        return answers

    def _spans(self, answers: Feeds, truth: Array) -> list[set[tuple[int, int, str]]]:
        true_tags = np.array([*self.classes, "O", "O"], object)[truth]  # -2 is an unknown class.
        return [spans(tags, answers[SEQUENCE]) for tags in (true_tags, answers["prediction"])]

    def metrics(self, answers: Feeds, truth: Array) -> Metrics:
        scores = super().metrics(answers, truth)
        if not marks_spans(self.classes):
            return scores
        overall = _span_scores(*self._spans(answers, truth))
        named = {f"span_{name}": overall[name] for name in ("f1", "precision", "recall")}
        return {"accuracy": scores.pop("accuracy"), **named, **scores}

    def details(self, answers: Feeds, truth: Array) -> dict[str, Any]:
        details = super().details(answers, truth)
        if marks_spans(self.classes):
            both = self._spans(answers, truth)
            details["per_type"] = {
                type_: _span_scores(*({span for span in one if span[2] == type_} for one in both))
                for type_ in sorted({name[2:] for name in self.classes if name.upper() != "O"})
            }
        return details


def _span_scores(real: set[Any], given: set[Any]) -> dict[str, float]:
    right = len(real & given)
    return {
        "precision": right / max(1, len(given)),
        "recall": right / max(1, len(real)),
        "f1": 2 * right / max(1, len(real) + len(given)),
        "support": len(real),
    }
