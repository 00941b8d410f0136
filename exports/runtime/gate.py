"""Whether a file is good enough: against another, against its baseline, and against floors."""

import operator
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mltk.core.contract.scorer import Scorer
from mltk.core.errors import MltkError, counted, format_value, notice, quoted, suggestion
from mltk.core.io.table import name_key
from mltk.core.onnx.ports import PREFIX
from mltk.core.scoring.uncertainty import FEWEST_UNITS, compare, units_of

ROW = f"{PREFIX}row"  # Among the answers of a file that chooses for itself which rows to score.
_TESTS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}


@dataclass(frozen=True)
class Requirement:
    metric: str
    sign: str
    bound: float

    @staticmethod
    def parse(texts: Sequence[str]) -> Iterator["Requirement"]:
        for text in (part for line in texts for part in re.split(r",\s*(?=[^\W\d])", line)):
            plain = text.replace("≥", ">=").replace("≤", "<=")
            parts = re.fullmatch(
                r"(.+?)([<>]=?)\s*(-?(?:\d+\.?\d*|\.\d+)(?:e-?\d+)?)\s*(%?)", plain.strip()
            )
            if not parts:
                raise MltkError(
                    f"--require takes a metric and a bound, as in 'auc>=0.8'; not {text!r}. In a "
                    "shell it needs the quotes."
                )
            yield Requirement(
                parts[1].strip(), parts[2], float(parts[3]) / (100 if parts[4] else 1)
            )

    def failure(self, scores: Mapping[str, Any]) -> str | None:
        """Return a sentence if the scores miss it. A metric that has no value misses it."""
        numbers = [name for name, v in scores.items() if v is None or isinstance(v, int | float)]
        value = scores[name := find_metric(self.metric, numbers)]
        if value is not None and _TESTS[self.sign](value, self.bound):
            return None
        found = "undefined on this data" if value is None else format_value(value)
        return f"{name} is {found}, and must be {self.sign} {self.bound:g}."


def find_metric(given: str, names: Sequence[str]) -> str:
    """Return the metric that a user means by `AUC` or `log-loss`."""
    if name := next((name for name in names if name_key(name) == name_key(given)), None):
        return name
    raise MltkError(f"This model has no metric {quoted(given)}. {suggestion(given, names)}")


def difference(own: Scorer[Any], other: Scorer[Any], metric: str) -> dict[str, Any]:
    """Compare two models' answers to the same examples."""
    first, second = (f"{one.main_metric()} on {len(one.truth):,} rows" for one in (own, other))
    if first != second:
        raise MltkError(
            f"One model gives {first}, and the other {second}. Compare two models of one task."
        )
    if (units := units_of(own.answers).max() + 1) < FEWEST_UNITS:
        notice(
            f"The answers make only {counted(units, 'independent group')}, so the interval is too "
            f"narrow. A verdict takes {FEWEST_UNITS}."
        )
    result = compare(own, other, metric)
    if result["value"] is None:
        raise MltkError(f"{metric} is undefined for one of the models here. Pass another --metric.")
    return result


def in_words(difference: Mapping[str, Any], than: str = "") -> str:
    """Return a comparison as a sentence."""
    verdict, ends = difference["verdict"], difference["interval"]
    outcome = "not clearly better or worse" if verdict == "unclear" else verdict
    interval = f", with a 95% interval from {ends[0]:+.4g} to {ends[1]:+.4g}" if ends else ""
    return (
        f"The model is {outcome}{than and f' than {than}'}: its {difference['metric']} differs by "
        f"{difference['value']:+.4g}{interval}."
    )


def on_common_rows(own: Scorer[Any], other: Scorer[Any]) -> list[Scorer[Any]]:
    """Keep the rows that both files scored. A backtest starts where a model's training ended."""
    answers, others = own.answers, other.answers
    if ROW not in answers or ROW not in others:
        return [own, other]
    name = own.head.describe()[0].name
    sizes = [each[name][0].size for each in (answers, others) if name in each]
    if len(set(sizes)) > 1:  # The errors of a shorter horizon would flatter its model.
        raise MltkError(
            f"One model gives {counted(sizes[0], 'step')} of {quoted(name)}, and the other "
            f"{sizes[1]:,}. Compare two models of one --horizon."
        )
    common, mine, theirs = np.intersect1d(answers[ROW], others[ROW], return_indices=True)
    if not len(common):
        raise MltkError("The two models score no row in common. Give data that is later than both.")
    if len(common) < max(len(answers[ROW]), len(others[ROW])):
        notice(f"Comparing on the {counted(len(common), 'example')} that both models score.")
    return [own.take(mine), other.take(theirs)]
