"""Scores an exported file on a user's data."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from mltk.core.errors import MltkError, counted, listing, notice, quoted
from mltk.core.heads import Classify, Score, Supervised
from mltk.core.readers.table import Table
from mltk.core.readers.tables import Data
from mltk.core.settings import Problem
from mltk.core.tensors import SEQUENCE, joined

if TYPE_CHECKING:
    from mltk.exports.runtime.model import Model


def of_answers(
    model: Model, head: Supervised, data: Data, target: str, reading: dict[str, Any]
) -> dict[str, Any]:
    if parts := model._blueprint.schema.parts(data):
        part = next(name for name in ("test", "valid", "data") if name in parts)
        data = parts[part]
        notice(f"Scoring {data}{', which is the training part' if part == 'data' else ''}.")
    scored = []
    for block, answers in model._run(data, [target], reading):
        if not block.feeds:
            continue
        if block.table.find(target) is None:
            raise MltkError(
                f"{block.table.source} has no column {quoted(target)} of true answers. "
                "If it has another name, pass that to --target."
            )
        truth, present = head.read(block.table[target])
        places = {} if block.groups is None else {SEQUENCE: block.groups}
        split = np.full(len(truth), "") if block.split is None else block.split
        scored.append(answers | places | {"truth": truth, "present": present, "split": split})
    answers = joined(scored)
    present, split = answers.pop("present"), answers.pop("split")
    meant = np.ones(len(present), bool)
    for part in [name for name in ("test", "valid") if present[split == name].any()][:1]:
        notice(f"Scoring the rows whose split is '{part}'.")
        meant = split == part
    answers = {name: values[meant & present] for name, values in answers.items()}
    if not len(answers["truth"]):
        raise MltkError(f"No row has a value in {quoted(target)}, so there is nothing to score.")
    if head.unknown(answers["truth"]).all():
        raise MltkError(
            f"No example has one of the model's classes, {listing(model.metadata['classes'])}. "
            "For images, name the folder that holds the class folders."
        )
    if skipped := int((meant & ~present).sum()):
        notice(f"Skipped {counted(skipped, 'row')} with no target.")
    return head.scores(answers, answers["truth"])


def of_scores(
    model: Model, head: Score, data: Data, target: str | None, reading: dict[str, Any]
) -> dict[str, Any]:
    """With a `target` of two classes, also how well the scores find the positive one."""
    parts, labels = [], []
    for block, answers in model._run(data, [target] if target else [], reading):
        parts.append(answers)
        if target:
            labels.append(
                Table(block.table.source, {target: block.table[target].cells}, block.table.rows)
            )
    answers = joined(parts)
    found = head.summary(answers)
    baseline = dict.fromkeys(found)
    if target:
        from sklearn.metrics import roc_auc_score

        column = Table.join(labels)[target]
        if not column.present().any():
            raise MltkError(
                f"No row has a value in {quoted(target)}, so there is nothing to score."
            )
        classes = Classify.learn(column, np.flatnonzero(column.present()), Problem())
        if classes.positive is None:
            raise MltkError(
                "--target takes a column of two classes, strange and normal. "
                f"{quoted(target)} has more."
            )
        notice(f"Taking {quoted(classes.positive)} as the strange class.")
        truth, present = classes.read(column)
        strange = truth[present] == classes.classes.index(classes.positive)
        found, baseline = (
            {"auc": float(roc_auc_score(strange, answers["prediction"][present])), **found},
            {"auc": 0.5, **baseline},
        )
    return {"examples": len(answers["prediction"]), **found, "baseline": baseline}
