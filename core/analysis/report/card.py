"""What makes the report a model card: the scores, the data, the split, segments and limits."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from mltk.core.analysis.report.markup import Safe, folded, join, table, tag
from mltk.core.contract.head import Head, Supervised
from mltk.core.contract.scorer import Scorer, decimals_for, headline_metric, score_table, span
from mltk.core.errors import counted, format_value, listing, quoted
from mltk.core.runs.config import EVENTS
from mltk.core.runs.display import distillation_in_words
from mltk.core.scoring.segments import scores_by, segments
from mltk.core.scoring.uncertainty import against_baseline
from mltk.core.training.prepare import PreparedData
from mltk.core.training.validation.plan import SplitPlan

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
    "ndcg": "nDCG",
    "chrf": "chrF",
}


def scores(
    head: Head,
    metrics: Mapping[str, Any],
    plan: SplitPlan,
    as_trained: Mapping[str, Any] | None = None,
) -> Iterator[Safe]:
    """Yield the top of the report. `as_trained` has the run's metrics if an export changed them."""
    part, own = list(metrics.items())[-1]
    # With the export's threshold, a baseline would no longer be the best of its kind.
    yield _headline(head, own, (as_trained or metrics)[part]["baseline"], exported=bool(as_trained))
    noun = "word or step" if head.level == "position" else "example"
    plural = "words or steps" if head.level == "position" else ""
    count = counted(own["examples"], noun, plural)
    how = f"{count} of the test data, on which nothing was chosen"
    if part != "test":
        how = f"{count} held out from training, with validation on {plan.summary or 'those'}"
    if part in plan.remembered:
        how += "; but some have a twin in training, so the score flatters"
    yield tag("p", f"This was measured on {how}.")
    if own.get("accuracy_answered") is not None:
        shares = f"{own['answered']:.1%} of them, and {own['accuracy_answered']:.1%} of its answers"
        yield tag("p", f"It answers {shares} are right.")
    yield from (tag("p", line) for line in _decisions(head))
    yield _score_tables(metrics)
    if as_trained:
        note = (
            "In this table the baseline has the same threshold, and never abstains. Any diagnosis "
            "is of the model as trained."
        )
        yield tag("p", note, style="quiet")
        yield folded("The scores as trained", _score_tables(as_trained))


def _headline(
    head: Head, scores: Mapping[str, Any], baselines: Mapping[str, Any], *, exported: bool
) -> Safe:
    name = headline_metric(scores, head.scorer.leads_with)
    value, baseline = scores[name], baselines.get(name)
    texts = [format_value(value), format_value(baseline)]
    if texts[0] == texts[1] and value != baseline:
        texts = [f"{v:z,.{decimals_for(value - baseline)}f}" for v in (value, baseline)]
    first, *others = name.split("_")
    words = [_SPELLINGS.get(first, first.capitalize()), *(_SPELLINGS.get(w, w) for w in others)]
    ends = scores.get("intervals", {}).get(name)
    interval = f" (95% interval {span(*ends)})" if ends else ""
    if "intervals" in scores and not ends:
        interval = " (no interval can be given)"
    against = f", against {texts[1]} for {head.baseline_name}"
    if exported:
        against = f" as exported{against}"
    if baseline is None:
        against = ". It has no baseline, and compares only with other models of this data"
    title = " ".join(words).replace(" 10", "@10")
    return tag("p", f"{title} ", tag("b", texts[0]), interval, against, ".", style="lead")


def _score_tables(metrics: Mapping[str, Any]) -> Safe:
    """Return a table for each part of the data, the headline's first. One would be too wide."""
    tables = (table(*score_table({part: own})) for part, own in reversed([*metrics.items()]))
    return tag("div", *tables, style="parts")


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
    facts.append(("examples", _sizes(prepared)))
    facts.append(("inputs", listing((port.name for port in prepared.spec.preprocessor.inputs), 20)))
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


def _sizes(prepared: PreparedData) -> str:
    uses = {
        "train": "to train",
        "valid": "to validate",
        "calibration": "to calibrate",
        "test": "to test",
    }
    sizes = {name: f"{len(part):,} {uses[name]}" for name, part in prepared.datasets.items()}
    if prepared.split.folds:
        sizes["train"] = f"{len(prepared.datasets['valid']):,}, which validate and train by turns"
        del sizes["valid"]
    return "; ".join(sizes.values())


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
        small = f"Segments of under {_ROWS} examples are left out. "
        yield join(tag("h2", "By segment"), *tables, tag("p", small, *hint, style="quiet"))


def doubts(head: Head, scorer: Scorer[Any]) -> Iterator[Safe]:
    """Yield a caution if the model does not clearly beat its baseline."""
    difference = against_baseline(scorer) if isinstance(head, Supervised) else {}
    if difference.get("value") is not None and difference["verdict"] != "better":
        how = "worse" if difference["verdict"] == "worse" else "not clearly better"
        text = f"By {difference['metric']} in validation, it is {how} than {head.baseline_name}."
        yield tag("p", text, style="caution")


def limits(prepared: PreparedData, scorer: Scorer[Any], record: Mapping[str, Any]) -> Safe:
    head, plan, task = prepared.spec.head, prepared.plan, prepared.task
    items = [
        "The scores are for data like this. When inputs move, `mltk drift` says so; that targets "
        "have come to depend on them otherwise, only new targets and `mltk evaluate` can show."
    ]
    if isinstance(head, Supervised):
        tables = scorer.details()
        for key in ("per_class", "per_label"):
            if rare := [name for name, row in tables.get(key, {}).items() if row["support"] < 10]:
                items.append(
                    f"These have under ten validation examples, too few to judge: {listing(rare)}."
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
            "Validation also chose when to stop and how to calibrate. For a score that had no "
            "such say, give --test other data."
        )
    return join(
        tag("h2", "Limits"), tag("ul", *(tag("li", item.replace("`", "")) for item in items))
    )
