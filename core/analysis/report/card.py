"""What makes the report a model card: the scores, the data, the split, segments and limits."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from mltk.core.analysis.report.markup import Safe, folded, join, table, tag
from mltk.core.contract.head import Head, Supervised
from mltk.core.contract.scorer import Scorer, headline_metric, score_table, span
from mltk.core.errors import counted, format_value, listing, quoted
from mltk.core.runs.config import EVENTS
from mltk.core.runs.display import distillation_in_words
from mltk.core.scoring.segments import scores_by, segments
from mltk.core.scoring.uncertainty import against_baseline
from mltk.core.training.prepare import PreparedData

_COLUMNS, _SEGMENTS = 4, 6  # The most that are shown,
_ROWS = 20  # and the fewest rows in a segment.
_FEW = 200  # Validation examples.
_SPELLINGS = {
    "rmse": "RMSE",
    "bleu": "BLEU",
    "auc": "AUC",
    "f1": "F1",
    "mase": "MASE",
    "map": "mAP",
    "miou": "mIoU",
}


def scores(
    head: Head, metrics: Mapping[str, Any], as_trained: Mapping[str, Any] | None = None
) -> Iterator[Safe]:
    """Yield the top of the report. `as_trained` has the run's metrics if an export changed them."""
    part, own = list(metrics.items())[-1]
    baseline = own["baseline"][name := headline_metric(own)]
    against = f", against {format_value(baseline)} for {head.baseline_name}"
    if as_trained:  # The baseline takes the same threshold, which is no longer its best.
        against = ", as exported"
    where = f" on the {'test' if part == 'test' else 'validation'} examples"
    title = " ".join(_SPELLINGS.get(word, word) for word in name.split("_"))
    if ends := own.get("intervals", {}).get(name):
        where += f" (95% interval {span(*ends)})"
    figure = tag("b", own[name]), where, "" if baseline is None else against, "."
    yield tag("p", f"{title[0].upper()}{title[1:]} ", *figure, style="lead")
    yield from (tag("p", line) for line in _decisions(head))
    yield table(*score_table(metrics))
    if as_trained:
        note = (
            "The baseline has the same threshold, and never abstains. Any diagnosis is of the "
            "model as trained."
        )
        yield tag("p", note, style="quiet")
        yield folded("The scores as trained", table(*score_table(as_trained)))


def _decisions(head: Head) -> Iterator[str]:
    """Yield a sentence for each threshold that the head describes, other than those of labels."""
    for output in head.describe():
        of_target = f" of “{output.target}”" if output.target else ""
        if output.labels and len(output.thresholds) == 1:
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


def data_and_split(prepared: PreparedData, record: Mapping[str, Any], name: str) -> Iterator[Safe]:
    task, plan, inspector = prepared.task, prepared.plan, prepared.spec.inspector
    facts = [("data", name), ("SHA-256", record["data"]["data"]["sha256"][:16])]
    if events := record["data"].get(EVENTS):
        facts.append(("SHA-256 of its events", events["sha256"][:16]))
    facts.append(("inputs", listing(inspector.describe_inputs(), 20)))
    if task.target:
        facts.append(("target", listing(task.targets)))
    if summary := prepared.spec.head.summary():
        facts.append(("outputs", summary))
    if plan.time and (bounds := inspector.bounds().get(plan.time)) and bounds.limits:
        facts.append(
            ("period of training, before any refit", f"{quoted(plan.time)} from {bounds.span}")
        )
    if origin := prepared.spec.preprocessor.origin:
        facts.append(("started from", str(origin)))
    if taught := record.get("distillation"):
        facts.append(("for --max-latency", distillation_in_words(taught)))
    yield join(tag("h2", "The data"), *(tag("p", tag("b", f"{n}: "), text) for n, text in facts))
    yield join(tag("h2", "How it was validated"), tag("p", f"On {plan.summary}."))
    yield from (tag("p", reason) for reason in plan.reasons)
    if record.get("refitted"):
        yield tag("p", "It was then fitted again on all the examples. The figures are from before.")


def by_segment(
    prepared: PreparedData, scorer: Scorer[Any], importance: Mapping[str, float]
) -> Iterator[Safe]:
    """Yield scores by time, by a few categories, and by the column that matters most."""
    head, valid, time = prepared.spec.head, prepared.valid.table, prepared.plan.time
    if not (isinstance(head, Supervised) and len(valid) == len(scorer.truth)):
        return
    bounds = prepared.spec.inspector.bounds()
    ranked = sorted(bounds, key=lambda name: -importance.get(name, 0))
    few = [name for name in ranked if 0 < len(bounds[name].levels) <= 2 * _SEGMENTS]
    names = dict.fromkeys(filter(None, [time, *few[: _COLUMNS - 2], *ranked[:1], *few]))
    tables = []
    for name in list(filter(valid.find, names))[:_COLUMNS]:
        stored = bounds[name].levels if name in bounds else ()
        if len(masks := segments(valid[name], _SEGMENTS, _ROWS, stored)) > 1:
            rows = scores_by(scorer, masks)
            header = [name, *next(iter(rows.values()))]
            tables.append(table(header, ([title, *row.values()] for title, row in rows.items())))
    if tables:
        hint = tag("code", "mltk evaluate --by COL"), " does the same for any column and data."
        yield join(tag("h2", "By segment"), *tables, tag("p", *hint, style="quiet"))


def limits(prepared: PreparedData, scorer: Scorer[Any], record: Mapping[str, Any]) -> Safe:
    head, plan, task = prepared.spec.head, prepared.plan, prepared.task
    items = [
        "The scores are for data like this. When inputs move, `mltk drift` says so; that targets "
        "have come to depend on them otherwise, only new targets and `mltk evaluate` can show."
    ]
    if isinstance(head, Supervised):
        if (difference := against_baseline(scorer))["verdict"] != "better":
            how = "worse" if difference["verdict"] == "worse" else "not clearly better"
            items.insert(0, f"By {difference['metric']}, it is {how} than {head.baseline_name}.")
        tables = scorer.details()
        for key in ("per_class", "per_label"):
            if rare := [name for name, row in tables.get(key, {}).items() if row["support"] < 10]:
                items.append(
                    f"Under ten validation examples have {listing(rare)}: too few to judge."
                )
    if record.get("out_of_time"):
        items.append("Training ran out of time, so a longer one may do better.")
    if (count := len(np.unique(prepared.valid.table.rows))) < _FEW:
        items.append(f"It was validated on only {counted(count, 'row')}, so its scores are rough.")
    if task.order and not task.gap_size:
        items.append(
            "The scores are for the time just after training's, and may fall with its age."
        )
    elif not (plan.time or plan.by_kind):
        items.append("No column said when a row happened, so change over time was not tested.")
    if plan.key and not task.group:
        items.append(f"The scores are mostly for values of {quoted(plan.key)} that it has seen.")
    if "test" not in prepared.datasets:
        items.append(
            "Validation also chose when to stop and how to calibrate. --test chooses nothing."
        )
    return join(
        tag("h2", "Limits"), tag("ul", *(tag("li", item.replace("`", "")) for item in items))
    )
