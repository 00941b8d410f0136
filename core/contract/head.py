"""The base classes of heads. docs/guides/plugins.md shows how to write one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from mltk.core.contract.layout import Layout
from mltk.core.contract.scorer import Metrics, Scorer
from mltk.core.data.ragged import records
from mltk.core.data.task import Level, TargetType
from mltk.core.errors import MltkError
from mltk.core.onnx.ports import Array, Feeds, Output, Port
from mltk.core.options import NoOptions
from mltk.core.settings import Training

if TYPE_CHECKING:
    from torch import Tensor

    from mltk.core.contract.preprocessor import Preprocessor
    from mltk.core.data.examples import Examples
    from mltk.core.io.table import Column, Table
    from mltk.core.onnx.builder import GraphBuilder, Value


@dataclass(frozen=True)
class Target:
    """The data that a head is fitted on. Statistics must come from the training `rows` alone."""

    rows: Array
    name: str | None
    examples: Examples
    preprocessor: Preprocessor  # It is fitted already.
    kind_options: Any  # Those that the preprocessor was fitted with.
    heads: tuple[Supervised, ...] = ()  # Of several targets, each fitted alone.

    @property
    def column(self) -> Column:
        """The target's cells in every example. None of them is missing."""
        return self.examples.table[str(self.name)]

    def part(self, name: str, present: Array) -> Target:
        """Return one of several targets, in the examples where it is `present`."""
        rows = (present.cumsum() - 1)[self.rows[present[self.rows]]]
        examples = self.examples.take(np.flatnonzero(present))
        return replace(self, rows=rows, name=name, examples=examples)


@dataclass(frozen=True)
class Head(ABC):
    """What a network's outputs mean for one task. Its fields are stored as JSON."""

    task: ClassVar[str]  # Its name, which is that of its entry point.
    each: ClassVar[str | None] = None  # In a subclass of a tagger: the task of one position.
    stands_for: ClassVar[str | None] = None  # A task whose name chooses it, on its own `kinds`.
    level: ClassVar[Level] = "example"  # What gets an answer. The glossary lists the levels.
    # It decides the strata of a split, and the built-in example.
    target_type: ClassVar[TargetType | None] = None
    kinds: ClassVar[tuple[str, ...]] = ()  # If it is for some kinds of data only.
    # A dataclass of flags for `mltk train`. Giving one chooses the head.
    options: ClassVar[type] = NoOptions
    export_options: ClassVar[type] = NoOptions  # The same for `mltk export`.
    has_loss: ClassVar[bool] = False  # Whether a loss follows from the network's outputs alone.
    needs_holdout: ClassVar[bool] = False  # Whether to calibrate on rows that chose nothing else.
    script: ClassVar[Path | None] = None  # A module that draws its answers on the served page.
    # What the report calls its baseline.
    baseline_name: ClassVar[str] = "a model that ignores its input"
    scorer: ClassVar[type[Scorer[Any]]] = Scorer  # Metrics, charts and mistakes.
    output_names: ClassVar[tuple[str, ...]] = ()  # If it takes several tensors, and not one.
    layers: ClassVar[Any] = None  # A method that makes a module, from the network's one to those.

    def __init_subclass__(cls) -> None:
        """Refuse a method that version 0.1.0 called, and that would now be passed over."""
        moved = [name for name in ("details", "charts", "rank") if callable(vars(cls).get(name))]
        if moved:
            raise MltkError(
                f"{cls.__name__}.{moved[0]} belongs in a subclass of the head's `scorer`, where it "
                "takes no arguments, and has self.head, self.answers and self.truth."
            )

    @property
    @abstractmethod
    def outputs(self) -> int:
        """How many numbers the network gives for an answer."""

    @abstractmethod
    def to_onnx(self, graph: GraphBuilder, outputs: Value) -> None:
        """Add the postprocessing: nodes from the network's `outputs` to those of the file."""

    @abstractmethod
    def predict(self, outputs: Array) -> Feeds:
        """Compute the file's outputs in numpy. Export holds the graph to this."""

    @property
    def layout(self) -> Layout:
        """Where the answers are in a batch: by default, one for each example."""
        return Layout(self.outputs, names=self.output_names)

    @property
    def diagnosable(self) -> bool:
        """Whether single answers have losses that tell of the model, as `diagnose` needs."""
        return not self.scorer.pooled and (self.has_loss or not self.output_names)

    @classmethod
    def fit(cls, target: Target, options: Any) -> Head:
        """Make the head for some training data."""
        return cls()

    def extended(self, target: Target) -> Self:
        """For `train --from`: return the head with any outputs that new data needs."""
        return self

    def describe(self) -> list[Output]:
        """Say how the file's outputs become columns and JSON fields. It is stored in the file."""
        return [Output("prediction")]

    def summary(self) -> str | None:
        """Return a line for the user on what was fitted."""
        return None

    def stored_values(self) -> list[str]:
        """Return phrases for any training examples that the file holds, as in a memory bank."""
        return []

    def for_training(self, training: Training) -> Self:
        """Return the head with those of the loop's settings that change its loss."""
        return self

    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        """Return the mean loss of the network's `outputs` against a batch's `target`."""
        raise MltkError(f"The task '{self.task}' has no loss of its own. Write an mltk_loss hook.")

    def losses(self, outputs: Tensor, target: Tensor) -> Tensor:
        """Return the loss of each answer of a flattened batch."""
        import torch

        each: Tensor = torch.vmap(lambda o, t: self.loss(o[None], t[None]))(outputs, target)
        return each

    def soft_target(self, outputs: Tensor) -> Tensor | None:
        """Return the target for which these outputs have the lowest `loss`, if it takes such.

        With it, a model can teach a smaller one, and label examples for itself.
        """
        return None

    def split_weights(self, target: Tensor) -> tuple[Head, Tensor, Tensor | None]:
        """Return the head and the target without `--weight`, and the weights if there are any."""
        return self, target, None

    def calibrate(self, validation: Feeds) -> Self:
        """Return the head fitted to the trained network's `outputs` on validation examples."""
        return self

    def for_export(self, options: Any, validation: Feeds) -> Self:
        """Return the head with its `export_options` applied."""
        return self

    def add_output(self, graph: GraphBuilder, value: Value, port: Port) -> None:
        """Make a value an output of the file."""
        graph.output(value, port)


@dataclass(frozen=True)
class Supervised(Head):
    """A head that is fitted to the column `target`, and scored against it."""

    has_loss: ClassVar[bool] = True
    lower_is_better: ClassVar[bool] = False  # Of the first of its metrics.
    target: str  # The column's name, which `fit` takes from `target.column.name`.
    weight: str | None = field(default=None, kw_only=True)  # The column of `--weight`.

    @property
    def targets(self) -> tuple[str, ...]:
        return (self.target,)

    @abstractmethod
    def read(self, column: Column) -> tuple[Any, Array]:
        """Return the true answers in a column, as `metrics` takes them, and which rows have one.

        Answers of several parts are a dictionary of arrays, which `metrics` gets as `records`.
        """

    @abstractmethod
    def metrics(self, answers: Feeds, truth: Array) -> Metrics:
        """Return how good the answers are, with the headline figure first."""

    @abstractmethod
    def baseline(self, count: int) -> Feeds:
        """Return the answers of a model that ignores its input."""

    def read_table(self, table: Table) -> tuple[Array, Array]:
        truth, present = self.read(table[self.target])
        return records(**truth) if isinstance(truth, dict) else truth, present

    def encode(self, truth: Array) -> Array:
        """Return true answers as `loss` takes them."""
        return truth

    def condense(self, answers: Feeds, truth: Array) -> Feeds:
        """Return what scoring needs of a block's answers, in a size that all examples share."""
        return answers

    def unknown(self, truth: Array) -> Array:
        """Return which true answers are ones that the model can never give."""
        return np.zeros(len(truth), bool)

    @property
    def encoded_zero(self) -> float | None:
        """If the one output is an amount, scaled as the target is: what 0 is scaled to."""
        return None

    def before_calibration(self, validation: Feeds) -> Self:
        """Return the head fitted to the validation examples, where `calibrate` is given others."""
        return self


def scored(head: Head, kept: Feeds) -> Scorer[Any]:
    """Return the head's scorer for arrays that hold the network's `outputs`."""
    return head.scorer.of_outputs(head, kept)
