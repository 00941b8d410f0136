"""Finds the seasons of some series, and how much history a forecast is to read."""

import math
from collections.abc import Sequence

import numpy as np

from mltk.plugins import Array
from mltk.plugins.kinds.forecast.frequency import Frequency

_LONGEST = 1000  # Steps in a season that is found from the values.
_LATEST = 20_000  # Steps of a series that are looked at.
_STEPS_A_DAY = (24, 48, 96, 144)  # Such a season is likely to have a week above it.
_USUAL_CONTEXT = 1024  # No more is read, unless two seasons are more.
_LUMPY = 4  # Above this, whatever is fitted freely is fitted to the few large values.
_ORDERS = 30  # Large values in a context, so that their mean is steady.
_CLEAR = 7  # The power of a wave over that of noise, which passes it once in a thousand times.


def find_seasons(
    frequency: Frequency, series: Sequence[Array], lengths: Array
) -> tuple[tuple[int, ...], str]:
    """Return the seasons, the main one first, and words for how they were found.

    `series` has the training values of some, and `lengths` the whole length of all.
    """
    length = np.quantile(lengths, 0.75)
    seasons, source = frequency.seasons, "from the times"
    if seasons is None or seasons[0] >= length:
        main, source = _from_values(series), "from the values"
        seasons = (main, 7 * main) if main in _STEPS_A_DAY else (main,)
    return (seasons[0], *(season for season in seasons[1:] if 3 * season <= length)), source


def lumpiness(series: Sequence[Array]) -> float:
    """Return the usual variance of a series over its squared mean, if that is large, or else 0.

    It is about the steps from one large order to the next, among many with none.
    """
    present = (values[np.isfinite(values)] for values in series)
    ratios = [
        own.var() / own.mean() ** 2 if (own == 0).mean() > 0.3 and own.mean() > 0 else 0
        for own in present
        if len(own)
    ]
    usual = round(float(np.median(ratios)), 1) if ratios else 0
    return usual if usual > _LUMPY else 0


def shown_cycles(series: Sequence[Array], starts: Array, cycles: Sequence[float]) -> list[bool]:
    """Tell which waves, of so many steps, the series have together beyond chance.

    `starts` has the position of each one's first step.
    """
    sums, variance = np.zeros(len(cycles), complex), 0.0
    for values, start in zip(series, starts, strict=True):
        steps = np.flatnonzero(np.isfinite(values))
        if len(steps) and (spread := values[steps].std()):
            turns = (start + steps)[:, None] / np.array(cycles)
            sums += (values[steps] - values[steps].mean()) / spread @ np.exp(2j * np.pi * turns)
            variance += len(steps)
    return [bool(abs(own) ** 2 > _CLEAR * variance) for own in sums]


def default_context(seasons: Sequence[int], horizon: int, longest: int, lumpy: float) -> int:
    """Return a whole number of main seasons, and no more than the longest series can fill."""
    main = seasons[0]
    useful = max(3 * horizon, 6 * main, round(_ORDERS * lumpy), 24)
    wanted = max(min(useful, _USUAL_CONTEXT), 2 * max(seasons))
    return main * max(2, math.ceil(min(wanted, max(longest, 8)) / main))


def _from_values(series: Sequence[Array]) -> int:
    """Return the first high peak of the mean autocorrelation, or 1 if there is none.

    Differences show a season beneath a wandering level, and the values less their trend show a
    smooth one beneath noise. A wandering level has peaks of its own, so those must be higher.
    """
    series = [values[-_LATEST:] for values in series if np.isfinite(values).sum() >= 12]
    if not series:
        return 1
    lags = min(4 * _LONGEST, int(np.median([len(values) for values in series]) * 0.7))
    chance = 3 / math.sqrt(sum(map(len, series)))
    candidates = [
        _first_peak(_autocorrelation(list(map(np.diff, series)), lags), max(0.1, chance), 1.4),
        _first_peak(_autocorrelation(list(map(_detrended, series)), lags), max(0.3, chance), 3),
    ]
    return max(candidates)[1]


def _first_peak(correlation: Array, least: float, repeats: float) -> tuple[float, int]:
    """Return a peak's height and its lag, which must fit `repeats` times into the lags."""
    from scipy.signal import find_peaks

    peaks = find_peaks(correlation, height=least, prominence=least)[0]
    peaks = peaks[(peaks <= _LONGEST) & (peaks * repeats <= len(correlation))]
    if repeats >= 2:
        peaks = peaks[correlation[2 * peaks] > least / 2]
    if not len(peaks):
        return 0, 1
    first = int(peaks[correlation[peaks] >= 0.75 * correlation[peaks].max()][0])
    # Noise moves a broad peak by a step or two, and its multiples tell where it belongs.
    near = range(max(2, round(0.92 * first)), round(1.08 * first) + 1)
    multiples = np.arange(1, max(1, min(8, (len(correlation) - 1) // near[-1])) + 1)
    return float(correlation[first]), max(near, key=lambda lag: correlation[lag * multiples].sum())


def _detrended(values: Array) -> Array:
    steps, present = np.linspace(-1, 1, len(values)), np.isfinite(values)
    return np.asarray(values - np.polyval(np.polyfit(steps[present], values[present], 2), steps))


def _autocorrelation(series: Sequence[Array], lags: int) -> Array:
    total, count = np.zeros(lags + 1), 0
    for values in (values for values in series if np.isfinite(values).any()):
        low, high = np.nanquantile(values, [0.005, 0.995])  # Two spikes are not a season.
        clipped = values.clip(low, high)
        deviations = np.nan_to_num(clipped - np.nanmean(clipped))
        spectrum = np.fft.rfft(deviations, 2 * len(values) + 2 * lags)
        products = np.fft.irfft(np.abs(spectrum) ** 2)[: lags + 1]
        if products[0] > 0:
            total, count = total + products / products[0], count + 1
    return total / max(count, 1)
