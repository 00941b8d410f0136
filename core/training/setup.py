"""Makes the untrained network, and the job of fitting it."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from mltk.core.contract.family import Family
from mltk.core.errors import MltkError, notice
from mltk.core.onnx.ports import WEIGHT, Array
from mltk.core.onnx.sessions import time_one_row
from mltk.core.options import override
from mltk.core.runs.loading import build
from mltk.core.settings import Training
from mltk.core.training import unlabelled, warm_start
from mltk.core.training.config import TrainConfig
from mltk.core.training.job import Job
from mltk.core.training.prepare import PreparedData
from mltk.core.training.row_weights import input_ids, tempered, with_weights
from mltk.core.training.split import repeats_to_come

MAX_BYTES = 2**31 - 2**24  # Of weights. Protocol Buffers, and so an ONNX file, ends at 2 GB.


@contextlib.contextmanager
def new_job(config: TrainConfig, prepared: PreparedData, device: torch.device) -> Iterator[Job]:
    """Yield a job, with torch seeded within the block. It is still to be given its folder."""
    family, options, spec, seed = config.family, config.options, prepared.spec, prepared.task.seed
    training = resolve_training(family, options, prepared, config.values)
    if config.start and "epochs" not in config.values:
        training = replace(training, epochs=warm_start.epochs(training.epochs))
    head, shape = prepared.head.for_training(training), spec.preprocessor.shape
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        with _within_limit():
            model = build(family, options, spec)
        if not (config.start and spec.preprocessor.origin):  # That run has the encoder's weights.
            kind_options = config.resolve(config.kind.options())
            spec.preprocessor.initialize(model, kind_options, prepared.task)
        if config.start:
            warm_start.load_weights(model, config.start, family, spec.head)
        train, valid = (prepared.datasets[part].to(device) for part in ("train", "valid"))
        if (weights := validation_weights(prepared)) is not None:
            valid = with_weights(valid, np.arange(len(valid)), weights)
        model.to(device)
        job = Job(model, options, training, shape, head, train, valid, device, seed, Path(), family)
        job = replace(
            job,
            repeats=repeats_to_come(prepared.valid) if prepared.split.folds else 0.0,
            warm_start=config.start is not None,
            held_out=tuple(map(torch.from_numpy, prepared.split.folds)),
            time_preprocessing=lambda: _time_preprocessing(prepared),
        )
        yield _with_other_evidence(config, prepared, job)


def _with_other_evidence(config: TrainConfig, prepared: PreparedData, job: Job) -> Job:
    """Give a job of classes its unlabelled examples and the classes' names, if it can use them."""
    task, spec, options = prepared.task, prepared.spec, config.resolve(config.kind.options())
    able = job.family.description.semi_supervised and task.pretrained and not task.weight
    if not (able and task.level == "example" and task.target_type == "categorical"):
        return job
    if names := unlabelled.class_names(spec, prepared.valid, options):
        job = replace(job, class_names=names.to(job.device))
    if prepared.unlabelled:
        examples = replace(
            spec.preprocessor.load(prepared.unlabelled), target_type=task.target_type
        )
        pool = unlabelled.numbered(examples, spec.preprocessor, options)
        job = replace(job, unlabelled=pool.to(job.device))
    return job


def validation_weights(prepared: PreparedData) -> Array | None:
    """Return the weights by which validation is to decide, if they are not those of the data."""
    if (given := prepared.truths["valid"].get(WEIGHT)) is None:
        return None
    weights = tempered(given, input_ids(prepared.valid, prepared.task))
    return None if (weights == given).all() else weights


def _time_preprocessing(prepared: PreparedData) -> float:
    preprocessor, sample = prepared.spec.preprocessor, prepared.sample
    positions = np.arange(len(preprocessor.batching.answer_counts(sample)))[:64, None]
    rows = [preprocessor.batching.take(sample, position) for position in positions]
    return time_one_row(preprocessor.to_onnx().SerializeToString(), rows)


def run_job(job: Job) -> None:
    """Call the family's train hook, or else the shared loop."""
    if "train" in job.family.own_hooks:
        job.family.call("train", job=job)
        job.model.to(job.device)  # The hook may have given it new parts, as an ensemble gets.
    else:
        from mltk.core.training.loop import fit  # Its progress bar would slow `export`'s start.

        fit(job)
    if job.held_out and not job.given_outputs:
        raise MltkError(f"{job.family.entry} cross-validates, so it must call job.valid_outputs.")


@contextlib.contextmanager
def _within_limit() -> Iterator[None]:
    """Count weights as they are made, so that a huge network fails before it fills the memory."""
    sizes: dict[int, int] = {}
    refusal = MltkError(
        "The network's weights take over 2 GB, which is more than an ONNX file holds. "
        "Make it narrower or shallower."
    )

    def count(module: nn.Module, name: str, weight: nn.Parameter) -> None:
        sizes[id(weight)] = 0 if nn.parameter.is_lazy(weight) else weight.nbytes
        if sum(sizes.values()) > MAX_BYTES:
            raise refusal

    with nn.modules.module.register_module_parameter_registration_hook(count):
        try:
            yield
        except RuntimeError as error:
            if "can't allocate memory" in str(error):
                raise refusal from error
            raise


def default_training(family: Family, options: Any, prepared: PreparedData) -> Training | None:
    """Return the family's settings of the loop for this data, or None if it has no loop."""
    defaults = family.description.training
    if callable(defaults):
        return defaults(options, prepared.spec.preprocessor.shape, len(prepared.datasets["train"]))
    return defaults


def resolve_training(
    family: Family, options: Any, prepared: PreparedData, values: Mapping[str, Any]
) -> Training:
    defaults = default_training(family, options, prepared)
    if defaults is None:
        if idle := [o.flag for o in family.options["Training"] if o.name in values]:
            notice(
                f"'{family.name}' is fitted without the training loop; ignoring {', '.join(idle)}."
            )
        return Training()
    if values.get("optimizer", defaults.optimizer) != defaults.optimizer:
        # AdamW's decay is apart from the gradient. As an L2 term, the same figure stops learning.
        defaults = replace(defaults, weight_decay=0)
    return override(defaults, values)
