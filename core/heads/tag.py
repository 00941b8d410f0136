"""An answer for each position of a sequence: a class, or a number."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from mltk.core.heads.classify import Classify
from mltk.core.heads.head import Metrics
from mltk.core.heads.regress import Regress
from mltk.core.tensors import PRESENT, SEQUENCE, Array, Feeds, Port

if TYPE_CHECKING:
    from torch import Tensor

    from mltk.core.graphs import GraphBuilder

_SPAN_TAG = re.compile(r"O|[BIESLU](-.+)?", re.IGNORECASE)


def no_answer(dtype: np.dtype[Any]) -> float:
    """The target of padding, and of a position whose answer is not given."""
    return math.nan if dtype.kind == "f" else -1


class _EachPosition:
    """The network gives `[batch, length, outputs]`, and a target is `[batch, length]`."""

    task: ClassVar[str] = "tag"

    def answered(self, outputs: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        given = _given(target)
        return outputs[given], target[given]

    def count(self, target: Tensor) -> int:
        return int(_given(target).sum())

    def give(self, graph: GraphBuilder, value: str, port: Port) -> None:
        """Padding is answered with "" and 0."""
        blank = np.array("", object) if port.type == "string" else np.float32(0)
        present = PRESENT
        if port.shape[1:]:
            present = graph.op("Unsqueeze", present, np.array([-1], np.int64))
        shape = ("batch", "length", *port.shape[1:])
        graph.output(graph.op("Where", present, value, blank), Port(port.name, port.type, shape))


def _given(target: Tensor) -> Tensor:
    return ~target.isnan() if target.is_floating_point() else target >= 0


@dataclass(frozen=True)
class TagNumbers(_EachPosition, Regress):
    pass


@dataclass(frozen=True)
class TagClasses(_EachPosition, Classify):
    def metrics(self, answers: Feeds, truth: Array) -> Metrics:
        found = super().metrics(answers, truth)
        spanned = any(name[:2].upper() in ("B", "B-", "I-") for name in self.classes)
        if not (spanned and all(map(_SPAN_TAG.fullmatch, self.classes))):
            return found
        true_tags = np.array([*self.classes, "O", "O"], object)[truth]  # -2 is an unknown class.
        real, given = (spans(t, answers[SEQUENCE]) for t in (true_tags, answers["prediction"]))
        right = len(real & given)
        return {
            "accuracy": found.pop("accuracy"),
            "span_f1": 2 * right / max(1, len(real) + len(given)),
            "span_precision": right / max(1, len(given)),
            "span_recall": right / max(1, len(real)),
            **found,
        }


def spans(tags: Array, sequences: Array) -> set[tuple[int, int, str]]:
    """Each span's first position, last position and type.

    As in CoNLL's scorer, an I that follows no tag of its type begins a span. E and L end one,
    and S and U are a whole one.
    """
    found: list[tuple[int, int, str]] = []
    open_ = None  # The sequence and the type of a span that may go on.
    for position, (tag, sequence) in enumerate(zip(tags, sequences.tolist(), strict=True)):
        role, type_ = tag[0].upper(), tag[2:]
        if role in "IEL" and open_ == (sequence, type_):
            found[-1] = (found[-1][0], position, type_)
        elif role != "O":
            found.append((position, position, type_))
        open_ = (sequence, type_) if role in "BI" else None
    return set(found)
