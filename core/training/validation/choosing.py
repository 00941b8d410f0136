"""Tests whether repeated things and time matter, and makes the strictest that does the split."""

from dataclasses import dataclass, field, replace

import numpy as np

from mltk.core.contract.reader import Sketch
from mltk.core.data.examples import Examples
from mltk.core.data.task import Task
from mltk.core.errors import quoted
from mltk.core.io.categories import identities
from mltk.core.io.timestamps import Clock, read_clock
from mltk.core.onnx.ports import Array
from mltk.core.scoring.uncertainty import clustered_error
from mltk.core.training.split import latest, stretches
from mltk.core.training.validation.candidates import Key, find_clock, find_keys
from mltk.core.training.validation.plan import SplitPlan, SplitTrial, gap_size
from mltk.core.training.validation.quick_model import ROWS, QuickModel, target_matrix

_FEWEST = 50  # Examples, for a test to say anything.
_RANDOM = "on rows drawn at random"
_FADING = 0.2  # The correlation that a thing's targets must lose with time, for a gap to be tried.
_LASTING = 0.15  # And what must be left of it, for its name to be worth learning.
_LEFT = 0.2  # The share of the rows that a gap must leave to train on.


def choose_split(examples: Examples, task: Task, sketch: Sketch, *, test: bool) -> SplitPlan:
    """Return the plan for the training examples. Without `test`, only their clock is looked for."""
    plan = SplitPlan(twins=True, time=task.order)
    one_answer = task.level == "example" and task.target_type != "text"
    if not (task.target and one_answer) or len(examples) < _FEWEST:
        return plan
    table = examples.table
    named = {
        table[name].name
        for name in (*task.aside, task.group, task.order)
        if name and table.find(name)
    }
    names = [name for name in table.cells if name not in named]
    target = target_matrix(examples, task)
    keys = find_keys(examples, task, names, target)
    if task.order and test:
        clock: Clock | None = read_clock(table[task.order], fill=False)
    else:
        clock = find_clock(table, names, keys)
    keys = [key for key in keys if not clock or key.name != clock.name]
    plan = replace(plan, time=task.order or (clock.name if clock else None))
    things = [key for key in keys if key.role != "recurring"][:2]
    plan = replace(plan, key=things[0].name if things and not task.group else None)
    if task.group or not test or not (things or (clock and (keys or not task.order))):
        return plan

    rows = _sample(len(examples), keys)
    twins = rows if examples.twins is None else examples.twins[rows]
    classes = task.target_type == "categorical"
    codes = {key.name: key.codes[rows] for key in (things or keys[:1])}
    features, times = sketch.features(examples.take(rows)), clock.times[rows] if clock else None
    model = QuickModel(features, target[rows], twins, codes, times, classes)
    contest = _Contest(model, rows, plan)
    fading = None
    if clock and keys and not task.gap:
        fading = _fading(target, keys[0].codes, clock.times)
    if clock:
        contest.try_time(clock, bool(task.order), keys[0] if keys else None, fading)
    for key in things:
        # Where time shows that the same things come again, and stay alike, they are fair inputs.
        passing = bool(fading and not fading.lasts and key is keys[0])
        for_new = key.role == "unit" and (not clock or (passing and not task.order))
        for_new |= key.role == "cohort"
        if for_new or not passing:
            contest.try_group(key, for_new)
    return contest.result()


def along_timeline(examples: Examples, task: Task, sketch: Sketch) -> SplitPlan | None:
    """Return the plan by time, if the data says that the same things come again and again.

    Their labels look ahead, most likely up to a thing's next row. The tests may find that they
    look further.
    """
    if (line := sketch.timeline) is None or task.group or task.order not in (None, line.time):
        return None
    clock = read_clock(examples.table[line.time], fill=False)
    times, things = clock.times, identities(examples.table[line.key])
    if not np.ptp(times):
        return None
    tested = choose_split(examples, replace(task, order=line.time), sketch, test=True)
    order = np.lexsort((times, things))
    steps = np.diff(times[order])[np.diff(things[order]) == 0]
    room = times[latest(times, 0.2)].min() - np.quantile(times, _LEFT, method="lower")
    spacing = float(np.median(steps[steps > 0])) if steps.any() else 0
    usual = min(spacing, room)
    found = gap_size(tested.gap, examples.table, line.time) if tested.gap else 0
    gap = _gap_text(max(usual, found), clock.dated) if max(usual, found) > 0 else None
    reason = f"Each row is one {quoted(line.key)} at one time, so validation is on the latest rows"
    if task.gap:
        reason, gap = f"{reason}.", None
    elif max(usual, found) < spacing:
        reason += (
            f". Its rows are {_gap_text(spacing, clock.dated)} apart, but the data has room for a "
            f"gap of only {gap or 0}. If the label looks further than that, the score will flatter."
        )
    elif gap:
        why = "until labels stop giving each other away" if found > usual else "between its rows"
        reason += f", after a gap of {gap}: the time {why}. If the label looks further, pass --gap."
    else:
        reason += ". Pass --gap with the time that the label looks ahead."
    named = None if task.order else line.time
    return replace(tested, group=None, order=named, gap=gap, key=line.key, reasons=(reason,))


def by_grouping(examples: Examples, task: Task, sketch: Sketch) -> SplitPlan | None:
    """Return the plan by groups, if the data says what they are."""
    if task.group or task.order or (grouping := sketch.grouping(examples)) is None:
        return None
    reason = (
        f"{grouping.reason} Each such group stays on one side of every split, so that the score "
        "holds for new ones. If the same ones will come again, pass --split random."
    )
    untested = choose_split(examples, task, sketch, test=False)
    return replace(untested, group=grouping.column, key=None, reasons=(reason,))


@dataclass(frozen=True)
class _Fading:
    gap: float  # After this long, a thing's target says no more about its next than it ever will.
    lasts: bool  # Whether it still says much then, and the data is long enough to show that.


@dataclass
class _Contest:
    """Stricter splits are tried in turn against the random one, and against the best so far."""

    model: QuickModel
    rows: Array  # The sample that the model is fitted on.
    plan: SplitPlan
    trials: list[SplitTrial] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    winner: Array | None = None  # The predictions under the plan, unless that is the random one.
    reason: str = ""

    def __post_init__(self) -> None:
        self._random = self.model.out_of_fold(self.model.twins)

    def try_time(self, clock: Clock, given: bool, key: Key | None, fading: _Fading | None) -> None:
        times, name = clock.times[self.rows], quoted(clock.name)
        valid = latest(times, 0.2)
        units = key.codes[self.rows] if key and key.role != "recurring" else self.model.twins
        order, what = None if given else clock.name, f"on the latest rows by {name}"
        later = self.model.held_out(~valid, valid)
        if key and fading:
            spaced = self.model.held_out(times + fading.gap <= times[valid].min(), valid)
            if self.model.is_clearly_worse(spaced, later, None):
                gap = _gap_text(fading.gap, clock.dated)
                loose = (what, later) if given else (_RANDOM, self._random)
                figures = self._figures(*loose, f"{what} after a gap of {gap}", spaced)
                self.plan = replace(self.plan, order=order, gap=gap, key=key.name)
                self.winner, self.reason = (
                    spaced,
                    f"Rows with one {quoted(key.name)} that are close in time give each other's "
                    f"target away, as a label that looks ahead does. {figures} So validation is on "
                    f"the latest rows, after that gap. --gap sets another"
                    f"{'' if given else ', and --split random gives the plain split'}.",
                )
                return
        if given:
            return
        figures = self._figures(_RANDOM, self._random, what, later)
        if not self.model.is_clearly_worse(later, self._random, units):
            self.remarks.append(f"Time makes no clear difference. {figures}")
            return
        self.plan, self.winner = replace(self.plan, order=order), later
        self.reason = (
            f"Time matters. {figures} The first is for filling in the past, and the second for "
            "what comes next, so validation is on the latest rows. --split random gives the plain "
            "split, and --gap leaves time for a label that looks ahead."
        )

    def try_group(self, key: Key, for_new: bool) -> None:
        """Try holding out whole groups. Only a model that is `for_new` ones may be judged so."""
        codes, name = key.codes[self.rows], quoted(key.name)
        others = {other: own for other, own in self.model.keys.items() if other != key.name}
        apart = replace(self.model, keys=others).out_of_fold(codes)
        figures = self._figures(_RANDOM, self._random, f"where the {name} is new to it", apart)
        if not self.model.is_clearly_worse(apart, self._random, codes):
            self.remarks.append(f"{name} repeats, which makes no clear difference. {figures}")
        elif not for_new:
            self.remarks.append(
                f"The values of {name} look like ones that come again, so they are not kept apart. "
                f"{figures} If the model is for new ones, pass --group {name}."
            )
        elif self.plan.group:
            if self.winner is not None and self.model.is_clearly_worse(apart, self.winner, codes):
                self._choose_group(key, apart, figures)
        elif self.winner is None or not self.model.is_clearly_worse(self.winner, apart, codes):
            self._choose_group(key, apart, figures)

    def _choose_group(self, key: Key, apart: Array, figures: str) -> None:
        name = quoted(key.name)
        self.plan = replace(self.plan, group=key.name, order=None, gap=None, key=None)
        self.winner, self.reason = (
            apart,
            f"Rows with one {name} give each other's target away. {figures} The first comes from "
            f"knowing each {name} by heart, so validation keeps each on one side. If the same "
            "ones will come again, pass --split random; --group, or --order with --gap, is another "
            "split.",
        )

    def _figures(self, loose_name: str, loose: Array, strict_name: str, strict: Array) -> str:
        if (~np.isnan(strict + loose)[:, 0]).sum() < 2:
            return ""
        metric, scores = self.model.scores(loose, strict)
        before, after = (round(float(score), 3) for score in scores)
        trial = SplitTrial(loose_name, strict_name, metric, before, after)
        self.trials.append(trial)
        return (
            f"A quick model's {trial.metric} is {trial.loose_score:.2f} {loose_name}, and "
            f"{trial.strict_score:.2f} {strict_name}."
        )

    def result(self) -> SplitPlan:
        reasons = tuple(text.strip() for text in (self.reason, *self.remarks) if text)
        return replace(self.plan, trials=tuple(self.trials), reasons=reasons)


def _sample(count: int, keys: list[Key]) -> Array:
    """Return the rows to test on. Things are drawn whole, or else few would be seen to repeat."""
    random = np.random.default_rng(0)
    draws = random.random(count)
    if keys and count / (1 + keys[0].codes.max()) < ROWS / 40:
        draws = random.random(1 + keys[0].codes.max())[keys[0].codes]
    return np.sort(np.argsort(draws, kind="stable")[:ROWS])


def _fading(target: Array, codes: Array, times: Array) -> _Fading | None:
    """Find how the correlation between two targets of one thing falls with the time between."""
    periods = stretches(times, 12)
    sizes = np.bincount(periods).clip(1)
    own = target - np.column_stack([np.bincount(periods, y) / sizes for y in target.T])[periods]
    order, counts = np.lexsort((times, codes)), np.bincount(codes)
    random = np.random.default_rng(0)
    places = random.integers(len(order), size=200_000)
    # Partners at every distance, and near ones as often as far ones.
    steps = (counts[codes[order[places]]] ** random.random(len(places))).astype(int)
    first, second = order[places], order[np.minimum(places + steps, len(order) - 1)]
    paired = (codes[first] == codes[second]) & (times[first] < times[second])
    first, second = first[paired], second[paired]
    if len(np.unique(first)) < _FEWEST:
        return None
    lags, products = times[second] - times[first], (own[first] * own[second]).sum(1)
    products /= np.square(own).sum(1).mean() or 1
    far = lags >= np.quantile(np.unique(lags), 0.6, method="higher")
    lasting = products[far].mean()
    edges = np.quantile(lags, np.arange(1, 24) / 24)
    _, bins = np.unique(np.searchsorted(edges, lags), return_inverse=True)
    excess = np.bincount(bins, products) / np.bincount(bins) - lasting
    # The pairs of one thing are alike, so it is the things that count as evidence.
    if excess[0] < max(_FADING, 2 * clustered_error(products[bins == 0], codes[first][bins == 0])):
        return None
    gap = float(np.median(lags[bins == np.argmax(excess < 0.1 * excess[0])]))
    longest = times[latest(times, 0.2)].min() - np.quantile(times, _LEFT, method="lower")
    return _Fading(min(gap, float(longest)), bool(lasting > _LASTING and gap <= longest))


def _gap_text(gap: float, dated: bool) -> str:
    if not dated:
        return f"{gap:.10g}"
    return f"{int(gap)}d" if gap >= 2 else f"{max(1, int(gap * 1440))}min"
