"""What is fitted to series that are to be forecast, and the way from a table to windows."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from mltk.plugins import (
    MIN_ROWS,
    PREFIX,
    Array,
    Batching,
    Block,
    Data,
    Examples,
    Feeds,
    MltkError,
    Preprocessor,
    ReadOptions,
    Runner,
    Task,
    counted,
    evenly_spaced,
    inform,
    notice,
    run_in_parts,
)
from mltk.plugins.kinds.forecast import MAX_CONTEXT, ForecastOptions, history
from mltk.plugins.kinds.forecast.cold_start import ColdStart, fit_cold_start
from mltk.plugins.kinds.forecast.columns import fit_variables, is_positive
from mltk.plugins.kinds.forecast.inputs import ForecastInputs, lowest_so_far
from mltk.plugins.kinds.forecast.origins import Timeline
from mltk.plugins.kinds.forecast.panel import Panel
from mltk.plugins.kinds.forecast.present import NEW, find_present
from mltk.plugins.kinds.forecast.resampling import Resampling
from mltk.plugins.kinds.forecast.seasons import (
    default_context,
    find_seasons,
    lumpiness,
    shown_cycles,
)
from mltk.plugins.kinds.forecast.special_days import (
    SpecialDay,
    describe,
    find_special_days,
    public_holidays,
)
from mltk.plugins.kinds.forecast.times import DAY
from mltk.plugins.kinds.forecast.truth import Actuals

if TYPE_CHECKING:
    import onnx

    from mltk.plugins import Dataset

_SAMPLE = 24
_SEARCHED = 200  # Series in which a season is looked for.
BY_STEP = f"{PREFIX}by_step"  # Among a block's feeds, if its table has a row for each step.
_BUDGET = 200_000  # Steps of the targets in a batch.


@dataclass
class ForecastBatching(Batching):
    """Batches of histories, whose answers become a row for each step ahead."""

    steps: int  # Of the targets, that the network works on for one series.

    def run(self, feeds: Feeds, run: Runner) -> Feeds:
        inputs = {name: values for name, values in feeds.items() if name != BY_STEP}
        outputs = run_in_parts(inputs, run, _BUDGET // self.steps)
        return {n: v.ravel() for n, v in outputs.items()} if BY_STEP in feeds else outputs


@dataclass(frozen=True)
class ForecastPreprocessor(ForecastInputs, Preprocessor):
    follows_rows: ClassVar[bool] = False

    @classmethod
    def fit(cls, examples: Examples, rows: Array, options: ForecastOptions, task: Task) -> Self:
        timeline: Timeline = examples.context
        panel, horizon = timeline.panel, options.horizon or 1
        (starts, ends), frequency = panel.spans, panel.frequency
        variables = fit_variables(timeline, options, task)
        targets = [variable.by_place(panel) for variable in variables[: len(task.targets)]]
        some = evenly_spaced(len(starts), max(1, _SEARCHED // len(targets)))
        series = [own[starts[i] : timeline.cuts[i]].astype(float) for own in targets for i in some]
        seasons, source = options.season, "as given"
        if not seasons:
            seasons, source = find_seasons(frequency, series, ends - starts)
        waves, lumpy = frequency.waves(int((timeline.cuts - starts).max())), lumpiness(series)
        if lumpy:
            firsts = np.tile(panel.positions[starts[some]], len(targets))
            shown = shown_cycles(series, firsts, [days / frequency.days for days in waves])
            waves = tuple(itertools.compress(waves, shown))
            cycles = [seasons[0] / n for n in range(1, min(seasons[0] // 2, 4) + 1)]
            if not (options.season or any(shown_cycles(series, firsts, cycles))):
                seasons, source = (1,), "from the values"
        longest = int((ends - starts).max())
        if max(seasons) > min(MAX_CONTEXT // 2, longest - 1):
            raise MltkError(
                f"--season {max(seasons):,} is too long: the longest series has "
                f"{counted(longest, 'step')}, and the limit is {MAX_CONTEXT // 2:,}."
            )
        context = options.context or default_context(seasons, horizon, longest, lumpy)
        _log_steps(panel, seasons, source, context, horizon)
        negative = (np.bincount(panel.owners, own < 0)[panel.owners[starts]] for own in targets)
        model = cls(
            variables=variables,
            ids=panel.ids,
            time=panel.time,
            frequency=frequency,
            horizon=horizon,
            context=context,
            seasons=seasons,
            waves=waves,
            floors=tuple(not counts.all() for counts in negative),
            end=_last_time(panel),
            layout=panel.layout,
            clock=panel.clock,
            absent=panel.absent,
            resampling=Resampling.parse(options.resample) if options.resample else None,
            special_days=_special_days(timeline, targets, options.holidays),
            lumpiness=lumpy,
            masks_every_spike=False,
        )
        return replace(model, cold_starts=model._cold_starts(panel, targets))

    def _cold_starts(self, panel: Panel, targets: Sequence[Array]) -> tuple[ColdStart, ...]:
        from mltk.plugins.kinds.forecast import onnx_graph

        if len(panel.rows) < MIN_ROWS:
            return ()
        encoded = onnx_graph.encode_steps(replace(self, special_days=()), panel)
        sizes = self.horizon, self.seasons[0]
        fitted = [fit_cold_start(panel, own, is_positive(own), encoded, *sizes) for own in targets]
        return tuple(filter(None, fitted)) if all(fitted) else ()

    def stored_values(self) -> list[str]:
        names = sum(len(v.category.known) for v in self.variables if v.category)
        stored = [counted(names, "category name")] if names else []
        stored.append("medians and ranges of numbers")
        return [*stored, "the series' mean level"] if self.cold_starts else stored

    def continued(self, examples: Examples) -> Self:
        """Move the end of training on, so that a backtest leaves out the new steps too."""
        panel: Panel = examples.context.panel
        model, end = replace(self, absent=panel.absent or self.absent), _last_time(panel)
        return model if end is None or self.end is None else replace(model, end=max(end, self.end))

    @property
    def batching(self) -> ForecastBatching:
        return ForecastBatching((self.context + self.horizon) * len(self.targets))

    def to_onnx(self) -> onnx.ModelProto:
        from mltk.plugins.kinds.forecast import onnx_graph

        return onnx_graph.build(self)

    def load(self, examples: Examples) -> Examples:
        timeline, origins = examples.context, examples.items
        assert origins is not None
        history.check_columns(self, timeline.panel.table)
        if str(timeline.panel.frequency) != str(self.frequency):
            raise MltkError(
                f"In {timeline.panel.table.source} a step is {timeline.panel.frequency}, and the "
                f"model's is {self.frequency}. Train afresh."
            )
        actuals, kept = self._actuals(timeline), timeline.as_trained(origins, self.seasons[0])
        origins = origins[kept]
        return replace(
            examples.take(kept),
            context=actuals,
            truth=actuals.packed(origins, self.shown),
            groups=timeline.segments(origins, self.horizon),
        )

    def transform(self, examples: Examples, target: Array, options: ForecastOptions) -> Dataset:
        """Encode each step once, and leave the windows to be cut."""
        from mltk.plugins.kinds.forecast import onnx_graph
        from mltk.plugins.kinds.forecast.dataset import Windows

        actuals: Actuals = examples.context
        panel = actuals.timeline.panel
        encoded = onnx_graph.encode_steps(self, panel)
        nonnegative = (lowest_so_far(panel, actuals.values) >= 0) & self.floors
        encoded["nonnegative"] = nonnegative.astype(np.float32)
        assert examples.items is not None
        return Windows(examples.items, actuals, encoded, self.shape)

    def sample(self, examples: Examples) -> Feeds:
        assert examples.items is not None
        origins = examples.items[evenly_spaced(len(examples), _SAMPLE)]
        panel = examples.context.timeline.panel
        # One with a single value and one with none, as what is missing shows faults.
        extra = panel.observed[[0, 0] if self.cold_starts else [0]]
        feeds = next(self.feeds(panel, np.append(origins, extra)))[1]
        for port in self.inputs[: len(self.targets)] if self.cold_starts else ():
            feeds[port.name][-1] = np.nan
        return feeds

    def stream(
        self, data: Data, reading: ReadOptions, expected: Collection[str]
    ) -> Iterator[Block]:
        """Yield a row for each step ahead of each series. The table is read whole."""
        present = find_present(self, history.read(self, data, reading, expected))
        panel, any_new = present.panel, present.is_new(present.origins).any()
        for origins, feeds in self.feeds(panel, present.origins):
            future, last = panel.rows_after(origins, self.horizon), panel.rows.values[origins, None]
            table = panel.table.take(np.where(future >= 0, future, last).ravel())
            keys = {name: table[name].texts() for name in panel.ids}
            keys[panel.time or "step"] = panel.times_after(origins, self.horizon).ravel()
            keys = history.typed_as(data, self, keys)
            if any_new:
                keys[NEW] = present.is_new(origins).repeat(self.horizon)
            yield Block(table, feeds | {BY_STEP: origins}, keys)

    def stream_scored(
        self, data: Data, reading: ReadOptions, expected: Collection[str]
    ) -> Iterator[Block]:
        """Backtest: yield a row for each of some origins that roll over the end of each series."""
        renamed, season = self.with_target(next(iter(expected))), self.seasons[0]
        panel = history.read(renamed, data, reading, expected, scored=True)
        chosen, timeline = history.backtest_origins(self, panel), Timeline.of(panel)
        seasonal = f"seasonal naive forecast, with a season of {season}"
        naive = seasonal if season > 1 else "last value"
        notice(f"Backtesting from {counted(len(chosen), 'origin')}. The baseline is the {naive}.")
        actuals = renamed._actuals(timeline)
        for origins, feeds in renamed.feeds(panel, chosen):
            yield Block(
                panel.table.take(panel.rows.values[origins]),
                dict(zip((port.name for port in self.inputs), feeds.values(), strict=True)),
                groups=timeline.segments(origins, self.horizon),
                truth=actuals.packed(origins, 0),
            )

    def _actuals(self, timeline: Timeline) -> Actuals:
        values = [target.by_place(timeline.panel) for target in self.with_role("target")]
        return Actuals(timeline, np.stack(values, axis=1), self.seasons[0], self.horizon)


def _special_days(
    timeline: Timeline, targets: Sequence[Array], place: str | None
) -> tuple[SpecialDay, ...]:
    panel = timeline.panel
    holidays = public_holidays(place, panel.times.values // DAY, panel.frequency) if place else []
    if found := find_special_days(timeline, targets, holidays):
        notice(f"Days that matter: {describe(found)}.")
    if place and not any(day.dates for day in found):
        notice("No holiday has a clear effect in training, so none is an input.")
    return found


def _last_time(panel: Panel) -> float | None:
    last_rows = panel.rows.values[panel.spans[1] - 1]
    return float(panel.times.values[last_rows].max()) if panel.time else None


def _log_steps(
    panel: Panel, seasons: tuple[int, ...], source: str, context: int, horizon: int
) -> None:
    (starts, ends), steps = panel.spans, " and ".join(f"{season:,}" for season in seasons)
    notice(
        (f"A step is {panel.frequency}. " if panel.time else "")
        + (f"Season: {steps} steps" if seasons != (1,) else "Season: none")
        + f", {source}. Context: {counted(context, 'step')}. --season and --context override them."
    )
    lengths = ends - starts
    low, high = lengths.min(), lengths.max()
    span = f"{low:,} to {high:,}" if low < high else f"{high:,}"
    inform(f"Series: {len(lengths):,}, of {span} steps.")
    if missing := int(lengths.sum()) - len(panel.observed):
        notice(f"Taking {counted(missing, 'step')} with no value as missing, and not as 0.")
    if high < 2 * horizon:
        notice(
            f"No series is twice as long as --horizon {horizon:,}, so the furthest steps are "
            "hardly trained or validated."
        )
