"""Ranges and smoothing, against series whose true distribution is known."""

import numpy as np
import pytest
import torch
from scipy.stats import norm

from mltk import plugins
from mltk.plugins.heads.calibration import conformal
from mltk.plugins.heads.forecast import Forecast

STEPS = 12


@pytest.mark.parametrize("coverage", [0.5, 0.8, 0.95])
@pytest.mark.parametrize("segments", [1, 2, 5, 20])
def test_ranges_from_few_segments_hold_their_share(coverage, segments):
    """Each trial is a series whose trained range is off by chance, and whose errors are a walk."""
    random, held = np.random.default_rng(0), []
    for _ in range(300):
        reach = norm.ppf((1 + coverage) / 2) * np.sqrt(random.chisquare(4) / 4)
        errors = random.normal(size=(segments, 1, STEPS)).cumsum(2) / np.sqrt(1 + np.arange(STEPS))
        stretch = np.array(conformal(np.abs(errors) / reach, coverage, segments))
        held.append(2 * norm.cdf(stretch * reach) - 1)
    assert np.mean(held) == pytest.approx(coverage, abs=0.04)


def untrained(values):
    """Return the forecasts and their ranges' widths, each `[series, STEPS]`."""
    count, length = values.shape
    shape = plugins.ForecastShape(length, STEPS, (1,), 1, 0, 0, 0, ())
    head = Forecast("y", ("y",), STEPS, squared=False, size=1, coverage=0.8)
    sizes = (1,), (length, 0), (length + STEPS, 0), (0,), (0,)
    others = [torch.zeros(count, *size) for size in sizes]
    with torch.no_grad():
        outputs = plugins.Forecaster(shape, head)(torch.tensor(values[:, None]).float(), *others)
    answers = head.predict(outputs.numpy())
    return answers["prediction"], answers["upper"] - answers["lower"]


def test_one_model_follows_a_walk_and_averages_noise():
    """The best forecast of a walk is its last value, and its range grows. That of noise is 0."""
    noise = np.random.default_rng(0).normal(size=(500, 48))
    (of_noise, flat), (of_walks, growing) = untrained(noise), untrained(noise.cumsum(1))
    assert np.abs(of_noise[:, 0]).mean() < 0.6 * np.abs(noise[:, -1]).mean()
    assert np.abs(of_walks[:, 0] - noise.sum(1)).mean() < 0.4
    assert (growing[:, -1] / growing[:, 0]).mean() > 1.05 * (flat[:, -1] / flat[:, 0]).mean()
