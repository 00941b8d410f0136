"""Label Studio's exports. Its full JSON is flattened into the table that its CSV holds."""

from typing import Any

import numpy as np

from mltk.core.io.table import Table
from mltk.core.onnx.ports import Array

_ANNOTATION = "annotation_id"
_TIMES = ("created_at", "updated_at", "lead_time")
_BOOKKEEPING = ("id", "annotator", _ANNOTATION, *_TIMES, "agreement", "history")


def flattened(record: dict[str, Any]) -> list[dict[str, Any]]:
    """Return a row for each annotation of a task. Any other record is a row as it stands."""
    data, annotations = record.get("data"), record.get("annotations", record.get("completions"))
    if not (isinstance(data, dict) and isinstance(annotations, list)):
        return [record]
    if not all(isinstance(each, dict) and "result" in each for each in annotations):
        return [record]
    done = [each for each in annotations if not (each.get("was_cancelled") or each.get("skipped"))]
    rows = []
    for number, annotation in enumerate(done or [{}], 1):
        answers, by = _answers(annotation.get("result") or []), annotation.get("completed_by")
        inputs = {f"_data_{key}" if key in answers else key: cell for key, cell in data.items()}
        about = {
            "annotator": by.get("email") if isinstance(by, dict) else by,
            _ANNOTATION: annotation.get("id", number) if done else None,
            **{name: annotation.get(name) for name in _TIMES},
        }
        rows.append({"id": record.get("id")} | about | inputs | answers)
    return rows


def _answers(results: list[Any]) -> dict[str, Any]:
    """Return a cell for each control of the form. A lone choice or text is written bare."""
    cells: dict[str, Any] = {}
    for result in results:
        if "from_name" in result and "value" in result:  # A relation has neither.
            cells.setdefault(result["from_name"], []).append(result["value"])
    for name, (value, *more) in cells.items():
        if not more and list(value) in (["choices"], ["text"]):
            [given] = value.values()
            cells[name] = given[0] if len(given) == 1 else value
    return cells


def choices(value: list[Any] | dict[Any, Any]) -> list[str] | None:
    """Return the labels of a Choices or a Taxonomy control, whose paths are joined by ' > '."""
    part = value[0] if isinstance(value, list) and len(value) == 1 else value
    if not (isinstance(part, dict) and list(part) in (["choices"], ["taxonomy"])):
        return None
    [chosen] = part.values()
    if not isinstance(chosen, list):
        return None
    return [" > ".join(map(str, one)) if isinstance(one, list) else str(one) for one in chosen]


def _is_export(table: Table) -> bool:
    return {"annotator", _ANNOTATION, "lead_time"} <= table.cells.keys()


def annotated(table: Table) -> Array:
    """Return which rows somebody has looked at. An export may hold the other tasks too."""
    return table[_ANNOTATION].present() if _is_export(table) else np.ones(len(table), bool)


def label_studio_columns(table: Table) -> list[str]:
    """Return an export's own columns, and any empty one of its tasks that an answer has renamed."""
    if not _is_export(table):
        return []
    renamed = (name for name in table.cells if name.startswith("_data_"))
    empty = [name for name in renamed if not table[name].present().any()]
    return [name for name in _BOOKKEEPING if name in table.cells] + empty
