"""What a train hook is given."""

import itertools
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn

from mltk.core import files, runs
from mltk.core.contract import Event
from mltk.core.errors import MltkError
from mltk.core.family import Family
from mltk.core.heads import Head
from mltk.core.settings import Training
from mltk.core.training.data import Batch, Dataset
from mltk.core.training.team import Team


@dataclass(frozen=True)
class Job:
    """One model to fit. The model and both data sets are on `device`, and torch is seeded."""

    model: nn.Module
    options: Any
    training: Training
    shape: Any
    head: Head
    train: Dataset
    valid: Dataset
    device: torch.device
    seed: int
    folder: Path  # The run's. A family may leave files of its own there, such as pictures.
    _family: Family
    _team: Team = field(default_factory=Team)
    _scratch: bool = False  # An experiment, which no listener hears of and no one will resume.
    _history: list[dict[str, float]] = field(default_factory=list)
    _stages: Iterator[int] = field(default_factory=itertools.count)  # Numbers the calls of `fit`.

    def loss(self, batch: Batch) -> Tensor:
        """The family's loss on one batch."""
        loss = self._family.call(
            "loss", model=self.model, batch=batch, head=self.head, options=self.options
        )
        if not isinstance(loss, Tensor) or loss.ndim:
            raise MltkError(f"{self._family.entry}: mltk_loss must return a tensor of one number.")
        return loss

    def log(self, values: Mapping[str, float]) -> None:
        """Add an epoch's figures to the run's history, and tell the listeners."""
        figures = {name: float(value) for name, value in values.items() if name != "epoch"}
        self._history.append({"epoch": len(self._history) + 1, **figures})
        with (self.folder / runs.HISTORY).open("ab") as history:
            history.write(json.dumps(self._history[-1]).encode() + b"\n")
        self._announce("epoch", self._history[-1])

    def _announce(self, name: Literal["start", "epoch", "end"], values: Mapping[str, Any]) -> None:
        if self._team.leads and not self._scratch:
            self._family.announce(Event(name, self.folder, values))

    def _rewind(self, history: list[dict[str, float]]) -> None:
        """Make the history that of a checkpoint, which a killed run's file may be ahead of."""
        self._history[:] = history
        lines = "".join(json.dumps(line) + "\n" for line in history)
        files.write(self.folder / runs.HISTORY, lines.encode())
