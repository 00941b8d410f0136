"""A run that predicts with torch, as its exported file would, so that none need be made."""

import os
from pathlib import Path

import torch

from mltk.core.data.dataset import as_array
from mltk.core.onnx.ports import Feeds
from mltk.core.runs import store
from mltk.core.runs.loading import Plugin, load_run
from mltk.exports.onnx.assemble import Assembly, head_answers
from mltk.exports.runtime.model import Model, load


class UnexportedModel(Model):
    def __init__(self, run: Path, plugin: Plugin | None = None) -> None:
        trained = load_run(run, plugin)
        assembly, head = Assembly(trained), trained.spec.head

        def call(feeds: Feeds) -> Feeds:
            tensors = assembly.tensors(feeds)
            with torch.no_grad():
                outputs = trained.model(*map(torch.from_numpy, tensors.values()))
            return head_answers(head, as_array(outputs), tensors)

        self.path, self.spec, self.call = run, trained.spec, call
        self.answers = {output.name: output for output in head.describe()}
        self.metadata = trained.spec.to_json() | {
            "contents": "model",
            "family": trained.family.name,
        }
        self.metadata["metrics"] = trained.record["metrics"]


def open_run(run: str | os.PathLike[str]) -> Model:
    """Open a run's exported file or, if it has none, its network."""
    return load(run) if Path(run, store.MODEL).exists() else UnexportedModel(Path(run))
