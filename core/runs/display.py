"""A run or a model in a line, and in a notebook."""

import html
from collections.abc import Mapping
from typing import Any

from mltk.core.contract.scorer import headline_metric, score_table
from mltk.core.errors import format_value


def headline(about: Mapping[str, Any]) -> str:
    """Return the family, and the first validation metric if there is one."""
    scores = about.get("metrics", {}).get("valid")
    if not scores:
        return f"{about['family']}, unfinished"
    metric = headline_metric(scores)
    return f"{about['family']}, validation {metric} {format_value(scores[metric])}"


def scores_html(title: str, metrics: Mapping[str, Any]) -> str:
    header, rows = score_table(metrics) if metrics else ([], [])
    table = "".join(
        "<tr>" + "".join(f"<td>{html.escape(format_value(cell))}</td>" for cell in row) + "</tr>"
        for row in [list[object](header), *rows]
    )
    return f"<p><b>{html.escape(title)}</b></p><table>{table}</table>"


def distillation_in_words(both: Mapping[str, Mapping[str, Any]]) -> str:
    """Return a sentence on a model that another taught, from what its record keeps of both."""
    pupil, teacher = (
        f"{own['metric']} {own['scores']['valid']:.4g} on validation, "
        f"{own['milliseconds']:.3g} ms and {own['megabytes']:.0f} MB"
        for own in (both["pupil"], both["teacher"])
    )
    return f"It is {both['pupil']['name']}, with {pupil}; it was taught by a model with {teacher}."
