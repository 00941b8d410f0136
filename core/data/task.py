"""What a kind of data is told about the task. It never sees the head."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from mltk.core.settings import TaskOptions

# What gets an answer. The engine knows "example" and "position", that of a sequence. A kind and a
# head may agree on any other name, as those of text do on "sequence" for an answer that is one.
Level = str
TargetType = Literal["categorical", "continuous", "text", "multilabel", "multitarget", "annotation"]
DISCRETE = ("categorical", "multilabel")
RunLoader = Callable[[Path], Any]


@dataclass(frozen=True)
class Task(TaskOptions):
    """The user's options, with what follows from the head. None stands for not yet known."""

    target: str | None = None  # The first, if there are several.
    parts: tuple["Task", ...] = ()  # For several targets, the task of each.
    level: Level | None = None
    target_type: TargetType | None = None
    pretrained: str | None = None  # The published encoder that the family asks for.
    max_time: float = math.inf  # The seconds that the family may train for,
    max_latency: float | None = None  # and the milliseconds that its file may take, if limited.
    gap_size: float = 0  # `gap`, in days or in the units of the column `order`.
    order_found: bool = False  # Whether nobody named `order`, so that some of it may be missing.
    group_found: bool = False  # Whether nobody named `group`.
    load_run: RunLoader | None = None  # For an option that names another run.

    @property
    def targets(self) -> tuple[str, ...]:
        return tuple(str(part.target) for part in self.parts or [self] if part.target)

    @property
    def aside(self) -> tuple[str, ...]:
        """The columns that must not become inputs."""
        return (*self.targets, *filter(None, [self.weight]))
