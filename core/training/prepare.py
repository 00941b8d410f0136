"""From a user's data to tensors: read, find the target, split, fit preprocessor and head."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mltk.core.contract.head import Head, Supervised
from mltk.core.data.dataset import Dataset
from mltk.core.data.examples import Examples, evenly_spaced
from mltk.core.data.privacy import Privacy
from mltk.core.data.supervision import Supervision
from mltk.core.data.task import Task
from mltk.core.errors import MltkError, inform, notice
from mltk.core.onnx.ports import UNIT, Array, Feeds
from mltk.core.runs.loading import stored_model
from mltk.core.runs.spec import ModelSpec, read_inputs
from mltk.core.training.caching import Remainder
from mltk.core.training.config import TrainConfig
from mltk.core.training.distributed import World
from mltk.core.training.fitting import fit_spec
from mltk.core.training.planning import dependence, describe, plan_split
from mltk.core.training.reading import (
    RawData,
    drop_unknown,
    read_data,
    read_other_parts,
    sample_weights,
)
from mltk.core.training.split import Fold, assign_folds, can_cross_validate, divide, with_fold
from mltk.core.training.validation.plan import SplitPlan
from mltk.core.training.weighted import pack, weighted

_FAMILIAR = 1000


@dataclass(frozen=True)
class PreparedData:
    task: Task
    head_options: list[Any]
    spec: ModelSpec
    head: Head  # The spec's, or its stand-in that knows of the weights in the targets.
    datasets: dict[str, Dataset]  # "train", "valid" and perhaps "calibration" and "test".
    truths: dict[str, Array]  # Empty if there is no target.
    groups: dict[str, Array | None]  # In tagging, the sequence of each truth.
    weights: dict[str, Array]  # Empty without --weight.
    valid: Examples
    sample: Feeds
    held_out: list[int]  # The numbers of the rows of DATA that validate.
    unknown_share: float  # Of the test examples, which were left out as their class is new.
    plan: SplitPlan
    drawn: bool  # Whether the validation rows were chosen here, and not by the user.
    dependence: dict[str, Feeds]  # Which of a part's answers err together.
    familiar: Examples  # Some of the training examples.
    memory: Callable[[bool], Feeds]  # What it learns, given whether that includes "valid".
    # If the family cross-validates, each fold's positions. "valid" is then those, in turn.
    folds: tuple[Array, ...] = ()
    remainder: Remainder | None = None  # If "train" is so far only a large table's sample.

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
    earlier = known.preprocessor if known else None
    if config.start and not known:
        earlier = read_inputs(stored_model(config.start, config.family)[0]).preprocessor
    data = read_data(config, fresh=not earlier, model=earlier)
    planned = plan_split(config, data, earlier)
    data, plan = planned.data, planned.plan
    for reason in () if config.plan else plan.reasons:
        (notice if plan.group or plan.order or plan.gap else inform)(reason)
    examples, places, closed = _split(config, data, fold, inner)
    if validated_head:
        places["train"] = divide(examples, data.task, validate=False)["train"]
    data, task = replace(data, examples=examples), data.task
    spec = known or fit_spec(config, data, places["train"])
    keep_rare = task.keep_rare or (spec.keep_rare and bool(known or config.start))
    spec = replace(spec, head=validated_head or spec.head, keep_rare=keep_rare)
    head, options = spec.head, config.resolve(config.kind.options())

    parts = {name: examples.take(at) for name, at in places.items() if len(at) or name != "test"}
    if config.start and isinstance(head, Supervised):
        parts = {name: drop_unknown(part, head)[0] for name, part in parts.items() if len(part)}
    others, unknown_share = read_other_parts(data, head)
    drawn = "valid" not in data.sources and not _has_own_validation(planned.data.examples)
    if not config.plan:
        apart = {n: p for n, p in (parts | others).items() if n != "valid" or not drawn}
        for sentence in (across := planned.twins_across(apart)):
            notice(sentence)
        plan = replace(plan, reasons=(*plan.reasons, *across))
    parts = {
        name: replace(spec.preprocessor.load(part), target_type=task.target_type)
        for name, part in (parts | others).items()
    }
    truths, targets = _targets(head, parts)
    weights = {name: sample_weights(part, task) for name, part in parts.items()}
    if head.layers and task.pretrained and head.task not in config.family.description.tasks:
        raise MltkError(
            f"--pretrained cannot fit the layers of the task '{head.task}'. Leave it out."
        )
    named = {name: target for name, target in targets.items() if target.dtype.names}
    if named and (task.weight or examples.rest):
        raise MltkError(
            f"A target of the task '{head.task}' is several tensors, so it takes neither --weight "
            "nor a table too large for the memory."
        )
    targets |= {name: np.arange(len(target))[:, None] for name, target in named.items()}
    if task.weight:
        head = weighted(head, targets["train"], float(weights["train"].mean()))
        targets = {name: pack(target, weights[name]) for name, target in targets.items()}

    datasets: dict[str, Dataset] = {}
    by_fold: tuple[Array, ...] = ()
    plain = isinstance(head, Supervised) and head.has_loss and not head.output_names
    if plain and task.level in (None, "example"):
        train, folds = parts["train"], assign_folds(parts["train"], task, targets["train"])
        privacy = Privacy.of(train.table, np.arange(len(train)), task)
        supervision = Supervision(head.loss, spec.head.outputs, targets["train"], folds, privacy)
        if known or config.start:
            datasets["train"] = spec.preprocessor.retransform(train, supervision, options)
        else:
            fitted, datasets["train"] = spec.preprocessor.fit_transform(train, supervision, options)
            spec = replace(spec, preprocessor=fitted)
        if closed and config.family.description.cross_validate:
            by_fold = tuple(np.flatnonzero(folds == number) for number in np.unique(folds))
            order = np.concatenate(by_fold)
            parts["valid"], datasets["valid"] = train.take(order), datasets["train"].subset(order)
            for arrays in (places, truths, weights):
                arrays["valid"] = arrays["train"][order]
    for name in [name for name in parts if name not in datasets]:
        datasets[name] = spec.preprocessor.transform(parts[name], targets[name], options)
    for name, dataset in datasets.items():
        dataset.weighted, dataset.named_target = bool(task.weight), named.get(name)

    if not (known or fold):
        spec.inspector.log_summary(datasets["train"])
        profiled = parts["valid" if spec.inspector.held_out else "train"]
        units = dependence(profiled, task, plan).get(UNIT)
        privacy = Privacy.of(profiled.table, np.arange(len(profiled)), task)
        spec = replace(spec, profile=spec.inspector.profile(profiled, units, privacy))
    if summary := spec.head.summary():
        inform(summary)
    plan = replace(
        plan,
        summary=describe(data, len(by_fold), given=not drawn),
        by_kind=bool(data.reader.validation),
    )
    if log_sizes:
        _log_sizes(datasets, len(by_fold), sampled=bool(examples.rest))
        if task.group or task.order:
            inform(f"Validating on {plan.summary}.")
    remainder = None
    if examples.rest:
        apart_rows = np.concatenate([at for name, at in places.items() if name != "train"])
        held = examples.take(np.setdiff1d(apart_rows, places["train"]))
        sketch = None if examples.twins is None else planned.sketch
        remainder = Remainder(examples.rest, held, task, spec, options, sketch)

    def memory(refitted: bool) -> Feeds:
        held = np.concatenate([at for name, at in places.items() if name != "train"])
        learnt = np.append(places["train"], places["valid"]) if refitted else places["train"]
        return planned.memory(learnt, held, spec.preprocessor)

    return PreparedData(
        task,
        [config.resolve(each.options()) for each in data.head_types],
        spec,
        head,
        datasets,
        truths,
        {name: part.groups for name, part in parts.items()},
        weights if task.weight else {},
        parts["valid"],
        spec.preprocessor.sample(parts["valid"]),
        examples.table.rows[places["valid"]].tolist(),
        unknown_share,
        plan,
        drawn,
        {name: dependence(part, task, plan) for name, part in parts.items() if name != "train"},
        parts["train"].take(evenly_spaced(len(parts["train"]), _FAMILIAR)),
        memory,
        by_fold,
        remainder,
    )


def _split(
    config: TrainConfig, data: RawData, fold: Fold | None, inner: bool
) -> tuple[Examples, dict[str, Array], bool]:
    """Return the examples, each part's positions, and whether the training rows also validate."""
    description, task, validate = config.family.description, data.task, "valid" not in data.sources
    # A family that is fitted without the loop chooses nothing on validation, so a fold needs none.
    closed = fold is not None and description.training is None
    if divided := data.reader.divide(data.examples, task, validate, fold):
        return *divided, closed
    examples = with_fold(data.examples, task, fold) if fold else data.examples
    if description.cross_validate:
        closed = validate and not examples.rest and can_cross_validate(examples, task)
    calibrate = any(head.needs_holdout for head in data.head_types)
    places = divide(examples, task, validate=validate and not closed, calibrate=calibrate)
    if inner and validate and not (closed or _has_own_validation(examples)):
        rows = places["train"]
        again = divide(examples.take(rows), task, validate=True)
        places |= {name: rows[again[name]] for name in ("train", "valid")}
    return examples, places | ({"valid": places["train"]} if closed else {}), closed


def _has_own_validation(examples: Examples) -> bool:
    return examples.split is not None and bool((examples.split == "valid").any())


def _targets(head: Head, parts: dict[str, Examples]) -> tuple[dict[str, Array], dict[str, Array]]:
    """Return each part's true answers, and those encoded for the loss."""
    if not isinstance(head, Supervised):
        return {}, {name: np.zeros(len(part), np.int64) for name, part in parts.items()}
    truths = {
        name: head.read_table(part.table)[0] if part.truth is None else part.truth
        for name, part in parts.items()
    }
    return truths, {name: head.encode(truth) for name, truth in truths.items()}


def _log_sizes(datasets: dict[str, Dataset], folds: int, sampled: bool) -> None:
    sizes = {name: f"{len(dataset):,} {name}" for name, dataset in datasets.items()}
    sizes |= {"valid": f"validated in {folds} folds"} if folds else {}
    inform(f"Examples{' in the sample' * sampled}: {', '.join(sizes.values())}")
