"""The top of the report: the scores, and how the predictions behind them were chosen."""

from collections.abc import Iterator, Mapping
from typing import Any

from mltk.core.analysis.report.markup import Safe, table, tag
from mltk.core.contract.head import Head, score_table, span
from mltk.core.errors import format_value

_SPELLINGS = {"rmse": "RMSE", "bleu": "BLEU", "auc": "AUC", "f1": "F1", "mase": "MASE"}


def section(
    head: Head, metrics: Mapping[str, Any], as_trained: Mapping[str, Any] | None = None
) -> Iterator[Safe]:
    """Yield the section's parts. `as_trained` has the run's metrics if an export changed them."""
    part, scores = list(metrics.items())[-1]
    name, baseline = next(iter(scores["baseline"].items()))
    against = f", against {format_value(baseline)} for {head.baseline_name}"
    if as_trained:  # The baseline takes the same threshold, which is no longer its best.
        against = ", as exported"
    where = f" on the {'test' if part == 'test' else 'validation'} examples"
    title = " ".join(_SPELLINGS.get(word, word) for word in name.split("_"))
    if ends := scores.get("intervals", {}).get(name):
        where += f" (95% interval {span(*ends)})"
    figure = tag("b", scores[name]), where, "" if baseline is None else against, "."
    yield tag("p", f"{title[0].upper()}{title[1:]} ", *figure, style="lead")
    yield from (tag("p", line) for line in decisions(head))
    yield table(*score_table(metrics))
    if as_trained:
        note = (
            "The baseline has the same threshold, and never abstains. Any diagnosis is of the "
            "model as trained."
        )
        yield tag("p", note, style="quiet")
        yield tag(
            "details", tag("summary", "The scores as trained"), table(*score_table(as_trained))
        )


def decisions(head: Head) -> Iterator[str]:
    """Yield a sentence for each threshold that the head describes, other than those of labels."""
    for output in head.describe():
        of_target = f" of “{output.target}”" * bool(output.target)
        if len(output.thresholds) == 1:
            [(name, threshold)] = output.thresholds.items()
            yield (
                f"The positive class{of_target} is “{name}”: precision and recall are about it, "
                f"and it is predicted from a probability of {threshold:g}."
            )
        if output.abstain:
            yield (
                f"There is no answer unless a class reaches a probability of {output.abstain:g}, "
                "and accuracy counts that as wrong."
            )
