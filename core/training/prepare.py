"""From a user's data to tensors: read, find the target, split, fit preprocessor and head."""

import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mltk.core.contract.head import Head, Supervised
from mltk.core.contract.preprocessor import Preprocessor
from mltk.core.data.dataset import Dataset
from mltk.core.data.examples import Examples, evenly_spaced
from mltk.core.data.privacy import Privacy
from mltk.core.data.supervision import Supervision
from mltk.core.data.task import Task
from mltk.core.errors import MltkError, inform, notice
from mltk.core.onnx.ports import SEQUENCE, UNIT, WEIGHT, Array, Feeds
from mltk.core.runs.loading import stored_model
from mltk.core.runs.spec import ModelSpec, read_inputs
from mltk.core.training.caching import Remainder
from mltk.core.training.config import TrainConfig
from mltk.core.training.devices import torch_device
from mltk.core.training.distributed import World
from mltk.core.training.fitting import fit_spec
from mltk.core.training.log_scale import LogScale
from mltk.core.training.planning import Planned, dependence, describe, plan_split
from mltk.core.training.reading import drop_unknown, read_data, read_other_parts, sample_weights
from mltk.core.training.split import Fold, assign_folds, can_cross_validate, divide, with_fold
from mltk.core.training.unlabelled import kept_apart
from mltk.core.training.validation.plan import SplitPlan
from mltk.core.training.weighted import pack, weighted

_FAMILIAR = 1000
_ENCODING = 0.75  # The share of --max-time that the encoders of further inputs may take.


@dataclass(frozen=True)
class Split:
    """Which of the examples of DATA train, and which judge."""

    planned: Planned
    examples: Examples
    places: dict[str, Array]  # The positions of each part among them.
    no_holdout: bool  # Whether the training rows also validate.
    # If the family cross-validates, each fold's positions. "valid" is then those, in turn.
    folds: tuple[Array, ...] = ()
    unknown_share: float = 0  # Of the test examples, which were left out as their class is new.

    @property
    def drawn(self) -> bool:
        """Whether the validation rows were chosen here, and not by the user."""
        data = self.planned.data
        return "valid" not in data.sources and not _has_own_validation(data.examples)

    @property
    def held_out(self) -> list[int]:
        """The numbers of the rows of DATA that validate."""
        return list(self.examples.table.rows[self.places["valid"]].tolist())

    @property
    def judging(self) -> Array:
        return np.concatenate([at for name, at in self.places.items() if name != "train"])

    def memory(self, preprocessor: Preprocessor, refitted: bool) -> Feeds:
        """Return what a run is to remember of the rows that it learnt and held out."""
        learnt = [self.places[name] for name in (("train", "valid") if refitted else ("train",))]
        return self.planned.memory(np.concatenate(learnt), self.judging, preprocessor)

    def remainder(self, spec: ModelSpec, options: Any) -> Remainder | None:
        """If the examples are a large table's sample, return its other rows."""
        examples, planned = self.examples, self.planned
        if not examples.rest:
            return None
        held = examples.take(np.setdiff1d(self.judging, self.places["train"]))
        sketch = None if examples.twins is None else planned.sketch
        return Remainder(examples.rest, held, planned.data.task, spec, options, sketch)


@dataclass(frozen=True)
class PreparedData:
    spec: ModelSpec
    head: Head  # The spec's, or its stand-in that knows of the weights in the targets.
    plan: SplitPlan
    split: Split
    datasets: dict[str, Dataset]  # "train", "valid" and perhaps "calibration" and "test".
    # What each part's answers are scored by: their "truth", and any sequences, weights and units.
    truths: dict[str, Feeds]
    valid: Examples
    familiar: Examples  # Some of the training examples.
    sample: Feeds
    remainder: Remainder | None  # If "train" is so far only a large table's sample.
    rows: dict[str, Array]  # The numbers of each part's rows, less any that could not be read.
    encoding_seconds: float = 0  # What it took, if a published encoder read further inputs.
    unlabelled: Examples | None = None

    @property
    def task(self) -> Task:
        return self.split.planned.data.task

    def all_examples(self, with_valid: bool = False) -> Examples:
        """Return the inputs that a model may learn from, as they were read: labelled or not."""
        examples, places = self.split.examples, self.split.places
        rows = np.union1d(places["train"], places["valid"]) if with_valid else places["train"]
        labelled = replace(examples.take(rows), target_type=self.task.target_type)
        return labelled if self.unlabelled is None else labelled.joined(self.unlabelled)

    def completed(self, world: World) -> "PreparedData":
        """Return the data with all its training examples."""
        if self.remainder is None:
            return self
        train = self.remainder.cached(self.datasets["train"], world)
        return replace(self, datasets=self.datasets | {"train": train}, remainder=None)


def prepare(
    config: TrainConfig, known: ModelSpec | None = None, fold: Fold | None = None
) -> PreparedData:
    """Read and split the data. With `known`, nothing is fitted; a `fold` is the test part."""
    return prepare_held(config, known, fold).completed(World())


def prepare_all(config: TrainConfig, validated: PreparedData) -> PreparedData:
    """Prepare the data to train on every row. The head stays, as it is calibrated on validation."""
    config = replace(config, plan=validated.plan)
    return prepare_held(config, validated_head=validated.spec.head).completed(World())


def prepare_inner(config: TrainConfig) -> PreparedData:
    """Prepare the data without the rows that will validate, so that a search cannot fit those."""
    return prepare_held(config, inner=True).completed(World())


def prepare_held(
    config: TrainConfig,
    known: ModelSpec | None = None,
    fold: Fold | None = None,
    *,
    log_sizes: bool = True,
    validated_head: Head | None = None,
    inner: bool = False,
) -> PreparedData:
    """Prepare what is held in memory: all the data, or else a large table's sample."""
    earlier, started = known.preprocessor if known else None, time.monotonic()
    if config.start and not known:
        earlier = read_inputs(stored_model(config.start, config.family)[0]).preprocessor
    planned = plan_split(config, read_data(config, fresh=not earlier, model=earlier), earlier)
    plan, task = planned.plan, planned.data.task
    for reason in () if config.plan else plan.reasons:
        (notice if plan.group or plan.order or plan.gap else inform)(reason)
    split = _split(config, planned, fold, inner)
    if validated_head:
        split.places["train"] = divide(split.examples, task, validate=False)["train"]
    data = replace(planned.data, examples=split.examples)
    spec = known or fit_spec(config, data, split.places["train"])
    keep_rare = task.keep_rare or (spec.keep_rare and bool(known or config.start))
    spec = replace(spec, head=validated_head or spec.head, keep_rare=keep_rare)

    head, places = spec.head, split.places
    parts = {n: split.examples.take(at) for n, at in places.items() if len(at) or n != "test"}
    if config.start and isinstance(head, Supervised):
        parts = {name: drop_unknown(part, head)[0] for name, part in parts.items() if len(part)}
    if fold:  # It takes the place of any test part, which is not for choosing a model.
        data = replace(data, sources={n: own for n, own in data.sources.items() if n != "test"})
    others, unknown_share = read_other_parts(data, head)
    if not config.plan:
        apart = {n: p for n, p in (parts | others).items() if n != "valid" or not split.drawn}
        for sentence in (across := planned.twins_across(apart)).values():
            notice(sentence)
        plan = replace(plan, reasons=(*plan.reasons, *across.values()), remembered=tuple(across))
    unlabelled = kept_apart(
        planned, [p for n, p in (parts | others).items() if n != "train" and len(p)]
    )
    parts = {
        name: replace(spec.preprocessor.load(part), target_type=task.target_type)
        for name, part in (parts | others).items()
    }
    split = replace(split, unknown_share=unknown_share)
    prepared = _transform(config, spec, plan, split, parts, bool(known or config.start), started)

    spec, datasets, folds = prepared.spec, prepared.datasets, len(prepared.split.folds)
    if not (known or fold):
        spec.inspector.log_summary(datasets["train"])
        profiled = prepared.valid if spec.inspector.held_out else parts["train"]
        units = dependence(profiled, task, plan).get(UNIT)
        privacy = Privacy.of(profiled.table, np.arange(len(profiled)), task)
        spec = replace(spec, profile=spec.inspector.profile(profiled, units, privacy))
    if summary := spec.head.summary():
        inform(summary)
    summary = describe(data, folds, given=not split.drawn)
    if log_sizes:
        _log_sizes(datasets, folds, unlabelled, sampled=bool(split.examples.rest))
        if task.group or task.order:
            inform(f"Validating on {summary}.")
    plan = replace(plan, summary=summary, by_kind=bool(data.reader.validation))
    return replace(prepared, spec=spec, plan=plan, unlabelled=unlabelled)


def _transform(
    config: TrainConfig,
    spec: ModelSpec,
    plan: SplitPlan,
    split: Split,
    parts: dict[str, Examples],
    fitted: bool,
    started: float,
) -> PreparedData:
    """Make tensors of the parts. Unless it is `fitted`, the preprocessor learns from the target."""
    head, task, options = spec.head, split.planned.data.task, config.resolve(config.kind.options())
    if head.layers and task.pretrained and head.task not in config.family.description.tasks:
        raise MltkError(
            f"--pretrained cannot fit the layers of the task '{head.task}'. Leave it out."
        )
    truths = {name: _truth(head, part, task) for name, part in parts.items()}
    targets = {name: np.zeros(len(part), np.int64) for name, part in parts.items()}
    if isinstance(head, Supervised):
        targets = {name: head.encode(arrays["truth"]) for name, arrays in truths.items()}
    named = {name: target for name, target in targets.items() if target.dtype.names}
    if task.weight and (named or head.output_names):
        raise MltkError(f"The task '{head.task}' has several tensors, so it takes no --weight.")
    if named and split.examples.rest:
        raise MltkError(f"The task '{head.task}' takes no table that is too large for the memory.")
    targets |= {name: np.arange(len(target))[:, None] for name, target in named.items()}
    if task.weight:
        head = weighted(head, targets["train"], float(truths["train"][WEIGHT].mean()))
        targets = {name: pack(target, truths[name][WEIGHT]) for name, target in targets.items()}

    train, datasets = parts["train"], {}
    plain = isinstance(head, Supervised) and head.has_loss and not head.output_names
    if plain and task.level in (None, "example"):
        supervision = _supervision(config, task, head, train, targets["train"], started)
        folds = supervision.folds
        if fitted:
            datasets["train"] = spec.preprocessor.retransform(train, supervision, options)
        else:
            learnt, datasets["train"] = spec.preprocessor.fit_transform(train, supervision, options)
            spec = replace(spec, preprocessor=learnt)
        if split.no_holdout and config.family.description.cross_validate:
            split = replace(
                split, folds=tuple(np.flatnonzero(folds == n) for n in np.unique(folds))
            )
            order = np.concatenate(split.folds)
            split.places["valid"] = split.places["train"][order]
            truths["valid"] = {name: values[order] for name, values in truths["train"].items()}
            datasets["valid"] = datasets["train"].subset(order)
            parts = parts | {"valid": train.take(order)}
    for name, part in parts.items():
        if name not in datasets:
            datasets[name] = spec.preprocessor.transform(part, targets[name], options)
        datasets[name].weighted, datasets[name].named_target = bool(task.weight), named.get(name)
        if name != "train":
            truths[name] |= dependence(part, task, plan)
    valid, familiar = parts["valid"], train.take(evenly_spaced(len(train), _FAMILIAR))
    sample, remainder = spec.preprocessor.sample(valid), split.remainder(spec, options)
    seconds = time.monotonic() - started if spec.preprocessor.origin and not task.pretrained else 0
    rows = {name: part.table.rows for name, part in parts.items()}
    return PreparedData(
        spec,
        head,
        plan,
        split,
        datasets,
        truths,
        valid,
        familiar,
        sample,
        remainder,
        rows,
        seconds,
    )


def _supervision(
    config: TrainConfig, task: Task, head: Head, train: Examples, target: Array, started: float
) -> Supervision:
    scale = LogScale.fit(head, data := Dataset({"target": target}, target))
    share = _ENCODING / (2 if task.order and config.family.can_refit else 1)
    return Supervision(
        head.loss,
        head.outputs,
        target,
        assign_folds(train, task, target),
        Privacy.of(train.table, np.arange(len(train)), task),
        log_target=scale.encode(data).target.numpy() if scale else None,
        deadline=started + share * config.max_time,
        device=str(torch_device(task.device, None)),
    )


def _split(config: TrainConfig, planned: Planned, fold: Fold | None, inner: bool) -> Split:
    data = planned.data
    description, task, validate = config.family.description, data.task, "valid" not in data.sources
    # A family that is fitted without the loop chooses nothing on validation, so a fold needs none.
    no_holdout = fold is not None and description.training is None
    if divided := data.reader.divide(data.examples, task, validate, fold):
        return Split(planned, *divided, no_holdout)
    examples = with_fold(data.examples, task, fold) if fold else data.examples
    if description.cross_validate:
        no_holdout = validate and not examples.rest and can_cross_validate(examples, task)
    calibrate = any(head.needs_holdout for head in data.head_types)
    places = divide(examples, task, validate=validate and not no_holdout, calibrate=calibrate)
    if inner and validate and not (no_holdout or _has_own_validation(examples)):
        rows = places["train"]
        again = divide(examples.take(rows), task, validate=True)
        places |= {name: rows[again[name]] for name in ("train", "valid")}
    if no_holdout:
        places["valid"] = places["train"]
    return Split(planned, examples, places, no_holdout)


def _has_own_validation(examples: Examples) -> bool:
    return examples.split is not None and bool((examples.split == "valid").any())


def _truth(head: Head, part: Examples, task: Task) -> Feeds:
    """Return a part's true answers, with their sequences and weights if they have any."""
    arrays = {} if part.groups is None else {SEQUENCE: part.groups}
    if isinstance(head, Supervised):
        arrays["truth"] = head.read_table(part.table)[0] if part.truth is None else part.truth
    if task.weight:
        arrays[WEIGHT] = sample_weights(part, task)
    return arrays


def _log_sizes(
    datasets: dict[str, Dataset], folds: int, unlabelled: Examples | None, sampled: bool
) -> None:
    sizes = {name: f"{len(dataset):,} {name}" for name, dataset in datasets.items()}
    sizes |= {"valid": f"validated in {folds} folds"} if folds else {}
    sizes |= {"unlabelled": f"{len(unlabelled):,} with no target"} if unlabelled else {}
    inform(f"Examples{' in the sample' * sampled}: {', '.join(sizes.values())}")
