"""Writes the report after training, and fills in its export and its diagnosis later."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mltk.core import files, runs
from mltk.core.diagnosis import telling
from mltk.core.errors import counted, figure, gist, notice
from mltk.core.heads.head import score_table
from mltk.core.report.markup import Safe, image, join, table, tag
from mltk.core.tensors import Feeds

if TYPE_CHECKING:
    from mltk.core.training.job import Job
    from mltk.core.training.prepare import Prepared

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def write(job: Job, prepared: Prepared, validation: Feeds, settings: Mapping[str, Any]) -> None:
    """The run is whole without it, so a report that cannot be drawn fails nothing."""
    try:
        style = (resources.files(__package__) / "report.css").read_text("utf-8")
        head = Safe(
            '<!doctype html><html lang="en"><meta charset="utf-8">'
            '<meta name="viewport" content="width=device-width, initial-scale=1">'
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}"><style>{style}</style>'
        )
        parts = [
            head,
            tag("title", job.folder.resolve().name),
            *_sections(job, prepared, validation, settings),
        ]
        files.write(job.folder / runs.REPORT, "\n".join([*parts, "</html>\n"]).encode())
    except Exception as error:
        notice(f"The report could not be written ({gist(error)}).")


def _sections(
    job: Job, prepared: Prepared, validation: Feeds, settings: Mapping[str, Any]
) -> Iterator[Safe]:
    from mltk.core.report import charts, findings

    record, problem, history = runs.read_record(job.folder), prepared.problem, job._history
    metrics, data = (
        record["metrics"],
        Path(settings.get("data", record["example"] or "data in memory")),
    )
    aim = f"{problem.task} “{problem.target}”" if problem.target else "learn with no target"
    sizes = ", ".join(f"{len(part):,} {name}" for name, part in prepared.datasets.items())
    weights = sum(weight.numel() for weight in job.model.parameters())
    facts = [
        f"Examples: {sizes}",
        *[counted(weights, "parameter")] * bool(weights),
        record["finished"][:10],
    ]
    yield tag("h1", f"{job._family.name} on {data.resolve().name}, to {aim}")
    yield tag("p", " · ".join(facts), style="quiet")
    part, scores = list(metrics.items())[-1]
    name, trivial = next(iter(scores["baseline"].items()))
    against = (
        "" if trivial is None else f", against {figure(trivial)} for a model that ignores its input"
    )
    where = f" on the {'test' if part == 'test' else 'validation'} examples{against}."
    title = name.upper() if name in ("rmse", "bleu") else name.capitalize().replace("_", " ")
    yield tag("p", f"{title} ", tag("b", scores[name]), where, style="lead")
    yield table(*score_table(metrics))
    yield _slot(
        "diagnosis", _hint("Diagnosis", "mltk diagnose", "says what holds this model back.")
    )
    if drawn := list(findings.figures(job, prepared, validation)):
        yield join(tag("h2", "On the validation examples"), tag("div", *drawn, style="charts"))
    if worst := findings.mistakes(job, prepared, validation):
        yield join(tag("h2", worst[0]), worst[1])
    if history and "valid_loss" in history[0]:
        curves = [charts.chart("Loss", charts.loss_curves, history)]
        if all("learning_rate" in line for line in history):
            curves.append(charts.chart("Learning rate", charts.rate_curve, history))
        yield join(tag("h2", "Training"), tag("div", *curves, style="charts"))
    for path in sorted(job.folder.glob("*.png")):
        if path.stat().st_mtime >= (job.folder / runs.CONFIG).stat().st_mtime:  # The family's own.
            yield join(
                tag("h2", path.stem.capitalize()),
                image(path.read_bytes(), "png", path.stem, "picture"),
            )
    yield _slot("export", _hint("The exported file", "mltk export --onnx", "writes and checks it."))
    options = [
        (name, _setting(value)) for name, value in settings.items() if value not in (None, ())
    ]
    yield join(
        tag("h2", "Options"),
        tag("details", tag("summary", "All of them"), table(("option", "value"), options)),
    )


def _setting(value: Any) -> str:
    return (
        value.name
        if isinstance(value, Path)
        else ", ".join(map(str, value))
        if isinstance(value, tuple)
        else str(value)
    )


def _hint(title: str, command: str, does: str) -> Safe:
    return join(
        tag("h2", title), tag("p", "None yet. ", tag("code", command), f" {does}", style="quiet")
    )


def _slot(name: str, content: Safe) -> Safe:
    return Safe(f"<!--{name}-->{content}<!--/{name}-->")


def _fill(folder: Path, name: str, content: Safe) -> None:
    """A user's text cannot hold the marks, since its < is escaped."""
    path = folder / runs.REPORT
    if path.is_file() and os.access(folder, os.W_OK):
        pattern = f"(?s)<!--{name}-->.*?<!--/{name}-->".encode()
        files.write(
            path, re.sub(pattern, lambda _: _slot(name, content).encode(), path.read_bytes())
        )


def add_export(folder: Path, file: Path, metadata: Mapping[str, Any], examples: int) -> None:
    lower = metadata.get("precision")
    text = f" ({file.stat().st_size / 1000:,.0f} kB) was checked on "
    text += f"{counted(examples, 'validation example')}. "
    text += f"onnxruntime differs from torch by at most {metadata['export_error']:.1e}."
    if lower:
        text += f" In {lower['name']}, {lower['metric']} went from "
        text += f"{lower['before']:.4f} to {lower['after']:.4f}."
    ports = [
        (side, p["name"], p["type"], f"[{', '.join(map(str, p['shape']))}]")
        for side in ("input", "output")
        for p in metadata[f"{side}s"]
    ]
    listed = tag(
        "details", tag("summary", "Inputs and outputs"), table(("", "name", "type", "shape"), ports)
    )
    _fill(
        folder,
        "export",
        join(tag("h2", "The exported file"), tag("p", tag("code", file.name), text), listed),
    )


def add_diagnosis(folder: Path, found: Mapping[str, Any]) -> None:
    parts = [
        tag("h2", f"Diagnosis: {found['verdict'].replace('_', ' ')}"),
        tag("p", found["evidence"]),
    ]
    parts += [tag("p", "Next: ", tag("code", found["next"])), table(*telling.models(found))]
    parts += [
        tag("p", tag("b", f"{title}. "), text) for title, text in telling.paragraphs(found).items()
    ]
    if found["gradient_flow"]:
        parts.append(
            tag(
                "details",
                tag("summary", "The gradient at each layer"),
                table(*telling.layers(found)),
            )
        )
    _fill(folder, "diagnosis", join(*parts))
