"""How a run is validated. Its record stores this, so that later commands find the same rows."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from mltk.core.data.task import Task
from mltk.core.errors import MltkError, quoted
from mltk.core.io.table import Table
from mltk.core.io.timestamps import read_clock

_DAYS = {
    "s|secs?|seconds?": 1 / 86_400,
    "mins?|minutes?": 1 / 1440,
    "h|hours?": 1 / 24,
    "d|days?": 1,
    "w|weeks?": 7,
    "mo|months?": 365.25 / 12,
    "y|years?": 365.25,
}


@dataclass(frozen=True)
class SplitTrial:
    """What a quick model scored on the same rows, under a looser split and under a stricter one."""

    loose: str
    strict: str
    metric: str
    loose_score: float
    strict_score: float


@dataclass(frozen=True)
class SplitPlan:
    """The defaults stand for the plain split, which is also that of a run that stored no plan."""

    twins: bool = False  # Whether twins stay on one side.
    group: str | None = None  # These three were found, and are added to the user's.
    order: str | None = None
    gap: str | None = None
    time: str | None = None  # The column that says when a row happened, even if it splits nothing.
    key: str | None = None  # One whose rows are not independent, though they are on both sides.
    by_kind: bool = False  # Whether the kind held out the latest examples in a way of its own.
    summary: str = ""  # Which examples validate, in a few words.
    trials: tuple[SplitTrial, ...] = ()
    remembered: tuple[str, ...] = ()  # Those of "valid" and "test" that have twins in training.
    reasons: tuple[str, ...] = ()  # Sentences, for the log and the report.

    @staticmethod
    def of_record(record: Mapping[str, Any]) -> "SplitPlan":
        return msgspec.convert(record.get("split", {}), SplitPlan)

    def applied(self, task: Task, table: Table) -> Task:
        """Return the task with what was found, and with its gap as a number."""
        order, gap = task.order or self.order, task.gap or self.gap
        size = gap_size(str(gap), table, order) if gap else 0
        task = replace(task, group=task.group or self.group, group_found=bool(self.group))
        return replace(task, order=order, gap=gap, gap_size=size, order_found=bool(self.order))


def gap_size(gap: str, table: Table, order: str | None) -> float:
    """Return a gap in the units of the column `order`, which for dates are days."""
    if order is None:
        raise MltkError("--gap is a time between rows. Name the column of times with --order.")
    number, unit = re.split(r"(?i)\s*(?=[a-df-z]|$)", gap.strip(), maxsplit=1)
    days = next((d for names, d in _DAYS.items() if re.fullmatch(names, unit.lower())), None)
    if not re.fullmatch(r"(\d+\.?\d*|\.\d+)(e\+?\d\d?)?", number) or (unit and days is None):
        raise MltkError(
            f"--gap takes a number and one of s, min, h, d, w, mo and y, as in 90d; not {gap!r}."
        )
    if unit and not read_clock(table[order], fill=True).dated:
        raise MltkError(
            f"{quoted(order)} holds numbers and not dates, so give --gap as a number of its units."
        )
    return float(number) * (days or 1)
