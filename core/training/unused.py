"""Refuses an option that would change nothing, so that no one believes it had an effect."""

from collections.abc import Mapping
from dataclasses import replace

from mltk.core.contract.head import Head
from mltk.core.errors import MltkError
from mltk.core.options import options_of
from mltk.core.settings import Training
from mltk.core.training.config import TrainConfig
from mltk.core.training.job import Job
from mltk.core.training.prepare import PreparedData
from mltk.core.training.setup import default_training


def check_options_are_used(config: TrainConfig, prepared: PreparedData, job: Job) -> None:
    """Raise for the first option that the user changed and this training would not read."""
    family = config.family
    uses: dict[str, str] = {}
    # Another package's train hook may read the loop's settings for ends of its own.
    if family.entry.built_in or "train" not in family.own_hooks:
        uses |= _unused_by_loop(job.training, prepared.spec.head)
    if family.description.unused is not None:
        uses |= family.description.unused(job.options, job.shape, job.head)
    changed = _changed(config, prepared, job)
    if name := next((name for name in uses if name in changed), None):
        raise MltkError(
            f"--{name.replace('_', '-')} would change nothing here: it is for {uses[name]}. "
            "Leave it out."
        )


def _unused_by_loop(training: Training, head: Head) -> Mapping[str, str]:
    uses = {}
    if training.optimizer != "sgd":
        uses["momentum"] = "--optimizer sgd"
    if head.for_training(training) == head.for_training(replace(training, label_smoothing=0)):
        uses["label_smoothing"] = "a task whose answers are classes or tokens"
    return uses


def _changed(config: TrainConfig, prepared: PreparedData, job: Job) -> set[str]:
    """Return the options that are not at their defaults. Turning one off asks for nothing.

    A run's `config.toml` repeats the family's training defaults, so there those do not count.
    """
    own = config.family.own_options
    changed = {o.name for o in own if getattr(job.options, o.name) not in (o.default, 0)}
    usual = default_training(config.family, job.options, prepared)
    for option in options_of(Training) if usual is not None else ():
        value = config.values.get(option.name, option.default)
        if value not in (option.default, 0) and (
            option.name in config.explicit or value != getattr(usual, option.name)
        ):
            changed.add(option.name)
    return changed
