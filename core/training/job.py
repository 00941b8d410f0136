"""What a train hook is given."""

import itertools
import json
import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn

from mltk.core import files
from mltk.core.contract.family import Family
from mltk.core.contract.head import Head
from mltk.core.contract.types import Event
from mltk.core.data.dataset import Batch, Dataset
from mltk.core.errors import MltkError, error_summary, notice
from mltk.core.onnx.ports import Array
from mltk.core.runs import staging, store
from mltk.core.settings import Training
from mltk.core.training.distributed import World


@dataclass(frozen=True)
class Job:
    """One model to fit. The model and both data sets are on `device`, and torch is seeded."""

    model: nn.Module
    options: Any
    training: Training  # The family's defaults, with the user's flags applied.
    shape: Any
    head: Head
    train: Dataset
    valid: Dataset
    device: torch.device
    seed: int
    folder: Path  # The run's, or under `--overwrite` one apart. A family may leave files there.
    # The rest of the positional fields are the engine's bookkeeping, of no use to most families.
    family: Family
    world: World = field(default_factory=World)
    scratch: bool = False  # An experiment, which no listener hears of and no one will resume.
    history: list[dict[str, float]] = field(default_factory=list)
    stages: Iterator[int] = field(default_factory=itertools.count)  # Numbers the calls of `fit`.
    may_refit: bool = False  # Whether `valid` was drawn from the data unasked, and at random.
    will_refit: bool = False  # Whether a second job will follow, which is `refitting`.
    record: dict[str, Any] = field(default_factory=dict)  # To add to the run's, at the end.
    given_outputs: list[Array] = field(default_factory=list)  # The one that was given, if any.
    held_out: tuple[Tensor, ...] = ()  # If it cross-validates: the rows of `train` in each fold.
    observer: Callable[[Mapping[str, float]], None] | None = None  # Called with each epoch's line.
    time_preprocessing: Callable[[], float] = float  # Its milliseconds for one row of a table.
    # The `time.monotonic()` at which the data began to be read.
    started: float = field(default_factory=time.monotonic, kw_only=True)
    warm_start: bool = field(default=False, kw_only=True)  # Whether it has the weights of `--from`.
    # If it cross-validates: the share of new rows that will be twins of those that it learns.
    repeats: float = field(default=0.0, kw_only=True)
    # What validation chose, such as when to stop. A second fit, on all the rows, is `refitting`:
    # it is given the first one's choices, and must make none, since it trains on `valid` too.
    choices: dict[str, Any] = field(default_factory=dict, kw_only=True)
    # Whether this is the second fit, on all the rows.
    refitting: bool = field(default=False, kw_only=True)
    before_refit: Callable[[], None] | None = field(default=None, kw_only=True)
    # For a family that is `semi_supervised`. In `unlabelled`, each target is the example's number,
    # and so it is in `train` if there are `teacher_outputs` to learn in the place of true targets.
    unlabelled: Dataset | None = field(default=None, kw_only=True)
    class_names: Dataset | None = field(default=None, kw_only=True)  # An example of each class.
    # If the model is a pupil: what it is to learn. `train` is then numbered.
    teacher_outputs: Tensor | None = field(default=None, kw_only=True)

    def folds(self) -> list[tuple[Dataset, Dataset]]:
        """Return pairs of training and validation examples. The latter, end to end, are `valid`.

        There is one pair, unless the family cross-validates and the data allows it.
        """
        if not (parts := self.held_out):
            return [(self.train, self.valid)]
        others = (torch.cat([other for other in parts if other is not own]) for own in parts)
        pairs = zip(others, parts, strict=True)
        return [(self.train.training_fold(seen), self.train.subset(own)) for seen, own in pairs]

    def loss(self, batch: Batch) -> Tensor:
        """Return the family's loss on one batch."""
        # A family's own loss may call parts of its network, and so miss a head's layers.
        foreign = self.head.layers and self.head.task not in self.family.description.tasks
        if "loss" in self.family.own_hooks and not foreign:
            given = {"model": self.model, "head": self.head, "options": self.options}
            loss = self.family.call("loss", batch=batch, **given)
        else:
            loss = self.head.loss(self.model(*batch.inputs), batch.target)
        if not isinstance(loss, Tensor) or loss.ndim:
            raise MltkError(f"{self.family.entry}: mltk_loss must return a tensor of one number.")
        return loss

    def log(self, values: Mapping[str, float]) -> None:
        """Add an epoch's figures to the run's history, and tell the listeners."""
        figures = {name: float(value) for name, value in values.items() if name != "epoch"}
        self.history.append({"epoch": len(self.history) + 1, **figures})
        with (self.folder / store.HISTORY).open("ab") as history:
            history.write(json.dumps(self.history[-1]).encode() + b"\n")
        self.announce("epoch", self.history[-1])
        if self.observer:
            self.observer(self.history[-1])

    def out_of_time(self, message: str) -> None:
        """Tell the user that `--max-time` cut the training short, and keep that for a diagnosis."""
        notice(message)
        self.record["out_of_time"] = True

    def may_finish_early(self, stop: KeyboardInterrupt) -> bool:
        """Tell whether this stop may end in a finished run, of the best that there is so far.

        Only Ctrl-C asks for that, not SIGTERM, and it must not cost the user an earlier run.
        """
        return type(stop) is KeyboardInterrupt and self.folder.parent.name != staging.PENDING

    def for_model(self, model: nn.Module, seed: int) -> "Job":
        """Return the same job for another model, with nothing logged."""
        return replace(
            self, model=model, seed=seed, history=[], stages=itertools.count(), given_outputs=[]
        )

    @property
    def max_time(self) -> float:
        limit = getattr(self.options, "max_time", self.training.max_time)
        return math.inf if limit is None else limit

    def with_time_limit(self, seconds: float) -> "Job":
        """Return the job with this time limit, which is its family's own option if it has one."""
        if not math.isfinite(seconds):
            return self
        if hasattr(self.options, "max_time"):
            return replace(self, options=replace(self.options, max_time=max(seconds, 0)))
        return replace(self, training=replace(self.training, max_time=max(seconds, 0)))

    def valid_outputs(self, outputs: Tensor | Array, *, refitted: bool = False) -> None:
        """Give the outputs that the validation metrics and the calibration are to come from.

        A family that goes on to fit on `valid` must give ones from a network that had not seen it,
        before it does, and say `refitted`. They have a row for each answer, in the order of
        `valid.in_order`.
        """
        given = outputs.float().numpy(force=True) if isinstance(outputs, Tensor) else outputs
        self.given_outputs[:] = [given]
        self.record.update({"refitted": True} if refitted else {})
        if refitted and self.before_refit:
            self.before_refit()

    def announce(
        self, name: Literal["start", "epoch", "end", "stop"], values: Mapping[str, Any]
    ) -> None:
        if self.world.is_main and not self.scratch:
            self.family.announce(Event(name, self.folder, values))

    @contextmanager
    def announcing_stop(self, folder: Path) -> Iterator[None]:
        """Tell the listeners if the training of the run in `folder` fails or is stopped."""
        try:
            yield
        except BaseException as error:
            cause = error_summary(error) if isinstance(error, Exception) else None
            with suppress(MltkError):  # The error that is on its way says more.
                own = replace(self, folder=store.training_folder(folder))
                own.announce("stop", {"error": cause})
            raise

    def rewind(self, history: list[dict[str, float]]) -> None:
        """Make the history that of a checkpoint, which a killed run's file may be ahead of."""
        self.history[:] = history
        lines = "".join(json.dumps(line) + "\n" for line in history)
        files.write(self.folder / store.HISTORY, lines.encode())
