"""Scores an exported file on a user's data."""

import contextlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from mltk.core import files
from mltk.core.contract.head import Head, Supervised
from mltk.core.contract.kind import KINDS
from mltk.core.contract.scorer import Scorer
from mltk.core.data.ragged import join_rows
from mltk.core.errors import MltkError, counted, listing, notice, quoted, silenced
from mltk.core.io.source import Source
from mltk.core.io.table import Table, text_array
from mltk.core.io.tables import Data, path_of, same_table
from mltk.core.onnx.ports import PREFIX, SEQUENCE, WEIGHT, Feeds, concatenate
from mltk.core.runs import store
from mltk.core.runs.config import read_config
from mltk.core.runs.spec import read_head
from mltk.core.scoring.segments import scores_by, segments
from mltk.core.training.weighted import read_weights
from mltk.exports.runtime import gate
from mltk.exports.runtime.exported_file import ExportedFile

_SEGMENT = f"{PREFIX}segment"


@dataclass(frozen=True)
class Evaluation:
    """What is asked of `Model.evaluate`."""

    target: str | None
    metric: str | None
    by: str | None
    none_label: str | None
    fail_if_worse: bool
    reading: dict[str, Any]


def evaluate(
    model: ExportedFile, other: ExportedFile | None, data: Data, asked: Evaluation
) -> dict[str, Any]:
    """Score the file, perhaps against an `other`. This needs the head's plugin."""
    _warn_if_trained_on(model, data, asked.reading)
    compared = other or asked.metric or asked.fail_if_worse
    if not (isinstance(head := read_head(model.metadata), Supervised) or compared):
        if asked.by or asked.none_label:
            raise MltkError(f"{model.path} has no target, so it takes no --by or --none-label.")
        return _unsupervised(model, head, data, asked.target, asked.reading)
    scorer = _scorer(model, asked.target, data, asked)
    if other:
        _warn_if_trained_on(other, data, asked.reading)
        target = scorer.head.target if len(scorer.head.targets) == 1 else None
        with silenced():
            rival = _scorer(other, target, data, asked)
        scorer, rival = gate.on_common_rows(scorer, rival)
    scores = _scores(scorer, asked.by)
    if not compared:
        return scores
    names = [*scores["baseline"], scorer.main_metric()]
    metric = gate.find_metric(asked.metric, names) if asked.metric else names[-1]
    if other:
        scores["against"] = _scores(rival, asked.by)
        scores["difference"] = gate.difference(scorer, rival, metric)
    with silenced() if other else contextlib.nullcontext():
        scores["over_baseline"] = gate.difference(scorer, scorer.baseline(), metric)
    return scores


def _warn_if_trained_on(model: ExportedFile, data: Data, reading: dict[str, Any]) -> None:
    """A file does not know its training data, but a run that lies beside it does."""
    if not model.spec.preprocessor.follows_rows:  # A backtest starts where training ended.
        return
    with contextlib.suppress(MltkError, OSError):
        record = store.read_record(model.path.parent)
        own, path = record.get("id") == model.metadata.get("run"), path_of(data)
        if (
            own
            and path
            and path.is_file()
            and files.fingerprint(path) == record["data"]["data"]["sha256"]
            and same_table(path, read_config(model.path.parent / store.CONFIG), reading)
        ):
            notice(
                f"{model.path} was trained on {path}, so these scores say nothing of new data. "
                "`mltk inspect` shows those of its validation."
            )


def _scorer(model: ExportedFile, target: str | None, data: Data, asked: Evaluation) -> Scorer[Any]:
    """Return the file's answers to the data, and the truth, which is in `target` if given."""
    if not isinstance(head := read_head(model.metadata), Supervised):
        raise MltkError(
            f"{model.path} has no target, so it has no answers that are right or wrong."
        )
    if target and len(head.targets) > 1:
        raise MltkError(f"Leave out --target, and name the columns {listing(head.targets)}.")
    head = replace(head, target=target or head.target)
    if asked.none_label is not None:
        head = head.scorer.with_none_label(head, asked.none_label)
    return head.scorer(head, _answers(model, head, data, asked))


def _scores(scorer: Scorer[Any], by: str | None) -> dict[str, Any]:
    scores = scorer.evaluate() | scorer.details()
    if by is None:
        return scores
    cells = text_array(scorer.answers[_SEGMENT].tolist())
    table = Table(Source(Path("the data")), {by: cells}, np.arange(len(cells)))
    return scores | {"per_segment": scores_by(scorer, segments(table[by]))}


def _part_to_score(model: ExportedFile, data: Data) -> Data:
    if not (parts := KINDS[model.spec.kind].load("reader", model.spec.level).parts(data)):
        return data
    part = next(name for name in ("test", "valid", "data") if name in parts)
    notice(f"Scoring {parts[part]}{', which is the training part' if part == 'data' else ''}.")
    found: Path = parts[part]
    return found


def _answers(model: ExportedFile, head: Supervised, data: Data, asked: Evaluation) -> Feeds:
    data = _part_to_score(model, data)
    scored, truths, names = [], [], listing(head.targets)
    reading = {"all_rows": False, **asked.reading}  # Totals are not scored, even in a DataFrame.
    expected = [*head.targets, *filter(None, [head.weight, asked.by])]
    for block, answers in model.stream_answers(data, expected, reading, scored=True):
        if not block.feeds:
            continue
        if not any(map(block.table.find, head.targets)):
            raise MltkError(
                f"{block.table.source} has no column {names} of true answers. "
                "If it has another name, pass that to --target."
            )
        truth, present = head.read_table(block.table)
        truth = truth if block.truth is None else block.truth
        places = {} if block.groups is None else {SEQUENCE: block.groups}
        if head.weight and block.table.find(head.weight):
            places[WEIGHT] = np.zeros(len(truth))
            places[WEIGHT][present] = read_weights(
                block.table.take(np.flatnonzero(present))[head.weight]
            )
        if asked.by:
            places[_SEGMENT] = block.table[asked.by].texts()
        split = np.full(len(truth), "") if block.split is None else block.split
        answers = head.condense(answers, truth)
        scored.append(answers | places | {"present": present, "split": split})
        truths.append(truth)
        if not model.spec.preprocessor.follows_rows:
            scored[-1][gate.ROW] = block.table.rows
    answers = concatenate(scored) | {"truth": join_rows(truths)}
    present, split = answers.pop("present"), answers.pop("split")
    chosen = np.ones(len(present), bool)
    if part := next((name for name in ("test", "valid") if present[split == name].any()), ""):
        notice(f"Scoring the rows whose split is '{part}'.")
        chosen = split == part
    answers = {name: values[chosen & present] for name, values in answers.items()}
    if not len(answers["truth"]):
        raise MltkError(f"No row has a value in {names}, so there is nothing to score.")
    if skipped := int((chosen & ~present).sum()):
        notice(f"Skipped {counted(skipped, 'row')} with no target.")
    if head.weight:
        notice(
            f"Rows count by {quoted(head.weight)}."
            if WEIGHT in answers
            else f"The data has no {quoted(head.weight)}, so its rows count alike."
        )
    return answers


def _unsupervised(
    model: ExportedFile, head: Head, data: Data, target: str | None, reading: dict[str, Any]
) -> dict[str, Any]:
    parts, labels, data = [], [], _part_to_score(model, data)
    for block, answers in model.stream_answers(data, [target] if target else [], reading):
        if not block.feeds:
            continue
        parts.append(answers)
        if target:
            table = block.table
            labels.append(Table(table.source, {target: table[target].cells}, table.rows))
    if not parts:
        raise MltkError("No example can be read, so there is nothing to score.")
    scorer = head.scorer(head, concatenate(parts))
    scores = scorer.evaluate_against(Table.join(labels)[target]) if target else scorer.evaluate()
    if not scores:
        raise MltkError(f"The task '{head.task}' has no metrics, so {model.path} cannot be scored.")
    return scores
