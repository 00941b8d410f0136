"""`mltk.review`: finds the labels that a model which had not seen them disagrees with."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from mltk.core.analysis.experiments import experiment
from mltk.core.arguments import checked
from mltk.core.contract.head import Head, Supervised, scored
from mltk.core.data.examples import Examples
from mltk.core.errors import MltkError, counted, inform, silenced
from mltk.core.io import labelling
from mltk.core.io.tables import Data
from mltk.core.onnx.ports import Array, Feeds, concatenate, renamed
from mltk.core.runs import store
from mltk.core.runs.loading import PathLike, Plugin, TrainedRun, load_run
from mltk.core.training.config import TrainConfig
from mltk.core.training.devices import torch_device
from mltk.core.training.prepare import PreparedData, prepare, prepare_all
from mltk.core.training.reopen import reopen
from mltk.core.training.scoring import network_outputs
from mltk.core.training.setup import new_job
from mltk.core.training.split import FOLDS, Fold, assign_folds

_ROWS = "\0rows"


@checked
def review(
    run: PathLike | None = None,
    *,
    data: Data | None = None,
    max_time: float = 300,
    plugin: Plugin | None = None,
) -> pd.DataFrame:
    """Return the training examples whose label is probably wrong, the likeliest first.

    Each has its `row` in the data, from 0; its `label`; the `prediction` of a model that was not
    trained on it; that model's `probability` that the label is wrong; and the data's columns.

    Args:
        run: A run, or its folder. By default, the newest in `runs/`.
        data: The run's data, if it has moved or was in memory.
        max_time: The seconds for training, where the run has to be trained again on each fold.
        plugin: The Python file that holds the family, if the run was trained with one.
    """
    trained = load_run(run, plugin)
    head = trained.spec.head
    validation = store.read_arrays(trained.path / store.VALIDATION)
    by_row = isinstance(head, Supervised) and trained.spec.level == "example"
    if not by_row or scored(head, validation).suspects() is None:
        raise MltkError(f"review is for classes, labels or a number, not the task '{head.task}'.")
    config, prepared = reopen(trained, data, anew=True)
    examples, source = prepared.split.examples, prepared.split.planned.data
    if examples.rest:
        raise MltkError("review needs a table that fits in the memory. Train on a part of it.")
    # Each row is judged by all the others, whenever they happened.
    values = {n: v for n, v in config.values.items() if n not in ("order", "gap")}
    config = replace(config, values=values, plan=replace(prepared.plan, order=None, gap=None))
    head, found = prepared.spec.head, _stored(trained, config, prepared, validation)
    found = found or _by_family(config, prepared) or _by_training(config, max_time)
    rows = found.pop(_ROWS)
    return _listed(head, found, _at(examples, rows), np.searchsorted(source.rows, rows))


def _stored(
    trained: TrainedRun, config: TrainConfig, prepared: PreparedData, validation: Feeds
) -> Feeds | None:
    """Return the run's own validation outputs, if they are out of fold for all of this data."""
    rows = np.array(store.read_json(trained.path / store.SPLIT)["valid_rows"])
    same = config.fingerprints()["data"]["sha256"] == trained.record["data"]["data"]["sha256"]
    if not (same and prepared.split.folds and len(rows) == len(validation["truth"])):
        return None
    if not np.array_equal(validation["truth"], prepared.truths["valid"]["truth"], equal_nan=True):
        return None  # A file of --labels has changed.
    return {_ROWS: rows, "outputs": validation["outputs"]}


def _by_family(config: TrainConfig, validated: PreparedData) -> Feeds | None:
    shortcut = config.family.description.out_of_fold
    if shortcut is None or not validated.task.pretrained:
        return None
    with silenced():
        prepared = replace(prepare_all(config, validated), unlabelled=None)
    examples = _at(prepared.split.examples, prepared.rows["train"])
    task = replace(prepared.task, order=None)
    folds = torch.from_numpy(assign_folds(examples, task, prepared.truths["train"]["truth"]))
    inform(f"Judging {counted(len(examples), 'label')} by the published encoder, in folds.")
    with new_job(config, prepared, device := torch_device("auto")) as job:
        outputs = shortcut(job, folds.to(device))
    if outputs is None:
        return None
    return {_ROWS: prepared.rows["train"], "outputs": outputs.float().numpy(force=True)}


def _by_training(config: TrainConfig, seconds: float) -> Feeds:
    config, device = config.updated({"max_time": seconds / FOLDS}), torch_device("auto")
    parts = []
    for number in range(FOLDS):
        inform(f"Training without fold {number + 1} of {FOLDS}.")
        with silenced():
            prepared = prepare(config, fold=Fold(number, FOLDS))
        job = experiment(config, prepared, device)
        outputs = network_outputs(job.model, job.head, prepared.datasets["test"].to(device), 256)
        parts.append({_ROWS: prepared.rows["test"], **prepared.spec.head.predict(outputs)})
    return concatenate(parts)


def _at(examples: Examples, rows: Array) -> Examples:
    """Return the examples that have these numbers."""
    order = np.argsort(examples.table.rows, kind="stable")
    return examples.take(order[np.searchsorted(examples.table.rows[order], rows)])


def _listed(head: Head, found: Feeds, examples: Examples, places: Array) -> pd.DataFrame:
    assert isinstance(head, Supervised)
    table = examples.table
    answers = head.predict(found["outputs"]) if "outputs" in found else found
    wrong = head.scorer(head, answers | {"truth": head.read_table(table)[0]}).suspects()
    assert wrong is not None
    own = {
        labelling.ROW: places,
        labelling.LABEL: table[head.target].texts(),
        labelling.PREDICTION: answers["prediction"],
        labelling.PROBABILITY: wrong.astype(np.float32),
    }
    others = {name: table[name].texts() for name in table.layout if name != head.target}
    frame = pd.DataFrame(own | renamed(others, own))
    order = np.argsort(-wrong, kind="stable")[: np.count_nonzero(wrong)]
    listed = frame.iloc[order].drop_duplicates(labelling.ROW).reset_index(drop=True)
    inform(f"The model disagrees with {len(listed):,} of {counted(len(frame), 'label')}.")
    return listed
