"""Writes the report after training, and fills in its export and its diagnosis later."""

from __future__ import annotations

import html
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mltk.core import files
from mltk.core.analysis import formatting
from mltk.core.analysis.report.markup import Safe, folded, image, join, table, tag
from mltk.core.contract.head import Head, scored
from mltk.core.contract.scorer import Scorer
from mltk.core.errors import command_line, counted, error_summary, notice, readable
from mltk.core.onnx.ports import Feeds
from mltk.core.runs import staging, store
from mltk.core.scoring.charts import bars
from mltk.core.training.validation.plan import SplitPlan

if TYPE_CHECKING:
    from mltk.core.analysis.importance import Importance
    from mltk.core.training.job import Job
    from mltk.core.training.prepare import PreparedData

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_WARNING = (
    tag("h1", "Single validation examples"),
    tag("p", f"This page holds your data. {store.REPORT} is the one to pass on.", style="caution"),
)
_ON_DIAGNOSED_LOSSES = (
    "These losses are of the finished models as trained, on training's scale, where a number is "
    "standardised. They compare with one another, and need not equal those above or the curve's."
)


def write(
    job: Job,
    prepared: PreparedData,
    validation: Feeds,
    settings: Mapping[str, Any],
    record: Mapping[str, Any],
) -> dict[str, Any]:
    """Write the report, and return the importance of columns for the run's record.

    The run is whole without it, so one that cannot be drawn fails nothing.
    """
    from mltk.core.analysis.report.findings import measure_importance

    found = None
    try:
        found = measure_importance(job, prepared, validation)
        scorer = scored(prepared.spec.head, validation)
        name, examples = job.folder.resolve().name, list(_examples(job, prepared, scorer))
        if examples:
            _write_page(job.folder / store.MISTAKES, f"{name}: examples", [*_WARNING, *examples])
        sections = _sections(job, prepared, scorer, settings, record, found, bool(examples))
        _write_page(job.folder / store.REPORT, name, sections)
    except Exception as error:
        notice(f"The report could not be written ({error_summary(error)}).")
    return {"importance": found.rises} if found and found.rises else {}


def _write_page(path: Path, title: str, sections: Iterable[Safe]) -> None:
    style = (resources.files(__package__) / "report.css").read_text("utf-8")
    head = (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}"><style>{style}</style>'
        f"<title>{html.escape(readable(title))}</title>"
    )
    files.write(path, "\n".join([head, *sections, "</html>\n"]).encode())


def _examples(job: Job, prepared: PreparedData, scorer: Scorer[Any]) -> Iterator[Safe]:
    """Yield all that shows single examples: the worst, their charts, the family's pictures."""
    from mltk.core.analysis.report import findings

    if worst := findings.mistakes(prepared, scorer):
        yield join(tag("h2", worst[0]), worst[1])
    if drawn := list(findings.figures(scorer, of_examples=True)):
        yield join(tag("h2", "Charts"), tag("div", *drawn, style="charts"))
    for path in sorted(job.folder.glob("*.png")):
        if path.stat().st_mtime >= (job.folder / store.CONFIG).stat().st_mtime:  # The family's own.
            picture = image(path.read_bytes(), "png", path.stem, "picture")
            yield join(tag("h2", path.stem.capitalize()), picture)


def _sections(
    job: Job,
    prepared: PreparedData,
    scorer: Scorer[Any],
    settings: Mapping[str, Any],
    record: Mapping[str, Any],
    importance: Importance | None,
    has_examples: bool,
) -> Iterator[Safe]:
    from mltk.core.analysis.report import card, charts, findings

    task, history = prepared.task, job.history
    data = Path(settings.get("data", record["example"] or "data in memory"))
    aim = f"predict “{', '.join(task.targets)}”" if task.target else "learn with no target"
    weights = sum(weight.numel() for weight in job.model.parameters())
    size = f", with {counted(weights, 'parameter')}" if weights else ""
    yield tag("h1", f"{job.family.name} on {data.resolve().name}, to {aim}")
    head, run = prepared.spec.head, _as_argument(job.folder)
    plugin = f" --plugin {command_line(file)}" if (file := job.family.entry.file) else ""
    yield _slot("scores", *card.scores(head, record["metrics"], prepared.plan))
    yield from card.doubts(head, scorer)
    yield tag("p", f"Trained on {record['finished'][:10]}{size}.", style="quiet")
    yield from findings.outlying(prepared, scorer.answers)
    yield from card.data_and_split(prepared, record, data.resolve().name)
    yield card.limits(prepared, scorer, record)
    diagnose = f"mltk diagnose {run}{plugin}"
    if head.diagnosable:
        yield _slot("diagnosis", _hint("Diagnosis", diagnose, "says what holds this model back."))
    drawn = list(findings.figures(scorer))
    ranked = [findings.importance(importance)] if importance else []
    if drawn or ranked:
        yield tag("h2", "On the validation examples")
        yield tag("div", _slot("charts", *drawn), *ranked, style="charts")
    yield _slot("tables", *findings.tables(scorer, run))
    yield from card.by_segment(prepared, scorer, importance.rises if importance else {})
    if has_examples:
        link = Safe(f'<a href="{store.MISTAKES}">{store.MISTAKES}</a>')
        rest = " shows those that went worst. It stays in the run, since it holds data."
        yield join(tag("h2", "Single examples"), tag("p", link, rest))
    yield _slot("as-trained")
    if history and "valid_loss" in history[0]:
        curves = [charts.chart("Loss", charts.loss_curves, history)]
        if all("learning_rate" in line for line in history):
            curves.append(charts.chart("Learning rate", charts.rate_curve, history))
        yield join(tag("h2", "Training"), tag("div", *curves, style="charts"), _on_curves(history))
    export = f"mltk export --onnx {run}{plugin}"
    yield _slot("export", _hint("The exported file", export, "writes and checks it."))
    options = [(name, _setting(v)) for name, v in settings.items() if v not in (None, ())]
    yield join(tag("h2", "Options"), folded("All of them", table(("option", "value"), options)))


def _on_curves(history: Sequence[Mapping[str, float]]) -> Safe:
    lowest = min(line.get("valid_loss", math.inf) for line in history)
    return tag(
        "p",
        "This is the loss that training watched, which came down to ",
        lowest,
        " in validation. It is from before calibration, on training's own scale and with any "
        "weights of classes, so it need not equal a loss above. Quote the scores at the top.",
        style="quiet",
    )


def _setting(value: Any) -> str:
    if isinstance(value, tuple):
        return ", ".join(map(_setting, value))
    return value.name if isinstance(value, Path) else str(value)


def _hint(title: str, command: str, does: str) -> Safe:
    return join(
        tag("h2", title), tag("p", "None yet. ", tag("code", command), f" {does}", style="quiet")
    )


def _as_argument(folder: Path) -> str:
    """Return a run's folder as a command names it, once its files are no longer pending."""
    return command_line(folder.parents[1] if folder.parent.name == staging.PENDING else folder)


def add_decisions(
    folder: Path, head: Head, metrics: Mapping[str, Any], as_trained: Mapping[str, Any] | None
) -> None:
    """Show the scores and charts of the head as it was exported, such as with a threshold.

    `as_trained` has the run's own metrics if the export changed the head, and is None otherwise.
    """
    earlier = _read_slot(folder, "as-trained")  # It is empty unless an export has changed them.
    if earlier is None or not (as_trained or earlier):
        return
    from mltk.core.analysis.report import card, findings

    scorer = scored(head, store.read_arrays(folder / store.VALIDATION))
    try:
        drawn = list(findings.figures(scorer))
    except Exception as error:  # The file is whole without it.
        notice(f"The report could not be brought up to date ({error_summary(error)}).")
        return
    note = tag(
        "p",
        "Segments and mistakes are those of the model as trained, not as exported.",
        style="quiet",
    )
    plan = SplitPlan.of_record(store.read_record(folder))
    _fill(folder, "scores", *card.scores(head, metrics, plan, as_trained))
    _fill(folder, "charts", *drawn)
    _fill(folder, "tables", *findings.tables(scorer, _as_argument(folder)))
    _fill(folder, "as-trained", note if as_trained else "")


def add_export(
    folder: Path,
    file: Path,
    metadata: Mapping[str, Any],
    examples: int,
    effects: Callable[[], Mapping[str, float]],
) -> None:
    """Describe the run's own file. `effects` gives the mean size of each column's, if any."""
    if not (folder / store.REPORT).is_file():
        return
    lower = metadata.get("precision")
    text = f" ({file.stat().st_size / 1000:,.0f} kB) was checked on "
    text += f"{counted(examples, 'validation example')}. "
    text += f"onnxruntime differs from torch by at most {metadata['export_error']:.1e}."
    if metadata["contents"] != "model":
        text += " It holds the network alone, which takes tensors and not raw input."
    if lower:
        text += f" In {lower['name']}, {lower['metric']} went from "
        text += f"{lower['before']:.4f} to {lower['after']:.4f}."
    ports = [
        (side, p["name"], p["type"], f"[{', '.join(map(str, p['shape']))}]")
        for side in ("input", "output")
        for p in metadata[f"{side}s"]
    ]
    listed = folded("Inputs and outputs", table(("", "name", "type", "shape"), ports))
    parts = [tag("h2", "The exported file"), tag("p", tag("code", file.name), text), listed]
    if sizes := effects():
        from mltk.core.analysis.report import charts

        label = "mean size of the effect, as in predict --explain"
        parts.append(tag("div", charts.chart("Effects", bars, sizes, label), style="charts"))
    _fill(folder, "export", *parts)
    if metadata["contents"] == "model":
        _fill(folder, "until-exported", _next(command_line("mltk", "serve", str(file))))


def add_foreign(folder: Path) -> None:
    """Say that another run's export has taken the place of this run's file."""
    text = " here was exported from another run, so nothing on this page is about it."
    _fill(
        folder, "export", tag("h2", "The exported file"), tag("p", tag("code", store.MODEL), text)
    )


def _next(command: str) -> Safe:
    return tag("p", "Next: ", tag("code", command))


def add_diagnosis(folder: Path, diagnosis: Mapping[str, Any]) -> None:
    parts = [
        tag("h2", f"Diagnosis: {diagnosis['verdict'].replace('_', ' ')}"),
        tag("p", diagnosis["evidence"]),
    ]
    advice = _next(diagnosis["next"])
    parts += [
        _slot("until-exported", advice) if diagnosis["verdict"] == "good" else advice,
        table(*formatting.models(diagnosis)),
        tag("p", _ON_DIAGNOSED_LOSSES, style="quiet"),
    ]
    parts += [
        tag("p", tag("b", f"{title}. "), text)
        for title, text in formatting.paragraphs(diagnosis).items()
    ]
    if diagnosis["gradient_flow"]:
        parts.append(folded("The gradient at each layer", table(*formatting.layers(diagnosis))))
    _fill(folder, "diagnosis", *parts)


def _slot(name: str, *parts: object) -> Safe:
    """Mark a part that a later command replaces. A user's text, with < escaped, holds no mark."""
    return Safe(f"<!--{name}-->{join(*parts)}<!--/{name}-->")


def _read_slot(folder: Path, name: str) -> bytes | None:
    """Return a slot's content, or None if there is no report or it has no such slot."""
    path = folder / store.REPORT
    match = _pattern(name).search(path.read_bytes()) if path.is_file() else None
    return match[1] if match else None


def _fill(folder: Path, name: str, *parts: object) -> None:
    path, content = folder / store.REPORT, _slot(name, *parts).encode()
    if path.is_file() and os.access(folder, os.W_OK):
        filled, slots = _pattern(name).subn(lambda _: content, path.read_bytes())
        if slots:  # With none, it may be somebody else's report.html.
            files.write(path, filled)


def _pattern(name: str) -> re.Pattern[bytes]:
    return re.compile(f"(?s)<!--{name}-->(.*?)<!--/{name}-->".encode())
