"""Fitting a model's preprocessor and head, or taking them from the run of `--from`."""

from dataclasses import replace
from typing import Any

from mltk.core.contract.head import Head, Supervised, Target
from mltk.core.data.examples import Examples
from mltk.core.data.task import Task
from mltk.core.errors import MltkError, quoted
from mltk.core.onnx.ports import Array
from mltk.core.runs.loading import stored_model
from mltk.core.runs.spec import ModelSpec, read_spec
from mltk.core.settings import ReadOptions
from mltk.core.training.config import TrainConfig
from mltk.core.training.reading import RawData, check_pretrained
from mltk.core.training.row_weights import tempered
from mltk.core.training.split import divide
from mltk.core.training.task import has_target, heads_of
from mltk.core.training.weighted import read_weights, repeated


def fit_spec(config: TrainConfig, data: RawData, rows: Array) -> ModelSpec:
    """Return the preprocessor and head for the training `rows` of the data."""
    kind, task, examples = config.kind, data.task, data.examples
    if config.start:
        return _continued(config, task, examples, rows)
    # A refit keeps the head, and with this one it is exactly a single fit on all the rows.
    for_head = divide(examples, task, validate=False)["train"] if config.always_refit else rows
    if task.weight and examples.context is None:
        weights = read_weights(examples.table[task.weight])
        # One huge weight must not be a column's every quantile.
        rows, for_head = (
            repeated(rows, tempered(weights[rows])),
            repeated(for_head, weights[for_head]),
        )
    check_pretrained(config, task)
    options, level = config.resolve(kind.options()), task.level or "example"
    preprocessor_type = kind.load("preprocessor", level, bool(task.pretrained))
    preprocessor = preprocessor_type.fit(examples, rows, options, task)
    target = Target(for_head, task.target, examples, preprocessor, options)
    head = data.own_head or _fit_head(config, data.head_type, task, target)
    preprocessor = preprocessor.reserve([output.name for output in head.describe()])
    return ModelSpec(kind.name, level, preprocessor, config.resolve(ReadOptions()).missing, head)


def _continued(config: TrainConfig, task: Task, examples: Examples, rows: Array) -> ModelSpec:
    """Return the specification of the run of `--from`, with its head extended to this data."""
    assert config.start
    stored, _ = stored_model(config.start, config.family)
    spec = read_spec(stored, config.family.own_head(config.options))
    target = Target(
        rows, task.target, examples, spec.preprocessor, config.resolve(config.kind.options())
    )
    spec.inspector.warn_unknown(examples)
    head = spec.head.extended(target)
    head = replace(head, weight=task.weight) if isinstance(head, Supervised) else head
    return replace(spec, preprocessor=spec.preprocessor.continued(examples), head=head)


def _fit_head(config: TrainConfig, head_type: type[Head], task: Task, target: Target) -> Head:
    heads: list[Any] = []
    for part, own_type in zip(task.parts, heads_of(task, head_type)[1:], strict=False):
        own = target.part(str(part.target), has_target(target.examples.table, part))
        if not len(own.rows):
            raise MltkError(f"No training row has a value in {quoted(str(part.target))}.")
        heads.append(_fit_head(config, own_type, part, own))
    head = head_type.fit(replace(target, heads=tuple(heads)), config.resolve(head_type.options()))
    return replace(head, weight=task.weight) if isinstance(head, Supervised) else head
