"""Settles a training's split: its twins, its plan, and the rows that an earlier run has learnt."""

from dataclasses import dataclass, replace

import numpy as np

from mltk.core.contract.preprocessor import Preprocessor
from mltk.core.contract.reader import Sketch
from mltk.core.data.examples import Examples
from mltk.core.data.task import Task
from mltk.core.errors import counted, inform, notice, quoted, silenced
from mltk.core.io.categories import identities
from mltk.core.onnx.ports import PERIOD, UNIT, Array, Feeds
from mltk.core.training.config import TrainConfig
from mltk.core.training.memory import Memory
from mltk.core.training.reading import RawData
from mltk.core.training.row_weights import ready_to_split
from mltk.core.training.split import LEARNT, independent_units, stretches, times_of
from mltk.core.training.validation.choosing import along_timeline, by_grouping, choose_split
from mltk.core.training.validation.plan import SplitPlan

_PERIODS = 10
_FEWEST_UNCHOSEN = 12
INHERITED = "inherited "  # Begins the names of the arrays that a run was given by `--from`.


@dataclass(frozen=True)
class Planned:
    data: RawData  # Its examples know their twins, and its task has what was found.
    plan: SplitPlan
    sketch: Sketch | None
    inherited: Memory  # That of the run of `--from`.

    def memory(self, learnt: Array, held: Array, preprocessor: Preprocessor) -> Feeds:
        """Return the arrays that remember a training on some rows, and what it inherited."""
        own, key = self.inherited, self.data.task.group or self.plan.key
        if self.sketch:
            with silenced():
                sketch = self.sketch.for_model(preprocessor)
                own = own.adding(self.data.examples, sketch, learnt, held, key)
        return own.to_arrays() | self.inherited.to_arrays(INHERITED)

    def twins_across(self, parts: dict[str, Examples]) -> dict[str, str]:
        """Return a sentence for each of the user's own parts that has twins in training."""
        sentences, train = dict[str, str](), parts["train"]
        for name in ("valid", "test") if self.sketch else ():
            if name not in parts or not len(part := parts[name]):
                continue
            if name in self.data.sources:
                assert self.sketch
                with silenced():
                    seen = self.sketch.twins([train, part])[len(train) :] < len(train)
            elif train.twins is not None and part.twins is not None and part.split is not None:
                seen = np.isin(part.twins, train.twins)
            else:
                continue
            if count := _examples_among(part, seen):
                total = _examples_among(part, np.ones(len(part), bool))
                sentences[name] = (
                    f"{count:,} of the {counted(total, 'example')} of --{name} "
                    f"{'has' if count == 1 else 'have'} a twin in training, and so can be answered "
                    "from memory."
                )
        return sentences


def plan_split(config: TrainConfig, data: RawData, known: Preprocessor | None) -> Planned:
    """Follow the config's plan, or else make one. That costs a few quick models at most."""
    task, examples, plan = data.task, data.examples, config.plan
    strict = plan.twins if plan else task.split == "auto"
    reopened = config.reopened and (Memory.read(config.reopened, INHERITED) or Memory())
    inherited = Memory()
    with silenced():
        sketch = data.reader.sketch(examples, task)
        # A mistake in --gap must not wait for the tests.
        timeline = sketch.timeline if sketch else None
        SplitPlan(order=timeline.time if timeline else None).applied(task, examples.table)
        if sketch and "valid" not in data.sources:
            examples = ready_to_split(examples, task, sketch)
            if len(examples) > len(data.examples):
                sketch = data.reader.sketch(examples, task)
        if sketch and strict and examples.twins is None:
            examples = replace(examples, twins=_twins(examples, sketch))
        undecided = strict and not (task.group or task.order or "valid" in data.sources)
        wanted = plan.group if plan else undecided
        keyed = sketch.with_keys(examples) if sketch and wanted else examples
        plan = plan or _new_plan(data, keyed, sketch, strict)
        if plan.group and not examples.table.find(plan.group):
            examples = keyed
        task = plan.applied(task, examples.table)
        if sketch and config.start:
            assert known
            own = sketch.for_model(known)
            inherited = reopened or Memory.of_run(config.start, data, own)
            if strict:
                examples = replace(examples, earlier=inherited.recall(examples, own, task.group))
    if len(examples) > len(data.examples) and not config.plan:
        inform(
            f"The weights count each input's targets, so the {len(data.examples):,} rows are "
            f"repeated to {len(examples):,}, and then split."
        )
    if config.start and not (inherited.whole or config.plan or "valid" in data.sources):
        notice(
            f"Not all the rows that {config.start} learnt are known. If some are here, validate on "
            "later ones, with --valid or --order."
        )
    if len(data.chosen) and "valid" not in data.sources:
        examples = _without_validating(examples, task, data.chosen)
    return Planned(replace(data, examples=examples, task=task), plan, sketch, inherited)


def _without_validating(examples: Examples, task: Task, chosen: Array) -> Examples:
    """Keep the `chosen` rows and their groups out of validation, if enough others are left."""
    hard = np.isin(examples.table.rows, chosen)
    if (units := independent_units(examples, task)) is not None:
        hard = np.isin(units, units[hard])
    marks = np.maximum(hard * LEARNT, 0 if examples.earlier is None else examples.earlier)
    others = int((marks < LEARNT).sum())
    harder = "The rows that --to-label chose are harder than most, so"
    if task.order or others < _FEWEST_UNCHOSEN:
        cause = "The latest rows validate" if task.order else f"Only {others} others can validate"
        notice(f"{harder} the score will be too low. {cause}; for a true one, give --valid.")
        return examples
    inform(f"{harder} none of them validates.")
    return replace(examples, earlier=marks)


def _twins(examples: Examples, sketch: Sketch) -> Array | None:
    twins = sketch.twins([examples])
    distinct, every = len(np.unique(twins)), _examples_among(examples, slice(None))
    return twins if sketch.fewest_distinct <= distinct < every else None


def _examples_among(examples: Examples, rows: Array | slice) -> int:
    """Count the examples that have these answers: in tagging, the sequences."""
    owners = np.arange(len(examples)) if examples.groups is None else examples.groups
    return len(np.unique(owners[rows]))


def _new_plan(data: RawData, examples: Examples, sketch: Sketch | None, strict: bool) -> SplitPlan:
    task, split = data.task, examples.split
    if sketch is None:
        return SplitPlan(time=task.order)
    if not strict or "valid" in data.sources or (split is not None and (split == "valid").any()):
        return replace(choose_split(examples, task, sketch, test=False), twins=strict)
    training = examples if split is None else examples.take(np.flatnonzero(split == "train"))
    plan = (
        along_timeline(training, task, sketch)
        or by_grouping(training, task, sketch)
        or choose_split(training, task, sketch, test=True)
    )
    if examples.twins is None:
        return plan
    copies = _examples_among(examples, slice(None)) - len(np.unique(examples.twins))
    sentence = (
        f"{counted(copies, 'example')} repeat{'s' if copies == 1 else ''} the input of another. "
        "Such twins stay on one side of every split, or the score would be for remembering them; "
        "--split random lets them apart."
    )
    return replace(plan, reasons=(sentence + _oversampling(examples, task), *plan.reasons))


def _oversampling(examples: Examples, task: Task) -> str:
    """Return a sentence if the copies are of one class, which makes it seem commoner than it is."""
    if not (task.target and task.level == "example" and task.target_type == "categorical"):
        return ""
    assert examples.twins is not None
    classes = identities(examples.table[task.target])
    copied = np.bincount(classes, examples.twins != np.arange(len(examples))) / np.bincount(classes)
    if copied.max() < 0.5 or copied.min() > 0.1:
        return ""
    name = examples.table[task.target].texts()[np.argmax(classes == copied.argmax())]
    return (
        f" Most rows of {quoted(name)} are copies. If it was oversampled, its probabilities and "
        "precision will be too high: train on the rows as they were, with --class-weights."
    )


def describe(data: RawData, folds: int, given: bool) -> str:
    """Say in a few words which examples validate."""
    if given:
        return "the examples that were given for it"
    if data.reader.validation:
        return data.reader.validation
    task = data.task
    if task.order and not folds:
        gap = f", after a gap of {task.gap}" if task.gap_size else ""
        groups = f" groups of {quoted(task.group)}" if task.group else " rows"
        return f"the latest{groups} by {quoted(task.order)}{gap}"
    drawn = f"whole groups of {quoted(task.group)}" if task.group else "examples drawn at random"
    return f"{folds} folds of {drawn}" if folds else drawn


def dependence(part: Examples, task: Task, plan: SplitPlan) -> Feeds:
    """Return the arrays that say which of a part's answers err together."""
    table, arrays = part.table, {}
    task = task if task.group and table.find(task.group) else replace(task, group=None)
    if plan.key and not task.group and table.find(plan.key):
        arrays[UNIT] = identities(table[plan.key])
    elif (task.group or part.twins is not None) and (
        units := independent_units(part, task)
    ) is not None:
        arrays[UNIT] = units
    if task.order and table.find(task.order):
        times = times_of(table, replace(task, order_found=True))
        periods = stretches(times, _PERIODS)
        if len(np.unique(periods)) >= _PERIODS / 2:
            arrays[PERIOD] = periods
    return arrays
